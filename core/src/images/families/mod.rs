//! One rule for each family of models: the text that an image of some size becomes.
//!
//! `tests/conformance/test_images.py` holds each to the family's own processor.

mod gemma;
mod idefics;
mod internvl;
mod llava;
mod llava_next;
mod pixtral;
mod qwen;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use itertools::Itertools;
use serde_json::Value;

use super::Size;

type Make = fn(&Settings) -> Result<Family>;

const PROCESSORS: [(&str, Make); 10] = [
    ("Qwen2VLProcessor", qwen::family),
    ("Qwen2_5_VLProcessor", qwen::family),
    ("Qwen3VLProcessor", qwen::family),
    ("LlavaProcessor", llava::family),
    ("LlavaNextProcessor", llava_next::family),
    ("Gemma3Processor", gemma::family),
    ("Idefics3Processor", idefics::family),
    ("SmolVLMProcessor", idefics::family),
    ("InternVLProcessor", internvl::family),
    ("PixtralProcessor", pixtral::family),
];

pub fn named(class: &str) -> Result<Make> {
    PROCESSORS.iter().find(|(name, _)| *name == class).map(|(_, make)| *make).with_context(|| {
        let known = PROCESSORS.iter().map(|(name, _)| name).join(", ");
        format!("the data has images, and there is no rule for those of a {class}\n  help: there is one for {known}")
    })
}

pub struct Family {
    pub expand: Box<dyn Fn(Size) -> Result<String> + Send + Sync>,
    /// What the chat template prints for an image.
    pub placeholder: String,
    /// The one whose embedding the image's features replace.
    pub image_token: String,
    /// The first and the last token of an image.
    pub opens: String,
    pub closes: String,
    /// The argument by which the model is told which tokens are images.
    pub type_ids: Option<&'static str>,
    /// The model types whose packed loss is shown to equal the unpacked.
    pub packs: &'static [&'static str],
    /// For families that scale an image into it.
    pub pixel_range: Option<RangeInclusive<usize>>,
}

impl Family {
    /// One that has a single token for all of it.
    fn new(token: &str, expand: impl Fn(Size) -> Result<String> + Send + Sync + 'static) -> Self {
        Self {
            expand: Box::new(expand),
            placeholder: token.to_owned(),
            image_token: token.to_owned(),
            opens: token.to_owned(),
            closes: token.to_owned(),
            type_ids: None,
            packs: &[],
            pixel_range: None,
        }
    }
}

pub struct Settings<'s> {
    pub processor: &'s Value,
    pub image: &'s Value,
    pub named_tokens: &'s BTreeMap<String, String>,
    /// The recipe's.
    pub min_pixels: Option<usize>,
    pub max_pixels: Option<usize>,
}

impl Settings<'_> {
    /// As the tokenizer or the processor names it.
    fn token(&self, name: &str, usual: &str) -> String {
        self.named_tokens.get(name).map(String::as_str).or(self.processor[name].as_str()).unwrap_or(usual).to_owned()
    }
}

/// A length or a count of tokens. Beyond this bound, no model has one.
fn number(value: &Value) -> Option<usize> {
    value.as_u64().filter(|number| (1..=1 << 16).contains(number)).map(|number| number as usize)
}

/// A setting that is a number, or a width and a height.
fn size_of(value: &Value) -> Option<Size> {
    let side = |name: &str| number(value).or_else(|| number(&value[name]));
    Some(Size { width: side("width")?, height: side("height")? })
}
