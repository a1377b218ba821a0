//! Lists of messages, of exchanges and of the items of OpenAI's Responses.

use std::borrow::Cow;

use super::content::{ContentReader, not_text, tool_result};
use super::fields::{ASKING, MEDIA, PASSAGES, QUESTIONS, REASONING, is_empty};
use super::members::Members;
use super::switches::{self, ItemSwitch};
use super::tools;
use crate::example::{Ledger, Place};
use crate::processor::names::among;
use crate::processor::{Message, Part, Reject, Role, THINK_CLOSES, Value, Weight, as_text, field};

pub const ROLE_KEYS: &[&str] = &["role", "from", "speaker"];
pub const CONTENT_KEYS: &[&str] = &["content", "value", "text", "parts"];
const CALL_KEYS: &[&str] = &["tool_calls", "function_call"];
/// An exchange's question joins these and the [`QUESTIONS`], in order.
const ASKER_KEYS: &[&str] = &["user", "human"];
const ANSWERER_KEYS: &[&str] = &["assistant", "bot", "gpt", "output", "response", "answer"];
/// The roles of messages whose content is a call.
const CALL_ROLES: &[&str] = &["function_call", "tool_call"];

fn role_named(name: &str) -> Option<Role> {
    Some(match name {
        "user" | "human" | "prompter" => Role::User,
        "assistant" | "gpt" | "bot" | "model" | "chatgpt" | "ai" | "function_call" | "tool_call" => Role::Assistant,
        "system" => Role::System,
        "developer" => Role::Developer,
        "tool" | "observation" | "function" | "function_response" | "tool_response" | "ipython" => Role::Tool,
        _ => return None,
    })
}

/// Whether a value is a message with a known role, and not merely an object with a key named `role`.
pub fn is_message(value: &Value) -> bool {
    let mut members = Members::of(value);
    let role = members.take(ROLE_KEYS).and_then(as_text).and_then(|name| role_named(&name.trim().to_lowercase()));
    role.is_some() && (members.has(CONTENT_KEYS) || members.has(CALL_KEYS))
}

/// Reads one message, or a list of them in any layout. `switches` is empty, or has one for each item of the list.
pub fn parse<'a>(
    value: &'a Value<'a>,
    switches: &[ItemSwitch],
    ledger: &mut Ledger,
) -> Result<Vec<Message<'a>>, Reject> {
    let mut reader = ListReader { messages: Vec::new(), awaits_reply: false, ledger };
    let numbered = |index: usize, reject: Reject| Reject {
        message: format!("message {} {}", index + 1, reject.message),
        ..reject
    };
    if let Some(count) = column_length(value) {
        reader.ledger.enter(value, Place::Record);
        for index in 0..count {
            let members = row_of_columns(value, index, reader.ledger);
            reader.members(members, switches.get(index)).map_err(|reject| numbered(index, reject))?;
        }
        return Ok(reader.messages);
    }
    let items = match value {
        Value::Array(items) => items.as_slice(),
        Value::Object(_) => std::slice::from_ref(value),
        _ => {
            return Err(Reject::malformed("wrong_type", "text stands where a list of messages belongs")
                .help("a list inside a text cell must be valid JSON, or a Python literal"));
        }
    };
    reader.ledger.enter(value, Place::Record);
    reader.messages.reserve(items.len() + 1);
    for (index, item) in items.iter().enumerate() {
        reader.item(item, switches.get(index)).map_err(|reject| numbered(index, reject))?;
    }
    Ok(reader.messages)
}

/// Like [`parse`], for a field that can only be a conversation. There, bare texts take turns, the user's first.
pub fn turns<'a>(
    value: &'a Value<'a>,
    switches: &[ItemSwitch],
    ledger: &mut Ledger,
) -> Result<Vec<Message<'a>>, Reject> {
    let texts = match value {
        Value::Array(items) if items.iter().all(|item| matches!(item, Value::Str(_))) => items,
        _ => return parse(value, switches, ledger),
    };
    ledger.read(value);
    let mut messages = Vec::new();
    for (index, text) in texts.iter().enumerate() {
        let mut message = Message::new(if index % 2 == 0 { Role::User } else { Role::Assistant }, "");
        ContentReader::new(&mut message, ledger).content(text)?;
        if let Some(switch) = switches.get(index) {
            switch.apply(&mut message);
        }
        messages.push(message);
    }
    Ok(messages)
}

/// How many items a list has, in either layout.
pub fn item_count(value: &Value) -> Option<usize> {
    match value {
        Value::Array(items) => Some(items.len()),
        _ => column_length(value),
    }
}

/// `datasets` stores a sequence of dicts as a dict of lists, all of one length.
fn column_length(value: &Value) -> Option<usize> {
    let Value::Object(_) = value else { return None };
    let mut members = Members::of(value);
    let naming = members.take(ROLE_KEYS).or_else(|| members.take(ASKER_KEYS)).or_else(|| members.take(QUESTIONS));
    let Value::Array(first) = naming? else { return None };
    let is_column = |column: &Value| matches!(column, Value::Array(items) if items.len() == first.len());
    let holds_texts = first.iter().all(|item| matches!(item, Value::Str(_)));
    (holds_texts && members.left.iter().all(|(_, column)| is_column(column))).then_some(first.len())
}

fn row_of_columns<'a>(columns: &'a Value<'a>, index: usize, ledger: &mut Ledger) -> Members<'a, 'a> {
    let mut row = Vec::new();
    for (key, column) in Members::of(columns).left {
        if let Value::Array(items) = column {
            if index == 0 {
                ledger.enter(column, Place::Exchange);
            }
            row.push((key, &items[index]));
        }
    }
    Members::new(row)
}

struct ListReader<'l, 'a> {
    messages: Vec<Message<'a>>,
    /// The last message is an item of reasoning, which the next reply or call completes.
    awaits_reply: bool,
    ledger: &'l mut Ledger,
}

impl<'a> ListReader<'_, 'a> {
    fn item(&mut self, item: &'a Value<'a>, switch: Option<&ItemSwitch>) -> Result<(), Reject> {
        if switch.is_none()
            && !self.awaits_reply
            && let Some((role, content @ Value::Str(text))) = role_and_content(item)
        {
            self.ledger.read(item);
            self.ledger.note_prose(content, role);
            self.messages.push(Message::new(role, &**text));
            return Ok(());
        }
        self.ledger.enter(item, Place::Exchange);
        match item {
            Value::Array(pair) if pair.len() == 2 => {
                self.exchange(Members::new([(ASKER_KEYS[0], &pair[0]), (ANSWERER_KEYS[0], &pair[1])]), switch)
            }
            _ => self.members(Members::of(item), switch),
        }
    }

    fn members(&mut self, mut members: Members<'a, 'a>, switch: Option<&ItemSwitch>) -> Result<(), Reject> {
        let is_item_type = |kind: &Value| matches!(kind, Value::Str(kind) if ["message", "function_call", "function_call_output", "reasoning"].contains(&&**kind));
        let kind = members.take_if(&["type"], is_item_type).inspect(|kind| self.ledger.read(kind)).and_then(as_text);
        let role = members.take(ROLE_KEYS).inspect(|role| self.ledger.read(role));
        // OpenAI's Harmony writes reasoning as a message of its own.
        let is_analysis = |channel: &Value| matches!(channel, Value::Str(channel) if channel == "analysis");
        let is_own_words = role.and_then(as_text).as_deref() == Some("assistant")
            && !members.has(CALL_KEYS)
            && !members.has(&["recipient"]);
        let analysis = members
            .take_if(&["channel"], |channel| is_own_words && is_analysis(channel))
            .inspect(|channel| self.ledger.read(channel));
        let is_reasoning = analysis.is_some() || role.is_none() && kind.as_deref() == Some("reasoning");
        let (mut message, joins_reply) = match (role, kind.as_deref()) {
            _ if is_reasoning => (Some(self.reasoning_item(members)?), false),
            (Some(role), _) => {
                let name = as_text(role).ok_or_else(|| {
                    Reject::malformed("bad_message", "has a list or an object as its role")
                        .help("in a dict of lists, every list must have one item for each message")
                })?;
                let is_call = among(CALL_ROLES, &name);
                (self.message(name, members)?, is_call)
            }
            (None, Some("function_call")) => {
                let mut message = Message::new(Role::Assistant, "");
                members.left.iter().for_each(|(_, value)| self.ledger.leave(value, Place::Call));
                tools::read_call(members, &mut message, self.ledger)?;
                (Some(message), true)
            }
            (None, Some("function_call_output")) => {
                members.left.iter().for_each(|(_, value)| self.ledger.leave(value, Place::Message(Role::Tool)));
                (Some(tool_result(members, self.ledger)?), false)
            }
            // Gemini lets a user's turn go without its role.
            (None, _) if members.has(&["parts"]) => (self.message("user".into(), members)?, false),
            (None, _) => return self.exchange(members, switch),
        };
        if let Some(mut message) = message.take() {
            if let Some(switch) = switch {
                switch.apply(&mut message);
            }
            switches::switch_off_if_all_is_off(&mut message);
            match self.messages.last_mut() {
                Some(last) if last.is_reply() && message.is_reply() && (joins_reply || self.awaits_reply) => {
                    join(last, message)
                }
                _ => self.messages.push(message),
            }
        }
        self.awaits_reply = is_reasoning;
        Ok(())
    }

    /// Returns none for a message that holds only tool results, which are added here.
    fn message(
        &mut self,
        role_name: Cow<'a, str>,
        mut members: Members<'a, 'a>,
    ) -> Result<Option<Message<'a>>, Reject> {
        let role = role_named(&role_name).or_else(|| role_named(&role_name.trim().to_lowercase()));
        let mut message = Message::new(role.unwrap_or(Role::Other), "");
        if let Some((key, _)) = members.left.iter().find(|(key, value)| among(MEDIA, key) && !is_empty(value)) {
            return Err(not_text(format!("has `{key}`")));
        }
        // A reply that refuses has its text under `refusal`.
        let names = [CONTENT_KEYS, &["refusal"]].concat();
        let content = members.take_if(&names, |content| !is_empty(content)).or_else(|| members.take(CONTENT_KEYS));
        let mut results = Vec::new();
        match content {
            Some(calls) if among(CALL_ROLES, &role_name) => tools::read_calls(calls, &mut message, self.ledger)?,
            Some(content) => {
                let mut reader = ContentReader::new(&mut message, self.ledger);
                reader.content(content)?;
                results = reader.results;
            }
            None => {}
        }
        if role.is_none() {
            message.other_role = role_name;
        }
        self.reply_keys(&mut members, content, &mut message)?;
        for (key, value) in members.left {
            self.ledger.leave(value, Place::Message(message.role));
            // The template would take these for the message's own.
            if ![ROLE_KEYS, CONTENT_KEYS, &REASONING[..3]].iter().any(|names| among(names, key)) {
                message.extra.push((key.into(), value.clone()));
            }
        }
        if content.is_none() && message.is_blank() {
            check_no_other_text(&message)?;
        }
        if results.is_empty() {
            return Ok(Some(message));
        }
        for result in &mut results {
            result.weights.extend(message.weights.iter().filter(|weight| weight.part == Part::Whole).cloned());
        }
        self.messages.append(&mut results);
        Ok((!message.is_blank()).then_some(message))
    }

    /// Takes the calls, the reasoning and the switches of a message or an exchange.
    fn reply_keys(
        &mut self,
        members: &mut Members<'a, 'a>,
        content: Option<&Value>,
        message: &mut Message<'a>,
    ) -> Result<(), Reject> {
        while let Some(calls) = members.take(CALL_KEYS) {
            tools::read_calls(calls, message, self.ledger)?;
        }
        // On other messages, the rarer names for reasoning mean something else.
        let names = if message.is_reply() { REASONING } else { &REASONING[..3] };
        let reasoning = members.take_if(names, |value| is_reasoning(value, message));
        if let Some(reasoning) = reasoning {
            ContentReader::new(message, self.ledger).reasoning(reasoning)?;
        }
        if let Some(weight) = switches::take(members, message.role, self.ledger) {
            message.weigh(Part::Whole, weight);
        }
        let is_filled = |list: &Value| !is_empty(list);
        if let Some(list) = members.take_if(switches::CONTENT_RANGES, is_filled) {
            for (range, weight) in switches::ranges(list, content.unwrap_or(&Value::Null), message.role, self.ledger)? {
                message.weigh(Part::Content(range), weight);
            }
        }
        if let Some(list) = members.take_if(switches::REASONING_RANGES, is_filled) {
            let string = reasoning.unwrap_or(&Value::Null);
            let before = message.reasoning.len() - as_text(string).map_or(0, |text| text.len());
            for (range, weight) in switches::ranges(list, string, message.role, self.ledger)? {
                message.weigh(Part::Reasoning(before + range.start..before + range.end), weight);
            }
        }
        Ok(())
    }

    fn reasoning_item(&mut self, mut members: Members<'a, 'a>) -> Result<Message<'a>, Reject> {
        let mut message = Message::new(Role::Assistant, "");
        if let Some(text) = members.take_if(&["content", "summary"], |text| !is_empty(text)) {
            ContentReader::new(&mut message, self.ledger).reasoning(text)?;
        }
        if let Some(weight) = switches::take(&mut members, Role::Assistant, self.ledger) {
            message.weigh(Part::Reasoning(0..message.reasoning.len()), weight);
        }
        Ok(message)
    }

    /// A question and its answer in one item.
    fn exchange(&mut self, mut members: Members<'a, 'a>, switch: Option<&ItemSwitch>) -> Result<(), Reject> {
        if !members.has(ASKER_KEYS) && !members.has(QUESTIONS) && !members.has(ANSWERER_KEYS) {
            return Err(Reject::malformed("bad_message", "has no role")
                .help("write {\"role\": ..., \"content\": ...}, {\"user\": ..., \"bot\": ...} or [question, answer]"));
        }
        if let Some((key, _)) = members.left.iter().find(|(key, value)| among(MEDIA, key) && !is_empty(value)) {
            return Err(not_text(format!("has `{key}`")));
        }
        self.awaits_reply = false;
        if let Some(system) = members.take_if(&["system"], |system| !is_empty(system)) {
            let message = self.plain_message(Role::System, system)?;
            self.messages.push(message);
        }
        let (opening, asking) = QUESTIONS.split_at(QUESTIONS.iter().position(|name| *name == ASKING).unwrap_or(0));
        let mut question: Option<Message> = None;
        for name in [ASKER_KEYS, opening, PASSAGES, asking].concat() {
            let Some(value) = members.take(&[name]) else { continue };
            let part = self.plain_message(Role::User, value)?;
            match &mut question {
                Some(whole) if part.is_blank() || part.content == whole.content => {}
                Some(whole) if !whole.is_blank() => whole.content.to_mut().extend(["\n", &part.content]),
                _ => question = Some(part),
            }
        }
        let Some(question) = question else {
            return Err(Reject::malformed("bad_message", "has an answer, but no question"));
        };
        self.messages.push(question);
        if let Some(answer) = members.take(ANSWERER_KEYS) {
            let mut reply = self.plain_message(Role::Assistant, answer)?;
            self.reply_keys(&mut members, Some(answer), &mut reply)?;
            if let Some(switch) = switch {
                switch.apply(&mut reply);
            }
            switches::switch_off_if_all_is_off(&mut reply);
            self.messages.push(reply);
        }
        Ok(())
    }

    fn plain_message(&mut self, role: Role, content: &'a Value<'a>) -> Result<Message<'a>, Reject> {
        let mut message = Message::new(role, "");
        let mut reader = ContentReader::new(&mut message, self.ledger);
        reader.content(content)?;
        self.messages.append(&mut reader.results);
        Ok(message)
    }
}

/// Nearly every message has these two keys alone, spelled just so.
fn role_and_content<'a>(item: &'a Value<'a>) -> Option<(Role, &'a Value<'a>)> {
    let Value::Object(entries) = item else { return None };
    let [first, second] = &entries[..] else { return None };
    let ((role_key, role), (content_key, content)) =
        if ROLE_KEYS.contains(&&*first.0) { (first, second) } else { (second, first) };
    let Value::Str(name) = role else { return None };
    let is_usual = ROLE_KEYS.contains(&&**role_key) && CONTENT_KEYS.contains(&&**content_key);
    role_named(name).filter(|_| is_usual && !CALL_ROLES.contains(&&**name)).map(|role| (role, content))
}

/// Some sets keep a setting under a name for reasoning, or repeat there what the reply holds.
pub fn is_reasoning(value: &Value, reply: &Message) -> bool {
    const SETTINGS: [&str; 12] =
        ["", "yes", "no", "on", "off", "true", "false", "none", "minimal", "low", "medium", "high"];
    match value {
        Value::Str(text) => {
            let is_inline = reply.content.contains(THINK_CLOSES) || reply.content.trim_start().starts_with(text.trim());
            let repeats = is_inline && reply.content.contains(text.trim()) || reply.reasoning.trim() == text.trim();
            !among(&SETTINGS, text.trim()) && !repeats
        }
        Value::Array(parts) => !parts.is_empty() && parts.iter().all(|part| field(part, "text").is_some()),
        _ => false,
    }
}

/// A message with no content may be an empty reply, but not if its text stands under another key.
fn check_no_other_text(message: &Message) -> Result<(), Reject> {
    let is_text = |(key, value): &&(Cow<str>, Value)| {
        !crate::processor::names::Topics::of(key).is_metadata() && !is_empty(value) && switches::number(value).is_none()
    };
    match message.extra.iter().find(is_text) {
        Some((key, _)) => Err(Reject::malformed("bad_message", format!("has no `content`, but `{key}`")).help(
            format!("if that is its text, rename it under `fields:`, as in `messages.*.content: messages.*.{key}`"),
        )),
        None => Ok(()),
    }
}

/// Makes one turn of a reply and of the calls or text that a layout writes as a further message. Each keeps its weight.
fn join<'a>(reply: &mut Message<'a>, mut more: Message<'a>) {
    let whole_weight = |message: &Message| -> f32 {
        message.weights.iter().filter(|weight| weight.part == Part::Whole).map(|weight| weight.weight).product()
    };
    if whole_weight(reply) == whole_weight(&more) {
        more.weights.retain(|weight| weight.part != Part::Whole);
    } else {
        spread_whole_weights(reply);
        spread_whole_weights(&mut more);
    }
    for Weight { part, weight } in more.weights {
        let part = match part {
            Part::Content(range) => Part::Content(reply.content.len() + range.start..reply.content.len() + range.end),
            Part::Reasoning(range) => {
                Part::Reasoning(reply.reasoning.len() + range.start..reply.reasoning.len() + range.end)
            }
            Part::Call(index) => Part::Call(reply.tool_calls.len() + index),
            Part::Whole => Part::Whole,
        };
        reply.weigh(part, weight);
    }
    reply.content += more.content;
    reply.reasoning += more.reasoning;
    reply.tool_calls.append(&mut more.tool_calls);
    reply.extra.append(&mut more.extra);
    switches::switch_off_if_all_is_off(reply);
}

/// Puts a message's own weight on each of its pieces instead.
fn spread_whole_weights(message: &mut Message) {
    message.train = true;
    for Weight { part, weight } in std::mem::take(&mut message.weights) {
        if part != Part::Whole {
            message.weigh(part, weight);
            continue;
        }
        message.weigh(Part::Content(0..message.content.len()), weight);
        message.weigh(Part::Reasoning(0..message.reasoning.len()), weight);
        for index in 0..message.tool_calls.len() {
            message.weigh(Part::Call(index), weight);
        }
    }
}
