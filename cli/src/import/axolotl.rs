//! The data settings of an Axolotl config.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};

use super::settings::{Imported, Settings, Source, map_field, map_message_keys, map_role, rename_message_key};
use crate::changes::usage;

/// Each of our fields, with the setting that names it.
const FIELDS: [(&str, &str); 12] = [
    ("text", "field"),
    ("text", "text_column"),
    ("system", "field_system"),
    ("instruction", "field_instruction"),
    ("prompt", "field_prompt"),
    ("input", "field_input"),
    ("output", "field_output"),
    ("completion", "field_completion"),
    ("tools", "field_tools"),
    ("chosen", "field_chosen"),
    ("rejected", "field_rejected"),
    ("label", "field_label"),
];

pub fn import(config: Value, source: &Source) -> Result<Imported> {
    let (mut config, mut imported) = (Settings::new("", config), Imported::default());
    let (listed, mut processor) = match config.take("pretraining_dataset") {
        Some(listed) => (listed, "pt"),
        None => (config.take("datasets").unwrap_or_default(), "sft"),
    };
    let methods = [("dpo", "dpo"), ("ipo", "dpo"), ("orpo", "dpo"), ("simpo", "dpo"), ("kto", "kto"), ("grpo", "ppo")];
    for (method, own) in methods {
        if config.take_if("rl", |named| named == method).is_some() {
            processor = own;
        }
    }
    for (switch, own) in [("reward_model", "rm"), ("process_reward_model", "prm")] {
        if config.is_on(switch) {
            processor = own;
        }
    }
    let mut options = json!({});
    if processor == "sft" && config.is_on("train_on_inputs") {
        options["train_on"] = json!("all");
    }
    if !["pt", "prm"].contains(&processor) {
        config.take("default_system_message").inspect(|system| options["system"] = system.clone());
    }
    let (mut inputs, mut template) = (Vec::new(), chat_template(&mut config));
    for (index, entry) in listed.as_array().map_or(std::slice::from_ref(&listed), Vec::as_slice).iter().enumerate() {
        let entry = if entry.is_string() { json!({"path": entry}) } else { entry.clone() };
        let mut entry = Settings::new(format!("datasets[{index}]."), entry);
        if template.is_none() {
            template = chat_template(&mut entry);
        }
        let layout = layout(&mut entry, processor, &options, &mut imported);
        for mut input in places(&mut entry, source)? {
            add_keys(&mut input, &layout);
            if entry.peek("type") == Some("alpaca") {
                source.leave_out_the_rest(&mut input, &["instruction", "input", "output"].map(String::from));
            }
            inputs.push(input);
        }
        imported.note_rest(entry);
    }
    ensure!(!inputs.is_empty(), usage("the config lists no data set"));
    imported.set_inputs(inputs);
    tokenizer(&mut config, template, &mut imported);
    rows(&mut config, ["sft", "pt"].contains(&processor), &mut imported.recipe);
    imported.note_rest(config);
    Ok(imported)
}

fn add_keys(input: &mut Value, more: &Value) {
    for (key, value) in more.as_object().into_iter().flatten() {
        input[key] = value.clone();
    }
}

/// Axolotl's other named templates are its own, and stay among what is not carried over.
fn chat_template(settings: &mut Settings) -> Option<Value> {
    settings.take_if("chat_template", |name| name == "tokenizer_default" || name == "jinja");
    settings.take("chat_template_jinja").or_else(|| settings.take_if("chat_template", |name| name == "chatml"))
}

fn tokenizer(config: &mut Settings, template: Option<Value>, imported: &mut Imported) {
    let (model, mut tokens) = (config.take("base_model"), config.inner("special_tokens"));
    let mut keys = vec![
        ("path", config.take("tokenizer_config").or(model)),
        ("revision", config.take("revision_of_model")),
        ("chat_template", template),
        ("template_args", config.take("chat_template_kwargs")),
    ];
    keys.extend(["bos_token", "eos_token", "pad_token"].map(|name| (name, tokens.take(name))));
    imported.recipe["tokenizer"] = keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect();
    imported.note_rest(tokens);
}

fn rows(config: &mut Settings, can_pack: bool, recipe: &mut Value) {
    if let Some(length) = config.take("sequence_len") {
        recipe["max_length"] = length;
        if let Some(overflow) = config.take_if("excess_length_strategy", |way| way == "drop" || way == "truncate") {
            recipe["overflow"] = overflow;
        }
        if can_pack && config.is_on("sample_packing") {
            recipe["pack"] = json!("best_fit");
        }
    }
    if config.is_on("dataset_exact_deduplication") {
        recipe["dedup"] = json!("exact");
    }
    // In a recipe, a split of 1 would take every record.
    let size = config.take_if("val_set_size", |size| size.as_f64() != Some(1.0));
    if let Some(size) = size.filter(|size| size.as_f64() != Some(0.0)) {
        recipe["split"] = json!({"validation": size});
    }
    config.take("seed").inspect(|seed| recipe["seed"] = seed.clone());
    let has_several = recipe["input"][1].is_object();
    if config.take("shuffle_merged_datasets") != Some(json!(false)) && has_several {
        recipe["shuffle"] = json!(true);
    }
}

/// An input for each of a data set's files, or one for all of it.
fn places(entry: &mut Settings, source: &Source) -> Result<Vec<Value>> {
    let Some(path) = entry.text("path") else { bail!(usage(format!("`{}path` is missing", entry.place))) };
    // Axolotl looks from the current folder, and people also run it from the config's.
    let local = |path: &str| {
        let beside = source.folder.join(path);
        if !Path::new(path).exists() && beside.exists() { beside } else { path.into() }
    };
    let is_on_hub = !local(&path).exists()
        && path.matches('/').count() == 1
        && !path.starts_with(['.', '/'])
        && Path::new(&path).extension().is_none_or(|ending| {
            !["json", "jsonl", "csv", "parquet", "txt", "gz"].iter().any(|known| ending == *known)
        });
    let files = entry.take_if("data_files", |files| !files.is_object()).unwrap_or(json!([""]));
    entry.take("ds_type");
    let mut shared = json!({});
    if is_on_hub {
        (shared["subset"], shared["revision"]) = (json!(entry.text("name")), json!(entry.text("revision")));
        // Of a slice such as `test[:10%]`, the name alone is carried over.
        shared["split"] = json!(entry.peek("split").and_then(|split| split.split(['[', '+']).next()));
    }
    entry.take_if("split", |split| split.as_str().is_some_and(|split| !split.contains(['[', '+'])));
    let mut inputs = Vec::new();
    for file in files.as_array().map_or(std::slice::from_ref(&files), Vec::as_slice).iter().filter_map(Value::as_str) {
        let place = match file {
            "" if is_on_hub => format!("hf://datasets/{path}"),
            _ if is_on_hub => format!("hf://datasets/{path}/{file}"),
            "" => source.path(&local(&path))?,
            _ if local(&path).join(file).exists() => source.path(&local(&path).join(file))?,
            _ => source.path(&local(file))?,
        };
        let mut input = json!({"path": place});
        add_keys(&mut input, &shared);
        if !file.is_empty() {
            (input["subset"], input["split"]) = (Value::Null, Value::Null);
        }
        inputs.push(input);
    }
    Ok(inputs)
}

/// A data set's `fields`, `roles` and `processor`.
fn layout(entry: &mut Settings, processor: &str, options: &Value, imported: &mut Imported) -> Value {
    let (mut input, mut read, mut own_format) = (json!({}), Vec::new(), entry.inner("type"));
    let is_text = entry.take_if("type", |named| named == "completion" || named == "pretrain").is_some();
    // Every other type has a prompt format of its own, in whose place the chat template comes.
    entry.take_if("type", |named| {
        named.as_str().is_some_and(|named| named.contains("chat_template") || named == "stepwise_supervised")
    });
    for (wanted, key) in FIELDS {
        if let Some(from) = entry.text(key).or_else(|| own_format.text(key)) {
            map_field(&mut input, &mut read, wanted, &from);
        }
    }
    entry.text("field_messages").inspect(|from| map_field(&mut input, &mut read, "messages", from));
    let mut keys = entry.inner("message_property_mappings");
    let role = keys.text("role").or_else(|| entry.text("message_field_role"));
    let content = keys.text("content").or_else(|| entry.text("message_field_content"));
    map_message_keys(&mut input, role.as_deref(), content.as_deref());
    for (wanted, key) in [("train", "message_field_training"), ("train_detail", "message_field_training_detail")] {
        entry.text(key).inspect(|from| rename_message_key(&mut input, wanted, from));
    }
    let mut roles = entry.inner("roles");
    for role in ["system", "user", "assistant", "tool"] {
        for name in roles.take(role).iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str) {
            map_role(&mut input, name, role);
        }
    }
    entry.take_if("roles_to_train", |roles| *roles == json!(["assistant"]) || *roles == json!(["gpt"]));
    entry.take_if("train_on_eos", |when| when == "turn");
    let mut options = options.clone();
    own_format.take("system_prompt").filter(|text| text != "").inspect(|text| options["system"] = text.clone());
    if processor == "prm" {
        entry.take("step_separator").inspect(|separator| options["separator"] = separator.clone());
        entry.take("train_on_last_step_only").inspect(|only| options["last_step_only"] = only.clone());
    }
    input["processor"] = match processor {
        _ if is_text => json!("pt"),
        _ if options == json!({}) => json!(processor),
        _ => json!({processor: options}),
    };
    for rest in [own_format, keys, roles] {
        imported.note_rest(rest);
    }
    input
}
