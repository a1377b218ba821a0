//! Puts a record's fields together as a conversation. No field that belongs to the prompt is passed over.

use std::borrow::Cow;

use super::messages::{parse, transcript};
use super::{ANSWERS, CHOICES, LETTERS, LISTS, MEDIA, QUESTIONS, SYSTEMS, TOOLS, tools};
use crate::processor::{Conversation, Message, Record, Reject, Role, Value, as_text};

/// The whole conversation in a record, with its reply.
pub fn conversation<'a>(record: &'a Record<'a>) -> Result<Conversation<'a>, Reject> {
    let unrecognised = || record.lacks(&["prompt", "response"]);
    let mut found = find(record)?.ok_or_else(unrecognised)?;
    if found.conversation.messages.last().is_some_and(Message::is_reply) && !found.is_prompt {
        return Ok(found.conversation);
    }
    match record.first_of(ANSWERS) {
        Some((name, answer)) => {
            let mut reply = reply(name, answer, &mut found)?;
            if let Some(reasoning) = record.get("reasoning_content").and_then(as_text)
                && let Some(last) = reply.last_mut()
            {
                last.reasoning = reasoning;
            }
            if found.is_prompt {
                found.conversation.train_from(found.conversation.messages.len());
            }
            found.conversation.messages.extend(reply);
        }
        None if found.is_question => return Err(unrecognised()),
        None => {}
    }
    Ok(found.conversation)
}

/// The conversation in a record, leaving out a reply that stands in a field of its own.
pub fn prompt<'a>(record: &'a Record<'a>) -> Result<Conversation<'a>, Reject> {
    Ok(find(record)?.ok_or_else(|| record.lacks(&["prompt"]))?.conversation)
}

#[derive(Clone)]
pub(super) struct Found<'a> {
    pub conversation: Conversation<'a>,
    /// It ends in a question made of text fields.
    is_question: bool,
    /// It came from `prompt`, so the replies in it are context.
    is_prompt: bool,
    is_transcript: bool,
}

pub(super) fn reply<'a>(name: &str, answer: &'a Value<'a>, to: &mut Found) -> Result<Vec<Message<'a>>, Reject> {
    match (answer, as_text(answer)) {
        // The space after `Assistant:` belongs to the transcript.
        (Value::Str(text), _) if to.is_transcript => Ok(vec![Message::new(Role::Assistant, text.trim())]),
        (_, Some(text)) => Ok(vec![Message::new(Role::Assistant, text)]),
        (Value::Array(items), _) if items.iter().any(|item| as_text(item).is_some()) => {
            Err(Reject::malformed("wrong_type", format!("`{name}` holds a list of {} answers", items.len()))
                .help(format!("pick one with `fields: {{{name}: {name}.0}}`; for [chosen, rejected], use dpo or rm")))
        }
        _ => {
            to.conversation.plain = false;
            parse(answer)
        }
    }
}

pub(super) fn find<'a>(record: &'a Record<'a>) -> Result<Option<Found<'a>>, Reject> {
    let found = |conversation| Found { conversation, is_question: false, is_prompt: false, is_transcript: false };
    if let Value::Array(items) = &record.0 {
        let is_list = items.iter().all(|item| matches!(item, Value::Object(_)));
        return is_list.then(|| Ok(found(around(record, parse(&record.0)?, "")?))).transpose();
    }
    if let Some((name, list)) = record.first_of(LISTS) {
        return Ok(Some(found(around(record, parse(list)?, name)?)));
    }
    for name in ["prompt", "instruction", "question", "query", "input", "text"] {
        let (messages, is_transcript) = match record.get(name) {
            Some(list @ Value::Array(_)) if name != "text" => (parse(list)?, false),
            Some(Value::Str(text)) if matches!(name, "prompt" | "text") => match transcript(text) {
                Some(messages) => (messages, true),
                None => continue,
            },
            _ => continue,
        };
        let conversation = around(record, messages, name)?;
        let is_prompt = name != "text" && record.first_of(ANSWERS).is_some();
        return Ok(Some(Found { is_prompt, is_transcript, ..found(conversation) }));
    }
    let parts = question_parts(record, "")?;
    if parts.is_empty() && record.first_of(QUESTIONS).is_none() {
        let conversation = frame(record, Vec::new())?;
        return Ok(conversation.messages.iter().any(|message| message.role == Role::User).then(|| found(conversation)));
    }
    let question = parts.into_iter().map(|(_, text)| text).reduce(|all, next| format!("{all}\n{next}").into());
    let mut conversation = frame(record, vec![Message::new(Role::User, question.unwrap_or_default())])?;
    conversation.plain = conversation.messages.len() == 1 && conversation.tools.is_empty();
    Ok(Some(Found { is_question: true, ..found(conversation) }))
}

/// The texts that belong in the user's turn, each with the field that it came from.
fn question_parts<'a>(record: &'a Record<'a>, except: &str) -> Result<Vec<(&'static str, Cow<'a, str>)>, Reject> {
    let mut parts: Vec<(&str, Cow<str>)> = Vec::new();
    for name in QUESTIONS.iter().filter(|name| **name != except && record.get(name).is_some()) {
        let text = record.text(name)?;
        if !text.trim_start().is_empty() && parts.iter().all(|(_, earlier)| *earlier != text) {
            parts.push((name, text));
        }
    }
    let lettered = record.get("A").is_some() && record.get("B").is_some();
    for letter in LETTERS.iter().filter(|letter| lettered && record.get(letter).is_some()) {
        let text = record.text(letter)?;
        parts.extend((!text.is_empty()).then(|| (*letter, format!("{letter}. {text}").into())));
    }
    if let Some((name, choices)) = record.first_of(CHOICES) {
        let texts = match choices {
            Value::Array(items) if items.len() <= 26 => ('A'..='Z')
                .zip(items.iter())
                .map(|(letter, item)| Some(format!("{letter}. {}", as_text(item)?).into()))
                .collect(),
            Value::Object(entries) => {
                entries.iter().map(|(letter, item)| Some(format!("{letter}. {}", as_text(item)?).into())).collect()
            }
            other => as_text(other).map(|text| Vec::from_iter((!text.is_empty()).then_some(text))),
        };
        parts.extend(texts.ok_or_else(|| unused(name))?.into_iter().map(|text| (name, text)));
    }
    Ok(parts)
}

fn unused(name: &str) -> Reject {
    Reject::malformed("unused_field", format!("the field `{name}` belongs to the prompt, but its place is not clear"))
        .help(format!(
            "build the prompt with a Jinja string under `fields:`, and leave it out with `{name}: null` there"
        ))
}

/// A list of messages that is the whole conversation: other prompt fields may only repeat what it says.
pub(super) fn around<'a>(
    record: &'a Record<'a>,
    messages: Vec<Message<'a>>,
    from: &str,
) -> Result<Conversation<'a>, Reject> {
    if record.entries().len() <= 1 {
        return Ok(Conversation { messages, ..Conversation::default() });
    }
    let is_said = |text: &str| messages.iter().any(|message| message.content.contains(text.trim()));
    let except = match record.get("prompt") {
        Some(list @ Value::Array(_)) if parse(list)?.iter().all(|message| is_said(&message.content)) => "prompt",
        Some(Value::Str(text))
            if transcript(text).is_some_and(|turns| turns.iter().all(|turn| is_said(&turn.content))) =>
        {
            "prompt"
        }
        _ => from,
    };
    for (name, text) in question_parts(record, except)? {
        let option = text.split_once(". ").filter(|_| !QUESTIONS.contains(&name));
        if !is_said(option.map_or(&text, |(_, option)| option)) {
            return Err(unused(name));
        }
    }
    frame(record, messages)
}

/// Adds the record's system prompt, history and tools.
fn frame<'a>(record: &'a Record<'a>, mut messages: Vec<Message<'a>>) -> Result<Conversation<'a>, Reject> {
    let is_empty = |value: &Value| match value {
        Value::Array(items) => items.is_empty(),
        other => matches!(other, Value::Str(text) if text.trim().is_empty()),
    };
    let given = |names: &[&'static str]| {
        names.iter().find_map(|name| Some((*name, record.get(name).filter(|v| !is_empty(v))?)))
    };
    if let Some((name, _)) = given(MEDIA) {
        return Err(Reject::malformed("not_text", format!("the record has `{name}`, and only text is trained"))
            .help(format!("to train on its text alone, write `fields: {{{name}: null}}`")));
    }
    if let Some((_, history)) = given(&["history"]) {
        let history = parse(history)?;
        let start = messages.iter().take_while(|message| message.role == Role::System).count();
        let repeats = messages.len() > start + history.len()
            && history.iter().zip(&messages[start..]).all(|(earlier, message)| earlier.says_the_same(message));
        if !repeats {
            messages.splice(start..start, history);
        }
    }
    if let Some((name, _)) = given(SYSTEMS) {
        let system = record.text(name)?;
        match messages.first().filter(|first| first.role == Role::System) {
            Some(first) if first.content.contains(system.trim()) => {}
            Some(_) => return Err(unused(name)),
            None => messages.insert(0, Message::new(Role::System, system)),
        }
    }
    let tools = given(TOOLS).map(|(_, tools)| tools::list(tools)).transpose()?.unwrap_or_default();
    Ok(Conversation { messages, tools, plain: false })
}
