//! Recognises the layouts that chat data comes in, record by record.

mod messages;
mod pairs;
mod prompts;
mod tools;

pub use messages::{is_tool_call, parse as messages};
pub use pairs::{Pair, pair, trainer_answer, trainer_prompt};
pub use prompts::{conversation, prompt};

/// Note this on a record whose tools or tool calls a column of messages cannot hold, so that the run points to `query`.
pub const TOOLS_OUTSIDE_MESSAGES: &str = "tools_outside_messages";

/// Fields that hold a whole conversation.
pub const LISTS: &[&str] = &["messages", "conversations", "conversation"];
/// Fields that make up the user's turn, in the order in which they are joined.
const QUESTIONS: &[&str] = &["instruction", "prompt", "context", "question", "problem", "query", "input"];
const LETTERS: &[&str] = &["A", "B", "C", "D", "E", "F", "G", "H", "I", "J"];
const CHOICES: &[&str] = &["choices", "options"];
/// The first that is present is the reply.
const ANSWERS: &[&str] = &["output", "response", "completion", "solution", "answer"];
const SYSTEMS: &[&str] = &["system", "system_prompt"];
pub const TOOLS: &[&str] = &["tools", "functions"];
const CHOSEN: &[&str] = &["chosen", "chosen_messages", "chosen_response"];
const REJECTED: &[&str] = &["rejected", "rejected_messages", "rejected_response"];
const MEDIA: &[&str] = &["images", "image", "videos", "video", "audios", "audio"];
const OTHERS: &[&str] = &["history", "text", "reasoning_content"];

/// Every top-level field that a shape reads, for [`Processor::fields`](crate::processor::Processor::fields).
pub fn fields() -> Vec<String> {
    let groups = [LISTS, QUESTIONS, LETTERS, CHOICES, ANSWERS, SYSTEMS, TOOLS, CHOSEN, REJECTED, MEDIA, OTHERS];
    groups.concat().into_iter().map(String::from).collect()
}

/// The names that stand for the same thing as `name`, of which only one is read.
pub fn rivals(name: &str) -> &'static [&'static str] {
    [LISTS, ANSWERS, SYSTEMS, TOOLS, CHOSEN, REJECTED]
        .into_iter()
        .find(|names| names.contains(&name))
        .unwrap_or_default()
}
