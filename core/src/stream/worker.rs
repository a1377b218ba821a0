//! The second half of a record's way: recognise it, account for its keys, process it, fit its rows.

use super::accounting::Account;
use super::host::{CONTROL_TOKEN_AS_TEXT, EngineHost};
use super::keys::{Compared, content_hash, everything_said, split_key};
use super::passed_on::{pass_on, put_back};
use super::staged::{Call, Staged};
use super::turns::Rounds;
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::Dedup;
use crate::example::{Example, Ledger, Shape};
use crate::images::{RecordImages, marks};
use crate::layout::Layout;
use crate::processor::{Host, Record, Reject, Rows, Verdict, Vocabulary, catch_panic};
use crate::registry::check_rows;
use crate::resolve::{InputPipeline, Job, Whence};
use crate::select::{CONTAMINATED, RecordKeys, meeting_keys};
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

    /// The rows that the processor has made of the last record, whether or not they fit.
    pub fn made(&self, input: usize) -> &Rows {
        &self.made[input]
    }

    /// Appends a record's rows to `out`.
    pub fn record(&mut self, whence: Whence, staged: &Staged, seed: u64, out: &mut Rows) -> Result<Kept, Reject> {
        let (steps, rows_before) = (&self.job.inputs[whence.input].steps, out.len());
        self.rows_of(whence, staged, seed, out).map_err(|mut reject| {
            out.truncate(rows_before);
            // It may quote the record.
            reject.message = steps.conceal(reject.message);
            reject
        })
    }

    fn rows_of(&mut self, whence: Whence, staged: &Staged, seed: u64, out: &mut Rows) -> Result<Kept, Reject> {
        let pipeline = &self.job.inputs[whence.input];
        self.host.start_record(seed);
        let made = &mut self.made[whence.input];
        if made.size() > LARGEST_KEPT {
            *made = Rows::new(&pipeline.columns);
        }
        made.truncate(0);
        if staged.nulls_removed {
            self.host.notes.add("null_struct_members_removed");
        }
        match &staged.calls.as_ref().map_err(Reject::clone)?[..] {
            [only] if pipeline.ranking.is_none() => self.example(whence, staged, only, out),
            pairs => self.pairs(whence, staged, pairs, out),
        }
    }

    /// A record is kept if one of its pairs is, and is known by the first such.
    fn pairs(&mut self, whence: Whence, staged: &Staged, pairs: &[Call], out: &mut Rows) -> Result<Kept, Reject> {
        let input = whence.input;
        let (mut first, mut lost): (Option<Kept>, _) = (None, Vec::from_iter(staged.unpaired.map(Reject::dropped)));
        let mut all_made = Rows::new(&self.job.inputs[input].columns);
        for pair in pairs {
            match (self.example(whence, staged, pair, out), &mut first) {
                (Ok(kept), None) => first = Some(kept),
                (Ok(kept), Some(first)) if first.keys.overlaps.is_empty() => first.keys.overlaps = kept.keys.overlaps,
                (Ok(_), Some(_)) => {}
                (Err(reject), _) if reject.verdict != Verdict::Dropped || reject.reason == CONTAMINATED => {
                    return Err(reject);
                }
                (Err(reject), _) => lost.push(reject),
            }
            (0..self.made[input].len()).for_each(|row| all_made.copy_row(&self.made[input], row));
            self.made[input].truncate(0);
        }
        self.made[input] = all_made;
        let Some(kept) = first else { return Err(lost.pop().unwrap_or(Reject::dropped("no_pair"))) };
        for reject in lost {
            self.host.notes.add(&format!("lost_a_row.{}", reject.reason));
        }
        Ok(kept)
    }

    fn example(&mut self, whence: Whence, staged: &Staged, call: &Call, out: &mut Rows) -> Result<Kept, Reject> {
        let (job, input, subject) = (self.job, whence.input, &call.way.subject);
        let (pipeline, trainer) = (&job.inputs[input], trainer(job.table.target));
        let (record, original, whole) = (&subject.record, subject.original.as_ref(), subject.whole.as_ref());
        for event in subject.notes.borrow().iter() {
            self.host.notes.add(event);
        }
        call.way.verdict.clone()?;
        let mut ledger = Ledger::default();
        if job.vision().is_some() {
            let images = staged.images.as_ref().map(|found| found.images.clone()).transpose()?;
            self.host.pictured.images = images.unwrap_or_default();
            self.host.pictured.writes_messages = job.table.layout != Layout::Causal;
        }
        let mut example = pipeline.recognise(record, &mut ledger).map_err(|reject| self.explain(record, reject))?;
        let shown = staged.images.as_ref().and_then(RecordImages::content_hash);
        // A score does not make a record another.
        for remark in subject.remarks.iter().filter_map(|name| record.get(name)) {
            ledger.read(remark);
        }
        let mut keys = self.keys(pipeline, (record, original), (&example, shown), &mut ledger)?;
        let mut account = staged.account(pipeline, call, &example, &mut ledger);
        account.check_before_rendering()?;
        if let Some(index) = job.evaluation() {
            keys.overlaps = index.check(everything_said(&example).iter().map(|text| &**text))?;
        }
        if let Some(found) = &staged.images {
            if marks::settle(&mut example, found.counts)? {
                self.host.notes.add("images_put_first");
            }
            example.conversation().inspect(|whole| self.host.pictured.see_whole(whole));
        }

        let processed = match pipeline.keeps_rounds.and_then(|end| Rounds::of(&example, end)) {
            Some(rounds) if rounds.count() > 1 => self.process_rounds(input, &example, &rounds, record),
            _ => self.process(input, example, record),
        };
        // A reply may be empty because its text stands under another key.
        if processed.as_ref().err().is_none_or(|reject| reject.reason == "empty_reply") {
            account.check_after_rendering(&self.host.usage.printed)?;
        }
        processed?;
        trainer.check_record(
            &job.table,
            &|event| whole.is_none() && self.host.notes.has(event),
            self.host.notes.has(CONTROL_TOKEN_AS_TEXT),
        )?;
        if self.host.usage.has_weights {
            job.table.check_carries_weights(&pipeline.columns)?;
        }
        // Another run may have another tokenizer, and so other rows.
        let meets_other_runs =
            job.recipe.dedup.as_ref().is_some_and(|dedup| dedup.saves_index() || !dedup.against().is_empty());
        if job.recipe.dedup.is_none() && job.recipe.split.is_empty() {
            // Nothing will ask, so no hash is taken.
            keys.content = Some(0);
        } else if keys.content.is_none()
            && (meets_other_runs || self.host.usage.used_seed || pipeline.takes == Shape::Any || shown.is_some())
        {
            keys.content = Some(content_hash(pipeline, record) ^ u128::from(shown.unwrap_or(0)));
        }
        // Many records ask one question, each of its own image. Those of one image belong together.
        keys.prompt = shown.or(self.host.usage.first_prompt).or(keys.prompt);
        let first_row = out.len();
        let (made, note) = (&self.made[input], |event: &str| self.host.notes.add(event));
        match job.table.images {
            Some(column) => self.host.pictured.fit((&pipeline.fit, job.tokenizer()), made, (out, column), note)?,
            None => pipeline.fit.apply(made, out, job.tokenizer(), note)?,
        }
        if job.table.record_column.is_some() || !job.recipe.output.keep.is_empty() {
            let record = whole.map_or_else(|| record.clone(), |whole| put_back(whole, record));
            pass_on(job, whence, (&record, original), out, first_row)?;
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
        (example, images): (&Example, Option<u64>),
        ledger: &mut Ledger,
    ) -> Result<RecordKeys, Reject> {
        let mut keys = RecordKeys::default();
        if !self.job.recipe.split.is_empty() {
            keys.prompt = split_key(example);
            self.host.watches_prompt = pipeline.takes == Shape::Raw && matches!(example, Example::Other(_));
        }
        match &self.job.recipe.dedup {
            Some(Dedup::Near(near)) => {
                let (wording, context) =
                    Compared::of(&near.on, pipeline, records, example, ledger)?.showing(&near.on, images).wording();
                keys.meeting_keys = meeting_keys(&wording, context, near.threshold);
                keys.wording = wording;
            }
            Some(Dedup::Exact(exact)) if !exact.on.is_empty() => {
                keys.content = Some(
                    Compared::of(&exact.on, pipeline, records, example, ledger)?
                        .showing(&exact.on, images)
                        .exact_hash(),
                );
            }
            _ => {}
        }
        Ok(keys)
    }

    /// Processes as many rounds as fit.
    fn process_rounds(
        &mut self,
        input: usize,
        whole: &Example,
        rounds: &Rounds,
        record: &Record,
    ) -> Result<(), Reject> {
        let (mark, mut outcome) = (self.host.notes.mark(), Ok(()));
        let kept = rounds.most_that_fit(self.job.inputs[input].fit.max_length, |kept| {
            self.host.notes.rewind(mark);
            self.host.usage.has_weights = false;
            outcome = self.process(input, rounds.example(whole, kept), record);
            let made = &self.made[input];
            match &outcome {
                Ok(()) => Ok((0..made.len()).flat_map(|row| made.sequences(row)).map(<[u32]>::len).max().unwrap_or(0)),
                // These rounds have nothing to train, and further ones may.
                Err(reject) if reject.verdict == Verdict::Dropped => Ok(0),
                Err(reject) => Err(reject.clone()),
            }
        })?;
        if kept < rounds.count() {
            self.host.notes.add("rounds_left_out");
        }
        outcome
    }

    fn process(&mut self, input: usize, example: Example, record: &Record) -> Result<(), Reject> {
        let (pipeline, rows) = (&self.job.inputs[input], &mut self.made[input]);
        rows.truncate(0);
        self.host.pictured.forget_chats();
        let outcome = match catch_panic(|| pipeline.processor.process_example(example, record, &mut self.host, rows)) {
            Ok(Ok(())) => check_rows(rows, &pipeline.columns, self.host.specials().size)
                .map_err(|fault| Reject::failed(format!("made {fault}"))),
            Ok(Err(reject)) => Err(reject),
            Err(panic) => Err(Reject::failed(panic)),
        };
        if outcome.is_err() {
            // They may be ragged.
            *rows = Rows::new(&pipeline.columns);
        }
        outcome.map_err(|reject| match reject.verdict {
            Verdict::Failed if reject.reason != TEMPLATE_UNUSABLE => {
                Reject { message: format!("{}: {}", pipeline.label, reject.message), ..reject }
            }
            _ => reject,
        })
    }
}
