//! verl, which takes prompts as messages and renders them itself.

use serde_json::json;

use super::advice::Advice;
use super::trainer::{Columns, Offer, Omission, Trainer};
use crate::config::OutputFormat;
use crate::layout::Layout;
use crate::shapes::{BEYOND_MESSAGES, TOOLS_OUTSIDE_MESSAGES};
use crate::write::{Derivation, OutputColumn};

const OTHER_TARGET: &str = "use the target `trl` or `ids`";

pub static TRAINER: Trainer = Trainer {
    omissions: &[
        Omission {
            note: TOOLS_OUTSIDE_MESSAGES,
            problem: "it has tools or tool calls, which the `prompt` column cannot hold",
            help: OTHER_TARGET,
        },
        Omission {
            note: BEYOND_MESSAGES,
            problem: "its prompt has more than roles and contents, which is all that `prompt` holds",
            help: OTHER_TARGET,
        },
    ],
    numbers_rows: true,
    ..Trainer::new(columns, lines)
};

fn columns(offer: &Offer) -> Columns {
    if offer.schema.layout != Layout::Prompt {
        return Err("takes ppo");
    }
    let named = |name: &str| offer.schema.columns.iter().position(|column| column.name == name);
    let source = named("data_source").ok_or("needs a `data_source` column")?;
    let answer = named("answer").ok_or("needs `answer` among the fields to keep")?;
    let others = (3..offer.schema.columns.len()).filter(|&column| column != source && column != answer).collect();
    Ok(vec![
        OutputColumn::new("prompt", 0, Derivation::Value),
        OutputColumn::new("data_source", source, Derivation::DataSource),
        OutputColumn::new("reward_model", answer, Derivation::RewardModel),
        OutputColumn::new("extra_info", 0, Derivation::ExtraInfo(others)),
    ])
}

fn lines(advice: &Advice) -> String {
    if advice.schema.format != OutputFormat::Parquet {
        return advice.python("");
    }
    let (manifest, train) = (advice.manifest, advice.shards(advice.train));
    let mut lines = format!("# in verl's settings\ndata:\n  train_files: [{train}]\n");
    lines += &match advice.held_out.map(|split| advice.shards(split)) {
        Some(files) => format!("  val_files: [{files}]\n"),
        None => format!("  val_files: [{train}]  # verl needs some; `split` in the recipe holds real ones out\n"),
    };
    // The histogram rounds down by less than a quarter, and verl stops at a longer prompt.
    let longest = manifest.lengths.last().map_or(0, |(length, _)| length + length / 4 + 1);
    lines += &format!("  max_prompt_length: {longest}\n");
    let arguments = &manifest.identity.recipe["tokenizer"]["template_args"];
    if arguments.as_object().is_some_and(|arguments| !arguments.is_empty()) {
        lines += &format!("  apply_chat_template_kwargs: {arguments}\n");
    }
    if let Some(template) = advice.rendering.template {
        lines += &format!("actor_rollout_ref:\n  model:\n    custom_chat_template: {}\n", json!(template));
    }
    lines
        + "reward:  # unless verl has a reward for every `data_source`; older versions take this key at the top\n  \
             custom_reward_function: {path: reward.py, name: compute_score}"
}
