//! What a caller asks of a run.

use std::sync::Arc;

use anyhow::Result;

use super::progress::Progress;
use crate::config::Recipe;
use crate::errors::ErrorKind;
use crate::registry::Registry;
use crate::resolve::Job;
use crate::select::Round;
use crate::threads::on_threads;

#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Cuts the inputs into units.
    Plan,
    /// Counts each unit's lines. It can be left out, and only saves the workers of some recipes time.
    Count,
    /// Processes each unit.
    Encode,
    /// One round of `Select`, which workers can share.
    Round(Round),
    /// Dedups, splits, mixes and shuffles: whatever is left of all the rounds, on one machine.
    Select,
    /// Writes the shards. The worker that finds all of them written also writes the manifest.
    Write,
}

impl Stage {
    /// The fewest that make any recipe's output.
    pub const ALL: [Stage; 4] = [Stage::Plan, Stage::Encode, Stage::Select, Stage::Write];

    /// All that can be asked for, in order.
    pub fn each() -> impl Iterator<Item = Stage> {
        let rounds = Round::ALL.map(Stage::Round);
        [Stage::Plan, Stage::Count, Stage::Encode].into_iter().chain(rounds).chain([Stage::Select, Stage::Write])
    }

    pub fn name(self) -> &'static str {
        match self {
            Stage::Plan => "plan",
            Stage::Count => "count",
            Stage::Encode => "encode",
            Stage::Round(round) => round.name(),
            Stage::Select => "select",
            Stage::Write => "write",
        }
    }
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
    /// Shows how far the run is, and cancels it.
    pub progress: Arc<Progress>,
    /// The processors and steps that the recipe can name, beside its `plugins`. None is those that are linked in.
    pub registry: Option<Registry>,
}

impl RunOptions {
    pub(crate) fn job(&self, recipe: &Recipe) -> Result<Job> {
        Job::with_registry(recipe, self.registry.clone().unwrap_or_else(Registry::linked))
    }

    /// Whatever error the work ends in once it is cancelled, that is the reason.
    pub(crate) fn on_threads<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        on_threads(self.threads, work).map_err(|error| match self.progress.go_on() {
            Ok(()) => error,
            Err(cancelled) => ErrorKind::Cancelled.error(cancelled.to_string()),
        })
    }

    pub(crate) fn is_one_of_many(&self) -> bool {
        self.stage.is_some() || self.worker.is_some()
    }

    /// Whether it goes on with the run that it finds. `plan` starts from the files as they are now.
    pub(crate) fn joins(&self) -> bool {
        self.is_one_of_many() && self.stage != Some(Stage::Plan)
    }
}
