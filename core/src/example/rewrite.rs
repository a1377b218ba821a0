//! Changes an example's prose where it stands in the record, so that the record keeps its layout.

use std::ops::Range;
use std::sync::Arc;

use super::ledger::{Address, Ledger, Offset, Prose, address};
use crate::processor::{Role, Value, as_text, field, json_text, parse_json};

/// Which texts of a record are rewritten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Prose,
    /// Every string and whole number but the record's `id`: tool calls and other fields too.
    Everything,
}

type Rewriter<'r> = &'r mut dyn FnMut(&str) -> Option<String>;

/// New values for a record. They do not borrow it, so they can be applied once its example is dropped.
#[derive(Default)]
pub struct Changes(Vec<Change>);

struct Change {
    /// The place of the value in each list or object on the way to it.
    steps: Vec<usize>,
    value: Value<'static>,
}

impl Ledger {
    /// Puts each stretch of prose through `change`, which returns nothing for text that stays as it is.
    pub fn changes(&mut self, record: &Value, reach: Reach, change: Rewriter) -> Changes {
        let mut new_values = Vec::new();
        self.prose.sort_by_key(|prose| (prose.string, prose.range.start));
        if reach == Reach::Everything {
            self.change_all_but_prose(record, change, &mut new_values);
        }
        // Both sides of a pair read the prompt.
        self.prose.dedup_by_key(|prose| (prose.string, prose.range.start));
        self.offsets.sort_by_key(|offset| (offset.string, offset.edge));

        visit(record, &mut Vec::new(), &mut |value, _| {
            if let Value::Str(text) = value {
                self.change_string(address(value), text, change, &mut new_values);
            }
        });
        let mut changes = Changes::default();
        if new_values.is_empty() {
            return changes;
        }
        new_values.sort_by_key(|(address, _)| *address);
        visit(record, &mut Vec::new(), &mut |value, steps| {
            if let Ok(found) = new_values.binary_search_by_key(&address(value), |(address, _)| *address) {
                let value = std::mem::replace(&mut new_values[found].1, Value::Null);
                changes.0.push(Change { steps: steps.to_vec(), value });
            }
        });
        changes
    }

    /// Also widens each stretch of prose to its whole string.
    fn change_all_but_prose(
        &mut self,
        record: &Value,
        change: Rewriter,
        new_values: &mut Vec<(Address, Value<'static>)>,
    ) {
        let (stretches, id) = (std::mem::take(&mut self.prose), field(record, "id").map(address));
        visit(record, &mut Vec::new(), &mut |value, _| {
            if !with_key(&stretches, address(value), |prose| prose.string).is_empty() {
                self.note_prose(value, Role::User);
            } else if Some(address(value)) != id {
                new_values.extend(changed_scalar(value, change).map(|changed| (address(value), changed)));
            }
        });
        self.prose.sort_by_key(|prose| prose.string);
    }

    fn change_string(
        &self,
        string: Address,
        text: &str,
        change: Rewriter,
        new_values: &mut Vec<(Address, Value<'static>)>,
    ) {
        let stretches = with_key(&self.prose, string, |prose| prose.string);
        let offsets = with_key(&self.offsets, string, |offset| offset.string);
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        for range in cut_at_offsets(text, stretches, offsets) {
            if let Some(changed) = change(&text[range.clone()]) {
                edits.push((range, changed));
            }
        }
        if edits.is_empty() {
            return;
        }
        // No edit spans an offset, so the text between two offsets can be built and counted by itself.
        let mut edits = edits.into_iter().peekable();
        let (mut new_text, mut copied, mut characters) = (String::new(), 0, 0);
        for offset in offsets.iter().map(Some).chain([None]) {
            let edge = offset.map_or(text.len(), |offset| offset.edge);
            let counted = new_text.len();
            while let Some((range, changed)) = edits.next_if(|(range, _)| range.end <= edge) {
                new_text.push_str(&text[copied..range.start]);
                new_text.push_str(&changed);
                copied = range.end;
            }
            new_text.push_str(&text[copied..edge]);
            copied = edge;
            if let Some(offset) = offset {
                characters += new_text[counted..].chars().count() as i64;
                new_values.push((offset.number, Value::Int(characters - i64::from(offset.is_inclusive_end))));
            }
        }
        new_values.push((string, Value::Str(new_text.into())));
    }
}

/// A string that spells JSON, as a call's arguments do, is changed value by value so that it stays JSON.
fn changed_scalar(value: &Value, change: Rewriter) -> Option<Value<'static>> {
    if !matches!(value, Value::Str(_) | Value::Int(_) | Value::BigInt(_)) {
        return None;
    }
    let text = as_text(value)?;
    let json = if text.trim_start().starts_with(['{', '[']) { parse_json(&text).ok() } else { None };
    let Some(json) = json else { return change(&text).map(|changed| Value::Str(changed.into())) };
    // In a list, no member is taken for a record's `id`.
    let mut list = Value::Array(Arc::new(vec![json]));
    let changes = Ledger::with_prose().changes(&list, Reach::Everything, change);
    if changes.0.is_empty() {
        return None;
    }
    changes.apply(&mut list);
    let spelled = json_text(&list);
    Some(Value::Str(spelled[1..spelled.len() - 1].to_owned().into()))
}

/// The items of a sorted list that have this key.
fn with_key<T>(sorted: &[T], wanted: Address, key: impl Fn(&T) -> Address) -> &[T] {
    &sorted[sorted.partition_point(|item| key(item) < wanted)..sorted.partition_point(|item| key(item) <= wanted)]
}

/// The white space at a cut is left out, so that a step does not trim it as if the text ended there.
fn cut_at_offsets(text: &str, stretches: &[Prose], offsets: &[Offset]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    for Prose { range, .. } in stretches {
        let mut start = range.start;
        for offset in offsets {
            if start < offset.edge && offset.edge < range.end {
                ranges.push(start..start + text[start..offset.edge].trim_end().len());
                start = range.end - text[offset.edge..range.end].trim_start().len();
            }
        }
        ranges.push(start..range.end);
    }
    ranges
}

fn visit(value: &Value, steps: &mut Vec<usize>, found: &mut impl FnMut(&Value, &[usize])) {
    let mut visit_member = |index: usize, member: &Value| {
        steps.push(index);
        visit(member, steps, found);
        steps.pop();
    };
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| visit_member(index, item)),
        Value::Object(entries) => entries.iter().enumerate().for_each(|(index, (_, item))| visit_member(index, item)),
        _ => found(value, steps),
    }
}

impl Changes {
    /// `record` must be the one that the changes were made for.
    pub fn apply(self, record: &mut Value) {
        for Change { steps, value } in self.0 {
            let mut place = &mut *record;
            for index in steps {
                place = match place {
                    Value::Array(items) => &mut Arc::make_mut(items)[index],
                    Value::Object(entries) => &mut Arc::make_mut(entries)[index].1,
                    other => other,
                };
            }
            *place = value;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::Record;

    #[test]
    fn offsets_follow_the_text_that_they_count() {
        let mut record = Record::parse(r#"{"text": "错了… 对了…", "last": 2, "first": 3, "kept": "…"}"#).unwrap();
        let (mut ledger, text) = (Ledger::with_prose(), record.get("text").unwrap());
        ledger.read_prose(text, Role::Assistant);
        ledger.note_offset(record.get("last").unwrap(), text, "错了…".len(), true);
        ledger.note_offset(record.get("first").unwrap(), text, "错了…".len(), false);
        ledger.changes(&record.0, Reach::Prose, &mut |text| Some(text.trim().replace('…', "..."))).apply(&mut record.0);
        assert_eq!(json_text(&record.0), r#"{"text": "错了... 对了...", "last": 4, "first": 5, "kept": "…"}"#);
    }
}
