//! JSON as template values that print as Python's do.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::print::{self, Digits};
use crate::processor::Value as Json;

#[derive(Debug, Default)]
pub struct Dict {
    pub entries: Vec<(Value, Value)>,
    /// Which message of a conversation this is, if it is one.
    pub message: Option<usize>,
    /// How many of the last entries are further keys of a message.
    pub extras: usize,
}

thread_local! {
    static FIRST_READ: Cell<Option<usize>> = const { Cell::new(None) };
    static EXTRA_READ: Cell<bool> = const { Cell::new(false) };
}

impl Dict {
    /// The first message that this thread's template has looked into since the last call.
    pub fn take_first_read() -> Option<usize> {
        FIRST_READ.take()
    }

    /// Whether this thread's template has looked at a further key of a message since the last call.
    pub fn take_extra_read() -> bool {
        EXTRA_READ.take()
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entries.iter().rfind(|(key, _)| key.as_str() == Some(name)).map(|(_, value)| value)
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.get_value_by_str(key.as_str()?)
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        if self.message.is_some() {
            FIRST_READ.set(FIRST_READ.get().or(self.message));
        }
        if self.entries[self.entries.len() - self.extras..].iter().any(|(key, _)| key.as_str() == Some(name)) {
            EXTRA_READ.set(true);
        }
        self.get(name).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.entries.iter().map(|(key, _)| key.clone()).collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.entries.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&print::str(&Value::from_dyn_object(self.clone())))
    }
}

#[derive(Debug)]
pub struct List(pub Vec<Value>);

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&print::str(&Value::from_dyn_object(self.clone())))
    }
}

/// Every string, keys too, goes through `text`.
pub fn convert(json: &Json, text: &mut impl FnMut(&str) -> Value) -> Value {
    match json {
        Json::Null => Value::from(()),
        Json::Bool(truth) => Value::from(*truth),
        Json::Int(number) => Value::from(*number),
        Json::BigInt(number) => {
            i128::try_from(number).map_or_else(|_| Value::from_object(Digits(number.to_string())), Value::from)
        }
        Json::Float(number) => Value::from(*number),
        Json::Str(string) => text(string),
        Json::Array(items) => Value::from_object(List(items.iter().map(|item| convert(item, text)).collect())),
        Json::Object(entries) => {
            let entries = entries.iter().map(|(key, item)| (text(key), convert(item, text))).collect();
            Value::from_object(Dict { entries, ..Dict::default() })
        }
    }
}
