//! One record's way: map its fields, recognise it, apply the steps, account for its keys, process it, fit its rows.

use super::accounting::Account;
use super::host::{CONTROL_TOKEN_AS_TEXT, EngineHost};
use super::keys::{Compared, content_hash, everything_said, split_key};
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::Dedup;
use crate::example::{Example, Ledger, Shape};
use crate::mapping::Mapped;
use crate::processor::names::among;
use crate::processor::{Host, Record, Reject, Rows, Verdict, Vocabulary, catch_panic};
use crate::read::{Item, holds_bytes};
use crate::registry::check_rows;
use crate::resolve::{InputPipeline, Job};
use crate::select::RecordKeys;
use crate::select::meeting_keys;
use crate::shapes::null_line;
use crate::targets::trainer;

/// The room that a larger record has taken is given back.
const LARGEST_KEPT: usize = 128 << 10;

/// One thread's working state.
pub struct Worker<'j> {
    job: &'j Job,
    pub host: EngineHost<'j>,
    /// The processor's rows for the current record, for each input.
    made: Vec<Rows>,
}

/// What is known of a record that gave rows.
pub struct Kept {
    pub account: Account,
    pub keys: RecordKeys,
}

impl<'j> Worker<'j> {
    pub fn new(job: &'j Job) -> Self {
        let made = job.inputs.iter().map(|pipeline| Rows::new(&pipeline.columns)).collect();
        Self { job, host: EngineHost::new(job.model.as_ref()), made }
    }

    /// Appends a record's rows to `out`.
    pub fn record(&mut self, input: usize, item: Item, seed: u64, out: &mut Rows) -> Result<Kept, Reject> {
        let (job, pipeline) = (self.job, &self.job.inputs[input]);
        self.host.start_record(seed);
        if item.nulls_removed {
            self.host.notes.add("null_struct_members_removed");
        }
        let Mapped { mut record, original, unread: unmapped } = pipeline.mapping.apply(Record(item.value?))?;
        if item.has_bytes {
            check_no_bytes_are_used(pipeline, &record, original.as_ref())?;
        }
        let account_for = |record: &Record, example: &Example, ledger: &mut Ledger| {
            Account::of(pipeline, record, example, ledger, &unmapped, item.unloaded)
        };
        // A key may be harmless for repeating the example, which it stops doing once a step has changed that.
        let mut account = None;
        if !job.steps.is_empty() {
            let mut ledger = Ledger::default();
            account = pipeline
                .recognise(&record, &mut ledger)
                .ok()
                .map(|example| account_for(&record, &example, &mut ledger));
            job.steps.apply(&mut record, original.as_ref(), pipeline)?;
        }
        let mut ledger = Ledger::default();
        let example = pipeline.recognise(&record, &mut ledger).map_err(|reject| self.explain(&record, reject))?;
        let mut keys = self.keys(pipeline, (&record, original.as_ref()), &example, &mut ledger)?;
        let mut account = account.unwrap_or_else(|| account_for(&record, &example, &mut ledger));
        account.check_before_rendering()?;
        if let Some(index) = job.evaluation() {
            keys.overlaps = index.check(everything_said(&example).iter().map(|text| &**text))?;
        }

        let processed = self.process(input, example, &record);
        // A reply may be empty because its text stands under another key.
        if processed.as_ref().err().is_none_or(|reject| reject.reason == "empty_reply") {
            account.check_after_rendering(&self.host.usage.printed)?;
        }
        processed?;
        trainer(job.table.target).check_record(
            &job.table,
            &|event| self.host.notes.has(event),
            self.host.notes.has(CONTROL_TOKEN_AS_TEXT),
        )?;
        if self.host.usage.has_weights {
            job.table.check_carries_weights(&pipeline.columns)?;
        }
        if job.spools() && keys.content.is_none() && (self.host.usage.used_seed || pipeline.takes == Shape::Any) {
            keys.content = Some(content_hash(pipeline, &record));
        }
        keys.prompt = self.host.usage.first_prompt.or(keys.prompt);
        pipeline.fit.apply(&self.made[input], out, job.tokenizer(), |event| self.host.notes.add(event))?;
        if self.made[input].size() > LARGEST_KEPT {
            self.made[input] = Rows::new(&pipeline.columns);
        }
        Ok(Kept { account, keys })
    }

    /// A lone `text` that is no conversation may be one that a template has rendered, and encoding it says so.
    fn explain(&mut self, record: &Record, reject: Reject) -> Reject {
        match record.text("text") {
            Ok(text) if reject.reason == "missing_field" && self.job.model.is_some() => {
                self.host.encode(&text, &mut Vec::new()).err().unwrap_or(reject)
            }
            _ => reject,
        }
    }

    fn keys(
        &mut self,
        pipeline: &InputPipeline,
        records: (&Record, Option<&Record>),
        example: &Example,
        ledger: &mut Ledger,
    ) -> Result<RecordKeys, Reject> {
        let mut keys = RecordKeys::default();
        if !self.job.recipe.split.is_empty() {
            keys.prompt = split_key(example);
            self.host.watches_prompt = pipeline.takes == Shape::Raw && matches!(example, Example::Other(_));
        }
        match &self.job.recipe.dedup {
            Some(Dedup::Near(near)) => {
                let (wording, context) = Compared::of(&near.on, pipeline, records, example, ledger)?.wording();
                keys.meeting_keys = meeting_keys(&wording, context, near.threshold);
                keys.wording = wording;
            }
            Some(Dedup::Exact(exact)) if !exact.on.is_empty() => {
                keys.content = Some(Compared::of(&exact.on, pipeline, records, example, ledger)?.exact_hash());
            }
            _ => {}
        }
        Ok(keys)
    }

    fn process(&mut self, input: usize, example: Example, record: &Record) -> Result<(), Reject> {
        let (pipeline, rows) = (&self.job.inputs[input], &mut self.made[input]);
        rows.truncate(0);
        let outcome = match catch_panic(|| pipeline.processor.process_example(example, record, &mut self.host, rows)) {
            Ok(Ok(())) => check_rows(rows, &pipeline.columns, self.host.specials().size)
                .map_err(|fault| Reject::failed(format!("made {fault}"))),
            Ok(Err(reject)) => Err(reject),
            Err(panic) => Err(Reject::failed(panic)),
        };
        outcome.map_err(|reject| match reject.verdict {
            Verdict::Failed if reject.reason != TEMPLATE_UNUSABLE => {
                Reject { message: format!("{}: {}", pipeline.label, reject.message), ..reject }
            }
            _ => reject,
        })
    }
}

/// JSON has no bytes, so a field that holds some cannot be passed on or printed unchanged.
fn check_no_bytes_are_used(pipeline: &InputPipeline, record: &Record, original: Option<&Record>) -> Result<(), Reject> {
    let keeps_all = pipeline.takes == Shape::Any && pipeline.own_fields.is_empty();
    let kept = record
        .entries()
        .iter()
        .filter(|(name, _)| keeps_all || pipeline.takes != Shape::Raw && among(&pipeline.kept_fields, name));
    let printed = original.map_or(&[][..], Record::entries).iter().filter(|(name, _)| pipeline.mapping.prints(name));
    match kept.chain(printed).find(|(_, value)| holds_bytes(value)) {
        Some((name, _)) => Err(Reject::malformed(
            "not_text",
            format!("`{name}` holds bytes that are not text, which cannot be written"),
        )
        .help(format!("leave it out with {}", null_line(name)))),
        None => Ok(()),
    }
}
