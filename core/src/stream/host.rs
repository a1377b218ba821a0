//! The engine as a processor's [`Host`].

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::pictured::Pictured;
use crate::chat::{Prepared, PrintedKey, WeightedSpan};
use crate::manifest::Counts;
use crate::processor::{Chat, Conversation, Host, Part, Reject, Role, Specials, TRAINED, Vocabulary};
use crate::resolve::{ChatTokenizer, vocabulary};
use crate::shapes::BEYOND_MESSAGES;
use crate::tokenizer::{Encoder, Spelled};

pub const CONTROL_TOKEN_AS_TEXT: &str = "control_token_as_text";
/// Each costs a pass over the text.
const MOST_WEIGHTS: usize = 256;

/// Counts each event once for each record.
#[derive(Default)]
pub struct Notes {
    counts: Vec<(String, u64)>,
    /// Which of them have happened to the current record, in that order.
    current: Vec<usize>,
}

impl Notes {
    pub fn add(&mut self, name: &str) {
        let event = self.counts.iter().position(|(known, _)| known == name).unwrap_or_else(|| {
            self.counts.push((name.to_owned(), 0));
            self.counts.len() - 1
        });
        if !self.current.contains(&event) {
            self.current.push(event);
            self.counts[event].1 += 1;
        }
    }

    /// Whether it has happened to the current record.
    pub fn has(&self, name: &str) -> bool {
        self.current.iter().any(|event| self.counts[*event].0 == name)
    }

    /// A place to [`Self::rewind`] to. The record's start is 0.
    pub fn mark(&self) -> usize {
        self.current.len()
    }

    /// For work that is to be done again.
    pub fn rewind(&mut self, mark: usize) {
        for event in self.current.drain(mark..) {
            self.counts[event].1 -= 1;
        }
    }

    pub fn take(&mut self) -> Counts {
        self.current.clear();
        self.counts.drain(..).filter(|(_, count)| *count > 0).collect()
    }
}

/// What the processor has done with the current record.
#[derive(Default)]
pub struct Usage {
    pub used_seed: bool,
    /// A chat had other weights than 0 and 1.
    pub has_weights: bool,
    /// The further keys that the template has printed.
    pub printed: Vec<PrintedKey>,
    /// The hash of the first prompt or text, where the host is asked to watch for it.
    pub first_prompt: Option<u64>,
    has_encoded: bool,
}

pub struct EngineHost<'m> {
    model: Option<(&'m ChatTokenizer, Encoder<'m>)>,
    pub notes: Notes,
    pub usage: Usage,
    seed: u64,
    /// Only its processor knows the prompt of a record that has no known shape.
    pub watches_prompt: bool,
    pub(super) pictured: Pictured,
}

fn no_tokenizer() -> Reject {
    Reject::failed("needs a tokenizer").help("add `tokenizer:` to the recipe")
}

fn unencodable(error: impl std::fmt::Display) -> Reject {
    Reject::malformed("unencodable", format!("the tokenizer cannot encode it: {error}"))
}

pub fn prompt_hash(text: &str) -> u64 {
    xxh3_64(text.trim().as_bytes())
}

/// A processor may have changed a message without moving its weights.
fn check_weights(conversation: &Conversation) -> Result<(), Reject> {
    for message in &conversation.messages {
        for weight in message.weights.iter().filter(|_| message.is_trained()) {
            let exists = match &weight.part {
                Part::Whole => true,
                Part::Content(range) => message.content.get(range.clone()).is_some(),
                Part::Reasoning(range) => message.reasoning.get(range.clone()).is_some(),
                Part::Call(index) => *index < message.tool_calls.len(),
            };
            if !exists || !weight.weight.is_finite() || weight.weight < 0.0 {
                return Err(Reject::failed(format!("passed a message that {weight:?} does not fit")));
            }
        }
    }
    Ok(())
}

fn ranges(spans: &[WeightedSpan], is_wanted: impl Fn(f32) -> bool) -> Vec<Range<usize>> {
    spans.iter().filter(|span| is_wanted(span.weight)).map(|span| span.range.clone()).collect()
}

impl<'m> EngineHost<'m> {
    pub fn new(model: Option<&'m ChatTokenizer>) -> Self {
        let model = model.map(|model| (model, Encoder::new(&model.tokenizer)));
        Self {
            model,
            notes: Notes::default(),
            usage: Usage::default(),
            seed: 0,
            watches_prompt: false,
            pictured: Pictured::default(),
        }
    }

    pub fn start_record(&mut self, seed: u64) {
        self.seed = seed;
        self.usage = Usage::default();
        self.watches_prompt = false;
        self.notes.current.clear();
    }

    fn see_prompt(&mut self, text: &str) {
        if self.watches_prompt {
            self.usage.first_prompt.get_or_insert_with(|| prompt_hash(text));
        }
    }

    fn prepare(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Prepared, Reject> {
        check_weights(conversation)?;
        self.usage.has_encoded = true;
        if let Some(question) = conversation.messages.iter().find(|message| message.role == Role::User) {
            self.see_prompt(&question.content);
        }
        let (model, _) = self.model.as_ref().ok_or_else(no_tokenizer)?;
        let mut prepared =
            model.templates.apply(&model.tokenizer, conversation, generation_prompt, |event| self.notes.add(event))?;
        if let Some(vision) = &model.vision {
            self.pictured.expand(vision, conversation, &mut prepared)?;
        }
        if !prepared.spelled_at.is_empty() {
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        if generation_prompt && !prepared.printed.is_empty() || conversation.continues_reply {
            self.notes.add(BEYOND_MESSAGES);
        }
        self.usage.has_weights |= prepared.spans.iter().any(|span| span.weight != 0.0 && span.weight != 1.0);
        self.usage.printed.append(&mut prepared.printed);
        Ok(prepared)
    }

    /// The ids of a chat, with [`TRAINED`] on those that hold a byte of `marked`.
    fn tokens(&mut self, prepared: &Prepared, marked: &[Range<usize>]) -> Result<Vec<u32>, Reject> {
        let (model, encoder) = self.model.as_mut().ok_or_else(no_tokenizer)?;
        let spelled = if model.templates.settings.parse_control_tokens {
            Spelled::Parsed
        } else {
            Spelled::TextAt(&prepared.spelled_at)
        };
        let mut tokens = Vec::new();
        if encoder.encode(&prepared.text, spelled, marked, &mut tokens).map_err(unencodable)? > 0 {
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        Ok(tokens)
    }

    /// A token that holds switched-off text, other than the white space around it, is not trained.
    fn switch_off(&mut self, prepared: &Prepared, tokens: &mut [u32]) -> Result<(), Reject> {
        let mut off = ranges(&prepared.spans, |weight| weight == 0.0);
        for range in &mut off {
            let text = prepared.text[range.clone()].trim_start();
            *range = range.end - text.len()..range.end - text.len() + text.trim_end().len();
        }
        off.retain(|range| !range.is_empty());
        if !off.is_empty() {
            for (token, marked) in tokens.iter_mut().zip(self.tokens(prepared, &off)?) {
                *token &= !(marked & TRAINED);
            }
        }
        Ok(())
    }

    /// A token that holds text of two weights gets the larger.
    fn weights(&mut self, prepared: &Prepared, tokens: &[u32]) -> Result<Vec<f32>, Reject> {
        if prepared.spans.iter().all(|span| span.weight == 0.0 || span.weight == 1.0) {
            return Ok(Vec::new());
        }
        let mut levels: Vec<f32> =
            prepared.spans.iter().map(|span| span.weight).filter(|weight| *weight > 0.0).collect();
        levels.sort_by(f32::total_cmp);
        levels.dedup();
        if levels.len() > MOST_WEIGHTS || levels.iter().any(|weight| !weight.is_finite()) {
            return Err(Reject::malformed(
                "bad_switch",
                format!("it has over {MOST_WEIGHTS} different weights, or one too large"),
            )
            .help("round them"));
        }
        let mut weights = vec![levels[0]; tokens.len()];
        for level in &levels[1..] {
            let marked = self.tokens(prepared, &ranges(&prepared.spans, |weight| weight == *level))?;
            for (weight, _) in weights.iter_mut().zip(marked).filter(|(_, token)| token & TRAINED != 0) {
                *weight = *level;
            }
        }
        Ok(weights)
    }
}

impl Vocabulary for EngineHost<'_> {
    fn specials(&self) -> &Specials {
        vocabulary(self.model.as_ref().map(|(model, _)| *model)).specials()
    }

    fn token_id(&self, token: &str) -> Option<u32> {
        self.model.as_ref()?.0.tokenizer.token_id(token)
    }

    fn token_text(&self, id: u32) -> Option<String> {
        self.model.as_ref()?.0.tokenizer.token_text(id)
    }
}

impl Host for EngineHost<'_> {
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject> {
        let opens_record = !std::mem::replace(&mut self.usage.has_encoded, true);
        self.see_prompt(text);
        let (model, encoder) = self.model.as_mut().ok_or_else(no_tokenizer)?;
        let spelled = if model.templates.settings.parse_control_tokens { Spelled::Parsed } else { Spelled::Text };
        if encoder.encode(text, spelled, &[], out).map_err(unencodable)? > 0 {
            if opens_record {
                model.templates.check_not_rendered(&model.tokenizer, text)?;
            }
            self.notes.add(CONTROL_TOKEN_AS_TEXT);
        }
        Ok(())
    }

    fn render(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        let Prepared { text, spans, lost_reasoning, .. } = self.prepare(conversation, generation_prompt)?;
        Ok(Chat { text, trained: ranges(&spans, |weight| weight > 0.0), lost_reasoning, ..Chat::default() })
    }

    fn encode_chat(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        let prepared = self.prepare(conversation, generation_prompt)?;
        let trained = ranges(&prepared.spans, |weight| weight > 0.0);
        let mut tokens = self.tokens(&prepared, &trained)?;
        self.switch_off(&prepared, &mut tokens)?;
        let weights = self.weights(&prepared, &tokens)?;
        let mut chat = Chat { text: prepared.text, trained, tokens, weights, lost_reasoning: prepared.lost_reasoning };
        if let Some((ChatTokenizer { vision: Some(vision), tokenizer, .. }, _)) = &self.model {
            // Unlike a tokenizer, a processor adds the BOS that a template has not written.
            let prefix = &tokenizer.specials().prefix;
            if !chat.tokens.starts_with(prefix) {
                chat.tokens.splice(..0, prefix.iter().copied());
                chat.weights.splice(..0, vec![0.0; if chat.weights.is_empty() { 0 } else { prefix.len() }]);
            }
            self.pictured.complete(vision, conversation, &mut chat)?;
        }
        Ok(chat)
    }

    fn seed(&mut self) -> u64 {
        self.usage.used_seed = true;
        self.seed
    }

    fn note(&mut self, event: &str) {
        self.notes.add(event);
    }
}
