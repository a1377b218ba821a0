use crate::processor::{Column, IGNORED, Kind, TRAINED};

/// The families of rows that targets know. A plugin joins one by declaring the same columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// A Document or Sample first, as `pt` and `sft` make.
    Causal,
    /// `chosen_ids` and `rejected_ids` first, as `rm` makes.
    Reward,
    /// Those, then `prompt`, `chosen` and `rejected` as text, as `dpo` makes.
    Preference,
    /// `prompt`, `query` and `input_ids` first, as `ppo` makes.
    Prompt,
    Other,
}

impl Layout {
    /// Where a preference row has the text of its chosen answer.
    pub(crate) const FIRST_ANSWER: usize = 3;

    pub fn of(columns: &[Column]) -> Self {
        let named: Vec<(&str, Kind)> = columns.iter().map(|column| (column.name.as_str(), column.kind)).collect();
        match named[..] {
            [(_, kind), ..] if kind.is_causal() => Layout::Causal,
            [("chosen_ids", Kind::Tokens), ("rejected_ids", Kind::Tokens), ref rest @ ..] => match rest {
                [("prompt", Kind::Text), ("chosen", Kind::Text), ("rejected", Kind::Text), ..] => Layout::Preference,
                _ => Layout::Reward,
            },
            [("prompt", Kind::Messages), ("query", Kind::Text), ("input_ids", Kind::Tokens), ..] => Layout::Prompt,
            _ => Layout::Other,
        }
    }

    pub fn is_pair(self) -> bool {
        matches!(self, Layout::Reward | Layout::Preference)
    }
}

/// Where the answers of a pair begin: at the first token that either side trains, or in which they differ.
pub fn answer_start(chosen: &[u32], rejected: &[u32]) -> usize {
    chosen.iter().zip(rejected).take_while(|(a, b)| a == b && *a & TRAINED == 0).count()
}

/// How many of the words of such a column the loss covers.
pub fn trained_tokens(kind: Kind, words: &[u32]) -> u64 {
    let count = match kind {
        Kind::Document | Kind::Target => words.len(),
        Kind::Labels => words.iter().filter(|label| **label as i32 != IGNORED).count(),
        Kind::Weights => 0,
        _ => words.iter().filter(|word| **word & TRAINED != 0).count(),
    };
    count as u64
}
