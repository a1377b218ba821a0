//! TRL 0.11 and transformers' `Trainer`.

use super::advice::Advice;
use super::trainer::{Columns, Offer, Trainer, for_both_sides};
use super::transformers;
use crate::layout::Layout;
use crate::write::Derivation;

pub static TRAINER: Trainer = Trainer { relies_on_positions: true, ..Trainer::new(columns, lines) };

fn columns(offer: &Offer) -> Columns {
    Ok(match offer.schema.layout {
        Layout::Reward => {
            let tokens = [("input_ids_{}", Derivation::Ids), ("attention_mask_{}", Derivation::Attention)];
            [for_both_sides(&tokens), offer.own_columns(2)].concat()
        }
        Layout::Prompt => offer.own_columns(1).into_iter().filter(|output| output.source <= 2).collect(),
        _ => offer.own_columns(0),
    })
}

fn lines(advice: &Advice) -> String {
    advice.python(&transformers::weighted(advice).unwrap_or_else(|| match advice.schema.layout {
        Layout::Reward => format!(
            "from trl import RewardConfig, RewardTrainer\nargs = RewardConfig(\"run\", remove_unused_columns=False)\n\
             trainer = RewardTrainer(model, args, {}, tokenizer=tokenizer)",
            advice.data()
        ),
        Layout::Prompt => {
            "data.set_format(\"torch\")  # for PPOTrainer(config, model, tokenizer=tokenizer, dataset=data)".into()
        }
        Layout::Preference if advice.has("prompt") => advice.stop_line(),
        _ => transformers::trainer(advice),
    }))
}
