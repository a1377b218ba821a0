//! One render of one template: the text, and which stretches of it each reply printed.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use minijinja::{Environment, Error, Value};

use super::escape::Escaper;
use super::instrument::{self, Event, Owner};
use crate::images::marks::{self, Piece};
use crate::jinja::{self, Dict, List};
use crate::processor::{Conversation, Message, Role, Value as Json, json_text};

const NAME: &str = "chat";

pub struct Renderer {
    env: Environment<'static>,
    pub source: String,
    /// Finds control tokens in a record's text. None if they are to be parsed.
    control: Option<AhoCorasick>,
    /// Take replies from generation tags rather than from loops.
    pub by_tags: bool,
    /// The template joins tool arguments to text, so it needs them as JSON strings.
    pub arguments_as_text: bool,
    /// The template prints only content that is a list of typed parts, as some for images do.
    pub content_as_parts: bool,
    /// Content may hold the marks of images.
    pub has_images: bool,
}

/// Text that an assistant's message printed.
#[derive(Clone, Debug)]
pub struct Stretch {
    pub message: usize,
    pub range: Range<usize>,
}

pub struct Rendered {
    pub text: String,
    pub stretches: Vec<Stretch>,
    /// Where the last message's text ends.
    pub end_of_messages: usize,
    /// Whether `text` holds escapes.
    pub escaped: bool,
    /// Whether the template looked at any of the messages' further keys.
    pub looked_at_extras: bool,
}

impl Renderer {
    pub fn new(mut env: Environment<'static>, source: &str, control: Option<AhoCorasick>) -> Result<Self, Error> {
        instrument::add_tests(&mut env);
        env.add_template_owned(NAME, instrument::instrument(source)?)?;
        Ok(Self {
            env,
            source: source.to_owned(),
            control,
            by_tags: false,
            arguments_as_text: false,
            content_as_parts: false,
            has_images: false,
        })
    }

    /// Whether the template's text has this word. It can read no key or variable that it does not name.
    pub fn mentions(&self, word: &str) -> bool {
        self.source.contains(word)
    }

    pub fn render(&self, conversation: &Conversation, generation_prompt: bool) -> Result<Rendered, Error> {
        let mut escaper = Escaper::new(self.control.as_ref());
        let mut entries: Vec<(Value, Value)> = Vec::with_capacity(3);
        for (name, value) in &conversation.template_args {
            entries.push((name.as_ref().into(), jinja::convert(value, &mut |text| escaper.value(text))));
        }
        let messages =
            conversation.messages.iter().enumerate().map(|(index, message)| self.message(index, message, &mut escaper));
        entries.push(("add_generation_prompt".into(), generation_prompt.into()));
        entries.push(("messages".into(), Value::from_object(List(messages.collect()))));
        if !conversation.tools.is_empty() {
            let tools = conversation.tools.iter().map(|tool| jinja::convert(tool, &mut |text| escaper.value(text)));
            entries.push(("tools".into(), Value::from_object(List(tools.collect()))));
        }
        let env = jinja::fuelled(&self.env, escaper.bytes_seen);
        instrument::trace(
            &env.get_template(NAME)?,
            Value::from_object(Dict { entries, ..Dict::default() }),
            |text, events| {
                let (stretches, end_of_messages) = self.stretches(events, &conversation.messages);
                let looked_at_extras = Dict::take_extra_read();
                Rendered {
                    text: text.to_owned(),
                    stretches,
                    end_of_messages,
                    escaped: escaper.escaped,
                    looked_at_extras,
                }
            },
        )
    }

    fn content(&self, message: &Message, escaper: &mut Escaper) -> Value {
        let mut escaped = |text| if message.is_reply() { escaper.reply(text) } else { escaper.value(text) };
        let shows_images = self.has_images && marks::has_marks(&message.content);
        if !shows_images && !self.content_as_parts {
            return escaped(&message.content);
        }
        let pieces = if shows_images { marks::pieces(&message.content) } else { vec![Piece::Text(&message.content)] };
        let parts = pieces.into_iter().map(|piece| {
            let entries = match piece {
                Piece::Text(text) => vec![("type".into(), "text".into()), ("text".into(), escaped(text))],
                Piece::Image(_) => vec![("type".into(), "image".into())],
            };
            Value::from_object(Dict { entries, ..Dict::default() })
        });
        Value::from_object(List(parts.collect()))
    }

    fn message(&self, index: usize, message: &Message, escaper: &mut Escaper) -> Value {
        let content = self.content(message, escaper);
        let role =
            if message.role == Role::Other { escaper.value(&message.other_role) } else { message.role.name().into() };
        let mut entries: Vec<(Value, Value)> = vec![("role".into(), role), ("content".into(), content)];
        if !message.reasoning.is_empty() {
            let reasoning = escaper.value(&message.reasoning);
            entries.insert(0, ("thinking".into(), reasoning.clone()));
            entries.push(("reasoning_content".into(), reasoning));
        }
        let mut convert = |json: &Json| jinja::convert(json, &mut |text| escaper.value(text));
        if !message.tool_calls.is_empty() {
            let spell = |arguments: &Json| Json::Str(json_text(arguments).into());
            let calls = message.tool_calls.iter().map(|call| match self.arguments_as_text {
                true => convert(&replace_at(call, &["function", "arguments"], &spell)),
                false => convert(call),
            });
            entries.push(("tool_calls".into(), Value::from_object(List(calls.collect()))));
        }
        entries.extend(message.extra.iter().map(|(key, value)| (key.as_ref().into(), convert(value))));
        Value::from_object(Dict { entries, message: Some(index), extras: message.extra.len() })
    }

    fn stretches(&self, events: &[(usize, Event)], messages: &[Message]) -> (Vec<Stretch>, usize) {
        let mut stretches: Vec<Stretch> = Vec::with_capacity(messages.len() / 2 + 1);
        // Where a loop does not say which reply it prints, they are taken in order.
        let mut replies = (0..messages.len()).filter(|&index| messages[index].is_reply());
        let (mut owner, mut outer, mut in_tag, mut end_of_messages) = (None, Vec::new(), false, 0);
        for (&(start, event), &(end, _)) in events.iter().zip(events.iter().skip(1)) {
            match event {
                Event::LoopOpens => outer.push(owner),
                Event::LoopCloses => owner = outer.pop().flatten(),
                Event::TagOpens | Event::TagCloses => in_tag = event == Event::TagOpens,
                // An inner loop may print the messages that follow, such as tool results. It only looks up earlier ones.
                Event::Turn(inner) => {
                    owner = match (outer.last().copied().flatten(), inner) {
                        (Some(Owner::Message(outer)), Some(Owner::Message(inner))) => {
                            Some(Owner::Message(outer.max(inner)))
                        }
                        (outer, inner) => outer.or(inner),
                    }
                }
            }
            if start == end {
                continue;
            }
            if owner.is_some() {
                end_of_messages = end;
            }
            if owner == Some(Owner::Rebuilt { is_reply: true }) {
                let message = replies.next().or(stretches.last().map(|last| last.message)).map(Owner::Message);
                outer.iter_mut().filter(|outer| **outer == owner).for_each(|outer| *outer = message);
                owner = message;
            }
            let Some(Owner::Message(message)) = owner else { continue };
            match stretches.last_mut() {
                _ if !messages[message].is_reply() || (self.by_tags && !in_tag) => {}
                Some(last) if last.message == message && last.range.end == start => last.range.end = end,
                _ => stretches.push(Stretch { message, range: start..end }),
            }
        }
        (stretches, end_of_messages)
    }
}

/// `json` with the value at `path` replaced, if there is one.
pub fn replace_at<'a>(json: &Json<'a>, path: &[&str], replace: &impl Fn(&Json<'a>) -> Json<'a>) -> Json<'a> {
    match (json, path) {
        (_, []) => replace(json),
        (Json::Object(entries), [name, rest @ ..]) => crate::processor::object(entries.iter().map(|(key, value)| {
            (key.clone(), if key == name { replace_at(value, rest, replace) } else { value.clone() })
        })),
        _ => json.clone(),
    }
}
