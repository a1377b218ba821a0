//! KHAOSZ, which slides a window over flat sequences.

use super::trainer::{Columns, Offer, Trainer, for_both_sides};
use crate::config::{OutputFormat, PadTo};
use crate::layout::Layout;
use crate::write::{Derivation, OutputColumn};

pub static TRAINER: Trainer =
    Trainer { format: Some(OutputFormat::Hdf5), ..Trainer::new(columns, |advice| advice.python("")) };

fn columns(offer: &Offer) -> Columns {
    let sequence = OutputColumn::new("sequence", 0, Derivation::Ids);
    match offer.schema.layout {
        Layout::Causal if offer.is_document() && offer.pad.is_none() => Ok(vec![sequence]),
        Layout::Causal => Ok(vec![sequence, OutputColumn::new("loss_mask", 0, Derivation::LossMask)]),
        Layout::Preference if offer.pad.is_some_and(|pad| pad.to == PadTo::MaxLength) => {
            Ok(for_both_sides(&[("{}", Derivation::Ids), ("{}_mask", Derivation::LossMask)]))
        }
        Layout::Preference => Err(
            "keeps pairs in step only if they fill its window\n  help: set `max_length` to the window, and `pad: max_length`",
        ),
        _ => Err("takes pt, sft and dpo"),
    }
}
