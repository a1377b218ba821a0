//! The one task of the select stage.

use std::io::Write;

use anyhow::Result;
use serde_json::json;

use super::options::Stage;
use super::plan::unit_bytes;
use super::receipt::Receipt;
use super::tasks::Tasks;
use crate::config::RecipeError;
use crate::processor::Reject;
use crate::select::{Dropped, Entry, Selector, SliceSize};
use crate::stream::rejects;
use crate::write::Clash;

pub fn select(tasks: &Tasks) -> Result<()> {
    let outcome = select_in_draft(tasks);
    // The work of a recipe that has to change would only stand in the next run's way.
    if outcome.as_ref().is_err_and(|error| error.is::<RecipeError>() || error.is::<Clash>()) {
        tasks.folder.abandon()?;
    }
    outcome
}

fn select_in_draft(tasks: &Tasks) -> Result<()> {
    let (job, draft) = (tasks.job, tasks.folder.draft(Stage::Select, 0)?);
    let (mut receipt, mut records) = (Receipt::default(), 0);
    let encoded = tasks.receipts(Stage::Encode)?;
    for Receipt { seen, .. } in &encoded {
        receipt.seen.facts.add(&seen.facts, &job.table.columns)?;
        records += seen.inputs.values().map(|input| input.records.left()).sum::<u64>();
    }
    let lines_before = tasks.lines_before(&encoded);
    let file = |entry: &Entry| &tasks.plan.files[entry.source as usize].source.name;
    let line = |entry: &Entry| lines_before[entry.unit as usize] + entry.line;
    let (mut saved_parts, mut output_of_part) = (Vec::new(), Vec::new());
    for earlier in &job.earlier {
        saved_parts.extend(earlier.parts()?);
        output_of_part.resize(saved_parts.len(), &earlier.name);
    }
    let report = &|entry: &Entry, why, out: &mut dyn Write| {
        let copy = |original: &Entry| if original.content == entry.content { "duplicate" } else { "near_duplicate" };
        let (reject, more) = match why {
            Dropped::CopyOf(original) => (
                Reject::dropped(copy(&original)).because(format!("a copy of {}:{}", file(&original), line(&original))),
                json!({"duplicate_of": {"file": file(&original), "line": line(&original)}}),
            ),
            Dropped::CopyOfEarlier { original, part } => (
                Reject::dropped(format!("earlier_{}", copy(&original)))
                    .because(format!("a copy of a record in {}", output_of_part[part])),
                json!({"duplicate_of": {"output": output_of_part[part]}}),
            ),
            Dropped::Contaminated(reject) => (reject, json!({})),
            Dropped::NotInSample => (Reject::dropped("not_in_sample"), json!({})),
            Dropped::NotInMixture => (Reject::dropped("not_in_mixture"), json!({})),
        };
        rejects::write_line(out, file(entry), line(entry), &reject, more).map(|()| reject)
    };
    let (recipe, spools) = (&job.recipe, &tasks.spools()?);
    let (evaluation, compared) = (job.evaluation(), &spools.after(&saved_parts)?);
    let selector = Selector { recipe, evaluation, spools, compared, records, folder: draft.path(), report };
    let (selection, losses) =
        selector.select(SliceSize { bytes: unit_bytes(recipe), rows_together: job.rows_together() })?;
    receipt.selection = selection;
    for lost in losses {
        for (input, records) in &lost.records {
            receipt.seen.inputs.entry(*input).or_default().records.add(records);
        }
        receipt.rejects.push(lost.file);
    }
    draft.seal(&receipt, receipt.selection.index.clone())
}
