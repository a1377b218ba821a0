//! Conversations that are one text: `\n\nHuman: ...\n\nAssistant: ...`.

use crate::example::Ledger;
use crate::processor::{Message, Role, Value};

const SPEAKERS: [(&str, Role); 2] = [("Human:", Role::User), ("Assistant:", Role::Assistant)];

pub fn is_transcript(text: &str) -> bool {
    text.trim_start().starts_with(SPEAKERS[0].0) && text.contains("\n\nAssistant:")
}

/// The messages of a value that is a transcript. An open `Assistant:` at the end is left off.
pub fn read<'a>(value: &'a Value<'a>, ledger: &mut Ledger) -> Option<Vec<Message<'a>>> {
    let Value::Str(text) = value else { return None };
    if !is_transcript(text) {
        return None;
    }
    let first = text.len() - text.trim_start().len();
    let mut turns = vec![(first, SPEAKERS[0])];
    for (newline, _) in text.match_indices('\n').filter(|(at, _)| *at > first && text[..*at].ends_with('\n')) {
        if let Some(speaker) = SPEAKERS.iter().find(|(name, _)| text[newline + 1..].starts_with(name)) {
            turns.push((newline + 1, *speaker));
        }
    }
    ledger.read(value);
    let mut messages = Vec::new();
    for (index, (at, (name, role))) in turns.iter().enumerate() {
        let end = turns.get(index + 1).map_or(text.len(), |(next, _)| *next);
        let said = text[at + name.len()..end].trim_start();
        let (start, said) = (end - said.len(), said.trim_end());
        if said.is_empty() && *role == Role::Assistant && end == text.len() {
            break;
        }
        ledger.note_stretch(value, start..start + said.len(), *role);
        messages.push(Message::new(*role, said));
    }
    Some(messages)
}
