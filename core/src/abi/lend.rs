//! Rust values to C views and back. Text is pointed at, not copied.

use std::borrow::Cow;
use std::sync::Arc;

use super::*;
use crate::processor::{Message, Reject, Role, Value, Verdict, object};

/// Owns the arrays that lent views point into. A view holds while both the lender and its source live.
#[derive(Default)]
pub struct Lender {
    arrays: Vec<Vec<RawValue>>,
    digits: Vec<String>,
}

impl Lender {
    pub fn value(&mut self, key: &str, value: &Value) -> RawValue {
        let blank = RawValue {
            kind: VALUE_NULL,
            key: Str::of(key),
            text: Str::NULL,
            items: Slice::NULL,
            integer: 0,
            number: 0.0,
        };
        match value {
            Value::Null => blank,
            Value::Bool(truth) => RawValue { kind: VALUE_BOOL, integer: (*truth).into(), ..blank },
            Value::Int(integer) => RawValue { kind: VALUE_INT, integer: *integer, ..blank },
            Value::BigInt(integer) => {
                let digits = integer.to_string();
                let text = Str::of(&digits);
                self.digits.push(digits);
                RawValue { kind: VALUE_BIG_INT, text, ..blank }
            }
            Value::Float(number) => RawValue { kind: VALUE_FLOAT, number: *number, ..blank },
            Value::Str(text) => RawValue { kind: VALUE_TEXT, text: Str::of(text.as_bytes()), ..blank },
            Value::Array(items) => RawValue { kind: VALUE_LIST, items: self.list(items), ..blank },
            Value::Object(entries) => RawValue { kind: VALUE_OBJECT, items: self.entries(entries), ..blank },
        }
    }

    pub fn list(&mut self, items: &[Value]) -> Slice<RawValue> {
        self.array(items.iter().map(|item| ("", item)))
    }

    fn entries(&mut self, entries: &[(Cow<str>, Value)]) -> Slice<RawValue> {
        self.array(entries.iter().map(|(key, item)| (key.as_ref(), item)))
    }

    fn array<'v, 'a: 'v>(&mut self, items: impl Iterator<Item = (&'v str, &'v Value<'a>)>) -> Slice<RawValue> {
        let array: Vec<RawValue> = items.map(|(key, item)| self.value(key, item)).collect();
        let view = Slice { ptr: array.as_ptr(), len: array.len() };
        if !array.is_empty() {
            self.arrays.push(array);
        }
        view
    }

    pub fn message(&mut self, message: &Message) -> RawMessage {
        RawMessage {
            role: message.role as u32,
            train: message.train.into(),
            content: Str::of(message.content.as_bytes()),
            reasoning: Str::of(message.reasoning.as_bytes()),
            tool_calls: self.list(&message.tool_calls),
            extra: self.entries(&message.extra),
        }
    }

    pub fn reject(reject: &Reject) -> RawReject {
        let [reason, message, help] = [&*reject.reason, &reject.message, &reject.help].map(Str::of);
        RawReject { verdict: reject.verdict as u32, reason, message, help }
    }
}

/// Reads views from the other side, with a function that turns bytes into text. `None` means malformed.
///
/// Each method is unsafe for the reason given at [`Slice::get`].
#[derive(Clone, Copy)]
pub struct Reader(pub fn(&[u8]) -> Option<&str>);

#[allow(clippy::missing_safety_doc)]
impl Reader {
    pub unsafe fn text<'a>(self, text: Str) -> Option<&'a str> {
        self.0(unsafe { text.get() })
    }

    pub unsafe fn value<'a>(self, raw: &RawValue) -> Option<Value<'a>> {
        Some(match raw.kind {
            VALUE_NULL => Value::Null,
            VALUE_BOOL => Value::Bool(raw.integer != 0),
            VALUE_INT => Value::Int(raw.integer),
            VALUE_BIG_INT => Value::parse(unsafe { raw.text.get() }, false).ok()?,
            VALUE_FLOAT => Value::Float(raw.number),
            VALUE_TEXT => Value::Str(unsafe { self.text(raw.text) }?.into()),
            VALUE_LIST => Value::Array(Arc::new(unsafe { self.list(raw.items) }?)),
            VALUE_OBJECT => object(unsafe { self.entries(raw.items) }?),
            _ => return None,
        })
    }

    pub unsafe fn list<'a>(self, items: Slice<RawValue>) -> Option<Vec<Value<'a>>> {
        unsafe { each(items, |item| self.value(item)) }
    }

    unsafe fn entries<'a>(self, items: Slice<RawValue>) -> Option<Vec<(Cow<'a, str>, Value<'a>)>> {
        unsafe { each(items, |item| Some((self.text(item.key)?.into(), self.value(item)?))) }
    }

    pub unsafe fn messages<'a>(self, messages: Slice<RawMessage>) -> Option<Vec<Message<'a>>> {
        unsafe {
            each(messages, |raw| {
                Some(Message {
                    role: *Role::ALL.get(raw.role as usize)?,
                    content: self.text(raw.content)?.into(),
                    reasoning: self.text(raw.reasoning)?.into(),
                    tool_calls: self.list(raw.tool_calls)?,
                    extra: self.entries(raw.extra)?,
                    train: raw.train != 0,
                })
            })
        }
    }

    pub unsafe fn reject(raw: &RawReject) -> Reject {
        let verdict = *[Verdict::Dropped, Verdict::Rejected].get(raw.verdict as usize).unwrap_or(&Verdict::Failed);
        let [reason, message, help] =
            [raw.reason, raw.message, raw.help].map(|text| String::from_utf8_lossy(unsafe { text.get() }).into_owned());
        Reject { verdict, reason: reason.into(), message, help }
    }
}

/// Collects with the length known, which an iterator of options would hide.
unsafe fn each<R, T>(items: Slice<R>, read: impl Fn(&R) -> Option<T>) -> Option<Vec<T>> {
    let items = unsafe { items.get() };
    let mut all = Vec::with_capacity(items.len());
    for item in items {
        all.push(read(item)?);
    }
    Some(all)
}
