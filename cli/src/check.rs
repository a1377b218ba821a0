//! `check` and `preview`, which try the first records and write nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Result, bail};
use recipe_core::manifest::Counts;
use recipe_core::pipeline::{Job, TriedRecord, on_threads};
use serde_json::json;

use crate::args::{CheckArgs, PreviewArgs};
use crate::changes::{Changes, recipe_files};
use crate::terminal::{self, counted, line, percent};

const RECORDS_CHECKED: u64 = 1_000;
const RECORDS_PREVIEWED: u64 = 3;
const TOKENS_PREVIEWED: usize = 4_000;

fn try_recipe(
    file: &Path,
    changes: &Changes,
    records: u64,
    tokens_shown: usize,
) -> Result<(Vec<String>, Vec<TriedRecord>)> {
    let recipe = changes.load(file)?;
    on_threads(0, || {
        let job = Job::new(&recipe)?;
        job.check_inputs()?;
        Ok((job.output_columns(), job.try_records(changes.limit.unwrap_or(records), tokens_shown)?))
    })
}

fn first_error(tried: &mut [TriedRecord]) -> Result<()> {
    tried.iter_mut().find_map(|record| record.error.take()).map_or(Ok(()), Err)
}

/// The fields that some record has and nothing reads, so that a user can tell if one belongs in the prompt.
pub fn unread_fields(tried: &[TriedRecord]) -> Option<String> {
    let names: BTreeSet<&str> = tried.iter().flat_map(|record| &record.unread).map(String::as_str).collect();
    let shown: Vec<String> = names.into_iter().take(20).map(|name| name.escape_debug().to_string()).collect();
    (!shown.is_empty()).then(|| shown.join(", "))
}

pub fn check(args: &CheckArgs) -> Result<()> {
    for file in recipe_files(&args.recipes)? {
        let (columns, mut tried) = try_recipe(&file, &args.changes, RECORDS_CHECKED, 0)?;
        first_error(&mut tried)?;
        let mut lost = Counts::new();
        for record in tried.iter().filter(|record| record.rows.is_empty()) {
            *lost.entry(format!("{}: {}", record.verdict, record.reason)).or_default() += 1;
        }
        let kept = tried.len() as u64 - lost.values().sum::<u64>();
        let reasons: String = lost.iter().map(|(reason, count)| format!(", {count} {reason}")).collect();
        if kept == 0 {
            bail!(
                "{}: no row was kept of the first {}{reasons}\n  help: `recipe preview` shows why",
                file.display(),
                counted(tried.len() as u64, "record")
            );
        }
        let (mut tokens, mut trained) = (0, 0);
        for column in tried.iter().flat_map(|record| &record.rows).flat_map(|row| &row.columns) {
            tokens += column.tokens as u64;
            trained += column.trained_tokens as u64;
        }
        if args.json {
            let records = json!({"read": tried.len(), "kept": kept, "lost": lost});
            terminal::json(
                &json!({"recipe": file.to_string_lossy(), "columns": columns, "records": records, "tokens": tokens, "trained_tokens": trained}),
            )?;
            continue;
        }
        terminal::heading(format!("{} is ok", file.display()))?;
        line(format!("  tried    the first {}: {kept} kept{reasons}", counted(tried.len() as u64, "record")))?;
        line(format!("  tokens   {tokens}, {} trained\n  columns  {}", percent(trained, tokens), columns.join(", ")))?;
        if let Some(names) = unread_fields(&tried) {
            line(format!("  not read {names}"))?;
        }
    }
    Ok(())
}

/// The first records that are left out for each reason, commonest reason first.
fn preview_dropped(args: &PreviewArgs) -> Result<()> {
    let (_, mut tried) = try_recipe(&args.recipe, &args.changes, RECORDS_CHECKED, 0)?;
    let mut by_reason: BTreeMap<(&str, &str), Vec<&TriedRecord>> = BTreeMap::new();
    for record in tried.iter().filter(|record| !record.reason.is_empty()) {
        by_reason.entry((record.verdict, &record.reason)).or_default().push(record);
    }
    let mut groups: Vec<Vec<&TriedRecord>> = by_reason.into_values().collect();
    groups.sort_by_key(|records| std::cmp::Reverse(records.len()));
    if args.json {
        terminal::json(&json!(groups.concat()))?;
        return first_error(&mut tried);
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
    first_error(&mut tried)
}

pub fn preview(args: &PreviewArgs) -> Result<()> {
    if args.dropped {
        return preview_dropped(args);
    }
    let (_, mut tried) = try_recipe(
        &args.recipe,
        &args.changes,
        RECORDS_PREVIEWED,
        if args.json { usize::MAX } else { TOKENS_PREVIEWED },
    )?;
    if args.json {
        terminal::json(&json!(tried))?;
        return first_error(&mut tried);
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
    first_error(&mut tried)
}
