//! What must be known about every row before the first can be written.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::nested::JsonType;
use crate::processor::{ALL_FIELDS, Column, Kind, Rows, Value};

/// Where a record stands, by the numbers of a run's plan. The line is counted from the start of the part.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RecordPlace {
    pub file: usize,
    pub part: usize,
    pub line: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnFacts {
    /// Whether any row has a value.
    pub is_filled: bool,
    /// Of a nested column.
    pub json_type: JsonType,
    /// The values that have widened that type, so that a clash with earlier records can be traced to one of them.
    widened_by: Vec<(JsonType, RecordPlace)>,
    /// Of a column of whole numbers.
    pub largest: Option<i64>,
}

/// For each column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts(pub Vec<ColumnFacts>);

/// A value that does not fit in one column with those before it.
#[derive(Debug)]
pub struct Clash {
    pub place: RecordPlace,
    column: String,
    what: String,
}

impl ColumnFacts {
    fn widen(&mut self, seen: Result<JsonType, String>, place: RecordPlace, column: &Column) -> Result<(), Clash> {
        let clash = |what| Clash { place, column: column.name.clone(), what };
        let seen = seen.map_err(clash)?;
        if self.json_type.widen(&seen).map_err(clash)? {
            self.widened_by.push((seen, place));
        }
        Ok(())
    }
}

impl Facts {
    /// Takes in the rows of one record.
    pub fn see(&mut self, rows: &Rows, columns: &[Column], place: RecordPlace) -> Result<(), Clash> {
        self.0.resize_with(columns.len(), ColumnFacts::default);
        for ((own, cells), column) in self.0.iter_mut().zip(&rows.columns).zip(columns) {
            own.is_filled |= !cells.words.is_empty() || !cells.bytes.is_empty();
            for row in (0..rows.len()).filter(|_| matches!(cells.kind, Kind::Nested | Kind::Int)) {
                let value = cells.value(row);
                own.widen(JsonType::of(&value), place, column)?;
                if let Value::Int(number) = value {
                    own.largest = own.largest.max(Some(number));
                }
            }
        }
        Ok(())
    }

    /// Takes in those of later records.
    pub fn add(&mut self, more: &Self, columns: &[Column]) -> Result<(), Clash> {
        self.0.resize_with(columns.len(), ColumnFacts::default);
        for ((own, more), column) in self.0.iter_mut().zip(&more.0).zip(columns) {
            own.is_filled |= more.is_filled;
            own.largest = own.largest.max(more.largest);
            for (seen, place) in &more.widened_by {
                own.widen(Ok(seen.clone()), *place, column)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Clash {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { column, what, .. } = self;
        if column == ALL_FIELDS {
            let help =
                "run each kind of record by itself, or leave that field out by setting it to null under `fields:`";
            return write!(f, "the fields that are passed on hold {what}, which no one column can\n  help: {help}");
        }
        let under = if column == "answer" { " under `ppo`" } else { "" };
        let help = format!("keep it as JSON text, with `keep: [{column}: string]`{under}");
        write!(f, "the kept field `{column}` holds {what}, which no one column can\n  help: {help}")
    }
}

impl std::error::Error for Clash {}
