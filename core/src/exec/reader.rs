//! The batches of one unit, hashed and counted as they are read.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::plan::{Piece, Plan};
use super::progress::Progress;
use super::receipt::PartRead;
use super::workers::Workers;
use crate::manifest::Counts;
use crate::read::{AtLine, NumberedBatch, NumberedBatches, PartHasher, Request, batches};
use crate::store::{StoredFile, at_once};
use crate::threads::locked;

const FETCHED_TOGETHER: usize = 32;

/// Small objects would each cost the wait for a request.
fn fetch_ahead(plan: &Plan, pieces: &[Piece]) {
    let next = pieces.iter().take(FETCHED_TOGETHER).map(|piece| plan.files[piece.file].source.file());
    let small: Vec<StoredFile> = next.filter(StoredFile::is_small_object).collect();
    if small.len() > 1 {
        // A failure comes again when the file is read, and then has its name.
        let _ = at_once(true, &small, StoredFile::fetch_ahead);
    }
}

/// Reads the pieces of a unit, one after another.
#[derive(Default)]
pub struct Reader {
    open: Option<(Request, NumberedBatches)>,
    /// What is left of a batch that was split.
    rest: Option<NumberedBatch>,
    /// The pieces that are done.
    pub parts: Vec<PartRead>,
    /// The keys that stood beside an input's `records`, with the number of files that have each.
    pub keys_beside: Counts,
}

impl Reader {
    /// The next batch, and the bytes that it holds.
    pub fn next(
        &mut self,
        workers: &Workers,
        progress: &Progress,
        pieces: &[Piece],
    ) -> Result<Option<((NumberedBatch, Piece), usize)>> {
        while let Some(&piece) = pieces.get(self.parts.len()) {
            progress.go_on()?;
            let file = &workers.plan.files[piece.file];
            let part = &file.parts[piece.part];
            if self.open.is_none() && self.parts.len().is_multiple_of(FETCHED_TOGETHER) {
                fetch_ahead(workers.plan, &pieces[self.parts.len()..]);
            }
            let (request, batches) = self.open.get_or_insert_with(|| {
                let hasher = || Arc::new(Mutex::new(PartHasher::new(file.source.file(), part.bytes.clone())));
                let request = Request {
                    part: Some(part.clone()),
                    loads_column: Some(workers.job.inputs[file.number.input].loads_column.clone()),
                    progress: progress.done.clone(),
                    hasher: file.head.is_none().then(hasher),
                    ..Request::default()
                };
                let batches = batches(&file.source, &request, file.head.as_ref().map_or(u64::MAX, |head| head.records));
                (request, batches)
            });
            match self.rest.take().map(Ok).or_else(|| batches.next()) {
                Some(Ok(mut batch)) => {
                    let together = workers.job.inputs[file.number.input].steps.batch_size();
                    self.rest = batch.split_off(workers.batch_bytes(), together);
                    let size = batch.size();
                    return Ok(Some(((batch, piece), size)));
                }
                Some(Err(mut error)) => {
                    if let Some(at_line) = error.downcast_mut::<AtLine>() {
                        at_line.line += file.lines_before(piece.part)?;
                    }
                    return Err(error);
                }
                None => {}
            }
            for key in request.keys_beside.take() {
                *self.keys_beside.entry(format!("{key} (beside the records)")).or_default() += 1;
            }
            let digest = request.hasher.as_ref().map(|hasher| locked(hasher).finish()).transpose()?;
            let lines = request.lines.load(Ordering::Relaxed);
            file.stamp.check_unchanged()?;
            self.parts.push(PartRead { part: part.clone(), stamp: file.stamp.clone(), digest, lines });
            self.open = None;
        }
        Ok(None)
    }
}
