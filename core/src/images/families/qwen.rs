//! Qwen2-VL through Qwen3.5: a token for each square of an image that is scaled into a range of pixels.

use anyhow::{Result, ensure};

use super::{Family, Settings, number};

pub fn family(settings: &Settings) -> Result<Family> {
    let image = settings.image;
    let square = (number(&image["patch_size"]).unwrap_or(14) * number(&image["merge_size"]).unwrap_or(2)) as f64;
    let pixels = |old: &str, new: &str| {
        let stated = [&image[old], &image["size"][new], &image["size"][old]];
        stated.into_iter().find_map(|pixels| pixels.as_u64()).map(|pixels| pixels as usize)
    };
    let least = settings.min_pixels.or(pixels("min_pixels", "shortest_edge")).unwrap_or(56 * 56);
    let most = settings.max_pixels.or(pixels("max_pixels", "longest_edge")).unwrap_or(28 * 28 * 1280);
    ensure!(least <= most, "`min_pixels` is {least}, above `max_pixels` of {most}\n  help: set both");
    ensure!(least <= 1 << 28, "`min_pixels` is more than any image has");
    let token = settings.token("image_token", "<|image_pad|>");
    let family = Family::new(&token.clone(), move |size| {
        let (width, height) = size.as_floats();
        ensure!(width.max(height) / width.min(height) <= 200.0, "one side is over 200 times the other");
        let mut sides = [width, height].map(|side| (side / square).round_ties_even());
        let rounded_pixels = sides[0] * sides[1] * square * square;
        if rounded_pixels > most as f64 {
            let shrinking = (width * height / most as f64).sqrt();
            sides = [width, height].map(|side| (side / shrinking / square).floor().max(1.0));
        } else if rounded_pixels < least as f64 {
            let growth = (least as f64 / (width * height)).sqrt();
            sides = [width, height].map(|side| (side * growth / square).ceil());
        }
        Ok(token.repeat((sides[0] * sides[1]) as usize))
    });
    Ok(Family {
        opens: "<|vision_start|>".into(),
        closes: "<|vision_end|>".into(),
        type_ids: Some("mm_token_type_ids"),
        packs: &["qwen2_vl", "qwen2_5_vl", "qwen3_vl"],
        pixel_range: Some(least..=most),
        ..family
    })
}
