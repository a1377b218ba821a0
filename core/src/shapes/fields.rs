//! The names of a record's own fields, and looking them up.

use std::sync::LazyLock;

use crate::example::{Ledger, Place};
use crate::processor::names::among;
use crate::processor::{Record, Value, field};

/// Fields that hold a whole conversation.
pub const LISTS: &[&str] = &["messages", "conversations", "conversation"];
/// Gemini's name for a conversation, which others give to a document.
const CONTENTS: &str = "contents";
/// Fields that make up the user's turn. A passage under one of its rarer names goes in before [`ASKING`].
pub const QUESTIONS: &[&str] =
    &["instruction", "prompt", "context", "passage", "article", "question", "problem", "query", "input", "inputs"];
pub const ASKING: &str = "question";
/// Further names for a passage. They are read only beside a question.
#[rustfmt::skip]
pub const PASSAGES: &[&str] = &[
    "contexts", "passages", "paragraph", "paragraphs", "document", "documents", "story", "background",
    "文章", "材料", "背景", "上下文",
];
/// The ways in which a question's options are named, each in the order A to J.
pub const LETTERED: [&[&str]; 5] = [
    &["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"],
    &[
        "option_a", "option_b", "option_c", "option_d", "option_e", "option_f", "option_g", "option_h", "option_i",
        "option_j",
    ],
    &["optiona", "optionb", "optionc", "optiond", "optione"],
    &["option1", "option2", "option3", "option4", "option5"],
    &["opa", "opb", "opc", "opd", "ope"],
];
pub const CHOICES: &[&str] = &["choices", "options", "选项"];
/// The first that is present is the reply.
pub const ANSWERS: &[&str] = &["output", "response", "completion", "solution", "answer", "target", "targets"];
/// The [`ANSWERS`] that can only be a reply. The others may be a reference to check one against.
pub const REPLIES: &[&str] = &["output", "response", "completion"];
#[rustfmt::skip]
pub const REASONING: &[&str] = &[
    "reasoning_content", "thinking", "reasoning", "chain_of_thought", "cot", "complex_cot", "long_cot", "rationale",
    "thought", "thoughts", "think", "thought_process", "thinking_process", "reasoning_trace", "reasoning_process",
    "思考", "思考过程", "思维链", "推理过程",
];
/// Fields that hold a document.
pub const DOCUMENTS: &[&str] = &["text", "content"];
/// Fields that hold a sentence as a list of words, and a tag for each.
pub const WORDS: &[&str] = &["words", "tokens"];
pub const TAGS: &[&str] = &["tags", "ner_tags", "labels", "pos_tags"];
/// The two sides of an encoder-decoder's record.
pub const SOURCES: &[&str] = &["source", "src", "document", "article", "text"];
pub const TARGETS: &[&str] = &["target", "tgt", "summary"];
pub const SYSTEMS: &[&str] =
    &["system", "system_prompt", "meta_instruction", "system_message", "system_instruction", "systemInstruction"];
/// The system prompt of OpenAI's Responses, which is read only beside their `input`.
pub const INSTRUCTIONS: &str = "instructions";
pub const TOOLS: &[&str] = &["tools", "functions"];
pub const CHOSEN: &[&str] = &["chosen", "chosen_messages", "chosen_response", "response_chosen", "preferred_output"];
pub const REJECTED: &[&str] =
    &["rejected", "rejected_messages", "rejected_response", "response_rejected", "non_preferred_output"];
/// Fields that say how good each of a list of replies is, the higher the better.
pub const SCORES: &[&str] = &["scores", "score", "rewards", "reward", "ratings", "rating", "评分", "分数"];
pub const MEDIA: &[&str] =
    &["images", "image", "videos", "video", "audios", "audio", "image_url", "image_path", "video_url", "audio_url"];
pub const TEMPLATE_ARGUMENTS: &str = "chat_template_kwargs";
pub const ENABLE_THINKING: &str = "enable_thinking";

/// Every top-level field that a shape of chats reads, for [`Processor::fields`](crate::processor::Processor::fields).
pub fn fields() -> Vec<String> {
    let others = &["history", "text", CONTENTS, INSTRUCTIONS, TEMPLATE_ARGUMENTS, ENABLE_THINKING][..];
    let groups = [
        LISTS, QUESTIONS, PASSAGES, CHOICES, ANSWERS, REASONING, SYSTEMS, TOOLS, CHOSEN, REJECTED, SCORES, MEDIA,
        others,
    ];
    let names = groups.into_iter().chain(LETTERED).flatten().copied();
    names.chain(super::switches::names()).map(String::from).collect()
}

/// Whether a field of this name may go into an example.
pub fn may_be_read(name: &str) -> bool {
    static OF_CHATS: LazyLock<Vec<String>> = LazyLock::new(fields);
    among(&OF_CHATS, name) || among(DOCUMENTS, name) || super::switches::may_be_switch(name)
}

/// Whether a field of this name may hold messages.
pub fn may_hold_messages(name: &str) -> bool {
    let groups = [LISTS, QUESTIONS, ANSWERS, CHOSEN, REJECTED, &["history", CONTENTS]];
    groups.iter().any(|names| among(names, name))
}

/// Whether a field of this name is a list or an object wherever its text spells one.
pub fn may_hold_list(name: &str) -> bool {
    let others = &["history", "chosen_messages", "rejected_messages", "contexts", "passages", TEMPLATE_ARGUMENTS][..];
    let is_listed = [LISTS, CHOICES, WORDS, TAGS, SCORES, others].iter().any(|names| among(names, name));
    is_listed || super::switches::is_known(name)
}

/// The fields that would be read in place of the `given` ones: their other names and, for a whole exchange, a conversation.
pub fn overruled(given: &[&str]) -> Vec<&'static str> {
    let has = |names: &[&str]| names.iter().any(|name| given.contains(name));
    let mut overruled = Vec::new();
    for names in [LISTS, ANSWERS, REASONING, DOCUMENTS, SYSTEMS, TOOLS, CHOSEN, REJECTED] {
        if has(names) || (names == LISTS && has(QUESTIONS) && has(ANSWERS)) {
            overruled.extend(names);
        }
    }
    overruled
}

/// The fields of a record, with those of the request that OpenAI's preference format holds under `input`.
#[derive(Clone, Copy)]
pub struct Fields<'a, 'k> {
    pub record: &'a Record<'a>,
    request: Option<&'a Value<'a>>,
    /// A bit for each name. Most of the names that are asked for are absent, and this tells so at once.
    name_bits: u128,
    /// If there are any, the others count as absent.
    visible: &'k [String],
}

/// A bit that follows from a name's length and first letter, and is the same for all its spellings.
fn name_bit(name: &str) -> u128 {
    let initial = name.bytes().next().filter(u8::is_ascii_alphabetic).map_or(0, |letter| letter.to_ascii_lowercase());
    1 << ((name.len() * 27 + usize::from(initial)) % 128)
}

impl<'a, 'k> Fields<'a, 'k> {
    pub fn of(record: &'a Record<'a>, ledger: &mut Ledger) -> Self {
        let request = record.get("input").filter(|input| field(input, "messages").is_some());
        let mut name_bits = record.entries().iter().fold(0, |name_bits, (name, _)| name_bits | name_bit(name));
        if let Some(request) = request {
            ledger.enter(request, Place::Record);
            name_bits = u128::MAX;
        }
        Self { record, request, name_bits, visible: &[] }
    }

    pub fn only(self, visible: &'k [String]) -> Self {
        Self { visible, ..self }
    }

    pub fn get(&self, name: &str) -> Option<&'a Value<'a>> {
        if self.name_bits & name_bit(name) == 0 {
            return None;
        }
        let is_visible = |name| self.visible.is_empty() || among(self.visible, name);
        let own = self.record.get(name).filter(|_| is_visible(name));
        match self.request {
            Some(request) if name == "input" => field(request, name),
            Some(request) if is_visible("input") => own.or(field(request, name)),
            _ => own,
        }
    }

    /// The first of `names` that has a value.
    pub fn first_of(&self, names: &[&'static str]) -> Option<(&'static str, &'a Value<'a>)> {
        names.iter().find_map(|name| Some((*name, self.get(name)?)))
    }

    /// The first of `names` that has more than blank text or an empty list.
    pub fn first_filled(&self, names: &[&'static str]) -> Option<(&'static str, &'a Value<'a>)> {
        names.iter().find_map(|name| Some((*name, self.get(name).filter(|value| !is_empty(value))?)))
    }

    /// The field that can only be a whole conversation.
    pub fn messages(&self) -> Option<(&'static str, &'a Value<'a>)> {
        let contents = self.get(CONTENTS).filter(|contents| matches!(contents, Value::Array(_)));
        self.first_of(LISTS).or(contents.map(|contents| (CONTENTS, contents)))
    }
}

pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Str(text) => text.trim_start().is_empty(),
        _ => false,
    }
}
