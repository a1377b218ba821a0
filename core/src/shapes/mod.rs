//! Recognises the layouts that chat data comes in, record by record.

mod messages;
mod pairs;
mod prompts;
mod tools;

pub use messages::{is_tool_call, parse as messages};
pub use pairs::{Pair, pair, trainer_answer, trainer_prompt};
pub use prompts::{conversation, prompt};

use crate::processor::Record;

/// Note this on a record whose tools or tool calls a column of messages cannot hold, so that the run points to `query`.
pub const TOOLS_OUTSIDE_MESSAGES: &str = "tools_outside_messages";

/// Fields that hold a whole conversation.
pub const LISTS: &[&str] = &["messages", "conversations", "conversation"];
/// Fields that make up the user's turn, in the order in which they are joined.
const QUESTIONS: &[&str] =
    &["instruction", "prompt", "context", "passage", "article", "question", "problem", "query", "input", "inputs"];
/// The ways in which a question's options are named, each in the order A to J.
const LETTERED: [&[&str]; 2] = [
    &["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"],
    &[
        "option_a", "option_b", "option_c", "option_d", "option_e", "option_f", "option_g", "option_h", "option_i",
        "option_j",
    ],
];
const CHOICES: &[&str] = &["choices", "options"];
/// The first that is present is the reply.
const ANSWERS: &[&str] = &["output", "response", "completion", "solution", "answer", "target", "targets"];
const REASONING: &[&str] = &["reasoning_content", "thinking", "reasoning"];
/// Fields that hold a document.
pub const DOCUMENTS: &[&str] = &["text", "content"];
/// Fields that hold a sentence as a list of words.
pub const WORDS: &[&str] = &["words", "tokens"];
const SYSTEMS: &[&str] = &["system", "system_prompt", "meta_instruction"];
pub const TOOLS: &[&str] = &["tools", "functions"];
const CHOSEN: &[&str] = &["chosen", "chosen_messages", "chosen_response"];
const REJECTED: &[&str] = &["rejected", "rejected_messages", "rejected_response"];
const MEDIA: &[&str] =
    &["images", "image", "videos", "video", "audios", "audio", "image_url", "image_path", "video_url", "audio_url"];
const OTHERS: &[&str] = &["history", "text"];

/// Every top-level field that a shape reads, for [`Processor::fields`](crate::processor::Processor::fields).
pub fn fields() -> Vec<String> {
    let groups = [LISTS, QUESTIONS, CHOICES, ANSWERS, REASONING, SYSTEMS, TOOLS, CHOSEN, REJECTED, MEDIA, OTHERS];
    groups.into_iter().chain(LETTERED).flatten().map(|name| name.to_string()).collect()
}

/// The [`fields`] of chats, and those of documents.
pub fn text_fields() -> Vec<String> {
    fields().into_iter().chain(DOCUMENTS.iter().map(|name| name.to_string())).collect()
}

/// Whether a record has the fields of a document, a conversation, a pair or an exchange.
pub fn is_known(record: &Record) -> bool {
    let has = |names| record.first_of(names).is_some();
    has(DOCUMENTS) || has(LISTS) || has(CHOSEN) || (has(QUESTIONS) && has(ANSWERS))
}

/// The fields that would be read in place of the `given` ones: their other names and, for a whole exchange, a conversation.
pub fn overruled(given: &[&str]) -> impl Iterator<Item = &'static str> + use<> {
    let has = |names: &[&str]| names.iter().any(|name| given.contains(name));
    let mut groups = vec![LISTS, ANSWERS, REASONING, DOCUMENTS, SYSTEMS, TOOLS, CHOSEN, REJECTED];
    groups.retain(|names| has(names) || (*names == LISTS && has(QUESTIONS) && has(ANSWERS)));
    groups.into_iter().flatten().copied()
}
