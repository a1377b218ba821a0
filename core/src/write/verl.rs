//! The settings with which verl takes an output as it is.

use serde_json::json;

use crate::manifest::Manifest;

/// `train` and `held_out` are lists of quoted paths. `template` is the recipe's own, if it has one.
pub fn settings(manifest: &Manifest, train: &str, held_out: Option<&str>, template: Option<&str>) -> String {
    let mut lines = format!("# in verl's settings\ndata:\n  train_files: [{train}]\n");
    lines += &match held_out {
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
    if let Some(template) = template {
        lines += &format!("actor_rollout_ref:\n  model:\n    custom_chat_template: {}\n", json!(template));
    }
    lines
        + "reward:  # unless verl has a reward for every `data_source`; older versions take this key at the top\n  \
             custom_reward_function: {path: reward.py, name: compute_score}"
}
