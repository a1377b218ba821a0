//! Lists of messages, of exchanges, and `Human:` transcripts.

use std::borrow::Cow;

use super::{MEDIA, QUESTIONS, REASONING, tools};
use crate::processor::{Message, Reject, Role, Value, as_text, field, json_text, same_name};

const ROLE_KEYS: &[&str] = &["role", "from", "speaker"];
const CONTENT_KEYS: &[&str] = &["content", "value", "text"];
const LOSS_KEYS: &[&str] = &["loss", "loss_mask", "weight", "loss_weight", "train"];
const CALL_KEYS: &[&str] = &["tool_calls", "function_call"];
/// An exchange's question joins these and the [`QUESTIONS`], in order.
const ASKER_KEYS: &[&str] = &["user", "human"];
const ANSWERER_KEYS: &[&str] = &["assistant", "bot", "gpt", "output", "response", "answer"];
const CALL_NAMES: &[&str] = &["function_call", "tool_call"];

fn first_of<'v, 'a>(value: &'v Value<'a>, names: &[&str]) -> Option<&'v Value<'a>> {
    names.iter().find_map(|name| field(value, name))
}

/// Whether this message or content part holds a tool call as JSON text.
pub fn is_tool_call(value: &Value) -> bool {
    let name = first_of(value, ROLE_KEYS).or_else(|| field(value, "type"));
    matches!(name, Some(Value::Str(name)) if CALL_NAMES.contains(&name.as_ref()))
}

/// Reads one message, or a list of messages, `[question, answer]` pairs or `{user, bot}` exchanges.
pub fn parse<'a>(value: &'a Value<'a>) -> Result<Vec<Message<'a>>, Reject> {
    let items = match value {
        Value::Array(items) => items.as_slice(),
        Value::Object(_) => std::slice::from_ref(value),
        _ => {
            return Err(Reject::malformed("wrong_type", "text stands where a list of messages belongs")
                .help("a list inside a text cell must be valid JSON, with double quotes"));
        }
    };
    let mut messages = Vec::with_capacity(items.len() + 1);
    for (index, item) in items.iter().enumerate() {
        push(item, &mut messages)
            .map_err(|reject| Reject { message: format!("message {} {}", index + 1, reject.message), ..reject })?;
    }
    Ok(messages)
}

/// Like [`parse`], for a field that can only be a conversation. There, bare texts take turns, the user's first.
pub(super) fn turns<'a>(value: &'a Value<'a>) -> Result<Vec<Message<'a>>, Reject> {
    match value {
        Value::Array(items) if items.iter().all(|item| matches!(item, Value::Str(_))) => {
            let roles = [Role::User, Role::Assistant].into_iter().cycle();
            Ok(roles.zip(items.iter().filter_map(as_text)).map(|(role, text)| Message::new(role, text)).collect())
        }
        _ => parse(value),
    }
}

fn push<'a>(item: &'a Value<'a>, messages: &mut Vec<Message<'a>>) -> Result<(), Reject> {
    if let Some(role) = first_of(item, ROLE_KEYS) {
        let message = message(item, &as_text(role).unwrap_or_default())?;
        match messages.last_mut() {
            // ShareGPT writes the calls of one turn as messages of their own.
            Some(last) if last.is_reply() && !message.tool_calls.is_empty() && is_tool_call(item) => {
                last.tool_calls.extend(message.tool_calls)
            }
            _ => messages.push(message),
        }
        return Ok(());
    }
    let (questions, answer): (Vec<&Value>, _) = match item {
        Value::Array(pair) if pair.len() == 2 => (vec![&pair[0]], Some(&pair[1])),
        _ => (
            ASKER_KEYS.iter().chain(QUESTIONS).filter_map(|name| field(item, name)).collect(),
            first_of(item, ANSWERER_KEYS),
        ),
    };
    if questions.is_empty() {
        return Err(Reject::malformed("bad_message", "has no role")
            .help("write {\"role\": ..., \"content\": ...}, {\"user\": ..., \"bot\": ...} or [question, answer]"));
    }
    let system = field(item, "system").filter(|system| !is_empty(system));
    for (role, parts) in
        [(Role::System, system.as_slice()), (Role::User, &questions), (Role::Assistant, answer.as_slice())]
    {
        let mut whole: Option<Message> = None;
        for content in parts.iter().filter(|content| !matches!(content, Value::Null)) {
            let mut part = Message::new(role, "");
            read_content(content, &mut part)?;
            match &mut whole {
                Some(whole) if part.is_blank() || part.content == whole.content => {}
                Some(whole) if !whole.is_blank() => whole.content.to_mut().extend(["\n", &part.content]),
                _ => whole = Some(part),
            }
        }
        messages.extend(whole);
    }
    Ok(())
}

fn role_named(name: &str) -> Option<Role> {
    Some(match name {
        "user" | "human" => Role::User,
        "assistant" | "gpt" | "bot" | "model" | "chatgpt" | "function_call" | "tool_call" => Role::Assistant,
        "system" => Role::System,
        "developer" => Role::Developer,
        "tool" | "observation" | "function" | "function_response" | "tool_response" | "ipython" => Role::Tool,
        _ => return None,
    })
}

fn message<'a>(item: &'a Value<'a>, role_name: &str) -> Result<Message<'a>, Reject> {
    let role = role_named(role_name).or_else(|| role_named(&role_name.trim().to_lowercase())).ok_or_else(|| {
        Reject::malformed("unknown_role", format!("has the role {role_name:?}"))
            .help("roles are system, user, assistant and tool")
    })?;
    let mut message = Message::new(role, "");
    let content = first_of(item, CONTENT_KEYS);
    match content {
        Some(calls) if CALL_NAMES.contains(&role_name) => tools::push_calls(calls, &mut message.tool_calls)?,
        Some(content) => read_content(content, &mut message)?,
        None => {}
    }
    let Value::Object(entries) = item else { return Ok(message) };
    if entries.len() == 2 && content.is_some() {
        return Ok(message);
    }
    let among = |names: &[&str], key: &str| names.iter().any(|name| same_name(name, key));
    for (key, value) in entries.iter().filter(|(_, value)| !matches!(value, Value::Null)) {
        if among(CALL_KEYS, key) {
            tools::push_calls(value, &mut message.tool_calls)?;
        } else if among(MEDIA, key) && !is_empty(value) {
            return Err(not_text(format!("has `{key}`")));
        } else if among(LOSS_KEYS, key) {
            let text = as_text(value).unwrap_or_default();
            message.train &= !(text.eq_ignore_ascii_case("false") || text.parse() == Ok(0.0));
        } else if ![ROLE_KEYS, CONTENT_KEYS, REASONING].iter().any(|names| among(names, key)) {
            message.extra.push((Cow::Borrowed(key), value.clone()));
        }
    }
    if let Some(reasoning) = first_of(item, REASONING) {
        append(&mut message.reasoning, text_of(reasoning)?);
    }
    let names_content = entries.iter().any(|(key, _)| among(CONTENT_KEYS, key));
    if !names_content && message.is_blank() && !message.extra.is_empty() {
        return Err(Reject::malformed("bad_message", "has no `content`").help("put its text under `content`"));
    }
    Ok(message)
}

fn not_text(problem: String) -> Reject {
    Reject::malformed("not_text", problem)
        .help("only text is trained, and a record is not trained without its images, video or audio")
}

pub(super) fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        other => matches!(other, Value::Str(text) if text.trim().is_empty()),
    }
}

fn text_of<'a>(value: &'a Value<'a>) -> Result<Cow<'a, str>, Reject> {
    as_text(value).ok_or_else(|| Reject::malformed("wrong_type", "holds a list or an object where text belongs"))
}

fn append<'a>(text: &mut Cow<'a, str>, more: Cow<'a, str>) {
    if text.is_empty() { *text = more } else { text.to_mut().push_str(&more) }
}

fn read_content<'a>(content: &'a Value<'a>, message: &mut Message<'a>) -> Result<(), Reject> {
    let is_part = |part: &Value| matches!(part, Value::Str(_)) || first_of(part, &["type", "text"]).is_some();
    let is_text_part = |part: &Value| matches!(field(part, "type"), Some(Value::Str(kind)) if is_part_type(kind));
    match content {
        // A tool's result may be any JSON.
        Value::Array(parts) if message.role == Role::Tool && !parts.iter().any(is_text_part) => {
            message.content = json_text(content).into()
        }
        Value::Object(_) if message.role == Role::Tool => message.content = json_text(content).into(),
        Value::Array(parts) if parts.iter().all(is_part) => {
            parts.iter().try_for_each(|part| read_part(part, message))?
        }
        _ => message.content = text_of(content)?,
    }
    Ok(())
}

fn is_part_type(kind: &str) -> bool {
    ["text", "image", "video", "audio"].iter().any(|known| kind.contains(known))
}

fn read_part<'a>(part: &'a Value<'a>, message: &mut Message<'a>) -> Result<(), Reject> {
    if let Value::Str(text) = part {
        append(&mut message.content, Cow::Borrowed(text));
        return Ok(());
    }
    let kind = field(part, "type").and_then(as_text).unwrap_or("text".into());
    let body = first_of(part, &["text", "value", "content", &kind]);
    match (kind.as_ref(), body) {
        ("text" | "input_text" | "output_text", Some(body)) => append(&mut message.content, text_of(body)?),
        ("reasoning" | "thinking", Some(body)) => append(&mut message.reasoning, text_of(body)?),
        ("tool_call" | "function_call", body) => tools::push_calls(body.unwrap_or(part), &mut message.tool_calls)?,
        ("text" | "reasoning" | "thinking", None) => {}
        _ => return Err(not_text(format!("has a part of type {kind:?}"))),
    }
    Ok(())
}

/// Reads `\n\nHuman: ...\n\nAssistant: ...`. An open `Assistant:` at the end is left off.
pub fn transcript(text: &str) -> Option<Vec<Message<'_>>> {
    const SPEAKERS: [(&str, Role); 2] = [("Human:", Role::User), ("Assistant:", Role::Assistant)];
    let text = text.trim_start();
    if !text.starts_with(SPEAKERS[0].0) || !text.contains("\n\nAssistant:") {
        return None;
    }
    let speaker = |at: usize| SPEAKERS.iter().find(|(name, _)| text[at..].starts_with(name));
    let after_blank_line = text.match_indices('\n').map(|(at, _)| at + 1).filter(|&at| text[..at].ends_with("\n\n"));
    let turns: Vec<_> = [0].into_iter().chain(after_blank_line).filter_map(|at| Some((at, speaker(at)?))).collect();
    let ends = turns.iter().skip(1).map(|(at, _)| *at).chain([text.len()]);
    let mut messages: Vec<Message> = turns
        .iter()
        .zip(ends)
        .map(|((at, (name, role)), end)| Message::new(*role, text[at + name.len()..end].trim()))
        .collect();
    messages.pop_if(|last| last.is_reply() && last.is_blank());
    Some(messages)
}
