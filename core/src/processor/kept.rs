//! Fields that pass from a record to a column. A type is reached by way of text, since CSV has no other.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::record::{Value, as_text, json_text};
use super::reject::Reject;
use super::rows::{Cell, Column, Kind};

/// Among a processor's fields, every field. As the name of a [`Kind::Nested`] column of objects, one column for each key.
pub const ALL_FIELDS: &str = "*";

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KeptType {
    #[serde(alias = "str", alias = "text")]
    String,
    #[serde(alias = "int64", alias = "integer")]
    Int,
    #[serde(alias = "float64")]
    Float,
    Bool,
}

/// An item of a `keep` list.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, expecting = "`keep` takes field names, or `name: type` with string, int, float or bool")]
pub enum KeptField {
    Name(String),
    Typed(BTreeMap<String, KeptType>),
}

impl KeptField {
    /// [`Kind::Nested`] where no type is given.
    pub fn columns(&self) -> Vec<Column> {
        let kind = |named: &KeptType| match named {
            KeptType::String => Kind::Text,
            KeptType::Int => Kind::Int,
            KeptType::Float => Kind::Float,
            KeptType::Bool => Kind::Bool,
        };
        match self {
            KeptField::Name(name) => vec![Column::new(name, Kind::Nested)],
            KeptField::Typed(types) => types.iter().map(|(name, named)| Column::new(name, kind(named))).collect(),
        }
    }
}

/// A value as text: JSON if it is a list or an object, empty if it is absent.
pub fn kept_text<'v>(value: Option<&'v Value>) -> Cow<'v, str> {
    match value {
        Some(value) => as_text(value).unwrap_or_else(|| json_text(value).into()),
        None => "".into(),
    }
}

/// The cell that [`kept_text`] spells. `name` is for the rejection.
pub fn kept_cell<'t>(name: &str, kind: Kind, text: &'t str) -> Result<Cell<'t>, Reject> {
    let cell = match kind {
        Kind::Text | Kind::Nested => Some(Cell::Text(text)),
        _ if text.trim().is_empty() => Some(Cell::Null),
        Kind::Int => text.trim().parse().ok().map(Cell::Int),
        Kind::Float => text.trim().parse().ok().map(Cell::Float),
        _ => text.trim().to_lowercase().parse().ok().map(Cell::Bool),
    };
    cell.ok_or_else(|| Reject::malformed("wrong_type", format!("`{name}` is {text:?}, which is no {kind:?}")))
}
