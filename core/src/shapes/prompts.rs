//! Puts a record's fields together as a conversation. No field that belongs to the prompt is passed over.

use std::borrow::Cow;

use super::messages::{is_empty, parse, transcript, turns};
use super::{ANSWERS, CHOICES, LETTERED, LISTS, MEDIA, QUESTIONS, REASONING, SYSTEMS, TOOLS, tools};
use crate::processor::{Conversation, Message, Record, Reject, Role, Value, as_text};

/// The whole conversation in a record, with its reply.
pub fn conversation<'a>(record: &'a Record<'a>) -> Result<Conversation<'a>, Reject> {
    let unrecognised = || record.lacks(&["prompt", "response"]);
    let mut found = find(record)?.ok_or_else(unrecognised)?;
    if found.conversation.messages.last().is_some_and(Message::is_reply) && !found.is_prompt {
        check_no_other_reply(record, &found.conversation.messages)?;
        return Ok(found.conversation);
    }
    match record.first_of(ANSWERS) {
        Some((name, answer)) => {
            let mut reply = match (answer, record.first_of(CHOICES)) {
                (Value::Int(index), Some((_, Value::Array(choices)))) => vec![lettered_reply(name, *index, choices)?],
                _ => reply(name, answer, &mut found)?,
            };
            if let Some((last, reasoning)) = reply.last_mut().zip(reasoning(record))
                && !(last.content.contains("</think>") && last.content.contains(reasoning.trim()))
            {
                last.reasoning = reasoning.into();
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

/// Beside a finished conversation, `answer` and `solution` are references. A `response` is a reply, and must be one of its own.
fn check_no_other_reply(record: &Record, messages: &[Message]) -> Result<(), Reject> {
    let Some((name, Value::Str(text))) = record.first_of(&["output", "response", "completion"]) else { return Ok(()) };
    let repeats = |reply: &Message| reply.content.contains(text.trim()) || text.contains(reply.content.trim());
    if messages.iter().filter(|message| message.is_reply()).any(repeats) {
        return Ok(());
    }
    Err(Reject::malformed("unused_field", format!("`{name}` holds another reply than the conversation does")).help(
        format!(
            "map `prompt` and `response` under `fields:` to train on it, or leave it out with `{name}: null` there"
        ),
    ))
}

/// Options are shown with letters, so an answer that gives one's place becomes its letter.
fn lettered_reply(name: &str, index: i64, choices: &[Value]) -> Result<Message<'static>, Reject> {
    let letter = ('A'..='Z').take(choices.len()).nth(usize::try_from(index).unwrap_or(usize::MAX));
    letter.map(|letter| Message::new(Role::Assistant, letter.to_string())).ok_or_else(|| {
        Reject::malformed("wrong_type", format!("`{name}` is {index}, but the {} options count from 0", choices.len()))
            .help(format!("if they count from 1, write `fields: {{{name}: \"{{{{ ' ABCDEFGHIJ'[{name}] }}}}\"}}`"))
    })
}

fn reasoning<'r>(record: &'r Record) -> Option<&'r str> {
    // Some sets keep a switch under the same name.
    const SWITCHES: [&str; 8] = ["", "on", "off", "true", "false", "low", "medium", "high"];
    REASONING.iter().find_map(|name| match record.get(name)? {
        Value::Str(text) if !SWITCHES.iter().any(|switch| switch.eq_ignore_ascii_case(text)) => Some(&**text),
        _ => None,
    })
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
        return Ok(Some(found(around(record, turns(list)?, name)?)));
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
    let lettered = LETTERED.into_iter().find(|names| names[..2].iter().all(|name| record.get(name).is_some()));
    for (letter, name) in ('A'..).zip(lettered.unwrap_or_default()).filter(|(_, name)| record.get(name).is_some()) {
        let text = record.text(name)?;
        parts.extend((!text.is_empty()).then(|| (*name, format!("{letter}. {text}").into())));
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
    let given = |names: &[&'static str]| {
        names.iter().find_map(|name| Some((*name, record.get(name).filter(|v| !is_empty(v))?)))
    };
    if let Some((name, _)) = given(MEDIA) {
        return Err(Reject::malformed("not_text", format!("the record has `{name}`, and only text is trained"))
            .help(format!("to train on its text alone, write `fields: {{{name}: null}}`")));
    }
    if let Some((_, history)) = given(&["history"]) {
        let history = turns(history)?;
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
