//! What must be known about every row before the first can be written.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::nested::JsonType;
use crate::processor::{ALL_FIELDS, Column, Kind, Rows, Value};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnFacts {
    /// Whether any row has a value.
    pub is_filled: bool,
    /// Of a nested column.
    pub json_type: JsonType,
    /// Of a column of whole numbers.
    pub largest: Option<i64>,
}

/// For each column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts(pub Vec<ColumnFacts>);

impl Facts {
    pub fn see(&mut self, rows: &Rows, columns: &[Column]) -> Result<()> {
        self.0.resize_with(columns.len(), ColumnFacts::default);
        for ((own, cells), column) in self.0.iter_mut().zip(&rows.columns).zip(columns) {
            own.is_filled |= !cells.words.is_empty() || !cells.bytes.is_empty();
            for row in (0..rows.len()).filter(|_| matches!(cells.kind, Kind::Nested | Kind::Int)) {
                let value = cells.value(row);
                JsonType::of(&value)
                    .and_then(|seen| own.json_type.widen(&seen))
                    .map_err(|what| clash(column, &what))?;
                if let Value::Int(number) = value {
                    own.largest = own.largest.max(Some(number));
                }
            }
        }
        Ok(())
    }

    pub fn add(&mut self, more: &Self, columns: &[Column]) -> Result<()> {
        self.0.resize(columns.len(), ColumnFacts::default());
        for ((own, more), column) in self.0.iter_mut().zip(&more.0).zip(columns) {
            own.is_filled |= more.is_filled;
            own.largest = own.largest.max(more.largest);
            own.json_type.widen(&more.json_type).map_err(|what| clash(column, &what))?;
        }
        Ok(())
    }
}

fn clash(column: &Column, what: &str) -> anyhow::Error {
    let name = &column.name;
    if name == ALL_FIELDS {
        return anyhow!(
            "the fields that are passed on hold {what}, which no one column can\n  \
             help: run each kind of record by itself, or leave that field out by setting it to null under `fields:`"
        );
    }
    anyhow!(
        "the kept field `{name}` holds {what}, which no one column can\n  help: keep it as JSON text, with `keep: [{name}: string]`"
    )
}
