//! Checks that a template printed everything, and that only the replies are trained.

use std::borrow::Cow;
use std::ops::Range;

use super::render::{Rendered, replace_at};
use crate::processor::{Conversation, Role, THINK_CLOSES, THINK_OPENS, Value, field, object};

/// Looks for `part` near the start of `text`, with no set-up: `text` is mostly `part` itself.
fn holds(text: &str, part: &str) -> bool {
    const FURTHEST: usize = 1 << 12;
    let (text, part) = (text.as_bytes(), part.trim().as_bytes());
    let (Some(&first), Some(slack)) = (part.first(), text.len().checked_sub(part.len())) else {
        return part.is_empty();
    };
    memchr::memchr_iter(first, &text[..=slack.min(FURTHEST)]).any(|at| text[at..].starts_with(part))
}

/// The quick proof, for plain alternating turns: each reply stands in its span, and each question between spans.
pub fn is_plainly_whole(conversation: &Conversation, rendered: &Rendered, prints_system: bool) -> bool {
    let Rendered { text, stretches, .. } = rendered;
    let mut spans = stretches.iter().peekable();
    let mut gap_start = 0;
    let mut previous = None;
    conversation.tools.is_empty()
        && conversation.messages.iter().enumerate().all(|(index, message)| {
            let in_order = match (previous.replace(message.role), message.role) {
                (None, Role::System) | (None | Some(Role::System | Role::Assistant), Role::User) => true,
                (before, role) => before == Some(Role::User) && role == Role::Assistant,
            };
            let place = match spans.next_if(|span| span.message == index) {
                Some(span) => {
                    gap_start = span.range.end;
                    span.range.clone()
                }
                None if message.is_reply() => return false,
                None => gap_start..spans.peek().map_or(text.len(), |span| span.range.start),
            };
            // A short system prompt could match a default one by chance.
            let is_telling = message.role != Role::System || prints_system;
            in_order
                && is_telling
                && message.reasoning.is_empty()
                && message.tool_calls.is_empty()
                && text.get(place).is_some_and(|place| holds(place, &message.content))
        })
        && spans.next().is_none()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Content,
    Reasoning,
    Call,
    Tools,
}

/// A copy of a conversation with a unique word in each of its parts.
pub struct Labelled<'a> {
    pub conversation: Conversation<'a>,
    /// By the number in the word: the message and its part.
    parts: Vec<(usize, Part)>,
}

pub enum Finding {
    Omitted(usize, Part),
    /// A reply's text outside its trained span, or other text inside one.
    Misplaced(usize),
}

const LABEL: &str = "zq7label";

/// Cuts a reply at its `<think>` tags, since templates do, and may then keep only some of the pieces. Each piece comes with
/// the tag after it.
fn segments(content: &str, is_reply: bool) -> Vec<(&str, Part, &'static str)> {
    let Some((thought, answer)) = content.split_once(THINK_CLOSES).filter(|_| is_reply) else {
        return vec![(content, Part::Content, "")];
    };
    let mut segments = Vec::new();
    for (text, tag, part, last_tag) in
        [(thought, THINK_OPENS, Part::Reasoning, THINK_CLOSES), (answer, THINK_CLOSES, Part::Content, "")]
    {
        let mut pieces = text.split(tag).peekable();
        while let Some(piece) = pieces.next() {
            segments.push((piece, part, if pieces.peek().is_some() { tag } else { last_tag }));
        }
    }
    // What stands before the opening tag is no reasoning.
    if segments[0].2 == THINK_OPENS {
        segments[0].1 = Part::Content;
    }
    segments
}

impl<'a> Labelled<'a> {
    pub fn new(conversation: &Conversation<'a>) -> Self {
        let mut conversation = conversation.clone();
        let mut parts = Vec::new();
        let mut label = |message, part| {
            parts.push((message, part));
            format!("{LABEL}{}q", parts.len() - 1)
        };
        let suffixed = |value: &Value<'a>, label: &str| match value {
            Value::Str(text) => Value::Str(format!("{text}{label}").into()),
            Value::Object(entries) => {
                object(entries.iter().cloned().chain([(Cow::from(label.to_owned()), Value::Str("x".into()))]))
            }
            other => other.clone(),
        };
        for (index, message) in conversation.messages.iter_mut().enumerate() {
            let is_said = |text: &str| !text.trim().is_empty();
            let mut content = String::new();
            for (text, part, tag) in segments(&message.content, message.is_reply()) {
                content += text;
                if is_said(text) {
                    content += &label(index, part);
                }
                content += tag;
            }
            message.content = content.into();
            if is_said(&message.reasoning) {
                message.reasoning += Cow::from(label(index, Part::Reasoning));
            }
            for call in &mut message.tool_calls {
                for key in ["name", "arguments"] {
                    let value = field(call, "function").and_then(|function| field(function, key));
                    if matches!(value, Some(Value::Str(_)))
                        || matches!(value, Some(Value::Object(entries)) if !entries.is_empty())
                    {
                        let label = label(index, Part::Call);
                        *call = replace_at(call, &["function", key], &|value| suffixed(value, &label));
                    }
                }
            }
        }
        for tool in conversation.tools.iter_mut().filter(|tool| field(tool, "function").is_some()) {
            let label = label(0, Part::Tools);
            *tool = replace_at(tool, &["function", "name"], &|name| suffixed(name, &label));
        }
        Self { conversation, parts }
    }

    /// Judges a render of the labelled conversation. Places count only if it `has_spans`.
    pub fn findings(&self, rendered: &Rendered, has_spans: bool) -> Vec<Finding> {
        let (mut printed, mut in_own_span) = (vec![false; self.parts.len()], vec![false; self.parts.len()]);
        let mut findings = Vec::new();
        for (at, _) in rendered.text.match_indices(LABEL) {
            let number =
                rendered.text[at + LABEL.len()..].split('q').next().and_then(|digits| digits.parse::<usize>().ok());
            let Some((number, &(message, part))) = number.and_then(|number| Some((number, self.parts.get(number)?)))
            else {
                continue;
            };
            let span = rendered.stretches.get(rendered.stretches.partition_point(|stretch| stretch.range.end <= at));
            let owner = span.filter(|span| Range::contains(&span.range, &at)).map(|span| span.message);
            let is_reply = part != Part::Tools && self.conversation.messages[message].is_reply();
            printed[number] = true;
            in_own_span[number] |= is_reply && owner == Some(message);
            // A reply that is merged into its neighbour's turn is trained with it, which is right if both are to be.
            let trains = |index: usize| self.conversation.messages[index].train;
            in_own_span[number] |= is_reply && owner.is_some_and(|owner| trains(owner) && trains(message));
            if has_spans && owner.is_some_and(|owner| trains(owner) && !(is_reply && trains(message))) {
                findings.push(Finding::Misplaced(message));
            }
        }
        for (number, &(message, part)) in self.parts.iter().enumerate() {
            if !printed[number] {
                findings.push(Finding::Omitted(message, part));
            } else if has_spans
                && part != Part::Tools
                && self.conversation.messages[message].is_trained()
                && !in_own_span[number]
            {
                findings.push(Finding::Misplaced(message));
            }
        }
        findings
    }
}
