//! Shows each image of a row as its size and its count of tokens, in place of those tokens.

use itertools::Itertools;

use super::view::{ColumnView, Piece};
use crate::images::WrittenImage;
use crate::processor::Rows;
use crate::tokenizer::Tokenizer;

/// Each with its place in the whole row.
pub fn of_row(rows: &Rows, column: usize, row: usize) -> Vec<WrittenImage<'_>> {
    // A packed row ends with the lengths of its samples.
    let mut lengths = rows.columns.last().map_or(&[][..], |last| last.words(row)).iter();
    let (mut images, mut before) = (Vec::new(), 0);
    for sample in WrittenImage::parse(rows.columns[column].bytes(row)).unwrap_or_default() {
        for image in sample {
            images.push(WrittenImage { tokens: before + image.tokens.start..before + image.tokens.end, ..image });
        }
        before += lengths.next().map_or(0, |length| *length as usize);
    }
    images
}

pub fn names(images: &[WrittenImage]) -> String {
    images.iter().map(|image| image.path.as_deref().unwrap_or("(inside the record)")).join(", ")
}

/// So `most` tokens of text are shown, however large the images are.
pub fn view(
    name: &str,
    tokens: &[u32],
    images: &[WrittenImage],
    tokenizer: Option<&Tokenizer>,
    most: usize,
) -> ColumnView {
    let (mut pieces, mut shown, mut left) = (Vec::new(), 0, most);
    for image in images.iter().map(Some).chain([None]) {
        let text = &tokens[shown..image.map_or(tokens.len(), |image| image.tokens.start)];
        pieces.extend(ColumnView::of_tokens(name, text, tokenizer, left).pieces);
        let Some(WrittenImage { width, height, tokens: place, .. }) = image.filter(|_| text.len() <= left) else {
            shown += text.len().min(left);
            break;
        };
        let label = format!("image {width}×{height}, {} tokens", super::grouped(place.len() as u64));
        pieces.push(Piece { text: format!("[{label}]"), trained: false, control: true });
        (shown, left) = (place.end, left - text.len());
    }
    let text = pieces.iter().map(|piece| &*piece.text).collect();
    ColumnView { pieces, text, ..ColumnView::of_tokens(name, tokens, tokenizer, shown) }
}
