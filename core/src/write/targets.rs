//! Which columns each trainer gets, and what it cannot be given.

use itertools::Itertools;

use crate::config::{OutputFormat, Pad, PadTo, Recipe, RecipeError, Target, nearest, spelled};
use crate::layout::Layout;
use crate::pack::{Packer, Padding};
use crate::processor::{Column, Kind, Vocabulary};
use crate::tokenizer::Tokenizer;

/// What is made from a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Made {
    Ids,
    Attention,
    TypeIds,
    /// The trained ids, and -100 elsewhere.
    CausalLabels,
    LossMask,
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
    pub made: Made,
}

fn made(name: impl Into<String>, source: usize, made: Made) -> OutputColumn {
    OutputColumn { name: name.into(), source, part: Part::Whole, made }
}

/// Everything that decides what the written rows look like.
#[derive(Clone, Debug)]
pub struct Table {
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
}

impl Table {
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
            columns,
        };
        if table.packed && (table.layout != Layout::Causal || table.columns.len() > 1) {
            return Err(recipe.error("pack", "this processor's rows cannot be packed\n  help: packing is for pt, sft, and plugins with one Document or Sample column"));
        }
        if recipe.pad.is_some() && pad_id.is_none() {
            return Err(recipe.error("pad", "the tokenizer has no pad token\n  help: set `tokenizer.pad_token`"));
        }
        let refuse = |why: &str| recipe.error("output.target", format!("the target `{}` {why}", spelled(&target)));
        table.outputs = table
            .target_columns(recipe.pad, tokenizer.is_some_and(|tokenizer| tokenizer.uses_type_ids))
            .map_err(refuse)?;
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
        }
        table.check_format(is_json).map_err(|why| recipe.error("output.format", why))?;
        if table.outputs.is_empty()
            || (recipe.pad.is_some() && !table.outputs.iter().any(|output| output.made == Made::Ids))
        {
            return Err(recipe.error(
                if table.outputs.is_empty() { "output" } else { "pad" },
                "no column of ids is written\n  help: see `output.target` and `output.columns`",
            ));
        }
        Ok(table)
    }

    /// The kinds of the rows that reach the writer.
    pub fn kinds(&self) -> Vec<Kind> {
        if self.packed { Packer::KINDS.into() } else { self.columns.iter().map(|column| column.kind).collect() }
    }

    /// Whether a trainer will tokenize some of the output itself.
    pub fn has_prompt_text(&self) -> bool {
        self.outputs.iter().any(|output| {
            output.made == Made::Value && ["prompt", "query", "chosen", "completion"].contains(&&*output.name)
        })
    }

    /// Leaves out the optional columns in which no row has a value.
    pub fn without_empty(&self, filled: &[bool]) -> Self {
        let is_empty = |output: &OutputColumn| {
            self.columns[output.source].optional
                && !filled[output.source]
                && matches!(output.made, Made::Value | Made::FloatOrZero)
        };
        Self { outputs: self.outputs.iter().filter(|output| !is_empty(output)).cloned().collect(), ..self.clone() }
    }

    fn check_format(&self, is_json: bool) -> Result<(), String> {
        let is_list =
            |output: &&OutputColumn| self.columns[output.source].kind.has_words() && output.made != Made::Null;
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
            let (ids, attention) = (made(&column.name, source, Made::Ids), beside("attention_mask", Made::Attention));
            outputs.extend(match column.kind {
                _ if self.packed => {
                    vec![
                        ids,
                        beside("labels", Made::CausalLabels),
                        beside("position_ids", Made::Positions),
                        beside("seq_lengths", Made::SampleLengths),
                    ]
                }
                Kind::Document | Kind::Sample => vec![ids, attention, beside("labels", Made::CausalLabels)],
                Kind::Framed | Kind::Passage if uses_type_ids => {
                    vec![ids, beside("token_type_ids", Made::TypeIds), attention]
                }
                Kind::Tokens if self.padding.is_none() => vec![ids],
                Kind::Framed | Kind::Passage | Kind::Tokens => vec![ids, attention],
                Kind::Target | Kind::Labels => vec![made(&column.name, source, Made::Labels)],
                Kind::Float if self.layout == Layout::Reward => vec![made(&column.name, source, Made::FloatOrZero)],
                _ => vec![made(&column.name, source, Made::Value)],
            });
        }
        outputs
    }

    fn target_columns(&self, pad: Option<Pad>, uses_type_ids: bool) -> Result<Vec<OutputColumn>, &'static str> {
        use {Layout::*, Target::*};
        let own = |first| self.own_columns(first, uses_type_ids);
        let sides = |each: &[(&str, Made)]| {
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
                [sides(&[("input_ids_{}", Made::Ids), ("attention_mask_{}", Made::Attention)]), own(2)].concat()
            }
            (Ids, Preference) => {
                let parts = [("prompt", 0, Part::Prompt), ("chosen", 0, Part::Answer), ("rejected", 1, Part::Answer)];
                let kinds =
                    &[("ids", Made::Ids), ("attention_mask", Made::Attention)][..1 + usize::from(pad.is_some())];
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
            (Llamafactory, Causal) => own(0).into_iter().filter(|output| output.source == 0).collect(),
            (Llamafactory, Reward | Preference) => {
                let tokens = sides(&[
                    ("{}_input_ids", Made::Ids),
                    ("{}_attention_mask", Made::Attention),
                    ("{}_labels", Made::CausalLabels),
                ]);
                [tokens, ["images", "videos", "audios"].map(|name| made(name, 0, Made::Null)).into()].concat()
            }
            (Verl, Prompt) => {
                let (source, answer) = (
                    named("data_source").ok_or("needs a `data_source` column")?,
                    named("answer").ok_or("needs `answer` among the fields to keep")?,
                );
                let others = (3..self.columns.len()).filter(|&column| column != source && column != answer).collect();
                let outputs =
                    [made("data_source", source, Made::DataSource), made("reward_model", answer, Made::RewardModel)];
                [made("prompt", 0, Made::Value)]
                    .into_iter()
                    .chain(outputs)
                    .chain([made("extra_info", 0, Made::ExtraInfo(others))])
                    .collect()
            }
            (Megatron, Causal) if is_document => vec![made("input_ids", 0, Made::Ids)],
            (Megatron, _) => {
                return Err("holds ids alone, so the loss mask would be lost\n  help: it is for the pt processor");
            }
            (Khaosz, Causal) if is_document && pad.is_none() => vec![made("sequence", 0, Made::Ids)],
            (Khaosz, Causal) => vec![made("sequence", 0, Made::Ids), made("loss_mask", 0, Made::LossMask)],
            (Khaosz, Preference) if pad.is_some_and(|pad| pad.to == PadTo::MaxLength) => {
                sides(&[("{}", Made::Ids), ("{}_mask", Made::LossMask)])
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
