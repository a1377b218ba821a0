//! Tries an input's first records and writes nothing: for `check`, `preview` and `new`.

use std::collections::BTreeMap;

use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;

use super::survey::TextUse;
use crate::processor::Rows;
use crate::read::{FileNumber, Listing, each_batch};
use crate::resolve::{Job, Whence, list};
use crate::select::{Overlap, Tally};
use crate::show::RowView;
use crate::stream::rejects::{error, excerpt, is_fatal, verdict_name};
use crate::stream::{Worker, stage};

/// What became of one record.
#[derive(Default, Serialize)]
pub struct TriedRecord {
    pub file: String,
    pub line: u64,
    pub rows: Vec<RowView>,
    /// `kept`, `dropped` or `rejected`.
    pub verdict: &'static str,
    pub reason: String,
    pub message: String,
    /// The start of its text, if it is not kept.
    pub excerpt: String,
    /// The paths of its keys that nothing reads, if it is kept.
    pub unread: Vec<String>,
    /// The error with which it would stop a run.
    #[serde(skip)]
    pub error: Option<anyhow::Error>,
    #[serde(skip)]
    overlaps: Vec<Overlap>,
    /// Its processor made a random choice.
    #[serde(skip)]
    pub(crate) used_seed: bool,
}

impl TriedRecord {
    /// That with which a run would stop.
    pub fn first_error(tried: &mut [Self]) -> Result<()> {
        tried.iter_mut().find_map(|record| record.error.take()).map_or(Ok(()), Err)
    }

    /// Those that are left out, the commonest reason first.
    pub fn by_reason(tried: &[Self]) -> Vec<Vec<&Self>> {
        let mut by_reason: BTreeMap<(&str, &str), Vec<&Self>> = BTreeMap::new();
        for record in tried.iter().filter(|record| !record.reason.is_empty()) {
            by_reason.entry((record.verdict, &record.reason)).or_default().push(record);
        }
        by_reason.into_values().sorted_by_key(|records| std::cmp::Reverse(records.len())).collect()
    }
}

impl Job {
    fn listing(&self, input: usize) -> Result<Listing> {
        list(&self.recipe, &format!("input[{input}]"), &self.recipe.input[input])
    }

    /// Fails as a run would, before its first record, on inputs of which most would go unread.
    pub fn check_inputs(&self) -> Result<()> {
        (0..self.inputs.len()).try_for_each(|input| self.check_text_is_read(input, self.listing(input)?.sources()))
    }

    /// How much of the text of an input's first records is read.
    pub fn survey(&self, input: usize) -> Result<TextUse> {
        Ok(self.text_use(input, self.listing(input)?.sources(), false))
    }

    /// Puts the first records of each input through every step up to `max_length`. Rows show `tokens_shown` tokens at most.
    pub fn try_records(&self, records: u64, tokens_shown: usize) -> Result<Vec<TriedRecord>> {
        self.load_evaluation()?;
        let (mut worker, mut all) = (Worker::new(self), Vec::new());
        for (input, keys) in self.recipe.input.iter().enumerate() {
            each_batch(self.listing(input)?.sources(), records.min(keys.limit.unwrap_or(u64::MAX)), |file, batch| {
                let (mut staged, mut together) = (Vec::new(), Vec::new());
                for items in &batch.items().chunks(self.inputs[input].steps.batch_size()) {
                    stage(self, input, file.source.folder(), items, &mut together);
                    staged.append(&mut together);
                }
                for (index, record) in staged.iter().enumerate() {
                    let (name, line) = (&file.source.name, record.line);
                    let mut tried = TriedRecord { file: name.clone(), line, verdict: "kept", ..TriedRecord::default() };
                    let seed = batch.seed(self.recipe.seed, FileNumber { input, in_input: file.number }, index, line);
                    let mut rows = Rows::new(&self.table.columns);
                    match worker.record(Whence { input, file: name, line }, record, seed, &mut rows) {
                        Ok(mut kept) => {
                            tried.unread = kept.account.paths().map(String::from).collect();
                            tried.overlaps = kept.keys.overlaps;
                        }
                        Err(reject) => {
                            tried.error =
                                is_fatal(self, &reject).then(|| error(self, input, &file.source, tried.line, &reject));
                            tried.verdict = verdict_name(&reject);
                            tried.reason = reject.reason.into_owned();
                            tried.message = reject.message;
                            tried.excerpt = excerpt(self, input, record, || batch.item(index));
                        }
                    }
                    tried.used_seed = worker.host.usage.used_seed;
                    for row in 0..rows.len() {
                        tried.rows.push(RowView::new(&self.table, &rows, row, self.tokenizer(), tokens_shown));
                    }
                    all.push(tried);
                }
                Ok(())
            })?;
        }
        self.drop_leaks(&mut all);
        Ok(all)
    }

    /// Stock wording is told from these records alone, where a run has all.
    fn drop_leaks(&self, all: &mut [TriedRecord]) {
        let Some(index) = self.evaluation() else { return };
        let mut tally = Tally::default();
        for tried in all.iter() {
            tally.count(index, &tried.overlaps);
        }
        let records = all.iter().filter(|tried| !tried.rows.is_empty()).count() as u64;
        for tried in all {
            if let Some(reject) = tally.leak(index, &tried.overlaps, records) {
                tried.rows.clear();
                (tried.verdict, tried.reason, tried.message) =
                    (verdict_name(&reject), reject.reason.into_owned(), reject.message);
            }
        }
    }
}
