//! The engine as a processor's [`Host`].

use std::sync::LazyLock;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Model;
use crate::chat::Prepared;
use crate::manifest::Counts;
use crate::processor::{Chat, Conversation, Host, Reject, Role, Specials, Vocabulary};
use crate::tokenizer::{Encoder, Spelled};

pub const CONTROL_TOKEN_AS_TEXT: &str = "control_token_as_text";

/// Counts each event once for each record.
#[derive(Default)]
pub struct Notes {
    record: u64,
    /// An event, its count, and the last record that it happened to.
    events: Vec<(String, u64, u64)>,
}

impl Notes {
    pub fn add(&mut self, event: &str) {
        match self.events.iter_mut().find(|(known, ..)| known == event) {
            Some((_, count, last)) => *count += u64::from(std::mem::replace(last, self.record) != self.record),
            None => self.events.push((event.to_owned(), 1, self.record)),
        }
    }

    pub fn has(&self, event: &str) -> bool {
        self.events.iter().any(|(known, _, last)| *last == self.record && known == event)
    }

    pub fn take(&mut self) -> Counts {
        self.events.drain(..).map(|(event, count, _)| (event, count)).collect()
    }
}

pub struct Session<'m> {
    model: Option<(&'m Model, Encoder<'m>)>,
    pub notes: Notes,
    seed: u64,
    pub used_seed: bool,
    /// Whether to fill `texts`.
    keeps_texts: bool,
    /// What the processor had tokenized or rendered for this record, system prompts aside.
    pub texts: Vec<String>,
    /// The hash of the first user message or, where there is none, of the first text.
    pub prompt: Option<u64>,
    /// The hash of the system prompts, if texts are kept.
    pub system: u64,
    wants_prompt: bool,
    is_fresh: bool,
}

fn no_tokenizer() -> Reject {
    Reject::failed("needs a tokenizer").help("add `tokenizer:` to the recipe")
}

fn unencodable(error: impl std::fmt::Display) -> Reject {
    Reject::malformed("unencodable", format!("the tokenizer cannot encode it: {error}"))
}

impl<'m> Session<'m> {
    pub fn new(model: Option<&'m Model>, keeps_texts: bool, wants_prompt: bool) -> Self {
        let model = model.map(|model| (model, Encoder::new(&model.tokenizer)));
        Self {
            model,
            notes: Notes::default(),
            seed: 0,
            used_seed: false,
            keeps_texts,
            texts: Vec::new(),
            prompt: None,
            system: 0,
            wants_prompt,
            is_fresh: true,
        }
    }

    pub fn start_record(&mut self, seed: u64) {
        (self.seed, self.used_seed, self.prompt, self.system, self.is_fresh) = (seed, false, None, 0, true);
        self.notes.record += 1;
        self.texts.clear();
    }

    /// Notes text that the record is made of, for dedup, decontamination and splitting.
    pub fn see(&mut self, text: &str, is_prompt: bool) {
        self.is_fresh = false;
        if self.wants_prompt && is_prompt {
            self.prompt.get_or_insert_with(|| xxh3_64(text.trim().as_bytes()));
        }
        self.texts.extend(self.keeps_texts.then(|| text.to_owned()));
    }

    /// Takes the texts seen so far as the pieces of one.
    pub fn join_texts(&mut self) {
        if self.texts.len() > 1 {
            let whole = std::mem::take(&mut self.texts).join(" ");
            self.prompt = None;
            self.see(&whole, true);
        }
    }

    pub fn has_seen_text(&self) -> bool {
        !self.is_fresh
    }

    fn prepare(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Prepared, Reject> {
        self.system = 0;
        for message in &conversation.messages {
            if matches!(message.role, Role::System | Role::Developer) {
                if self.keeps_texts {
                    self.system = xxh3_64_with_seed(message.content.trim().as_bytes(), self.system);
                }
                continue;
            }
            self.see(&message.content, message.role == Role::User);
            if self.keeps_texts {
                self.texts.extend(
                    [message.reasoning.to_string()]
                        .into_iter()
                        .chain(message.tool_calls.iter().map(crate::processor::json_text)),
                );
            }
        }
        let (model, _) = self.model.as_ref().ok_or_else(no_tokenizer)?;
        let prepared =
            model.templates.apply(&model.tokenizer, conversation, generation_prompt, |event| self.notes.add(event))?;
        if !prepared.spelled_at.is_empty() {
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        Ok(prepared)
    }
}

impl Vocabulary for Session<'_> {
    fn specials(&self) -> &Specials {
        static NONE: LazyLock<Specials> = LazyLock::new(Specials::default);
        self.model.as_ref().map_or_else(|| &*NONE, |(model, _)| model.tokenizer.specials())
    }

    fn token_id(&self, token: &str) -> Option<u32> {
        self.model.as_ref()?.0.tokenizer.token_id(token)
    }

    fn token_text(&self, id: u32) -> Option<String> {
        self.model.as_ref()?.0.tokenizer.token_text(id)
    }
}

impl Host for Session<'_> {
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject> {
        let opens_record = self.is_fresh;
        self.see(text, true);
        let (model, encoder) = self.model.as_mut().ok_or_else(no_tokenizer)?;
        let spelled = if model.templates.settings.parse_control_tokens { Spelled::Parsed } else { Spelled::Text };
        if encoder.encode(text, spelled, &[], out).map_err(unencodable)? > 0 {
            opens_record.then(|| model.templates.check_not_rendered(&model.tokenizer, text)).transpose()?;
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        Ok(())
    }

    fn render(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        Ok(self.prepare(conversation, generation_prompt)?.chat)
    }

    fn encode_chat(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        let Prepared { mut chat, spelled_at } = self.prepare(conversation, generation_prompt)?;
        let (model, encoder) = self.model.as_mut().ok_or_else(no_tokenizer)?;
        let spelled =
            if model.templates.settings.parse_control_tokens { Spelled::Parsed } else { Spelled::TextAt(&spelled_at) };
        if encoder.encode(&chat.text, spelled, &chat.trained, &mut chat.tokens).map_err(unencodable)? > 0 {
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        Ok(chat)
    }

    fn seed(&mut self) -> u64 {
        self.used_seed = true;
        self.seed
    }

    fn note(&mut self, event: &str) {
        self.notes.add(event);
    }
}
