//! What a program calls to run a recipe, or to try it.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::Recipe;
use crate::exec::{Claim, Ending, Folder, Plan, run_stages, saved_plan, stages_of};
pub use crate::exec::{Parcel, Progress, RunOptions, Stage, Unpacked, stats};
use crate::manifest::Manifest;
pub use crate::resolve::{ChatTokenizer, Job, each_text};
pub use crate::select::Round;
pub use crate::stream::EngineHost;
pub use crate::threads::{cores, on_threads};
pub use crate::trial::{ChatEncoder, Checked, EncodedChat, TextUse, TriedRecord};

pub enum Outcome {
    /// The output is whole.
    Whole {
        folder: PathBuf,
        manifest: Box<Manifest>,
        was_up_to_date: bool,
        loading_lines: String,
        tasks_skipped: usize,
    },
    /// This process did its part of a stage, which has `tasks` in all.
    Partial { stage: Stage, tasks: usize, done: usize },
}

/// The stages that a scheduler is to run one after another, each on as many workers as it likes.
pub fn stages(job: &Job) -> Result<Vec<Stage>> {
    // A record's seed and its `$line` come from its line.
    let needs_lines = job.kept.needs_lines() || job.try_records(20, 0)?.iter().any(|tried| tried.used_seed);
    Ok([Stage::Plan].into_iter().chain(needs_lines.then_some(Stage::Count)).chain(stages_of(job)).collect())
}

/// Runs a recipe, or resumes it. The bytes written depend on the recipe, its files and the version alone.
pub fn run(recipe: &Recipe, options: &RunOptions) -> Result<Outcome> {
    options.on_threads(|| {
        options.progress.start("loading", 0);
        let saved = || options.joins().then(|| saved_plan(recipe)).flatten();
        let (job, plan) = rayon::join(|| options.job(recipe), || Plan::new(recipe, saved()));
        let (mut job, plan) = (job?, plan?);
        for input in 0..recipe.input.len() {
            job.check_text_is_read(input, plan.sources_of(input).map(Ok))?;
        }
        let whole = |manifest: Box<Manifest>, was_up_to_date, tasks_skipped| Outcome::Whole {
            folder: recipe.resolve(&recipe.output.path),
            loading_lines: job.loading_lines(&manifest),
            manifest,
            was_up_to_date,
            tasks_skipped,
        };
        let outcome = match Folder::claim(&job, &plan, options)? {
            Claim::UpToDate(manifest) => whole(manifest, true, 0),
            Claim::Ours(folder) => match run_stages(&job, &plan, *folder, options)? {
                Ending::Published { manifest, tasks_skipped } => whole(manifest, false, tasks_skipped),
                Ending::Partial { stage, tasks, done } => Outcome::Partial { stage, tasks, done },
            },
        };
        // Freeing a large Unigram model takes half as long as loading it, and nobody needs to wait for that.
        let model = job.model.take();
        drop(std::thread::Builder::new().spawn(move || drop(model)));
        Ok(outcome)
    })
}
