//! What an output holds, in a few lines.

use std::path::Path;

use recipe_core::manifest::{Counts, Manifest, Records};
use recipe_core::show::grouped;

use crate::terminal::{counted, percent};

/// The commonest paths, each with the number of records that have it.
fn unread_paths(unread: &Counts) -> String {
    const SHOWN: usize = 20;
    let mut paths: Vec<(&String, &u64)> = unread.iter().collect();
    paths.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let mut shown: Vec<String> = paths
        .iter()
        .take(SHOWN)
        .map(|(path, count)| format!("{} ({})", path.escape_debug(), grouped(**count)))
        .collect();
    if paths.len() > SHOWN {
        shown.push(format!("and {} more in the manifest", paths.len() - SHOWN));
    }
    shown.join(", ")
}

fn listed(counts: &Counts) -> String {
    counts.iter().map(|(reason, count)| format!("{} {reason}", grouped(*count))).collect::<Vec<_>>().join(", ")
}

/// What became of an input's records, in one line.
pub fn fate(records: &Records) -> String {
    let mut text = format!("{} read, {} kept", grouped(records.read), grouped(records.kept));
    for (verdict, reasons) in [("dropped", &records.reasons.dropped), ("rejected", &records.reasons.rejected)] {
        if !reasons.is_empty() {
            text += &format!("; {verdict} {}", listed(reasons));
        }
    }
    text
}

pub fn summary(manifest: &Manifest, folder: &Path) -> String {
    let mut lines = Vec::new();
    let mut entry = |label: &str, text: String| lines.push(format!("  {label:9}{text}"));
    let (records, totals) = (&manifest.records, &manifest.totals);
    let [read, kept, dropped, rejected] = [records.read, records.kept, records.dropped, records.rejected].map(grouped);
    entry("records", format!("{read} read, {kept} kept, {dropped} dropped, {rejected} rejected"));
    for (label, reasons) in
        [("dropped", &records.reasons.dropped), ("rejected", &records.reasons.rejected), ("noted", &manifest.notes)]
    {
        if !reasons.is_empty() {
            entry(label, listed(reasons));
        }
    }
    if !manifest.unread.is_empty() {
        entry("not read", unread_paths(&manifest.unread));
    }
    let splits: Vec<String> =
        manifest.splits.iter().map(|(name, split)| format!("{} {name}", grouped(split.totals.rows))).collect();
    let packed = manifest
        .fill()
        .map(|fill| format!(", packed from {} and {:.2}% full", counted(totals.samples, "sample"), 100.0 * fill));
    entry("rows", format!("{}{}: {}", splits.join(", "), packed.unwrap_or_default(), manifest.columns.join(", ")));
    if totals.tokens > 0 {
        let trained = format!("trained ({})", percent(totals.trained_tokens, totals.tokens));
        let more = [
            (totals.trained_tokens, &*trained),
            (totals.padding_tokens, "more of padding"),
            (totals.dropped_tokens, "more left out by drop_last"),
        ];
        let more: String = more
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", {} {what}", grouped(*count)))
            .collect();
        entry("tokens", format!("{}{more}", grouped(totals.tokens)));
    }
    for input in manifest.inputs.iter().filter(|_| manifest.inputs.len() > 1) {
        let written = format!("{}, {}", counted(input.samples, "sample"), counted(input.tokens, "token"));
        entry("input", format!("{}: {}; wrote {written}", input.name, fate(&input.records)));
    }
    for part in &manifest.mixture {
        entry(
            "mixture",
            format!(
                "{}: {:.1}% ({:.1}% asked), {:.2} epochs",
                part.name,
                100.0 * part.share,
                100.0 * part.asked,
                part.epochs
            ),
        );
    }
    for notice in &manifest.notices {
        entry("note", notice.clone());
    }
    entry("report", folder.join(recipe_core::manifest::REPORT).display().to_string());
    lines.join("\n")
}
