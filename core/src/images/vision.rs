//! What a model makes of an image, as its processor's settings say.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Size;
use super::families::{self, Family, Settings};
use crate::config::TokenizerKeys;
use crate::processor::{TRAINED, Vocabulary};
use crate::tokenizer::Tokenizer;

/// The settings of a model's processor and of its image processor.
pub struct ProcessorFiles {
    pub class: String,
    pub processor: Value,
    pub image: Value,
}

impl ProcessorFiles {
    /// From `processor_config.json`, `preprocessor_config.json` and `tokenizer_config.json`. None if they are not for images.
    pub fn new(processor: Value, preprocessor: Value, tokenizer: &Value) -> Option<Self> {
        let image = processor.get("image_processor").filter(|inner| inner.is_object()).cloned().unwrap_or(preprocessor);
        let classes = [&processor["processor_class"], &image["processor_class"], &tokenizer["processor_class"]];
        let class = classes.into_iter().chain([&image["image_processor_type"]]).find_map(Value::as_str)?.to_owned();
        image.as_object().is_some_and(|settings| !settings.is_empty()).then_some(Self { class, processor, image })
    }

    pub fn is_known(&self) -> bool {
        families::named(&self.class).is_ok()
    }
}

/// What takes the place of an image's placeholder.
#[derive(Default)]
pub struct Expansion {
    /// With a single image token for each run of them, since thousands would be slow to encode.
    pub text: String,
    pub runs: Vec<usize>,
}

impl Expansion {
    pub fn image_tokens(&self) -> usize {
        self.runs.iter().sum()
    }
}

pub struct Vision {
    pub class: String,
    pub family: Family,
    pub image_id: u32,
    opening_id: u32,
    closing_id: u32,
}

impl Vision {
    pub fn new(files: &ProcessorFiles, keys: &TokenizerKeys, tokenizer: &Tokenizer) -> Result<Self> {
        let ProcessorFiles { class, processor, image } = files;
        let (min_pixels, max_pixels) = (keys.min_pixels.map(usize::from), keys.max_pixels.map(usize::from));
        let settings = Settings { processor, image, named_tokens: &tokenizer.named_tokens, min_pixels, max_pixels };
        let make = families::named(class)?;
        let family = make(&settings).with_context(|| format!("the settings of its {class} cannot be used"))?;
        ensure!(image["do_resize"] != false, "its {class} has `do_resize` off, for which there is no rule");
        ensure!(
            family.pixel_range.is_some() || min_pixels.or(max_pixels).is_none(),
            "`min_pixels` and `max_pixels` are for Qwen's models, and this one has a {class}"
        );
        let id = |token: &str| {
            tokenizer.token_id(token).with_context(|| format!("the tokenizer lacks {token}, which a {class} writes"))
        };
        let (image_id, opening_id, closing_id) = (id(&family.image_token)?, id(&family.opens)?, id(&family.closes)?);
        Ok(Self { class: class.clone(), family, image_id, opening_id, closing_id })
    }

    pub fn expand(&self, size: Size) -> Result<Expansion> {
        let (whole, token) = ((self.family.expand)(size)?, self.family.image_token.as_str());
        let (mut expansion, mut rest) = (Expansion::default(), whole.as_str());
        while let Some(start) = rest.find(token) {
            expansion.text += &rest[..start + token.len()];
            let tokens = rest.as_bytes()[start..].chunks(token.len());
            let run = tokens.take_while(|next| *next == token.as_bytes()).count();
            expansion.runs.push(run);
            rest = &rest[start + run * token.len()..];
        }
        ensure!(!expansion.runs.is_empty(), "it would have no tokens");
        expansion.text += rest;
        Ok(expansion)
    }

    /// Where images of so many image tokens stand, each with its opening and closing tokens. None if the ids have others.
    pub fn places(&self, tokens: &[u32], counts: &[usize]) -> Option<Vec<Range<usize>>> {
        let is = |at: &usize, id: u32| tokens[*at] & !TRAINED == id;
        let of_images: Vec<usize> = (0..tokens.len()).filter(|at| is(at, self.image_id)).collect();
        let (mut places, mut rest) = (Vec::<Range<usize>>::new(), &of_images[..]);
        for count in counts {
            let own = rest.split_off(..*count)?;
            let (first, last) = (*own.first()?, *own.last()?);
            let (free_from, free_until) = (places.last().map_or(0, |place| place.end), rest.first().copied());
            let start = (free_from..=first).rfind(|at| is(at, self.opening_id)).unwrap_or(first);
            let end = (last..free_until.unwrap_or(tokens.len())).find(|at| is(at, self.closing_id)).unwrap_or(last);
            places.push(start..end + 1);
        }
        rest.is_empty().then_some(places)
    }
}
