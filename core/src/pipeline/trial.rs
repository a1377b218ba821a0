//! Reading records outside a run: for `check`, `preview`, evaluation sets and tokenizer training.

use anyhow::{Result, anyhow};
use serde::Serialize;

use super::Job;
use super::encode::{fatal, record_seed};
use super::lane::mapping;
use super::ordered::Ordered;
use super::plan::list;
use super::worker::Worker;
use crate::config::{Input, Recipe};
use crate::processor::{Record, Rows, Verdict};
use crate::read::{Batch, Request, Source};
use crate::show::RowView;
use crate::steps::{Mapping, known_or_all, texts};

/// What became of one record.
#[derive(Serialize)]
pub struct Tried {
    pub file: String,
    pub line: u64,
    pub rows: Vec<RowView>,
    /// `kept`, `dropped` or `rejected`.
    pub verdict: &'static str,
    pub reason: String,
    pub message: String,
    /// Its fields that nothing reads.
    pub unread: Vec<String>,
    /// The error with which it would stop a run.
    #[serde(skip)]
    pub error: Option<anyhow::Error>,
}

/// Visits the batches that hold an input's first `limit` records, with each one's file number and the records wanted of it.
fn each_batch(
    recipe: &Recipe,
    key: &str,
    input: &Input,
    limit: u64,
    mut visit: impl FnMut(&Source, usize, Box<dyn Batch>, usize) -> Result<()>,
) -> Result<()> {
    let (listing, mut wanted) = (list(recipe, key, input)?, limit.min(input.limit.unwrap_or(u64::MAX)));
    for (number, source) in listing.sources().enumerate() {
        let source = source?;
        for batch in source.open(&Request::default())? {
            let batch = batch?;
            let count = wanted.min(batch.count() as u64);
            visit(&source, number, batch, count as usize)?;
            wanted -= count;
            if wanted == 0 {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn mapped(
    source: &Source,
    batch: &dyn Batch,
    count: usize,
    mapping: &Mapping,
    mut visit: impl FnMut(u64, &Record),
) -> Result<()> {
    (0..count).map(|index| batch.item(index)).try_for_each(|item| {
        let record = item.value.and_then(|value| mapping.apply(Record(value)));
        record
            .map(|(record, _)| visit(item.line, &record))
            .map_err(|reject| anyhow!("{}:{}: {reject}", source.path.display(), item.line))
    })
}

/// Visits every record of an input in order, after its `fields`, with its file and line.
pub(super) fn each_record(
    recipe: &Recipe,
    key: &str,
    input: &Input,
    mut visit: impl FnMut(String, &Record),
) -> Result<()> {
    let mapping = mapping(recipe, key, input)?;
    each_batch(recipe, key, input, u64::MAX, |source, _, batch, count| {
        mapped(source, &*batch, count, &mapping, |line, record| visit(format!("{}:{line}", source.name), record))
    })
}

/// Visits the prose of every input, on all threads: that in the fields of known shapes or, in other records, all of it.
pub fn each_text(recipe: &Recipe, visit: &(dyn Fn(&str) + Sync)) -> Result<()> {
    let known = crate::shapes::text_fields();
    let record = |_, record: &Record| texts(record, known_or_all(record, &known)).into_iter().for_each(visit);
    for (index, input) in recipe.input.iter().enumerate() {
        let key = format!("input[{index}]");
        let mapping = &mapping(recipe, &key, input)?;
        rayon::in_place_scope_fifo(|scope| {
            let mut window = Ordered::new(scope, 4);
            each_batch(recipe, &key, input, u64::MAX, |source, _, batch, count| {
                let source = source.clone();
                window.push(batch.size(), move || mapped(&source, &*batch, count, mapping, record));
                window.pop(false).map(drop)
            })?;
            std::iter::from_fn(|| window.pop(true).transpose()).collect::<Result<()>>()
        })?;
    }
    Ok(())
}

impl Job {
    /// Puts the first records of each input through every step up to `max_length`. Rows show `tokens_shown` tokens at most.
    pub fn try_records(&self, records: u64, tokens_shown: usize) -> Result<Vec<Tried>> {
        let (mut worker, mut tried) = (Worker::new(self), Vec::new());
        for (input, keys) in self.recipe.input.iter().enumerate() {
            let mut ordinal = 0;
            each_batch(&self.recipe, &format!("input[{input}]"), keys, records, |source, number, batch, count| {
                for item in (0..count).map(|index| batch.item(index)) {
                    let (line, mut rows) = (item.line, Rows::new(&self.table.columns));
                    let record = item.value.clone().map(Record);
                    let unread = record.map(|record| self.lanes[input].unread(&record)).unwrap_or_default();
                    let reject =
                        worker.record(input, item, record_seed(self.recipe.seed, number, 0, ordinal), &mut rows).err();
                    ordinal += 1;
                    tried.push(Tried {
                        file: source.name.clone(),
                        line,
                        unread,
                        rows: (0..rows.len())
                            .map(|row| RowView::new(&self.table.columns, &rows, row, self.tokenizer(), tokens_shown))
                            .collect(),
                        verdict: reject.as_ref().map_or("kept", |reject| {
                            if reject.verdict == Verdict::Dropped { "dropped" } else { "rejected" }
                        }),
                        reason: reject.iter().map(|reject| &*reject.reason).collect(),
                        message: reject.iter().map(|reject| &*reject.message).collect(),
                        error: reject.and_then(|reject| fatal(self, source, line, &reject)),
                    });
                }
                Ok(())
            })?;
        }
        Ok(tried)
    }
}
