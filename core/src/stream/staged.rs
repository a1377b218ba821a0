//! The first half of a record's way: its fields are mapped, and it goes through the steps in a batch with others.

use std::borrow::Cow;
use std::path::Path;

use super::accounting::Account;
use super::passed_on::read_by_trainer;
use crate::example::{Example, Ledger, Shape, Unread};
use crate::images::{IMAGE_INFO, RecordImages};
use crate::mapping::Mapped;
use crate::processor::names::among;
use crate::processor::{Record, Reject};
use crate::read::{Item, holds_bytes};
use crate::resolve::{InputPipeline, Job};
use crate::shapes::null_line;
use crate::step::{Candidate, Subject};
use crate::steps::{OnItsWay, Scores};
use crate::targets::trainer;

/// What the processor is to be called on: the record or, of one with scored replies, a pair.
pub struct Call<'a> {
    pub way: OnItsWay<'a>,
    /// A key may be harmless for repeating the example, which it stops doing once a step has changed that.
    account_before_steps: Option<Account>,
}

/// A record as the steps have left it.
pub struct Staged<'a> {
    pub line: u64,
    pub calls: Result<Vec<Call<'a>>, Reject>,
    /// Why some of its scored replies are in no pair.
    pub unpaired: Option<&'static str>,
    pub nulls_removed: bool,
    /// In a run with images.
    pub images: Option<RecordImages>,
    unmapped: Vec<Unread<'a>>,
    unloaded: Cow<'a, [String]>,
}

/// Puts the items in place of what `staged` held. `folder` is that of their file.
pub fn stage<'a>(
    job: &'a Job,
    input: usize,
    folder: &Path,
    items: impl Iterator<Item = Item<'a>>,
    staged: &mut Vec<Staged<'a>>,
) {
    let pipeline = &job.inputs[input];
    staged.clear();
    staged.extend(items.map(|item| Staged::new(job, pipeline, folder, item)));
    if !pipeline.steps.is_empty() {
        let calls = staged.iter_mut().flat_map(|record| record.calls.iter_mut().flatten());
        pipeline.steps.apply(&mut calls.map(|call| &mut call.way).collect::<Vec<_>>());
    }
}

impl<'a> Staged<'a> {
    fn new(job: &Job, pipeline: &'a InputPipeline, folder: &Path, item: Item<'a>) -> Self {
        let mut staged = Self {
            line: item.line,
            calls: Ok(Vec::new()),
            unpaired: None,
            images: None,
            nulls_removed: item.nulls_removed,
            unmapped: Vec::new(),
            unloaded: item.unloaded.into(),
        };
        staged.calls = staged.calls_for(job, pipeline, folder, item);
        staged
    }

    fn calls_for(
        &mut self,
        job: &Job,
        pipeline: &'a InputPipeline,
        folder: &Path,
        item: Item<'a>,
    ) -> Result<Vec<Call<'a>>, Reject> {
        let Mapped { mut record, mut original, unread } = pipeline.mapping.apply(Record(item.value?))?;
        if let (Some(reader), Some(vision)) = (&pipeline.images, job.vision()) {
            // Conditions and `output.keep` may name the field that is taken out.
            original.get_or_insert_with(|| record.clone());
            let images = self.images.insert(reader.take(vision, folder, &mut record));
            if !images.passed_over.is_empty() {
                self.unloaded.to_mut().extend(images.passed_over.iter().map(|name| name.to_string()));
            }
        }
        if item.has_bytes {
            check_no_bytes_are_used(job, pipeline, &record, original.as_ref())?;
        }
        self.unmapped = unread;
        if let Some(ranking) = &pipeline.ranking {
            let paired = ranking.pairs(&record)?;
            self.unloaded.to_mut().extend(paired.unread);
            self.unpaired = paired.lost;
            let original = original.unwrap_or_else(|| record.clone());
            let call = |pair| self.call(pipeline, pair, Some(original.clone()), None);
            return Ok(paired.records.into_iter().map(call).collect());
        }
        if (trainer(job.table.target).is_own_record)(&record) {
            let (read, original) = (read_by_trainer(pipeline, &record), original.or_else(|| Some(record.clone())));
            return Ok(vec![self.call(pipeline, read, original, Some(record))]);
        }
        Ok(vec![self.call(pipeline, record, original, None)])
    }

    fn call(
        &self,
        pipeline: &'a InputPipeline,
        record: Record<'a>,
        original: Option<Record<'a>>,
        whole: Option<Record<'a>>,
    ) -> Call<'a> {
        let mut subject = Subject::new(record, pipeline);
        (subject.original, subject.whole) = (original, whole);
        if let Some(images) = self.images.as_ref().filter(|_| !pipeline.steps.is_empty()) {
            subject.set(IMAGE_INFO, images.info());
            subject.is_reshaped = false;
            subject.remarks.push(IMAGE_INFO.to_owned());
        }
        let (mut account_before_steps, mut ledger) = (None, Ledger::default());
        if !pipeline.steps.is_empty()
            && let Ok(example) = pipeline.recognise(&subject.record, &mut ledger)
        {
            account_before_steps = Some(self.account_now(pipeline, &subject, &example, &mut ledger));
        }
        Call { way: OnItsWay { subject, verdict: Ok(()) }, account_before_steps }
    }

    fn account_now(
        &self,
        pipeline: &InputPipeline,
        subject: &Subject,
        example: &Example,
        ledger: &mut Ledger,
    ) -> Account {
        // All of a trainer's own record is written, so nothing is left to account for.
        if subject.whole.is_some() {
            return Account::default();
        }
        Account::of(pipeline, &subject.record, example, ledger, &self.unmapped, &self.unloaded)
    }

    /// `example` and `ledger` are those of the call's record as it is now.
    pub(super) fn account(
        &self,
        pipeline: &InputPipeline,
        call: &Call,
        example: &Example,
        ledger: &mut Ledger,
    ) -> Account {
        let subject = &call.way.subject;
        let before = call.account_before_steps.clone().filter(|_| !subject.is_reshaped);
        let mut account = before.unwrap_or_else(|| self.account_now(pipeline, subject, example, ledger));
        account.0.retain(|key| !among(&subject.remarks, &key.path));
        account
    }

    pub fn count_scores(&self, job: &Job, scores: &mut Scores) {
        for call in self.calls.iter().flatten() {
            scores.count(&job.declared.gauges, &call.way.subject.measures.borrow());
        }
    }

    /// As the steps have left it.
    pub fn record(&self) -> Option<&Record<'a>> {
        Some(&self.calls.as_ref().ok()?.first()?.way.subject.record)
    }
}

/// JSON has no bytes, so a field that holds some cannot be passed on or printed unchanged.
fn check_no_bytes_are_used(
    job: &Job,
    pipeline: &InputPipeline,
    record: &Record,
    original: Option<&Record>,
) -> Result<(), Reject> {
    let keeps_all = pipeline.takes == Shape::Any && pipeline.own_fields.is_empty()
        || (trainer(job.table.target).is_own_record)(record);
    let traced: Vec<&str> = job.kept.paths().map(|path| path.split('.').next().unwrap_or(path)).collect();
    let kept = record
        .entries()
        .iter()
        .filter(|(name, _)| keeps_all || among(&traced, name) || pipeline.takes != Shape::Raw && pipeline.keeps(name));
    let before = original.map_or(&[][..], Record::entries).iter();
    let printed = before.filter(|(name, _)| among(&traced, name) || pipeline.mapping.prints(name));
    match kept.chain(printed).find(|(_, value)| holds_bytes(value)) {
        Some((name, _)) => Err(Reject::malformed(
            "not_text",
            format!("`{name}` holds bytes that are not text, which cannot be written"),
        )
        .help(format!("leave it out with {}", null_line(name)))),
        None => Ok(()),
    }
}
