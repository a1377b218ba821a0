//! The task of one unit: its records to shards, or to a spool.
//!
//! Few sets have loss weights, so rows that go straight to shards are written without that column. A task that meets a
//! weight stops there and says so, and the write stage then encodes every unit again with the column.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::blocks::RowBlock;
use super::flow::Task;
use super::folder::Draft;
use super::plan::{Piece, Plan};
use super::progress::Progress;
use super::receipt::{PartRead, Receipt, Seen};
use super::sink::{EncodedBlock, Sink};
use super::workers::{Processed, Workers};
use crate::config::TRAIN;
use crate::manifest::{Counts, REJECTS, add_paths};
use crate::read::{AtLine, NumberedBatch, NumberedBatches, PartHasher, Request, batches};
use crate::resolve::Job;
use crate::select::SpoolWriter;
use crate::store::HashedFile;
use crate::threads::locked;
use crate::write::OutputSchema;

#[derive(Debug)]
struct NeedsWeights;

impl std::fmt::Display for NeedsWeights {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a record has loss weights")
    }
}

impl std::error::Error for NeedsWeights {}

/// What the tasks of a stage have in common.
pub struct Encoding<'j> {
    pub job: &'j Job,
    pub plan: &'j Plan,
    pub schema: &'j OutputSchema,
    pub workers: Workers<'j>,
    pub progress: &'j Progress,
}

/// Reads the pieces of a unit, one after another.
#[derive(Default)]
struct Reader {
    open: Option<(Request, NumberedBatches)>,
    /// What is left of a batch that was split.
    rest: Option<NumberedBatch>,
    /// The pieces that are done.
    parts: Vec<PartRead>,
    /// The keys that stood beside an input's `records`, with the number of files that have each.
    keys_beside: Counts,
}

impl Reader {
    fn next(&mut self, stage: &Encoding, pieces: &[Piece]) -> Result<Option<(NumberedBatch, Piece)>> {
        while let Some(&piece) = pieces.get(self.parts.len()) {
            let file = &stage.plan.files[piece.file];
            let part = &file.parts[piece.part];
            let (request, batches) = self.open.get_or_insert_with(|| {
                let hasher = || Arc::new(Mutex::new(PartHasher::new(&file.source.path, part.bytes.clone())));
                let request = Request {
                    part: Some(part.clone()),
                    loads_column: Some(stage.job.inputs[file.number.input].loads_column.clone()),
                    progress: stage.progress.done.clone(),
                    hasher: file.head.is_none().then(hasher),
                    ..Request::default()
                };
                let batches = batches(&file.source, &request, file.head.as_ref().map_or(u64::MAX, |head| head.records));
                (request, batches)
            });
            match self.rest.take().map(Ok).or_else(|| batches.next()) {
                Some(Ok(mut batch)) => {
                    self.rest = batch.split_off(stage.workers.batch_bytes());
                    return Ok(Some((batch, piece)));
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

/// What takes a unit's batches in order.
#[derive(Default)]
struct Gathered {
    seen: Seen,
    /// Made with its first line.
    rejects: Option<HashedFile>,
    spool: Option<SpoolWriter>,
}

pub struct EncodeTask<'j> {
    stage: &'j Encoding<'j>,
    pieces: &'j [Piece],
    reader: Mutex<Reader>,
    gathered: Mutex<Gathered>,
    sink: Sink<'j>,
    draft: Draft<'j>,
}

impl<'j> EncodeTask<'j> {
    pub fn open(stage: &'j Encoding<'j>, unit: usize, draft: Draft<'j>) -> Result<Self> {
        let spool = stage.job.spools().then(|| SpoolWriter::create(draft.path(), unit)).transpose()?;
        Ok(Self {
            stage,
            pieces: &stage.plan.units[unit],
            reader: Mutex::default(),
            gathered: Gathered { spool, ..Gathered::default() }.into(),
            sink: Sink::new(stage.job, stage.schema, draft.path(), TRAIN, 0),
            draft,
        })
    }
}

impl Task for EncodeTask<'_> {
    type Batch = (NumberedBatch, Piece);
    type Processed = Processed;
    type Block = RowBlock;
    type Encoded = EncodedBlock;

    fn read(&self) -> Result<Option<(Self::Batch, usize)>> {
        let Some((batch, piece)) = locked(&self.reader).next(self.stage, self.pieces)? else { return Ok(None) };
        let size = batch.size();
        Ok(Some(((batch, piece), size)))
    }

    fn process(&self, (batch, piece): Self::Batch) -> Result<Processed> {
        self.stage.workers.process(&batch, piece)
    }

    fn gather(&self, processed: Option<Processed>) -> Result<Vec<RowBlock>> {
        let Some(Processed { samples, spooled, seen, rejects }) = processed else { return Ok(self.sink.gather(None)) };
        let mut gathered = locked(&self.gathered);
        gathered.seen.add(&seen, &self.stage.job.table.columns)?;
        if !rejects.is_empty() {
            let file = match &mut gathered.rejects {
                Some(file) => file,
                none => none.insert(HashedFile::create(&self.draft.path().join(REJECTS))?),
            };
            file.write_all(&rejects)?;
        }
        match &mut gathered.spool {
            Some(spool) => spool.append(spooled)?,
            None if self.stage.schema.would_lose_weights(&samples.rows) => return Err(NeedsWeights.into()),
            None => return Ok(self.sink.gather(Some(samples))),
        }
        Ok(Vec::new())
    }

    fn encode(&self, block: RowBlock) -> Result<EncodedBlock> {
        self.sink.encode(block)
    }

    fn append(&self, encoded: EncodedBlock) -> Result<()> {
        self.sink.append(encoded)
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        let Reader { parts, keys_beside, .. } = std::mem::take(&mut *locked(&self.reader));
        let Gathered { mut seen, rejects, spool } = std::mem::take(&mut *locked(&self.gathered));
        if outcome.as_ref().is_err_and(|error| error.is::<NeedsWeights>()) {
            drop((rejects, self.sink.finish()?));
            return self.draft.seal(&Receipt { needs_weights: true, ..Receipt::default() }, Vec::new());
        }
        outcome?;
        add_paths(&mut seen.unread, &keys_beside);
        let mut receipt = Receipt { seen, parts, ..Receipt::default() };
        let mut files = match spool {
            Some(spool) => spool.finish()?,
            None => receipt.written.insert(self.sink.finish()?).shards.concat(),
        };
        if let Some(rejects) = rejects {
            files.push(rejects.finish()?);
            receipt.rejects.push(REJECTS.into());
        }
        self.draft.seal(&receipt, files)
    }
}
