//! Which columns each trainer gets, and what it cannot be given.

use itertools::Itertools;

use super::facts::Facts;
use super::nested::JsonType;
use crate::config::{OutputFormat, Pad, PadTo, Recipe, RecipeError, Target, nearest, spelled};
use crate::layout::Layout;
use crate::pack::{Packer, Padding};
use crate::processor::{Column, Kind, Reject, Rows, Vocabulary};
use crate::shapes::{BEYOND_MESSAGES, PARTLY_TRAINED_ANSWER, TOOLS_OUTSIDE_MESSAGES};
use crate::tokenizer::Tokenizer;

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

fn made(name: impl Into<String>, source: usize, derivation: Derivation) -> OutputColumn {
    OutputColumn { name: name.into(), source, part: Part::Whole, derivation }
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
    always_has_weights: bool,
}

impl OutputSchema {
    pub fn new(recipe: &Recipe, columns: Vec<Column>, tokenizer: Option<&Tokenizer>) -> Result<Self, RecipeError> {
        let is_json = matches!(&columns[..], [only] if only.kind == Kind::Json);
        let target = recipe.output.target.unwrap_or(match recipe.output.format {
            Some(OutputFormat::Megatron) => Target::Megatron,
            Some(OutputFormat::Hdf5) if columns[0].kind.is_causal() && recipe.pack.is_none() => Target::Khaosz,
            _ => Target::Trl,
        });
        let own_format = match target {
            Target::Llamafactory => Some(OutputFormat::Arrow),
            Target::Megatron => Some(OutputFormat::Megatron),
            Target::Khaosz => Some(OutputFormat::Hdf5),
            _ => is_json.then_some(OutputFormat::Jsonl),
        };
        let specials = tokenizer.map(Tokenizer::specials);
        let pad_id = specials.and_then(|specials| specials.pad.or(specials.eos));
        let mut table = Self {
            layout: Layout::of(&columns),
            outputs: Vec::new(),
            target,
            format: recipe.output.format.or(own_format).unwrap_or(OutputFormat::Parquet),
            packed: recipe.pack.is_some(),
            padding: recipe.pad.map(|keys| Padding::new(&keys, recipe.max_length.map(usize::from))),
            batch: recipe.pad.filter(|keys| keys.to == PadTo::Longest).map_or(1, |keys| keys.batch.get()),
            pad_id: pad_id.unwrap_or(0),
            vocabulary_size: specials.map_or(0, |specials| specials.size),
            json_types: vec![JsonType::Null; columns.len()],
            always_has_weights: false,
            columns,
        };
        if table.packed
            && (table.layout != Layout::Causal || table.columns[1..].iter().any(|column| column.kind != Kind::Weights))
        {
            return Err(recipe.error("pack", "this processor's rows cannot be packed\n  help: packing is for pt, sft, and plugins with one Document or Sample column"));
        }
        if recipe.pad.is_some() && pad_id.is_none() {
            return Err(recipe.error("pad", "the tokenizer has no pad token\n  help: set `tokenizer.pad_token`"));
        }
        let refuse = |why: &str| recipe.error("output.target", format!("the target `{}` {why}", spelled(&target)));
        table.outputs = table
            .target_columns(recipe.pad, tokenizer.is_some_and(|tokenizer| tokenizer.uses_type_ids))
            .map_err(refuse)?;
        if table.format == OutputFormat::Hdf5 {
            table.outputs.retain(|output| output.derivation != Derivation::Weights);
        }
        if let Some(name) = table.outputs.iter().map(|output| &output.name).duplicates().next() {
            return Err(recipe.error("processor", format!("two columns would be named `{name}`")));
        }
        if let Some(wanted) = &recipe.output.columns {
            let find = |name: &String| {
                let unknown = || {
                    format!(
                        "there is no column `{name}`\n  help: {}",
                        nearest(name, table.outputs.iter().map(|output| &*output.name))
                    )
                };
                table
                    .outputs
                    .iter()
                    .find(|output| output.name == *name)
                    .cloned()
                    .ok_or_else(|| recipe.error("output.columns", unknown()))
            };
            table.outputs = wanted.iter().unique().map(find).try_collect()?;
            table.always_has_weights = table.writes(&Derivation::Weights);
        }
        table.check_format(is_json).map_err(|why| recipe.error("output.format", why))?;
        if table.outputs.is_empty()
            || (recipe.pad.is_some() && !table.outputs.iter().any(|output| output.derivation == Derivation::Ids))
        {
            return Err(recipe.error(
                if table.outputs.is_empty() { "output" } else { "pad" },
                "no column of ids is written\n  help: see `output.target` and `output.columns`",
            ));
        }
        Ok(table)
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

    fn writes(&self, derivation: &Derivation) -> bool {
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

    /// Some records are right as ids, but would not be as the text or messages that the target takes.
    /// `has_event` tells what has been noted on the record.
    pub fn check_record(&self, has_event: &dyn Fn(&str) -> bool, spells_control_token: bool) -> Result<(), Reject> {
        let is_prompt_text = |output: &OutputColumn| {
            output.derivation == Derivation::Value
                && ["prompt", "query", "chosen", "completion"].contains(&&*output.name)
        };
        if spells_control_token && self.outputs.iter().any(is_prompt_text) {
            return Err(Reject::dropped("control_token_in_text")
                .because("it spells a control token, which the trainer would parse"));
        }
        let omitted = |problem: &str, help: &str| Err(Reject::malformed("omitted_by_target", problem).help(help));
        if self.target == Target::Verl && has_event(TOOLS_OUTSIDE_MESSAGES) {
            return omitted(
                "it has tools or tool calls, which the `prompt` column cannot hold",
                "use the target `trl` or `ids`",
            );
        }
        if self.target == Target::Verl && has_event(BEYOND_MESSAGES) {
            return omitted(
                "its prompt has more than roles and contents, which is all that `prompt` holds",
                "use the target `trl` or `ids`",
            );
        }
        if has_event(PARTLY_TRAINED_ANSWER)
            && !self.writes(&Derivation::CausalLabels)
            && !self.writes(&Derivation::LossMask)
        {
            return omitted(
                "some of an answer is switched off, and this target trains all of it",
                "for dpo, the target `llamafactory` has labels",
            );
        }
        Ok(())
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
        for (json_type, facts) in schema.json_types.iter_mut().zip(&facts.0) {
            *json_type = facts.json_type.clone();
        }
        schema
    }

    fn check_format(&self, is_json: bool) -> Result<(), String> {
        let is_list = |output: &&OutputColumn| {
            self.columns[output.source].kind.has_words() && output.derivation != Derivation::Null
        };
        match (self.format, self.outputs.iter().find(|output| !is_list(output))) {
            (format, _) if is_json && format != OutputFormat::Jsonl => {
                Err("records with no fixed columns can be written only as jsonl".into())
            }
            (OutputFormat::Megatron, _) if self.target != Target::Megatron => {
                Err("Megatron files hold ids alone\n  help: set `target: megatron`".into())
            }
            (OutputFormat::Hdf5, Some(other)) => Err(format!(
                "hdf5 holds lists of numbers, which `{}` is not\n  help: set `target` to khaosz or ids",
                other.name
            )),
            _ => Ok(()),
        }
    }

    /// What the processor's own columns give, from the one numbered `first`.
    fn own_columns(&self, first: usize, uses_type_ids: bool) -> Vec<OutputColumn> {
        let mut outputs = Vec::new();
        for (source, column) in self.columns.iter().enumerate().skip(first).filter(|(_, column)| !column.hidden) {
            let stem = column.name.trim_end_matches("ids").trim_end_matches("input_").trim_end_matches('_');
            let beside = |name: &str, kind| {
                made(if stem.is_empty() { name.into() } else { format!("{stem}_{name}") }, source, kind)
            };
            let (ids, attention) =
                (made(&column.name, source, Derivation::Ids), beside("attention_mask", Derivation::Attention));
            outputs.extend(match column.kind {
                Kind::Weights => vec![made(&column.name, source, Derivation::Weights)],
                _ if self.packed => {
                    vec![
                        ids,
                        beside("labels", Derivation::CausalLabels),
                        beside("position_ids", Derivation::Positions),
                        beside("seq_lengths", Derivation::SampleLengths),
                    ]
                }
                Kind::Document | Kind::Sample => vec![ids, attention, beside("labels", Derivation::CausalLabels)],
                Kind::Framed | Kind::Passage if uses_type_ids => {
                    vec![ids, beside("token_type_ids", Derivation::TypeIds), attention]
                }
                Kind::Tokens if self.padding.is_none() => vec![ids],
                Kind::Framed | Kind::Passage | Kind::Tokens => vec![ids, attention],
                Kind::Target | Kind::Labels => vec![made(&column.name, source, Derivation::Labels)],
                Kind::Float if self.layout == Layout::Reward => {
                    vec![made(&column.name, source, Derivation::FloatOrZero)]
                }
                _ => vec![made(&column.name, source, Derivation::Value)],
            });
        }
        outputs
    }

    fn target_columns(&self, pad: Option<Pad>, uses_type_ids: bool) -> Result<Vec<OutputColumn>, &'static str> {
        use {Layout::*, Target::*};
        let own = |first| self.own_columns(first, uses_type_ids);
        let sides = |each: &[(&str, Derivation)]| {
            let of_side = |(source, side)| {
                each.iter().map(move |(name, kind)| made(name.replace("{}", side), source, kind.clone()))
            };
            ["chosen", "rejected"].into_iter().enumerate().flat_map(of_side).collect_vec()
        };
        let is_document = self.columns[0].kind == Kind::Document;
        let named = |name: &str| self.columns.iter().position(|column| column.name == name);
        Ok(match (self.target, self.layout) {
            (Trl, Reward) if pad.is_some() => {
                return Err(
                    "pads pairs itself, and would attend to ours\n  help: leave `pad` out, or set `target: classic`",
                );
            }
            (Classic, Reward) => {
                [sides(&[("input_ids_{}", Derivation::Ids), ("attention_mask_{}", Derivation::Attention)]), own(2)]
                    .concat()
            }
            (Ids, Preference) => {
                let parts = [("prompt", 0, Part::Prompt), ("chosen", 0, Part::Answer), ("rejected", 1, Part::Answer)];
                let kinds = &[("ids", Derivation::Ids), ("attention_mask", Derivation::Attention)]
                    [..1 + usize::from(pad.is_some())];
                let of_part = |(name, source, part)| {
                    kinds.iter().map(move |(ending, kind)| OutputColumn {
                        part,
                        ..made(format!("{name}_{ending}"), source, kind.clone())
                    })
                };
                parts.into_iter().flat_map(of_part).collect()
            }
            (Classic, Prompt) => own(1).into_iter().filter(|output| output.source <= 2).collect(),
            (Ids, Prompt) => own(2).into_iter().filter(|output| output.source == 2).collect(),
            (Trl | Classic | Ids, _) => own(0),
            (Llamafactory | Megatron, _) if self.packed || pad.is_some() => {
                return Err("takes rows that are neither packed nor padded");
            }
            // Its collator for pretraining makes the labels, and cannot pad any that it is given.
            (Llamafactory, Causal) if is_document => {
                own(0).into_iter().filter(|output| output.derivation != Derivation::CausalLabels).collect()
            }
            (Llamafactory, Causal) => own(0).into_iter().filter(|output| output.source == 0).collect(),
            (Llamafactory, Reward | Preference) => {
                let tokens = sides(&[
                    ("{}_input_ids", Derivation::Ids),
                    ("{}_attention_mask", Derivation::Attention),
                    ("{}_labels", Derivation::CausalLabels),
                ]);
                [tokens, ["images", "videos", "audios"].map(|name| made(name, 0, Derivation::Null)).into()].concat()
            }
            (Verl, Prompt) => {
                let (source, answer) = (
                    named("data_source").ok_or("needs a `data_source` column")?,
                    named("answer").ok_or("needs `answer` among the fields to keep")?,
                );
                let others = (3..self.columns.len()).filter(|&column| column != source && column != answer).collect();
                let outputs = [
                    made("data_source", source, Derivation::DataSource),
                    made("reward_model", answer, Derivation::RewardModel),
                ];
                [made("prompt", 0, Derivation::Value)]
                    .into_iter()
                    .chain(outputs)
                    .chain([made("extra_info", 0, Derivation::ExtraInfo(others))])
                    .collect()
            }
            (Megatron, Causal) if is_document => vec![made("input_ids", 0, Derivation::Ids)],
            (Megatron, _) => {
                return Err("holds ids alone, so the loss mask would be lost\n  help: it is for the pt processor");
            }
            (Khaosz, Causal) if is_document && pad.is_none() => vec![made("sequence", 0, Derivation::Ids)],
            (Khaosz, Causal) => vec![made("sequence", 0, Derivation::Ids), made("loss_mask", 0, Derivation::LossMask)],
            (Khaosz, Preference) if pad.is_some_and(|pad| pad.to == PadTo::MaxLength) => {
                sides(&[("{}", Derivation::Ids), ("{}_mask", Derivation::LossMask)])
            }
            (Khaosz, Preference) => {
                return Err(
                    "keeps pairs in step only if they fill its window\n  help: set `max_length` to the window, and `pad: max_length`",
                );
            }
            (Llamafactory, _) => return Err("takes pt, sft, rm and dpo"),
            (Verl, _) => return Err("takes ppo"),
            (Khaosz, _) => return Err("takes pt, sft and dpo"),
        })
    }
}
