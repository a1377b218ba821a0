//! The stages of a run, each a list of tasks. A finished task leaves a receipt, and is never done again.
//!
//! Whoever finds all the tasks of a stage done sums them up, so that the next stage's workers read one file, not thousands.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, bail, ensure};

use super::encode::{EncodeTask, Encoding};
use super::finish::finish;
use super::folder::Folder;
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use super::sink::Sink;
use super::tasks::{Tasks, stages_of};
use super::work::SUM;
use super::workers::Workers;
use super::write::WriteTask;
use super::{count, encode, flow, select};
use crate::config::RecipeError;
use crate::lengths::limits;
use crate::manifest::Manifest;
use crate::resolve::Job;
use crate::select::{Round, RowFeed};
use crate::write::Clash;

pub enum Ending {
    Published { manifest: Box<Manifest>, tasks_skipped: usize },
    Partial { stage: Stage, tasks: usize, done: usize },
}

/// What one process has done of a stage.
struct Turn {
    tasks: usize,
    /// Its own among them, done before or not.
    share: usize,
    done: usize,
    skipped: usize,
    is_complete: bool,
}

/// Goes through the stages and finishes: as far as the options ask, and other workers allow.
pub fn run_stages(job: &Job, plan: &Plan, folder: Folder, options: &RunOptions) -> Result<Ending> {
    if options.stage == Some(Stage::Plan) {
        return Ok(Ending::Partial { stage: Stage::Plan, tasks: plan.units.len(), done: 0 });
    }
    let mut tasks = Tasks::new(job, plan, folder, options.progress.clone());
    let ending = each_stage(&mut tasks, options);
    if !matches!(ending, Ok(Ending::Published { .. }))
        && let Some(manifest) = tasks.folder.published_meanwhile()
    {
        return Ok(Ending::Published { manifest, tasks_skipped: 0 });
    }
    ending.map_err(|error| tasks.folder.after_failure(plan.locate(error)))
}

fn each_stage(tasks: &mut Tasks, options: &RunOptions) -> Result<Ending> {
    let (asked, mut tasks_skipped) = (options.stage, 0);
    let is_first_worker = options.worker.is_none_or(|(worker, _)| worker == 0);
    let mut stages = stages_of(tasks.job);
    if asked == Some(Stage::Count) {
        stages = vec![Stage::Count];
    }
    // Of all the rounds, if `select` is asked for.
    let (mut selecting, mut selected) = (0, 0);
    for stage in stages {
        let is_selecting = asked == Some(Stage::Select) && matches!(stage, Stage::Round(_));
        if let Some(asked) = asked.filter(|asked| *asked < stage || is_selecting && !is_first_worker) {
            return Ok(Ending::Partial { stage: asked, tasks: selecting, done: selected });
        }
        if asked.is_some_and(|asked| asked != stage) && !is_selecting {
            guarded(tasks, options, stage, |tasks| require(tasks, stage))?;
            continue;
        }
        // A worker with no stage shares the encoding, and the last to finish does the rest alone.
        let worker = options.worker.filter(|_| asked.unwrap_or(Stage::Encode) == stage);
        let turn = guarded(tasks, options, stage, |tasks| take_turn(tasks, options, stage, worker))?;
        tasks_skipped += turn.skipped;
        if is_selecting {
            (selecting, selected) = (selecting + turn.tasks, selected + turn.done);
        }
        // With no lock, idle workers would all publish at once.
        let leaves_it = stage == Stage::Write && tasks.work().is_in_bucket() && worker.is_some() && turn.share == 0;
        if !turn.is_complete || asked == Some(stage) && stage != Stage::Write || leaves_it && !is_first_worker {
            return Ok(Ending::Partial { stage, tasks: turn.tasks, done: turn.done });
        }
    }
    options.progress.go_on()?;
    options.progress.start("finishing", 0);
    Ok(Ending::Published { manifest: finish(tasks)?, tasks_skipped })
}

/// Looks into a failure in a stage.
fn guarded<T>(
    tasks: &mut Tasks,
    options: &RunOptions,
    stage: Stage,
    work: impl FnOnce(&mut Tasks) -> Result<T>,
) -> Result<T> {
    let error = match work(tasks) {
        Ok(outcome) => return Ok(outcome),
        Err(error) => error,
    };
    if stage > Stage::Encode && error.is::<RecipeError>() || error.is::<Clash>() {
        // The work of a recipe that has to change would only stand in the next run's way.
        tasks.folder.abandon()?;
    } else if stage > Stage::Encode && options.is_one_of_many() && options.progress.go_on().is_ok() {
        // A worker has not checked the files of others that it reads.
        tasks.check_before(Some(stage))?;
    }
    Err(error)
}

fn missing(done: &BTreeSet<usize>, tasks: usize) -> Vec<usize> {
    (0..tasks).filter(|task| !done.contains(task)).collect()
}

/// For a stage before the one that is asked for.
fn require(tasks: &mut Tasks, stage: Stage) -> Result<()> {
    if tasks.work().if_finished(stage, SUM)?.is_some() {
        return Ok(());
    }
    let (all, done) = (tasks.sizes(stage)?.len(), tasks.work().done(stage)?);
    if let left @ 1.. = missing(&done, all).len() {
        let name = stage.name();
        bail!(
            "{left} of the {all} tasks of the stage `{name}` are not done, or were damaged\n  help: run that stage first"
        );
    }
    if done.contains(&SUM) && tasks.discard_damaged(stage, vec![SUM])?.is_empty() {
        return Ok(());
    }
    ensure!(sum(tasks, stage)?, "work of the stage `{}` was damaged\n  help: run that stage again", stage.name());
    Ok(())
}

/// As `worker` I of N, or alone.
fn take_turn(tasks: &mut Tasks, options: &RunOptions, stage: Stage, worker: Option<(usize, usize)>) -> Result<Turn> {
    let (sizes, mut done) = (tasks.sizes(stage)?, tasks.work().done(stage)?);
    let is_ours = |task: &usize| worker.is_none_or(|(worker, workers)| task % workers == worker);
    for task in tasks.discard_damaged(stage, done.iter().copied().filter(is_ours).collect())? {
        done.remove(&task);
    }
    let mut ours = missing(&done, sizes.len());
    let skipped = sizes.len() - ours.len();
    ours.retain(is_ours);
    if !ours.is_empty() {
        if matches!(stage, Stage::Encode | Stage::Round(Round::Tally | Round::Hash | Round::Sift)) {
            tasks.job.load_evaluation()?;
        }
        options.progress.start(stage.name(), ours.iter().map(|&task| sizes[task]).sum());
        work(tasks, options, stage, &ours)?;
        tasks.note_done(stage, &ours);
        done.extend(&ours);
    }
    if worker.is_some() {
        done = tasks.work().done(stage)?;
    }
    let mut is_complete = missing(&done, sizes.len()).is_empty();
    if is_complete && stage != Stage::Write && !done.contains(&SUM) {
        is_complete = sum(tasks, stage)?;
    }
    let share = (0..sizes.len()).filter(is_ours).count();
    Ok(Turn { tasks: sizes.len(), share, done: ours.len(), skipped, is_complete })
}

/// Returns false if another worker's task has turned out to be damaged, or has just been set aside.
fn sum(tasks: &mut Tasks, stage: Stage) -> Result<bool> {
    if tasks.basis(stage, SUM)?.is_none() {
        tasks.discard_damaged(stage, Vec::from_iter(tasks.work().done(stage)?))?;
        return Ok(false);
    }
    let finished = tasks.finished(stage)?;
    let draft = tasks.draft(stage, SUM)?;
    match stage {
        Stage::Round(round) => select::sum(tasks, round, &finished, &draft)?,
        Stage::Count => count::sum(&finished, &draft)?,
        _ => encode::sum(tasks, &finished, &draft)?,
    }
    drop(draft);
    tasks.note_done(stage, &[SUM]);
    Ok(true)
}

/// Does `ours` among the tasks of a stage.
fn work(tasks: &Tasks, options: &RunOptions, stage: Stage, ours: &[usize]) -> Result<()> {
    let (job, plan, progress) = (tasks.job, tasks.plan, &*options.progress);
    let schema = &match stage {
        Stage::Round(round) => return select::run(tasks, round, ours),
        Stage::Count => return count::run(tasks, ours),
        Stage::Write => tasks.final_schema()?,
        _ => job.table.without_weights(),
    };
    if stage == Stage::Encode || !job.spools() {
        count::recall(tasks)?;
        let workers = Workers::new(job, plan, limits(job.recipe.max_length.map(usize::from)));
        let encoding = &Encoding { job, plan, schema, workers, progress };
        return flow::run(ours.len(), &|index| {
            EncodeTask::open(encoding, ours[index], tasks.draft(stage, ours[index])?)
        });
    }
    let (selection, spools) = (&tasks.selection()?, &tasks.spools()?);
    let summary = &tasks.summary(RowFeed::last_round(spools))?;
    flow::run(ours.len(), &|index| {
        let (task, draft) = (&selection.assignments[ours[index]], tasks.draft(stage, ours[index])?);
        let feed = Mutex::new(RowFeed::open(spools, selection, summary, ours[index])?);
        let sink = Sink::new(job, schema, draft.path(), &task.split, task.slices[0].picks.start);
        Ok(WriteTask { feed, spools, columns: &job.table.columns, progress, sink, draft })
    })
}
