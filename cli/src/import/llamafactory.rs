//! LLaMA-Factory's `dataset_info.json`, as version 0.9.5 reads it.

use anyhow::{Result, bail, ensure};
use recipe_core::config::nearest;
use serde_json::{Value, json};

use super::settings::{Imported, Settings, Source, map_field, map_message_keys, map_role};
use crate::changes::usage;

pub fn import(info: &Value, names: &[&str], source: &Source) -> Result<Imported> {
    let known: Vec<&str> = info.as_object().into_iter().flatten().map(|(name, _)| &**name).collect();
    let names = if names.is_empty() && known.len() == 1 { &known } else { names };
    ensure!(
        !names.is_empty(),
        usage(format!("name the data sets that you want\n  help: {}", nearest("", known.clone())))
    );
    let (mut imported, mut inputs) = (Imported::default(), Vec::new());
    for name in names {
        let Some(entry) = info.get(name) else {
            bail!(usage(format!("there is no data set `{name}`\n  help: {}", nearest(name, known.clone()))))
        };
        inputs.push(input(name, Settings::new(format!("{name}."), entry.clone()), source, &mut imported)?);
    }
    let is_causal = |input: &Value| input["processor"] == "sft" || input["processor"] == "pt";
    ensure!(
        inputs.iter().all(is_causal) || inputs.iter().all(|input| input["processor"] == inputs[0]["processor"]),
        usage("these data sets are for different stages of training\n  help: make a recipe for each stage")
    );
    imported.set_inputs(inputs);
    Ok(imported)
}

fn input(name: &str, mut entry: Settings, source: &Source, imported: &mut Imported) -> Result<Value> {
    let mut input = json!({"name": name});
    if let Some(repository) = entry.text("hf_hub_url") {
        let folder = entry.text("folder").map(|folder| format!("/{folder}/**")).unwrap_or_default();
        input["path"] = json!(format!("hf://datasets/{repository}{folder}"));
        (input["subset"], input["split"]) = (json!(entry.text("subset")), json!(entry.text("split")));
    } else if let Some(file) = entry.text("file_name") {
        input["path"] = json!(source.path(&source.folder.join(file))?);
    } else {
        bail!(usage(format!(
            "`{name}` has no `file_name` and no `hf_hub_url`\n  help: download it, and give it a `file_name`"
        )));
    }
    input["sample"] = json!(entry.take("num_samples"));

    let (mut columns, mut read) = (entry.inner("columns"), Vec::new());
    // Once `columns` is given, a column that it leaves out is not read.
    let has_defaults = columns.is_empty();
    let mut processor = if entry.is_on("ranking") { "dpo" } else { "sft" };
    if entry.take_if("formatting", |layout| layout == "sharegpt" || layout == "openai").is_some() {
        let list = columns.text("messages").unwrap_or("conversations".into());
        map_field(&mut input, &mut read, "messages", &list);
        let mut tags = entry.inner("tags");
        let (role, content) = (tags.text("role_tag"), tags.text("content_tag"));
        map_message_keys(&mut input, role.as_deref(), content.as_deref());
        // Each side of a pair is one such message.
        for side in ["chosen", "rejected"] {
            if let Some((key, from)) = content.as_ref().and_then(|key| Some((key, columns.text(side)?))) {
                input["fields"][side] = json!(format!("{from}.{key}"));
                read.push(from);
            }
        }
        for (tag, role) in [
            ("user_tag", "user"),
            ("assistant_tag", "assistant"),
            ("observation_tag", "tool"),
            ("system_tag", "system"),
        ] {
            tags.text(tag).inspect(|name| map_role(&mut input, name, role));
        }
        tags.take_if("function_tag", |tag| tag == "function_call");
        imported.note_rest(tags);
    } else {
        entry.take_if("formatting", |layout| layout == "alpaca");
        let prompt = columns.text("prompt").unwrap_or("instruction".into());
        let query = columns.text("query").or(has_defaults.then(|| "input".into()));
        let response = columns.text("response").or(has_defaults.then(|| "output".into()));
        if response.is_none() && processor == "sft" {
            processor = "pt";
        }
        map_field(&mut input, &mut read, if processor == "pt" { "text" } else { "instruction" }, &prompt);
        query.inspect(|query| map_field(&mut input, &mut read, "input", query));
        response.inspect(|response| map_field(&mut input, &mut read, "output", response));
    }
    for column in ["system", "history", "tools", "chosen", "rejected"] {
        columns.text(column).inspect(|from| map_field(&mut input, &mut read, column, from));
    }
    if let Some(label) = columns.text("kto_tag") {
        map_field(&mut input, &mut read, "label", &label);
        processor = "kto";
    }
    source.leave_out_the_rest(&mut input, &read);
    input["processor"] = json!(processor);
    imported.note_rest(columns);
    imported.note_rest(entry);
    Ok(input)
}
