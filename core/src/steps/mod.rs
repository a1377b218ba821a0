//! What happens to a record before its processor sees it: field mapping, then the recipe's steps.

mod fields;
mod filter;
mod normalize;
mod replace;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

pub use fields::Mapping;

use crate::config::{Recipe, RecipeError, Step};
use crate::processor::{Record, Reject, Value, same_name};
use crate::shapes;

/// Keys whose values are structure, not prose.
const STRUCTURE: [&str; 17] = [
    "role",
    "from",
    "speaker",
    "type",
    "name",
    "id",
    "tool_call_id",
    "tool_calls",
    "function_call",
    "tools",
    "functions",
    "tags",
    "ner_tags",
    "pos_tags",
    "labels",
    "data_source",
    "reward_model",
];

enum Compiled {
    Normalize(crate::config::Normalize),
    Replace(replace::Rules),
    Filter(Box<filter::Conditions>),
}

pub struct Steps(Vec<Compiled>);

impl Steps {
    pub fn new(recipe: &Recipe) -> Result<Self, RecipeError> {
        let compile = |(index, step): (usize, &Step)| {
            let compiled = match step {
                Step::Normalize(keys) => Ok(Compiled::Normalize(normalize::with_defaults(keys))),
                Step::Replace(rules) => replace::Rules::new(rules).map(Compiled::Replace),
                Step::Filter(keys) => {
                    filter::Conditions::new(keys, index + 1).map(|conditions| Compiled::Filter(conditions.into()))
                }
            };
            compiled.map_err(|(key, problem)| recipe.error(&format!("steps[{index}].{key}"), problem))
        };
        recipe.steps.iter().enumerate().map(compile).collect::<Result<_, _>>().map(Self)
    }

    /// The top-level fields that conditions read.
    pub fn fields(&self) -> impl Iterator<Item = &String> {
        self.0
            .iter()
            .flat_map(|step| if let Compiled::Filter(conditions) = step { conditions.fields.as_slice() } else { &[] })
    }

    /// Cleans the `prose` fields. Conditions also see the fields of the `unmapped` record.
    pub fn apply(&self, record: &mut Record, unmapped: Option<&Record>, prose: &[String]) -> Result<(), Reject> {
        for step in &self.0 {
            match step {
                Compiled::Normalize(keys) => rewrite(&mut record.0, Some(prose), &|text| normalize::apply(keys, text)),
                Compiled::Replace(rules) => rewrite(&mut record.0, Some(prose), &|text| rules.apply(text)),
                Compiled::Filter(conditions) => conditions.check(record, unmapped, &texts(record, prose))?,
            }
        }
        Ok(())
    }
}

fn is_prose(key: &str, among: Option<&[String]>) -> bool {
    let is_listed = among.is_none_or(|names| names.is_empty() || names.iter().any(|name| same_name(name, key)));
    is_listed && !STRUCTURE.iter().any(|name| same_name(name, key))
}

fn rewrite(value: &mut Value, among: Option<&[String]>, change: &impl Fn(&str) -> Option<String>) {
    let is_call = among.is_none() && shapes::is_tool_call(value);
    match value {
        Value::Str(text) => change(text).into_iter().for_each(|changed| *text = Cow::Owned(changed)),
        Value::Array(items) => Arc::make_mut(items).iter_mut().for_each(|item| rewrite(item, None, change)),
        Value::Object(entries) if !is_call => Arc::make_mut(entries)
            .iter_mut()
            .filter(|(key, _)| is_prose(key, among))
            .for_each(|(_, item)| rewrite(item, None, change)),
        _ => {}
    }
}

/// The prose under `fields` of a record, or under all of them if none is named.
pub fn texts<'r>(record: &'r Record, fields: &[String]) -> Vec<&'r str> {
    fn collect<'r>(value: &'r Value, among: Option<&[String]>, texts: &mut Vec<&'r str>) {
        match value {
            Value::Str(text) => texts.push(text),
            Value::Array(items) => items.iter().for_each(|item| collect(item, None, texts)),
            Value::Object(entries) => {
                entries.iter().filter(|(key, _)| is_prose(key, among)).for_each(|(_, item)| collect(item, None, texts))
            }
            _ => {}
        }
    }
    let mut texts = Vec::new();
    collect(&record.0, Some(fields), &mut texts);
    texts
}

/// `known`, if the record has a known shape. If not, no field, which stands for all of them.
pub fn known_or_all<'k>(record: &Record, known: &'k [String]) -> &'k [String] {
    if shapes::is_known(record) { known } else { &[] }
}

/// Builds a changed copy of a text, and no copy if nothing changes. Replacements come in rising order.
struct Editor<'t> {
    text: &'t str,
    edited: Option<String>,
    copied: usize,
}

impl<'t> Editor<'t> {
    fn new(text: &'t str) -> Self {
        Self { text, edited: None, copied: 0 }
    }

    fn replace(&mut self, range: Range<usize>, with: &str) {
        if self.text[range.clone()] != *with {
            let edited = self.edited.get_or_insert_with(|| String::with_capacity(self.text.len() + 16));
            edited.extend([&self.text[self.copied..range.start], with]);
            self.copied = range.end;
        }
    }

    fn finish(self) -> Option<String> {
        self.edited.map(|edited| edited + &self.text[self.copied..])
    }
}
