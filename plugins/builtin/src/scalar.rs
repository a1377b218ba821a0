//! Fields that pass through to a typed column. They go by way of text, since CSV has no other type.

use std::borrow::Cow;

use recipe_core::prelude::*;

/// A value as text: JSON if it is a list or an object, empty if it is absent.
pub fn text<'v>(value: Option<&'v Value>) -> Cow<'v, str> {
    match value {
        Some(value) => as_text(value).unwrap_or_else(|| json_text(value).into()),
        None => "".into(),
    }
}

pub fn cell<'t>(name: &str, kind: Kind, text: &'t str) -> Result<Cell<'t>, Reject> {
    let cell = match kind {
        Kind::Text | Kind::Nested => Some(Cell::Text(text)),
        _ if text.trim().is_empty() => Some(Cell::Null),
        Kind::Int => text.trim().parse().ok().map(Cell::Int),
        Kind::Float => text.trim().parse().ok().map(Cell::Float),
        _ => text.trim().to_lowercase().parse().ok().map(Cell::Bool),
    };
    cell.ok_or_else(|| Reject::malformed("wrong_type", format!("`{name}` is {text:?}, which is no {kind:?}")))
}
