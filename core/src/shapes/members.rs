//! The members of a message, a part or a call. Each is taken once, and those that nobody takes are unread.

use crate::processor::names::among;
use crate::processor::{Value, same_name};

pub struct Members<'v, 'a> {
    /// Without the null ones.
    pub left: Vec<(&'v str, &'v Value<'a>)>,
}

impl<'v, 'a> Members<'v, 'a> {
    pub fn new(members: impl IntoIterator<Item = (&'v str, &'v Value<'a>)>) -> Self {
        let is_absent =
            |value: &Value| matches!(value, Value::Null) || matches!(value, Value::Float(number) if number.is_nan());
        Self { left: members.into_iter().filter(|(_, value)| !is_absent(value)).collect() }
    }

    /// Anything but an object has none.
    pub fn of(value: &'v Value<'a>) -> Self {
        match value {
            Value::Object(entries) => Self::new(entries.iter().map(|(key, value)| (key.as_ref(), value))),
            _ => Self { left: Vec::new() },
        }
    }

    pub fn has(&self, names: &[&str]) -> bool {
        self.left.iter().any(|(key, _)| among(names, key))
    }

    /// Takes the first of `names` that is there. Of two equal keys the last counts, as in other JSON readers.
    pub fn take(&mut self, names: &[&str]) -> Option<&'v Value<'a>> {
        self.take_if(names, |_| true)
    }

    pub fn take_if(&mut self, names: &[&str], suits: impl Fn(&Value) -> bool) -> Option<&'v Value<'a>> {
        for name in names {
            if let Some(index) = self.left.iter().rposition(|(key, value)| same_name(key, name) && suits(value)) {
                return Some(self.left.remove(index).1);
            }
        }
        None
    }
}
