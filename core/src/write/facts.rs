//! What must be known about every row before the first can be written.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};

use super::nested::JsonType;
use crate::processor::{Column, Kind, Rows, Value};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnFacts {
    /// Whether any row has a value.
    pub is_filled: bool,
    /// Of a nested column.
    pub json_type: JsonType,
}

/// For each column.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts(pub Vec<ColumnFacts>);

impl Facts {
    pub fn of(rows: &Rows, columns: &[Column]) -> Result<Self> {
        let mut facts = Vec::new();
        for (cells, column) in rows.columns.iter().zip(columns) {
            let mut json_type = JsonType::Null;
            for row in (0..rows.len()).filter(|_| cells.kind == Kind::Nested) {
                let value = Value::parse(cells.bytes(row), true).unwrap_or(Value::Null);
                JsonType::of(&value).and_then(|own| json_type.widen(&own)).map_err(|what| clash(column, &what))?;
            }
            facts.push(ColumnFacts { is_filled: !cells.words.is_empty() || !cells.bytes.is_empty(), json_type });
        }
        Ok(Self(facts))
    }

    pub fn add(&mut self, more: &Self, columns: &[Column]) -> Result<()> {
        self.0.resize(columns.len(), ColumnFacts::default());
        for ((own, more), column) in self.0.iter_mut().zip(&more.0).zip(columns) {
            own.is_filled |= more.is_filled;
            own.json_type.widen(&more.json_type).map_err(|what| clash(column, &what))?;
        }
        Ok(())
    }
}

fn clash(column: &Column, what: &str) -> anyhow::Error {
    let name = &column.name;
    anyhow!(
        "the kept field `{name}` holds {what}, which no one column can\n  help: keep it as JSON text, with `keep: [{name}: string]`"
    )
}
