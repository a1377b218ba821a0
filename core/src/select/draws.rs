//! What the survivors draw by lot: their split, a place in their input's sample, and their copies in a mixture.

use std::io;

use anyhow::Result;
use itertools::Itertools;

use super::lots::Stock;
use super::mix::{Mixture, UndecidedRow};
use super::rounds::Round;
use super::sample::{Samples, UndecidedRecord};
use super::selector::Selector;
use super::sift::Survivors;
use super::splits::{Drawn, Splits};
use super::spool::Entry;
use crate::config::Recipe;
use crate::processor::random;

/// Keep each use of the seed apart.
const FOR_SPLIT: u64 = 1;
const FOR_MIX: u64 = 2;
const FOR_SHUFFLE: u64 = 3;
const FOR_SAMPLE: u64 = 4;

/// As far as the rounds so far have settled them.
pub struct Draws<'r> {
    recipe: &'r Recipe,
    pub splits: Splits<'r>,
    pub samples: Samples,
    pub mixture: Option<Mixture>,
}

/// A survivor, with what its record has drawn.
pub struct Allotted {
    pub entry: Entry,
    pub split: usize,
    pub is_left_out_of_sample: bool,
}

impl<'r> Draws<'r> {
    pub fn before(selector: &Selector<'r>, round: Round) -> Result<Self> {
        let recipe = selector.recipe;
        let counted = selector.found(Round::Split, round)?.unwrap_or_default();
        let samples = selector.found(if round > Round::Trim { Round::Trim } else { Round::Sample }, round)?;
        let uncut = || Samples::new(random(recipe.seed, FOR_SAMPLE), selector.spools.survey.first_rows.clone());
        Ok(Self {
            recipe,
            splits: Splits::new(recipe, random(recipe.seed, FOR_SPLIT), counted),
            samples: samples.unwrap_or_else(uncut),
            mixture: selector.found(if round > Round::TopUp { Round::TopUp } else { Round::Weigh }, round)?,
        })
    }

    pub fn lot_in_mixture(&self, entry: &Entry) -> u64 {
        random(random(self.recipe.seed, FOR_MIX), entry.row)
    }

    pub fn place_in_shuffle(&self, entry: &Entry, epoch: u64) -> u64 {
        random(random(random(self.recipe.seed, FOR_SHUFFLE), epoch), entry.row)
    }

    pub fn draw_prompts(&self, survivors: Survivors) -> io::Result<Drawn> {
        let mut drawn = Drawn::default();
        for entry in survivors {
            self.splits.draw(&entry?, &mut drawn);
        }
        Ok(drawn)
    }

    fn training_records<'s>(&'s self, survivors: Survivors<'s>) -> impl Iterator<Item = io::Result<Entry>> {
        survivors.filter_ok(|entry| entry.starts_record != 0 && self.splits.is_train(entry))
    }

    pub fn stock_of_records<'s>(&'s self, survivors: Survivors<'s>) -> io::Result<Stock> {
        let mut stock = Stock::default();
        for record in self.training_records(survivors) {
            let record = record?;
            stock.count(record.input, self.samples.lot(&record), 1);
        }
        Ok(stock)
    }

    pub fn undecided_records<'s>(&'s self, survivors: Survivors<'s>) -> io::Result<Vec<UndecidedRecord>> {
        self.training_records(survivors).filter_map_ok(|record| self.samples.undecided(&record)).collect()
    }

    pub fn allotted<'s>(&'s self, survivors: Survivors<'s>) -> impl Iterator<Item = io::Result<Allotted>> {
        let (mut split, mut is_left_out_of_sample) = (0, false);
        survivors.map_ok(move |entry| {
            if entry.starts_record != 0 {
                split = self.splits.of(&entry);
                is_left_out_of_sample = split == 0 && !self.samples.has(&entry);
            }
            Allotted { entry, split, is_left_out_of_sample }
        })
    }

    fn rows_to_mix<'s>(&'s self, survivors: Survivors<'s>) -> impl Iterator<Item = io::Result<Entry>> {
        self.allotted(survivors)
            .filter_map_ok(|row| (row.split == 0 && !row.is_left_out_of_sample).then_some(row.entry))
    }

    pub fn stock_of_tokens<'s>(&'s self, survivors: Survivors<'s>) -> io::Result<Stock> {
        let mut stock = Stock::default();
        for entry in self.rows_to_mix(survivors) {
            let entry = entry?;
            stock.count(entry.input, self.lot_in_mixture(&entry), entry.tokens);
        }
        Ok(stock)
    }

    pub fn undecided_rows<'s>(&'s self, survivors: Survivors<'s>) -> io::Result<Vec<UndecidedRow>> {
        let undecided = |entry: Entry| self.mixture.as_ref()?.undecided(&entry, self.lot_in_mixture(&entry));
        self.rows_to_mix(survivors).filter_map_ok(undecided).collect()
    }
}
