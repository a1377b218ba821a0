//! The steps that one record goes through.

use xxhash_rust::xxh3::xxh3_128;

use super::Job;
use super::lane::Lane;
use super::session::{CONTROL_TOKEN_AS_TEXT, Session};
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::Target;
use crate::processor::{Record, Reject, Rows, Verdict, Vocabulary, catch_panic, json_text, object};
use crate::read::Item;
use crate::registry::check_rows;
use crate::select::spool::Entry;
use crate::select::{Signature, signature};
use crate::shapes::TOOLS_OUTSIDE_MESSAGES;
use crate::steps::texts;

/// One thread's working state.
pub struct Worker<'j> {
    job: &'j Job,
    pub session: Session<'j>,
    /// The processor's rows for the current record, for each input.
    made: Vec<Rows>,
    /// The current record's content hash, if its rows cannot stand for it.
    content: [u64; 2],
}

impl<'j> Worker<'j> {
    pub fn new(job: &'j Job) -> Self {
        let splits = !job.recipe.split.is_empty();
        let session = Session::new(
            job.model.as_ref(),
            job.evaluation.is_some()
                || job.finds_near_copies()
                || (splits && job.lanes.iter().any(Lane::encodes_pieces)),
            splits,
        );
        Self { job, session, made: job.lanes.iter().map(|lane| Rows::new(&lane.columns)).collect(), content: [0; 2] }
    }

    /// Appends a record's rows to `out`.
    pub fn record(&mut self, input: usize, item: Item, seed: u64, out: &mut Rows) -> Result<(), Reject> {
        let (job, lane) = (self.job, &self.job.lanes[input]);
        self.session.start_record(seed);
        if item.nulls_removed {
            self.session.notes.add("null_struct_members_removed");
        }
        let (mut record, unmapped) = lane.mapping.apply(Record(item.value?))?;
        let prose = lane.prose(&record);
        job.steps.apply(&mut record, unmapped.as_ref(), prose)?;
        self.process(input, &record)?;
        self.check_written_form()?;
        self.identify(lane, &record, prose);
        self.decontaminate()?;
        lane.fit.apply(&self.made[input], out, job.tokenizer(), |event| self.session.notes.add(event))
    }

    fn process(&mut self, input: usize, record: &Record) -> Result<(), Reject> {
        let (lane, rows) = (&self.job.lanes[input], &mut self.made[input]);
        rows.truncate(0);
        let outcome = catch_panic(|| lane.processor.process(record, &mut self.session, rows))
            .unwrap_or_else(|panic| Err(Reject::failed(panic)));
        let check = |()| {
            check_rows(rows, &lane.columns, self.session.specials().size)
                .map_err(|fault| Reject::failed(format!("made {fault}")))
        };
        outcome.and_then(check).map_err(|reject| match reject.verdict {
            Verdict::Failed if reject.reason != TEMPLATE_UNUSABLE => {
                Reject { message: format!("{}: {}", lane.label, reject.message), ..reject }
            }
            _ => reject,
        })
    }

    /// Some records are right as ids, but would not be as the text or messages that the target takes.
    fn check_written_form(&self) -> Result<(), Reject> {
        if self.session.notes.has(CONTROL_TOKEN_AS_TEXT) && self.job.table.has_prompt_text() {
            return Err(Reject::dropped("control_token_in_text")
                .because("it spells a control token, which the trainer would parse"));
        }
        if self.job.table.target == Target::Verl && self.session.notes.has(TOOLS_OUTSIDE_MESSAGES) {
            return Err(Reject::malformed(
                "omitted_by_target",
                "it has tools or tool calls, which the `prompt` column cannot hold",
            )
            .help("use the target `trl` or `ids`"));
        }
        Ok(())
    }

    fn identify(&mut self, lane: &Lane, record: &Record, prose: &[String]) {
        if !self.session.has_seen_text() {
            texts(record, prose).into_iter().for_each(|text| self.session.see(text, true));
        }
        // Records with no text at all are not copies of one another.
        if !self.session.has_seen_text() && self.job.spools() {
            self.session.see(&json_text(&record.0), true);
        }
        if lane.encodes_pieces() {
            self.session.join_texts();
        }
        // Random choices make the rows of equal records differ.
        self.content = [0; 2];
        if self.session.used_seed && self.job.spools() {
            let read = prose.iter().filter_map(|name| Some((name.as_str(), record.get(name)?.clone())));
            let content = if lane.wanted.is_empty() { json_text(&record.0) } else { json_text(&object(read)) };
            self.content = bytemuck::cast(xxh3_128(content.as_bytes()));
        }
    }

    fn decontaminate(&self) -> Result<(), Reject> {
        let overlap = self
            .job
            .evaluation
            .as_ref()
            .and_then(|evaluation| self.session.texts.iter().find_map(|text| evaluation.overlap(text)));
        overlap.map_or(Ok(()), |place| Err(Reject::dropped("contaminated").because(format!("it overlaps {place}"))))
    }

    /// What the select stage needs to know about the record that was just kept.
    pub fn index_entry(&self) -> (Entry, Option<Signature>) {
        let prompt = self.session.prompt.filter(|_| self.content == [0; 2]);
        let entry = Entry { content: self.content, prompt: prompt.unwrap_or(0), ..Entry::default() };
        (
            entry,
            self.job
                .finds_near_copies()
                .then(|| signature(self.session.texts.iter().map(String::as_str), self.session.system)),
        )
    }
}
