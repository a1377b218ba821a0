//! Puts every record through its processor, only to count.

use std::convert::Infallible;
use std::sync::Mutex;

use anyhow::Result;

use super::flow::{self, Task};
use super::options::RunOptions;
use super::plan::{Piece, Plan};
use super::progress::Progress;
use super::reader::Reader;
use super::receipt::Seen;
use super::workers::Workers;
use crate::config::{OnError, Recipe, Target};
use crate::lengths::limits;
use crate::manifest::InputSummary;
use crate::read::NumberedBatch;
use crate::threads::locked;

struct CountTask<'j> {
    workers: &'j Workers<'j>,
    progress: &'j Progress,
    pieces: &'j [Piece],
    reader: Mutex<Reader>,
    seen: &'j Mutex<Seen>,
}

impl Task for CountTask<'_> {
    type Batch = (NumberedBatch, Piece);
    type Processed = Seen;
    type Block = Infallible;
    type Encoded = Infallible;

    fn read(&self) -> Result<Option<(Self::Batch, usize)>> {
        locked(&self.reader).next(self.workers, self.progress, self.pieces)
    }

    fn process(&self, (batch, piece): Self::Batch) -> Result<Seen> {
        Ok(self.workers.process(&batch, piece)?.seen)
    }

    fn gather(&self, seen: Option<Seen>) -> Result<Vec<Infallible>> {
        locked(self.seen).add(&seen.unwrap_or_default(), &self.workers.job.table.columns)?;
        Ok(Vec::new())
    }

    fn encode(&self, block: Infallible) -> Result<Infallible> {
        match block {}
    }

    fn append(&self, encoded: Infallible) -> Result<()> {
        match encoded {}
    }

    fn finish(&self, outcome: Result<()>) -> Result<()> {
        outcome
    }
}

/// The recipe up to its processor, with no length limit, and with malformed records counted.
fn measuring(recipe: &Recipe) -> Recipe {
    let mut recipe = recipe.clone();
    (recipe.max_length, recipe.overflow, recipe.turns, recipe.pack, recipe.pad) = (None, None, None, None, None);
    (recipe.dedup, recipe.decontaminate, recipe.on_error) = (None, None, OnError::Skip);
    // The target decides which records are taken. KHAOSZ alone cannot do without a length.
    recipe.output.target = recipe.output.target.filter(|target| *target != Target::Khaosz);
    (recipe.output.format, recipe.output.columns) = (None, None);
    recipe
}

/// The lengths of each input's samples, and what each usual `max_length` would lose. Nothing is written.
pub fn stats(recipe: &Recipe, options: &RunOptions) -> Result<Vec<InputSummary>> {
    let (limits, recipe) = (limits(recipe.max_length.map(usize::from)), &measuring(recipe));
    let progress = &*options.progress;
    options.on_threads(|| {
        progress.start("loading", 0);
        let (job, plan) = rayon::join(|| options.job(recipe), || Plan::new(recipe, None));
        let (job, plan) = (&job?, &plan?);
        progress.start("count", (0..plan.units.len()).map(|unit| plan.bytes_of(unit)).sum());
        let (workers, seen) = (&Workers::new(job, plan, limits.clone()), &Mutex::default());
        flow::run(plan.units.len(), &|unit| {
            Ok(CountTask { workers, progress, pieces: &plan.units[unit], reader: Mutex::default(), seen })
        })
        .map_err(|error| plan.locate(error))?;
        let mut inputs = locked(seen).summaries(job, &limits);
        for input in &mut inputs {
            input.records.kept = input.records.left();
        }
        Ok(inputs)
    })
}
