//! What trainers are given in a run with images.

use super::advice::Advice;
use crate::config::{OutputFormat, Overflow, Recipe, RecipeError, Target};
use crate::layout::Layout;
use crate::processor::{Column, Kind};
use crate::write::{Derivation, JsonType, OutputColumn, OutputSchema};

pub const IMAGES: &str = "images";

/// Trainers of pairs and prompts run the model's processor themselves, so they get messages in place of these texts.
fn message_columns(layout: Layout) -> &'static [&'static str] {
    match layout {
        Layout::Preference => &["prompt", "chosen", "rejected"],
        Layout::Prompt => &["prompt"],
        _ => &[],
    }
}

pub fn check(recipe: &Recipe, table: &OutputSchema) -> Result<(), RecipeError> {
    let is_causal = table.layout == Layout::Causal;
    let (key, problem) = match table.target {
        _ if !is_causal && message_columns(table.layout).is_empty() => (
            "processor",
            "of the processors, sft, dpo and ppo take images\n  help: to leave them out, set their field to null",
        ),
        target if target != Target::Trl && !(is_causal && matches!(target, Target::Classic | Target::Ids)) => {
            ("output.target", "this target cannot be given images\n  help: use `trl`")
        }
        _ if !matches!(table.format, OutputFormat::Parquet | OutputFormat::Arrow) => {
            ("output.format", "images are written as parquet or arrow")
        }
        _ if recipe.output.columns.as_ref().is_some_and(|names| names.iter().all(|name| name != IMAGES)) => {
            ("output.columns", "the rows are of no use without their `images`")
        }
        _ if !is_causal && recipe.overflow == Some(Overflow::Truncate) => {
            ("overflow", "messages with images cannot be cut\n  help: use `drop` or `turns`")
        }
        _ if !is_causal && recipe.changes_template() => (
            "tokenizer",
            "the trainer renders messages with images by the model's own template\n  help: put the template in the model's folder",
        ),
        _ => return Ok(()),
    };
    Err(recipe.error(key, problem))
}

/// The engine's own, which follow the processor's.
pub fn add_columns(table: &mut OutputSchema) {
    let structure = |members: [(&str, JsonType); 2]| {
        JsonType::List(JsonType::Struct(members.map(|(name, kind)| (name.to_owned(), kind)).into()).into())
    };
    let parts = structure([("type", JsonType::Text), ("text", JsonType::Text)]);
    table.images = Some(table.columns.len());
    table.columns.push(Column::new(IMAGES, Kind::Text).hidden());
    table.json_types.resize(table.columns.len(), JsonType::Null);
    for name in message_columns(table.layout) {
        table.columns.push(Column::new(format!("{name}_messages"), Kind::Nested).hidden());
        table.json_types.push(structure([("role", JsonType::Text), ("content", parts.clone())]));
    }
}

pub fn choose_outputs(table: &mut OutputSchema) {
    let Some(first) = table.images else { return };
    for (name, source) in message_columns(table.layout).iter().zip(first + 1..) {
        for output in table.outputs.iter_mut().filter(|output| output.name == *name) {
            output.source = source;
        }
    }
    if table.layout == Layout::Prompt {
        table.outputs.retain(|output| !["query", "input_ids", "attention_mask"].contains(&&*output.name));
    }
    table.outputs.push(OutputColumn::new(IMAGES, first, Derivation::Images));
}

/// Without the package's collator a trainer would take the ids and leave the pixels, so no lines are offered without it.
pub fn lines(advice: &Advice) -> String {
    let (name, more) = match advice.schema.layout {
        Layout::Preference => ("DPO", ""),
        Layout::Prompt => ("GRPO", "reward_funcs=reward, "),
        _ => ("SFT", "data_collator=out.collator(), "),
    };
    let mut lines = format!("import recipe_rs  # the wheel recipe-rs\nout = recipe_rs.open({})\n", advice.place());
    for (variable, split) in advice.variables() {
        lines += &format!("{variable} = out.dataset(\"{split}\")\n");
    }
    let (arguments, data) = (advice.arguments(""), advice.data());
    let (package, config, class, more) = match advice.schema.target {
        Target::Trl => ("trl", format!("{name}Config"), format!("{name}Trainer"), more),
        _ => ("transformers", "TrainingArguments".into(), "Trainer".into(), more),
    };
    lines
        + &format!(
            "from {package} import {config}, {class}\nargs = {config}({arguments}, **out.trainer_args)\n\
             trainer = out.trainer_class({class})(model, {more}args=args, {data}, processing_class=out.processor())\n\
             trainer.train()"
        )
}
