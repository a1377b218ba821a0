//! LLaVA-NeXT: the whole image, and then its patches on the grid that suits it best, less the padding.

use std::cmp::Reverse;

use anyhow::{Context, Result};

use super::llava::Tile;
use super::{Family, Settings, Size, number};

/// The one that shows the most of the image's pixels, and of those the smallest.
fn best_canvas(canvases: &[Size], size: Size) -> Option<Size> {
    let (width, height) = size.as_floats();
    let rank = |canvas: &Size| {
        let scale = (canvas.width as f64 / width).min(canvas.height as f64 / height);
        let shown = ((width * scale) as usize * (height * scale) as usize).min(size.width * size.height);
        (Reverse(shown), canvas.width * canvas.height)
    };
    canvases.iter().copied().min_by_key(rank)
}

/// What is left of so many `patches` when the image covers `covered` of them, and the rest pads both ends evenly.
fn unpadded(patches: usize, covered: f64) -> usize {
    let covered = ((covered * 1e7).round() / 1e7) as usize;
    patches - patches.saturating_sub(covered) / 2 * 2
}

pub fn family(settings: &Settings) -> Result<Family> {
    let (tile, token) = (Tile::of(settings)?, settings.token("image_token", "<image>"));
    let listed = settings.image["image_grid_pinpoints"].as_array().into_iter().flatten();
    let canvases = listed.map(|pair| Some(Size { height: number(&pair[0])?, width: number(&pair[1])? }));
    let canvases: Vec<Size> = canvases.collect::<Option<_>>().context("`image_grid_pinpoints` is damaged")?;
    Ok(Family::new(&token.clone(), move |size| {
        let (canvas, (width, height)) = (best_canvas(&canvases, size).context("it has no grids")?, size.as_floats());
        let mut columns = canvas.width / tile.pixels.width * tile.patches.width;
        let mut rows = canvas.height / tile.pixels.height * tile.patches.height;
        if width / height > columns as f64 / rows as f64 {
            rows = unpadded(rows, height * (columns as f64 / width));
        } else {
            columns = unpadded(columns, width * (rows as f64 / height));
        }
        // Each row ends in a token of its own.
        Ok(token.repeat(tile.tokens + rows * (columns + 1)))
    }))
}
