//! What a caller asks of a run.

use std::sync::Arc;

use super::progress::Progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Cuts the inputs into units.
    Plan,
    /// Processes each unit.
    Encode,
    /// Dedups, splits, mixes and shuffles, on one machine.
    Select,
    /// Writes the shards. The worker that finds all of them written also writes the manifest.
    Write,
}

impl Stage {
    pub const ALL: [Stage; 4] = [Stage::Plan, Stage::Encode, Stage::Select, Stage::Write];

    pub fn name(self) -> &'static str {
        ["plan", "encode", "select", "write"][self as usize]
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
    pub progress: Arc<Progress>,
}

impl RunOptions {
    pub(crate) fn is_one_of_many(&self) -> bool {
        self.stage.is_some() || self.worker.is_some()
    }

    /// Whether it goes on with the run that it finds. `plan` starts from the files as they are now.
    pub(crate) fn joins(&self) -> bool {
        self.is_one_of_many() && self.stage != Some(Stage::Plan)
    }
}
