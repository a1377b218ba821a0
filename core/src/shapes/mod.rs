//! Recognises the layouts that data comes in, record by record.
//!
//! [`recognise`] gives an [`Example`], and marks in a [`Ledger`] each value that went into it. [`objection`] then says
//! whether a value that was left may change what is trained.

mod content;
mod fields;
mod members;
mod messages;
mod objections;
mod other;
mod pairs;
mod prompts;
mod question;
mod stray_switches;
mod switches;
mod tools;
mod transcript;

use std::borrow::Cow;

pub use fields::{
    DOCUMENTS, LISTS, MEDIA, PASSAGES, SOURCES, TAGS, TARGETS, TOOLS, WORDS, fields, may_be_read, may_hold_list,
    may_hold_messages, overruled,
};
pub use messages::{ROLE_KEYS, is_message};
pub use objections::{null_line, objection, unread_prose};
pub use other::other;
pub use pairs::{trainer_answer, trainer_prompt};
pub use prompts::BEGUN_REPLY;
pub use stray_switches::FALSE_LABEL;
pub use switches::{Scalar, check_is_trained_whole, may_be_switch, names as switch_names, spelled_scalar};

pub use crate::example::Pair;
use crate::example::{Example, Ledger, Shape};
use crate::processor::{Conversation, Message, Record, Reject, Role, Value, as_text, not_text};
use fields::{ANSWERS, Fields, QUESTIONS, REJECTED};

/// Note this on a record whose tools or tool calls a column of messages cannot hold, so that the run points to `query`.
pub const TOOLS_OUTSIDE_MESSAGES: &str = "tools_outside_messages";
/// Noted on a prompt that has more than roles and contents, such as its own template variables or a begun reply.
pub const BEYOND_MESSAGES: &str = "prompt_beyond_messages";
/// Note this on a pair whose answer has switched-off text, which only a target with labels can leave untrained.
pub const PARTLY_TRAINED_ANSWER: &str = "partly_trained_answer";

/// Among a processor's fields, it says that a conversation which is too long must keep its last round.
pub const LAST_ROUND: &str = "(last round)";

/// The example of a record, in the shape that is asked for. `kept` names the fields that are read beside it.
pub fn recognise<'a>(
    record: &'a Record<'a>,
    shape: Shape,
    kept: &[String],
    ledger: &mut Ledger,
) -> Result<Example<'a>, Reject> {
    let fields = Fields::of(record, ledger);
    match shape {
        Shape::Document => document(&fields, ledger).map(Example::Document),
        Shape::Conversation => prompts::conversation(&fields, ledger).map(Example::Conversation),
        Shape::Pair => pairs::pair(&fields, ledger).map(Example::Pair),
        Shape::Prompt => prompts::prompt(&fields, kept, ledger).map(Example::Prompt),
        Shape::Raw | Shape::Any => guess(&fields.only(kept), ledger),
    }
}

/// Tries the richest shape first, since a pair also has a prompt, and Alpaca's records also have a `text`.
fn guess<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Result<Example<'a>, Reject> {
    let has = |names| fields.first_of(names).is_some();
    let is_transcript = matches!(fields.get("text"), Some(Value::Str(text)) if transcript::is_transcript(text));
    let has_messages = fields.messages().is_some() || matches!(fields.record.0, Value::Array(_)) || is_transcript;
    let has_two_answers =
        matches!(fields.first_of(ANSWERS), Some((_, Value::Array(replies))) if pairs::are_two_texts(replies));
    if has(REJECTED) && pairs::may_be_pair(fields) || has(QUESTIONS) && has_two_answers {
        return pairs::pair(fields, ledger).map(Example::Pair);
    }
    if has_messages || has(QUESTIONS) && has(ANSWERS) || has(&["history"]) && !has(QUESTIONS) && !has(DOCUMENTS) {
        return prompts::conversation(fields, ledger).map(Example::Conversation);
    }
    if let (Some((_, words @ Value::Array(items))), true) = (fields.first_of(WORDS), has(TAGS)) {
        ledger.read_prose(words, Role::User);
        return Ok(Example::Document(items.iter().filter_map(as_text).collect::<Vec<_>>().join(" ").into()));
    }
    if let (Some((_, source @ Value::Str(asked))), Some((_, target @ Value::Str(answered))), false) =
        (fields.first_of(&["source", "src"]), fields.first_of(&["target", "tgt"]), has(DOCUMENTS))
    {
        ledger.read_prose(source, Role::User);
        ledger.read_prose(target, Role::Assistant);
        let messages = vec![Message::new(Role::User, &**asked), Message::new(Role::Assistant, &**answered)];
        return Ok(Example::Conversation(Conversation { messages, ..Conversation::default() }));
    }
    if has(DOCUMENTS) {
        return document(fields, ledger).map(Example::Document);
    }
    // A passage alone is no prompt.
    if has(&["instruction", "prompt", "question", "problem", "query"]) {
        return prompts::prompt(fields, &[], ledger).map(Example::Prompt);
    }
    Err(fields.record.lacks(&["text"]))
}

fn document<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Result<Cow<'a, str>, Reject> {
    let (name, value) = fields.first_of(DOCUMENTS).ok_or_else(|| fields.record.lacks(&["text"]))?;
    ledger.read_prose(value, Role::User);
    as_text(value).ok_or_else(|| not_text(name, value))
}

/// The whole conversation in a record, with its reply.
pub fn conversation<'a>(record: &'a Record<'a>) -> Result<Conversation<'a>, Reject> {
    let ledger = &mut Ledger::default();
    prompts::conversation(&Fields::of(record, ledger), ledger)
}

/// The conversation in a record, leaving out a reply that stands in a field of its own.
pub fn prompt<'a>(record: &'a Record<'a>) -> Result<Conversation<'a>, Reject> {
    let ledger = &mut Ledger::default();
    let mut prompt = prompts::prompt(&Fields::of(record, ledger), &[], ledger)?;
    prompt.conversation.messages.append(&mut prompt.last_replies);
    Ok(prompt.conversation)
}

pub fn pair<'a>(record: &'a Record<'a>) -> Result<Pair<'a>, Reject> {
    let ledger = &mut Ledger::default();
    pairs::pair(&Fields::of(record, ledger), ledger)
}

/// Reads one message, or a list of messages, `[question, answer]` pairs or `{user, bot}` exchanges.
pub fn messages<'a>(value: &'a Value<'a>) -> Result<Vec<Message<'a>>, Reject> {
    messages::parse(value, &[], &mut Ledger::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The guessed shape's texts, and the paths that are left.
    fn guessed(json: &str) -> (String, Vec<String>) {
        let (record, mut ledger) = (Record::parse(json).unwrap(), Ledger::default());
        let example = recognise(&record, Shape::Any, &[], &mut ledger).unwrap();
        (example.texts().join("|"), ledger.unread(&record.0).into_iter().map(|unread| unread.path).collect())
    }

    #[test]
    fn the_richest_shape_is_guessed() {
        assert_eq!(
            guessed(r#"{"instruction": "i", "output": "o", "text": "i o"}"#),
            ("i|o".into(), vec!["text".into()])
        );
        assert_eq!(guessed(r#"{"prompt": "p", "chosen": "c", "rejected": "r"}"#), ("p|c|r".into(), vec![]));
        assert_eq!(guessed(r#"{"prompt": "p", "text": "t"}"#), ("t".into(), vec!["prompt".into()]));
        assert_eq!(guessed(r#"{"prompt": "p", "tests": "t"}"#), ("p".into(), vec!["tests".into()]));
    }

    #[test]
    fn keys_inside_json_text_are_accounted_for() {
        let call = r#"{"from": "function_call", "value": "{\"name\": \"f\", \"args\": {}, \"retries\": 2}"}"#;
        let (_, unread) = guessed(&format!(r#"{{"conversations": [{{"from": "human", "value": "q"}}, {call}]}}"#));
        assert_eq!(unread, ["conversations.*.value.retries"]);
    }
}
