//! Hands a recipe's stages to a scheduler. Each task is `recipe run --stage STAGE --worker I/N`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use recipe_core::pipeline::{Job, Parcel, Stage, on_threads, stages};
use serde_json::json;

use crate::args::{Scheduler, SubmitArgs};
use crate::changes::Changes;
use crate::embedding::{EMBEDDING, registry_with};
use crate::terminal;

/// A recipe that is checked, so that a mistake costs no queue time.
struct Checked {
    stages: Vec<Stage>,
    /// If the output is in a bucket.
    parcel: Option<Parcel>,
}

fn check(recipe: &Path, changes: &Changes) -> Result<Checked> {
    let recipe = changes.load(recipe)?;
    let registry = registry_with(&recipe.scripts(), 0)?;
    on_threads(0, || {
        let job = Job::with_registry(&recipe, registry)?;
        job.load_evaluation()?;
        Ok(Checked { stages: stages(&job)?, parcel: Parcel::of(&job)? })
    })
}

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// The words that start this program, and then these.
fn program_with(arguments: impl IntoIterator<Item = String>) -> Result<Vec<String>> {
    let program = match EMBEDDING.get() {
        Some(embedding) => embedding.command.clone(),
        None => vec![text(&std::env::current_exe()?)?],
    };
    Ok(program.into_iter().chain(arguments).collect())
}

/// The recipe and its changes, for a process in this folder.
fn recipe_arguments(job: &SubmitArgs) -> Result<Vec<String>> {
    Ok([text(&std::path::absolute(&job.recipe)?)?].into_iter().chain(job.changes.to_arguments()).collect())
}

/// The command that every task starts with.
fn command(job: &SubmitArgs, parcel: Option<&Parcel>) -> Result<Vec<String>> {
    let mut arguments = vec!["run".to_owned()];
    match parcel {
        Some(parcel) => arguments.push(parcel.address.clone()),
        None => arguments.extend(recipe_arguments(job)?),
    }
    arguments.push(format!("--threads={}", job.threads));
    arguments.extend(job.overwrite.then(|| "--overwrite".into()));
    program_with(arguments)
}

fn with_workers(job: &SubmitArgs, stages: &[Stage]) -> Vec<(&'static str, u32)> {
    stages.iter().map(|stage| (stage.name(), if *stage == Stage::Plan { 1 } else { job.workers })).collect()
}

fn for_shell<'w>(words: impl IntoIterator<Item = &'w String>) -> Result<String> {
    Ok(shlex::try_join(words.into_iter().map(String::as_str))?)
}

fn slurm_script(job: &SubmitArgs, extra: &[String]) -> Result<String> {
    let (Checked { stages, parcel }, here) = (check(&job.recipe, &job.changes)?, text(&std::env::current_dir()?)?);
    // A job fails if it cannot open its log in its folder, and only a shared one is on every node.
    let folder = format!("--chdir={}", if parcel.is_some() { "/tmp" } else { &here });
    let mut script = include_str!("../templates/slurm.sh.in")
        .replace("@THREADS@", &job.threads.to_string())
        .replace("@SHARED@", &for_shell([&folder].into_iter().chain(extra))?);
    if let Some(Parcel { address, .. }) = &parcel {
        let start = ["submit".into(), "files".into(), format!("--expect={address}")];
        let send = program_with(start.into_iter().chain(recipe_arguments(job)?))?;
        script += &format!("(cd {} && {}) > /dev/null\n", for_shell([&here])?, for_shell(&send)?);
    }
    let task = for_shell(&command(job, parcel.as_ref())?)?;
    for (stage, workers) in with_workers(job, &stages) {
        let wrapped = format!("exec {task} --stage {stage} --worker \"$((first + SLURM_ARRAY_TASK_ID))/{workers}\"");
        script += &format!("submit {stage} {workers} {}\n", shlex::try_quote(&wrapped)?);
    }
    Ok(script)
}

fn send_files(recipe: &Path, changes: &Changes, expected: Option<&String>) -> Result<()> {
    let parcel =
        check(recipe, changes)?.parcel.context("the output is not in a bucket, so there is nowhere to send to")?;
    let address = parcel.address.clone();
    ensure!(
        expected.is_none_or(|expected| *expected == address),
        "the recipe or one of its files has changed\n  help: submit it again"
    );
    parcel.send()?;
    terminal::line(address)
}

pub fn submit(scheduler: &Scheduler) -> Result<()> {
    match scheduler {
        Scheduler::Stages { recipe, changes } => {
            check(recipe, changes)?.stages.iter().try_for_each(|stage| terminal::line(stage.name()))
        }
        Scheduler::Files { recipe, changes, expect } => send_files(recipe, changes, expect.as_ref()),
        Scheduler::Slurm { job, dry_run: true, sbatch } => terminal::raw(&slurm_script(job, sbatch)?),
        Scheduler::Slurm { job, sbatch, .. } => {
            let status =
                Command::new("sh").args(["-c", &slurm_script(job, sbatch)?]).status().context("cannot start sh")?;
            ensure!(
                status.success(),
                "sbatch failed\n  help: run this where Slurm's commands are installed; --dry-run shows what is submitted"
            );
            Ok(())
        }
        Scheduler::Ray { job, address, python } => {
            let Checked { stages, parcel } = check(&job.recipe, &job.changes)?;
            let plan = json!({
                "command": command(job, parcel.as_ref())?,
                "folder": parcel.is_none().then(|| text(&std::env::current_dir()?)).transpose()?,
                "here": command(job, None)?,
                "stages": with_workers(job, &stages),
                "cpus": job.threads,
                "address": address,
            });
            parcel.map(Parcel::send).transpose()?;
            // The variable keeps files in the current folder from standing in for Python's modules.
            let launched = Command::new(python)
                .env("PYTHONSAFEPATH", "1")
                .args(["-c", include_str!("../templates/ray_launcher.py"), &plan.to_string()])
                .status();
            let status = launched.with_context(|| {
                format!("cannot start {}\n  help: name a Python that has Ray with --python", python.display())
            })?;
            ensure!(status.success(), "the Ray run failed; the same command goes on from the tasks that are done");
            Ok(())
        }
    }
}
