//! Where records keep their images: in a field of their own, or as typed parts of messages.

use std::sync::Arc;

use super::marks::{NEXT_LISTED, numbered};
use crate::processor::names::among;
use crate::processor::{Record, Value, field, object};
use crate::shapes::may_hold_messages;

/// The first that is filled holds the images. Any other says where they came from.
const FIELDS: [&str; 4] = ["images", "image", "image_path", "image_url"];
const PART_TYPES: [&str; 3] = ["image", "image_url", "input_image"];
const SOURCE_KEYS: [&str; 6] = ["image", "image_url", "url", "path", "base64", "source"];
const GEMINI_KEYS: [&str; 2] = ["inlineData", "inline_data"];
const HOLD_PARTS: [&str; 3] = ["content", "parts", "value"];

#[derive(Default)]
pub struct Found<'a> {
    /// Those of the record's own field, and then those that parts name, each of these once.
    pub sources: Vec<Value<'a>>,
    pub listed: usize,
    /// It has a field for images, be it empty, or an image part.
    pub expects_images: bool,
}

fn is_filled(value: &Value) -> bool {
    !matches!(value, Value::Null) && !matches!(value, Value::Str(text) if text.is_empty())
}

pub fn holds_images(mut record: Record) -> bool {
    !take(&mut record).sources.is_empty()
}

/// Removes the fields, and makes each image part one of text, with a mark.
pub fn take<'a>(record: &mut Record<'a>) -> Found<'a> {
    let mut found = Found::default();
    for name in FIELDS {
        match record.get(name) {
            _ if !found.sources.is_empty() => break,
            Some(Value::Array(items)) => found.sources.extend(items.iter().filter(|item| is_filled(item)).cloned()),
            source => found.sources.extend(source.filter(|source| is_filled(source)).cloned()),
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

    /// Its other keys stay, to be accounted for.
    fn as_text_part(&mut self, part: &Value<'a>) -> Value<'a> {
        self.expects_images = true;
        let source = SOURCE_KEYS.iter().find_map(|key| field(part, key).filter(|source| is_filled(source)));
        let mark = match source.or_else(|| gemini_image(part)) {
            // Both sides of a pair name the images of their prompt, and must stay alike.
            Some(source) => numbered(self.sources.iter().position(|known| known == source).unwrap_or_else(|| {
                self.sources.push(source.clone());
                self.sources.len() - 1
            })),
            None => NEXT_LISTED.to_owned(),
        };
        let is_used = |key: &str| [&SOURCE_KEYS[..], &GEMINI_KEYS, &["type"]].iter().any(|used| among(used, key));
        let mut entries = Record(part.clone()).entries().to_vec();
        entries.retain(|(key, value)| !is_used(key) && is_filled(value));
        for (key, _) in entries.iter_mut().filter(|(key, _)| key == "text") {
            *key = "text_of_image".into();
        }
        entries.push(("text".into(), Value::Str(mark.into())));
        object(entries)
    }
}
