//! A message's content: text, or the typed parts of OpenAI, Anthropic, Gemini and LLaMA-Factory.

use std::borrow::Cow;

use super::members::Members;
use super::{switches, tools};
use crate::example::{Ledger, Place};
use crate::processor::{Message, Part, Reject, Role, Value, as_text, field, json_text};

const GEMINI_CALLS: &[&str] = &["functionCall", "function_call"];
const GEMINI_RESULTS: &[&str] = &["functionResponse", "function_response"];
const GEMINI_MEDIA: &[&str] = &["inlineData", "inline_data", "fileData", "file_data"];

/// Where images can be trained, the engine has taken them out before a record gets here.
pub const ONLY_TEXT: &str = "audio and video cannot be trained; images need sft, dpo or ppo, a `tokenizer` with the files of the \
    model's processor and, if no input starts with any, `output: {images: paths}`";

pub fn not_text(problem: String) -> Reject {
    Reject::malformed("not_text", problem).help(ONLY_TEXT)
}

fn text_of<'a>(value: &'a Value<'a>) -> Result<Cow<'a, str>, Reject> {
    as_text(value).ok_or_else(|| Reject::malformed("wrong_type", "holds a list or an object where text belongs"))
}

fn is_part(value: &Value) -> bool {
    let members = Members::of(value);
    matches!(value, Value::Str(_))
        || [&["type", "text"], GEMINI_CALLS, GEMINI_RESULTS, GEMINI_MEDIA].iter().any(|names| members.has(names))
}

/// A tool's result may be any JSON, so it is taken for parts only where one clearly is a part.
fn is_part_of_result(value: &Value) -> bool {
    let known = ["text", "image", "video", "audio", "tool_result"];
    matches!(field(value, "type"), Some(Value::Str(kind)) if known.iter().any(|known| kind.contains(known)))
        || Members::of(value).has(GEMINI_RESULTS)
}

/// Reads the content of one message.
pub struct ContentReader<'m, 'a> {
    pub message: &'m mut Message<'a>,
    /// Tool results that stand among the parts, as messages of their own.
    pub results: Vec<Message<'a>>,
    pub ledger: &'m mut Ledger,
    follows_call: bool,
}

impl<'m, 'a> ContentReader<'m, 'a> {
    pub fn new(message: &'m mut Message<'a>, ledger: &'m mut Ledger) -> Self {
        Self { message, results: Vec::new(), ledger, follows_call: false }
    }

    pub fn content(&mut self, content: &'a Value<'a>) -> Result<(), Reject> {
        let role = self.message.role;
        match content {
            Value::Array(parts) if role == Role::Tool && !parts.iter().any(is_part_of_result) => self.json(content),
            Value::Object(_) if role == Role::Tool => self.json(content),
            Value::Array(parts) if parts.iter().all(is_part) => self.parts(content, parts, false)?,
            Value::Object(_) if is_part(content) => self.part(content, false, true)?,
            _ => self.append(content, false, true).map(drop)?,
        }
        Ok(())
    }

    /// Reads text, or parts, as reasoning.
    pub fn reasoning(&mut self, reasoning: &'a Value<'a>) -> Result<(), Reject> {
        match reasoning {
            Value::Array(parts) if parts.iter().all(is_part) => self.parts(reasoning, parts, true),
            _ => self.append(reasoning, true, true).map(drop),
        }
    }

    fn json(&mut self, result: &Value) {
        self.ledger.read_prose(result, Role::Tool);
        self.message.content = json_text(result).into();
    }

    fn parts(&mut self, list: &Value, parts: &'a [Value<'a>], is_reasoning: bool) -> Result<(), Reject> {
        self.ledger.enter(list, Place::Part(self.message.role));
        for (index, part) in parts.iter().enumerate() {
            self.part(part, is_reasoning, index + 1 == parts.len())?;
        }
        Ok(())
    }

    /// Adds text to the content or to the reasoning, and returns the piece that it has become.
    fn append(&mut self, value: &'a Value<'a>, is_reasoning: bool, is_last: bool) -> Result<Part, Reject> {
        let more = text_of(value)?;
        let text = if is_reasoning { &mut self.message.reasoning } else { &mut self.message.content };
        // The white space between two parts is inside the text, so no step may trim it.
        let start = if text.is_empty() { 0 } else { more.len() - more.trim_start().len() };
        let end = if is_last { more.len() } else { more.trim_end().len().max(start) };
        self.ledger.read(value);
        self.ledger.note_stretch(value, start..end, self.message.role);
        let range = text.len()..text.len() + more.len();
        if text.is_empty() {
            *text = more;
        } else {
            text.to_mut().push_str(&more);
        }
        Ok(if is_reasoning { Part::Reasoning(range) } else { Part::Content(range) })
    }

    fn part(&mut self, part: &'a Value<'a>, mut is_reasoning: bool, is_last: bool) -> Result<(), Reject> {
        if let Value::Str(_) = part {
            return self.append(part, is_reasoning, is_last).map(drop);
        }
        let role = self.message.role;
        self.ledger.enter(part, Place::Part(role));
        let mut members = Members::of(part);
        let weight = switches::take(&mut members, role, self.ledger);
        let kind = match members.take(&["type"]) {
            Some(kind) => {
                self.ledger.read(kind);
                as_text(kind).unwrap_or_default()
            }
            None if members.has(GEMINI_CALLS) => "functionCall".into(),
            None if members.has(GEMINI_RESULTS) => "functionResponse".into(),
            None if members.has(GEMINI_MEDIA) => "media".into(),
            None => "text".into(),
        };
        if let Some(flag) = members.take_if(&["thought"], |flag| matches!(flag, Value::Bool(_))) {
            self.ledger.read(flag);
            is_reasoning |= *flag == Value::Bool(true);
        }
        let mut pieces = Vec::new();
        match kind.as_ref() {
            "text" | "input_text" | "output_text" | "refusal" | "reasoning" | "thinking" | "reasoning_text"
            | "summary_text" => {
                is_reasoning |= ["reasoning", "thinking", "reasoning_text", "summary_text"].contains(&&*kind);
                if let Some(body) = members.take(&["text", "value", "content", &kind]) {
                    // Other parts run on from each other, but these are paragraphs.
                    let is_paragraph = kind == "summary_text" || std::mem::take(&mut self.follows_call);
                    let text = if is_reasoning { &mut self.message.reasoning } else { &mut self.message.content };
                    if is_paragraph && text.ends_with(|last: char| !last.is_whitespace()) {
                        text.to_mut().push_str("\n\n");
                    }
                    pieces.push(self.append(body, is_reasoning, is_last)?);
                }
            }
            // Its text is encrypted, and stays unread.
            "redacted_thinking" => {}
            "tool_call" | "function_call" | "functionCall" | "tool_use" => {
                let before = self.message.tool_calls.len();
                self.follows_call = true;
                match members.take(&["text", "value", "content", &kind, "function_call"]) {
                    Some(calls) => tools::read_calls(calls, self.message, self.ledger)?,
                    None => {
                        self.ledger.enter(part, Place::Call);
                        tools::read_call(members, self.message, self.ledger)?;
                    }
                }
                pieces.extend((before..self.message.tool_calls.len()).map(Part::Call));
            }
            "tool_result" | "functionResponse" => {
                let holder = members.take(GEMINI_RESULTS);
                self.ledger.enter(holder.unwrap_or(part), Place::Message(Role::Tool));
                let mut result = tool_result(holder.map_or(members, Members::of), self.ledger)?;
                if let Some(weight) = weight {
                    result.weigh(Part::Whole, weight);
                }
                self.results.push(result);
            }
            _ => return Err(not_text(format!("has a part of type {kind:?}"))),
        }
        if let Some(weight) = weight {
            for piece in pieces {
                self.message.weigh(piece, weight);
            }
        }
        Ok(())
    }
}

/// A tool's message from Anthropic's block, Gemini's part or OpenAI's item.
pub fn tool_result<'a>(mut members: Members<'a, 'a>, ledger: &mut Ledger) -> Result<Message<'a>, Reject> {
    let mut message = Message::new(Role::Tool, "");
    if let Some(weight) = switches::take(&mut members, Role::Tool, ledger) {
        message.weigh(Part::Whole, weight);
    }
    if let Some(content) = members.take(&["content", "output", "response", "value", "text"]) {
        ContentReader::new(&mut message, ledger).content(content)?;
    }
    if let Some(id) = members.take(&["tool_use_id", "call_id", "tool_call_id", "id"]) {
        message.extra.push(("tool_call_id".into(), id.clone()));
    }
    if let Some(name) = members.take(&["name"]) {
        message.extra.push(("name".into(), name.clone()));
    }
    Ok(message)
}
