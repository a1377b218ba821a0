//! Tells from a record how its replies are scored, as the options that make pairs of them.

use recipe_core::processor::names::{Topic, Topics, among};
use recipe_core::processor::{Record, Value, as_text, field};
use serde_json::json;

const TEXTS: &[&str] = &["response", "answer", "completion", "output", "text", "content"];
const RANKS: &[&str] = &["rank", "ranks", "ranking", "rankings"];
/// The first that a reply has is its score.
const SCORES: &[&str] = &["overall_score", "score", "reward", "rating"];
const LISTS_OF_REPLIES: &[&str] =
    &["responses", "completions", "answers", "outputs", "generations", "replies", "output"];

pub fn only_one<T>(mut candidates: impl Iterator<Item = T>) -> Option<T> {
    candidates.next().filter(|_| candidates.next().is_none())
}

fn is_number(value: &Value) -> bool {
    as_text(value).is_some_and(|text| text.parse::<f64>().is_ok())
}

/// As UltraFeedback and Nectar have them.
fn list_of_objects(record: &Record) -> Option<serde_json::Value> {
    record.entries().iter().find_map(|(name, value)| {
        let Value::Array(items) = value else { return None };
        let first = items.first().filter(|first| field(first, "role").is_none())?;
        let text = TEXTS.iter().find(|key| matches!(field(first, key), Some(Value::Str(_))))?;
        let key = SCORES.iter().chain(RANKS).find(|key| field(first, key).is_some_and(is_number))?;
        Some(json!({"from": name, "text": text, if RANKS.contains(key) { "rank" } else { "score" }: key}))
    })
}

fn parallel_lists(record: &Record) -> Option<serde_json::Value> {
    let (from, Value::Array(replies)) = record.first_of(LISTS_OF_REPLIES)? else { return None };
    let is_measure = |name: &str| among(RANKS, name) || Topics::of(name).has(Topic::Score);
    let has_number_for_each = |value: &Value| matches!(value, Value::Array(items) if items.len() == replies.len() && items.iter().all(is_number));
    let measures = record.entries().iter().filter(|(name, value)| is_measure(name) && has_number_for_each(value));
    let (name, _) = only_one(measures)?;
    Some(json!({"from": from, if among(RANKS, name) { "rank" } else { "score" }: name}))
}

/// As PKU-SafeRLHF has them.
fn two_with_index(record: &Record) -> Option<serde_json::Value> {
    let (from, better) = (["response_0", "response_1"], "better_response_id");
    from.iter().chain([&better]).all(|name| record.get(name).is_some()).then(|| json!({"from": from, "better": better}))
}

/// The options of `dpo`, unless the record has a pair already.
pub fn ranking(record: &Record) -> Option<serde_json::Value> {
    if record.get("chosen").is_some() {
        return None;
    }
    list_of_objects(record).or_else(|| parallel_lists(record)).or_else(|| two_with_index(record))
}

/// Whether a record has the steps of a solution, and a label for each.
pub fn has_labelled_steps(record: &Record) -> bool {
    match (record.first_of(&["completions", "steps"]), record.get("labels")) {
        (Some((_, Value::Array(steps))), Some(Value::Array(labels))) => steps.len() == labels.len(),
        _ => false,
    }
}
