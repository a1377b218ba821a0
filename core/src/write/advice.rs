//! The lines that load an output in its trainer. The conformance suite runs them as they are printed.

use std::collections::HashSet;
use std::path::Path;

use itertools::Itertools;

use super::{OutputSchema, verl};
use crate::config::{OutputFormat, Target};
use crate::layout::Layout;
use crate::manifest::{Manifest, hash};
use crate::processor::Kind;
use crate::shapes::{BEYOND_MESSAGES, TOOLS_OUTSIDE_MESSAGES};

/// The first of these that an output has is what trainers evaluate on.
const HELD_OUT: [&str; 6] = ["validation", "valid", "val", "dev", "eval", "test"];
const NO_CACHE: &str = "model.config.use_cache = False  # or packed samples attend to each other\n";
const PACKING_CHECK: &str = include_str!("../../templates/packing_check.py.in");
const JSONL_ROWS: &str = include_str!("../../templates/jsonl_rows.py.in");
const WEIGHTED_TRAINER: &str = include_str!("../../templates/weighted_trainer.py.in");

/// JSON's strings are Python's and YAML's too, so a path stays a path.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// How the recipe renders chats.
pub struct Rendering<'r> {
    /// The token that ends replies, where that is not the EOS.
    pub other_stop: Option<&'r str>,
    /// It is not as the tokenizer's own files would.
    pub is_changed: bool,
    /// The recipe's own template.
    pub template: Option<&'r str>,
}

pub fn loading_lines(schema: &OutputSchema, manifest: &Manifest, folder: &Path, rendering: Rendering) -> String {
    let names = || manifest.splits.keys().map(String::as_str);
    let train = names().find(|name| *name == "train").or(names().next()).unwrap_or_default();
    let has_rows = |name: &&str| manifest.splits.get(*name).is_some_and(|split| split.totals.rows > 0);
    let held_out = HELD_OUT.into_iter().filter(|name| *name != train).find(has_rows);
    Advice { schema, manifest, folder, train, held_out, rendering }.lines()
}

struct Advice<'a> {
    schema: &'a OutputSchema,
    manifest: &'a Manifest,
    folder: &'a Path,
    train: &'a str,
    held_out: Option<&'a str>,
    rendering: Rendering<'a>,
}

impl Advice<'_> {
    fn path(&self, inside: &str) -> String {
        quoted(&self.folder.join(inside).to_string_lossy())
    }

    fn shards(&self, split: &str) -> String {
        self.manifest.shards(split).map(|file| self.path(file)).join(", ")
    }

    /// Without weights, Megatron reads several prefixes for one epoch only. A file's size is in proportion to its tokens.
    fn weighted_prefixes(&self, split: &str) -> String {
        let shards: HashSet<&str> = self.manifest.shards(split).collect();
        let mut items = Vec::new();
        for file in self.manifest.files.iter().filter(|file| shards.contains(&*file.path)) {
            items.extend((shards.len() > 1).then(|| quoted(&file.bytes.to_string())));
            items.push(self.path(file.path.trim_end_matches(".bin")));
        }
        items.join(", ")
    }

    fn megatron(&self) -> String {
        const MOST_PREFIXES: usize = 32_766;
        let (train, count) = (self.weighted_prefixes(self.train), self.manifest.shards(self.train).count());
        let mut lines = match self.held_out.map(|split| self.weighted_prefixes(split)) {
            Some(held_out) => format!(
                "# for Megatron's --train-data-path and --valid-data-path\ndata_path = [{train}]\nvalid_data_path = [{held_out}]"
            ),
            None if count == 1 => format!("# for Megatron's --data-path\ndata_path = [{train}]"),
            None => format!(
                "# for Megatron's --train-data-path; with --data-path, --split must leave each shard a document in each part\ndata_path = [{train}]"
            ),
        };
        if count > MOST_PREFIXES {
            lines += "\nraise ValueError(\"Megatron takes 32,766 shards at most: raise `shard_size` and `unit_size`\")";
        }
        lines
    }

    fn has(&self, column: &str) -> bool {
        self.manifest.columns.iter().any(|name| name == column)
    }

    /// The Python variables that hold data, each with its split.
    fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        std::iter::once(("data", self.train)).chain(self.held_out.map(|split| ("held_out", split)))
    }

    fn lines(&self) -> String {
        // `load_dataset("text")` would pick a built-in loader.
        let is_bare_name = self.folder.is_relative() && self.folder.components().count() == 1;
        let root = quoted(&format!("{}{}", if is_bare_name { "./" } else { "" }, self.folder.to_string_lossy()));
        let mut lines = match (self.schema.target, self.schema.format) {
            (Target::Llamafactory, OutputFormat::Arrow) => {
                let evaluation = if self.held_out == Some("validation") {
                    "\neval_dataset: unused\neval_strategy: epoch"
                } else {
                    ""
                };
                return format!(
                    "# in LLaMA-Factory's training file\ntokenized_path: {root}\ndataset: unused  # it wants a name, and reads none{evaluation}"
                );
            }
            (Target::Verl, OutputFormat::Parquet) => {
                let held_out = self.held_out.map(|split| self.shards(split));
                return verl::settings(
                    self.manifest,
                    &self.shards(self.train),
                    held_out.as_deref(),
                    self.rendering.template,
                );
            }
            (_, OutputFormat::Megatron) => return self.megatron(),
            _ if self.manifest.has_date_like_text => JSONL_ROWS.to_owned(),
            (_, OutputFormat::Hdf5) => {
                let first = self.manifest.shards(self.train).next().map(|file| self.path(file)).unwrap_or_default();
                let (folder, column) = (self.path(self.train), quoted(&self.manifest.columns[0]));
                return format!(
                    "import h5py  # KHAOSZ takes the folder {folder}\ndata = h5py.File({first})[{column}][\"data_0\"]"
                );
            }
            (_, OutputFormat::Arrow) => "from datasets import load_from_disk\n".to_owned(),
            _ => "from datasets import load_dataset\n".to_owned(),
        };
        for (variable, split) in self.variables() {
            lines += &match self.schema.format {
                OutputFormat::Arrow => format!("{variable} = load_from_disk({root})[\"{split}\"]\n"),
                _ if self.manifest.has_date_like_text => {
                    let content = hash(self.manifest.files.iter().map(|file| &file.hash).join(""));
                    let files = self.shards(split);
                    format!(
                        "{variable} = Dataset.from_generator(rows, gen_kwargs={{\"files\": [{files}], \"content\": \"{content}\"}})\n"
                    )
                }
                _ => format!("{variable} = load_dataset({root}, split=\"{split}\")\n"),
            };
        }
        let trainer = self.trainer();
        lines += &trainer;
        if trainer.contains("trainer = ") {
            if self.schema.packed {
                lines += if trainer.contains("import torch") { "\n" } else { "\nimport torch\n" };
                lines += PACKING_CHECK.trim_end();
            }
            lines += "\ntrainer.train()";
        }
        lines.trim_end().to_owned()
    }

    fn trainer(&self) -> String {
        use {Layout::*, Target::*};
        let stop = self.rendering.other_stop.map(quoted);
        let stop =
            stop.map(|stop| format!("tokenizer.eos_token = {stop}  # or the trainer adds a second stop token\n"));
        let stop = stop.unwrap_or_default();
        let (is_packed, is_padded) = (self.schema.packed, self.schema.padding.is_some());
        let packed_settings = if is_packed && !is_padded { ", per_device_train_batch_size=1" } else { "" };
        let packed_settings = match self.held_out {
            Some(_) => format!("{packed_settings}{}", packed_settings.replace("train", "eval")),
            None => packed_settings.to_owned(),
        };
        match (self.schema.target, self.schema.layout) {
            (_, Causal) if self.has("loss_weights") && self.has("labels") => {
                let arguments = self.arguments(&format!(", remove_unused_columns=False{packed_settings}"));
                let (before, data) = (if is_packed { NO_CACHE } else { "" }, self.data());
                format!(
                    "{WEIGHTED_TRAINER}{before}trainer = WeightedTrainer(model, TrainingArguments({arguments}), {data}, data_collator=collate)"
                )
            }
            (Trl, Causal) if is_packed && self.has("seq_lengths") => {
                self.trl("SFT", ", max_length=None, packing=False, padding_free=True", "")
            }
            (Trl | Classic, Causal) if is_packed => self.plain("default_data_collator", NO_CACHE, &packed_settings),
            (Trl, Causal) if !is_padded => self.trl("SFT", ", max_length=None", ""),
            (Trl | Classic, Causal) => self.plain("DataCollatorForSeq2Seq(tokenizer)", "", ""),
            (Trl, Reward) => self.trl("Reward", ", max_length=None", ""),
            (Trl, Preference) => stop + &self.trl("DPO", ", max_length=None", ""),
            (Trl, Prompt) => self.rendered_prompts() + &self.trl("GRPO", "", "reward_funcs=reward, "),
            (Trl, _) if self.has("completion") && self.has("label") => stop + &self.trl("KTO", ", max_length=None", ""),
            (Classic, Reward) => format!(
                "from trl import RewardConfig, RewardTrainer\nargs = RewardConfig(\"run\", remove_unused_columns=False)\n\
                 trainer = RewardTrainer(model, args, {}, tokenizer=tokenizer)",
                self.data()
            ),
            (Classic, Prompt) => {
                "data.set_format(\"torch\")  # for PPOTrainer(config, model, tokenizer=tokenizer, dataset=data)".into()
            }
            (_, Preference) if self.has("prompt") => stop.trim_end().into(),
            (Trl | Classic, _) => match self.schema.kinds()[..] {
                [Kind::Framed, Kind::Target] => self.plain("DataCollatorForSeq2Seq(tokenizer, model)", "", ""),
                [Kind::Framed | Kind::Passage, Kind::Labels] => {
                    self.plain("DataCollatorForTokenClassification(tokenizer)", "", "")
                }
                _ => String::new(),
            },
            _ => String::new(),
        }
    }

    /// The trainer would render `prompt` with the model's own template, and from roles and contents alone.
    fn rendered_prompts(&self) -> String {
        let says_more =
            [TOOLS_OUTSIDE_MESSAGES, BEYOND_MESSAGES].iter().any(|note| self.manifest.notes.contains_key(*note));
        if !(self.rendering.is_changed || says_more) || !self.has("query") || !self.has("prompt") {
            return String::new();
        }
        let mut lines = "# `query` holds the prompt as the recipe renders it\n".to_owned();
        for (variable, _) in self.variables() {
            lines +=
                &format!("{variable} = {variable}.remove_columns(\"prompt\").rename_column(\"query\", \"prompt\")\n");
        }
        lines
    }

    fn arguments(&self, settings: &str) -> String {
        format!("\"run\"{settings}{}", if self.held_out.is_some() { ", eval_strategy=\"epoch\"" } else { "" })
    }

    fn data(&self) -> &str {
        if self.held_out.is_some() { "train_dataset=data, eval_dataset=held_out" } else { "train_dataset=data" }
    }

    fn trl(&self, trainer: &str, settings: &str, more: &str) -> String {
        let (arguments, data) = (self.arguments(settings), self.data());
        format!(
            "import torch\nfrom trl import {trainer}Config, {trainer}Trainer\n\
             args = {trainer}Config({arguments}, bf16=torch.cuda.is_available())\n\
             trainer = {trainer}Trainer(model, {more}args=args, {data}, processing_class=tokenizer)"
        )
    }

    fn plain(&self, collator: &str, before: &str, settings: &str) -> String {
        let name = collator.split('(').next().unwrap_or_default();
        let (arguments, data) = (self.arguments(settings), self.data());
        format!(
            "from transformers import {name}, Trainer, TrainingArguments\n{before}\
             trainer = Trainer(model, TrainingArguments({arguments}), {data}, data_collator={collator})"
        )
    }
}
