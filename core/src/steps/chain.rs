//! The steps of one input, in order.

use std::sync::Arc;

use crate::processor::{Record, Reject, Value, Verdict, object};
use crate::step::{AnyShape, Candidate, StepInstance, Subject, verdicts};

pub struct Made {
    pub instance: Box<dyn StepInstance>,
    /// How errors name it.
    pub label: String,
}

/// A record, and whether the steps so far have kept it.
pub struct OnItsWay<'a> {
    pub subject: Subject<'a>,
    pub verdict: Result<(), Reject>,
}

#[derive(Clone, Default)]
pub struct Chain(pub(super) Vec<Arc<Made>>);

impl Chain {
    pub fn then(mut self, later: &Chain) -> Self {
        self.0.extend_from_slice(&later.0);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The top-level fields that the steps read.
    pub fn fields(&self) -> Vec<String> {
        self.0.iter().flat_map(|step| step.instance.fields()).collect()
    }

    /// How many records to hand over at once.
    pub fn batch_size(&self) -> usize {
        self.0.iter().map(|step| step.instance.batch_size()).fold(1, usize::max)
    }

    pub fn apply(&self, records: &mut [&mut OnItsWay]) {
        for Made { instance, label } in self.0.iter().map(Arc::as_ref) {
            let mut left: Vec<_> = records.iter_mut().filter(|record| record.verdict.is_ok()).collect();
            for batch in left.chunks_mut(instance.batch_size().max(1)) {
                let mut candidates: Vec<&mut dyn Candidate> =
                    batch.iter_mut().map(|record| &mut record.subject as _).collect();
                let given = verdicts(&**instance, &mut candidates);
                for (record, verdict) in batch.iter_mut().zip(given) {
                    record.verdict = verdict.map_err(|reject| match reject.verdict {
                        Verdict::Failed => Reject { message: format!("{label}: {}", reject.message), ..reject },
                        _ => reject,
                    });
                }
            }
        }
    }

    /// A quotation from a record, without what a step would have hidden had the record come that far.
    pub fn conceal(&self, mut text: String) -> String {
        for step in self.0.iter().filter(|step| step.instance.conceals()) {
            let mut subject = Subject::new(Record(object([("text", Value::Str(text.into()))])), &AnyShape);
            let has_worked = verdicts(&*step.instance, &mut [&mut subject]) == [Ok(())];
            text = if has_worked { subject.text().into_owned() } else { String::new() };
        }
        text
    }
}
