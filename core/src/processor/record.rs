use std::borrow::Cow;
use std::sync::Arc;

use super::Reject;
use super::names::{self, same_name};

/// A JSON value that borrows its text from the input. Every format is read into it.
pub type Value<'a> = jiter::JsonValue<'a>;

/// One item of the input: a JSON object, a table row or a passage of text.
#[derive(Clone, Debug)]
pub struct Record<'a>(pub Value<'a>);

impl<'a> Record<'a> {
    pub fn parse(json: &'a str) -> Result<Self, Reject> {
        let value = Value::parse(json.as_bytes(), true);
        value.map(Self).map_err(|error| Reject::malformed("invalid_json", error.to_string()))
    }

    /// See [`field`].
    pub fn get(&self, name: &str) -> Option<&Value<'a>> {
        field(&self.0, name)
    }

    /// The first of `names` that has a value.
    pub fn first_of(&self, names: &[&'static str]) -> Option<(&'static str, &Value<'a>)> {
        names.iter().find_map(|name| Some((*name, self.get(name)?)))
    }

    /// The text of a field that must be there.
    pub fn text(&self, name: &'static str) -> Result<Cow<'_, str>, Reject> {
        self.text_of(&[name])
    }

    /// The text of the first of `names` that has a value.
    pub fn text_of(&self, names: &[&'static str]) -> Result<Cow<'_, str>, Reject> {
        let (name, value) = self.first_of(names).ok_or_else(|| self.lacks(&names[..1]))?;
        as_text(value).ok_or_else(|| not_text(name, value))
    }

    pub fn entries(&self) -> &[(Cow<'a, str>, Value<'a>)] {
        match &self.0 {
            Value::Object(entries) => entries,
            _ => &[],
        }
    }

    /// The rejection for a record without the `wanted` fields: it lists those it has, and the lines to write.
    pub fn lacks(&self, wanted: &[&str]) -> Reject {
        if !matches!(self.0, Value::Object(_)) {
            return Reject::malformed("not_an_object", "the record is not a JSON object")
                .help(format!("write each record as {{\"{}\": ...}}", wanted.join("\": ..., \"")));
        }
        let missing: Vec<&str> = wanted.iter().copied().filter(|name| self.get(name).is_none()).collect();
        let present: Vec<&str> = self.entries().iter().take(40).map(|(name, _)| name.as_ref()).collect();
        let message =
            format!("no value for `{}`; the record's fields are: {}", missing.join("`, `"), present.join(", "));
        if missing == ["text"] && self.get("html").is_some() {
            return Reject::malformed("missing_field", message)
                .help("for the main text of its `html`, add `steps: [extract]`");
        }
        let mut lines = String::new();
        for name in &missing {
            // Only a field's name can tell what it is for. Its place in the record cannot.
            lines += &format!("\n        {name}: {}", self.field_named_like(name).unwrap_or("FIELD"));
        }
        Reject::malformed("missing_field", message)
            .help(format!("say which field is which:\n    input:\n      path: ...\n      fields:{lines}"))
    }

    /// The one text field whose name is a common word for `wanted`, as `问题` is for `prompt`.
    pub fn field_named_like(&self, wanted: &str) -> Option<&str> {
        let mut found = None;
        for (name, value) in self.entries() {
            if matches!(value, Value::Str(_)) && names::among(names::synonyms(wanted), name) {
                if found.is_some() {
                    return None;
                }
                found = Some(name.as_ref());
            }
        }
        found
    }
}

/// The rejection for a field that holds a list or an object where text belongs.
pub(crate) fn not_text(name: &str, value: &Value) -> Reject {
    let mut paths = Vec::new();
    paths_to_text(value, name.to_owned(), &mut paths);
    let help = match &paths[..] {
        [only] => format!("name the text inside it with `fields: {{{name}: {only}}}`"),
        _ => format!("under `fields:`, give `{name}` the path of the text inside it, or a Jinja string"),
    };
    Reject::malformed("wrong_type", format!("the field `{name}` is not text")).help(help)
}

/// Stops at two, which is enough to tell that there is a choice.
fn paths_to_text(value: &Value, path: String, found: &mut Vec<String>) {
    match value {
        _ if found.len() > 1 => {}
        Value::Str(_) => found.push(path),
        // A passage may be a list of texts, and none of them is to be lost.
        Value::Array(items)
            if path.starts_with("context") && items.iter().all(|item| matches!(item, Value::Str(_))) =>
        {
            found.push(path)
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                paths_to_text(item, format!("{path}.{index}"), found);
            }
        }
        Value::Object(entries) => {
            for (key, item) in entries.iter() {
                paths_to_text(item, format!("{path}.{key}"), found);
            }
        }
        _ => {}
    }
}

/// JSON as a value that borrows nothing.
pub fn parse_json(json: &str) -> Result<Value<'static>, jiter::JsonError> {
    Value::parse_owned(json.as_bytes(), true, jiter::PartialMode::Off)
}

/// A member of an object, by [`same_name`] unless one is spelled exactly so. Null and NaN count as absent.
pub fn field<'v, 'a>(value: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    let Value::Object(entries) = value else { return None };
    let mut found = None;
    // From the end, since the last of two equal keys wins in other JSON readers.
    for (key, value) in entries.iter().rev().filter(|(key, _)| same_name(key, name)) {
        found = Some(value);
        if key == name {
            break;
        }
    }
    found.filter(|value| !matches!(value, Value::Null) && !matches!(value, Value::Float(number) if number.is_nan()))
}

/// A string, or a number or truth value as Python prints it.
pub fn as_text<'v>(value: &'v Value) -> Option<Cow<'v, str>> {
    Some(match value {
        Value::Str(text) => Cow::Borrowed(text),
        Value::Int(number) => number.to_string().into(),
        Value::BigInt(number) => number.to_string().into(),
        Value::Float(number) => float_text(*number).into(),
        Value::Bool(truth) => if *truth { "True" } else { "False" }.into(),
        Value::Null | Value::Array(_) | Value::Object(_) => return None,
    })
}

/// A float as Python prints it: `2.0`, `1e-05`.
pub fn float_text(number: f64) -> String {
    // Rust's `Debug` switches to an exponent at the same sizes, but writes it without sign or padding.
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}

pub fn object<'a, K: Into<Cow<'a, str>>>(entries: impl IntoIterator<Item = (K, Value<'a>)>) -> Value<'a> {
    Value::Object(Arc::new(entries.into_iter().map(|(key, value)| (key.into(), value)).collect()))
}

/// Gives an object's member a value, in its place if it has one.
pub fn set_member<'a>(entries: &mut Vec<(Cow<'a, str>, Value<'a>)>, name: impl Into<Cow<'a, str>>, value: Value<'a>) {
    let name = name.into();
    match entries.iter_mut().rfind(|(key, _)| *key == name) {
        Some((_, old)) => *old = value,
        None => entries.push((name, value)),
    }
}

/// JSON with the spaces that Python's `json.dumps` writes, non-ASCII unescaped, and null for what is not a number.
pub fn json_text(value: &Value) -> String {
    fn write(value: &Value, out: &mut Vec<u8>) {
        let quote = |text: &str, out: &mut Vec<u8>| serde_json::to_writer(out, text).expect("memory takes any write");
        let separate = |index: usize, out: &mut Vec<u8>| out.extend(if index == 0 { "" } else { ", " }.as_bytes());
        match value {
            Value::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    separate(index, out);
                    write(item, out);
                }
                out.push(b']');
            }
            Value::Object(entries) => {
                out.push(b'{');
                for (index, (key, item)) in entries.iter().enumerate() {
                    separate(index, out);
                    quote(key, out);
                    out.extend(b": ");
                    write(item, out);
                }
                out.push(b'}');
            }
            Value::Str(text) => quote(text, out),
            Value::Bool(truth) => out.extend(truth.to_string().as_bytes()),
            Value::Float(number) if !number.is_finite() => out.extend(b"null"),
            other => out.extend(as_text(other).unwrap_or("null".into()).as_bytes()),
        }
    }
    let mut out = Vec::new();
    write(value, &mut out);
    String::from_utf8(out).expect("only text was written")
}
