//! Python's `str`, `repr` and `json.dumps`.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use icu_properties::CodePointMapData;
use icu_properties::props::{GeneralCategory, GeneralCategoryGroup};
use minijinja::value::{Kwargs, Object, ObjectRepr, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use crate::processor::float_text;

/// A noncharacter, put inside a control token that a record spells so that nothing takes it for the token.
pub const ESCAPE: char = '\u{FDD0}';

pub fn invalid(message: impl Into<Cow<'static, str>>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message)
}

/// An integer too large for the engine's own numbers.
#[derive(Debug)]
pub(super) struct Digits(pub String);

impl Object for Digits {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// A template can build a list that holds itself.
const DEEPEST: usize = 256;

pub fn str(value: &Value) -> Cow<'_, str> {
    value.as_str().map(Cow::Borrowed).unwrap_or_else(|| {
        let mut text = String::new();
        if !value.is_undefined() {
            repr(value, 0, &mut text);
        }
        text.into()
    })
}

fn float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok()).flatten()
}

/// The items of a list, or the values of a map with their keys.
fn members(value: &Value) -> Vec<(Option<Value>, Value)> {
    let member = |item: Value| match value.kind() {
        ValueKind::Map => (Some(item.clone()), value.get_item(&item).unwrap_or_default()),
        _ => (None, item),
    };
    value.try_iter().into_iter().flatten().map(member).collect()
}

fn repr(value: &Value, depth: usize, out: &mut String) {
    let brackets = match value.kind() {
        _ if depth > DEEPEST => return out.push_str("..."),
        ValueKind::String => return quote(value.as_str().unwrap_or_default(), out),
        ValueKind::Map => ['{', '}'],
        ValueKind::Seq if value.is_tuple() => ['(', ')'],
        ValueKind::Seq | ValueKind::Iterable => ['[', ']'],
        ValueKind::Undefined => return out.push_str("Undefined"),
        _ => return out.push_str(&float(value).map_or_else(|| value.to_string(), float_text)),
    };
    out.push(brackets[0]);
    for (index, (key, item)) in members(value).iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        if let Some(key) = key {
            repr(key, depth + 1, out);
            out.push_str(": ");
        }
        repr(item, depth + 1, out);
    }
    out.extend((value.is_tuple() && value.len() == Some(1)).then_some(','));
    out.push(brackets[1]);
}

fn quote(text: &str, out: &mut String) {
    let mark = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
    let unprintable = GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator);
    out.push(mark);
    for character in text.chars() {
        let code = u32::from(character);
        let _ = match character {
            '\\' | '\n' | '\r' | '\t' => write!(out, "{}", character.escape_default()),
            _ if character == mark => write!(out, "\\{mark}"),
            ' ' | ESCAPE => out.write_char(character),
            _ if !unprintable.contains(CodePointMapData::<GeneralCategory>::new().get(character)) => {
                out.write_char(character)
            }
            '\0'..='\u{FF}' => write!(out, "\\x{code:02x}"),
            '\u{100}'..='\u{FFFF}' => write!(out, "\\u{code:04x}"),
            _ => write!(out, "\\U{code:08x}"),
        };
    }
    out.push(mark);
}

struct Dumps {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    separators: [String; 2],
    out: String,
}

pub fn tojson(value: &Value, ensure_ascii: Option<Value>, options: Kwargs) -> Result<String, Error> {
    let option = |name| options.get::<Option<Value>>(name).map(|value| value.filter(|value| !value.is_none()));
    let indent = option("indent")?
        .map(|indent| indent.as_usize().map_or_else(|| indent.to_string(), |width| " ".repeat(width.min(64))));
    let separators = match option("separators")? {
        Some(pair) => [pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.to_string()],
        None => [if indent.is_some() { "," } else { ", " }.into(), ": ".into()],
    };
    let ensure_ascii = option("ensure_ascii")?.or(ensure_ascii).is_some_and(|value| value.is_true());
    let sort_keys = option("sort_keys")?.is_some_and(|value| value.is_true());
    options.assert_all_used()?;
    let mut dumps = Dumps { ensure_ascii, sort_keys, indent, separators, out: String::new() };
    dumps.write(value, 0)?;
    Ok(dumps.out)
}

impl Dumps {
    fn write(&mut self, value: &Value, depth: usize) -> Result<(), Error> {
        match (value.kind(), float(value)) {
            _ if depth > DEEPEST => return Err(invalid("a value is nested too deeply for JSON")),
            (ValueKind::String, _) => self.string(value.as_str().unwrap_or_default()),
            (ValueKind::Map, _) => self.container(value, ['{', '}'], depth)?,
            (ValueKind::Seq | ValueKind::Iterable, _) => self.container(value, ['[', ']'], depth)?,
            (ValueKind::None, _) => self.out += "null",
            (ValueKind::Bool, _) => self.out += if value.is_true() { "true" } else { "false" },
            (_, Some(number)) => self.out += &float_text(number).replace("nan", "NaN").replace("inf", "Infinity"),
            _ if value.is_number() || value.downcast_object_ref::<Digits>().is_some() => self.out += &value.to_string(),
            (kind, _) => return Err(invalid(format!("a value that is {kind} cannot be written as JSON"))),
        }
        Ok(())
    }

    fn container(&mut self, value: &Value, brackets: [char; 2], depth: usize) -> Result<(), Error> {
        let mut members = members(value);
        if self.sort_keys {
            members.sort_by(|a, b| a.0.cmp(&b.0));
        }
        self.out.push(brackets[0]);
        for (index, (key, item)) in members.iter().enumerate() {
            self.out += if index > 0 { &self.separators[0] } else { "" };
            self.new_line(depth + 1);
            if let Some(key) = key {
                self.string(&str(key));
                self.out += &self.separators[1];
            }
            self.write(item, depth + 1)?;
        }
        if !members.is_empty() {
            self.new_line(depth);
        }
        self.out.push(brackets[1]);
        Ok(())
    }

    fn new_line(&mut self, depth: usize) {
        if let Some(indent) = &self.indent {
            self.out.push('\n');
            self.out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&mut self, text: &str) {
        let quoted = serde_json::to_string(text).unwrap_or_default();
        if !self.ensure_ascii {
            return self.out.push_str(&quoted);
        }
        for character in quoted.chars() {
            match character {
                ' '..='~' | ESCAPE => self.out.push(character),
                _ => self.out.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
            }
        }
    }
}
