//! `output.keep`: what is written beside a record's rows, so that they can be traced.

use std::borrow::Cow;

use crate::config::{Recipe, RecipeError, nearest};
use crate::mapping::value_at;
use crate::processor::{Cell, Column, Kind, Record, Reject, Value, kept_cell, kept_text};
use crate::write::JsonType;

const INPUT: &str = "$input";
const FILE: &str = "$file";
const LINE: &str = "$line";

/// Where a record was read.
#[derive(Clone, Copy)]
pub struct Whence<'a> {
    pub input: usize,
    pub file: &'a str,
    pub line: u64,
}

/// Each column is named as its path, and has the kind that is asked for.
pub struct KeptFields(Vec<Column>);

impl KeptFields {
    pub fn new(recipe: &Recipe) -> Result<Self, RecipeError> {
        let mut columns: Vec<Column> = recipe.output.keep.iter().flat_map(|field| field.columns()).collect();
        for column in &mut columns {
            let problem = match &*column.name {
                INPUT | FILE | LINE if column.kind != Kind::Nested => format!("`{}` takes no type", column.name),
                INPUT | FILE | LINE => {
                    column.kind = if column.name == LINE { Kind::Int } else { Kind::Text };
                    continue;
                }
                "all" | "*" | "" => "name the fields to keep\n  help: `keep: all` is an option of ppo".to_owned(),
                name if name.starts_with('$') => {
                    format!("unknown name `{name}`\n  help: {}", nearest(name, [INPUT, FILE, LINE]))
                }
                _ => continue,
            };
            return Err(recipe.error("output.keep", problem));
        }
        Ok(Self(columns))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|column| &*column.name)
    }

    /// The paths that are read from records.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.names().filter(|name| !name.starts_with('$'))
    }

    /// Null where it is to be found from the records.
    pub fn types(&self) -> impl Iterator<Item = JsonType> {
        self.0.iter().map(|column| match column.kind {
            Kind::Text => JsonType::Text,
            Kind::Int => JsonType::Int,
            Kind::Float => JsonType::Float,
            Kind::Bool => JsonType::Bool,
            _ => JsonType::Null,
        })
    }

    pub fn needs_lines(&self) -> bool {
        self.names().any(|name| name == LINE)
    }

    /// One for each name. `original` is the record before its `fields`.
    pub fn values<'a>(
        &self,
        recipe: &'a Recipe,
        whence: Whence<'a>,
        record: &Record<'a>,
        original: Option<&Record<'a>>,
    ) -> Result<Vec<Value<'a>>, Reject> {
        let mut values = Vec::new();
        for Column { name, kind, .. } in &self.0 {
            values.push(match &**name {
                INPUT => Value::Str(recipe.input[whence.input].title().into()),
                FILE => Value::Str(whence.file.into()),
                LINE => Value::Int(whence.line as i64),
                path => match value_at(record, path).or_else(|| value_at(original?, path)) {
                    Some(value) if *kind != Kind::Nested => converted(path, *kind, &value)?,
                    found => found.unwrap_or(Value::Null),
                },
            });
        }
        Ok(values)
    }
}

fn converted(name: &str, kind: Kind, value: &Value) -> Result<Value<'static>, Reject> {
    Ok(match kept_cell(name, kind, &kept_text(Some(value)))? {
        Cell::Text(text) => Value::Str(Cow::Owned(text.to_owned())),
        Cell::Int(number) => Value::Int(number),
        Cell::Float(number) => Value::Float(number),
        Cell::Bool(truth) => Value::Bool(truth),
        _ => Value::Null,
    })
}
