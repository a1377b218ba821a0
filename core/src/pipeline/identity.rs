//! What dedup and splits know a record by.

use xxhash_rust::xxh3::Xxh3Default;

use super::host::prompt_hash;
use super::input::InputPipeline;
use crate::example::{Example, Ledger, Shape};
use crate::processor::names::{Topics, among};
use crate::processor::{Record, json_text};
use crate::select::{Signature, signature};
use crate::shapes::objection;

/// Equal for records that must share a split.
pub fn split_key(example: &Example) -> Option<u64> {
    match example {
        Example::Other(texts) if !texts.is_empty() => Some(prompt_hash(&texts.join("\n"))),
        _ => example.opening().map(prompt_hash),
    }
}

/// All that an example says: its prose and its tool calls.
pub fn everything_said(example: &Example) -> Vec<String> {
    let calls = example.messages().flat_map(|message| &message.tool_calls).map(json_text);
    example.texts().into_iter().map(String::from).chain(calls).collect()
}

pub fn near_signature(record: &Record, example: &Example) -> Signature {
    let (mut system, mut texts) = (Xxh3Default::new(), Vec::new());
    for message in example.messages() {
        if message.role.is_system() {
            system.update(message.content.trim().as_bytes());
        } else {
            texts.extend([message.content.to_string(), message.reasoning.to_string()]);
            texts.extend(message.tool_calls.iter().map(json_text));
        }
    }
    if example.conversation().is_none() {
        texts = everything_said(example);
    }
    // Records with no text at all are not copies of one another.
    if texts.is_empty() {
        texts.push(json_text(&record.0));
    }
    signature(texts.iter().map(String::as_str), system.digest())
}

/// Equal for records that are exact copies. It serves where their rows cannot: random choices make those differ, and so do
/// the ids and times that `text` passes on.
pub fn content_hash(pipeline: &InputPipeline, record: &Record) -> u128 {
    let mut hasher = Xxh3Default::new();
    let mut add = |text: &str| {
        hasher.update(&text.len().to_le_bytes());
        hasher.update(text.as_bytes());
    };
    let mut ledger = Ledger::default();
    let example = pipeline.recognise(record, &mut ledger).unwrap_or(Example::Other(Vec::new()));
    let is_visible = |name: &str| pipeline.own_fields.is_empty() || among(&pipeline.own_fields, name);
    if pipeline.takes == Shape::Raw || matches!(example, Example::Other(_)) {
        let counts =
            |name: &str| is_visible(name) && (pipeline.takes == Shape::Raw || !Topics::of(name).is_identifier());
        let mut counted = record.entries().iter().filter(|(name, _)| counts(name)).peekable();
        if counted.peek().is_none() {
            add(&json_text(&record.0));
        }
        for (name, value) in counted {
            add(name);
            add(&json_text(value));
        }
        return hasher.digest128();
    }
    match example.conversation() {
        Some(conversation) => add(&format!("{:?}{:?}", conversation.tools, conversation.template_args)),
        None => add(example.opening().unwrap_or_default()),
    }
    let taken_off = if let Example::Prompt(prompt) = &example { &prompt.last_replies[..] } else { &[] };
    for message in example.messages().chain(taken_off) {
        for text in [message.role_name(), &message.content, &message.reasoning] {
            add(text);
        }
        add(&format!("{:?}{:?}{}", message.tool_calls, message.weights, message.train));
    }
    for unread in ledger.unread(&record.0) {
        let top = unread.path.split('.').next().unwrap_or_default();
        // Beside a prompt alone, any field may be its answer.
        let is_an_answer = matches!(example, Example::Prompt(_)) && !Topics::of(unread.key()).is_metadata();
        let tells_apart = is_an_answer || objection(&unread, &example).is_some();
        let is_kept =
            if pipeline.takes.is_open() { is_visible(top) && tells_apart } else { among(&pipeline.kept_fields, top) };
        if is_kept {
            add(&unread.path);
            add(&json_text(&unread.value));
        }
    }
    hasher.digest128()
}
