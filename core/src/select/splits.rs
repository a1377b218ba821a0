//! Which split each record goes to. Records that share a prompt share a split.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};

use super::spool::Entry;
use crate::config::{Portion, Recipe, RecipeError, TRAIN};
use crate::processor::{random, random_fraction};

/// Prompts that are drawn beyond those needed, since one that many records share may not fit a count.
const SPARE_PROMPTS: u64 = 4_096;

/// The prompts with the lowest lots, each with the number of records that have it.
#[derive(Default, Serialize, Deserialize)]
pub struct Drawn {
    records: BTreeMap<u64, u64>,
    /// Of all prompts, drawn or not.
    all_records: u64,
}

/// The splits, `train` first.
pub struct Splits<'r> {
    recipe: &'r Recipe,
    pub names: Vec<&'r str>,
    /// Where each one's part of the range from 0 to 1 ends. That of a split with a count is empty.
    tops: Vec<f64>,
    /// The splits that have a count, with it.
    counts: Vec<(usize, u64)>,
    /// The split of each lot that a count has taken from `train`.
    counted: HashMap<u64, usize>,
    seed: u64,
}

impl<'r> Splits<'r> {
    pub fn new(recipe: &'r Recipe, seed: u64, counted: HashMap<u64, usize>) -> Self {
        let others = || recipe.split.iter().filter(|(name, _)| *name != TRAIN);
        let mut top = 1.0 - others().filter_map(|(_, portion)| portion.share()).sum::<f64>();
        let (mut names, mut tops, mut counts) = (vec![TRAIN], vec![top], Vec::new());
        for (name, portion) in others() {
            match portion {
                Portion::Share(share) => top += share,
                Portion::Count(count) => counts.push((names.len(), *count)),
            }
            names.push(name);
            tops.push(top);
        }
        Self { recipe, names, tops, counts, counted, seed }
    }

    pub fn of(&self, entry: &Entry) -> usize {
        if let Some(split) = self.counted.get(&random(self.seed, entry.prompt)) {
            return *split;
        }
        let point = random_fraction(self.seed, entry.prompt);
        self.tops.iter().position(|top| point < *top).unwrap_or(self.tops.len() - 1)
    }

    pub fn is_train(&self, entry: &Entry) -> bool {
        self.of(entry) == 0
    }

    fn add(&self, drawn: &mut Drawn, lot: u64, records: u64) {
        *drawn.records.entry(lot).or_default() += records;
        if drawn.records.len() as u64 > self.counts.iter().map(|(_, count)| count).sum::<u64>() + SPARE_PROMPTS {
            drawn.records.pop_last();
        }
    }

    pub fn draw(&self, entry: &Entry, drawn: &mut Drawn) {
        if entry.starts_record != 0 && self.is_train(entry) {
            drawn.all_records += 1;
            self.add(drawn, random(self.seed, entry.prompt), 1);
        }
    }

    /// Gives each split with a count the first prompts that fit it. `stretches` have been drawn from every record.
    /// Returns the split of each lot that is taken.
    pub fn fill_counts(mut self, stretches: Vec<Drawn>) -> Result<HashMap<u64, usize>, RecipeError> {
        let mut drawn = Drawn::default();
        for stretch in stretches {
            drawn.all_records += stretch.all_records;
            for (lot, records) in stretch.records {
                self.add(&mut drawn, lot, records);
            }
        }
        for (split, count) in self.counts.clone() {
            let name = self.names[split];
            if count >= drawn.all_records {
                let problem = format!(
                    "the split `{name}` is to have {count} of {} records, which leaves none to train on",
                    drawn.all_records
                );
                return Err(self.recipe.error(&format!("split.{name}"), problem));
            }
            let mut wanted = count;
            drawn.records.retain(|lot, records| {
                let fits = *records <= wanted;
                if fits {
                    wanted -= *records;
                    self.counted.insert(*lot, split);
                }
                !fits
            });
            drawn.all_records -= count - wanted;
        }
        Ok(self.counted)
    }
}
