//! Brings tool lists and tool calls into OpenAI's layout.

use std::borrow::Cow;

use crate::processor::{Reject, Value, field, object};

/// `value`, or the JSON that it spells if it is a string.
fn unquoted<'a>(value: &Value<'a>, what: &str) -> Result<Value<'a>, Reject> {
    match value {
        Value::Str(text) if text.trim().is_empty() => Ok(Value::Null),
        Value::Str(text) => Value::parse_owned(text.as_bytes(), true, jiter::PartialMode::Off)
            .map_err(|error| Reject::malformed("bad_tool_json", format!("has {what} that are not JSON: {error}"))),
        _ => Ok(value.clone()),
    }
}

fn items<'a>(value: &Value<'a>, what: &str) -> Result<Vec<Value<'a>>, Reject> {
    match unquoted(value, what)? {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items.iter().map(|item| unquoted(item, what)).collect(),
        single => Ok(vec![single]),
    }
}

/// `value` with `key` set, in its old place if it had one.
fn with<'a>(value: &Value<'a>, key: &'static str, new: Value<'a>) -> Value<'a> {
    let mut entries = if let Value::Object(entries) = value { entries.to_vec() } else { Vec::new() };
    match entries.iter_mut().find(|(name, _)| name == key) {
        Some((_, old)) => *old = new,
        None => entries.push((key.into(), new)),
    }
    object::<Cow<str>>(entries)
}

fn as_function(function: Value) -> Value {
    object([("type", Value::Str("function".into())), ("function", function)])
}

pub fn list<'a>(value: &Value<'a>) -> Result<Vec<Value<'a>>, Reject> {
    let tools = items(value, "tools")
        .map_err(|reject| Reject { message: format!("the record {}", reject.message), ..reject })?;
    let wrap = |tool: Value<'a>| match &tool {
        Value::Object(_) if field(&tool, "function").is_none() && field(&tool, "name").is_some() => {
            Ok(as_function(tool))
        }
        Value::Object(_) => Ok(tool),
        _ => Err(Reject::malformed("bad_tool_json", "a tool is not a JSON object")),
    };
    tools.into_iter().map(wrap).collect()
}

pub fn push_calls<'a>(value: &Value<'a>, calls: &mut Vec<Value<'a>>) -> Result<(), Reject> {
    for call in items(value, "tool calls")? {
        let wrapped = field(&call, "function");
        let function = wrapped.unwrap_or(&call);
        if !matches!(field(function, "name"), Some(Value::Str(_))) {
            return Err(Reject::malformed("bad_tool_json", "has a tool call with no name"));
        }
        let given = ["arguments", "parameters", "args"].iter().find_map(|key| field(function, key));
        let arguments = match unquoted(given.unwrap_or(&Value::Null), "tool arguments")? {
            Value::Null => object::<&str>([]),
            arguments => arguments,
        };
        calls.push(if wrapped.is_some() {
            with(&call, "function", with(function, "arguments", arguments))
        } else {
            let name = field(&call, "name").cloned().unwrap_or(Value::Null);
            let bare = as_function(object([("name", name), ("arguments", arguments)]));
            field(&call, "id").map_or(bare.clone(), |id| with(&bare, "id", id.clone()))
        });
    }
    Ok(())
}
