//! Which columns are written, and what each is made of.

use super::facts::Facts;
use super::nested::JsonType;
use crate::config::{OutputFormat, Target};
use crate::layout::Layout;
use crate::pack::{Packer, Padding};
use crate::processor::{Column, Kind, Reject, Rows};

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
    Null,
    DataSource,
    RewardModel,
    ExtraInfo(Vec<usize>),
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
    pub columns: Vec<Column>,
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
    /// For each column, the type of its values if it is nested. Known only once every row has been seen.
    pub json_types: Vec<JsonType>,
    /// `output.columns` asks for the weights, so they are written even if all are 1.
    pub always_has_weights: bool,
}

impl OutputSchema {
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
        let is_written = |output: &OutputColumn| {
            output.source == column
                || matches!(&output.derivation, Derivation::ExtraInfo(others) if others.contains(&column))
        };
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
        schema.json_types = facts.0.iter().map(|facts| facts.json_type.clone()).collect();
        schema
    }
}
