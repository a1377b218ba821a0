//! What becomes of a record that gives no rows: a line in `rejects.jsonl`, or the error that stops the run.

use std::io::Write;

use anyhow::anyhow;
use serde_json::json;

use super::Job;
use super::records::each_batch;
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::OnError;
use crate::example::{Ledger, Shape};
use crate::processor::{Record, Reject, Value, Verdict};
use crate::read::Source;
use crate::shapes;

pub fn verdict_name(reject: &Reject) -> &'static str {
    if reject.verdict == Verdict::Dropped { "dropped" } else { "rejected" }
}

/// The error for a record that stops the run, or none if the run goes on.
pub fn fatal(job: &Job, input: usize, source: &Source, line: u64, reject: &Reject) -> Option<anyhow::Error> {
    let file =
        || if source.name.starts_with("hf://") { source.name.clone() } else { source.path.display().to_string() };
    match reject.verdict {
        Verdict::Failed if reject.reason == TEMPLATE_UNUSABLE => {
            Some(job.recipe.error("tokenizer.chat_template", reject).into())
        }
        Verdict::Failed => Some(anyhow!("{}:{line}: {reject}", file())),
        Verdict::Rejected if job.recipe.on_error == OnError::Fail => {
            let is_one_of_many = source.name != job.recipe.input[input].path;
            if is_one_of_many && reject.reason == "missing_field" && holds_no_data(source) {
                let help =
                    "if it is not data, leave it out with a glob in `path`; if it is, map its fields under `fields:`";
                return Some(anyhow!(
                    "{}: no record of this file has a known field ({})\n  help: {help}",
                    file(),
                    reject.message
                ));
            }
            Some(anyhow!("{}:{line}: {reject}\n  help: to set such records aside, add `on_error: skip`", file()))
        }
        _ => None,
    }
}

/// Whether a file is a few records of no known shape, as a report that lies beside the data is.
fn holds_no_data(source: &Source) -> bool {
    const FEW: u64 = 100;
    let (mut unknown, mut all) = (0, 0);
    let read = each_batch(std::iter::once(Ok(source.clone())), FEW, |_, batch| {
        for record in batch.items().filter_map(|item| item.value.ok()).map(Record) {
            let recognised = shapes::recognise(&record, Shape::Any, &[], &mut Ledger::default());
            let has_likely_field = ["prompt", "text"].iter().any(|wanted| record.field_named_like(wanted).is_some());
            unknown += u64::from(recognised.is_err_and(|reject| reject.reason == "missing_field") && !has_likely_field);
            all += 1;
        }
        Ok(())
    });
    read.is_ok() && unknown == all && all < FEW
}

/// The start of a record's text, by which a reader can tell which it was.
pub fn excerpt(value: Value) -> String {
    let record = Record(value);
    let example = shapes::recognise(&record, Shape::Any, &[], &mut Ledger::default());
    let example = example.unwrap_or_else(|_| shapes::other(&record, &[], &mut Ledger::default()));
    let excerpt: String = example.texts().iter().flat_map(|text| text.chars().chain([' '])).take(120).collect();
    excerpt.trim_end().to_owned()
}

/// `more` is an object with further keys for the line.
pub fn write_line(
    out: &mut impl Write,
    file: &str,
    line: u64,
    reject: &Reject,
    more: serde_json::Value,
) -> std::io::Result<()> {
    let mut entry = json!({"file": file, "line": line, "verdict": verdict_name(reject), "reason": reject.reason, "message": reject.message});
    if let (Some(entry), serde_json::Value::Object(more)) = (entry.as_object_mut(), more) {
        entry.extend(more);
    }
    writeln!(out, "{entry}")
}
