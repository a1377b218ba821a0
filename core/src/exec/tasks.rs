//! Which tasks each stage of a run has, and which of them are done and sound.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::folder::Folder;
use super::images;
use super::options::Stage;
use super::plan::{Piece, Plan};
use super::progress::Progress;
use super::receipt::{PartRead, Receipt};
use super::work::{Draft, Finished, SUM, Work};
use crate::manifest::hash;
use crate::read::Digest;
use crate::resolve::Job;
use crate::select::{Round, Selection, Spools, Summary};
use crate::store::at_once;
use crate::write::OutputSchema;

/// Those that the output is made by, in order.
pub fn stages_of(job: &Job) -> Vec<Stage> {
    let rounds = Round::ALL.into_iter().filter(|round| job.spools() && round.is_needed(&job.recipe));
    [Stage::Encode].into_iter().chain(rounds.map(Stage::Round)).chain([Stage::Write]).collect()
}

/// A finished task that the output is made of.
pub struct Done {
    pub folder: PathBuf,
    pub finished: Arc<Finished>,
    /// What is to be added to the lines of its rejects.
    pub lines_before: u64,
}

pub struct Tasks<'a> {
    pub job: &'a Job,
    pub plan: &'a Plan,
    pub folder: Folder,
    pub progress: Arc<Progress>,
    /// The tasks that this process has done or checked.
    sound: BTreeSet<(Stage, usize)>,
}

impl<'a> Tasks<'a> {
    pub fn new(job: &'a Job, plan: &'a Plan, folder: Folder, progress: Arc<Progress>) -> Self {
        Self { job, plan, folder, progress, sound: BTreeSet::new() }
    }

    pub fn work(&self) -> &Work {
        &self.folder.work
    }

    /// The bytes that each task of a stage reads, or 0 where that is not known. The stages before it must be summed up.
    pub fn sizes(&self, stage: Stage) -> Result<Vec<u64>> {
        Ok(match stage {
            Stage::Count | Stage::Encode => (0..self.plan.units.len()).map(|unit| self.plan.bytes_of(unit)).collect(),
            Stage::Round(Round::Deal) if !self.encoded()?.receipt.survey.deals => Vec::new(),
            Stage::Round(_) => vec![0; self.encoded()?.receipt.survey.stretches.len()],
            Stage::Write if self.job.spools() => {
                let assignments = self.selection()?.assignments;
                assignments.iter().map(|task| task.slices.iter().map(|slice| slice.bytes).sum()).collect()
            }
            Stage::Write if self.encodes_again()? => self.sizes(Stage::Encode)?,
            _ => Vec::new(),
        })
    }

    /// All the tasks of a stage.
    pub fn finished(&self, stage: Stage) -> Result<Vec<Arc<Finished>>> {
        let tasks: Vec<usize> = (0..self.sizes(stage)?.len()).collect();
        at_once(self.work().is_in_bucket(), &tasks, |task| self.work().finished(stage, *task))
    }

    /// What a task builds on as things are: a sum on its stage's tasks, and any other on the sum of the stage before.
    /// None if some of that is missing.
    pub fn basis(&self, stage: Stage, task: usize) -> Result<Option<String>> {
        let hash_of = |stage, task| Ok(self.work().if_finished(stage, task)?.map(|finished| finished.hash.clone()));
        if task != SUM {
            let before = stages_of(self.job).into_iter().rfind(|before| *before < stage);
            return before.map_or(Ok(Some(String::new())), |before| hash_of(before, SUM));
        }
        let tasks: Vec<usize> = (0..self.sizes(stage)?.len()).collect();
        let hashes: Vec<Option<String>> = at_once(self.work().is_in_bucket(), &tasks, |task| hash_of(stage, *task))?;
        Ok(hashes.into_iter().collect::<Option<String>>().map(hash))
    }

    pub fn draft(&self, stage: Stage, task: usize) -> Result<Draft<'_>> {
        let basis = self.basis(stage, task)?.context("earlier work is gone\n  help: run the same command again")?;
        Ok(self.work().draft(stage, task, basis)?)
    }

    /// The sum of the stage `encode`.
    fn encoded(&self) -> Result<Arc<Finished>> {
        self.work().finished(Stage::Encode, SUM)
    }

    pub fn summary(&self, round: Round) -> Result<Summary> {
        Ok(self.work().finished(Stage::Round(round), SUM)?.receipt.summary.clone())
    }

    pub fn selection(&self) -> Result<Selection> {
        self.summary(Round::Order)?.finding()
    }

    /// Whether the write stage takes the place of the encode stage, to add the column of weights.
    pub fn encodes_again(&self) -> Result<bool> {
        Ok(self.encoded()?.receipt.needs_weights)
    }

    /// What is written, now that every record has been seen.
    pub fn final_schema(&self) -> Result<OutputSchema> {
        Ok(if self.job.spools() {
            self.job.table.with_facts(&self.encoded()?.receipt.seen.facts)
        } else if self.encodes_again()? {
            self.job.table.clone()
        } else {
            self.job.table.without_weights()
        })
    }

    pub fn spools(&self) -> Result<Spools> {
        let survey = self.encoded()?.receipt.survey.clone();
        Ok(Spools::new(self.work().path.clone(), survey, self.job.saved_parts(), self.progress.clone()))
    }

    /// For each unit, the lines of its file that lie before it. `tasks` have read all units.
    pub fn lines_before(&self, tasks: &[Arc<Finished>]) -> Vec<u64> {
        let mut before = Vec::new();
        for (unit, pieces) in self.plan.units.iter().enumerate() {
            let goes_on = pieces[0].part > 0;
            before.push(if goes_on { before[unit - 1] + tasks[unit - 1].receipt.parts[0].lines } else { 0 });
        }
        before
    }

    pub fn note_done(&mut self, stage: Stage, tasks: &[usize]) {
        self.sound.extend(tasks.iter().map(|task| (stage, *task)));
    }

    /// Whether a task's input still has the bytes that the task read.
    fn is_current(&self, task: usize, receipt: &Receipt) -> Result<bool> {
        if receipt.parts.is_empty() {
            return Ok(true);
        }
        let pieces: &[Piece] = self.plan.units.get(task).map_or(&[], |pieces| pieces);
        for (piece, PartRead { part, stamp, digest, .. }) in pieces.iter().zip(&receipt.parts) {
            let file = &self.plan.files[piece.file];
            let may_differ = digest.is_some() && !file.stamp.vouches_for(stamp);
            if file.parts[piece.part] != *part
                || may_differ && Some(Digest::of_stored(&file.source.file(), part.bytes.clone())?) != *digest
            {
                return Ok(false);
            }
        }
        let has_same_images = || images::of_unit(self.job, self.plan, task).is_ok_and(|now| now == receipt.seen.images);
        Ok(pieces.len() == receipt.parts.len() && has_same_images())
    }

    fn is_sound(&self, stage: Stage, task: usize) -> Result<bool> {
        let Some(finished) = self.work().if_finished(stage, task)? else { return Ok(false) };
        let is_well_founded = self.basis(stage, task)?.as_ref() == Some(&finished.basis);
        Ok(is_well_founded && self.is_current(task, &finished.receipt)? && self.work().is_sound(&finished)?)
    }

    /// Checks these tasks, unless this process has. Returns those that were damaged, or whose input has changed.
    pub fn discard_damaged(&mut self, stage: Stage, mut tasks: Vec<usize>) -> Result<BTreeSet<usize>> {
        tasks.retain(|task| !self.sound.contains(&(stage, *task)));
        let are_sound = at_once(self.work().is_in_bucket(), &tasks, |task| self.is_sound(stage, *task))?;
        let mut damaged = BTreeSet::new();
        for (task, is_sound) in tasks.into_iter().zip(are_sound) {
            if is_sound {
                self.sound.insert((stage, task))
            } else {
                damaged.insert(task)
            };
        }
        if damaged.is_empty() {
            return Ok(damaged);
        }
        // The later stages may have used what is now set aside.
        for later in stages_of(self.job).into_iter().rev().take_while(|later| *later > stage) {
            self.work().discard(later, &self.work().done(later)?)?;
        }
        damaged.insert(SUM);
        self.work().discard(stage, &damaged)?;
        self.sound.retain(|(of, task)| *of < stage || *of == stage && *task != SUM);
        Ok(damaged)
    }

    /// Fails if a task of a stage before `end` is damaged. Only such a task is then left to do.
    pub fn check_before(&mut self, end: Option<Stage>) -> Result<()> {
        for stage in stages_of(self.job).into_iter().take_while(|stage| Some(*stage) != end) {
            let tasks = (0..self.sizes(stage)?.len()).chain((stage != Stage::Write).then_some(SUM));
            if !self.discard_damaged(stage, tasks.collect())?.is_empty() {
                bail!(
                    "work of the stage `{}` was damaged or its input has changed, and it is set aside\n  help: run again from that stage",
                    stage.name()
                );
            }
        }
        Ok(())
    }
}
