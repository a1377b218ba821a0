//! An input's `fields` and `roles`, which bring a record into a layout that the shapes know.

pub mod cells;
mod paths;
mod ranked;

use std::borrow::Cow;
use std::sync::Arc;

use minijinja::UndefinedBehavior;

pub use ranked::Ranking;

use crate::config::{Input, RoleName};
use crate::example::{Ledger, Unread};
use crate::jinja::{self, Dict, RecipeTemplate};
use crate::processor::names::among;
use crate::processor::{Record, Reject, Value, object};
use crate::shapes;

enum Origin {
    /// A trailing `?` lets the field be absent.
    Path {
        path: String,
        is_optional: bool,
    },
    Template(Box<RecipeTemplate>),
}

/// A key of every item of a list, as in `messages.*.content: messages.*.body`.
struct Renaming {
    path: String,
    new_name: String,
}

#[derive(Default)]
pub struct Mapping {
    wanted: Vec<(String, Origin)>,
    renamings: Vec<Renaming>,
    /// The paths that are set to null.
    pub left_out: Vec<String>,
    roles: Vec<(String, RoleName)>,
    /// The top-level fields that are read.
    pub sources: Vec<String>,
    /// Fields that do not pass through: those used up, those replaced, and other names for those replaced.
    hidden: Vec<String>,
}

/// What a record has at a path, unless that is null.
pub fn value_at<'a>(record: &Record<'a>, path: &str) -> Option<Value<'a>> {
    paths::follow(&record.0, path, &mut Ledger::default()).filter(|value| *value != Value::Null)
}

/// A mapping's key that cannot be used, and why.
pub struct BadField {
    pub name: String,
    pub problem: String,
}

pub struct Mapped<'a> {
    pub record: Record<'a>,
    /// The record as it was, if that is another.
    pub original: Option<Record<'a>>,
    /// What did not pass through, and was neither used nor set to null.
    pub unread: Vec<Unread<'a>>,
}

/// The `names` of the first record that has them as template variables, and the size of their text.
pub fn variables(records: &[Option<&Record>], names: &[String]) -> (minijinja::Value, usize) {
    let mut bytes = 0;
    let mut text = |text: &str| {
        bytes += text.len();
        text.into()
    };
    let mut entries = Vec::new();
    for name in names {
        if let Some(value) = records.iter().flatten().find_map(|record| paths::member(&record.0, name)) {
            entries.push((name.into(), jinja::convert(value, &mut text)));
        }
    }
    (minijinja::Value::from_object(Dict { entries, ..Dict::default() }), bytes)
}

impl Mapping {
    pub fn new(input: &Input) -> Result<Self, BadField> {
        let mut mapping = Self { roles: Vec::from_iter(input.roles.clone()), ..Self::default() };
        for (name, origin) in &input.fields {
            let bad = |problem: String| BadField { name: name.clone(), problem };
            match origin {
                None => mapping.left_out.push(name.clone()),
                Some(path) if name.split('.').any(|part| part == "*") => {
                    let (parent, new_name) = name.rsplit_once('.').unwrap_or_default();
                    if path.rsplit_once('.').is_none_or(|(other, _)| other != parent) {
                        return Err(bad(format!(
                            "a key inside a list can only be renamed\n  help: write `{name}: {parent}.OLD_NAME`"
                        )));
                    }
                    mapping.renamings.push(Renaming { path: path.clone(), new_name: new_name.to_owned() });
                }
                Some(source) if source.contains("{{") || source.contains("{%") => {
                    // Jinja takes one newline off the end, and a recipe's string means the one that it has.
                    let template = RecipeTemplate::new(&format!("{source}\n"), UndefinedBehavior::SemiStrict);
                    let template = template.map_err(|error| bad(jinja::explain(&error)))?;
                    mapping.sources.extend(template.variables.clone());
                    mapping.wanted.push((name.clone(), Origin::Template(template.into())));
                }
                Some(written) => {
                    let path = written.trim_end_matches('?').to_owned();
                    mapping.sources.extend([path.clone(), path.split('.').next().unwrap_or_default().to_owned()]);
                    mapping.wanted.push((name.clone(), Origin::Path { is_optional: path != *written, path }));
                }
            }
        }
        let given: Vec<&str> = mapping.wanted.iter().map(|(name, _)| name.as_str()).collect();
        let overruled = shapes::overruled(&given);
        mapping.hidden = given.into_iter().chain(overruled).map(String::from).chain(mapping.sources.clone()).collect();
        Ok(mapping)
    }

    /// Whether `fields` makes this field.
    pub fn gives(&self, name: &str) -> bool {
        self.wanted.iter().any(|(given, _)| given == name)
    }

    /// Whether a Jinja string reads this field.
    pub fn prints(&self, name: &str) -> bool {
        self.wanted
            .iter()
            .any(|(_, origin)| matches!(origin, Origin::Template(template) if among(&template.variables, name)))
    }

    pub fn apply<'a>(&'a self, mut record: Record<'a>) -> Result<Mapped<'a>, Reject> {
        let is_left_out = |name: &str| among(&self.left_out, name);
        cells::unpack(&mut record, &is_left_out)?;
        let mut mapped = Mapped { record, original: None, unread: Vec::new() };
        if !self.wanted.is_empty() || !self.left_out.is_empty() {
            let original = mapped.record.clone();
            if !self.wanted.is_empty() {
                (mapped.record, mapped.unread) = self.map_fields(&original)?;
                cells::unpack(&mut mapped.record, &is_left_out)?;
            }
            for path in &self.left_out {
                paths::remove(&mut mapped.record.0, path);
            }
            mapped.unread.retain(|unread| !self.leaves_out(&unread.path));
            mapped.original = Some(original);
        }
        for Renaming { path, new_name } in &self.renamings {
            paths::rename(&mut mapped.record.0, path, new_name);
        }
        if !self.roles.is_empty() {
            self.map_roles(&mut mapped.record.0, 0);
        }
        Ok(mapped)
    }

    fn leaves_out(&self, path: &str) -> bool {
        among(&self.left_out, path) || path.match_indices('.').any(|(end, _)| among(&self.left_out, &path[..end]))
    }

    fn map_fields<'a>(&'a self, record: &Record<'a>) -> Result<(Record<'a>, Vec<Unread<'a>>), Reject> {
        let missing = |name: &str, what: &str| {
            let present: Vec<&str> = record.entries().iter().map(|(name, _)| name.as_ref()).collect();
            Reject::malformed(
                "missing_field",
                format!("`fields.{name}` {what}; the record's fields are: {}", present.join(", ")),
            )
        };
        let mut ledger = Ledger::default();
        let mut entries: Vec<(Cow<str>, Value)> = Vec::new();
        for (name, origin) in &self.wanted {
            let value = match origin {
                Origin::Path { path, is_optional } => match paths::follow(&record.0, path, &mut ledger) {
                    Some(value) => value,
                    None if *is_optional => Value::Null,
                    None => {
                        let help = format!("if some records lack it, write `{name}: {path}?`");
                        return Err(missing(name, &format!("finds no `{path}`")).help(help));
                    }
                },
                Origin::Template(template) => {
                    let (variables, bytes) = variables(&[Some(record)], &template.variables);
                    let text = template.render(variables, bytes).map_err(|error| match error.kind() {
                        minijinja::ErrorKind::UndefinedError => {
                            missing(name, &format!("fails: {}", jinja::explain(&error)))
                                .help("if some records lack a field, write `{{ field | default('') }}`")
                        }
                        _ => Reject::malformed(
                            "mapping_failed",
                            format!("`fields.{name}` fails: {}", jinja::explain(&error)),
                        ),
                    })?;
                    Value::Str(text.into())
                }
            };
            entries.push((name.into(), value));
        }
        for (name, value) in record.entries() {
            if !among(&self.hidden, name) {
                entries.push((name.clone(), value.clone()));
                ledger.read(value);
            } else if self.prints(name) {
                ledger.read(value);
            }
        }
        Ok((Record(object(entries)), ledger.unread(&record.0)))
    }

    /// Renames the roles of the messages in a value that lies `depth` objects deep.
    fn map_roles(&self, value: &mut Value, depth: usize) {
        match value {
            Value::Array(items) => Arc::make_mut(items).iter_mut().for_each(|item| self.map_roles(item, depth.max(1))),
            Value::Object(entries) => {
                for (key, inner) in Arc::make_mut(entries) {
                    if depth > 0 && among(shapes::ROLE_KEYS, key) {
                        self.map_role(inner);
                    } else if depth == 0 && shapes::may_hold_messages(key) || depth == 1 && key == "messages" {
                        self.map_roles(inner, depth + 1);
                    }
                }
            }
            _ => {}
        }
    }

    fn map_role(&self, role: &mut Value) {
        if let Value::Array(column) = role {
            return Arc::make_mut(column).iter_mut().for_each(|role| self.map_role(role));
        }
        let Some(name) = crate::processor::as_text(role) else { return };
        if let Some((_, new)) = self.roles.iter().find(|(old, _)| old.to_lowercase() == name.trim().to_lowercase()) {
            *role = Value::Str(crate::config::spelled(new).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::processor::json_text;

    fn apply(keys: serde_json::Value, record: &str) -> (String, Vec<String>) {
        let mapping = Mapping::new(&serde_json::from_value(keys).unwrap()).ok().unwrap();
        let mapped = mapping.apply(Record::parse(record).unwrap()).unwrap();
        (json_text(&mapped.record.0), mapped.unread.into_iter().map(|unread| unread.path).collect())
    }

    #[test]
    fn what_lies_beside_a_mapped_path_or_is_overruled_is_unread() {
        let keys = json!({"path": "", "fields": {"text": "page.body", "page.ads": null}});
        let (record, unread) =
            apply(keys, r#"{"page": {"body": "b", "title": "t", "ads": "a"}, "content": "c", "id": 1}"#);
        assert_eq!((&*record, unread), (r#"{"text": "b", "id": 1}"#, vec!["page.title".into(), "content".into()]));
    }

    #[test]
    fn roles_are_mapped_in_messages_and_nowhere_else() {
        let keys = json!({"path": "", "roles": {"Customer": "user"}});
        let (record, _) =
            apply(keys, r#"{"from": "customer", "messages": [{"role": "customer", "x": {"role": "customer"}}]}"#);
        assert_eq!(record, r#"{"from": "customer", "messages": [{"role": "user", "x": {"role": "customer"}}]}"#);
    }
}
