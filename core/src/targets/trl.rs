//! TRL's trainers, as they are today.

use super::advice::Advice;
use super::trainer::{Columns, Offer, Trainer};
use super::transformers;
use crate::config::Target;
use crate::layout::Layout;
use crate::shapes::{BEYOND_MESSAGES, TOOLS_OUTSIDE_MESSAGES};

pub static TRAINER: Trainer = Trainer { relies_on_positions: true, ..Trainer::new(columns, lines) };

fn columns(offer: &Offer) -> Columns {
    if offer.schema.layout == Layout::Reward && offer.pad.is_some() {
        return Err("pads pairs itself, and would attend to ours\n  help: leave `pad` out, or set `target: classic`");
    }
    Ok(offer.own_columns(0))
}

fn lines(advice: &Advice) -> String {
    let uncut = |name: &str| trainer(advice, name, ", max_length=None", "");
    let (is_packed, is_padded) = (advice.schema.packed, advice.schema.padding.is_some());
    let trainer = transformers::weighted(advice).unwrap_or_else(|| match advice.schema.layout {
        Layout::Causal if is_packed && advice.has("seq_lengths") => {
            trainer(advice, "SFT", ", max_length=None, packing=False, padding_free=True", "")
        }
        Layout::Causal if !is_packed && !is_padded => uncut("SFT"),
        Layout::Reward => uncut("Reward"),
        Layout::Preference => uncut("DPO"),
        Layout::Prompt => trainer(advice, "GRPO", "", "reward_funcs=reward, "),
        Layout::Other if is_unpaired(advice) => uncut("KTO"),
        Layout::Causal | Layout::Other => transformers::trainer(advice),
    });
    advice.python(&(before_training(advice) + &trainer))
}

fn is_unpaired(advice: &Advice) -> bool {
    advice.has("completion") && advice.has("label")
}

/// The lines that make a trainer which renders for itself do so as the recipe does.
pub fn before_training(advice: &Advice) -> String {
    match advice.schema.layout {
        _ if advice.schema.target != Target::Trl => String::new(),
        Layout::Preference => advice.stop_line(),
        Layout::Other if is_unpaired(advice) => advice.stop_line(),
        Layout::Prompt => rendered_prompts(advice),
        _ => String::new(),
    }
}

fn trainer(advice: &Advice, name: &str, settings: &str, more: &str) -> String {
    let (arguments, data) = (advice.arguments(settings), advice.data());
    format!(
        "import torch\nfrom trl import {name}Config, {name}Trainer\n\
             args = {name}Config({arguments}, bf16=torch.cuda.is_available())\n\
             trainer = {name}Trainer(model, {more}args=args, {data}, processing_class=tokenizer)"
    )
}

/// The trainer would render `prompt` with the model's own template, and from roles and contents alone.
fn rendered_prompts(advice: &Advice) -> String {
    let says_more =
        [TOOLS_OUTSIDE_MESSAGES, BEYOND_MESSAGES].iter().any(|note| advice.manifest.notes.contains_key(*note));
    if !(advice.rendering.is_changed || says_more) || !advice.has("query") || !advice.has("prompt") {
        return String::new();
    }
    let mut lines = "# `query` holds the prompt as the recipe renders it\n".to_owned();
    for (variable, _) in advice.variables() {
        lines += &format!("{variable} = {variable}.remove_columns(\"prompt\").rename_column(\"query\", \"prompt\")\n");
    }
    lines
}
