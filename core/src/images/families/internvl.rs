//! InternVL: tiles on the grid whose shape is nearest the image's, and a thumbnail if there are several.

use anyhow::{Result, ensure};

use super::{Family, Settings, Size, number, size_of};

/// Of two grids that are as near, the larger serves if the image fills over half of it.
fn tiles(size: Size, grids: &[Size], tile: Size) -> usize {
    let (width, height) = size.as_floats();
    let (mut best, mut least_distance) = (1, f64::INFINITY);
    for grid in grids {
        let (count, distance) =
            (grid.width * grid.height, (width / height - grid.width as f64 / grid.height as f64).abs());
        let fills_half = 2 * size.width * size.height > tile.width * tile.height * count;
        if distance < least_distance || distance == least_distance && fills_half {
            (best, least_distance) = (count, distance);
        }
    }
    best
}

pub fn family(settings: &Settings) -> Result<Family> {
    let (image, token) = (settings.image, settings.token("context_image_token", "<IMG_CONTEXT>"));
    let (opens, closes) = (settings.token("start_image_token", "<img>"), settings.token("end_image_token", "</img>"));
    let (least, most) = (number(&image["min_patches"]).unwrap_or(1), number(&image["max_patches"]).unwrap_or(12));
    ensure!(most <= 256, "`max_patches` is over 256");
    let mut grids = Vec::new();
    for count in least..=most {
        let widths = (1..=count).filter(|width| count.is_multiple_of(*width));
        grids.extend(widths.map(|width| Size { width, height: count / width }));
    }
    let tile = size_of(&image["size"]).unwrap_or(Size { width: 384, height: 384 });
    let tile_text = token.repeat(number(&settings.processor["image_seq_length"]).unwrap_or(256));
    let (before, after) = (opens.clone(), closes.clone());
    let family = Family::new(&token, move |size| {
        let count = tiles(size, &grids, tile);
        Ok(format!("{before}{}{after}", tile_text.repeat(if count > 1 { count + 1 } else { 1 })))
    });
    Ok(Family { opens, closes, ..family })
}
