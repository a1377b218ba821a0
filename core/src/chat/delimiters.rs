//! Trims what a reply printed down to what the model would write: after the header, through the stop token.

use std::ops::Range;

use super::render::{Rendered, Stretch};
use crate::processor::{Message, Role};

/// What a template writes before a reply when it asks the model for one.
#[derive(Debug, PartialEq)]
pub struct Header {
    pub text: String,
    /// The lengths at which it may be cut short without splitting a marker or a word.
    pub joints: Vec<usize>,
}

impl Header {
    /// How much of the header `text` opens with.
    pub fn shared_with(&self, text: &str) -> usize {
        let common = self.text.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
        self.joints.iter().rfind(|&&joint| joint <= common).copied().unwrap_or(0)
    }
}

/// How a template lays out a reply, as learned from probes.
#[derive(Debug, Default)]
pub struct ReplyDelimiters {
    pub headers: Vec<Header>,
    /// The part of a header that every reply to a user has.
    pub role_header: String,
    /// The markers that end a reply. The first ends a last, plain one.
    pub stops: Vec<String>,
    /// Markers that end a tool call by opening its result.
    pub call_stops: Vec<String>,
    /// The recipe's `stop_token`, for replies that the template leaves open.
    pub appended_stop: Option<String>,
    pub prints_text_beside_calls: bool,
    /// The markers around a tool's result, if it has some of its own.
    pub result_wrapper: Option<Wrapper>,
}

#[derive(Debug)]
pub struct Wrapper {
    pub opens: String,
    pub closes: String,
}

impl Wrapper {
    /// The results in a text that spells the wrapper around each, as Hermes' sets do. None for any other text.
    pub fn unwrap<'t>(&self, text: &'t str) -> Option<Vec<&'t str>> {
        let wrapped = text.trim().strip_suffix(&self.closes)?.split(&self.closes);
        wrapped.map(|result| Some(result.trim().strip_prefix(&self.opens)?.trim())).collect()
    }
}

impl ReplyDelimiters {
    /// Cuts each stretch down to its trained span. `Err` holds the index of a trained reply that cannot be placed.
    pub fn trim(
        &self,
        rendered: &mut Rendered,
        messages: &[Message],
        by_tags: bool,
    ) -> Result<(), (usize, &'static str)> {
        let Rendered { text, stretches, .. } = rendered;
        let mut insertions = Vec::new();
        for index in 0..stretches.len() {
            let Stretch { message, range } = stretches[index].clone();
            let next = stretches.get(index + 1).cloned();
            let problem = |what| if messages[message].train { Err((message, what)) } else { Ok(()) };
            let previous = index.checked_sub(1).map(|before| &stretches[before]);
            let is_first = previous.is_none_or(|previous| previous.message != message);
            let mut start = range.start.max(previous.map_or(0, |previous| previous.range.end)).min(range.end);
            if is_first {
                let goes_on =
                    message > 0 && matches!(messages[message - 1].role, Role::Assistant | Role::Tool | Role::Other);
                // With no header to look for, an opening reply cannot be told from the template's own opening.
                let answers = goes_on || (message > 0 && messages[message - 1].role == Role::User);
                let can_tell = answers || by_tags || !self.role_header.is_empty();
                match self.header_length(&text[start..range.end], goes_on || by_tags).filter(|_| can_tell) {
                    Some(length) => start += length,
                    None => problem("the template writes no role header before it")?,
                }
            }
            let has_calls = !messages[message].tool_calls.is_empty();
            let end = match self.stop_end(text, start..range.end, has_calls) {
                Some(end) => end,
                None if !is_first && text[start..range.end].trim().is_empty() => start,
                // The turn is not over: more of this reply, or another reply, follows at once.
                None if next.is_some_and(|next| {
                    (by_tags && next.message == message)
                        || (next.range.start == range.end && !self.opens_turn(&text[next.range]))
                }) =>
                {
                    range.end
                }
                None if self.appended_stop.is_some() => {
                    insertions.push(index);
                    range.end
                }
                None => problem("the template writes no stop token after it").map(|()| range.end)?,
            };
            stretches[index].range = start..end;
        }
        if let Some(stop) = self.appended_stop.as_ref().filter(|_| !insertions.is_empty()) {
            let (mut longer, mut copied) = (String::with_capacity(text.len()), 0);
            for (index, Stretch { range, .. }) in stretches.iter_mut().enumerate() {
                longer.push_str(&text[copied..range.end]);
                let (start, added) = (longer.len() - range.len(), insertions.binary_search(&index).is_ok());
                longer.push_str(if added { stop } else { "" });
                copied = range.end;
                *range = start..longer.len();
            }
            *text = longer + &text[copied..];
        }
        stretches.retain(|stretch| !stretch.range.is_empty());
        Ok(())
    }

    fn opens_turn(&self, text: &str) -> bool {
        !self.role_header.is_empty() && text.trim_start().starts_with(&self.role_header)
    }

    fn header_length(&self, text: &str, may_lack_one: bool) -> Option<usize> {
        let length = self.headers.iter().map(|header| header.shared_with(text)).max().unwrap_or(0);
        if text[..length].contains(&self.role_header) {
            return Some(length);
        }
        // Something stands before the header, such as a default system prompt before an opening reply.
        let Some(at) = text.find(&self.role_header) else { return may_lack_one.then_some(0) };
        let end = |header: &Header| {
            let lead = header.text.find(&self.role_header)?;
            let whole = format!("{}{}", &header.text[..lead], &text[at..]);
            Some(at + header.shared_with(&whole).saturating_sub(lead))
        };
        self.headers.iter().filter_map(end).max()
    }

    fn stop_end(&self, text: &str, reply: Range<usize>, has_calls: bool) -> Option<usize> {
        let stops = || self.stops.iter().chain(self.call_stops.iter().filter(|_| has_calls));
        let own = text[reply.clone()].trim_end();
        if stops().any(|stop| own.ends_with(stop)) {
            return Some(reply.start + own.len());
        }
        // Some templates close a turn only when they start the next, or after their loop.
        let after = text[reply.end..].trim_start();
        let following = stops().find(|stop| after.starts_with(*stop)).map(|stop| text.len() - after.len() + stop.len());
        let inside = stops().filter_map(|stop| own.rfind(stop).map(|at| reply.start + at + stop.len())).max();
        following.or(inside)
    }
}
