//! An input's `fields:`, and JSON that stands in a text cell.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use minijinja::{Environment, ErrorKind, UndefinedBehavior};

use crate::jinja::{self, Dict};
use crate::processor::{Record, Reject, Value, object, same_name};
use crate::shapes;

/// Fields that are lists wherever they are text that starts with a bracket.
const LISTS: [&str; 14] = [
    "messages",
    "conversations",
    "conversation",
    "history",
    "chosen_messages",
    "rejected_messages",
    "choices",
    "options",
    "words",
    "tokens",
    "tags",
    "ner_tags",
    "pos_tags",
    "labels",
];
/// Fields that are text, unless the text is a JSON list of messages.
const TEXTS_OR_LISTS: [&str; 4] = ["prompt", "completion", "chosen", "rejected"];

enum Origin {
    /// A trailing `?` lets the field be absent.
    Path {
        path: String,
        is_optional: bool,
    },
    Template,
    Nothing,
}

pub struct Mapping {
    wanted: Vec<(String, Origin)>,
    templates: Environment<'static>,
    /// The top-level fields that are read.
    pub sources: Vec<String>,
    /// Fields that do not pass through: those used up, those replaced, and other names for those replaced.
    hidden: Vec<String>,
}

/// A Jinja environment for a recipe's own expressions, in which a misspelt field is an error and null prints nothing.
pub fn environment() -> Environment<'static> {
    let mut env = jinja::environment();
    env.set_undefined_behavior(UndefinedBehavior::SemiStrict);
    env.set_formatter(|out, _, value| match value {
        _ if value.is_undefined() => Err(ErrorKind::UndefinedError.into()),
        _ if value.is_none() => Ok(()),
        _ => Ok(write!(out, "{value}")?),
    });
    env
}

/// The `names` of the first record that has them as template variables, and the size of their text.
pub fn variables(records: &[Option<&Record>], names: &[String]) -> (minijinja::Value, usize) {
    let mut bytes = 0;
    let mut text = |text: &str| {
        bytes += text.len();
        text.into()
    };
    let entries = names.iter().filter_map(|name| {
        let value = records.iter().flatten().find_map(|record| member(&record.0, name))?;
        Some((name.into(), jinja::convert(value, &mut text)))
    });
    (minijinja::Value::from_object(Dict { entries: entries.collect(), ..Dict::default() }), bytes)
}

/// A member or an item, even if it is null.
fn member<'v, 'a>(value: &'v Value<'a>, name: &str) -> Option<&'v Value<'a>> {
    match value {
        Value::Object(entries) => crate::processor::field(value, name)
            .or(entries.iter().any(|(key, _)| same_name(key, name)).then_some(&Value::Null)),
        Value::Array(items) => items.get(
            name.parse::<isize>()
                .ok()
                .and_then(|index| usize::try_from(index).ok().or(items.len().checked_add_signed(index)))?,
        ),
        Value::Null => Some(value),
        _ => None,
    }
}

fn follow<'a>(value: &Value<'a>, path: &str) -> Option<Value<'a>> {
    if let Value::Str(json) = value {
        return follow(&parse(json).filter(|value| matches!(value, Value::Array(_) | Value::Object(_)))?, path);
    }
    // A name may itself hold a dot.
    member(value, path)
        .cloned()
        .or_else(|| path.split_once('.').and_then(|(first, rest)| follow(member(value, first)?, rest)))
}

fn parse<'a>(json: &str) -> Option<Value<'a>> {
    Value::parse_owned(json.as_bytes(), true, jiter::PartialMode::Off).ok()
}

fn unpack_lists(record: &mut Record) {
    let Value::Object(entries) = &mut record.0 else { return };
    for index in 0..entries.len() {
        let (name, Value::Str(text)) = &entries[index] else { continue };
        let among = |names: &[&str]| names.iter().any(|known| same_name(known, name));
        let has_roles = |list: &Value| matches!(list, Value::Array(items) if !items.is_empty() && items.iter().all(|item| member(item, "role").or(member(item, "from")).is_some_and(|role| matches!(role, Value::Str(_)))));
        let list = match text.trim_start().starts_with('[') {
            true if among(&LISTS) => parse(text),
            true if among(&TEXTS_OR_LISTS) => parse(text).filter(has_roles),
            _ => (text.is_empty() && among(&LISTS)).then_some(Value::Null),
        };
        if let Some(list) = list {
            Arc::make_mut(entries)[index].1 = list;
        }
    }
}

impl Mapping {
    /// The error names the field.
    pub fn new(fields: &BTreeMap<String, Option<String>>) -> Result<Self, (String, String)> {
        let mut mapping =
            Self { wanted: Vec::new(), templates: environment(), sources: Vec::new(), hidden: Vec::new() };
        for (name, origin) in fields {
            let origin = match origin {
                None => Origin::Nothing,
                Some(source) if source.contains("{{") || source.contains("{%") => {
                    // Jinja takes one newline off the end, and a recipe's string means the one that it has.
                    let added = mapping.templates.add_template_owned(name.clone(), format!("{source}\n"));
                    let template = added
                        .and_then(|()| mapping.templates.get_template(name))
                        .map_err(|error| (name.clone(), jinja::explain(&error)))?;
                    mapping.sources.extend(template.undeclared_variables(false));
                    Origin::Template
                }
                Some(written) => {
                    let path = written.trim_end_matches('?').to_owned();
                    mapping.sources.extend([path.clone(), path.split('.').next().unwrap_or_default().to_owned()]);
                    Origin::Path { is_optional: path != *written, path }
                }
            };
            mapping.hidden.push(name.clone());
            mapping.wanted.push((name.clone(), origin));
        }
        mapping.hidden.extend(mapping.sources.clone());
        let given = fields.iter().filter(|(_, origin)| origin.is_some()).map(|(name, _)| name.as_str());
        mapping.hidden.extend(shapes::overruled(&given.collect::<Vec<_>>()).map(String::from));
        Ok(mapping)
    }

    /// The record to work on and, if that is another, the record as it was.
    pub fn apply<'a>(&'a self, mut record: Record<'a>) -> Result<(Record<'a>, Option<Record<'a>>), Reject> {
        unpack_lists(&mut record);
        if self.wanted.is_empty() {
            return Ok((record, None));
        }
        let missing = |name: &str, what: &str| {
            let present: Vec<&str> = record.entries().iter().map(|(name, _)| name.as_ref()).collect();
            Reject::malformed(
                "missing_field",
                format!("`fields.{name}` {what}; the record's fields are: {}", present.join(", ")),
            )
        };
        let mut entries: Vec<(Cow<str>, Value)> = Vec::new();
        for (name, origin) in &self.wanted {
            let value = match origin {
                Origin::Nothing => continue,
                Origin::Path { path, is_optional } => {
                    follow(&record.0, path).or(is_optional.then_some(Value::Null)).ok_or_else(|| {
                        missing(name, &format!("finds no `{path}`"))
                            .help(format!("if some records lack it, write `{name}: {path}?`"))
                    })?
                }
                Origin::Template => {
                    let (variables, bytes) = variables(&[Some(&record)], &self.sources);
                    let text = jinja::fuelled(&self.templates, bytes)
                        .get_template(name)
                        .and_then(|template| template.render(variables));
                    let help = "if some records lack a field, write `{{ field | default('') }}`";
                    Value::Str(
                        text.map_err(|error| missing(name, &format!("fails: {}", jinja::explain(&error))).help(help))?
                            .into(),
                    )
                }
            };
            entries.push((name.into(), value));
        }
        entries.extend(
            record
                .entries()
                .iter()
                .filter(|(name, _)| !self.hidden.iter().any(|hidden| same_name(hidden, name)))
                .cloned(),
        );
        let mut mapped = Record(object(entries));
        unpack_lists(&mut mapped);
        Ok((mapped, Some(record)))
    }
}
