use std::borrow::Cow;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::images;
use crate::processor::{Cells, IGNORED, Kind, Rows, TRAINED};
use crate::tokenizer::Tokenizer;
use crate::write::OutputSchema;

/// A run of tokens that are alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub text: String,
    pub trained: bool,
    pub control: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnView {
    pub name: String,
    pub text: String,
    /// These four are empty or 0 unless the column holds tokens. The counts cover tokens that are not shown, too.
    pub pieces: Vec<Piece>,
    pub ids: Vec<u32>,
    pub tokens: usize,
    pub trained_tokens: usize,
    /// For each id shown, whether it is trained.
    pub mask: Vec<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RowView {
    pub columns: Vec<ColumnView>,
}

impl ColumnView {
    /// From ids with [`TRAINED`] set on some.
    pub fn of_tokens(name: &str, tokens: &[u32], tokenizer: Option<&Tokenizer>, most: usize) -> Self {
        let is_trained = |token: &u32| token & TRAINED != 0;
        let shown = &tokens[..tokens.len().min(most)];
        let mut pieces: Vec<Piece> = Vec::new();
        // A character may span tokens. It is shown whole, as trained if any of them is.
        let (mut bytes, mut trained) = (Vec::new(), false);
        for (index, token) in shown.iter().enumerate() {
            let control = tokenizer.is_some_and(|tokenizer| tokenizer.is_control(*token));
            bytes.extend(tokenizer.map_or_else(
                || format!("{} ", token & !TRAINED).into_bytes(),
                |tokenizer| tokenizer.display_bytes(*token),
            ));
            trained |= is_trained(token);
            let is_last =
                shown.get(index + 1).is_none_or(|next| tokenizer.is_some_and(|tokenizer| tokenizer.is_control(*next)));
            if !is_last && std::str::from_utf8(&bytes).is_err_and(|error| error.error_len().is_none()) {
                continue;
            }
            let text = String::from_utf8_lossy(&bytes);
            match pieces.last_mut() {
                Some(last) if (last.trained, last.control) == (trained, control) => last.text += &text,
                _ => pieces.push(Piece { text: text.into_owned(), trained, control }),
            }
            (bytes, trained) = (Vec::new(), false);
        }
        Self {
            name: name.into(),
            text: pieces.iter().map(|piece| &*piece.text).collect(),
            pieces,
            ids: shown.iter().map(|token| token & !TRAINED).collect(),
            tokens: tokens.len(),
            trained_tokens: tokens.iter().filter(|token| is_trained(token)).count(),
            mask: shown.iter().map(is_trained).collect(),
        }
    }

    pub fn of_text(name: &str, text: &str, most: usize) -> Self {
        let end = text.char_indices().nth(most.saturating_mul(4)).map(|(end, _)| end);
        Self {
            name: name.into(),
            text: end.map_or(text.into(), |end| format!("{} …", &text[..end])),
            ..Self::default()
        }
    }
}

impl RowView {
    pub(crate) fn new(
        schema: &OutputSchema,
        rows: &Rows,
        row: usize,
        tokenizer: Option<&Tokenizer>,
        most: usize,
    ) -> Self {
        let mut views = Vec::new();
        let shown_images = schema.images.map(|column| images::of_row(rows, column, row)).unwrap_or_default();
        for (index, (column, cells)) in schema.columns.iter().zip(&rows.columns).enumerate() {
            // A trainer's own record repeats the other columns, and has no index yet.
            if schema.record_column.is_some_and(|record| index == record || index == record + 1) {
                continue;
            }
            if let Some(first) = schema.images.filter(|_| !column.kind.has_words() && !schema.kept.contains(&index)) {
                // Texts and messages would only repeat the tokens.
                if index == first && !shown_images.is_empty() {
                    views.push(ColumnView::of_text(&column.name, &images::names(&shown_images), most));
                }
                if index >= first || matches!(&*column.name, "prompt" | "query" | "chosen" | "rejected") {
                    continue;
                }
            }
            if column.kind.has_tokens() && !shown_images.is_empty() {
                views.push(images::view(
                    &column.name,
                    &marked_tokens(rows, index, row),
                    &shown_images,
                    tokenizer,
                    most,
                ));
            } else if column.kind.has_tokens() {
                views.push(ColumnView::of_tokens(&column.name, &marked_tokens(rows, index, row), tokenizer, most));
            } else if let Some(text) = cell_text(rows, cells, row, most) {
                views.push(ColumnView::of_text(&column.name, &text, most));
            }
        }
        Self { columns: views }
    }
}

/// A cell's tokens, with [`TRAINED`] on just those that the loss covers.
fn marked_tokens(rows: &Rows, column: usize, row: usize) -> Vec<u32> {
    let cells = &rows.columns[column];
    let labels =
        rows.columns.iter().find(|cells| cells.kind == Kind::Labels && column == 0).map(|cells| cells.words(row));
    let mut tokens = cells.words(row).to_vec();
    for (index, token) in tokens.iter_mut().enumerate() {
        if cells.kind == Kind::Target || labels.is_some_and(|labels| labels[index] as i32 != IGNORED) {
            *token |= TRAINED;
        }
        if index == 0 && cells.kind.is_causal() {
            *token &= !TRAINED;
        }
    }
    tokens
}

fn cell_text(rows: &Rows, cells: &Cells, row: usize, most: usize) -> Option<String> {
    let (words, bytes) = (cells.words(row), cells.bytes(row));
    Some(match cells.kind {
        Kind::Labels => format!("{:?}", words.iter().take(most).map(|label| *label as i32).collect::<Vec<_>>()),
        Kind::Weights if !words.is_empty() => {
            let trained = words.iter().zip(marked_tokens(rows, 0, row)).filter(|(_, token)| token & TRAINED != 0);
            weight_runs(trained.map(|(bits, _)| f32::from_bits(*bits)))
        }
        _ if bytes.is_empty() => return None,
        Kind::Int => i64::from_ne_bytes(bytes.try_into().ok()?).to_string(),
        Kind::Float => f64::from_ne_bytes(bytes.try_into().ok()?).to_string(),
        Kind::Bool => (bytes != [0]).to_string(),
        Kind::Nested => serde_json::from_slice::<String>(bytes).unwrap_or_else(|_| cells.text(row).to_owned()),
        _ => cells.text(row).to_owned(),
    })
}

/// The weights of the trained tokens, as in `0.1 on 3 tokens, then 2 on 5`.
pub(super) fn weight_runs(weights: impl Iterator<Item = f32>) -> String {
    let mut runs = weights.dedup_with_count().map(|(count, weight)| format!("{weight} on {count}"));
    let first = runs.next().map(|first| format!("{first} tokens"));
    first.into_iter().chain(runs).join(", then ")
}

/// Spells out the characters that would steer a terminal or reorder the text around them.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |character: char| {
        (character.is_control() && !"\n\t".contains(character))
            || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(steers) {
        return text.into();
    }
    text.chars()
        .map(|character| if steers(character) { character.escape_default().to_string() } else { character.into() })
        .collect()
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", grouped(number / 1000), number % 1000) }
}
