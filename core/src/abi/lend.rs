//! Rust values to C views and back. Text is pointed at, not copied.

use std::borrow::Cow;
use std::sync::Arc;

use super::*;
use crate::processor::{Conversation, Message, Part, Reject, Role, Value, Verdict, Weight, object};

/// Owns the arrays that lent views point into. A view holds while both the lender and its source live.
#[derive(Default)]
pub struct Lender {
    arrays: Vec<Vec<RawValue>>,
    digits: Vec<String>,
    messages: Vec<RawMessage>,
    details: Vec<RawDetails>,
    weights: Vec<Vec<RawWeight>>,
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

    /// One lender lends one conversation.
    pub fn conversation(&mut self, conversation: &Conversation) -> RawConversation {
        for message in &conversation.messages {
            let raw = RawMessage {
                role: message.role as u32,
                train: message.train.into(),
                content: Str::of(message.content.as_bytes()),
                reasoning: Str::of(message.reasoning.as_bytes()),
                tool_calls: self.list(&message.tool_calls),
                extra: self.entries(&message.extra),
            };
            self.messages.push(raw);
        }
        if conversation.messages.iter().any(|message| message.role == Role::Other || !message.weights.is_empty()) {
            for message in &conversation.messages {
                let weights: Vec<RawWeight> = message.weights.iter().map(raw_weight).collect();
                self.details.push(RawDetails {
                    other_role: Str::of(message.other_role.as_bytes()),
                    weights: Slice::of(&weights),
                });
                self.weights.push(weights);
            }
        }
        RawConversation {
            tools: self.list(&conversation.tools),
            template_args: self.entries(&conversation.template_args),
            messages: Slice::of(&self.messages),
            details: Slice::of(&self.details),
        }
    }

    pub fn reject(reject: &Reject) -> RawReject {
        let [reason, message, help] = [&*reject.reason, &reject.message, &reject.help].map(Str::of);
        RawReject { verdict: reject.verdict as u32, reason, message, help }
    }
}

fn raw_weight(weight: &Weight) -> RawWeight {
    let (part, range) = match &weight.part {
        Part::Whole => (PART_WHOLE, 0..0),
        Part::Content(range) => (PART_CONTENT, range.clone()),
        Part::Reasoning(range) => (PART_REASONING, range.clone()),
        Part::Call(index) => (PART_CALL, *index..*index),
    };
    RawWeight { part, weight: weight.weight, start: range.start, end: range.end }
}

fn weight(raw: &RawWeight) -> Option<Weight> {
    let part = match raw.part {
        PART_WHOLE => Part::Whole,
        PART_CONTENT => Part::Content(raw.start..raw.end),
        PART_REASONING => Part::Reasoning(raw.start..raw.end),
        PART_CALL => Part::Call(raw.start),
        _ => return None,
    };
    Some(Weight { part, weight: raw.weight })
}

/// Reads views from the other side, with a function that turns bytes into text. `None` means malformed.
#[derive(Clone, Copy)]
pub struct Reader(pub fn(&[u8]) -> Option<&str>);

impl Reader {
    /// # Safety
    /// As for [`Slice::get`].
    pub unsafe fn text<'a>(self, text: Str) -> Option<&'a str> {
        // SAFETY: the caller's promise.
        self.0(unsafe { text.get() })
    }

    /// # Safety
    /// As for [`Slice::get`], of every view that can be reached from `raw`.
    pub unsafe fn value<'a>(self, raw: &RawValue) -> Option<Value<'a>> {
        // SAFETY: the caller's promise covers the views inside.
        unsafe {
            Some(match raw.kind {
                VALUE_NULL => Value::Null,
                VALUE_BOOL => Value::Bool(raw.integer != 0),
                VALUE_INT => Value::Int(raw.integer),
                VALUE_BIG_INT => Value::parse(raw.text.get(), false).ok()?,
                VALUE_FLOAT => Value::Float(raw.number),
                VALUE_TEXT => Value::Str(self.text(raw.text)?.into()),
                VALUE_LIST => Value::Array(Arc::new(self.list(raw.items)?)),
                VALUE_OBJECT => object(self.entries(raw.items)?),
                _ => return None,
            })
        }
    }

    unsafe fn list<'a>(self, items: Slice<RawValue>) -> Option<Vec<Value<'a>>> {
        // SAFETY: the caller's promise covers the views inside.
        unsafe { each(items.get(), |item| self.value(item)) }
    }

    unsafe fn entries<'a>(self, items: Slice<RawValue>) -> Option<Vec<(Cow<'a, str>, Value<'a>)>> {
        // SAFETY: the caller's promise covers the views inside.
        unsafe { each(items.get(), |item| Some((self.text(item.key)?.into(), self.value(item)?))) }
    }

    /// # Safety
    /// As for [`Reader::value`].
    pub unsafe fn conversation<'a>(self, raw: &RawConversation, flags: u32) -> Option<Conversation<'a>> {
        // SAFETY: the caller's promise covers the views inside.
        unsafe {
            let mut messages = each(raw.messages.get(), |raw| {
                Some(Message {
                    reasoning: self.text(raw.reasoning)?.into(),
                    tool_calls: self.list(raw.tool_calls)?,
                    extra: self.entries(raw.extra)?,
                    train: raw.train != 0,
                    ..Message::new(*Role::ALL.get(raw.role as usize)?, self.text(raw.content)?)
                })
            })?;
            for (message, details) in messages.iter_mut().zip(raw.details.get()) {
                message.other_role = self.text(details.other_role)?.into();
                message.weights = each(details.weights.get(), weight)?;
            }
            Some(Conversation {
                messages,
                tools: self.list(raw.tools)?,
                template_args: self.entries(raw.template_args)?,
                plain: flags & CHAT_PLAIN != 0,
                continues_reply: flags & CHAT_CONTINUE != 0,
            })
        }
    }

    /// # Safety
    /// As for [`Reader::value`].
    pub unsafe fn reject(raw: &RawReject) -> Reject {
        let verdict = *[Verdict::Dropped, Verdict::Rejected].get(raw.verdict as usize).unwrap_or(&Verdict::Failed);
        // SAFETY: the caller's promise covers the views inside.
        let copy = |text: Str| String::from_utf8_lossy(unsafe { text.get() }).into_owned();
        Reject { verdict, reason: copy(raw.reason).into(), message: copy(raw.message), help: copy(raw.help) }
    }
}

/// Collects with the length known, which an iterator of options would hide.
fn each<R, T>(items: &[R], read: impl Fn(&R) -> Option<T>) -> Option<Vec<T>> {
    let mut all = Vec::with_capacity(items.len());
    for item in items {
        all.push(read(item)?);
    }
    Some(all)
}
