use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use recipe_core::pipeline::{Parcel, Progress, Stage, cores};
use recipe_core::{Outcome, Recipe, RunOptions};
use serde_json::json;

use crate::args::RunArgs;
use crate::changes::{recipe_files, usage};
use crate::embedding::registry_with;
use crate::summary::summary;
use crate::terminal::{self, counted, line};

/// Shows a bar on standard error, if that is a terminal, while `work` runs.
pub fn with_bar<T>(progress: &Progress, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let measured = ProgressStyle::with_template(
        "{msg:7} {wide_bar} {decimal_bytes}/{decimal_total_bytes}  {decimal_bytes_per_sec}  {eta} left",
    )?;
    let unmeasured = ProgressStyle::with_template("{spinner} {msg}  {elapsed}")?;
    let (running, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (bar, mut shown) = (ProgressBar::new(0), "");
            while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                let (activity, done, total) = progress.now();
                if std::mem::replace(&mut shown, activity) != activity {
                    bar.set_style(if total > 0 { measured.clone() } else { unmeasured.clone() });
                    bar.reset();
                }
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message(activity);
            }
            bar.finish_and_clear();
        });
        let _running = running;
        work()
    })
}

/// The allocator keeps half-empty room for each thread, and huge pages make all of it resident: 5 MB more a thread.
#[cfg(target_os = "linux")]
fn save_memory_on_many_threads(threads: usize) {
    if threads > 16 {
        // Where it is refused, the run only takes more memory.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}

/// It may fork, and so comes before any thread is started.
pub fn options_for(recipe: &Recipe, threads: Option<u16>) -> Result<RunOptions> {
    let threads = threads.map_or(0, usize::from);
    let registry = registry_with(&recipe.scripts(), if threads == 0 { cores() } else { threads })?;
    Ok(RunOptions { threads, registry: Some(registry), ..RunOptions::default() })
}

pub fn run(args: &RunArgs) -> Result<()> {
    let files = recipe_files(&args.recipes)?;
    ensure!(files.len() == 1 || args.changes.output.is_none(), usage("several recipes cannot share one --output"));
    let (mut recipes, mut parcels) = (Vec::new(), Vec::new());
    for file in &files {
        let Some(output) = Parcel::output_of(file) else {
            recipes.push(args.changes.load(file)?);
            continue;
        };
        ensure!(args.changes.to_arguments().is_empty(), usage("a recipe that was sent takes no changes"));
        let Some(parcel) = Parcel::fetch(file)? else {
            return match args.json {
                true => terminal::json(&json!({"status": "over", "output": output.to_string_lossy()})),
                false => line(format!("the run that wrote {} is over", output.display())),
            };
        };
        recipes.push(parcel.recipe.clone());
        parcels.push(parcel);
    }
    #[cfg(target_os = "linux")]
    save_memory_on_many_threads(args.threads.map_or_else(cores, usize::from));
    for (index, recipe) in recipes.iter().enumerate() {
        let options = RunOptions {
            overwrite: args.overwrite,
            stage: args.stage,
            worker: args.worker,
            ..options_for(recipe, args.threads)?
        };
        let started = Instant::now();
        let outcome = with_bar(&options.progress, || recipe_core::run(recipe, &options))?;
        if index > 0 && !args.json {
            line("")?;
        }
        report(outcome, started.elapsed(), args.json)?;
    }
    Ok(())
}

fn report(outcome: Outcome, took: Duration, as_json: bool) -> Result<()> {
    match outcome {
        Outcome::Partial { stage, tasks, done } if as_json => {
            terminal::json(&json!({"status": "partial", "stage": stage.name(), "tasks": tasks, "done": done}))
        }
        Outcome::Partial { stage: Stage::Plan, tasks, .. } => {
            line(format!("plan: {} to encode", counted(tasks as u64, "unit")))
        }
        Outcome::Partial { stage, tasks, done } => line(format!(
            "{}: did {done} of {}; the output is not whole yet",
            stage.name(),
            counted(tasks as u64, "task")
        )),
        Outcome::Whole { folder, manifest, was_up_to_date, loading_lines, tasks_skipped } if as_json => {
            let status = if was_up_to_date { "up_to_date" } else { "written" };
            let mut result = json!({"status": status, "output": folder.to_string_lossy(), "load": loading_lines, "tasks_skipped": tasks_skipped});
            for (key, value) in json!(manifest).as_object().into_iter().flatten() {
                result[key] = value.clone();
            }
            terminal::json(&result)
        }
        Outcome::Whole { folder, manifest, was_up_to_date, loading_lines, tasks_skipped } => {
            let resumed = if tasks_skipped > 0 {
                format!(", with {} done before", counted(tasks_skipped as u64, "task"))
            } else {
                String::new()
            };
            terminal::heading(match was_up_to_date {
                true => format!("{} is up to date", folder.display()),
                false => format!("Wrote {} in {:.2} s{resumed}", folder.display(), took.as_secs_f64()),
            })?;
            line(summary(&manifest, &folder))?;
            line(format!("\n{loading_lines}"))
        }
    }
}
