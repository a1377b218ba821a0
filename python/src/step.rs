//! A Python function as a step.

use std::borrow::Cow;

use recipe_core::prelude::*;
use recipe_core::processor::{ALL_FIELDS, parse_json};
use recipe_core::step::StepInstance;

use crate::line::{Remote, Reply, garbled, nothing_to_lend};

/// Enough to make a round trip cheap, and few enough for a slow function to reach every core.
const RECORDS_SENT_TOGETHER: usize = 16;

pub struct PythonStep {
    pub remote: Remote,
    /// What its drops are counted as.
    pub name: String,
    pub batch_size: Option<usize>,
}

/// A bare list of messages becomes a dict too.
pub fn as_dict<'r>(record: &'r Record<'r>) -> Cow<'r, Value<'r>> {
    match &record.0 {
        list @ Value::Array(_) => Cow::Owned(object([("messages", list.clone())])),
        other => Cow::Borrowed(other),
    }
}

/// Changes only the fields that differ, so that the engine can tell a remark from a new example.
fn replace(candidate: &mut dyn Candidate, new: &Record<'static>) {
    let is_gone = |name: &str| new.entries().iter().all(|(kept, _)| kept != name);
    let names = candidate.record().entries().iter().map(|(name, _)| name.to_string());
    for name in names.filter(|name| is_gone(name)).collect::<Vec<_>>() {
        candidate.remove(&name);
    }
    for (name, value) in new.entries() {
        if !candidate.record().entries().iter().any(|(old_name, old)| old_name == name && old == value) {
            candidate.set(name, value.clone());
        }
    }
}

impl PythonStep {
    fn follow(&self, reply: Reply, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        match parse_json(self.remote.lines.outcome(reply)?).map_err(garbled)? {
            Value::Bool(true) => {}
            Value::Bool(false) => return Err(Reject::dropped(self.name.clone())),
            record => replace(candidate, &Record(record)),
        }
        Ok(())
    }

    fn verdicts(&self, candidates: &mut [&mut dyn Candidate]) -> Result<Vec<Result<(), Reject>>, Reject> {
        let records: Vec<String> = candidates.iter().map(|candidate| json_text(&as_dict(candidate.record()))).collect();
        let answer = self.remote.call("step", &records.join(","), &mut nothing_to_lend)?;
        let replies: Vec<Reply> = serde_json::from_str(&answer).map_err(garbled)?;
        Ok(replies.into_iter().zip(candidates).map(|(reply, candidate)| self.follow(reply, *candidate)).collect())
    }
}

impl StepInstance for PythonStep {
    fn fields(&self) -> Vec<String> {
        vec![ALL_FIELDS.to_owned()]
    }

    fn batch_size(&self) -> usize {
        self.batch_size.unwrap_or(RECORDS_SENT_TOGETHER)
    }

    fn conceals(&self) -> bool {
        false
    }

    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
        self.verdicts(candidates).unwrap_or_else(|mut reject| {
            if reject.verdict == Verdict::Failed && candidates.len() > 1 {
                reject.message =
                    format!("in the batch of {} records that starts here: {}", candidates.len(), reject.message);
            }
            vec![Err(reject); candidates.len()]
        })
    }
}
