//! Keeps a control token that a record spells apart from those that the template writes.
//!
//! Before rendering, [`ESCAPE`] goes after the token's first character. Afterwards it is taken out again and its
//! place is noted, so the encoder knows which spellings are text. An `ESCAPE` in the record itself is doubled.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use minijinja::Value;

use crate::jinja::ESCAPE;
use crate::processor::{THINK_CLOSES, THINK_OPENS};

pub struct Escaper<'a> {
    control: Option<&'a AhoCorasick>,
    pub escaped: bool,
    pub bytes_seen: usize,
}

impl<'a> Escaper<'a> {
    /// `control` finds the control tokens and `ESCAPE`.
    pub fn new(control: Option<&'a AhoCorasick>) -> Self {
        Self { control, escaped: false, bytes_seen: 0 }
    }

    pub fn value(&mut self, text: &str) -> Value {
        self.escape(text, |_| false)
    }

    /// The tags around inline reasoning are part of a reply's structure, even where they are control tokens.
    pub fn reply(&mut self, text: &str) -> Value {
        let mut closed = !text.trim_start().starts_with(THINK_OPENS);
        self.escape(text, |found| match &text[found.clone()] {
            THINK_OPENS => text[..found.start].trim().is_empty(),
            THINK_CLOSES => !std::mem::replace(&mut closed, true),
            _ => false,
        })
    }

    fn escape(&mut self, text: &str, mut is_structure: impl FnMut(Range<usize>) -> bool) -> Value {
        self.bytes_seen += text.len();
        let (mut escaped, mut copied) = (String::new(), 0);
        for found in self.control.into_iter().flat_map(|control| control.find_iter(text)) {
            if !is_structure(found.range()) {
                let after_first = found.start() + text[found.start()..].chars().next().map_or(0, char::len_utf8);
                escaped.push_str(&text[copied..after_first]);
                escaped.push(ESCAPE);
                copied = after_first;
            }
        }
        self.escaped |= copied > 0;
        if copied == 0 { text.into() } else { (escaped + &text[copied..]).into() }
    }
}

/// Takes the escapes out of `text` and moves `spans` to match. Returns an offset inside each token that was escaped.
pub fn unescape<'s>(text: &mut String, spans: impl Iterator<Item = &'s mut Range<usize>>) -> Vec<usize> {
    let width = ESCAPE.len_utf8();
    let (mut plain, mut removed, mut inside_tokens) = (String::with_capacity(text.len()), Vec::new(), Vec::new());
    let mut rest = text.as_str();
    while let Some((before, after)) = rest.split_once(ESCAPE) {
        plain.push_str(before);
        removed.push(text.len() - after.len() - width);
        match after.strip_prefix(ESCAPE) {
            Some(_) => plain.push(ESCAPE),
            None => inside_tokens.push(plain.len().saturating_sub(1)),
        }
        rest = after.strip_prefix(ESCAPE).unwrap_or(after);
    }
    plain.push_str(rest);
    for edge in spans.flat_map(|span| [&mut span.start, &mut span.end]) {
        *edge -= width * removed.partition_point(|at| at < edge);
    }
    *text = plain;
    inside_tokens
}
