//! What a record is, whatever layout it came in.
//!
//! ```text
//! record --shapes::recognise--> Example     what steps, dedup, splits and processors work on
//!                           \-> Ledger      which of the record's values went into it, and which did not
//! ```

mod ledger;
mod rewrite;

use std::borrow::Cow;

pub use ledger::{Ledger, Place, Unread};
pub use rewrite::{Changes, Reach};

use crate::processor::{Conversation, Message, Reject, Role, Value};

/// The kind of example that a processor makes rows of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Shape {
    /// The record as it is. The engine guesses its shape, for steps and dedup.
    Raw,
    Document,
    Conversation,
    Pair,
    Prompt,
    /// Whichever shape the record has, for a processor that passes records on.
    Any,
}

impl Shape {
    pub const ALL: [Shape; 6] =
        [Shape::Raw, Shape::Document, Shape::Conversation, Shape::Pair, Shape::Prompt, Shape::Any];

    /// Whether the processor takes every record, so that the shape has to be guessed.
    pub fn is_open(self) -> bool {
        matches!(self, Shape::Raw | Shape::Any)
    }
}

#[derive(Clone, Debug)]
pub enum Example<'a> {
    Document(Cow<'a, str>),
    Conversation(Conversation<'a>),
    Pair(Pair<'a>),
    Prompt(Prompt<'a>),
    /// The texts of a record that has no known shape.
    Other(Vec<&'a str>),
}

/// Two conversations that open with the same messages. Only the replies after those are trained.
#[derive(Clone, Debug)]
pub struct Pair<'a> {
    pub chosen: Conversation<'a>,
    pub rejected: Conversation<'a>,
    /// How many messages the two share.
    pub shared: usize,
}

/// A conversation that ends where the model is to answer.
#[derive(Clone, Debug)]
pub struct Prompt<'a> {
    pub conversation: Conversation<'a>,
    /// The replies that were taken off its end.
    pub last_replies: Vec<Message<'a>>,
    /// The record's right answer, if it has a field for one.
    pub reference: Option<&'a Value<'a>>,
}

fn other_shape(wanted: Shape) -> Reject {
    Reject::failed(format!("wants a {wanted:?}, so its `TAKES` must be `Shape::{wanted:?}`"))
}

fn prose_of<'m, 'a>(message: &'m Message<'a>) -> impl Iterator<Item = &'m Cow<'a, str>> {
    (!message.reasoning.is_empty()).then_some(&message.reasoning).into_iter().chain([&message.content])
}

impl<'a> Example<'a> {
    pub fn into_document(self) -> Result<Cow<'a, str>, Reject> {
        let Example::Document(text) = self else { return Err(other_shape(Shape::Document)) };
        Ok(text)
    }

    pub fn into_conversation(self) -> Result<Conversation<'a>, Reject> {
        let Example::Conversation(conversation) = self else { return Err(other_shape(Shape::Conversation)) };
        Ok(conversation)
    }

    pub fn into_pair(self) -> Result<Pair<'a>, Reject> {
        let Example::Pair(pair) = self else { return Err(other_shape(Shape::Pair)) };
        Ok(pair)
    }

    pub fn into_prompt(self) -> Result<Prompt<'a>, Reject> {
        let Example::Prompt(prompt) = self else { return Err(other_shape(Shape::Prompt)) };
        Ok(prompt)
    }

    /// The conversation or, of a pair, the chosen one.
    pub fn conversation(&self) -> Option<&Conversation<'a>> {
        match self {
            Example::Conversation(conversation) => Some(conversation),
            Example::Pair(pair) => Some(&pair.chosen),
            Example::Prompt(prompt) => Some(&prompt.conversation),
            Example::Document(_) | Example::Other(_) => None,
        }
    }

    /// Each message once: of a pair, the shared ones and then both answers.
    pub fn messages(&self) -> impl Iterator<Item = &Message<'a>> {
        let rejected = match self {
            Example::Pair(pair) => &pair.rejected.messages[pair.shared..],
            _ => &[],
        };
        self.conversation().into_iter().flat_map(|conversation| &conversation.messages).chain(rejected)
    }

    /// The prose that is trained on or prompted with. Roles, tool lists and tool calls are not prose.
    pub fn texts(&self) -> Vec<&str> {
        match self {
            Example::Document(text) => vec![text],
            Example::Other(texts) => texts.clone(),
            _ => self.messages().flat_map(prose_of).map(|text| &**text).collect(),
        }
    }

    /// [`Example::texts`], borrowing the record alone.
    pub fn into_texts(self) -> Vec<Cow<'a, str>> {
        match self {
            Example::Document(text) => vec![text],
            Example::Other(texts) => texts.into_iter().map(Cow::from).collect(),
            _ => self.messages().flat_map(prose_of).cloned().collect(),
        }
    }

    /// The document, or the first thing that the user says. Records that share it must share a split.
    pub fn opening(&self) -> Option<&str> {
        match self {
            Example::Document(text) => Some(text),
            _ => self.messages().find(|message| message.role == Role::User).map(|message| &*message.content),
        }
    }

    /// Whether `text` stands somewhere in the example already.
    pub fn says(&self, text: &str) -> bool {
        self.texts().iter().any(|said| said.contains(text.trim()))
    }
}
