//! Which columns are written, and what each is made of.

use std::ops::Range;

use super::facts::Facts;
use super::nested::JsonType;
use crate::config::{OutputFormat, Target};
use crate::layout::Layout;
use crate::pack::{Packer, Padding};
use crate::processor::{ALL_FIELDS, Column, Kind, Reject, Rows};

/// What is made from a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Derivation {
    Ids,
    Attention,
    TypeIds,
    /// The trained ids, and -100 elsewhere.
    CausalLabels,
    LossMask,
    /// As long as the ids, and 0 wherever the label is -100.
    Weights,
    Positions,
    SampleLengths,
    /// The words as they are, padded with -100.
    Labels,
    Value,
    /// A trainer cannot take a null here.
    FloatOrZero,
    Images,
    Null,
    /// Of a column of objects, the member with the output's name. [`ALL_FIELDS`] stands for all until they are known.
    Member,
}

/// Which tokens of a pair's side.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Whole,
    Prompt,
    Answer,
}

#[derive(Clone, Debug)]
pub struct OutputColumn {
    pub name: String,
    pub source: usize,
    pub part: Part,
    pub derivation: Derivation,
}

impl OutputColumn {
    pub fn new(name: impl Into<String>, source: usize, derivation: Derivation) -> Self {
        Self { name: name.into(), source, part: Part::Whole, derivation }
    }
}

/// Everything that decides what the written rows look like.
#[derive(Clone, Debug)]
pub struct OutputSchema {
    /// The processor's, then those that the engine adds, and last any weights.
    pub columns: Vec<Column>,
    /// Where the trainer takes a record of its own making. The record's own index follows it.
    pub record_column: Option<usize>,
    /// In a run with images, their column. Any messages that go with them follow it.
    pub images: Option<usize>,
    /// Those of `output.keep`.
    pub kept: Range<usize>,
    /// Those in which copies of a record may differ.
    pub traced: Range<usize>,
    /// The index of the first row that has none of its own.
    pub first_free_index: i64,
    pub outputs: Vec<OutputColumn>,
    pub layout: Layout,
    pub target: Target,
    pub format: OutputFormat,
    pub packed: bool,
    pub padding: Option<Padding>,
    /// Rows that are padded together.
    pub batch: usize,
    pub pad_id: u32,
    pub vocabulary_size: u32,
    /// For each column, the type of its values if it is nested. Unless the recipe says, it is known only once every row has been seen.
    pub json_types: Vec<JsonType>,
    /// `output.columns` asks for the weights, so they are written even if all are 1.
    pub always_has_weights: bool,
}

impl OutputSchema {
    /// Whether each row is a whole record, with no fixed columns.
    pub fn is_record(&self) -> bool {
        matches!(&self.columns[..], [only] if only.kind == Kind::Json)
    }

    /// Whether every row must be seen before the first can be written.
    pub fn needs_facts(&self) -> bool {
        let mut columns = self.columns.iter().zip(&self.json_types);
        columns
            .any(|(column, json_type)| column.optional || column.kind == Kind::Nested && *json_type == JsonType::Null)
    }

    pub fn kept_names(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().filter(|output| self.kept.contains(&output.source)).map(|output| &*output.name)
    }

    pub fn kept_names_without_values(&self) -> impl Iterator<Item = &str> {
        self.kept
            .clone()
            .filter(|column| self.json_types[*column] == JsonType::Null)
            .map(|column| &*self.columns[column].name)
    }

    pub fn unpacked_kinds(&self) -> Vec<Kind> {
        self.columns.iter().map(|column| column.kind).collect()
    }

    /// The kinds of the rows that reach the writer.
    pub fn kinds(&self) -> Vec<Kind> {
        if self.packed { Packer::packed_kinds(&self.unpacked_kinds()) } else { self.unpacked_kinds() }
    }

    /// The lengths of the samples that are packed in a row. Empty if rows are not packed.
    pub fn sample_lengths<'r>(&self, rows: &'r Rows, row: usize) -> &'r [u32] {
        if self.packed { rows.columns[self.columns.len()].words(row) } else { &[] }
    }

    pub fn writes(&self, derivation: &Derivation) -> bool {
        self.outputs.iter().any(|output| output.derivation == *derivation)
    }

    /// Whether the processor has a column of this name that is not written.
    pub fn leaves_out(&self, name: &str) -> bool {
        let Some(column) = self.columns.iter().position(|column| column.name == name) else { return false };
        let is_written = |output: &OutputColumn| output.source == column || Some(output.source) == self.record_column;
        !self.columns[column].kind.has_words() && self.layout == Layout::Prompt && !self.outputs.iter().any(is_written)
    }

    /// For a record that has weights, from a processor with these columns.
    pub fn check_carries_weights(&self, columns: &[Column]) -> Result<(), Reject> {
        let help = if columns.iter().all(|column| column.kind != Kind::Weights) {
            "of the built-in processors only sft writes them; for this one, make each weight 0 or 1"
        } else if !self.writes(&Derivation::Weights) {
            "`loss_weights` needs the target trl, classic or ids, another format than hdf5, and a place in any `output.columns`"
        } else {
            return Ok(());
        };
        Err(Reject::malformed(
            "weights_not_carried",
            "it has loss weights other than 0 and 1, which this output cannot carry",
        )
        .help(help))
    }

    /// The schema for rows of which none has weights.
    pub fn without_weights(&self) -> Self {
        let mut schema = self.clone();
        if !self.always_has_weights {
            schema.outputs.retain(|output| output.derivation != Derivation::Weights);
            schema.columns.retain(|column| column.kind != Kind::Weights);
        }
        schema
    }

    pub fn would_lose_weights(&self, rows: &Rows) -> bool {
        rows.columns[self.columns.len()..].iter().any(|weights| !weights.words.is_empty())
    }

    /// Leaves out the optional columns in which no row has a value, and gives the nested ones their types.
    pub fn with_facts(&self, facts: &Facts) -> Self {
        let is_filled = |column: usize| facts.0.get(column).is_some_and(|facts| facts.is_filled);
        let mut schema = if is_filled(self.columns.len() - 1) { self.clone() } else { self.without_weights() };
        schema.outputs.retain(|output| {
            let is_value = matches!(output.derivation, Derivation::Value | Derivation::FloatOrZero);
            !is_value || !self.columns[output.source].optional || is_filled(output.source)
        });
        for (json_type, facts) in
            schema.json_types.iter_mut().zip(&facts.0).filter(|(known, _)| **known == JsonType::Null)
        {
            json_type.clone_from(&facts.json_type);
        }
        let own_indexes = self.record_column.and_then(|column| facts.0.get(column + 1)?.largest);
        schema.first_free_index = own_indexes.map_or(0, |largest| largest.saturating_add(1));
        schema.name_members();
        schema
    }

    /// Puts the members of a column of objects in place of [`ALL_FIELDS`], in the records' own order.
    fn name_members(&mut self) {
        let Some(source) = self.outputs.iter().find(|output| output.name == ALL_FIELDS).map(|all| all.source) else {
            return;
        };
        let place = self.outputs.iter().position(|output| output.source == source).unwrap_or(0);
        self.outputs.retain(|output| output.source != source);
        let is_free = |key: &&str| self.outputs.iter().all(|output| output.name != *key);
        let members: Vec<_> = self.json_types[source]
            .keys()
            .filter(is_free)
            .map(|key| OutputColumn::new(key, source, Derivation::Member))
            .collect();
        self.outputs.splice(place..place, members);
    }
}
