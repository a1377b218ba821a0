//! What dedup, decontamination and splits know a record by.

use std::borrow::Cow;

use xxhash_rust::xxh3::Xxh3Default;

use super::host::prompt_hash;
use crate::example::{Example, Ledger, Pair, Shape};
use crate::mapping;
use crate::processor::names::{Topics, among};
use crate::processor::{Message, Record, Reject, Value, as_text, json_text};
use crate::resolve::InputPipeline;
use crate::select::{Voice, Wording};
use crate::shapes::{MEDIA, objection, unread_prose};

/// Equal for records that must share a split.
pub fn split_key(example: &Example) -> Option<u64> {
    match example {
        Example::Other(texts) if !texts.is_empty() => Some(prompt_hash(&texts.join("\n"))),
        _ => example.opening().map(prompt_hash),
    }
}

/// All that an example says: its prose and its tool calls.
pub fn everything_said<'e>(example: &'e Example) -> Vec<Cow<'e, str>> {
    let calls = example.messages().flat_map(|message| &message.tool_calls).map(|call| json_text(call).into());
    example.texts().into_iter().map(Cow::from).chain(calls).collect()
}

/// A hash of texts that cannot run into each other.
#[derive(Default)]
struct Digest(Xxh3Default);

impl Digest {
    fn add(&mut self, text: &str) {
        self.0.update(&text.len().to_le_bytes());
        self.0.update(text.as_bytes());
    }

    /// One question about two images is two questions.
    fn add_media(&mut self, value: &Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add_media(item)),
            Value::Object(entries) => {
                for (key, member) in entries.iter() {
                    if among(MEDIA, key)
                        || key == "content" && matches!(member, Value::Array(parts) if parts.iter().any(is_media_part))
                    {
                        self.add(&json_text(member));
                    } else {
                        self.add_media(member);
                    }
                }
            }
            _ => {}
        }
    }

    /// Where two answers differ in a few words only, those words are all that the pair teaches.
    fn add_small_difference(&mut self, pair: &Pair) {
        const FEW: usize = 40;
        let (Some(chosen), Some(rejected)) = (pair.chosen.messages.last(), pair.rejected.messages.last()) else {
            return;
        };
        let (a, b) = (chosen.content.as_bytes(), rejected.content.as_bytes());
        let before = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let after = a[before..].iter().rev().zip(b[before..].iter().rev()).take_while(|(a, b)| a == b).count();
        if before + after >= FEW && a.len().max(b.len()) - before - after <= FEW {
            self.0.update(&a[before..a.len() - after]);
        }
    }

    /// What is written beside the example, and could make the record another.
    fn add_beside(&mut self, pipeline: &InputPipeline, record: &Record, example: &Example, ledger: &mut Ledger) {
        let is_open = pipeline.takes.is_open();
        if !is_open && pipeline.kept_fields.is_empty() {
            return;
        }
        if let Example::Other(_) = example {
            // All its prose is compared as such, but labels are too short to count there.
            let named =
                record.entries().iter().filter(|(name, _)| pipeline.takes == Shape::Raw && pipeline.keeps(name));
            for (_, labels) in named.filter(|(_, value)| are_labels(value)) {
                self.add(&json_text(labels));
            }
            return;
        }
        for unread in ledger.unread(&record.0) {
            let top = unread.path.split('.').next().unwrap_or_default();
            let tells_apart = || match example {
                // Beside a prompt alone, any field may be its answer.
                Example::Prompt(_) => !Topics::of(unread.key()).is_metadata(),
                Example::Document(_) => objection(&unread, example).is_some(),
                _ => objection(&unread, example).is_some() || unread_prose(&unread, example) > 0,
            };
            let is_passed_on = pipeline.own_fields.is_empty() || among(&pipeline.own_fields, top);
            let counts = if is_open { is_passed_on && tells_apart() } else { pipeline.keeps(top) };
            if counts {
                self.add(&unread.path);
                self.add(&json_text(&unread.value));
            }
        }
        if let Example::Prompt(prompt) = example {
            self.add(&prompt.reference.map(json_text).unwrap_or_default());
            // In verl's data, one prompt in two environments is two tasks.
            for path in ["extra_info.tools_kwargs", "extra_info.interaction_kwargs"] {
                mapping::value_at(record, path).inspect(|environment| self.add(&json_text(environment)));
            }
        }
    }
}

fn are_labels(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().all(are_labels),
        _ => as_text(value).is_some_and(|text| text.len() <= "false".len()),
    }
}

fn is_media_part(part: &Value) -> bool {
    matches!(crate::processor::field(part, "type"), Some(Value::Str(kind)) if ["image", "audio", "video"].iter().any(|word| kind.contains(word)))
}

/// The texts by which dedup compares a record, and a hash of all else that copies must have in common.
pub struct Compared<'e> {
    texts: Vec<(Voice, Cow<'e, str>)>,
    context: Digest,
}

impl<'e> Compared<'e> {
    /// `on` is the recipe's: nothing, `prompt`, or fields. `original` is the record before its `fields`.
    pub fn of(
        on: &[String],
        pipeline: &InputPipeline,
        (record, original): (&'e Record, Option<&'e Record>),
        example: &'e Example,
        ledger: &mut Ledger,
    ) -> Result<Self, Reject> {
        let mut compared = Self { texts: Vec::new(), context: Digest::default() };
        let on_prompt = on == ["prompt"] && !matches!(example, Example::Other(_));
        if !on.is_empty() && !on_prompt {
            for path in on {
                let value = mapping::value_at(record, path).or_else(|| mapping::value_at(original?, path));
                let value = value.ok_or_else(|| {
                    Reject::malformed("missing_field", format!("it has no `{path}`, which `dedup` compares"))
                })?;
                compared
                    .texts
                    .push((Voice::Document, as_text(&value).map_or_else(|| json_text(&value), String::from).into()));
            }
            return Ok(compared);
        }
        match example {
            Example::Document(text) => compared.texts.push((Voice::Document, Cow::from(&**text))),
            Example::Other(texts) if texts.is_empty() => {
                compared.texts.push((Voice::Prompt, json_text(&record.0).into()))
            }
            // Any of several texts may be a question about another.
            Example::Other(texts) => {
                let voice = if texts.len() == 1 { Voice::Document } else { Voice::Prompt };
                compared.texts.extend(texts.iter().map(|text| (voice, Cow::from(*text))));
            }
            _ => {
                for message in example.messages().filter(|message| !(on_prompt && message.is_reply())) {
                    compared.add_message(message);
                }
            }
        }
        if let Some(conversation) =
            example.conversation().filter(|own| !own.tools.is_empty() || !own.template_args.is_empty())
        {
            compared.context.add(&format!("{:?}{:?}", conversation.tools, conversation.template_args));
        }
        if let (Example::Pair(pair), false) = (example, on_prompt) {
            compared.context.add_small_difference(pair);
        }
        if pipeline.takes.is_open() && !matches!(example, Example::Document(_)) {
            compared.context.add_media(&record.0);
        }
        if !on_prompt {
            compared.context.add_beside(pipeline, record, example, ledger);
        }
        Ok(compared)
    }

    fn add_message(&mut self, message: &'e Message) {
        self.context.add(message.role_name());
        if message.role.is_system() {
            return self.context.add(message.content.trim());
        }
        let voice = if message.is_reply() { Voice::Reply } else { Voice::Prompt };
        if !message.reasoning.is_empty() {
            self.texts.push((voice, Cow::from(&*message.reasoning)));
        }
        self.texts.push((voice, Cow::from(&*message.content)));
        for call in &message.tool_calls {
            self.context.add(&json_text(crate::processor::field(call, "function").unwrap_or(call)));
        }
        if message.is_reply() && (!message.train || message.is_weighted()) {
            self.context.add(&format!("{:?}{}", message.weights, message.train));
        }
    }

    /// With the hash of the record's images, which are a part of its prompt.
    pub fn showing(mut self, on: &[String], images: Option<u64>) -> Self {
        if let Some(hash) = images.filter(|_| on.is_empty() || on == ["prompt"]) {
            self.context.0.update(&hash.to_le_bytes());
        }
        self
    }

    pub fn wording(&self) -> (Wording, u64) {
        let mut wording = Wording::default();
        for (voice, text) in &self.texts {
            wording.push(*voice, text);
        }
        (wording, self.context.0.digest())
    }

    pub fn exact_hash(mut self) -> u128 {
        for (_, text) in &self.texts {
            self.context.add(text);
        }
        self.context.0.digest128()
    }
}

/// Equal for records that are exact copies. It serves where their rows cannot: random choices make those differ, and so do
/// the ids and times that `text` passes on.
pub fn content_hash(pipeline: &InputPipeline, record: &Record) -> u128 {
    let mut ledger = Ledger::default();
    let example = pipeline.recognise(record, &mut ledger).unwrap_or(Example::Other(Vec::new()));
    let mut digest = Digest::default();
    if pipeline.takes != Shape::Raw && !matches!(example, Example::Other(_)) {
        if let Example::Prompt(prompt) = &example {
            prompt.last_replies.iter().for_each(|reply| digest.add(&reply.content));
        }
        let whole = Compared::of(&[], pipeline, (record, None), &example, &mut ledger);
        return whole.map_or(0, Compared::exact_hash) ^ digest.0.digest128();
    }
    let is_visible = |name: &str| pipeline.own_fields.is_empty() || among(&pipeline.own_fields, name);
    let counts = |name: &str| is_visible(name) && (pipeline.takes == Shape::Raw || !Topics::of(name).is_identifier());
    let mut counted = record.entries().iter().filter(|(name, _)| counts(name)).peekable();
    if counted.peek().is_none() {
        digest.add(&json_text(&record.0));
    }
    for (name, value) in counted {
        digest.add(name);
        digest.add(&json_text(value));
    }
    digest.add_media(&record.0);
    digest.0.digest128()
}
