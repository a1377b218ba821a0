//! The stages of a run, each a list of tasks. A finished task leaves a receipt, and is never done again.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::encode::{Workers, reject_line};
use super::finish::finish;
use super::folder::Folder;
use super::ordered::Ordered;
use super::plan::{Plan, unit_bytes};
use super::sink::{Sink, Written};
use super::{Job, Outcome, RunOptions, Stage};
use crate::config::TRAIN;
use crate::manifest::{Counts, REJECTS, Records, add_counts};
use crate::processor::{Reject, Rows};
use crate::select::spool::{Index, SpoolWriter};
use crate::select::{Dropped, PICKS, Pick, Selection, read_items, select};
use crate::write::Table;

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub records: Records,
    pub notes: Counts,
    /// For each column, whether any row has a value.
    pub filled: Vec<bool>,
    pub selection: Selection,
    pub written: Option<Written>,
}

pub struct Run<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub folder: Folder,
    options: &'a RunOptions,
    skipped: usize,
}

fn merge_filled(all: &mut Vec<bool>, more: &[bool]) {
    all.resize(all.len().max(more.len()), false);
    all.iter_mut().zip(more).for_each(|(all, more)| *all |= more);
}

impl<'a> Run<'a> {
    pub fn new(job: &'a Job, plan: &'a Plan, folder: Folder, options: &'a RunOptions) -> Self {
        Self { job, plan, folder, options, skipped: 0 }
    }

    /// Plan, encode, select, write, finish: as far as the options ask, and other workers allow.
    pub fn stages(&mut self) -> Result<Outcome> {
        if self.options.stage == Some(Stage::Plan) {
            return Ok(Outcome::Partial { stage: Stage::Plan, tasks: self.plan.units.len(), done: 0 });
        }
        for stage in [Stage::Encode, Stage::Select, Stage::Write] {
            let sizes = self.tasks(stage)?;
            let missing = |folder: &Folder| (0..sizes.len()).filter(|&task| !folder.is_done(stage, task)).collect_vec();
            let asked = self.options.stage.unwrap_or(stage);
            // A worker with no stage shares the encoding, and the last to finish does the rest alone.
            let (worker, workers) =
                self.options.worker.filter(|_| self.options.stage.unwrap_or(Stage::Encode) == stage).unwrap_or((0, 1));
            let ours = missing(&self.folder)
                .into_iter()
                .filter(|task| asked == stage && task % workers == worker)
                .collect_vec();
            self.skipped += sizes.len() - missing(&self.folder).len();
            self.work(stage, &ours, ours.iter().map(|&task| sizes[task]).sum())?;
            let left = missing(&self.folder).len();
            if left > 0 && asked != stage {
                bail!(
                    "{left} of the {} tasks of the stage `{}` are not done\n  help: run that stage first",
                    sizes.len(),
                    stage.name()
                );
            }
            if left > 0 || (self.options.stage == Some(stage) && stage != Stage::Write) {
                return Ok(Outcome::Partial { stage, tasks: sizes.len(), done: ours.len() });
            }
        }
        self.options.progress.start("finishing", 0);
        Ok(self.job.outcome(finish(self)?, false, self.skipped))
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
            _ => Vec::new(),
        })
    }

    fn selection(&self) -> Result<Receipt> {
        self.folder.receipt(Stage::Select, 0)
    }

    /// The table without the optional columns that stayed empty.
    pub fn table(&self) -> Result<Table> {
        Ok(if self.job.spools() {
            self.job.table.without_empty(&self.selection()?.filled)
        } else {
            self.job.table.clone()
        })
    }

    fn spools(&self) -> Vec<PathBuf> {
        (0..self.plan.units.len()).map(|unit| self.folder.task(Stage::Encode, unit)).collect()
    }

    fn work(&self, stage: Stage, tasks: &[usize], bytes: u64) -> Result<()> {
        self.options.progress.start(stage.name(), bytes);
        let workers = Workers::new(self.job);
        let writing = (stage == Stage::Write && !tasks.is_empty())
            .then(|| anyhow::Ok((self.table()?, self.selection()?.selection)))
            .transpose()?;
        tasks.iter().try_for_each(|&task| {
            self.folder.attempt(stage, task, |folder| match (stage, &writing) {
                (_, Some((table, selection))) => self.write(table, selection, task, folder),
                (Stage::Select, _) => self.select(folder),
                _ => self.encode(&workers, task, folder),
            })
        })
    }

    fn encode(&self, workers: &Workers, unit: usize, folder: &Path) -> Result<Receipt> {
        rayon::in_place_scope_fifo(|scope| {
            let (mut receipt, mut rejects) = (Receipt::default(), File::create(folder.join(REJECTS))?);
            let mut spool = self.job.spools().then(|| SpoolWriter::create(folder, unit)).transpose()?;
            let mut sink = Sink::new(scope, self.job, &self.job.table, folder, TRAIN, 0);
            workers.unit(scope, self.plan, unit, &self.options.progress, |encoded| {
                receipt.records.add(&encoded.records);
                add_counts(&mut receipt.notes, &encoded.notes);
                merge_filled(&mut receipt.filled, &encoded.filled);
                rejects.write_all(&encoded.rejects)?;
                match &mut spool {
                    Some(spool) => Ok(spool.append(encoded.spooled)?),
                    None => sink.push(&encoded.rows),
                }
            })?;
            match spool {
                Some(spool) => spool.finish()?,
                None => receipt.written = Some(sink.finish()?),
            }
            Ok(receipt)
        })
    }

    fn select(&self, folder: &Path) -> Result<Receipt> {
        let (mut receipt, mut rejects) = (Receipt::default(), BufWriter::new(File::create(folder.join(REJECTS))?));
        for unit in 0..self.plan.units.len() {
            merge_filled(&mut receipt.filled, &self.folder.receipt::<Receipt>(Stage::Encode, unit)?.filled);
        }
        let name = |source: u32| &self.plan.sources[source as usize].name;
        receipt.selection =
            select(&self.job.recipe, self.spools(), folder, unit_bytes(&self.job.recipe), |entry, why| {
                let (reject, more) = match why {
                    Dropped::CopyOf(original) => (
                        Reject::dropped(if original.content == entry.content { "duplicate" } else { "near_duplicate" })
                            .because(format!("a copy of {}:{}", name(original.source), original.line)),
                        json!({"duplicate_of": {"file": name(original.source), "line": original.line}}),
                    ),
                    Dropped::NotInMixture => (Reject::dropped("not_in_mixture"), json!({})),
                };
                receipt.records.lose(&reject.reason, false);
                Ok(reject_line(&mut rejects, name(entry.source), entry.line, &reject, more)?)
            })?;
        rejects.flush()?;
        Ok(receipt)
    }

    fn write(&self, table: &Table, selection: &Selection, task: usize, folder: &Path) -> Result<Receipt> {
        const BATCH_BYTES: u64 = 256 << 10;
        let (slice, spools) = (&selection.slices[task], Arc::<[PathBuf]>::from(self.spools()));
        let picks = read_items::<Pick>(&self.folder.task(Stage::Select, 0).join(PICKS), slice.picks.start)?;
        let mut picks = picks.take((slice.picks.end - slice.picks.start) as usize).peekable();
        rayon::in_place_scope_fifo(|scope| {
            let (mut sink, mut window) =
                (Sink::new(scope, self.job, table, folder, &slice.split, slice.picks.start), Ordered::new(scope, 4));
            while picks.peek().is_some() {
                let mut bytes = 0;
                let has_room = |pick: &std::io::Result<Pick>| {
                    bytes += pick.as_ref().map_or(0, |pick| pick.bytes);
                    bytes < BATCH_BYTES
                };
                let (batch, spools): (Vec<Pick>, _) =
                    (picks.by_ref().take_while_inclusive(has_room).try_collect()?, spools.clone());
                self.options.progress.done.fetch_add(bytes, Ordering::Relaxed);
                window.push(bytes as usize, move || {
                    let mut rows = Rows::new(&table.columns);
                    Ok(Index::new(spools).fetch(&batch, &mut rows).map(|()| rows)?)
                });
                while let Some(rows) = window.pop(picks.peek().is_none())? {
                    sink.push(&rows)?;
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
