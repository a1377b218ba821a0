//! Mixing by token share. An input is repeated whole as often as fits, and then sampled by lot for the rest.

use anyhow::{Result, ensure};

use super::spool::Entry;
use crate::config::Recipe;
use crate::manifest::Share;

const BUCKET_BITS: u32 = 12;
const MOST_EPOCHS: f64 = 10_000.0;

#[derive(Default)]
struct Portion {
    share: Share,
    /// The tokens at hand, by the top bits of their rows' lots.
    by_lot: Vec<u64>,
    whole_epochs: u64,
    /// Rows in lower buckets get one more copy; those in this one do while tokens are `still_wanted`.
    last_bucket: usize,
    still_wanted: i64,
}

pub struct Mixture(Vec<Portion>);

fn bucket(lot: u64) -> usize {
    (lot >> (64 - BUCKET_BITS)) as usize
}

impl Mixture {
    pub fn new(recipe: &Recipe) -> Self {
        let total: f64 = recipe.input.iter().filter_map(|input| input.weight).sum();
        let shares = recipe.input.iter().map(|input| Share {
            name: input.name.clone().unwrap_or(input.path.clone()),
            asked: input.weight.unwrap_or_default() / total,
            ..Share::default()
        });
        Self(shares.map(|share| Portion { share, by_lot: vec![0; 1 << BUCKET_BITS], ..Portion::default() }).collect())
    }

    pub fn count(&mut self, entry: &Entry, lot: u64) {
        self.0[entry.input as usize].by_lot[bucket(lot)] += entry.tokens;
    }

    pub fn decide(&mut self, recipe: &Recipe) -> Result<()> {
        let without_repeats =
            self.0.iter().map(|portion| portion.at_hand() as f64 / portion.share.asked).fold(f64::INFINITY, f64::min);
        let total = recipe.mix.and_then(|mix| mix.tokens).map_or(without_repeats, |tokens| tokens.0 as f64);
        for portion in &mut self.0 {
            let (name, at_hand, wanted) =
                (&portion.share.name, portion.at_hand(), (total * portion.share.asked).round() as u64);
            ensure!(at_hand > 0, "the input {name} has no tokens left to mix");
            ensure!(
                wanted as f64 / (at_hand as f64) <= MOST_EPOCHS,
                "the mixture would repeat {name} over {MOST_EPOCHS} times\n  help: lower `mix.tokens`"
            );
            (portion.whole_epochs, portion.still_wanted) = (wanted / at_hand, (wanted % at_hand) as i64);
            while portion.by_lot[portion.last_bucket] as i64 <= portion.still_wanted {
                portion.still_wanted -= portion.by_lot[portion.last_bucket] as i64;
                portion.last_bucket += 1;
            }
        }
        Ok(())
    }

    /// How often a row is written. Rows must come in the same order every time.
    pub fn copies(&mut self, entry: &Entry, lot: u64) -> u64 {
        let portion = &mut self.0[entry.input as usize];
        let comes_closer = bucket(lot) == portion.last_bucket && 2 * portion.still_wanted > entry.tokens as i64;
        portion.still_wanted -= if comes_closer { entry.tokens as i64 } else { 0 };
        let copies = portion.whole_epochs + u64::from(comes_closer || bucket(lot) < portion.last_bucket);
        portion.share.tokens += copies * entry.tokens;
        copies
    }

    pub fn shares(self) -> Vec<Share> {
        let total = self.0.iter().map(|portion| portion.share.tokens).sum::<u64>().max(1) as f64;
        let achieved = |portion: Portion| {
            let tokens = portion.share.tokens as f64;
            Share { share: tokens / total, epochs: tokens / portion.at_hand() as f64, ..portion.share }
        };
        self.0.into_iter().map(achieved).collect()
    }
}

impl Portion {
    fn at_hand(&self) -> u64 {
        self.by_lot.iter().sum()
    }
}
