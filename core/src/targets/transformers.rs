//! The lines for transformers' own `Trainer`, which several targets fall back on.

use super::advice::Advice;
use crate::layout::Layout;
use crate::processor::Kind;

const NO_CACHE: &str = "model.config.use_cache = False  # or packed samples attend to each other\n";
const WEIGHTED_TRAINER: &str = include_str!("../../templates/weighted_trainer.py.in");

/// Packed rows that are not padded differ in length, and so come one at a time.
fn batch_settings(advice: &Advice) -> &'static str {
    match advice.held_out {
        _ if !advice.schema.packed || advice.schema.padding.is_some() => "",
        Some(_) => ", per_device_train_batch_size=1, per_device_eval_batch_size=1",
        None => ", per_device_train_batch_size=1",
    }
}

/// A trainer that applies loss weights, if the output has them.
pub fn weighted(advice: &Advice) -> Option<String> {
    if advice.schema.layout != Layout::Causal || !advice.has("loss_weights") || !advice.has("labels") {
        return None;
    }
    let arguments = advice.arguments(&format!(", remove_unused_columns=False{}", batch_settings(advice)));
    let (before, data) = (if advice.schema.packed { NO_CACHE } else { "" }, advice.data());
    Some(format!(
        "{WEIGHTED_TRAINER}{before}trainer = WeightedTrainer(model, TrainingArguments({arguments}), {data}, data_collator=collate)"
    ))
}

/// Nothing, for rows that no collator is known for.
pub fn trainer(advice: &Advice) -> String {
    let with_collator = |collator: &str, before: &str| {
        let name = collator.split('(').next().unwrap_or_default();
        let (arguments, data) = (advice.arguments(batch_settings(advice)), advice.data());
        format!(
            "from transformers import {name}, Trainer, TrainingArguments\n{before}\
             trainer = Trainer(model, TrainingArguments({arguments}), {data}, data_collator={collator})"
        )
    };
    let mut kinds = advice.schema.unpacked_kinds();
    kinds.drain(advice.schema.kept.clone());
    match kinds[..] {
        _ if advice.schema.packed => with_collator("default_data_collator", NO_CACHE),
        _ if advice.schema.layout == Layout::Causal => with_collator("DataCollatorForSeq2Seq(tokenizer)", ""),
        [Kind::Framed, Kind::Target] => with_collator("DataCollatorForSeq2Seq(tokenizer, model)", ""),
        [Kind::Framed | Kind::Passage | Kind::Tokens, Kind::Labels] => {
            with_collator("DataCollatorForTokenClassification(tokenizer)", "")
        }
        _ => String::new(),
    }
}
