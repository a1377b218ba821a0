//! Paths into a record: `answers.0.text`, and `messages.*.note` for every item of a list.

use std::borrow::Cow;
use std::sync::Arc;

use super::cells::spelled_structure;
use crate::example::{Ledger, Place};
use crate::processor::{Value, field, same_name};

/// A member or an item, even if it is null.
pub fn member<'v, 'a>(value: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    match value {
        Value::Object(entries) => {
            field(value, name).or(entries.iter().any(|(key, _)| same_name(key, name)).then_some(&Value::Null))
        }
        Value::Array(items) => {
            // A negative index counts from the end.
            let index: isize = name.parse().ok()?;
            items.get(usize::try_from(index).ok().or(items.len().checked_add_signed(index))?)
        }
        Value::Null => Some(value),
        _ => None,
    }
}

/// The value at a path. It is marked as read, and what lies beside it on the way is not.
pub fn follow<'a>(value: &Value<'a>, path: &str, ledger: &mut Ledger) -> Option<Value<'a>> {
    if let Value::Str(text) = value {
        ledger.read(value);
        return follow(&spelled_structure(text)?, path, &mut Ledger::default());
    }
    // A name may itself hold a dot.
    if let Some(found) = member(value, path) {
        ledger.read(found);
        return Some(found.clone());
    }
    let (first, rest) = path.split_once('.')?;
    let inner = member(value, first)?;
    ledger.enter(inner, Place::Record);
    follow(inner, rest, ledger)
}

type Entries<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

/// Changes each object that holds the last name of `path`. Text on the way that spells JSON becomes that JSON.
fn change_holders<'a>(value: &mut Value<'a>, path: &str, change: &impl Fn(&mut Entries<'a>, &str)) {
    if let Value::Str(text) = value
        && let Some(structure) = spelled_structure(text)
    {
        *value = structure;
    }
    let (first, rest) = path.split_once('.').unwrap_or((path, ""));
    match value {
        Value::Array(items) if !rest.is_empty() => {
            for (index, item) in Arc::make_mut(items).iter_mut().enumerate() {
                if first == "*" || first.parse() == Ok(index) {
                    change_holders(item, rest, change);
                }
            }
        }
        Value::Object(entries) => {
            let entries = Arc::make_mut(entries);
            change(entries, path);
            for (_, inner) in entries.iter_mut().filter(|(key, _)| !rest.is_empty() && same_name(key, first)) {
                change_holders(inner, rest, change);
            }
        }
        _ => {}
    }
}

pub fn remove(value: &mut Value, path: &str) {
    change_holders(value, path, &|entries, name| entries.retain(|(key, _)| !same_name(key, name)));
}

/// Gives the key at `path` another name, in place of any that has it already.
pub fn rename<'a>(value: &mut Value<'a>, path: &str, new_name: &'a str) {
    change_holders(value, path, &|entries, name| {
        if !same_name(name, new_name)
            && entries.iter().any(|(key, value)| same_name(key, name) && *value != Value::Null)
        {
            entries.retain(|(key, _)| !same_name(key, new_name));
            for (key, _) in entries.iter_mut().filter(|(key, _)| same_name(key, name)) {
                *key = new_name.into();
            }
        }
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::{json_text, parse_json};

    #[test]
    fn keys_are_removed_and_renamed_in_every_item_and_inside_json_text() {
        let mut value = parse_json(r#"{"turns": [{"a": 1, "b": 2}, "{\"a\": 3, \"c\": 4}"]}"#).unwrap();
        remove(&mut value, "turns.*.c");
        rename(&mut value, "turns.*.a", "b");
        assert_eq!(json_text(&value), r#"{"turns": [{"b": 1}, {"b": 3}]}"#);
    }
}
