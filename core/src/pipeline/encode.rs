//! One unit through the workers, and out in order.

use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use rayon::ScopeFifo;
use serde_json::json;

use super::ordered::Ordered;
use super::plan::{Piece, Plan};
use super::records::{FileNumber, NumberedBatch, batches};
use super::rejects;
use super::worker::Worker;
use super::{Job, Progress};
use crate::manifest::{Counts, Records};
use crate::processor::Rows;
use crate::read::{KeysBeside, Request, Source};
use crate::select::spool::{Origin, Spooled};
use crate::write::Facts;

/// A worker for each thread, so that its buffers stay in that core's cache.
pub struct Workers<'j> {
    job: &'j Job,
    each: Vec<Mutex<Option<Worker<'j>>>>,
}

/// What a batch of records came to.
#[derive(Default)]
pub struct Encoded {
    /// One of these two holds the rows.
    pub rows: Rows,
    pub spooled: Spooled,
    /// For each of `rows`, whether it is the first of its record.
    pub starts_record: Vec<bool>,
    pub records: Records,
    pub notes: Counts,
    pub unread: Counts,
    /// Lines for `rejects.jsonl`.
    pub rejects: Vec<u8>,
    pub facts: Facts,
}

impl<'j> Workers<'j> {
    pub fn new(job: &'j Job) -> Self {
        Self { job, each: (0..rayon::current_num_threads()).map(|_| Mutex::new(None)).collect() }
    }

    fn batch(&self, batch: &NumberedBatch, piece: &Piece, source: &Source) -> Result<Encoded> {
        let (job, slot) = (self.job, &self.each[rayon::current_thread_index().unwrap_or(0)]);
        // Taken out rather than held, since a processor that uses rayon may bring this thread back here.
        let taken = slot.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut worker = taken.unwrap_or_else(|| Worker::new(job));
        let (columns, spools) = (&job.table.columns, job.spools());
        let mut out = Encoded { rows: Rows::new(columns), ..Encoded::default() };
        for (index, item) in batch.items().enumerate() {
            let line = item.line;
            let seed =
                batch.seed(job.recipe.seed, FileNumber { input: piece.input, in_input: piece.file }, index, line);
            out.records.read += 1;
            let mut kept = match worker.record(piece.input, item, seed, &mut out.rows) {
                Ok(kept) => kept,
                Err(reject) => {
                    if let Some(error) = rejects::fatal(job, piece.input, source, line, &reject) {
                        return Err(error);
                    }
                    out.records.count_lost(&reject);
                    let excerpt = batch.item(index).value.map(rejects::excerpt).unwrap_or_default();
                    rejects::write_line(&mut out.rejects, &source.name, line, &reject, json!({"excerpt": excerpt}))?;
                    continue;
                }
            };
            for path in kept.account.paths() {
                match out.unread.get_mut(path) {
                    Some(count) => *count += 1,
                    None => drop(out.unread.insert(path.to_owned(), 1)),
                }
            }
            if spools {
                let added = Facts::of(&out.rows, columns).and_then(|facts| out.facts.add(&facts, columns));
                added.with_context(|| format!("{}:{line}", source.path.display()))?;
                out.spooled.push(&out.rows, Origin { input: piece.input, source: piece.source, line }, kept.keys);
                out.rows.truncate(0);
            } else {
                out.starts_record.push(true);
                out.starts_record.resize(out.rows.len(), false);
            }
        }
        out.notes = worker.host.notes.take();
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(worker);
        Ok(out)
    }

    /// Reads on this thread, processes on all, and hands the results to `consume` in the order of the input.
    /// Returns the keys that stood beside an input's `records`, with the number of files that have each.
    pub fn unit<'s>(
        &'s self,
        scope: &ScopeFifo<'s>,
        plan: &'s Plan,
        unit: usize,
        progress: &Progress,
        mut consume: impl FnMut(Encoded) -> Result<()>,
    ) -> Result<Counts> {
        let mut window = Ordered::new(scope, 8);
        let mut hand_over = |window: &mut Ordered<Encoded>, drain| {
            while let Some(encoded) = window.pop(drain)? {
                consume(encoded)?;
            }
            anyhow::Ok(())
        };
        let mut keys_beside = Counts::new();
        for piece in &plan.units[unit] {
            let source = &plan.sources[piece.source];
            let request = Request {
                part: Some(piece.part.clone()),
                loads_column: Some(self.job.inputs[piece.input].loads_column.clone()),
                keys_beside: KeysBeside::default(),
                progress: progress.done.clone(),
            };
            for batch in batches(source, &request, piece.records.unwrap_or(u64::MAX)) {
                // An error in an earlier record comes first, however far the reader has run ahead.
                let batch = batch.or_else(|error| hand_over(&mut window, true).and(Err(error)))?;
                window.push(batch.size(), move || self.batch(&batch, piece, source));
                hand_over(&mut window, false)?;
            }
            for key in request.keys_beside.take() {
                *keys_beside.entry(format!("{key} (beside the records)")).or_default() += 1;
            }
        }
        hand_over(&mut window, true)?;
        plan.check_unchanged(unit)?;
        Ok(keys_beside)
    }
}
