//! What a recipe's first records come to, in all.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::records::TriedRecord;
use crate::errors::ErrorKind;
use crate::manifest::Counts;
use crate::resolve::Job;

#[derive(Serialize)]
pub struct Checked {
    pub columns: Vec<String>,
    pub records: CheckedRecords,
    pub tokens: u64,
    pub trained_tokens: u64,
    /// The paths of keys that some record has and nothing reads.
    pub unread: BTreeSet<String>,
}

#[derive(Serialize)]
pub struct CheckedRecords {
    pub read: u64,
    pub kept: u64,
    /// By verdict and reason.
    pub lost: Counts,
}

impl CheckedRecords {
    /// Each after a comma.
    pub fn reasons(&self) -> String {
        self.lost.iter().map(|(reason, count)| format!(", {count} {reason}")).collect()
    }
}

impl Job {
    /// Fails as a run would on the first `records` of each input, and if none of them is kept.
    pub fn check(&self, records: u64) -> Result<Checked> {
        self.check_inputs()?;
        let mut tried = self.try_records(records, 0)?;
        TriedRecord::first_error(&mut tried)?;
        let records = CheckedRecords { read: tried.len() as u64, kept: 0, lost: Counts::new() };
        let mut checked =
            Checked { columns: self.output_columns(), records, tokens: 0, trained_tokens: 0, unread: BTreeSet::new() };
        for record in tried {
            if record.rows.is_empty() {
                *checked.records.lost.entry(format!("{}: {}", record.verdict, record.reason)).or_default() += 1;
            } else {
                checked.records.kept += 1;
            }
            for column in record.rows.iter().flat_map(|row| &row.columns) {
                checked.tokens += column.tokens as u64;
                checked.trained_tokens += column.trained_tokens as u64;
            }
            checked.unread.extend(record.unread);
        }
        if checked.records.kept == 0 {
            let (name, read, reasons) = (self.recipe.origin.name(), checked.records.read, checked.records.reasons());
            let records = if read == 1 { "record" } else { "records" };
            return Err(ErrorKind::Data.error(format!(
                "{name}: no row was kept of the first {} {records}{reasons}\n  help: `recipe preview` shows why",
                crate::show::grouped(read)
            )));
        }
        Ok(checked)
    }
}
