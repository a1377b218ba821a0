//! One unit through the workers, and out in order.

use std::io::Write;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow};
use rayon::ScopeFifo;
use serde_json::json;

use super::ordered::Ordered;
use super::plan::{Piece, Plan};
use super::worker::Worker;
use super::{Job, Progress};
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::OnError;
use crate::manifest::{Counts, Records};
use crate::processor::{Record, Reject, Rows, Verdict, random};
use crate::read::{Batch, Request, Source};
use crate::select::spool::{Entry, Spooled};
use crate::steps::texts;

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
    pub records: Records,
    pub notes: Counts,
    /// Lines for `rejects.jsonl`.
    pub rejects: Vec<u8>,
    /// For each column, whether any row has a value.
    pub filled: Vec<bool>,
}

/// The seed of the record numbered `ordinal` among those read from a piece of the plan.
pub fn record_seed(seed: u64, source: usize, lines_before: u64, ordinal: u64) -> u64 {
    random(random(random(seed, source as u64), lines_before), ordinal)
}

/// The error for a record that stops the run, or none if the run goes on.
pub fn fatal(job: &Job, source: &Source, line: u64, reject: &Reject) -> Option<anyhow::Error> {
    let place = format!(
        "{}:{line}",
        if source.name.starts_with("hf://") { source.name.clone() } else { source.path.display().to_string() }
    );
    match reject.verdict {
        Verdict::Failed if reject.reason == TEMPLATE_UNUSABLE => {
            Some(job.recipe.error("tokenizer.chat_template", reject).into())
        }
        Verdict::Failed => Some(anyhow!("{place}: {reject}")),
        Verdict::Rejected if job.recipe.on_error == OnError::Fail => {
            Some(anyhow!("{place}: {reject}\n  help: to set such records aside, add `on_error: skip`"))
        }
        _ => None,
    }
}

pub fn reject_line(
    out: &mut impl Write,
    file: &str,
    line: u64,
    reject: &Reject,
    more: serde_json::Value,
) -> std::io::Result<()> {
    let verdict = if reject.verdict == Verdict::Dropped { "dropped" } else { "rejected" };
    let mut entry =
        json!({"file": file, "line": line, "verdict": verdict, "reason": reject.reason, "message": reject.message});
    entry.as_object_mut().into_iter().for_each(|entry| entry.extend(more.as_object().cloned().unwrap_or_default()));
    writeln!(out, "{entry}")
}

impl<'j> Workers<'j> {
    pub fn new(job: &'j Job) -> Self {
        Self { job, each: (0..rayon::current_num_threads()).map(|_| Mutex::new(None)).collect() }
    }

    fn batch(
        &self,
        batch: &dyn Batch,
        ordinals: std::ops::Range<u64>,
        piece: &Piece,
        source: &Source,
    ) -> Result<Encoded> {
        let (job, slot) = (self.job, &self.each[rayon::current_thread_index().unwrap_or(0)]);
        // Taken out rather than held, since a processor that uses rayon may bring this thread back here.
        let taken = slot.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut worker = taken.unwrap_or_else(|| Worker::new(job));
        let mut out = Encoded {
            rows: Rows::new(&job.table.columns),
            filled: vec![false; job.table.columns.len()],
            ..Encoded::default()
        };
        let spools = job.spools();
        for (index, ordinal) in ordinals.enumerate() {
            let item = batch.item(index);
            let line = item.line;
            out.records.read += 1;
            match worker.record(
                piece.input,
                item,
                record_seed(job.recipe.seed, piece.source, piece.part.lines_before, ordinal),
                &mut out.rows,
            ) {
                Ok(()) if spools => {
                    let (entry, signature) = worker.index_entry();
                    out.spooled.push(
                        &out.rows,
                        Entry { line, source: piece.source as u32, input: piece.input as u32, ..entry },
                        signature,
                    );
                    out.filled
                        .iter_mut()
                        .zip(&out.rows.columns)
                        .for_each(|(filled, cells)| *filled |= cells.ends.last() != Some(&0));
                    out.rows.truncate(0);
                }
                Ok(()) => {}
                Err(reject) => {
                    fatal(job, source, line, &reject).map_or(Ok(()), Err)?;
                    out.records.lose(&reject.reason, reject.verdict == Verdict::Rejected);
                    let record = batch.item(index).value.map(Record).ok();
                    let texts = record.iter().flat_map(|record| texts(record, &job.lanes[piece.input].wanted));
                    let excerpt: String = texts.flat_map(|text| text.chars().chain([' '])).take(120).collect();
                    reject_line(&mut out.rejects, &source.name, line, &reject, json!({"excerpt": excerpt.trim_end()}))?;
                }
            }
        }
        out.notes = worker.session.notes.take();
        *slot.lock().unwrap_or_else(PoisonError::into_inner) = Some(worker);
        Ok(out)
    }

    /// Reads on this thread, processes on all, and hands the results to `consume` in the order of the input.
    pub fn unit<'s>(
        &'s self,
        scope: &ScopeFifo<'s>,
        plan: &'s Plan,
        unit: usize,
        progress: &Progress,
        mut consume: impl FnMut(Encoded) -> Result<()>,
    ) -> Result<()> {
        let mut window = Ordered::new(scope, 8);
        let mut settle = |window: &mut Ordered<Encoded>, drain| {
            while let Some(encoded) = window.pop(drain)? {
                consume(encoded)?;
            }
            anyhow::Ok(())
        };
        for piece in &plan.units[unit] {
            let source = &plan.sources[piece.source];
            let request = Request {
                part: Some(piece.part.clone()),
                fields: self.job.lanes[piece.input].wanted.clone(),
                progress: progress.done.clone(),
            };
            let (mut read, limit) = (0, piece.records.unwrap_or(u64::MAX));
            for batch in source.open(&request).unwrap_or_else(|error| Box::new(std::iter::once(Err(error)))) {
                // An error in an earlier record comes first, however far the reader has run ahead.
                let batch = batch.or_else(|error| settle(&mut window, true).and(Err(error)))?;
                let ordinals = read..limit.min(read + batch.count() as u64);
                read = ordinals.end;
                window.push(batch.size(), move || self.batch(&*batch, ordinals, piece, source));
                settle(&mut window, false)?;
                if read == limit {
                    break;
                }
            }
        }
        settle(&mut window, true)?;
        plan.check_unchanged(unit)
    }
}
