//! Which values of a record have been read.
//!
//! A shape marks each value as it takes it. Whatever has no mark afterwards is unread, so a key that no shape knows
//! cannot slip by. Values are known by their addresses, which hold for as long as the record is borrowed.

use std::ops::Range;

use crate::processor::{Role, Value};

pub(super) type Address = usize;

pub(super) fn address(value: &Value) -> Address {
    std::ptr::from_ref(value).addr()
}

/// What a key stands on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Record,
    Message(Role),
    /// A part of the content of a message with this role.
    Part(Role),
    Exchange,
    Call,
    /// The record's own variables for the chat template.
    TemplateArguments,
}

#[derive(Clone, Copy)]
enum Mark {
    Read,
    /// A list or an object whose members have marks of their own.
    Entered(Place),
    Left(Place),
}

impl Mark {
    /// Of several marks on one value, the strongest counts.
    fn strength(self) -> u8 {
        match self {
            Mark::Left(_) => 0,
            Mark::Entered(Place::Call | Place::Message(_)) => 2,
            Mark::Entered(_) => 1,
            Mark::Read => 3,
        }
    }
}

/// A value that no shape has read. The chat template may still print it.
#[derive(Clone, Debug, PartialEq)]
pub struct Unread<'a> {
    /// As `fields` spells it: `messages.*.name`.
    pub path: String,
    pub place: Place,
    pub value: Value<'a>,
}

impl Unread<'_> {
    /// The last name of the path.
    pub fn key(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }
}

/// A stretch of a string that steps may change.
#[derive(Clone)]
pub(super) struct Prose {
    pub string: Address,
    pub range: Range<usize>,
    pub is_reply: bool,
}

/// A number that counts characters of a string, and must move when the string changes.
pub(super) struct Offset {
    pub number: Address,
    pub string: Address,
    /// The edge in the string that it stands for, in bytes.
    pub edge: usize,
    /// It names the character before the edge, not the one after.
    pub is_inclusive_end: bool,
}

#[derive(Default)]
pub struct Ledger {
    marks: Vec<(Address, Mark)>,
    /// What is unread in the JSON that a string spells.
    inside_strings: Vec<(Address, Unread<'static>)>,
    notes_prose: bool,
    pub(super) prose: Vec<Prose>,
    pub(super) offsets: Vec<Offset>,
    /// The user's turn was put together from fields of the record.
    pub is_question: bool,
}

impl Ledger {
    /// A ledger that also notes where the prose is, for [`Ledger::changes`].
    pub fn with_prose() -> Self {
        Self { notes_prose: true, ..Self::default() }
    }

    /// Forgets every mark.
    pub fn clear(&mut self) {
        *self = Self { notes_prose: self.notes_prose, ..Self::default() };
    }

    /// Marks a value with all that it holds.
    pub fn read(&mut self, value: &Value) {
        self.marks.push((address(value), Mark::Read));
    }

    /// Marks a list or an object whose members are marked one by one.
    pub fn enter(&mut self, value: &Value, place: Place) {
        self.marks.push((address(value), Mark::Entered(place)));
    }

    /// Says where an unread value stands, if that is not where its parent does.
    pub fn leave(&mut self, value: &Value, place: Place) {
        self.marks.push((address(value), Mark::Left(place)));
    }

    /// Marks a value as read, and every string in it as prose.
    pub fn read_prose(&mut self, value: &Value, role: Role) {
        self.read(value);
        self.note_prose(value, role);
    }

    pub fn note_prose(&mut self, value: &Value, role: Role) {
        if !self.notes_prose {
            return;
        }
        match value {
            Value::Str(text) => self.note_stretch(value, 0..text.len(), role),
            Value::Array(items) => items.iter().for_each(|item| self.note_prose(item, role)),
            Value::Object(entries) => entries.iter().for_each(|(_, item)| self.note_prose(item, role)),
            _ => {}
        }
    }

    pub fn note_stretch(&mut self, string: &Value, range: Range<usize>, role: Role) {
        if self.notes_prose {
            self.prose.push(Prose { string: address(string), range, is_reply: role == Role::Assistant });
        }
    }

    /// Notes that `number` counts the characters of `string` up to the byte `edge`.
    pub fn note_offset(&mut self, number: &Value, string: &Value, edge: usize, is_inclusive_end: bool) {
        if self.notes_prose {
            self.offsets.push(Offset { number: address(number), string: address(string), edge, is_inclusive_end });
        }
    }

    /// Takes the replies that were read last out of the prose.
    pub fn spare_last_replies(&mut self) {
        while self.prose.pop_if(|prose| prose.is_reply).is_some() {}
    }

    /// Marks a string as read, but for what `inner` has left unread of the JSON that it spells.
    pub fn read_json(&mut self, string: &Value, json: &Value<'static>, mut inner: Ledger) {
        self.read(string);
        for unread in inner.unread(json) {
            self.inside_strings.push((address(string), unread));
        }
    }

    /// The values of `record` that have no mark. Null, blank and empty ones hold nothing to lose, and are left out.
    pub fn unread<'a>(&mut self, record: &Value<'a>) -> Vec<Unread<'a>> {
        self.marks.sort_unstable_by_key(|(address, mark)| (*address, mark.strength()));
        self.inside_strings.sort_by_key(|(address, _)| *address);
        let mut found = Vec::new();
        let place = match self.mark_of(record) {
            Some(Mark::Read) => return found,
            Some(Mark::Entered(place)) => place,
            _ => Place::Record,
        };
        self.visit_members(record, place, &mut String::new(), &mut found);
        found
    }

    fn mark_of(&self, value: &Value) -> Option<Mark> {
        let after = self.marks.partition_point(|(marked, _)| *marked <= address(value));
        let (marked, mark) = self.marks.get(after.checked_sub(1)?)?;
        (*marked == address(value)).then_some(*mark)
    }

    fn visit_members<'a>(&self, parent: &Value<'a>, place: Place, path: &mut String, found: &mut Vec<Unread<'a>>) {
        match parent {
            Value::Array(items) => {
                for item in items.iter() {
                    self.visit("*", item, place, path, found);
                }
            }
            Value::Object(entries) => {
                for (key, value) in entries.iter() {
                    self.visit(key, value, place, path, found);
                }
            }
            _ => {}
        }
    }

    fn visit<'a>(&self, key: &str, value: &Value<'a>, place: Place, path: &mut String, found: &mut Vec<Unread<'a>>) {
        let mark = self.mark_of(value).unwrap_or(Mark::Left(place));
        if matches!(mark, Mark::Read) && self.inside_strings.is_empty() {
            return;
        }
        let parent_length = path.len();
        if parent_length > 0 {
            path.push('.');
        }
        path.push_str(key);
        match mark {
            Mark::Entered(place) => self.visit_members(value, place, path, found),
            Mark::Left(_) if holds_nothing(value) => {}
            Mark::Left(place) => {
                // An item of a list goes by the list's name.
                let path = path.trim_end_matches(".*").to_owned();
                found.push(Unread { path, place, value: value.clone() });
            }
            Mark::Read => {
                let first = self.inside_strings.partition_point(|(string, _)| *string < address(value));
                for (_, inner) in self.inside_strings[first..].iter().take_while(|(at, _)| *at == address(value)) {
                    found.push(Unread { path: format!("{path}.{}", inner.path), ..inner.clone() });
                }
            }
        }
        path.truncate(parent_length);
    }
}

fn holds_nothing(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Float(number) => number.is_nan(),
        Value::Str(text) => text.trim_start().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(entries) => entries.is_empty(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::{Record, field};

    #[test]
    fn what_has_no_mark_is_unread_under_its_path() {
        let record = Record::parse(r#"{"id": 7, "none": null, "turns": [{"text": "a", "who": "b"}], "read": [1]}"#);
        let record = record.unwrap();
        let Some(turns @ Value::Array(items)) = record.get("turns") else { panic!() };
        let mut ledger = Ledger::default();
        ledger.read(record.get("read").unwrap());
        ledger.enter(turns, Place::Record);
        ledger.enter(&items[0], Place::Exchange);
        ledger.read(field(&items[0], "text").unwrap());

        let unread = ledger.unread(&record.0);
        let found: Vec<(&str, Place)> = unread.iter().map(|unread| (&*unread.path, unread.place)).collect();
        assert_eq!(found, [("id", Place::Record), ("turns.*.who", Place::Exchange)]);
    }
}
