//! LLaMA-Factory, which takes a tokenized data set through `tokenized_path`.

use super::advice::Advice;
use super::trainer::{Columns, Offer, Trainer, for_both_sides};
use crate::config::OutputFormat;
use crate::layout::Layout;
use crate::write::{Derivation, OutputColumn};

pub static TRAINER: Trainer = Trainer { format: Some(OutputFormat::Arrow), ..Trainer::new(columns, lines) };

fn columns(offer: &Offer) -> Columns {
    offer.check_is_plain()?;
    let own = offer.own_columns(0).into_iter();
    Ok(match offer.schema.layout {
        // Its collator for pretraining makes the labels, and cannot pad any that it is given.
        Layout::Causal if offer.is_document() => {
            own.filter(|output| output.derivation != Derivation::CausalLabels).collect()
        }
        Layout::Causal => own.filter(|output| output.source == 0).collect(),
        Layout::Reward | Layout::Preference => {
            let mut outputs = for_both_sides(&[
                ("{}_input_ids", Derivation::Ids),
                ("{}_attention_mask", Derivation::Attention),
                ("{}_labels", Derivation::CausalLabels),
            ]);
            outputs.extend(["images", "videos", "audios"].map(|name| OutputColumn::new(name, 0, Derivation::Null)));
            outputs
        }
        _ => return Err("takes pt, sft, rm and dpo"),
    })
}

fn lines(advice: &Advice) -> String {
    if advice.schema.format != OutputFormat::Arrow {
        return advice.python("");
    }
    let root = advice.root();
    let evaluation =
        if advice.held_out == Some("validation") { "\neval_dataset: unused\neval_strategy: epoch" } else { "" };
    format!(
        "# in LLaMA-Factory's training file\ntokenized_path: {root}\ndataset: unused  # it wants a name, and reads none{evaluation}"
    )
}
