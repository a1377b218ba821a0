//! Python's methods on strings and lists, where minijinja-contrib lacks them or differs.

use minijinja::value::{Tuple, ValueKind, from_args};
use minijinja::{Error, ErrorKind, State, Value};

use super::print::{self, invalid};

fn is_space(character: char) -> bool {
    character.is_whitespace() || ('\u{1C}'..='\u{1F}').contains(&character)
}

pub fn strip(value: &Value, characters: Option<&str>, left: bool, right: bool) -> Value {
    let strips = |character: char| characters.map_or(is_space(character), |set| set.contains(character));
    let text = print::str(value);
    let stripped = if left { text.trim_start_matches(strips) } else { &text };
    let stripped = if right { stripped.trim_end_matches(strips) } else { stripped };
    if value.as_str().is_some() && stripped.len() == text.len() { value.clone() } else { stripped.into() }
}

pub fn call(state: &mut State, value: &Value, method: &str, args: &[Value]) -> Result<Value, Error> {
    let known = match (value.as_str(), value.kind(), method) {
        (Some(text), ..) => string_method(value, text, method, args)?,
        (_, ValueKind::Seq | ValueKind::Iterable, "index") => {
            let (wanted,): (&Value,) = from_args(args)?;
            Some(
                value
                    .try_iter()?
                    .position(|item| item == *wanted)
                    .ok_or_else(|| invalid("the item is not in the list"))?
                    .into(),
            )
        }
        (_, ValueKind::Map | ValueKind::Seq, "copy") => Some(value.clone()),
        // `dict` is a function here, and a class in Python.
        (_, _, "fromkeys") => {
            let (keys, fill): (&Value, Option<Value>) = from_args(args)?;
            Some(Value::from_pairs(keys.try_iter()?.map(|key| (key, fill.clone().unwrap_or(Value::from(()))))))
        }
        _ => None,
    };
    known.map_or_else(|| minijinja_contrib::pycompat::unknown_method_callback(state, value, method, args), Ok)
}

fn string_method(value: &Value, text: &str, method: &str, args: &[Value]) -> Result<Option<Value>, Error> {
    let one = || from_args::<(&str,)>(args).map(|(argument,)| argument);
    Ok(Some(match method {
        "strip" | "lstrip" | "rstrip" => {
            strip(value, from_args::<(Option<&str>,)>(args)?.0, method != "rstrip", method != "lstrip")
        }
        "removeprefix" => text.strip_prefix(one()?).unwrap_or(text).into(),
        "removesuffix" => text.strip_suffix(one()?).unwrap_or(text).into(),
        "partition" | "rpartition" => {
            let separator = one()?;
            let (found, otherwise) = match method {
                "partition" => (text.split_once(separator), [text, "", ""]),
                _ => (text.rsplit_once(separator), ["", "", text]),
            };
            let parts = found.map_or(otherwise, |(before, after)| [before, separator, after]);
            Tuple::from(parts.map(Value::from).to_vec()).into()
        }
        // Python counts characters, not bytes.
        "find" | "rfind" | "index" | "rindex" if args.len() == 1 => {
            let found = if method.starts_with('r') { text.rfind(one()?) } else { text.find(one()?) };
            match found {
                Some(at) => text[..at].chars().count().into(),
                None if method.ends_with("find") => (-1).into(),
                None => return Err(invalid("the substring was not found")),
            }
        }
        "rsplit" => {
            let (separator, most): (Option<&str>, Option<i64>) = from_args(args)?;
            let mut parts =
                rsplit(text, separator, most.and_then(|most| usize::try_from(most).ok()).unwrap_or(usize::MAX - 1));
            parts.reverse();
            parts.into_iter().map(Value::from).collect::<Vec<_>>().into()
        }
        _ => return Ok(None),
    }))
}

fn rsplit<'t>(text: &'t str, separator: Option<&str>, most: usize) -> Vec<&'t str> {
    if let Some(separator) = separator {
        return text.rsplitn(most + 1, separator).collect();
    }
    let (mut parts, mut rest) = (Vec::new(), text.trim_end_matches(is_space));
    while parts.len() < most
        && let Some((before, word)) = rest.rsplit_once(is_space)
    {
        parts.push(word);
        rest = before.trim_end_matches(is_space);
    }
    parts.extend((!rest.is_empty()).then_some(rest));
    parts
}

/// `"..." % values`, which the template's text is rewritten to call.
pub fn percent(state: &mut State, format: &Value, values: &Value) -> Result<Value, Error> {
    let mut args = vec![format.clone()];
    if values.is_tuple() {
        args.extend(values.try_iter()?)
    } else {
        args.push(values.clone())
    }
    state.apply_filter("format", &args).map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
}
