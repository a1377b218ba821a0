//! `check` and `preview`, which try the first records and write nothing.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use recipe_core::pipeline::{Checked, Job, TriedRecord, on_threads};
use serde_json::json;

use crate::args::{CheckArgs, PreviewArgs};
use crate::changes::{Changes, recipe_files};
use crate::embedding::registry_with;
use crate::terminal::{self, counted, line, percent};

const RECORDS_CHECKED: u64 = 1_000;
const RECORDS_PREVIEWED: u64 = 3;
const TOKENS_PREVIEWED: usize = 4_000;

fn with_job<T: Send>(file: &Path, changes: &Changes, work: impl FnOnce(&Job) -> Result<T> + Send) -> Result<T> {
    let recipe = changes.load(file)?;
    let registry = registry_with(&recipe.scripts(), 0)?;
    on_threads(0, || work(&Job::with_registry(&recipe, registry)?))
}

fn try_recipe(args: &PreviewArgs, records: u64, tokens_shown: usize) -> Result<Vec<TriedRecord>> {
    with_job(&args.recipe, &args.changes, |job| {
        job.check_inputs()?;
        job.try_records(args.changes.limit.unwrap_or(records), tokens_shown)
    })
}

/// The fields that some record has and nothing reads, so that a user can tell if one belongs in the prompt.
pub fn unread_fields<'n>(names: impl IntoIterator<Item = &'n String>) -> Option<String> {
    let names = BTreeSet::from_iter(names);
    let shown: Vec<String> = names.into_iter().take(20).map(|name| name.escape_debug().to_string()).collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}

pub fn check(args: &CheckArgs) -> Result<()> {
    for file in recipe_files(&args.recipes)? {
        let checked = with_job(&file, &args.changes, |job| job.check(args.changes.limit.unwrap_or(RECORDS_CHECKED)))?;
        if args.json {
            let mut result = json!(checked);
            result["recipe"] = file.to_string_lossy().into();
            terminal::json(&result)?;
            continue;
        }
        let Checked { columns, records, tokens, trained_tokens, unread } = checked;
        terminal::heading(format!("{} is ok", file.display()))?;
        line(format!(
            "  tried    the first {}: {} kept{}",
            counted(records.read, "record"),
            records.kept,
            records.reasons()
        ))?;
        line(format!(
            "  tokens   {tokens}, {} trained\n  columns  {}",
            percent(trained_tokens, tokens),
            columns.join(", ")
        ))?;
        if let Some(names) = unread_fields(&unread) {
            line(format!("  not read {names}"))?;
        }
    }
    Ok(())
}

/// The first records that are left out for each reason, commonest reason first.
fn preview_dropped(args: &PreviewArgs) -> Result<()> {
    let mut tried = try_recipe(args, RECORDS_CHECKED, 0)?;
    let groups = TriedRecord::by_reason(&tried);
    if args.json {
        terminal::json(&json!(groups.concat()))?;
        return TriedRecord::first_error(&mut tried);
    }
    let lost: usize = groups.iter().map(Vec::len).sum();
    line(format!("{lost} of the first {} are left out", counted(tried.len() as u64, "record")))?;
    for records in &groups {
        let share = percent(records.len() as u64, tried.len() as u64);
        terminal::heading(format!("\n{}: {} {} ({share})", records[0].reason, records.len(), records[0].verdict))?;
        for record in records.iter().take(RECORDS_PREVIEWED as usize) {
            line(format!("  {}:{}  {}", record.file, record.line, record.message).trim_end())?;
            line(format!("    {}", record.excerpt.replace('\n', " ⏎ ")))?;
        }
    }
    TriedRecord::first_error(&mut tried)
}

pub fn preview(args: &PreviewArgs) -> Result<()> {
    if args.dropped {
        return preview_dropped(args);
    }
    let mut tried = try_recipe(args, RECORDS_PREVIEWED, if args.json { usize::MAX } else { TOKENS_PREVIEWED })?;
    if args.json {
        terminal::json(&json!(tried))?;
        return TriedRecord::first_error(&mut tried);
    }
    terminal::legend()?;
    for record in &tried {
        let place = format!("\n{}:{}", record.file, record.line);
        if record.rows.is_empty() {
            terminal::heading(format!("{place} is {}: {}", record.verdict, record.reason))?;
            if !record.message.is_empty() {
                line(&record.message)?;
            }
        }
        for (index, row) in record.rows.iter().enumerate() {
            terminal::heading(if record.rows.len() > 1 {
                format!("{place}, row {} of {}", index + 1, record.rows.len())
            } else {
                place.clone()
            })?;
            terminal::row(row)?;
        }
    }
    TriedRecord::first_error(&mut tried)
}
