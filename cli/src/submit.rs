//! Hands a recipe's stages to a scheduler. Each task is `recipe run --stage STAGE --worker I/N`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use recipe_core::pipeline::{Job, Stage, on_threads};
use serde_json::json;

use crate::args::{Scheduler, SubmitArgs};
use crate::embedding::{EMBEDDING, registry_with};
use crate::terminal;

/// The command that every task starts with. The recipe is checked first, so that a mistake costs no queue time.
fn command(job: &SubmitArgs) -> Result<Vec<String>> {
    let recipe = job.changes.load(&job.recipe)?;
    let registry = registry_with(&recipe.scripts(), 0)?;
    on_threads(0, || Job::with_registry(&recipe, registry)?.load_evaluation())?;
    let text = |path: &Path| {
        path.to_str().map(String::from).with_context(|| format!("the path {} is not UTF-8", path.display()))
    };
    let program = match EMBEDDING.get() {
        Some(embedding) => embedding.command.clone(),
        None => vec![text(&std::env::current_exe()?)?],
    };
    let start = ["run".into(), text(&std::path::absolute(&job.recipe)?)?, format!("--threads={}", job.threads)];
    Ok(program
        .into_iter()
        .chain(start)
        .chain(job.changes.to_arguments())
        .chain(job.overwrite.then(|| "--overwrite".into()))
        .collect())
}

fn stages(job: &SubmitArgs) -> [(&'static str, u32); 4] {
    Stage::ALL.map(|stage| (stage.name(), if matches!(stage, Stage::Encode | Stage::Write) { job.workers } else { 1 }))
}

fn slurm_script(job: &SubmitArgs, extra: &[String]) -> Result<String> {
    let task = shlex::try_join(command(job)?.iter().map(String::as_str))?;
    let folder = format!("--chdir={}", std::env::current_dir()?.display());
    let shared = shlex::try_join([&folder].into_iter().chain(extra).map(String::as_str))?;
    let mut script = include_str!("../templates/slurm.sh.in")
        .replace("@THREADS@", &job.threads.to_string())
        .replace("@SHARED@", &shared);
    for (stage, workers) in stages(job) {
        let wrapped = format!("exec {task} --stage {stage} --worker \"$((first + SLURM_ARRAY_TASK_ID))/{workers}\"");
        script += &format!("submit {stage} {workers} {}\n", shlex::try_quote(&wrapped)?);
    }
    Ok(script)
}

pub fn submit(scheduler: &Scheduler) -> Result<()> {
    match scheduler {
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
            let folder = std::env::current_dir()?;
            let plan = json!({"command": command(job)?, "folder": folder.to_string_lossy(), "stages": stages(job), "cpus": job.threads, "address": address});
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
