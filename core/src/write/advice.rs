//! The lines that load an output in its trainer. The conformance suite runs them as they are printed.

use std::path::Path;

use super::Table;
use crate::config::{OutputFormat, Target};
use crate::layout::Layout;
use crate::manifest::Manifest;
use crate::processor::Kind;
use crate::shapes::TOOLS_OUTSIDE_MESSAGES;

/// JSON's strings are Python's and YAML's too, so a path stays a path.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn trl(trainer: &str, settings: &str, arguments: &str) -> String {
    format!(
        "import torch\nfrom trl import {trainer}Config, {trainer}Trainer\n\
         args = {trainer}Config(\"run\"{settings}, bf16=torch.cuda.is_available())\n\
         trainer = {trainer}Trainer(model, {arguments}args=args, train_dataset=data, processing_class=tokenizer)"
    )
}

fn plain(collator: &str, before: &str) -> String {
    let name = collator.split('(').next().unwrap_or_default();
    format!(
        "from transformers import {name}, Trainer, TrainingArguments\n{before}\
         trainer = Trainer(model, TrainingArguments(\"run\"), train_dataset=data, data_collator={collator})"
    )
}

/// `other_stop` is the token that ends replies, where that is not the EOS.
pub fn loading_lines(
    table: &Table,
    manifest: &Manifest,
    folder: &Path,
    other_stop: Option<&str>,
    changes_template: bool,
) -> String {
    let split = manifest
        .splits
        .keys()
        .find(|name| *name == "train")
        .or(manifest.splits.keys().next())
        .cloned()
        .unwrap_or_default();
    let path = |inside: &str| quoted(&folder.join(inside).to_string_lossy());
    let root = quoted(&folder.to_string_lossy());
    let shards = || manifest.shards(&split);
    let load = match (table.target, table.format) {
        (Target::Llamafactory, OutputFormat::Arrow) => {
            return format!("# in LLaMA-Factory's training file\ntokenized_path: {root}");
        }
        (Target::Verl, OutputFormat::Parquet) => {
            return format!(
                "# in verl's settings\ndata:\n  train_files: [{}]",
                shards().map(path).collect::<Vec<_>>().join(", ")
            );
        }
        (_, OutputFormat::Megatron) => {
            let prefixes = shards().map(|file| path(file.trim_end_matches(".bin")));
            return format!(
                "# the prefixes for Megatron's --data-path\ndata_path = [{}]",
                prefixes.collect::<Vec<_>>().join(", ")
            );
        }
        (_, OutputFormat::Hdf5) => {
            let first = shards().next().map(path).unwrap_or_default();
            return format!(
                "import h5py  # KHAOSZ takes the folder {}\ndata = h5py.File({first})[{}][\"data_0\"]",
                path(&split),
                quoted(&manifest.columns[0])
            );
        }
        (_, OutputFormat::Arrow) => {
            format!("from datasets import load_from_disk\ndata = load_from_disk({root})[\"{split}\"]")
        }
        _ => format!("from datasets import load_dataset\ndata = load_dataset({root}, split=\"{split}\")"),
    };
    let has = |name: &str| manifest.columns.iter().any(|column| column == name);
    let stop = other_stop
        .map(|stop| format!("tokenizer.eos_token = {}  # or the trainer adds a second stop token\n", quoted(stop)))
        .unwrap_or_default();
    let is_padded = table.padding.is_some();
    let train = match (table.target, table.layout) {
        (Target::Trl, Layout::Causal) if table.packed && has("seq_lengths") => {
            trl("SFT", ", max_length=None, packing=False, padding_free=True", "")
        }
        (Target::Trl | Target::Classic, Layout::Causal) if table.packed => {
            let settings = if is_padded { "" } else { ", per_device_train_batch_size=1" };
            plain("default_data_collator", "model.config.use_cache = False  # or packed samples attend to each other\n")
                .replace("(\"run\")", &format!("(\"run\"{settings})"))
        }
        (Target::Trl, Layout::Causal) if !is_padded => trl("SFT", ", max_length=None", ""),
        (Target::Trl | Target::Classic, Layout::Causal) => plain("DataCollatorForSeq2Seq(tokenizer)", ""),
        (Target::Trl, Layout::Reward) => trl("Reward", ", max_length=None", ""),
        (Target::Trl, Layout::Preference) => stop + &trl("DPO", ", max_length=None", ""),
        (Target::Trl, Layout::Prompt) => {
            let rendered = (changes_template || manifest.notes.contains_key(TOOLS_OUTSIDE_MESSAGES))
                && has("query")
                && has("prompt");
            let switch = "data = data.remove_columns(\"prompt\").rename_column(\"query\", \"prompt\")  # `query` holds the recipe's template and any tools\n";
            format!("{}{}", if rendered { switch } else { "" }, trl("GRPO", "", "reward_funcs=reward, "))
        }
        (Target::Trl, _) if has("completion") && has("label") => stop + &trl("KTO", ", max_length=None", ""),
        (Target::Classic, Layout::Reward) => {
            "from trl import RewardConfig, RewardTrainer\nargs = RewardConfig(\"run\", remove_unused_columns=False)\n\
             trainer = RewardTrainer(model, args, train_dataset=data, tokenizer=tokenizer)"
                .into()
        }
        (Target::Classic, Layout::Prompt) => {
            "data.set_format(\"torch\")  # for PPOTrainer(config, model, tokenizer=tokenizer, dataset=data)".into()
        }
        (_, Layout::Preference) if has("prompt") => stop.trim_end().into(),
        (Target::Trl | Target::Classic, _) => match table.kinds()[..] {
            [Kind::Framed, Kind::Target] => plain("DataCollatorForSeq2Seq(tokenizer, model)", ""),
            [Kind::Framed | Kind::Passage, Kind::Labels] => plain("DataCollatorForTokenClassification(tokenizer)", ""),
            _ => String::new(),
        },
        _ => String::new(),
    };
    let start = if train.contains("trainer = ") { "\ntrainer.train()" } else { "" };
    format!("{load}\n{train}{start}").trim_end().to_owned()
}
