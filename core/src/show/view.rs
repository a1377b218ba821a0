use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::processor::{Column, IGNORED, Kind, Rows, TRAINED};
use crate::tokenizer::Tokenizer;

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
    pub(crate) fn new(columns: &[Column], rows: &Rows, row: usize, tokenizer: Option<&Tokenizer>, most: usize) -> Self {
        let labels = rows.columns.iter().find(|cells| cells.kind == Kind::Labels).map(|cells| cells.words(row));
        let view = |(index, (column, cells)): (usize, (&Column, &crate::processor::Cells))| {
            let (mut words, bytes) = (cells.words(row).to_vec(), cells.bytes(row));
            let text = match column.kind {
                kind if kind.has_tokens() => {
                    let labels = labels.filter(|_| index == 0).unwrap_or_default();
                    words
                        .iter_mut()
                        .zip(labels)
                        .filter(|(_, label)| **label as i32 != IGNORED)
                        .for_each(|(word, _)| *word |= TRAINED);
                    words.iter_mut().filter(|_| kind == Kind::Target).for_each(|word| *word |= TRAINED);
                    words.iter_mut().take(kind.is_causal().into()).for_each(|first| *first &= !TRAINED);
                    return Some(ColumnView::of_tokens(&column.name, &words, tokenizer, most));
                }
                Kind::Labels => format!("{:?}", words.iter().take(most).map(|label| *label as i32).collect::<Vec<_>>()),
                _ if bytes.is_empty() => return None,
                Kind::Int => i64::from_ne_bytes(bytes.try_into().ok()?).to_string(),
                Kind::Float => f64::from_ne_bytes(bytes.try_into().ok()?).to_string(),
                Kind::Bool => (bytes != [0]).to_string(),
                _ => cells.text(row).to_owned(),
            };
            Some(ColumnView::of_text(&column.name, &text, most))
        };
        Self { columns: columns.iter().zip(&rows.columns).enumerate().filter_map(view).collect() }
    }
}

/// Spells out the characters that would steer a terminal or reorder the text around them.
pub fn harmless(text: &str) -> Cow<'_, str> {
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
