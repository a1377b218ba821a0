//! The [`Candidate`] that holds a record itself: the engine's, and that of unit tests.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use super::candidate::Candidate;
use super::setup::GaugeId;
use crate::example::{Example, Ledger, Reach, Shape};
use crate::processor::names::among;
use crate::processor::{Record, Value, object, same_name, set_member};
use crate::shapes;

/// Finds a record's prose, whatever is wrong with the record: a step may be there to drop the malformed ones.
pub trait ProseFinder {
    fn example<'r>(&self, record: &'r Record<'r>, ledger: &mut Ledger) -> Example<'r>;
}

/// Guesses the shape.
pub struct AnyShape;

impl ProseFinder for AnyShape {
    fn example<'r>(&self, record: &'r Record<'r>, ledger: &mut Ledger) -> Example<'r> {
        shapes::recognise(record, Shape::Any, &[], ledger).unwrap_or_else(|_| {
            ledger.clear();
            shapes::other(record, &[], ledger)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Measure {
    pub gauge: GaugeId,
    pub score: f64,
    pub passes: bool,
}

pub struct Subject<'a> {
    finder: &'a dyn ProseFinder,
    pub record: Record<'a>,
    pub original: Option<Record<'a>>,
    /// A record in the trainer's own layout, of which `record` is the part that is read.
    pub whole: Option<Record<'a>>,
    /// The fields that steps have set to say something about the example.
    pub remarks: Vec<String>,
    /// A step has set or removed a field that the example may be made of.
    pub is_reshaped: bool,
    pub notes: RefCell<Vec<String>>,
    pub measures: RefCell<Vec<Measure>>,
}

impl<'a> Subject<'a> {
    pub fn new(record: Record<'a>, finder: &'a dyn ProseFinder) -> Self {
        Self {
            finder,
            record,
            original: None,
            whole: None,
            remarks: Vec::new(),
            is_reshaped: false,
            notes: RefCell::default(),
            measures: RefCell::default(),
        }
    }
}

fn rewrite(
    record: &mut Record,
    finder: &dyn ProseFinder,
    reach: Reach,
    change: &mut dyn FnMut(&str) -> Option<String>,
) {
    let mut ledger = Ledger::with_prose();
    finder.example(record, &mut ledger);
    ledger.changes(&record.0, reach, change).apply(&mut record.0);
}

fn remove(record: &mut Record, name: &str) {
    if let Value::Object(entries) = &mut record.0 {
        Arc::make_mut(entries).retain(|(key, _)| !same_name(key, name));
    }
}

impl Candidate for Subject<'_> {
    fn record(&self) -> &Record<'_> {
        &self.record
    }

    fn original(&self) -> Option<&Record<'_>> {
        self.original.as_ref()
    }

    fn texts(&self) -> Vec<Cow<'_, str>> {
        self.finder.example(&self.record, &mut Ledger::default()).into_texts()
    }

    fn rewrite(&mut self, reach: Reach, change: &mut dyn FnMut(&str) -> Option<String>) {
        rewrite(&mut self.record, self.finder, reach, change);
        if reach == Reach::Everything {
            // Their fields can be written out too.
            for other in self.original.iter_mut().chain(&mut self.whole) {
                rewrite(other, &AnyShape, reach, change);
            }
        }
    }

    fn set(&mut self, name: &str, value: Value<'static>) {
        if matches!(value, Value::Array(_) | Value::Object(_)) || shapes::may_be_read(name) {
            self.is_reshaped = true;
        } else if !among(&self.remarks, name) {
            self.remarks.push(name.to_owned());
        }
        // A bare list of messages has no place for a field.
        if let list @ Value::Array(_) = &self.record.0 {
            self.record.0 = object([("messages", list.clone())]);
        }
        if let Value::Object(entries) = &mut self.record.0 {
            set_member(Arc::make_mut(entries), name.to_owned(), value);
        }
    }

    fn remove(&mut self, name: &str) {
        self.is_reshaped = true;
        remove(&mut self.record, name);
        if let Some(whole) = &mut self.whole {
            remove(whole, name);
        }
    }

    fn measure(&self, gauge: GaugeId, score: f64, passes: bool) {
        self.measures.borrow_mut().push(Measure { gauge, score, passes });
    }

    fn note(&self, event: &str) {
        self.notes.borrow_mut().push(event.to_owned());
    }
}
