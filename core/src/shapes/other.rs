//! The text of records that have no known shape.

use super::ROLE_KEYS;
use super::fields::{TAGS, TOOLS};
use crate::example::{Example, Ledger};
use crate::processor::names::{Topics, among};
use crate::processor::{Record, Role, Value};

/// Further keys whose values are structure, not prose.
const STRUCTURE: &[&str] = &["type", "name", "tool_calls", "function_call", "data_source", "reward_model"];

fn is_prose(key: &str) -> bool {
    ![STRUCTURE, ROLE_KEYS, TOOLS, TAGS].iter().any(|names| among(names, key)) && !Topics::of(key).is_identifier()
}

/// All the text of a record, or of the fields that are `named` if there are any.
pub fn other<'a>(record: &'a Record<'a>, named: &[String], ledger: &mut Ledger) -> Example<'a> {
    let mut texts = Vec::new();
    if named.is_empty() {
        other_texts(&record.0, ledger, &mut texts);
    }
    for (key, value) in record.entries() {
        if among(named, key) && is_prose(key) {
            other_texts(value, ledger, &mut texts);
        }
    }
    Example::Other(texts)
}

/// Appends the strings in a value, and notes them as prose.
fn other_texts<'a>(value: &'a Value<'a>, ledger: &mut Ledger, texts: &mut Vec<&'a str>) {
    match value {
        Value::Str(text) => {
            ledger.note_prose(value, Role::User);
            texts.push(text);
        }
        Value::Array(items) => items.iter().for_each(|item| other_texts(item, ledger, texts)),
        Value::Object(entries) => {
            for (_, item) in entries.iter().filter(|(key, _)| is_prose(key)) {
                other_texts(item, ledger, texts);
            }
        }
        _ => {}
    }
}
