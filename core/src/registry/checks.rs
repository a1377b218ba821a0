//! Checks what a processor declares and makes, so that later steps can rely on it.

use itertools::Itertools;

use crate::processor::{Cells, Column, Kind, Rows, TRAINED, Value};

pub fn check_columns(columns: &[Column]) -> Result<(), String> {
    if columns.iter().all(|column| column.hidden) {
        return Err("it declares no column to write".into());
    }
    if let Some(name) = columns.iter().map(|column| &column.name).duplicates().next() {
        return Err(format!("two columns are named `{name}`"));
    }
    if columns.iter().skip(1).any(|column| column.kind.is_causal() || column.kind == Kind::Passage) {
        return Err("a Document, Sample or Passage column must come first".into());
    }
    if columns.iter().any(|column| column.kind == Kind::Labels) && !columns[0].kind.has_tokens() {
        return Err("a Labels column needs tokens in the first column".into());
    }
    let weights = columns.iter().position(|column| column.kind == Kind::Weights);
    if weights.is_some_and(|index| index + 1 < columns.len() || columns[0].kind != Kind::Sample) {
        return Err("a Weights column comes last, and needs a Sample as the first".into());
    }
    Ok(())
}

pub fn check_rows(rows: &Rows, columns: &[Column], vocabulary_size: u32) -> Result<(), String> {
    if !rows.columns.iter().map(|cells| cells.kind).eq(columns.iter().map(|column| column.kind)) {
        return Err("ragged columns: they are not those declared".into());
    }
    for (cells, column) in rows.columns.iter().zip(columns) {
        check_cells(cells, rows, vocabulary_size).map_err(|problem| format!("{problem} in `{}`", column.name))?;
    }
    Ok(())
}

fn check_cells(cells: &Cells, rows: &Rows, vocabulary_size: u32) -> Result<(), String> {
    if cells.ends.len() != rows.len() {
        return Err(format!("ragged columns: {} rows in the first, {}", rows.len(), cells.ends.len()));
    }
    let (used, unused) = (cells.words.len(), cells.bytes.len());
    let (used, unused) = if cells.kind.has_words() { (used, unused) } else { (unused, used) };
    if unused > 0 || !cells.ends.is_sorted() || cells.ends.last().copied().unwrap_or(0) != used {
        return Err("bad offsets".into());
    }
    // `|` rather than `any`, which would stop the loop from being vectorised.
    let is_outside = |token: &u32| (token & !TRAINED) as i32 >= vocabulary_size as i32;
    if cells.kind.has_tokens() && cells.words.iter().fold(false, |found, token| found | is_outside(token)) {
        let id = cells.words.iter().copied().find(is_outside).unwrap_or_default() & !TRAINED;
        return Err(format!("the id {id}, outside the vocabulary of {vocabulary_size},"));
    }
    let fits = |row: usize| match (cells.kind, cells.bytes(row)) {
        (Kind::Labels, _) => cells.words(row).len() == rows.columns[0].words(row).len(),
        (Kind::Weights, _) => {
            let weights = cells.words(row);
            let are_valid = weights.iter().all(|bits| (0.0..=f32::MAX).contains(&f32::from_bits(*bits)));
            are_valid && (weights.is_empty() || weights.len() == rows.columns[0].words(row).len())
        }
        (_, []) => true,
        (Kind::Nested, bytes) => Value::parse(bytes, true).is_ok(),
        (Kind::Int | Kind::Float, bytes) => bytes.len() == 8,
        (Kind::Bool, bytes) => bytes.len() == 1,
        (Kind::Messages, bytes) => matches!(Value::parse(bytes, false), Ok(Value::Array(_))),
        (Kind::Json, bytes) => !bytes.contains(&b'\n') && Value::parse(bytes, false).is_ok(),
        (_, bytes) => simdutf8::basic::from_utf8(bytes).is_ok(),
    };
    if (0..rows.len()).all(fits) { Ok(()) } else { Err(format!("a cell that does not fit the kind {:?}", cells.kind)) }
}
