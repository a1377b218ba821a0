//! Runs a recipe. [`run`] is the template method; `worker.rs` has the steps for one record.

mod accounting;
mod chat_tokenizer;
mod commit;
mod durable;
mod encode;
mod evaluation;
mod existing;
mod finish;
mod folder;
mod host;
mod identity;
mod input;
mod job;
mod lock;
mod ordered;
mod plan;
mod progress;
mod records;
mod rejects;
mod sink;
mod stages;
mod survey;
mod trial;
mod worker;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;

pub use chat_tokenizer::ChatTokenizer;
pub use host::EngineHost;
pub use job::Job;
pub use progress::Progress;
pub use records::each_text;
pub use survey::TextUse;
pub use trial::TriedRecord;

use crate::config::Recipe;
use crate::manifest::Manifest;
use folder::{Claim, Folder};
use plan::Plan;
use stages::Run;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Hashes the inputs and cuts them into units.
    Plan,
    /// Processes each unit.
    Encode,
    /// Dedups, splits, mixes and shuffles, on one machine.
    Select,
    /// Writes the shards. The worker that finds all of them written also writes the manifest.
    Write,
}

#[derive(Clone, Default)]
pub struct RunOptions {
    /// 0 is one for each core.
    pub threads: usize,
    pub overwrite: bool,
    /// Do only this stage.
    pub stage: Option<Stage>,
    /// As worker I of N, do only every Nth task.
    pub worker: Option<(usize, usize)>,
    pub progress: Arc<Progress>,
}

impl RunOptions {
    fn is_one_of_many(&self) -> bool {
        self.stage.is_some() || self.worker.is_some()
    }
}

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

/// Runs `work` with that many threads for all of its parallel steps; 0 is one for each core.
pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // Templates and JSON are walked by recursion, to limits that this stack covers.
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build()?.install(work)
}

/// Runs a recipe, or resumes it. The bytes written depend on the recipe, its files and the version alone.
pub fn run(recipe: &Recipe, options: &RunOptions) -> Result<Outcome> {
    on_threads(options.threads, || {
        options.progress.start("loading", 0);
        let (job, plan) = rayon::join(
            || Job::new(recipe),
            || Plan::new(recipe, options.is_one_of_many() && options.stage != Some(Stage::Plan)),
        );
        let (mut job, plan) = (job?, plan?);
        for input in 0..recipe.input.len() {
            job.check_text_is_read(input, plan.sources_of(input).map(Ok))?;
        }
        let folder = match Folder::claim(recipe, &job.identity(&plan)?, &plan, options)? {
            Claim::UpToDate(manifest) => return Ok(job.outcome(manifest, true, 0)),
            Claim::Ours(folder) => *folder,
        };
        let mut run = Run::new(&job, &plan, folder, options);
        let outcome = run.stages();
        let outcome = run.tidy(outcome);
        // Freeing a large Unigram model takes half as long as loading it, and nobody needs to wait for that.
        let model = job.model.take();
        drop(std::thread::Builder::new().spawn(move || drop(model)));
        outcome
    })
}
