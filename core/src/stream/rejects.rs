//! What becomes of a record that gives no rows: a line in `rejects.jsonl`, or the error that stops the run.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Write};

use serde_json::json;

use super::staged::Staged;
use crate::chat::TEMPLATE_UNUSABLE;
use crate::config::OnError;
use crate::errors::{ErrorKind, Place};
use crate::example::Ledger;
use crate::manifest::Records;
use crate::processor::{Record, Reject, Verdict};
use crate::read::{Item, Source};
use crate::resolve::{Job, holds_no_data};
use crate::step::{AnyShape, ProseFinder};

pub fn verdict_name(reject: &Reject) -> &'static str {
    if reject.verdict == Verdict::Dropped { "dropped" } else { "rejected" }
}

/// Whether a record that gives no rows stops the run.
pub fn is_fatal(job: &Job, reject: &Reject) -> bool {
    reject.verdict == Verdict::Failed || reject.verdict == Verdict::Rejected && job.recipe.on_error == OnError::Fail
}

/// The error with which it does.
pub fn error(job: &Job, input: usize, source: &Source, line: u64, reject: &Reject) -> anyhow::Error {
    let file = source.shown();
    let is_one_of_many = source.name != job.recipe.input[input].path;
    let message = match reject.verdict {
        Verdict::Failed if reject.reason == TEMPLATE_UNUSABLE => {
            return job.recipe.error("tokenizer.chat_template", reject).into();
        }
        Verdict::Failed => format!("{file}:{line}: {reject}"),
        _ if is_one_of_many && reject.reason == "missing_field" && holds_no_data(source) => {
            let help =
                "if it is not data, leave it out with a glob in `path`; if it is, map its fields under `fields:`";
            format!("{file}: no record of this file has a known field ({})\n  help: {help}", reject.message)
        }
        _ => format!("{file}:{line}: {reject}\n  help: to set such records aside, add `on_error: skip`"),
    };
    let kind = if reject.verdict == Verdict::Failed { ErrorKind::Function } else { ErrorKind::Data };
    kind.error_at(Place { file, line, reason: reject.reason.to_string() }, message)
}

/// The start of a record's text, by which a reader can tell which it was. `item` reads it anew.
pub fn excerpt<'a>(job: &Job, input: usize, staged: &Staged<'a>, item: impl FnOnce() -> Item<'a>) -> String {
    const SHOWN: usize = 120;
    // So that nothing which is to be concealed is cut in half first.
    const LOOKED_AT: usize = 500;
    let steps = &job.inputs[input].steps;
    let after_steps = staged.record().filter(|_| !steps.is_empty()).cloned();
    let Some(record) = after_steps.or_else(|| item().value.ok().map(Record)) else { return String::new() };
    let example = AnyShape.example(&record, &mut Ledger::default());
    let start = example.texts().iter().flat_map(|text| text.chars().chain([' '])).take(LOOKED_AT).collect();
    let excerpt: String = steps.conceal(start).chars().take(SHOWN).collect();
    excerpt.trim_end().to_owned()
}

/// `more` is an object with further keys for the line.
pub fn write_line(
    out: &mut dyn Write,
    file: &str,
    line: u64,
    reject: &Reject,
    more: serde_json::Value,
) -> io::Result<()> {
    let mut entry = json!({"file": file, "line": line, "verdict": verdict_name(reject), "reason": reject.reason, "message": reject.message});
    if let (Some(entry), serde_json::Value::Object(more)) = (entry.as_object_mut(), more) {
        entry.extend(more);
    }
    writeln!(out, "{entry}")
}

/// Copies lines that [`write_line`] has written, with `lines_before` added to each one's `line`.
pub fn renumber(from: impl BufRead, to: &mut impl Write, lines_before: u64) -> io::Result<()> {
    // Inside a string, its quotes would be escaped.
    const KEY: &str = ",\"line\":";
    for entry in from.lines() {
        let entry = entry?;
        let damaged = || io::Error::other("a list of rejects is damaged");
        let (before, rest) = entry.split_once(KEY).ok_or_else(damaged)?;
        let (line, after) = rest.split_once(',').ok_or_else(damaged)?;
        let line: u64 = line.parse().map_err(|_| damaged())?;
        writeln!(to, "{before}{KEY}{},{after}", lines_before + line)?;
    }
    Ok(())
}

/// Of the lines for one reason, in a report.
pub const SHOWN: u64 = 3;

/// The first lines for each reason, in the order of the reasons. It reads no further than it must.
pub fn first_of_each_reason(lines: impl BufRead, records: &Records) -> io::Result<Vec<serde_json::Value>> {
    // Inside a string, its quotes would be escaped.
    const KEY: &str = ",\"reason\":";
    let mut wanted = BTreeMap::new();
    for (reason, count) in records.reasons.dropped.iter().chain(&records.reasons.rejected) {
        wanted.insert(json!(reason).to_string(), SHOWN.min(*count));
    }
    let (mut shown, mut lines) = (Vec::<serde_json::Value>::new(), lines.lines());
    while !wanted.is_empty()
        && let Some(line) = lines.next().transpose()?
    {
        let reason = line.split_once(KEY).and_then(|(_, rest)| rest.split_once(",\"message\":")).unwrap_or_default().0;
        if let Some(left) = wanted.get_mut(reason) {
            *left -= 1;
            shown.push(serde_json::from_str(&line)?);
            wanted.retain(|_, left| *left > 0);
        }
    }
    shown.sort_by_key(|reject| reject["reason"].to_string());
    Ok(shown)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renumbering_changes_the_line_alone() {
        let written = |line| {
            let (mut out, reject) = (Vec::new(), Reject::dropped("odd").because(",\"line\":1,"));
            write_line(&mut out, "a,\"line\":2,", line, &reject, json!({"excerpt": "x"})).unwrap();
            String::from_utf8(out).unwrap()
        };
        let mut renumbered = Vec::new();
        renumber(written(7).as_bytes(), &mut renumbered, 995).unwrap();
        assert_eq!(String::from_utf8(renumbered).unwrap(), written(1_002));
    }
}
