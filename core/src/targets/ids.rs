//! Token ids, for a training loop of the user's own.

use super::advice::Advice;
use super::trainer::{Columns, Offer, Trainer};
use super::transformers;
use crate::layout::Layout;
use crate::write::{Derivation, OutputColumn, Part};

pub static TRAINER: Trainer = Trainer::new(columns, lines);

fn columns(offer: &Offer) -> Columns {
    Ok(match offer.schema.layout {
        Layout::Preference => parts_of_pair(offer.pad.is_some()),
        Layout::Prompt => offer.own_columns(2).into_iter().filter(|output| output.source == 2).collect(),
        _ => offer.own_columns(0),
    })
}

fn parts_of_pair(is_padded: bool) -> Vec<OutputColumn> {
    let mut outputs = Vec::new();
    for (name, source, part) in
        [("prompt", 0, Part::Prompt), ("chosen", 0, Part::Answer), ("rejected", 1, Part::Answer)]
    {
        outputs.push(OutputColumn { name: format!("{name}_ids"), source, part, derivation: Derivation::Ids });
        if is_padded {
            let name = format!("{name}_attention_mask");
            outputs.push(OutputColumn { name, source, part, derivation: Derivation::Attention });
        }
    }
    outputs
}

fn lines(advice: &Advice) -> String {
    advice.python(&transformers::weighted(advice).unwrap_or_default())
}
