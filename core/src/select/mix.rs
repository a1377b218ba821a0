//! Mixing by token share. An input is repeated whole as often as fits, and then sampled by lot for the rest.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::lots::{Stock, bucket};
use super::spool::Entry;
use crate::config::{MOST_EPOCHS, Recipe};
use crate::manifest::Share;

/// What is taken of one input.
#[derive(Serialize, Deserialize)]
struct Portion {
    share: Share,
    at_hand: u64,
    whole_epochs: u64,
    /// Rows in lower buckets get one more copy; those in this one do while tokens are `still_wanted`.
    last_bucket: usize,
    still_wanted: i64,
}

/// A row in the last bucket of its input. One in 4,096 is.
#[derive(Clone, Serialize, Deserialize)]
pub struct UndecidedRow {
    row: u64,
    input: u32,
    tokens: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Mixture {
    portions: Vec<Portion>,
    /// The rows of the last buckets that get one more copy.
    chosen: HashSet<u64>,
}

impl Mixture {
    /// `stocks` count the tokens of all stretches.
    pub fn new(recipe: &Recipe, stocks: &[Stock]) -> Result<Self> {
        let weights: f64 = recipe.input.iter().filter_map(|input| input.weight).sum();
        let asked = |input: usize| recipe.input[input].weight.unwrap_or_default() / weights;
        let at_hand = |input: usize| Stock::at_hand(stocks, input);
        let without_repeats =
            (0..recipe.input.len()).map(|input| at_hand(input) as f64 / asked(input)).fold(f64::INFINITY, f64::min);
        let total = recipe.mix.and_then(|mix| mix.tokens).map_or(without_repeats, |tokens| tokens.0 as f64);
        let mut portions = Vec::new();
        for (input, keys) in recipe.input.iter().enumerate() {
            let name = keys.title().to_owned();
            let (at_hand, wanted) = (at_hand(input), (total * asked(input)).round() as u64);
            ensure!(at_hand > 0, "the input {name} has no tokens left to mix");
            ensure!(
                wanted as f64 / (at_hand as f64) <= MOST_EPOCHS as f64,
                "the mixture would repeat {name} over {MOST_EPOCHS} times\n  help: lower `mix.tokens`"
            );
            let (last_bucket, rest) = Stock::last_bucket(stocks, input, wanted % at_hand);
            let share = Share { name, asked: asked(input), tokens: wanted - rest, ..Share::default() };
            portions.push(Portion {
                share,
                at_hand,
                whole_epochs: wanted / at_hand,
                last_bucket,
                still_wanted: rest as i64,
            });
        }
        Ok(Self { portions, chosen: HashSet::new() })
    }

    pub fn undecided(&self, entry: &Entry, lot: u64) -> Option<UndecidedRow> {
        let Entry { row, input, tokens, .. } = *entry;
        (bucket(lot) == self.portions[input as usize].last_bucket).then_some(UndecidedRow { row, input, tokens })
    }

    /// Takes all the `undecided` rows, in their order.
    pub fn topped_up(mut self, undecided: &[UndecidedRow]) -> Self {
        for UndecidedRow { row, input, tokens } in undecided {
            let portion = &mut self.portions[*input as usize];
            if 2 * portion.still_wanted > *tokens as i64 {
                portion.still_wanted -= *tokens as i64;
                portion.share.tokens += tokens;
                self.chosen.insert(*row);
            }
        }
        self
    }

    /// How often a row is written.
    pub fn copies(&self, entry: &Entry, lot: u64) -> u64 {
        let portion = &self.portions[entry.input as usize];
        let is_chosen = bucket(lot) == portion.last_bucket && self.chosen.contains(&entry.row);
        portion.whole_epochs + u64::from(is_chosen || bucket(lot) < portion.last_bucket)
    }

    pub fn most_epochs(&self) -> u64 {
        self.portions.iter().map(|portion| portion.whole_epochs).max().unwrap_or(0) + 1
    }

    pub fn shares(self) -> Vec<Share> {
        let total = self.portions.iter().map(|portion| portion.share.tokens).sum::<u64>().max(1) as f64;
        let achieved = |portion: Portion| {
            let tokens = portion.share.tokens as f64;
            Share { share: tokens / total, epochs: tokens / portion.at_hand as f64, ..portion.share }
        };
        self.portions.into_iter().map(achieved).collect()
    }
}
