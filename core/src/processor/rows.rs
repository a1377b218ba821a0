use std::ops::Range;

use super::record::Value;

/// Set on a token id to train on it. Id and mask share a word, so no cut or pack can part them.
pub const TRAINED: u32 = 1 << 31;
/// The label that trainers skip.
pub const IGNORED: i32 = -100;

/// What a column holds, which decides how it is cut, packed, padded and written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Kind {
    /// Pretraining tokens, all trained. It may be split and packed.
    Document,
    /// Tokens of which some are [`TRAINED`]. It may be packed, and is written with `labels`.
    Sample,
    /// Token ids alone.
    Tokens,
    /// An encoder's input between the tokenizer's special tokens, which a cut keeps.
    Framed,
    /// Like `Framed`, but it may be split.
    Passage,
    /// A decoder's target between the tokenizer's special tokens, written as labels.
    Target,
    /// One label for each token of the row's first column.
    Labels,
    Text,
    /// A JSON list of messages, written as a list of structs.
    Messages,
    /// A JSON object. As the only column of a JSONL file, it is the whole line.
    Json,
    Int,
    Float,
    Bool,
    /// The loss weight of each token of the row's first column, or an empty cell where all are 1. It comes last, and is
    /// written only if some row has weights.
    Weights,
    /// Any JSON value, written as the lists, structs or scalars that fit the values of all rows.
    Nested,
}

impl Kind {
    pub const ALL: [Kind; 15] = {
        use Kind::*;
        [
            Document, Sample, Tokens, Framed, Passage, Target, Labels, Text, Messages, Json, Int, Float, Bool, Weights,
            Nested,
        ]
    };

    pub fn has_tokens(self) -> bool {
        self as u32 <= Kind::Target as u32
    }

    /// Whether cells are lists of 32-bit words rather than bytes.
    pub fn has_words(self) -> bool {
        self as u32 <= Kind::Labels as u32 || self == Kind::Weights
    }

    pub fn is_causal(self) -> bool {
        matches!(self, Kind::Document | Kind::Sample)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// Left out of the output if no row has a value.
    pub optional: bool,
    /// Measured against `max_length` and shown by `preview`, but not written.
    pub hidden: bool,
}

impl Column {
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self { name: name.into(), kind, optional: false, hidden: false }
    }

    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub fn hidden(self) -> Self {
        Self { hidden: true, ..self }
    }
}

/// One value of a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Tokens(&'a [u32]),
    Labels(&'a [i32]),
    Weights(&'a [f32]),
    /// For `Text`, `Messages`, `Json` and `Nested` columns.
    Text(&'a str),
    Int(i64),
    Float(f64),
    Bool(bool),
    Null,
}

/// A column's cells laid end to end, in `words` or in `bytes` as its kind says. An empty cell is null.
#[derive(Clone, Debug, PartialEq)]
pub struct Cells {
    pub kind: Kind,
    pub words: Vec<u32>,
    pub bytes: Vec<u8>,
    pub ends: Vec<usize>,
}

impl Cells {
    fn range(&self, row: usize) -> Range<usize> {
        self.start(row)..self.ends[row]
    }

    fn start(&self, row: usize) -> usize {
        row.checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// The words of several rows, end to end.
    pub fn words_of(&self, rows: Range<usize>) -> &[u32] {
        if self.kind.has_words() { &self.words[self.start(rows.start)..self.start(rows.end)] } else { &[] }
    }

    pub fn copy_rows(&mut self, from: &Cells, rows: Range<usize>) {
        let (start, held) = (from.start(rows.start), self.words.len() + self.bytes.len());
        if self.kind.has_words() {
            self.words.extend_from_slice(from.words_of(rows.clone()));
        } else {
            self.bytes.extend_from_slice(&from.bytes[start..from.start(rows.end)]);
        }
        self.ends.extend(from.ends[rows].iter().map(|end| held + end - start));
    }

    pub fn words(&self, row: usize) -> &[u32] {
        if self.kind.has_words() { &self.words[self.range(row)] } else { &[] }
    }

    pub fn bytes(&self, row: usize) -> &[u8] {
        if self.kind.has_words() { &[] } else { &self.bytes[self.range(row)] }
    }

    pub fn text(&self, row: usize) -> &str {
        std::str::from_utf8(self.bytes(row)).unwrap_or_default()
    }

    /// Any cell but one of words, as a JSON value. Text that is empty is null.
    pub fn value(&self, row: usize) -> Value<'_> {
        let bytes = self.bytes(row);
        match (self.kind, bytes.try_into()) {
            _ if bytes.is_empty() => Value::Null,
            (Kind::Int, Ok(number)) => Value::Int(i64::from_ne_bytes(number)),
            (Kind::Float, Ok(number)) => Value::Float(f64::from_ne_bytes(number)),
            (Kind::Bool, _) => Value::Bool(bytes != [0]),
            (Kind::Text, _) => Value::Str(self.text(row).into()),
            _ => Value::parse(bytes, true).unwrap_or(Value::Null),
        }
    }

    /// Closes the cell made of what was appended since the last one.
    pub fn end(&mut self) {
        self.ends.push(self.words.len() + self.bytes.len());
    }

    pub fn copy(&mut self, from: &Cells, row: usize) {
        self.words.extend_from_slice(from.words(row));
        self.bytes.extend_from_slice(from.bytes(row));
        self.end();
    }
}

/// Rows held column by column.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows {
    pub columns: Vec<Cells>,
}

impl Rows {
    pub fn new(columns: &[Column]) -> Self {
        Self::of_kinds(columns.iter().map(|column| column.kind))
    }

    pub fn of_kinds(kinds: impl IntoIterator<Item = Kind>) -> Self {
        let empty = |kind| Cells { kind, words: Vec::new(), bytes: Vec::new(), ends: Vec::new() };
        Self { columns: kinds.into_iter().map(empty).collect() }
    }

    /// Adds a row.
    ///
    /// # Panics
    /// If the cells do not match the columns. The engine reports that as the processor's fault.
    pub fn push(&mut self, row: &[Cell]) {
        assert!(row.len() == self.columns.len(), "a row has {} cells for {} columns", row.len(), self.columns.len());
        for (index, (cells, cell)) in self.columns.iter_mut().zip(row).enumerate() {
            match (*cell, cells.kind) {
                (Cell::Tokens(ids), kind) if kind.has_tokens() => cells.words.extend_from_slice(ids),
                (Cell::Labels(labels), Kind::Labels) => cells.words.extend(labels.iter().map(|&label| label as u32)),
                (Cell::Weights(weights), Kind::Weights) => {
                    cells.words.extend(weights.iter().map(|weight| weight.to_bits()))
                }
                (Cell::Text(text), Kind::Text | Kind::Messages | Kind::Json | Kind::Nested) => {
                    cells.bytes.extend(text.as_bytes())
                }
                (Cell::Int(number), Kind::Int) => cells.bytes.extend(number.to_ne_bytes()),
                (Cell::Float(number), Kind::Float) => cells.bytes.extend(number.to_ne_bytes()),
                (Cell::Bool(truth), Kind::Bool) => cells.bytes.push(truth.into()),
                (Cell::Null, _) => {}
                (_, kind) => panic!("cell {index} of a row does not fit a {kind:?} column"),
            }
            cells.end();
        }
    }

    pub fn len(&self) -> usize {
        self.columns.first().map_or(0, |cells| cells.ends.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn copy_row(&mut self, from: &Rows, row: usize) {
        for (cells, from) in self.columns.iter_mut().zip(&from.columns) {
            cells.copy(from, row);
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        for cells in &mut self.columns {
            cells.ends.truncate(rows);
            let end = cells.ends.last().copied().unwrap_or(0);
            cells.words.truncate(end);
            cells.bytes.truncate(end);
        }
    }

    /// Returns the rows and leaves empty columns of the same kinds.
    pub fn take(&mut self) -> Rows {
        let empty = Self::of_kinds(self.columns.iter().map(|cells| cells.kind));
        std::mem::replace(self, empty)
    }

    /// The token columns of a row.
    pub fn sequences(&self, row: usize) -> impl Iterator<Item = &[u32]> {
        self.columns.iter().filter(|cells| cells.kind.has_tokens()).map(move |cells| cells.words(row))
    }

    /// Bytes held.
    pub fn size(&self) -> usize {
        self.columns.iter().map(|cells| cells.words.len() * 4 + cells.bytes.len() + cells.ends.len() * 8).sum()
    }
}
