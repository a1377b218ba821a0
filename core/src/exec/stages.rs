//! The stages of a run, each a list of tasks. A finished task leaves a receipt, and is never done again.

use std::sync::Mutex;

use anyhow::{Result, bail};

use super::encode::{EncodeTask, Encoding};
use super::finish::finish;
use super::flow;
use super::folder::Folder;
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use super::select::select;
use super::sink::Sink;
use super::tasks::Tasks;
use super::workers::Workers;
use super::write::WriteTask;
use crate::lengths::limits;
use crate::manifest::Manifest;
use crate::resolve::Job;

pub enum Ending {
    Published { manifest: Box<Manifest>, tasks_skipped: usize },
    Partial { stage: Stage, tasks: usize, done: usize },
}

/// Encode, select, write, finish: as far as the options ask, and other workers allow.
pub fn run_stages(job: &Job, plan: &Plan, folder: Folder, options: &RunOptions) -> Result<Ending> {
    if options.stage == Some(Stage::Plan) {
        return Ok(Ending::Partial { stage: Stage::Plan, tasks: plan.units.len(), done: 0 });
    }
    let mut tasks = Tasks::new(job, plan, folder, options.progress.clone());
    each_stage(&mut tasks, options).map_err(|error| tasks.folder.after_failure(plan.locate(error)))
}

fn each_stage(tasks: &mut Tasks, options: &RunOptions) -> Result<Ending> {
    let mut tasks_skipped = 0;
    for stage in [Stage::Encode, Stage::Select, Stage::Write] {
        let sizes = match tasks.sizes(stage) {
            Ok(sizes) => sizes,
            Err(error) => return tasks.check_all().and(Err(error)),
        };
        // A worker with no stage shares the encoding, and the last to finish does the rest alone.
        let share = options.worker.filter(|_| options.stage.unwrap_or(Stage::Encode) == stage);
        let is_ours = |task: &usize| share.is_none_or(|(worker, workers)| task % workers == worker);
        if options.stage.is_none_or(|asked| asked == stage || asked == Stage::Select) {
            tasks.discard_damaged(stage, (0..sizes.len()).filter(is_ours).collect())?;
        }
        let mut ours = tasks.missing(stage, sizes.len());
        tasks_skipped += sizes.len() - ours.len();
        if options.stage.is_some_and(|asked| asked != stage) {
            if !ours.is_empty() {
                let (left, all, name) = (ours.len(), sizes.len(), stage.name());
                bail!(
                    "{left} of the {all} tasks of the stage `{name}` are not done, or were damaged\n  help: run that stage first"
                );
            }
            continue;
        }
        ours.retain(is_ours);
        if let Err(error) = work(tasks, options, stage, &ours, ours.iter().map(|&task| sizes[task]).sum()) {
            // A worker that writes has not checked the spools that it reads.
            let reads_spools = stage == Stage::Write && options.is_one_of_many();
            return if reads_spools { tasks.check_all().and(Err(error)) } else { Err(error) };
        }
        tasks.note_done(stage, &ours);
        let stops_here = options.stage == Some(stage) && stage != Stage::Write;
        if stops_here || !tasks.missing(stage, sizes.len()).is_empty() {
            return Ok(Ending::Partial { stage, tasks: sizes.len(), done: ours.len() });
        }
    }
    options.progress.go_on()?;
    options.progress.start("finishing", 0);
    Ok(Ending::Published { manifest: finish(tasks)?, tasks_skipped })
}

/// Does `ours` among the tasks of a stage, which read that many `bytes`.
fn work(tasks: &Tasks, options: &RunOptions, stage: Stage, ours: &[usize], bytes: u64) -> Result<()> {
    let (job, plan, progress) = (tasks.job, tasks.plan, &*options.progress);
    if ours.is_empty() {
        return Ok(());
    }
    if stage != Stage::Write {
        job.load_evaluation()?;
    }
    progress.start(stage.name(), bytes);
    if stage == Stage::Select {
        return select(tasks);
    }
    let schema = &if stage == Stage::Write { tasks.final_schema()? } else { job.table.without_weights() };
    if stage == Stage::Encode || !job.spools() {
        let workers = Workers::new(job, plan, limits(job.recipe.max_length.map(usize::from)));
        let encoding = &Encoding { job, plan, schema, workers, progress };
        return flow::run(ours.len(), &|index| {
            EncodeTask::open(encoding, ours[index], tasks.folder.draft(stage, ours[index])?)
        });
    }
    let (slices, spools) = (tasks.selection()?.selection.slices, &tasks.spools()?);
    flow::run(ours.len(), &|index| {
        let (slice, draft) = (&slices[ours[index]], tasks.folder.draft(stage, ours[index])?);
        let picks = Mutex::new(Box::new(slice.read(&tasks.folder.task(Stage::Select, 0))?) as _);
        let sink = Sink::new(job, schema, draft.path(), &slice.split, slice.picks.start);
        Ok(WriteTask { picks, spools, columns: &job.table.columns, progress, sink, draft })
    })
}
