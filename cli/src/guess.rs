//! Finds the processor and the fields that suit a data file, by trying them.

use std::path::Path;

use anyhow::{Result, anyhow};
use recipe_core::Recipe;
use recipe_core::pipeline::{Job, Tried, on_threads};
use serde_json::{Value, json};

use crate::check::unread_fields;

const RECORDS_TRIED: u64 = 200;
/// Reasons for which a record is understood, and the template is at fault.
const TEMPLATE_FAULTS: [&str; 2] = ["omitted_by_template", "template_refused"];

/// Each wanted field, and the one that it comes from.
type Fields = Vec<(&'static str, String)>;

/// The recipe's lines from the processor's name on, if it understands most of the records.
fn settings(processor: &str, tried: &[Tried]) -> Option<String> {
    let blames_template = |record: &&Tried| TEMPLATE_FAULTS.contains(&&*record.reason);
    let is_usable = |record: &&Tried| !record.rows.is_empty() || blames_template(record);
    let understood = tried.iter().filter(|record| is_usable(record) || record.reason == "not_text").count();
    if !tried.iter().any(|record| is_usable(&record)) || 2 * understood <= tried.len() {
        return None;
    }
    let mut lines = processor.to_owned();
    if let Some(names) = unread_fields(tried) {
        lines += &format!("  # a guess; it does not read: {names}");
    }
    let share = |count: usize| format!("{count} of the first {} records", tried.len());
    let rejected = || tried.iter().filter(|record| record.verdict == "rejected");
    if let Some(first) = rejected().find(blames_template) {
        lines += &format!(
            "\n# The chat template cannot take {}, such as line {}. Name one that can:\n\
             # tokenizer: {{path: MODEL, chat_template: FILE}}",
            share(rejected().filter(blames_template).count()),
            first.line
        );
    } else if let Some(first) = rejected().next() {
        let (share, Tried { line, reason, .. }) = (share(rejected().count()), first);
        lines += &format!("\non_error: skip  # sets aside {share}, such as line {line} ({reason})");
    }
    Some(lines)
}

fn objects(records: &[Tried]) -> impl Iterator<Item = serde_json::Map<String, Value>> {
    let rows = records.iter().flat_map(|record| &record.rows);
    rows.filter_map(|row| serde_json::from_str(&row.columns.first()?.text).ok())
}

/// Unpaired preference data also holds replies that are marked as bad.
fn good_replies_only(records: &[Tried]) -> Option<String> {
    let is_used = |name: &&str| objects(records).any(|record| record.get(*name) == Some(&json!(false)));
    let name = ["label", "kto_tag"].into_iter().find(is_used)?;
    Some(format!("\nsteps:\n  - filter: {{when: {name}}}  # leaves out bad replies; the `kto` plugin uses both kinds"))
}

/// The [`settings`] of the first processor that suits the data, and the fields to map.
pub fn recognise(data: &str, tokenizer: &Value, scratch: &Path) -> Result<(String, Fields)> {
    let attempt = |processor: &str, fields: &[(&str, String)]| -> Result<Vec<Tried>> {
        let fields: Value = fields.iter().map(|(wanted, from)| (*wanted, json!(from))).collect();
        let recipe = json!({"input": {"path": data, "fields": fields}, "tokenizer": tokenizer, "processor": processor, "output": scratch.join("out")});
        let recipe = Recipe::parse(&format!("{recipe:#}"), Path::new(""))?;
        on_threads(0, || {
            Job::new(&recipe)?.try_records(RECORDS_TRIED, if processor == "text" { usize::MAX } else { 0 })
        })
    };
    let mut records = attempt("text", &[])?;
    let mut best_error = None;
    for processor in ["dpo", "token_classification", "sft", "seq2seq", "pt", "ppo"] {
        // A tokenizer that does not suit one processor may suit the next.
        let mut tried =
            attempt(processor, &[]).or_else(|error| if processor == "pt" { Ok(Vec::new()) } else { Err(error) })?;
        if let Some(lines) = settings(processor, &tried) {
            let filter = good_replies_only(&records).filter(|_| processor == "sft");
            return Ok((lines + &filter.unwrap_or_default(), Vec::new()));
        }
        let telling = tried.iter_mut().find(|record| record.error.is_some() && record.reason != "missing_field");
        best_error = best_error.or(telling.and_then(|record| record.error.take()));
    }
    let (processor, fields) = guess_fields(&records);
    match (best_error, settings(processor, &attempt(processor, &fields)?)) {
        (Some(error), _) => Err(error),
        (None, Some(lines)) => Ok((lines, fields)),
        (None, None) => Err(records
            .iter_mut()
            .find_map(|record| record.error.take())
            .unwrap_or_else(|| anyhow!("{data} has no text field at its top level\n  help: write the recipe with `fields:` in its input, as in `messages: data` or `text: page.body`"))),
    }
}

/// With two text fields, the first is taken for a prompt and the second for its answer; otherwise the longest for a document.
fn guess_fields(records: &[Tried]) -> (&'static str, Fields) {
    let mut lengths: Vec<(String, usize)> = Vec::new();
    for (name, value) in objects(records).flatten() {
        let is_label = ["id", "url", "date", "source", "category", "lang", "language", "title"]
            .iter()
            .any(|word| name.to_lowercase().split('_').any(|part| part == *word));
        let Some(text) = value.as_str().filter(|text| !is_label && text.parse::<f64>().is_err()) else { continue };
        match lengths.iter_mut().find(|(known, _)| *known == name) {
            Some((_, length)) => *length += text.len(),
            None => lengths.push((name, text.len())),
        }
    }
    match &lengths[..] {
        [(first, _), (second, _)] => ("sft", vec![("prompt", first.clone()), ("response", second.clone())]),
        _ => (
            "pt",
            Vec::from_iter(lengths.into_iter().max_by_key(|(_, length)| *length).map(|(name, _)| ("text", name))),
        ),
    }
}
