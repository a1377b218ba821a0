//! Megatron-LM, which takes the ids of documents alone.

use std::collections::HashSet;

use super::advice::{Advice, quoted};
use super::trainer::{Columns, Offer, Trainer};
use crate::config::OutputFormat;
use crate::write::{Derivation, OutputColumn};

pub static TRAINER: Trainer = Trainer { format: Some(OutputFormat::Megatron), ..Trainer::new(columns, lines) };

fn columns(offer: &Offer) -> Columns {
    offer.check_is_plain()?;
    if !offer.is_document() {
        return Err("holds ids alone, so the loss mask would be lost\n  help: it is for the pt processor");
    }
    Ok(vec![OutputColumn::new("input_ids", 0, Derivation::Ids)])
}

/// Without weights, Megatron reads several prefixes for one epoch only. A file's size is in proportion to its tokens.
fn weighted_prefixes(advice: &Advice, split: &str) -> String {
    let shards: HashSet<&str> = advice.manifest.shards(split).collect();
    let mut items = Vec::new();
    for file in advice.manifest.files.iter().filter(|file| shards.contains(&*file.path)) {
        items.extend((shards.len() > 1).then(|| quoted(&file.bytes.to_string())));
        items.push(advice.path(file.path.trim_end_matches(".bin")));
    }
    items.join(", ")
}

fn lines(advice: &Advice) -> String {
    const MOST_PREFIXES: usize = 32_766;
    if advice.schema.format != OutputFormat::Megatron {
        return advice.python("");
    }
    let (train, count) = (weighted_prefixes(advice, advice.train), advice.manifest.shards(advice.train).count());
    let mut lines = match advice.held_out.map(|split| weighted_prefixes(advice, split)) {
        Some(held_out) => format!(
            "# for Megatron's --train-data-path and --valid-data-path\ndata_path = [{train}]\nvalid_data_path = [{held_out}]"
        ),
        None if count == 1 => format!("# for Megatron's --data-path\ndata_path = [{train}]"),
        None => format!(
            "# for Megatron's --train-data-path; with --data-path, --split must leave each shard a document in each part\ndata_path = [{train}]"
        ),
    };
    if count > MOST_PREFIXES {
        lines += "\nraise ValueError(\"Megatron takes 32,766 shards at most: raise `shard_size` and `unit_size`\")";
    }
    lines
}
