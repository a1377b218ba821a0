//! What the user should know about an output.

use itertools::Itertools;

use crate::config::{Portion, TRAIN};
use crate::manifest::Manifest;
use crate::processor::{Kind, Vocabulary};
use crate::resolve::Job;
use crate::write::OutputSchema;

pub fn notices(job: &Job, table: &OutputSchema, manifest: &Manifest, passed_over: &[String]) -> Vec<String> {
    let (recipe, mut notices) = (&job.recipe, job.declared.notices.clone());
    let unfilled = table.kept_names_without_values();
    notices.extend(unfilled.map(|name| format!("no record has a value for `{name}`, which `output.keep` names")));
    if let Some(model) = &job.model {
        let (tokenizer, stops) = (&model.tokenizer, job.stops());
        for (input, _) in
            recipe.input.iter().zip(&job.inputs).filter(|(_, pipeline)| pipeline.columns[0].kind == Kind::Document)
        {
            let chosen = input.processor.as_ref().or(recipe.processor.as_ref()).filter(|named| named.name == "pt");
            let eos = tokenizer.named_tokens.get("eos_token").map(String::as_str);
            let separator = chosen.and_then(|named| named.options["separator"].as_str().or(eos));
            notices.extend(separator.map(|token| format!("each document ends with the separator {token}")));
        }
        notices.extend(stops.first().map(|stop| match tokenizer.token_id(stop) {
            Some(id) if tokenizer.stop_ids.contains(&id) => format!("replies end with {stop}"),
            Some(_) => {
                format!("replies end with {stop}, which is not among the model's stop ids: add it when you generate")
            }
            None => format!(
                "replies end with {stop}, which is not one token of this tokenizer: is the template another model's?"
            ),
        }));
        if !stops.is_empty() && recipe.changes_template() {
            notices.push("the recipe sets the chat template or its arguments: use the same when you generate".into());
        }
        notices.extend(tokenizer.adjustment.notice.clone());
        let settings = &model.templates.settings;
        if !stops.is_empty() && settings.sources.values().any(|source| source.contains("strftime_now")) {
            notices.push(format!("the template's date is {}; `tokenizer.date` sets it", settings.date));
        }
    }
    if !passed_over.is_empty() {
        let more = if passed_over.len() > 5 { ", and more" } else { "" };
        notices.push(format!("these files were not read: {}{more}", passed_over.iter().take(5).join(", ")));
    }
    let empty = recipe.split.keys().filter(|name| !manifest.splits.contains_key(*name));
    notices.extend(empty.map(|name| format!("the split `{name}` got no rows, so it has no file")));
    for (name, portion) in &recipe.split {
        if *portion == Portion::Share(1.0) && name != TRAIN {
            notices.push(format!("the split `{name}` has every record: 1 is the whole, and counts start at 2"));
        }
        if let (Portion::Count(count), Some(split)) = (portion, manifest.splits.get(name))
            && split.totals.samples < *count
        {
            notices.push(format!(
                "the split `{name}` is short of {count}, since records that share a prompt stay together"
            ));
        }
    }
    notices.extend(
        (recipe.mixes() && !recipe.shuffle)
            .then(|| "the inputs follow one another; `shuffle: true` interleaves them".into()),
    );
    notices.into_iter().unique().collect()
}
