//! LLaVA-1.5: every image is brought to one size.

use anyhow::{Context, Result};

use super::{Family, Settings, Size, number, size_of};

/// A tile of the vision tower.
pub struct Tile {
    pub pixels: Size,
    pub patches: Size,
    /// Of one that shows the whole image.
    pub tokens: usize,
}

impl Tile {
    pub fn of(settings: &Settings) -> Result<Self> {
        let (processor, image) = (settings.processor, settings.image);
        let is_cropped = image["do_center_crop"] != false && !image["crop_size"].is_null();
        let pixels =
            size_of(&image[if is_cropped { "crop_size" } else { "size" }]).context("they give images no fixed size")?;
        let patch = number(&processor["patch_size"]).context("processor_config.json has no `patch_size`")?;
        let patches = Size { width: pixels.width / patch, height: pixels.height / patch };
        let all = patches.width * patches.height + number(&processor["num_additional_image_tokens"]).unwrap_or(0);
        let drops_class_token = processor["vision_feature_select_strategy"] == "default";
        Ok(Self { pixels, patches, tokens: all.saturating_sub(drops_class_token.into()) })
    }
}

pub fn family(settings: &Settings) -> Result<Family> {
    let token = settings.token("image_token", "<image>");
    let text = token.repeat(Tile::of(settings)?.tokens);
    Ok(Family { packs: &["llava"], ..Family::new(&token, move |_| Ok(text.clone())) })
}
