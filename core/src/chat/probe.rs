//! Learns a template's headers and stop tokens by rendering made-up conversations.

use std::sync::LazyLock;

use regex::Regex;

use super::delimiters::{Header, ReplyDelimiters, Wrapper};
use super::render::{Rendered, Renderer};
use crate::jinja::explain;
use crate::processor::{Conversation, Message, Role, Value, Vocabulary};
use crate::tokenizer::Tokenizer;

const TOOL: &str = r#"{"type": "function", "function": {"name": "probe", "description": "Probes.", "parameters":
    {"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}, "required": ["key"]}}}"#;
const CALL: &str =
    r#"{"type": "function", "id": "probe0001", "function": {"name": "probe", "arguments": {"key": "Zqvalue"}}}"#;
const FIRST_REPLY: &str = "Zqfirst";
const LAST_REPLY: &str = "Zqlast";

fn json(text: &'static str) -> Value<'static> {
    Value::parse(text.as_bytes(), false).expect("probes are valid JSON")
}

pub fn two_rounds() -> Conversation<'static> {
    let turns =
        [(Role::User, "Zqask"), (Role::Assistant, FIRST_REPLY), (Role::User, "Zqagain"), (Role::Assistant, LAST_REPLY)];
    Conversation { messages: turns.map(|(role, text)| Message::new(role, text)).into(), ..Conversation::default() }
}

pub fn with_reasoning() -> Conversation<'static> {
    let mut conversation = two_rounds();
    conversation.messages[3].reasoning = "Zqthought".into();
    conversation
}

/// A question, a reply with `calls` tool calls and `text`, a result, and an answer.
fn tool_round(calls: usize, text: &'static str) -> Conversation<'static> {
    let mut conversation = Conversation { tools: vec![json(TOOL)], ..two_rounds() };
    conversation.messages[1] = Message { tool_calls: vec![json(CALL); calls], ..Message::new(Role::Assistant, text) };
    let extra =
        [("tool_call_id", "probe0001"), ("name", "probe")].map(|(key, value)| (key.into(), Value::Str(value.into())));
    conversation.messages[2] = Message { extra: extra.into(), ..Message::new(Role::Tool, "Zqresult") };
    conversation
}

pub struct Prober<'a> {
    pub renderer: &'a mut Renderer,
    pub tokenizer: &'a Tokenizer,
    pub stop_token: Option<&'a str>,
}

/// The smallest units of template text, each with whether it is a marker: an added token, or text that looks like one.
pub fn atoms<'t>(mut text: &'t str, tokenizer: &Tokenizer) -> Vec<(&'t str, bool)> {
    static ATOM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\A(?:(<[^<> \n]+>|\[/?[A-Z_]+\])|[A-Za-z0-9]+|.)").expect("the pattern is valid")
    });
    let mut atoms = Vec::new();
    while let Some(found) = ATOM.captures(text) {
        let added = tokenizer.added().values().filter(|token| text.starts_with(*token) && !token.trim().is_empty());
        let added = added.map(String::len).max();
        let (atom, rest) = text.split_at(added.unwrap_or(found[0].len()));
        atoms.push((atom, added.is_some() || found.get(1).is_some()));
        text = rest;
    }
    atoms
}

impl Prober<'_> {
    fn render(
        &self,
        conversation: &Conversation,
        messages: usize,
        generation_prompt: bool,
    ) -> Result<Rendered, String> {
        let opening = conversation.with(conversation.messages[..messages].to_vec());
        self.renderer
            .render(&opening, generation_prompt)
            .map_err(|error| format!("it fails on a simple conversation: {}", explain(&error)))
    }

    fn markers<'t>(&self, text: &'t str) -> Vec<&'t str> {
        atoms(text, self.tokenizer).into_iter().filter(|(_, is_marker)| *is_marker).map(|(atom, _)| atom).collect()
    }

    fn header(&self, text: &str) -> Header {
        let ends = atoms(text, self.tokenizer).into_iter().scan(0, |end, (atom, _)| {
            *end += atom.len();
            Some(*end)
        });
        Header { text: text.to_owned(), joints: ends.collect() }
    }

    pub fn learn(&mut self) -> Result<ReplyDelimiters, String> {
        let prints_text = |prober: &Self| {
            let rendered = prober.render(&two_rounds(), 2, false);
            rendered.is_ok_and(|rendered| rendered.text.contains("Zqask") && rendered.text.contains(FIRST_REPLY))
        };
        if !prints_text(self) {
            self.renderer.content_as_parts = true;
            self.renderer.content_as_parts = prints_text(self);
        }
        if self.render(&tool_round(1, ""), 2, false).is_err() {
            self.renderer.arguments_as_text = true;
            self.renderer.arguments_as_text = self.render(&tool_round(1, ""), 2, false).is_ok();
        }
        let by_tags = std::mem::replace(&mut self.renderer.by_tags, false);
        let mut delimiters =
            ReplyDelimiters { appended_stop: self.stop_token.map(String::from), ..ReplyDelimiters::default() };
        let learned = self.learn_replies(&mut delimiters).map(|()| self.learn_calls(&mut delimiters));
        self.renderer.by_tags = by_tags;
        learned.map(|()| delimiters)
    }

    /// What the generation prompt adds where the reply numbered `reply` would start.
    fn prompt_before(&self, conversation: &Conversation, reply: usize) -> Result<Header, String> {
        let (asking, answered) =
            (self.render(conversation, reply, true)?, self.render(conversation, reply + 1, false)?);
        let start =
            answered.stretches.iter().find(|stretch| stretch.message == reply).map(|stretch| stretch.range.start);
        let same_so_far = start.and_then(|start| asking.text.strip_prefix(&answered.text[..start]));
        Ok(self.header(same_so_far.unwrap_or(&asking.text[asking.end_of_messages..])))
    }

    fn learn_replies(&self, delimiters: &mut ReplyDelimiters) -> Result<(), String> {
        let conversation = two_rounds();
        let Rendered { text, stretches, .. } = self.render(&conversation, 4, false)?;
        let around = |word: &str| {
            let at = text.find(word).ok_or("it leaves out a reply that is given as plain text")?;
            let own = stretches.iter().find(|stretch| stretch.range.contains(&at));
            let own = &own.ok_or("it does not print replies from a loop over the messages")?.range;
            Ok::<_, String>((&text[own.start..at], &text[at + word.len()..own.end], &text[own.end..]))
        };
        let ((lead, first_tail, after_first), (last_lead, last_tail, after_last)) =
            (around(FIRST_REPLY)?, around(LAST_REPLY)?);

        delimiters.headers = vec![self.prompt_before(&conversation, 1)?, self.prompt_before(&conversation, 3)?];
        let ignores_prompting = self.render(&conversation, 1, true)?.text == self.render(&conversation, 1, false)?.text;
        if delimiters.headers[0].shared_with(lead) == 0
            && (ignores_prompting || !delimiters.headers[0].text.is_empty())
            && !lead.trim().is_empty()
        {
            // The generation prompt says nothing about what stands before a reply, so all of that is header.
            let common = self.header(lead).shared_with(last_lead);
            delimiters.headers.insert(0, self.header(&lead[..common]));
        }
        let shared = delimiters.headers[0].shared_with(lead).min(delimiters.headers[0].shared_with(last_lead));
        delimiters.role_header = self.role_part(lead[..shared].trim());

        let earlier = self.stop_in(first_tail);
        let last = earlier.filter(|stop| last_tail.contains(stop)).or(self.stop_in(last_tail));
        let first_marker =
            |text| atoms(text, self.tokenizer).first().filter(|(_, is_marker)| *is_marker).map(|(atom, _)| *atom);
        let last = last.or(first_marker(after_last.trim_start()));
        // A template that closes no turn leaves the next role's marker to stop the model.
        let next_role = first_marker(after_first.trim_start()).filter(|marker| Some(*marker) == self.stop_token);
        delimiters.stops = [last, earlier, next_role].into_iter().flatten().map(String::from).collect();
        delimiters.stops.dedup();
        let ends_both = last.is_some_and(|last| earlier.is_some() || after_first.trim_start().starts_with(last));
        if !ends_both && self.stop_token.is_none() {
            let hint = first_marker(after_first.trim_start()).unwrap_or("TOKEN");
            return Err(format!(
                "it writes no stop token after a reply, so the model would not learn to stop\n  help: set `tokenizer: {{stop_token: \"{hint}\"}}`"
            ));
        }
        Ok(())
    }

    /// A header without the `<think>` or the like that may follow the role's name.
    fn role_part(&self, header: &str) -> String {
        let atoms = atoms(header, self.tokenizer);
        let named = atoms.iter().position(|(atom, is_marker)| !is_marker && atom.starts_with(char::is_alphanumeric));
        atoms[..named.map_or(atoms.len().min(1), |name| name + 1)].iter().map(|(atom, _)| *atom).collect()
    }

    /// The marker that ends a reply: one at which the model is known to stop, else the last of the first run.
    fn stop_in<'t>(&self, tail: &'t str) -> Option<&'t str> {
        let markers = self.markers(tail);
        let is_known =
            |marker: &&str| self.tokenizer.token_id(marker).is_some_and(|id| self.tokenizer.stop_ids.contains(&id));
        let run = atoms(tail, self.tokenizer)
            .into_iter()
            .skip_while(|(_, is_marker)| !is_marker)
            .take_while(|(_, is_marker)| *is_marker);
        let chosen = markers.iter().copied().find(|marker| Some(*marker) == self.stop_token);
        chosen.or(markers.into_iter().find(is_known)).or(run.last().map(|(atom, _)| atom))
    }

    fn result_wrapper(&self, stops: &[String]) -> Option<Wrapper> {
        let text = self.render(&tool_round(1, ""), 4, false).ok()?.text;
        let (before, after) = text.split_once("Zqresult")?;
        let (opens, is_opening_marker) = *atoms(before.trim_end(), self.tokenizer).last()?;
        let (closes, is_closing_marker) = *atoms(after.trim_start(), self.tokenizer).first()?;
        let is_wrapper = is_opening_marker && is_closing_marker && !stops.iter().any(|stop| stop == closes);
        is_wrapper.then(|| Wrapper { opens: opens.to_owned(), closes: closes.to_owned() })
    }

    fn learn_calls(&self, delimiters: &mut ReplyDelimiters) {
        delimiters.result_wrapper = self.result_wrapper(&delimiters.stops);
        let printed = |conversation: &Conversation, messages| {
            let Rendered { text, stretches, .. } = self.render(conversation, messages, false).ok()?;
            let own = stretches.into_iter().find(|stretch| stretch.message == 1)?.range;
            Some((text[own.clone()].to_owned(), text[own.end..].to_owned()))
        };
        delimiters.prints_text_beside_calls =
            printed(&tool_round(1, FIRST_REPLY), 2).is_some_and(|(own, _)| own.contains(FIRST_REPLY));
        delimiters.headers.extend(
            self.prompt_before(&tool_round(1, ""), 3).ok().filter(|header| !delimiters.headers.contains(header)),
        );
        for messages in [2, 4] {
            let Some((own, after)) = printed(&tool_round(1, ""), messages) else { continue };
            let Some((_, tail)) = own.rsplit_once("Zqvalue") else { continue };
            if delimiters
                .stops
                .iter()
                .chain(&delimiters.call_stops)
                .any(|stop| tail.contains(stop) || after.trim_start().starts_with(stop))
            {
                continue;
            }
            // A marker that closes each call comes twice in a turn of two calls; one that ends the turn comes once.
            let twice = printed(&tool_round(2, ""), messages).map(|(own, _)| own).unwrap_or_default();
            let ends_turn = |marker: &&str| tail.trim_end().ends_with(marker) && twice.matches(marker).count() <= 1;
            let own_stop = self.markers(tail).pop().filter(ends_turn);
            let stops_at_next_role = delimiters.stops.iter().any(|stop| Some(stop.as_str()) == self.stop_token);
            let result_opens = self
                .markers(&after)
                .first()
                .copied()
                .filter(|marker| stops_at_next_role && after.trim_start().starts_with(marker));
            delimiters.call_stops.extend(result_opens.or(own_stop).map(String::from));
        }
    }
}
