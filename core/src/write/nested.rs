//! Columns of JSON values, written as lists and structs. Their type is found from every row, never from the first few.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, BooleanArray, Float64Array, Int64Array, ListArray, NullArray, StringArray, StructArray};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::Field;
use serde::{Deserialize, Serialize};

use crate::processor::{Value, as_text};

/// An object with more keys than this has data for keys, and is no struct.
const MOST_MEMBERS: usize = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum JsonType {
    #[default]
    Null,
    Bool,
    Int,
    /// Whole numbers of which some would be rounded as floats.
    WideInt,
    Float,
    Text,
    List(Box<JsonType>),
    Struct(Vec<(String, JsonType)>),
}

impl JsonType {
    fn describe(&self) -> &'static str {
        match self {
            JsonType::Null => "null",
            JsonType::Bool => "a truth value",
            JsonType::Int | JsonType::Float => "a number",
            JsonType::WideInt => "a whole number of over 53 bits",
            JsonType::Text => "text",
            JsonType::List(_) => "a list",
            JsonType::Struct(_) => "an object",
        }
    }

    /// The error says which types clash.
    pub fn of(value: &Value) -> Result<Self, String> {
        Ok(match value {
            Value::Null => JsonType::Null,
            Value::Bool(_) => JsonType::Bool,
            Value::Int(number) if number.unsigned_abs() > 1 << 53 => JsonType::WideInt,
            Value::Int(_) => JsonType::Int,
            Value::Float(_) => JsonType::Float,
            Value::BigInt(_) => return Err("a whole number too large for int64".into()),
            Value::Str(_) => JsonType::Text,
            Value::Array(items) => {
                let mut item_type = JsonType::Null;
                for item in items.iter() {
                    item_type.widen(&Self::of(item)?)?;
                }
                JsonType::List(item_type.into())
            }
            Value::Object(entries) => {
                let mut members = Vec::new();
                for (key, member) in entries.iter() {
                    widen_member(&mut members, key, &Self::of(member)?)?;
                }
                JsonType::Struct(members)
            }
        })
    }

    /// Makes this a type that also fits the values of `other`. Returns whether that has changed it.
    pub fn widen(&mut self, other: &JsonType) -> Result<bool, String> {
        match (&mut *self, other) {
            (_, JsonType::Null) | (JsonType::Float | JsonType::WideInt, JsonType::Int) => Ok(false),
            (JsonType::Null, _) | (JsonType::Int, JsonType::Float | JsonType::WideInt) => {
                *self = other.clone();
                Ok(true)
            }
            (JsonType::List(item), JsonType::List(other)) => item.widen(other),
            (JsonType::Struct(members), JsonType::Struct(others)) => {
                let mut has_changed = false;
                for (key, other) in others {
                    has_changed |= widen_member(members, key, other)?;
                }
                Ok(has_changed)
            }
            (own, other) if own == other => Ok(false),
            (own, other) => Err(format!("{} in one place and {} in another", own.describe(), other.describe())),
        }
    }

    pub fn column(&self, values: &[Value]) -> Result<ArrayRef> {
        let written_as = if *self == JsonType::Null { &JsonType::Text } else { self };
        written_as.array(&values.iter().collect::<Vec<_>>())
    }

    fn members(&self) -> &[(String, JsonType)] {
        if let JsonType::Struct(members) = self { members } else { &[] }
    }

    /// The keys of a struct.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.members().iter().map(|(key, _)| &**key)
    }

    /// The column of one member of these objects.
    pub fn member_column(&self, objects: &[Value], key: &str) -> Result<ArrayRef> {
        let member_type =
            self.members().iter().find(|(name, _)| name == key).map_or(&JsonType::Null, |(_, found)| found);
        member_type.column(&objects.iter().map(|object| member(object, key).clone()).collect::<Vec<_>>())
    }

    fn array(&self, values: &[&Value]) -> Result<ArrayRef> {
        let nulls = || Some(NullBuffer::from_iter(values.iter().map(|value| **value != Value::Null)));
        let number = |value: &&Value| match value {
            Value::Int(number) => Some(*number as f64),
            Value::Float(number) => Some(*number),
            _ => None,
        };
        Ok(match self {
            JsonType::Bool => Arc::new(BooleanArray::from_iter(
                values.iter().map(|value| if let Value::Bool(truth) = value { Some(*truth) } else { None }),
            )),
            JsonType::Int | JsonType::WideInt => Arc::new(Int64Array::from_iter(
                values.iter().map(|value| if let Value::Int(number) = value { Some(*number) } else { None }),
            )),
            JsonType::Float => Arc::new(Float64Array::from_iter(values.iter().map(number))),
            JsonType::Text => Arc::new(StringArray::from_iter(values.iter().map(|value| as_text(value)))),
            JsonType::List(item_type) => {
                let lists: Vec<&[Value]> =
                    values.iter().map(|value| if let Value::Array(items) = value { &items[..] } else { &[] }).collect();
                let items = item_type.array(&lists.iter().copied().flatten().collect::<Vec<_>>())?;
                let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
                Arc::new(ListArray::try_new(
                    field,
                    OffsetBuffer::from_lengths(lists.iter().map(|list| list.len())),
                    items,
                    nulls(),
                )?)
            }
            JsonType::Struct(members) if !members.is_empty() => {
                let (mut fields, mut arrays) = (Vec::new(), Vec::new());
                for (key, member_type) in members {
                    let array =
                        member_type.array(&values.iter().map(|value| member(value, key)).collect::<Vec<_>>())?;
                    fields.push(Field::new(key, array.data_type().clone(), true));
                    arrays.push(array);
                }
                Arc::new(StructArray::try_new(fields.into(), arrays, nulls())?)
            }
            // Parquet has no struct without members.
            JsonType::Null | JsonType::Struct(_) => Arc::new(NullArray::new(values.len())),
        })
    }
}

fn member<'v, 'a>(value: &'v Value<'a>, key: &str) -> &'v Value<'a> {
    let Value::Object(entries) = value else { return &Value::Null };
    entries.iter().rfind(|(name, _)| name == key).map_or(&Value::Null, |(_, member)| member)
}

fn widen_member(members: &mut Vec<(String, JsonType)>, key: &str, other: &JsonType) -> Result<bool, String> {
    if let Some((_, known)) = members.iter_mut().find(|(name, _)| name == key) {
        return known.widen(other).map_err(|clash| format!("{clash}, under `{key}`"));
    }
    if members.len() == MOST_MEMBERS {
        return Err(format!("objects with over {MOST_MEMBERS} different keys"));
    }
    members.push((key.to_owned(), other.clone()));
    Ok(true)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::parse_json;

    #[test]
    fn a_type_fits_all_values_or_names_the_clash() {
        let of = |json| JsonType::of(&parse_json(json).unwrap());
        let members = vec![("a".into(), JsonType::List(JsonType::Float.into())), ("b".into(), JsonType::Text)];
        assert_eq!(
            of(r#"[{"a": []}, null, {"b": "x", "a": [1, 2.5]}]"#),
            Ok(JsonType::List(JsonType::Struct(members).into()))
        );
        assert!(of("[1, 1152921504606846977]").is_ok() && of("[0.5, 1152921504606846977]").is_err());
        assert_eq!(
            of(r#"[{"a": 1}, {"a": [1]}]"#).unwrap_err(),
            "a number in one place and a list in another, under `a`"
        );
    }
}
