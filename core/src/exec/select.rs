//! The tasks of the rounds of selecting.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use rayon::prelude::*;
use serde_json::json;

use super::options::Stage;
use super::plan::unit_bytes;
use super::receipt::Receipt;
use super::tasks::Tasks;
use super::work::{Draft, Finished};
use crate::processor::{Reject, catch_panic};
use crate::select::{Desk, Dropped, Entry, Round, Selector, SliceSize};
use crate::stream::rejects;

/// Each holds several files open, and 64 threads must do with 256.
const MOST_AT_ONCE: usize = 32;

fn with_selector<T>(tasks: &Tasks, work: impl FnOnce(&Selector) -> Result<T>) -> Result<T> {
    let (job, saved_parts) = (tasks.job, tasks.job.saved_parts());
    let file = |source: u32| &tasks.plan.files[source as usize].source.name;
    let report = &|entry: &Entry, why, out: &mut dyn Write| {
        let kind = |is_exact: u32| if is_exact != 0 { "duplicate" } else { "near_duplicate" };
        let (reject, more) = match why {
            Dropped::CopyOf(copy) => (
                Reject::dropped(kind(copy.is_exact)).because(format!("a copy of {}:{}", file(copy.source), copy.line)),
                json!({"duplicate_of": {"file": file(copy.source), "line": copy.line}}),
            ),
            Dropped::CopyOfEarlier(copy) => {
                let output = &saved_parts[copy.source as usize].output;
                let reject = Reject::dropped(format!("earlier_{}", kind(copy.is_exact)));
                (reject.because(format!("a copy of a record in {output}")), json!({"duplicate_of": {"output": output}}))
            }
            Dropped::Contaminated(reject) => (reject, json!({})),
            Dropped::NotInSample => (Reject::dropped("not_in_sample"), json!({})),
            Dropped::NotInMixture => (Reject::dropped("not_in_mixture"), json!({})),
        };
        rejects::write_line(out, file(entry.source), entry.line, &reject, more).map(|()| reject)
    };
    let selector = Selector {
        recipe: &job.recipe,
        evaluation: job.evaluation(),
        spools: &tasks.spools()?,
        slice_size: SliceSize { bytes: unit_bytes(&job.recipe), rows_together: job.rows_together() },
        summary: &|round| tasks.summary(round),
        report,
    };
    // A damaged file can hold any number.
    catch_panic(|| work(&selector)).unwrap_or_else(|panic| Err(anyhow!("selecting {panic}\n  help: run it again")))
}

pub fn run(tasks: &Tasks, round: Round, ours: &[usize]) -> Result<()> {
    with_selector(tasks, |selector| {
        let known = selector.known_before(round)?;
        let run_task = |task: &usize| {
            let draft = tasks.draft(Stage::Round(round), *task)?;
            let mut desk = Desk::new(draft.path(), draft.folder());
            let mut receipt = Receipt { handed: selector.run(round, &known, *task, &mut desk)?, ..Receipt::default() };
            for (input, records) in std::mem::take(&mut receipt.handed.losses) {
                receipt.seen.inputs.entry(input).or_default().records = records;
            }
            draft.seal(receipt, desk.files)
        };
        let turns = ours.par_chunks(ours.len().div_ceil(MOST_AT_ONCE)).with_max_len(1);
        turns.try_for_each(|turn| turn.iter().try_for_each(run_task))
    })
}

pub fn sum(tasks: &Tasks, round: Round, finished: &[Arc<Finished>], draft: &Draft) -> Result<()> {
    let (handed, mut desk) =
        (Vec::from_iter(finished.iter().map(|task| &task.receipt.handed)), Desk::new(draft.path(), draft.folder()));
    let summary = with_selector(tasks, |selector| selector.sum(round, &handed, &mut desk))?;
    draft.seal(Receipt { summary, ..Receipt::default() }, desk.files)
}
