//! Idefics3 and SmolVLM: tiles, each after a tag with its row and column, and then the whole image.

use anyhow::Result;

use super::{Family, Settings, Size, number};

const LONGEST_SIDE: usize = 4096;

/// The other side of an image whose longer one is made `longer`.
fn shorter_side(size: Size, longer: usize) -> usize {
    let (width, height) = size.as_floats();
    let ratio = width / height;
    (if width >= height { longer as f64 / ratio } else { longer as f64 * ratio }) as usize
}

fn oriented_as(size: Size, longer: usize, shorter: usize) -> Size {
    if size.width >= size.height {
        Size { width: longer, height: shorter }
    } else {
        Size { width: shorter, height: longer }
    }
}

/// In tiles.
fn grid(original: Size, longest: usize, tile: usize) -> Size {
    let mut size = oriented_as(original, longest, shorter_side(original, longest).next_multiple_of(2).max(1));
    if size.width.max(size.height) > LONGEST_SIDE {
        size = oriented_as(size, LONGEST_SIDE, shorter_side(size, LONGEST_SIDE).max(1));
    }
    let along = size.width.max(size.height).div_ceil(tile);
    oriented_as(size, along, shorter_side(size, along * tile).div_ceil(tile))
}

pub fn family(settings: &Settings) -> Result<Family> {
    let (image, token) = (settings.image, settings.token("image_token", "<image>"));
    let edge = settings.token("fake_image_token", "<fake_token_around_image>");
    let tile_text = token.repeat(number(&settings.processor["image_seq_len"]).unwrap_or(169));
    let whole = format!("{edge}{}{tile_text}{edge}", settings.token("global_image_token", "<global-img>"));
    let longest = number(&image["size"]["longest_edge"]).unwrap_or(4 * 364);
    let tile = number(&image["max_image_size"]["longest_edge"]).unwrap_or(364);
    let (splits, opens, closes) = (image["do_image_splitting"] != false, edge.clone(), edge.clone());
    let family = Family::new(&token, move |size| {
        let (Size { width: columns, height: rows }, mut text) = (grid(size, longest, tile), String::new());
        if splits && rows.max(columns) > 1 {
            for row in 1..=rows {
                text.extend((1..=columns).map(|column| format!("{edge}<row_{row}_col_{column}>{tile_text}")));
                text.push('\n');
            }
            text.push('\n');
        }
        Ok(text + &whole)
    });
    Ok(Family { opens, closes, packs: &["idefics3", "smolvlm"], ..family })
}
