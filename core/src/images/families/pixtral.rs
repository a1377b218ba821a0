//! Pixtral and Mistral 3: a token for each patch, row by row.

use anyhow::{Context, Result, ensure};

use super::{Family, Settings, number, size_of};

pub fn family(settings: &Settings) -> Result<Family> {
    let (processor, limit) = (settings.processor, &settings.image["size"]);
    let (token, row_end) = (settings.token("image_token", "[IMG]"), settings.token("image_break_token", "[IMG_BREAK]"));
    let closes = settings.token("image_end_token", "[IMG_END]");
    let patch = number(&processor["patch_size"]).unwrap_or(16) * number(&processor["spatial_merge_size"]).unwrap_or(1);
    let largest = size_of(&limit["longest_edge"]).or_else(|| size_of(limit)).context("they have no `size`")?;
    let end = closes.clone();
    let family = Family::new(&token.clone(), move |size| {
        let ((width, height), (widest, highest)) = (size.as_floats(), largest.as_floats());
        let shrinking = (width / widest).max(height / highest).max(1.0);
        let [columns, rows] = [width, height].map(|side| ((side / shrinking) as usize).div_ceil(patch));
        ensure!(columns > 0 && rows > 0, "it would be scaled to nothing");
        Ok(vec![token.repeat(columns); rows].join(&row_end) + &end)
    });
    Ok(Family { closes, ..family })
}
