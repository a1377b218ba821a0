//! verl, which takes prompts as messages and renders them itself.

use std::borrow::Cow;

use serde_json::json;

use super::advice::Advice;
use super::trainer::{Columns, Offer, Omission, Trainer};
use crate::config::OutputFormat;
use crate::layout::Layout;
use crate::processor::{ALL_FIELDS, Column, Kind, Record, Value, field, object, set_member};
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
    record: Some(record),
    is_own_record,
    ..Trainer::new(columns, lines)
};

fn columns(offer: &Offer) -> Columns {
    if offer.schema.layout != Layout::Prompt {
        return Err("takes ppo");
    }
    let has = |name: &str| offer.schema.columns.iter().any(|column| column.name == name);
    if !has("data_source") {
        return Err("needs a `data_source` column");
    }
    if !has("answer") {
        return Err("needs `answer` among the fields to keep");
    }
    let source = offer.schema.record_column.expect("this trainer makes records");
    let names = ["prompt", "data_source", "reward_model", "extra_info", ALL_FIELDS];
    Ok(names.map(|name| OutputColumn::new(name, source, Derivation::Member)).to_vec())
}

fn is_own_record(record: &Record) -> bool {
    let is_object = |name| matches!(record.get(name), Some(Value::Object(_)));
    matches!(record.get("prompt"), Some(Value::Array(_))) && (is_object("reward_model") || is_object("extra_info"))
}

type Entries<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

fn entries_of<'a>(value: Option<&Value<'a>>) -> Entries<'a> {
    if let Some(Value::Object(entries)) = value { entries.to_vec() } else { Vec::new() }
}

/// Each message with its role and content alone.
fn plain_messages<'a>(messages: Option<&Value<'a>>) -> Value<'a> {
    let Some(Value::Array(messages)) = messages else { return Value::Null };
    let plain = |message| {
        object(["role", "content"].map(|key| (key, field(message, key).cloned().unwrap_or(Value::Str("".into())))))
    };
    Value::Array(messages.iter().map(plain).collect::<Vec<_>>().into())
}

/// One of verl's own records keeps all that it has, in its order, and gets only what it lacks.
fn record<'a>(from: &Record<'a>, made: &[(&'a Column, Value<'a>)], is_answer_given: bool) -> (Value<'a>, Option<i64>) {
    let cell = |name: &str| made.iter().find(|(column, _)| column.name == name);
    let value = |name: &str| cell(name).map_or(Value::Null, |(_, value)| value.clone());
    let is_own = is_own_record(from);
    let own = |name: &str| from.get(name).filter(|_| is_own);
    let mut entries = if is_own { from.entries().to_vec() } else { Vec::new() };

    let prompt = plain_messages(Some(&made[0].1));
    if plain_messages(own("prompt")) != prompt {
        set_member(&mut entries, "prompt", if is_own { made[0].1.clone() } else { prompt });
    }
    let source = Some(value("data_source")).filter(|source| *source != Value::Null);
    set_member(&mut entries, "data_source", source.unwrap_or(Value::Str("recipe".into())));

    let mut reward_model = entries_of(own("reward_model"));
    if reward_model.iter().all(|(key, _)| key != "style") {
        reward_model.push(("style".into(), Value::Str("rule".into())));
    }
    let has_truth = own("reward_model").is_some_and(|own| field(own, "ground_truth").is_some());
    let is_retyped = cell("answer").is_some_and(|(column, _)| column.kind != Kind::Nested);
    if !has_truth || is_answer_given || is_retyped {
        set_member(&mut reward_model, "ground_truth", value("answer"));
    }
    set_member(&mut entries, "reward_model", object(reward_model));

    let mut kept = if is_own { Vec::new() } else { entries_of(cell(ALL_FIELDS).map(|(_, all)| all)) };
    kept.extend(made[3..].iter().map(|(column, value)| (Cow::from(&column.name), value.clone())));
    let mut extra_info = entries_of(own("extra_info"));
    if extra_info.is_empty() {
        extra_info.push(("index".into(), Value::Null));
    }
    for (name, value) in kept {
        match &*name {
            "answer" | "data_source" | "index" | ALL_FIELDS => {}
            "extra_info" | "agent_name" | "reward_model" if is_own => {}
            "extra_info" if matches!(value, Value::Object(_)) => {
                entries_of(Some(&value)).into_iter().for_each(|(key, member)| set_member(&mut extra_info, key, member))
            }
            // verl looks for it beside the prompt.
            "agent_name" => set_member(&mut entries, name, value),
            _ => set_member(&mut extra_info, name, value),
        }
    }
    // The index is put in as the row is written, so that copies of a record are equal until then.
    let index = extra_info.iter().rfind(|(key, _)| key == "index").map_or(Value::Null, |(_, index)| index.clone());
    if matches!(index, Value::Null | Value::Int(_)) {
        set_member(&mut extra_info, "index", Value::Int(0));
    }
    set_member(&mut entries, "extra_info", object(extra_info));
    (object(entries), if let Value::Int(index) = index { Some(index) } else { None })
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
