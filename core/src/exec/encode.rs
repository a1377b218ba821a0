//! The task of one unit: its records to shards, or to a spool.
//!
//! Few sets have loss weights, so rows that go straight to shards are written without that column. A task that meets a
//! weight stops there and says so, and the write stage then encodes every unit again with the column.

use std::io::Write;
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::blocks::RowBlock;
use super::flow::Task;
use super::plan::{Piece, Plan, unit_bytes};
use super::progress::Progress;
use super::reader::Reader;
use super::receipt::{Receipt, Seen};
use super::sink::{EncodedBlock, Sink};
use super::tasks::Tasks;
use super::work::{Draft, Finished};
use super::workers::{Processed, Workers};
use crate::config::TRAIN;
use crate::manifest::{REJECTS, add_paths};
use crate::read::NumberedBatch;
use crate::resolve::Job;
use crate::select::{Setting, SpoolWriter, Survey, Unit};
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
        let spool = || SpoolWriter::create(draft.path(), unit, unit_bytes(&stage.job.recipe));
        let spool = stage.job.spools().then(spool).transpose()?;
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
        locked(&self.reader).next(&self.stage.workers, self.stage.progress, self.pieces)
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
            return self.draft.seal(Receipt { needs_weights: true, ..Receipt::default() }, Vec::new());
        }
        outcome?;
        add_paths(&mut seen.unread, &keys_beside);
        let mut receipt = Receipt { seen, parts, ..Receipt::default() };
        let mut files = match spool {
            Some(spool) => {
                let (files, outline) = spool.finish()?;
                receipt.outline = outline;
                files
            }
            None => receipt.written.insert(self.sink.finish()?).shards.concat(),
        };
        if let Some(rejects) = rejects {
            files.push(rejects.finish()?);
        }
        self.draft.seal(receipt, files)
    }
}

/// `finished` are the tasks of all units.
pub fn sum(tasks: &Tasks, finished: &[Arc<Finished>], draft: &Draft) -> Result<()> {
    let (job, needs_weights) = (tasks.job, finished.iter().any(|task| task.receipt.needs_weights));
    let mut receipt = Receipt { needs_weights, ..Receipt::default() };
    if job.spools() {
        let mut spools = Vec::new();
        for (task, lines_before) in finished.iter().zip(tasks.lines_before(finished)) {
            receipt.seen.facts.add(&task.receipt.seen.facts, &job.table.columns)?;
            spools.push((Unit { folder: task.folder.clone(), lines_before, ..Unit::default() }, &task.receipt.outline));
        }
        let setting = Setting {
            unit_bytes: unit_bytes(&job.recipe),
            is_in_bucket: tasks.work().is_in_bucket(),
            has_many_workers: tasks.folder.is_one_of_many,
        };
        receipt.survey = Survey::new(&job.recipe, &job.saved_parts(), spools, setting);
    }
    draft.seal(receipt, Vec::new())
}
