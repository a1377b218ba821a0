//! Brings tool lists and tool calls into OpenAI's layout.

use std::borrow::Cow;

use super::members::Members;
use super::switches;
use crate::example::{Ledger, Place};
use crate::processor::names::{Topics, among};
use crate::processor::{Message, Part, Reject, Role, Value, field, object, parse_json};

pub const ARGUMENTS: &[&str] = &["arguments", "parameters", "args", "input", "params", "kwargs", "inputs"];
const IDS: &[&str] = &["call_id", "id"];

fn malformed(problem: impl Into<String>) -> Reject {
    Reject::malformed("bad_tool_json", problem)
}

fn spelled_json(text: &str, what: &str) -> Result<Value<'static>, Reject> {
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    parse_json(text).map_err(|error| malformed(format!("has {what} that are not JSON: {error}")))
}

/// Visits a value or the items of a list, where either may be JSON in a string.
fn each_item<'a>(
    value: &Value<'a>,
    what: &str,
    ledger: &mut Ledger,
    visit: &mut dyn FnMut(&Value<'a>, &mut Ledger) -> Result<(), Reject>,
) -> Result<(), Reject> {
    match value {
        Value::Null => Ok(()),
        Value::Str(text) => {
            let (json, mut inner) = (spelled_json(text, what)?, Ledger::default());
            each_item(&json, what, &mut inner, visit)?;
            ledger.read_json(value, &json, inner);
            Ok(())
        }
        Value::Array(items) => {
            ledger.enter(value, Place::Call);
            items.iter().try_for_each(|item| each_item(item, what, ledger, visit))
        }
        _ => visit(value, ledger),
    }
}

fn function_of(function: Value) -> Vec<(Cow<str>, Value)> {
    vec![("type".into(), Value::Str("function".into())), ("function".into(), function)]
}

/// Reads a record's tool list. The template gets each tool whole.
pub fn list<'a>(value: &Value<'a>, ledger: &mut Ledger) -> Result<Vec<Value<'a>>, Reject> {
    let mut tools = Vec::new();
    let listed = each_item(value, "tools", ledger, &mut |tool, ledger| {
        let mut members = Members::of(tool);
        // Gemini groups its functions.
        if let Some(group @ Value::Array(functions)) = members.take(&["functionDeclarations", "function_declarations"])
        {
            ledger.enter(tool, Place::Record);
            ledger.read(group);
            return functions.iter().try_for_each(|function| push_tool(function, &mut tools));
        }
        ledger.read(tool);
        push_tool(tool, &mut tools)
    });
    listed.map_err(|reject| Reject { message: format!("the record {}", reject.message), ..reject })?;
    Ok(tools)
}

fn push_tool<'a>(tool: &Value<'a>, tools: &mut Vec<Value<'a>>) -> Result<(), Reject> {
    let Value::Object(entries) = tool else { return Err(malformed("has a tool that is not a JSON object")) };
    if field(tool, "function").is_some() || field(tool, "name").is_none() {
        tools.push(tool.clone());
        return Ok(());
    }
    let mut function = Vec::new();
    for (key, value) in entries.iter() {
        let is_schema = among(&["input_schema", "inputSchema", "parametersJsonSchema"], key);
        if is_schema && field(tool, "parameters").is_none() {
            function.push(("parameters".into(), value.clone()));
        } else if !(key == "type" && *value == Value::Str("function".into())) {
            function.push((key.clone(), value.clone()));
        }
    }
    tools.push(object(function_of(object(function))));
    Ok(())
}

/// Adds one call, or a list of calls, to a message.
pub fn read_calls<'a>(value: &Value<'a>, message: &mut Message<'a>, ledger: &mut Ledger) -> Result<(), Reject> {
    each_item(value, "tool calls", ledger, &mut |call, ledger| {
        ledger.enter(call, Place::Call);
        read_call(Members::of(call), message, ledger)
    })
}

/// Adds the call that has these members. In OpenAI's own layout it keeps its other keys and their order, since some
/// templates print it whole.
pub fn read_call<'a>(mut call: Members<'_, 'a>, message: &mut Message<'a>, ledger: &mut Ledger) -> Result<(), Reject> {
    let mut weights = vec![switches::take(&mut call, Role::Assistant, ledger)];
    let whole_call = call.left.clone();
    if let Some(kind) = call.take(&["type"]) {
        ledger.read(kind);
    }
    let wrapped = call.take_if(&["function"], |function| matches!(function, Value::Object(_)));
    let mut function = wrapped.map_or(Members::new([]), Members::of);
    weights.push(switches::take(&mut function, Role::Assistant, ledger));
    let whole_function = function.left.clone();

    let is_text = |name: &Value| matches!(name, Value::Str(_));
    let name = function
        .take_if(&["name"], is_text)
        .or_else(|| call.take_if(&["name", "function", "tool_name", "tool"], is_text));
    let name = name.ok_or_else(|| malformed("has a tool call with no name"))?;
    ledger.read(name);
    let is_filled = |value: &Value| !matches!(value, Value::Object(entries) if entries.is_empty());
    let given = function.take_if(ARGUMENTS, is_filled).or_else(|| call.take_if(ARGUMENTS, is_filled));
    let given = given.or_else(|| function.take(ARGUMENTS)).or_else(|| call.take(ARGUMENTS));
    let arguments = match given {
        Some(Value::Str(text)) => spelled_json(text, "tool arguments")?,
        Some(arguments) => arguments.clone(),
        None => check_no_other_arguments(function.left.iter().chain(&call.left)).map(|()| Value::Null)?,
    };
    let arguments = if arguments == Value::Null { object::<&str>([]) } else { arguments };
    if let Some(given) = given {
        ledger.read(given);
    }

    let is = |value: &Value, other: Option<&Value>| other.is_some_and(|other| std::ptr::eq(value, other));
    let entries = if let Some(wrapped) = wrapped {
        ledger.enter(wrapped, Place::Call);
        let mut function = Vec::new();
        for (key, value) in whole_function {
            let entry = if is(value, given) { ("arguments", arguments.clone()) } else { (key, value.clone()) };
            if is(value, given) || !among(ARGUMENTS, key) {
                function.push((Cow::from(entry.0.to_owned()), entry.1));
            }
        }
        for (key, value) in [("name", name), ("arguments", &arguments)] {
            if function.iter().all(|(known, _)| known != key) {
                function.push((key.into(), value.clone()));
            }
        }
        let function = object(function);
        let with_function = |(key, value): (&str, &Value<'a>)| {
            (Cow::from(key.to_owned()), if is(value, Some(wrapped)) { function.clone() } else { value.clone() })
        };
        whole_call.into_iter().map(with_function).collect()
    } else {
        let mut entries = function_of(object([("name", name.clone()), ("arguments", arguments)]));
        if let Some(id) = call.take(IDS) {
            entries.push(("id".into(), id.clone()));
        }
        entries
    };
    for weight in weights.into_iter().flatten() {
        message.weigh(Part::Call(message.tool_calls.len()), weight);
    }
    message.tool_calls.push(object(entries));
    Ok(())
}

/// A call may have no arguments, but not beside a key that could be them.
fn check_no_other_arguments<'m>(members: impl Iterator<Item = &'m (&'m str, &'m Value<'m>)>) -> Result<(), Reject> {
    for (key, _) in members {
        let is_bookkeeping = Topics::of(key).is_identifier() || among(&["status", "cache_control"], key);
        if !is_bookkeeping {
            return Err(malformed(format!("has a tool call with no `arguments`, but with `{key}`"))
                .help("put its arguments under `arguments`, or write `\"arguments\": {}` if it takes none"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::json_text;

    fn call(json: &str) -> Result<String, Reject> {
        let mut message = Message::new(Role::Assistant, "");
        read_calls(&parse_json(json).unwrap(), &mut message, &mut Ledger::default())?;
        Ok(json_text(field(&message.tool_calls[0], "function").unwrap()))
    }

    #[test]
    fn arguments_are_found_under_any_usual_name_and_never_become_empty() {
        for json in [
            r#"{"name": "f", "input": {"x": 1}}"#,
            r#"{"function": "f", "params": "{\"x\": 1}"}"#,
            r#"{"function": {"name": "f", "parameters": {"x": 1}}}"#,
            r#"{"function": {"name": "f", "arguments": {}}, "args": {"x": 1}}"#,
        ] {
            assert_eq!(call(json).unwrap(), r#"{"name": "f", "arguments": {"x": 1}}"#, "{json}");
        }
        assert_eq!(call(r#"{"name": "f", "id": "1"}"#).unwrap(), r#"{"name": "f", "arguments": {}}"#);
        assert!(call(r#"{"name": "f", "payload": {"x": 1}}"#).unwrap_err().message.contains("`payload`"));
    }
}
