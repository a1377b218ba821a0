//! Puts a batch of records through a worker, on whichever thread has read it.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;

use super::plan::{Piece, Plan};
use super::receipt::{InputSeen, Seen};
use super::sink::Samples;
use crate::images::RecordImages;
use crate::processor::Rows;
use crate::read::NumberedBatch;
use crate::resolve::{Job, Whence};
use crate::select::{Origin, Spooled};
use crate::stream::{Worker, rejects, stage};
use crate::threads::locked;
use crate::write::RecordPlace;

/// Batches are split to take about this long, so that a slow processor reaches every thread with few records.
const TIME_FOR_BATCH: Duration = Duration::from_millis(5);

/// What a batch of records came to.
pub struct Processed {
    /// One of these two holds the rows.
    pub samples: Samples,
    pub spooled: Spooled,
    pub seen: Seen,
    /// Lines for `rejects.jsonl`.
    pub rejects: Vec<u8>,
}

pub struct Workers<'j> {
    pub job: &'j Job,
    pub plan: &'j Plan,
    /// The lengths that records are held against.
    limits: Vec<u64>,
    /// One for each thread, so that its buffers stay in that core's cache.
    each: Vec<Mutex<Option<Worker<'j>>>>,
    batch_bytes: AtomicUsize,
}

impl<'j> Workers<'j> {
    pub fn new(job: &'j Job, plan: &'j Plan, limits: Vec<u64>) -> Self {
        let each = (0..rayon::current_num_threads()).map(|_| Mutex::new(None)).collect();
        Self { job, plan, limits, each, batch_bytes: AtomicUsize::new(0) }
    }

    /// How many bytes of records to hand over at once. No result depends on it.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes.load(Relaxed)
    }

    pub fn process(&self, batch: &NumberedBatch, piece: Piece) -> Result<Processed> {
        let slot = &self.each[rayon::current_thread_index().unwrap_or(0)];
        // Taken out rather than held, since work that is shared among threads may bring this thread back here.
        let taken = locked(slot).take();
        let (mut worker, started) = (taken.unwrap_or_else(|| Worker::new(self.job)), Instant::now());
        let processed = self.records(&mut worker, batch, piece);
        // One that has failed may hold notes of its batch.
        *locked(slot) = processed.is_ok().then_some(worker);
        let in_time = batch.size() as f64 * TIME_FOR_BATCH.div_duration_f64(started.elapsed());
        self.batch_bytes.store(in_time as usize, Relaxed);
        processed
    }

    fn records(&self, worker: &mut Worker, batch: &NumberedBatch, piece: Piece) -> Result<Processed> {
        let (job, file) = (self.job, &self.plan.files[piece.file]);
        let (columns, spools, input) = (&job.table.columns, job.spools(), file.number.input);
        let (mut rows, mut spooled, mut seen, mut lost) =
            (Rows::new(columns), Spooled::default(), Seen::default(), Vec::new());
        let mut lines_before = file.known_lines_before(piece.part);
        if job.kept.needs_lines() {
            lines_before = Some(file.lines_before(piece.part)?);
        }
        let (mut index, mut counts) = (0, InputSeen::default());
        let (together, mut staged) = (job.inputs[input].steps.batch_size(), Vec::new());
        let mut staged_until = 0;
        while index < batch.len() {
            if index == staged_until {
                staged_until = batch.len().min(index.saturating_add(together));
                stage(
                    job,
                    input,
                    file.source.folder(),
                    (index..staged_until).map(|index| batch.item(index)),
                    &mut staged,
                );
            }
            let (record, rows_before) = (&staged[index % together], rows.len());
            let line = record.line;
            let whence = Whence { input, file: &file.source.name, line: lines_before.unwrap_or(0) + line };
            let seed = batch.seed(job.recipe.seed, file.number, index, whence.line);
            let outcome = worker.record(whence, record, seed, &mut rows);
            if lines_before.is_none() && worker.host.usage.used_seed {
                // The seed was that of a wrong line. Once more, now that it is worth counting them.
                lines_before = Some(file.lines_before(piece.part)?);
                worker.host.notes.rewind(0);
                rows.truncate(rows_before);
                continue;
            }
            counts.records.read += 1;
            seen.images = seen.images.wrapping_add(record.images.as_ref().map_or(0, RecordImages::fingerprint));
            counts.lengths.count(worker.made(input), &self.limits);
            record.count_scores(job, &mut counts.scores);
            index += 1;
            let mut kept = match outcome {
                Ok(kept) => kept,
                Err(reject) if rejects::is_fatal(job, &reject) => {
                    return Err(rejects::error(
                        job,
                        input,
                        &file.source,
                        file.lines_before(piece.part)? + line,
                        &reject,
                    ));
                }
                Err(reject) => {
                    counts.records.count_lost(&reject);
                    let excerpt = rejects::excerpt(job, input, record, || batch.item(index - 1));
                    rejects::write_line(&mut lost, &file.source.name, line, &reject, json!({"excerpt": excerpt}))?;
                    continue;
                }
            };
            for path in kept.account.paths() {
                match seen.unread.get_mut(path) {
                    Some(count) => *count += 1,
                    None => drop(seen.unread.insert(path.to_owned(), 1)),
                }
            }
            if spools {
                seen.facts.see(&rows, columns, RecordPlace { file: piece.file, part: piece.part, line })?;
                spooled.push(&rows, job.table.traced.clone(), Origin { input, source: piece.file, line }, kept.keys);
                rows.truncate(0);
            }
        }
        seen.notes = worker.host.notes.take();
        let mut samples = Samples::new(rows, |_| input);
        samples.count_records(input, counts.records.left());
        seen.inputs.insert(input, counts);
        Ok(Processed { samples, spooled, seen, rejects: lost })
    }
}
