//! An input's `sample`: exactly so many of its training records, those with the lowest lots.

use serde::{Deserialize, Serialize};

use super::lots::{Stock, bucket};
use super::spool::Entry;
use crate::config::{Portion, Recipe, RecipeError};
use crate::processor::random;

/// Where an input's sample ends.
#[derive(Serialize, Deserialize)]
struct Cutoff {
    bucket: usize,
    /// The records of that bucket that are in the sample.
    wanted: u64,
    /// The lowest lot that is not.
    lot: u64,
}

/// A record in the bucket in which its input's sample ends.
#[derive(Clone, Serialize, Deserialize)]
pub struct UndecidedRecord {
    input: u32,
    lot: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Samples {
    seed: u64,
    /// Lots are numbered from an input's first row, so that a change to one input leaves the others' samples alone.
    first_rows: Vec<u64>,
    /// None for an input that is taken whole.
    cutoffs: Vec<Option<Cutoff>>,
}

impl Samples {
    /// Until it is cut, every record is in.
    pub fn new(seed: u64, first_rows: Vec<u64>) -> Self {
        Self { seed, cutoffs: first_rows.iter().map(|_| None).collect(), first_rows }
    }

    /// `record` is a record's first row. No two of an input have the same lot.
    pub fn lot(&self, record: &Entry) -> u64 {
        random(self.seed, record.row - self.first_rows[record.input as usize])
    }

    /// `stocks` count the training records of all stretches.
    pub fn cut_roughly(mut self, recipe: &Recipe, stocks: &[Stock]) -> Result<Self, RecipeError> {
        for (input, keys) in recipe.input.iter().enumerate() {
            let at_hand = Stock::at_hand(stocks, input);
            let wanted = match keys.sample {
                Some(Portion::Count(count)) => count,
                Some(Portion::Share(share)) => (share * at_hand as f64).round() as u64,
                None => at_hand,
            };
            if wanted > at_hand {
                let problem = format!(
                    "a sample of {wanted} is asked of {}, which has {at_hand} records left to train on\n  \
                     help: lower `sample`, or use records more than once with `repeat`",
                    keys.title()
                );
                return Err(recipe.error(&format!("input[{input}].sample"), problem));
            }
            if wanted < at_hand {
                let (bucket, wanted) = Stock::last_bucket(stocks, input, wanted);
                self.cutoffs[input] = Some(Cutoff { bucket, wanted, lot: 0 });
            }
        }
        Ok(self)
    }

    pub fn undecided(&self, record: &Entry) -> Option<UndecidedRecord> {
        let (cutoff, lot) = (self.cutoffs[record.input as usize].as_ref()?, self.lot(record));
        (cutoff.bucket == bucket(lot)).then_some(UndecidedRecord { input: record.input, lot })
    }

    pub fn cut_exactly(mut self, undecided: &[UndecidedRecord]) -> Self {
        for (input, cutoff) in self.cutoffs.iter_mut().enumerate() {
            let own = undecided.iter().filter(|record| record.input as usize == input);
            let mut lots: Vec<u64> = own.map(|record| record.lot).collect();
            if let Some(cutoff) = cutoff {
                cutoff.lot = *lots.select_nth_unstable(cutoff.wanted as usize).1;
            }
        }
        self
    }

    pub fn has(&self, record: &Entry) -> bool {
        self.cutoffs[record.input as usize].as_ref().is_none_or(|cutoff| self.lot(record) < cutoff.lot)
    }
}
