//! The stages of a run, each a list of tasks. A finished task leaves a receipt, and is never done again.
//!
//! Few sets have loss weights, so rows that go straight to shards are written without that column. A task that meets a
//! weight stops there and says so, and the write stage then encodes every unit again with the column.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::encode::Workers;
use super::finish::finish;
use super::folder::Folder;
use super::ordered::Ordered;
use super::plan::{Plan, unit_bytes};
use super::rejects;
use super::sink::{Sink, Written};
use super::{Job, Outcome, RunOptions, Stage};
use crate::config::TRAIN;
use crate::manifest::{Counts, REJECTS, Records, add_counts, add_paths};
use crate::processor::{Reject, Rows};
use crate::select::spool::{Entry, Index, SpoolWriter};
use crate::select::{Dropped, PICKS, Pick, Selection, Selector, read_items};
use crate::write::{Facts, OutputSchema};

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub records: Records,
    pub notes: Counts,
    pub unread: Counts,
    pub facts: Facts,
    /// The task met a loss weight that its shards have no column for, and stopped.
    pub needs_weights: bool,
    pub selection: Selection,
    pub written: Option<Written>,
}

#[derive(Debug)]
struct NeedsWeights;

impl std::fmt::Display for NeedsWeights {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a record has loss weights")
    }
}

impl std::error::Error for NeedsWeights {}

pub struct Run<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub folder: Folder,
    options: &'a RunOptions,
    skipped: usize,
    /// The tasks that this process has done or checked.
    sound: BTreeSet<(Stage, usize)>,
}

impl<'a> Run<'a> {
    pub fn new(job: &'a Job, plan: &'a Plan, folder: Folder, options: &'a RunOptions) -> Self {
        Self { job, plan, folder, options, skipped: 0, sound: BTreeSet::new() }
    }

    /// Plan, encode, select, write, finish: as far as the options ask, and other workers allow.
    pub fn stages(&mut self) -> Result<Outcome> {
        if self.options.stage == Some(Stage::Plan) {
            return Ok(Outcome::Partial { stage: Stage::Plan, tasks: self.plan.units.len(), done: 0 });
        }
        for stage in [Stage::Encode, Stage::Select, Stage::Write] {
            let sizes = match self.tasks(stage) {
                Ok(sizes) => sizes,
                Err(error) => return self.check_all_tasks().and(Err(error)),
            };
            // A worker with no stage shares the encoding, and the last to finish does the rest alone.
            let share = self.options.worker.filter(|_| self.options.stage.unwrap_or(Stage::Encode) == stage);
            let is_ours = |task: &usize| share.is_none_or(|(worker, workers)| task % workers == worker);
            if self.options.stage.is_none_or(|asked| asked == stage || asked == Stage::Select) {
                self.discard_damaged(stage, (0..sizes.len()).filter(is_ours).collect())?;
            }
            let mut ours = self.missing(stage, sizes.len());
            self.skipped += sizes.len() - ours.len();
            if self.options.stage.is_some_and(|asked| asked != stage) {
                if !ours.is_empty() {
                    let (left, all, name) = (ours.len(), sizes.len(), stage.name());
                    bail!(
                        "{left} of the {all} tasks of the stage `{name}` are not done, or were damaged\n  help: run that stage first"
                    );
                }
                continue;
            }
            ours.retain(is_ours);
            if let Err(error) = self.work(stage, &ours, ours.iter().map(|&task| sizes[task]).sum()) {
                // A worker that writes has not checked the spools that it reads.
                let reads_spools = stage == Stage::Write && self.options.is_one_of_many();
                return if reads_spools { self.check_all_tasks().and(Err(error)) } else { Err(error) };
            }
            self.sound.extend(ours.iter().map(|task| (stage, *task)));
            let stops_here = self.options.stage == Some(stage) && stage != Stage::Write;
            if stops_here || !self.missing(stage, sizes.len()).is_empty() {
                return Ok(Outcome::Partial { stage, tasks: sizes.len(), done: ours.len() });
            }
        }
        self.options.progress.start("finishing", 0);
        Ok(self.job.outcome(finish(self)?, false, self.skipped))
    }

    /// Checks finished tasks that other processes have left. Returns whether any was damaged.
    fn discard_damaged(&mut self, stage: Stage, mut tasks: Vec<usize>) -> Result<bool> {
        tasks.retain(|task| !self.sound.contains(&(stage, *task)) && self.folder.is_done(stage, *task));
        let (sound, damaged): (Vec<usize>, Vec<usize>) =
            tasks.par_iter().partition(|task| self.folder.is_sound(stage, **task));
        self.sound.extend(sound.iter().map(|task| (stage, *task)));
        // Shards may have been written from a spool after it was damaged.
        if !damaged.is_empty() && stage != Stage::Write {
            self.folder.discard_written()?;
        }
        for task in &damaged {
            self.folder.discard(stage, *task)?;
        }
        Ok(!damaged.is_empty())
    }

    /// Fails if a task of any stage is damaged. Only such a task is then left to do.
    pub fn check_all_tasks(&mut self) -> Result<()> {
        for stage in [Stage::Encode, Stage::Select, Stage::Write] {
            if self.discard_damaged(stage, (0..self.tasks(stage)?.len()).collect())? {
                bail!(
                    "work of the stage `{}` was damaged, and is set aside\n  help: run again from that stage",
                    stage.name()
                );
            }
        }
        Ok(())
    }

    fn missing(&self, stage: Stage, tasks: usize) -> Vec<usize> {
        (0..tasks).filter(|&task| !self.folder.is_done(stage, task)).collect()
    }

    /// A run that failed before any task was done leaves nothing behind.
    pub fn tidy(self, outcome: Result<Outcome>) -> Result<Outcome> {
        outcome.map_err(|error| self.folder.after_failure(error))
    }

    /// The bytes that each task of a stage reads. The stage before it must be done.
    pub fn tasks(&self, stage: Stage) -> Result<Vec<u64>> {
        Ok(match stage {
            Stage::Encode => {
                self.plan.units.iter().map(|unit| unit.iter().map(|piece| piece.part.bytes).sum()).collect()
            }
            Stage::Select if self.job.spools() => vec![0],
            Stage::Write if self.job.spools() => {
                self.selection()?.selection.slices.iter().map(|slice| slice.bytes).collect()
            }
            Stage::Write if self.encodes_again()? => self.tasks(Stage::Encode)?,
            _ => Vec::new(),
        })
    }

    /// Whether the write stage takes the place of the encode stage, to add the column of weights.
    pub fn encodes_again(&self) -> Result<bool> {
        for unit in 0..self.plan.units.len() {
            if self.folder.receipt::<Receipt>(Stage::Encode, unit)?.needs_weights {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn selection(&self) -> Result<Receipt> {
        self.folder.receipt(Stage::Select, 0)
    }

    /// What is written, now that every record has been seen.
    pub fn final_schema(&self) -> Result<OutputSchema> {
        Ok(if self.job.spools() {
            self.job.table.with_facts(&self.selection()?.facts)
        } else if self.encodes_again()? {
            self.job.table.clone()
        } else {
            self.job.table.without_weights()
        })
    }

    fn spools(&self) -> Vec<PathBuf> {
        (0..self.plan.units.len()).map(|unit| self.folder.task(Stage::Encode, unit)).collect()
    }

    fn work(&self, stage: Stage, tasks: &[usize], bytes: u64) -> Result<()> {
        self.options.progress.start(stage.name(), bytes);
        if tasks.is_empty() {
            return Ok(());
        }
        let workers = Workers::new(self.job);
        let schema = if stage == Stage::Write { self.final_schema()? } else { self.job.table.without_weights() };
        let selection =
            if stage == Stage::Write && self.job.spools() { Some(self.selection()?.selection) } else { None };
        for &task in tasks {
            let scratch = self.folder.scratch()?;
            let receipt = match (stage, &selection) {
                (Stage::Select, _) => self.select(scratch.path())?,
                (_, Some(selection)) => self.write(&schema, selection, task, scratch.path())?,
                (_, None) => match self.encode(&workers, &schema, task, scratch.path()) {
                    Err(error) if error.is::<NeedsWeights>() => Receipt { needs_weights: true, ..Receipt::default() },
                    outcome => outcome?,
                },
            };
            let shards: Vec<_> = receipt.written.iter().flat_map(|written| &written.shards).flatten().collect();
            self.folder.finish_task(stage, task, scratch.path(), &receipt, &shards)?;
        }
        Ok(())
    }

    fn encode(&self, workers: &Workers, schema: &OutputSchema, unit: usize, folder: &Path) -> Result<Receipt> {
        rayon::in_place_scope_fifo(|scope| {
            let (mut receipt, mut rejects) = (Receipt::default(), File::create(folder.join(REJECTS))?);
            let mut spool = if self.job.spools() { Some(SpoolWriter::create(folder, unit)?) } else { None };
            let mut sink = Sink::new(scope, self.job, schema, folder, TRAIN, 0);
            let keys_beside = workers.unit(scope, self.plan, unit, &self.options.progress, |encoded| {
                receipt.records.add(&encoded.records);
                add_counts(&mut receipt.notes, &encoded.notes);
                add_paths(&mut receipt.unread, &encoded.unread);
                receipt.facts.add(&encoded.facts, &self.job.table.columns)?;
                rejects.write_all(&encoded.rejects)?;
                match &mut spool {
                    Some(spool) => Ok(spool.append(encoded.spooled)?),
                    None if schema.would_lose_weights(&encoded.rows) => Err(NeedsWeights.into()),
                    None => sink.push(&encoded.rows, &encoded.starts_record),
                }
            })?;
            add_paths(&mut receipt.unread, &keys_beside);
            match spool {
                Some(spool) => spool.finish()?,
                None => receipt.written = Some(sink.finish()?),
            }
            Ok(receipt)
        })
    }

    fn select(&self, folder: &Path) -> Result<Receipt> {
        let (mut receipt, mut rejects) = (Receipt::default(), BufWriter::new(File::create(folder.join(REJECTS))?));
        let mut records = 0;
        for unit in 0..self.plan.units.len() {
            let encoded: Receipt = self.folder.receipt(Stage::Encode, unit)?;
            receipt.facts.add(&encoded.facts, &self.job.table.columns)?;
            records += encoded.records.read - encoded.records.dropped - encoded.records.rejected;
        }
        let name = |source: u32| &self.plan.sources[source as usize].name;
        let report = &mut |entry: &Entry, why| {
            let (reject, more) = match why {
                Dropped::CopyOf(original) => (
                    Reject::dropped(if original.content == entry.content { "duplicate" } else { "near_duplicate" })
                        .because(format!("a copy of {}:{}", name(original.source), original.line)),
                    json!({"duplicate_of": {"file": name(original.source), "line": original.line}}),
                ),
                Dropped::Contaminated(reject) => (reject, json!({})),
                Dropped::NotInMixture => (Reject::dropped("not_in_mixture"), json!({})),
            };
            receipt.records.count_lost(&reject);
            Ok(rejects::write_line(&mut rejects, name(entry.source), entry.line, &reject, more)?)
        };
        let (recipe, evaluation) = (&self.job.recipe, self.job.evaluation.as_ref());
        receipt.selection =
            Selector { recipe, evaluation, records, folder, report }.select(self.spools(), unit_bytes(recipe))?;
        rejects.flush()?;
        Ok(receipt)
    }

    fn write(&self, schema: &OutputSchema, selection: &Selection, task: usize, folder: &Path) -> Result<Receipt> {
        const BATCH_BYTES: u64 = 256 << 10;
        let (slice, spools) = (&selection.slices[task], Arc::<[PathBuf]>::from(self.spools()));
        let picks = read_items::<Pick>(&self.folder.task(Stage::Select, 0).join(PICKS), slice.picks.start)?;
        let mut picks = picks.take((slice.picks.end - slice.picks.start) as usize).peekable();
        let columns = &self.job.table.columns;
        rayon::in_place_scope_fifo(|scope| {
            let mut sink = Sink::new(scope, self.job, schema, folder, &slice.split, slice.picks.start);
            let mut window = Ordered::new(scope, 4);
            while picks.peek().is_some() {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                while bytes < BATCH_BYTES
                    && let Some(pick) = picks.next().transpose()?
                {
                    bytes += pick.bytes;
                    batch.push(pick);
                }
                self.options.progress.done.fetch_add(bytes, Ordering::Relaxed);
                let spools = spools.clone();
                window.push(bytes as usize, move || {
                    let mut rows = Rows::new(columns);
                    Index::new(spools).fetch(&batch, &mut rows)?;
                    Ok((rows, batch.iter().map(|pick| pick.counts_record != 0).collect::<Vec<bool>>()))
                });
                while let Some((rows, counts_record)) = window.pop(picks.peek().is_none())? {
                    sink.push(&rows, &counts_record)?;
                }
            }
            Ok(Receipt { written: Some(sink.finish()?), ..Receipt::default() })
        })
    }
}

impl Stage {
    pub const ALL: [Stage; 4] = [Stage::Plan, Stage::Encode, Stage::Select, Stage::Write];

    pub fn name(self) -> &'static str {
        ["plan", "encode", "select", "write"][self as usize]
    }
}
