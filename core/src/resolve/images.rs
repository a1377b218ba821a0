//! Whether a run is one with images, and how each input's are read.

use super::input::{mapping, processor_of};
use super::records::list;
use crate::config::{ImageOutput, Recipe, RecipeError};
use crate::example::Shape;
use crate::images::{FIELDS, ImageReader, ProcessorFiles, Vision, holds_images};
use crate::layout::Layout;
use crate::manifest::ImageSettings;
use crate::processor::Record;
use crate::processor::names::among;
use crate::read::each_batch;

const RECORDS_LOOKED_AT: u64 = 1_000;

pub fn asks_for_images(recipe: &Recipe) -> bool {
    recipe.output.images.is_some()
        || recipe.input.iter().any(|input| input.image_root.is_some() || input.images.is_some())
}

/// Many models that take images are trained on text alone, and such a run should have no column for them.
pub fn has_images(recipe: &Recipe, processor: &ProcessorFiles) -> bool {
    if recipe.origin.has_no_input {
        processor.is_known()
    } else {
        asks_for_images(recipe) || starts_with_images(recipe)
    }
}

pub fn check_can_pack(recipe: &Recipe, vision: &Vision, config: &serde_json::Value) -> Result<(), RecipeError> {
    let model_type = config["model_type"].as_str().unwrap_or("model without a config.json");
    if vision.family.packs.contains(&model_type) {
        return Ok(());
    }
    let problem =
        format!("packed samples with images are not known to stay apart in a {model_type} with a {}", vision.class);
    Err(recipe.error("pack", format!("{problem}\n  help: leave out `pack`")))
}

/// For a collator.
pub fn image_settings(recipe: &Recipe, vision: &Vision) -> ImageSettings {
    let keys = recipe.tokenizer.as_ref().filter(|keys| !recipe.origin.stand_ins.contains_key(&keys.path));
    let model = keys.map(|keys| match recipe.resolve(&keys.path).canonicalize() {
        _ if let Some(sent) = recipe.origin.sent.get(&keys.path) => sent.home.to_string_lossy().into_owned(),
        Ok(path) => path.ancestors().find(|folder| folder.is_dir()).unwrap_or(&path).to_string_lossy().into_owned(),
        Err(_) => keys.path.clone(),
    });
    ImageSettings {
        processor_class: vision.class.clone(),
        model,
        placeholder: vision.family.placeholder.clone(),
        image_token_id: vision.image_id,
        type_ids: vision.family.type_ids.map(String::from),
        pixel_range: vision.family.pixel_range.clone().map(|range| range.into_inner().into()),
    }
}

fn starts_with_images(recipe: &Recipe) -> bool {
    let mut is_found = false;
    for (index, input) in recipe.input.iter().enumerate() {
        if !["sft", "dpo", "ppo"].contains(&&*processor_of(recipe, index).0.name) {
            continue;
        }
        let (key, are_left_out) =
            (format!("input[{index}]"), input.fields.iter().any(|(name, from)| from.is_none() && among(&FIELDS, name)));
        // Whatever cannot be read is the run's to report, in its own order.
        let (Ok(mapping), Ok(listing)) = (mapping(recipe, &key, input), list(recipe, &key, input)) else { continue };
        let _ = each_batch(listing.sources(), RECORDS_LOOKED_AT.min(input.limit.unwrap_or(u64::MAX)), |_, batch| {
            let mut mapped = batch.items().filter_map(|item| mapping.apply(Record(item.value.ok()?)).ok());
            is_found = is_found || mapped.any(|mapped| holds_images(mapped.record, are_left_out));
            anyhow::ensure!(!is_found, "there is no need to read on");
            Ok(())
        });
    }
    is_found
}

/// None for a processor whose rows have no place for images, so that a record with some is rejected.
pub fn image_reader(recipe: &Recipe, input: usize, takes: Shape, layout: Layout) -> Option<ImageReader> {
    let keys = &recipe.input[input];
    let has_place = matches!(
        (takes, layout),
        (Shape::Conversation, Layout::Causal) | (Shape::Pair, Layout::Preference) | (Shape::Prompt, Layout::Prompt)
    );
    // Data from memory has no folder of its own.
    let usual_root = recipe.origin.stand_ins.contains_key(&keys.path).then(|| ".".into());
    has_place.then(|| ImageReader {
        root: keys.image_root.as_ref().map(|root| recipe.resolve(root)).or(usual_root),
        decodes: keys.images.is_some_and(|images| images.verify),
        keeps_bytes: recipe.output.images == Some(ImageOutput::Bytes),
        hashes_whole: recipe.dedup.is_some(),
    })
}
