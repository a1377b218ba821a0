//! What is known of each trainer.

use super::advice::Advice;
use crate::config::{OutputFormat, Pad};
use crate::layout::Layout;
use crate::processor::{ALL_FIELDS, Column, Kind, Record, Reject, Value};
use crate::shapes::PARTLY_TRAINED_ANSWER;
use crate::write::{Derivation, OutputColumn, OutputSchema};

/// Its columns, or why it cannot take these rows. The reason goes on from "the target".
pub type Columns = Result<Vec<OutputColumn>, &'static str>;

/// A note on a record whose ids are right, but which the trainer's columns cannot hold.
pub struct Omission {
    pub note: &'static str,
    pub problem: &'static str,
    pub help: &'static str,
}

/// Takes the record, the cells that the processor has made of it, and whether `fields` gives it its answer.
/// Returns the trainer's record, and the index that it came with.
pub type MakeRecord = for<'a> fn(&Record<'a>, &[(&'a Column, Value<'a>)], bool) -> (Value<'a>, Option<i64>);

pub struct Trainer {
    pub columns: fn(&Offer) -> Columns,
    /// The lines that load an output. The conformance suite runs them as they are printed.
    pub lines: fn(&Advice) -> String,
    /// What it reads, if not Parquet.
    pub format: Option<OutputFormat>,
    pub omissions: &'static [Omission],
    /// It leaves it to the model to keep packed samples apart.
    pub relies_on_positions: bool,
    /// For a trainer whose rows are records with members of their own.
    pub record: Option<MakeRecord>,
    /// Whether a record is in that layout already, and so is written whole.
    pub is_own_record: fn(&Record) -> bool,
}

impl Trainer {
    pub const fn new(columns: fn(&Offer) -> Columns, lines: fn(&Advice) -> String) -> Self {
        Self {
            columns,
            lines,
            format: None,
            omissions: &[],
            relies_on_positions: false,
            record: None,
            is_own_record: |_| false,
        }
    }

    /// Some records are right as ids, but would not be as the text or messages that the target takes.
    /// `has_event` tells what has been noted on the record.
    pub fn check_record(
        &self,
        schema: &OutputSchema,
        has_event: &dyn Fn(&str) -> bool,
        spells_control_token: bool,
    ) -> Result<(), Reject> {
        let is_prompt_text = |output: &OutputColumn| {
            matches!(output.derivation, Derivation::Value | Derivation::Member)
                && !schema.kept.contains(&output.source)
                && ["prompt", "query", "chosen", "completion"].contains(&&*output.name)
        };
        if spells_control_token && schema.outputs.iter().any(is_prompt_text) {
            return Err(Reject::dropped("control_token_in_text")
                .because("it spells a control token, which the trainer would parse"));
        }
        let omitted = |problem: &str, help: &str| Err(Reject::malformed("omitted_by_target", problem).help(help));
        if let Some(omission) = self.omissions.iter().find(|omission| has_event(omission.note)) {
            return omitted(omission.problem, omission.help);
        }
        if has_event(PARTLY_TRAINED_ANSWER)
            && !schema.writes(&Derivation::CausalLabels)
            && !schema.writes(&Derivation::LossMask)
        {
            return omitted(
                "some of an answer is switched off, and this target trains all of it",
                "for dpo, the target `llamafactory` has labels",
            );
        }
        Ok(())
    }
}

/// The rows that a trainer makes its columns of.
pub struct Offer<'o> {
    pub schema: &'o OutputSchema,
    pub pad: Option<Pad>,
    pub uses_type_ids: bool,
}

impl Offer<'_> {
    pub fn is_document(&self) -> bool {
        self.schema.columns[0].kind == Kind::Document
    }

    pub fn check_is_plain(&self) -> Result<(), &'static str> {
        if self.schema.packed || self.pad.is_some() {
            return Err("takes rows that are neither packed nor padded");
        }
        Ok(())
    }

    /// What the processor's own columns give, from the one numbered `first`.
    pub fn own_columns(&self, first: usize) -> Vec<OutputColumn> {
        let mut outputs = Vec::new();
        for (source, column) in self.schema.columns.iter().enumerate().skip(first).filter(|(_, column)| !column.hidden)
        {
            let stem = column.name.trim_end_matches("ids").trim_end_matches("input_").trim_end_matches('_');
            let beside = |name: &str, kind| {
                OutputColumn::new(if stem.is_empty() { name.into() } else { format!("{stem}_{name}") }, source, kind)
            };
            let (ids, attention) = (
                OutputColumn::new(&column.name, source, Derivation::Ids),
                beside("attention_mask", Derivation::Attention),
            );
            outputs.extend(match column.kind {
                Kind::Weights => vec![OutputColumn::new(&column.name, source, Derivation::Weights)],
                _ if self.schema.packed => {
                    vec![
                        ids,
                        beside("labels", Derivation::CausalLabels),
                        beside("position_ids", Derivation::Positions),
                        beside("seq_lengths", Derivation::SampleLengths),
                    ]
                }
                Kind::Document | Kind::Sample => vec![ids, attention, beside("labels", Derivation::CausalLabels)],
                Kind::Framed | Kind::Passage if self.uses_type_ids => {
                    vec![ids, beside("token_type_ids", Derivation::TypeIds), attention]
                }
                Kind::Tokens if self.schema.padding.is_none() => vec![ids],
                Kind::Framed | Kind::Passage | Kind::Tokens => vec![ids, attention],
                Kind::Target | Kind::Labels => vec![OutputColumn::new(&column.name, source, Derivation::Labels)],
                Kind::Float if self.schema.layout == Layout::Reward => {
                    vec![OutputColumn::new(&column.name, source, Derivation::FloatOrZero)]
                }
                Kind::Nested if column.name == ALL_FIELDS => {
                    vec![OutputColumn::new(ALL_FIELDS, source, Derivation::Member)]
                }
                _ => vec![OutputColumn::new(&column.name, source, Derivation::Value)],
            });
        }
        outputs
    }
}

/// These columns for each side of a pair, whose name stands for `{}`.
pub fn for_both_sides(each: &[(&str, Derivation)]) -> Vec<OutputColumn> {
    let mut outputs = Vec::new();
    for (source, side) in ["chosen", "rejected"].into_iter().enumerate() {
        for (name, derivation) in each {
            outputs.push(OutputColumn::new(name.replace("{}", side), source, derivation.clone()));
        }
    }
    outputs
}
