use std::borrow::Cow;

use super::setup::GaugeId;
use crate::example::Reach;
use crate::processor::{Record, Value};

/// A record on its way through the steps.
pub trait Candidate {
    /// As the input's `fields` and the earlier steps have left it.
    fn record(&self) -> &Record<'_>;

    /// The record before the input's `fields`, if that is another.
    fn original(&self) -> Option<&Record<'_>>;

    /// The prose that would be trained on or prompted with: a document, or each message of a chat.
    fn texts(&self) -> Vec<Cow<'_, str>>;

    /// Puts each text through `change`, which returns nothing for one that stays as it is. Loss switches move along.
    fn rewrite(&mut self, reach: Reach, change: &mut dyn FnMut(&str) -> Option<String>);

    /// Gives a top-level field a value. Later steps, the processor and `output.keep` see it.
    fn set(&mut self, name: &str, value: Value<'static>);

    fn remove(&mut self, name: &str);

    /// Counts a score for the report.
    fn measure(&self, gauge: GaugeId, score: f64, passes: bool);

    /// Counts an event for the summary and the manifest.
    fn note(&self, event: &str);

    /// A field of the record or, failing that, of the original.
    fn get(&self, name: &str) -> Option<&Value<'_>> {
        self.record().get(name).or_else(|| self.original()?.get(name))
    }

    /// All the prose as one text, with a line break between messages.
    fn text(&self) -> Cow<'_, str> {
        let mut texts = self.texts();
        if texts.len() == 1 { texts.remove(0) } else { texts.join("\n").into() }
    }
}
