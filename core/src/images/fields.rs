//! Where records keep their images: in a field of their own, or as typed parts of messages.

use std::sync::Arc;

use super::marks::{MOST_IMAGES, NEXT_LISTED, PLACEHOLDER, check_count, is_at_edge, numbered};
use crate::mapping::cells::spelled_structure;
use crate::processor::names::among;
use crate::processor::{Record, Reject, Value, field, object};
use crate::read::BYTES;
use crate::shapes::{ROLE_KEYS, may_hold_messages, null_line};

/// The first that is filled holds the images. Beside it, any but the first two only says where they came from.
pub const FIELDS: [&str; 8] =
    ["images", "image", "img", "image_paths", "image_path", "image_file", "image_urls", "image_url"];
const PART_TYPES: [&str; 3] = ["image", "image_url", "input_image"];
const SOURCE_KEYS: [&str; 7] = ["image", "image_url", "url", "path", "base64", "source", "value"];
const GEMINI_KEYS: [&str; 4] = ["inlineData", "inline_data", "fileData", "file_data"];
const HOLD_PARTS: [&str; 3] = ["content", "parts", "value"];

#[derive(Default)]
pub struct Found<'a> {
    /// Those of the record's own field, and then those that parts name, each of these once.
    pub sources: Vec<Value<'a>>,
    pub listed: usize,
    /// It has a field for images, be it empty, or an image part.
    pub expects_images: bool,
    /// Fields that are filled, and were not used.
    pub passed_over: Vec<&'static str>,
}

fn is_filled(value: &Value) -> bool {
    !matches!(value, Value::Null) && !matches!(value, Value::Str(text) if text.is_empty())
}

/// Whether `holds` for some text in a value, with the key that it stands under.
pub fn any_text(value: &Value, holds: &impl Fn(&str, &str) -> bool) -> bool {
    fn under(key: &str, value: &Value, holds: &impl Fn(&str, &str) -> bool) -> bool {
        match value {
            Value::Str(text) => holds(key, text),
            Value::Array(items) => items.iter().any(|item| under(key, item, holds)),
            Value::Object(entries) => entries.iter().any(|(key, inner)| under(key, inner, holds)),
            _ => false,
        }
    }
    under("", value, holds)
}

/// Also if they stand under an unknown name, which a run with images rejects. `are_left_out` by the recipe's own wish.
pub fn holds_images(mut record: Record, are_left_out: bool) -> bool {
    let hints_at_one = |key: &str, text: &str| key == BYTES || !are_left_out && is_at_edge(text);
    any_text(&record.0, &hints_at_one) || !take(&mut record).sources.is_empty()
}

/// Rejects a record that says more about images than is read, once they are taken out.
pub fn check_rest(record: &Record, found: &Found) -> Result<(), Reject> {
    check_count(found.sources.len())?;
    let has = |name: &str| record.get(name).is_some_and(|value| !listed_in(value).is_empty());
    let picture = record.entries().iter().find(|(_, value)| any_text(value, &|key, _| key == BYTES));
    let has_boxes = || any_text(&record.0, &|_, text| text.contains("<bbox>") || text.contains("<ref-object>"));
    let (name, problem) = match picture {
        Some((name, _)) => (&**name, "holds an image, which is read only as `image` or `images`"),
        None if found.passed_over.contains(&"image") => ("image", "stands beside other `images`"),
        None if has("rejected_images") => ("rejected_images", "gives one side of a pair its own images"),
        None if has("objects") && has_boxes() => ("objects", "holds boxes that are not put into the text"),
        None => return Ok(()),
    };
    let help = format!("map it under `fields:`, or leave it out with {}", null_line(name));
    Err(Reject::malformed("unread_field", format!("`{name}` {problem}")).help(help))
}

fn listed_in<'a>(value: &Value<'a>) -> Vec<Value<'a>> {
    match value {
        Value::Array(items) => items.iter().filter(|item| is_filled(item)).cloned().collect(),
        // A table's cell.
        Value::Str(text) if let Some(list @ Value::Array(_)) = spelled_structure(text) => listed_in(&list),
        _ => Vec::from_iter(is_filled(value).then(|| value.clone())),
    }
}

/// Removes the fields, and makes each image part one of text, with a mark.
pub fn take<'a>(record: &mut Record<'a>) -> Found<'a> {
    let mut found = Found::default();
    for name in FIELDS {
        let listed = record.get(name).map(listed_in).unwrap_or_default();
        if found.sources.is_empty() {
            found.sources = listed;
        } else if !listed.is_empty() && listed != found.sources {
            found.passed_over.push(name);
        }
    }
    found.listed = found.sources.len();
    let Value::Object(entries) = &mut record.0 else {
        found.mark_parts(&mut record.0);
        return found;
    };
    let entries = Arc::make_mut(entries);
    found.expects_images = entries.extract_if(.., |(name, _)| among(&FIELDS, name)).count() > 0;
    for (_, value) in entries.iter_mut().filter(|(name, _)| may_hold_messages(name)) {
        found.mark_parts(value);
    }
    found
}

fn gemini_image<'v, 'a>(part: &'v Value<'a>) -> Option<&'v Value<'a>> {
    let data = GEMINI_KEYS.iter().find_map(|key| field(part, key))?;
    let kind = field(data, "mimeType").or_else(|| field(data, "mime_type"));
    matches!(kind, Some(Value::Str(kind)) if kind.starts_with("image/")).then_some(data)
}

fn is_image_part(value: &Value) -> bool {
    matches!(field(value, "type"), Some(Value::Str(kind)) if PART_TYPES.contains(&&**kind))
        || gemini_image(value).is_some()
}

impl<'a> Found<'a> {
    fn mark_parts(&mut self, value: &mut Value<'a>) {
        if is_image_part(value) {
            *value = self.as_text_part(value);
            return;
        }
        if ROLE_KEYS.iter().any(|key| field(value, key).is_some()) {
            self.mark_message(value);
        }
        match value {
            Value::Array(items) => Arc::make_mut(items).iter_mut().for_each(|item| self.mark_parts(item)),
            Value::Object(entries) => {
                for (_, inner) in Arc::make_mut(entries).iter_mut().filter(|(key, _)| among(&HOLD_PARTS, key)) {
                    self.mark_parts(inner);
                }
            }
            _ => {}
        }
    }

    /// Both sides of a pair name the images of their prompt, and must stay alike, so each has one number.
    fn mark_of(&mut self, source: &Value<'a>) -> String {
        self.expects_images = true;
        numbered(self.sources.iter().take(MOST_IMAGES).position(|known| known == source).unwrap_or_else(|| {
            self.sources.push(source.clone());
            self.sources.len() - 1
        }))
    }

    /// Ollama's messages have images of their own, beside their text.
    fn mark_message(&mut self, message: &mut Value<'a>) {
        let Value::Object(entries) = message else { return };
        let holds_own = |key: &str| among(&FIELDS[..2], key);
        let text_at = entries.iter().position(|(key, value)| among(&HOLD_PARTS, key) && matches!(value, Value::Str(_)));
        let Some(text_at) = text_at.filter(|_| entries.iter().any(|(key, _)| holds_own(key))) else { return };
        let entries = Arc::make_mut(entries);
        let own = entries.iter().filter(|(key, _)| holds_own(key)).flat_map(|(_, value)| listed_in(value));
        let marks: Vec<String> = own.take(MOST_IMAGES + 1).map(|source| self.mark_of(&source)).collect();
        if let Value::Str(text) = &mut entries[text_at].1 {
            let mut before = String::new();
            for mark in marks {
                match text.find(PLACEHOLDER) {
                    Some(at) => text.to_mut().replace_range(at..at + PLACEHOLDER.len(), &mark),
                    None => before += &mark,
                }
            }
            text.to_mut().insert_str(0, &before);
        }
        entries.retain(|(key, _)| !holds_own(key));
    }

    /// Its other keys stay, to be accounted for.
    fn as_text_part(&mut self, part: &Value<'a>) -> Value<'a> {
        self.expects_images = true;
        let source = SOURCE_KEYS.iter().find_map(|key| field(part, key).filter(|source| is_filled(source)));
        let mark = match (source.or_else(|| gemini_image(part)), field(part, "index")) {
            (Some(source), _) => self.mark_of(source),
            (None, Some(Value::Int(index @ 0..))) => numbered(*index as usize),
            (None, _) => NEXT_LISTED.to_owned(),
        };
        let is_used =
            |key: &str| [&SOURCE_KEYS[..], &GEMINI_KEYS, &["type", "index"]].iter().any(|used| among(used, key));
        let mut entries = Record(part.clone()).entries().to_vec();
        entries.retain(|(key, value)| !is_used(key) && is_filled(value));
        for (key, _) in entries.iter_mut().filter(|(key, _)| key == "text") {
            *key = "text_of_image".into();
        }
        entries.push(("text".into(), Value::Str(mark.into())));
        object(entries)
    }
}
