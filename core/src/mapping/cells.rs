//! Lists that stand in a text cell, as JSON or as Python prints them.

use std::sync::Arc;

use crate::jinja::python_literal;
use crate::processor::names::among;
use crate::processor::{Record, Reject, Value, parse_json};
use crate::shapes::{self, TOOLS, may_hold_list, may_hold_messages};

/// The list or the object that a text spells.
pub fn spelled_structure(text: &str) -> Option<Value<'static>> {
    if !text.trim_start().starts_with(['[', '{']) {
        return None;
    }
    parse_json(text).ok().or_else(|| python_literal(text))
}

/// Turns the text of each field that should be a list into that list.
pub fn unpack(record: &mut Record, is_left_out: &dyn Fn(&str) -> bool) -> Result<(), Reject> {
    let Value::Object(entries) = &mut record.0 else { return Ok(()) };
    for index in 0..entries.len() {
        if let (name, Value::Str(text)) = &entries[index]
            && !is_left_out(name)
            && let Some(value) = unpacked(name, text)?
        {
            Arc::make_mut(entries)[index].1 = value;
        }
    }
    Ok(())
}

fn unpacked(name: &str, text: &str) -> Result<Option<Value<'static>>, Reject> {
    if text.is_empty() {
        return Ok(may_hold_list(name).then_some(Value::Null));
    }
    if !text.trim_start().starts_with(['[', '{']) {
        return Ok(None);
    }
    // The shapes read tools that are JSON themselves.
    if among(TOOLS, name) {
        return Ok(if parse_json(text).is_ok() { None } else { python_literal(text) });
    }
    let is_list = may_hold_list(name);
    if !is_list && !may_hold_messages(name) {
        return Ok(None);
    }
    let opening: String = text.chars().filter(|character| !character.is_whitespace()).take(12).collect();
    let opening = opening.replace('"', "'");
    let opens_message =
        ["{'role':", "{'from':", "{'content':"].iter().any(|key| opening.trim_start_matches('[').starts_with(key));
    match spelled_structure(text) {
        Some(value) => Ok((is_list || holds_messages(&value)).then_some(value)),
        None if opening.starts_with("[{") && opens_message || is_list && opening.starts_with("['") => {
            Err(Reject::malformed(
                "bad_list",
                format!("`{name}` looks like a list, but is neither JSON nor a Python literal"),
            )
            .help("write it with json.dumps; a NumPy array needs .tolist() first"))
        }
        None => Ok(None),
    }
}

fn holds_messages(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.first().is_some_and(shapes::is_message),
        _ => shapes::is_message(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_and_messages_are_unpacked() {
        let is_unpacked = |name, text| unpacked(name, text).unwrap().is_some();
        assert!(
            is_unpacked("choices", "['a', 'b']") && is_unpacked("output", "[{'role': 'assistant', 'content': 'a'}]")
        );
        assert!(
            !is_unpacked("output", "['a', 'b']") && !is_unpacked("output", r#"[{"role": "admin", "content": "a"}]"#)
        );
        assert!(!is_unpacked("choices", "[1] oak [2] tin") && !is_unpacked("notes", "[1]"));
        assert!(
            unpacked("choices", "['a' 'b']").is_err()
                && unpacked("prompt", "[{'role': 'user'}\n {'role': 'bot'}]").is_err()
        );
    }
}
