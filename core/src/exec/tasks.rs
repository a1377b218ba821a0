//! Which tasks each stage of a run has, and which of them are done and sound.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use rayon::prelude::*;

use super::folder::Folder;
use super::images;
use super::options::Stage;
use super::plan::{Piece, Plan};
use super::progress::Progress;
use super::receipt::{PartRead, Receipt};
use crate::read::Digest;
use crate::resolve::Job;
use crate::select::Spools;
use crate::write::OutputSchema;

pub struct Tasks<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub folder: Folder,
    progress: Arc<Progress>,
    /// The tasks that this process has done or checked.
    sound: BTreeSet<(Stage, usize)>,
}

impl<'a> Tasks<'a> {
    pub fn new(job: &'a Job, plan: &'a Plan, folder: Folder, progress: Arc<Progress>) -> Self {
        Self { job, plan, folder, progress, sound: BTreeSet::new() }
    }

    /// The bytes that each task of a stage reads. The stage before it must be done.
    pub fn sizes(&self, stage: Stage) -> Result<Vec<u64>> {
        Ok(match stage {
            Stage::Encode => (0..self.plan.units.len()).map(|unit| self.plan.bytes_of(unit)).collect(),
            Stage::Select if self.job.spools() => vec![0],
            Stage::Write if self.job.spools() => {
                self.selection()?.selection.slices.iter().map(|slice| slice.bytes).collect()
            }
            Stage::Write if self.encodes_again()? => self.sizes(Stage::Encode)?,
            _ => Vec::new(),
        })
    }

    pub fn missing(&self, stage: Stage, tasks: usize) -> Vec<usize> {
        (0..tasks).filter(|&task| !self.folder.is_done(stage, task)).collect()
    }

    pub fn receipts(&self, stage: Stage) -> Result<Vec<Receipt>> {
        (0..self.sizes(stage)?.len()).into_par_iter().map(|task| self.folder.receipt(stage, task)).collect()
    }

    pub fn selection(&self) -> Result<Receipt> {
        self.folder.receipt(Stage::Select, 0)
    }

    /// Whether the write stage takes the place of the encode stage, to add the column of weights.
    pub fn encodes_again(&self) -> Result<bool> {
        Ok(self.receipts(Stage::Encode)?.iter().any(|receipt| receipt.needs_weights))
    }

    /// What is written, now that every record has been seen.
    pub fn final_schema(&self) -> Result<OutputSchema> {
        Ok(if self.job.spools() {
            self.job.table.with_facts(&self.selection()?.seen.facts)
        } else if self.encodes_again()? {
            self.job.table.clone()
        } else {
            self.job.table.without_weights()
        })
    }

    pub fn spools(&self) -> Result<Spools> {
        let folders = (0..self.plan.units.len()).map(|unit| self.folder.task(Stage::Encode, unit));
        Ok(Spools::open(folders.collect(), self.progress.clone())?)
    }

    /// For each unit, the lines of its file that lie before it. `receipts` are those of all units.
    pub fn lines_before(&self, receipts: &[Receipt]) -> Vec<u64> {
        let mut before = Vec::new();
        for (unit, pieces) in self.plan.units.iter().enumerate() {
            let goes_on = pieces[0].part > 0;
            before.push(if goes_on { before[unit - 1] + receipts[unit - 1].parts[0].lines } else { 0 });
        }
        before
    }

    pub fn note_done(&mut self, stage: Stage, tasks: &[usize]) {
        self.sound.extend(tasks.iter().map(|task| (stage, *task)));
    }

    /// Whether a task's input still has the bytes that the task read.
    fn is_current(&self, stage: Stage, task: usize) -> bool {
        let Ok(receipt) = self.folder.receipt(stage, task) else { return false };
        let is_same = |(piece, read): (&Piece, &PartRead)| {
            let file = &self.plan.files[piece.file];
            let has_digest =
                |digest| Digest::of(&file.source.path, read.part.bytes.clone()).is_ok_and(|now| now == digest);
            file.parts[piece.part] == read.part
                && (file.stamp.vouches_for(&read.stamp) || read.digest.is_none_or(has_digest))
        };
        let pieces = self.plan.units.get(task).map_or(&[][..], |pieces| pieces);
        let has_same_images = || images::of_unit(self.job, self.plan, task).is_ok_and(|now| now == receipt.seen.images);
        receipt.parts.is_empty()
            || pieces.len() == receipt.parts.len()
                && pieces.iter().zip(&receipt.parts).all(is_same)
                && has_same_images()
    }

    /// Checks finished tasks that other processes have left. Returns whether any was damaged, or its input has changed.
    pub fn discard_damaged(&mut self, stage: Stage, mut tasks: Vec<usize>) -> Result<bool> {
        tasks.retain(|task| !self.sound.contains(&(stage, *task)) && self.folder.is_done(stage, *task));
        let (current, outdated): (Vec<usize>, Vec<usize>) =
            tasks.par_iter().partition(|task| self.is_current(stage, **task));
        let (sound, mut damaged): (Vec<usize>, Vec<usize>) =
            current.par_iter().partition(|task| self.folder.is_sound(stage, **task));
        self.note_done(stage, &sound);
        damaged.extend(outdated);
        // The later stages may have used what is now set aside.
        if !damaged.is_empty() {
            for later in Stage::ALL.into_iter().filter(|later| *later > stage) {
                self.folder.discard_stage(later)?;
            }
        }
        for task in &damaged {
            self.folder.discard(stage, *task)?;
        }
        Ok(!damaged.is_empty())
    }

    /// Fails if a task of any stage is damaged. Only such a task is then left to do.
    pub fn check_all(&mut self) -> Result<()> {
        for stage in [Stage::Encode, Stage::Select, Stage::Write] {
            if self.discard_damaged(stage, (0..self.sizes(stage)?.len()).collect())? {
                bail!(
                    "work of the stage `{}` was damaged or its input has changed, and it is set aside\n  help: run again from that stage",
                    stage.name()
                );
            }
        }
        Ok(())
    }
}
