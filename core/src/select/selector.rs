//! The passes over a corpus's entries. Each is shared among the threads, by stretches of rows or by ranges of a hash.
//!
//! ```text
//! tally overlaps -> find copies -> list the survivors -> weigh the mixture -> pick -> write the picks
//! ```

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::contamination::{ContaminationIndex, Tally};
use super::dedup::{self, ByRow, Duplicate};
use super::disk::{ItemWriter, read_items};
use super::mix::{Mixture, Stock};
use super::near;
use super::picks::{self, Amount, Pick, Slice, SliceSize};
use super::sorter::{Sorter, bin_of};
use super::spool::Entry;
use super::spools::Spools;
use crate::config::{Dedup, Recipe, TRAIN};
use crate::manifest::{Records, Share};
use crate::processor::{Reject, random, random_fraction};

/// Keep each use of the seed apart.
const FOR_SPLIT: u64 = 1;
const FOR_MIX: u64 = 2;
const FOR_SHUFFLE: u64 = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub slices: Vec<Slice>,
    pub mixture: Vec<Share>,
}

/// Why a record was left out.
pub enum Dropped {
    CopyOf(Entry),
    Contaminated(Reject),
    NotInMixture,
}

/// Writes the line for a record that is left out, and returns why it is.
type Report<'r> = &'r (dyn Fn(&Entry, Dropped, &mut dyn Write) -> io::Result<Reject> + Sync);

/// The records that one pass has left out of one stretch.
pub struct Losses {
    pub records: Records,
    /// The name of the file with their lines.
    pub file: String,
}

struct LossWriter<'r> {
    report: Report<'r>,
    lines: BufWriter<File>,
    losses: Losses,
}

impl LossWriter<'_> {
    fn add(&mut self, entry: &Entry, why: Dropped) -> io::Result<()> {
        self.losses.records.count_lost(&(self.report)(entry, why, &mut self.lines)?);
        Ok(())
    }

    fn finish(mut self) -> io::Result<Losses> {
        self.lines.flush()?;
        Ok(self.losses)
    }
}

/// The splits, `train` first.
struct Splits<'r> {
    names: Vec<&'r str>,
    /// Where each one's part of the range from 0 to 1 ends.
    tops: Vec<f64>,
    seed: u64,
}

impl<'r> Splits<'r> {
    fn new(recipe: &'r Recipe) -> Self {
        let others = || recipe.split.iter().filter(|(name, _)| *name != TRAIN);
        let mut top = 1.0 - others().map(|(_, share)| share).sum::<f64>();
        let mut splits = Self { names: vec![TRAIN], tops: vec![top], seed: random(recipe.seed, FOR_SPLIT) };
        for (name, share) in others() {
            top += share;
            splits.names.push(name);
            splits.tops.push(top);
        }
        splits
    }

    fn of(&self, entry: &Entry) -> usize {
        let point = random_fraction(self.seed, entry.prompt);
        self.tops.iter().position(|top| point < *top).unwrap_or(self.tops.len() - 1)
    }

    fn is_train(&self, entry: &Entry) -> bool {
        self.of(entry) == 0
    }
}

/// What has been picked of one stretch.
struct Picked {
    /// For each bin.
    amounts: Vec<Amount>,
    losses: Losses,
}

pub struct Selector<'s> {
    pub recipe: &'s Recipe,
    pub evaluation: Option<&'s ContaminationIndex>,
    pub spools: &'s Spools,
    /// How many records the spools hold.
    pub records: u64,
    /// Where the picks and the losses are written.
    pub folder: &'s Path,
    pub report: Report<'s>,
}

impl Selector<'_> {
    pub fn select(&self, size: SliceSize) -> Result<(Selection, Vec<Losses>)> {
        let (splits, tally) = (Splits::new(self.recipe), self.tally()?);
        let copies = self.copies(&tally)?;
        let mut losses = self.each_stretch(|stretch| self.list_survivors(stretch, &tally, &copies))?;
        drop(copies);
        let mixture = self.recipe.mixes().then(|| self.mixture(&splits)).transpose()?;

        let mut amounts = vec![Amount::default(); splits.names.len() * self.spools.stretches.len()];
        let picks = Sorter::new(self.folder, amounts.len())?;
        for picked in
            self.each_stretch(|stretch| picks.fill(|put| self.pick(stretch, &splits, mixture.as_ref(), put)))?
        {
            for (sum, amount) in amounts.iter_mut().zip(picked.amounts) {
                sum.add(amount);
            }
            losses.push(picked.losses);
        }
        let slices = picks::write(&picks, &amounts, &splits.names, size, self.folder)?;
        Ok((Selection { slices, mixture: mixture.map(Mixture::shares).unwrap_or_default() }, losses))
    }

    fn each_stretch<T: Send>(&self, work: impl Fn(usize) -> io::Result<T> + Sync + Send) -> io::Result<Vec<T>> {
        (0..self.spools.stretches.len()).into_par_iter().map(work).collect()
    }

    fn losses(&self, file: String) -> io::Result<LossWriter<'_>> {
        let lines = BufWriter::new(File::create(self.folder.join(&file))?);
        Ok(LossWriter { report: self.report, lines, losses: Losses { records: Records::default(), file } })
    }

    fn tally(&self) -> io::Result<Tally> {
        let Some(evaluation) = self.evaluation else { return Ok(Tally::default()) };
        let tallies = self.each_stretch(|stretch| {
            let mut tally = Tally::default();
            for record in self.spools.overlaps(self.spools.stretches[stretch].clone()) {
                tally.count(evaluation, &record?.1);
            }
            Ok(tally)
        })?;
        Ok(tallies.into_par_iter().reduce_with(Tally::merged).unwrap_or_default())
    }

    fn leaks(&self, stretch: usize, tally: &Tally) -> impl Iterator<Item = io::Result<(u64, Reject)>> {
        let overlaps = self.spools.overlaps(self.spools.stretches[stretch].clone());
        overlaps.filter_map_ok(|(row, found)| Some((row, tally.leak(self.evaluation?, &found, self.records)?)))
    }

    /// In a bin for each stretch.
    fn copies(&self, tally: &Tally) -> io::Result<Sorter<Duplicate>> {
        let found = Sorter::new(self.folder, self.spools.stretches.len())?;
        let gone = |stretch| self.leaks(stretch, tally).map_ok(|(row, _)| row);
        match &self.recipe.dedup {
            Some(Dedup::Exact(_)) => dedup::find_copies(self.spools, self.folder, gone, &found)?,
            Some(Dedup::Near(keys)) => {
                let gone = (0..self.spools.stretches.len()).flat_map(gone);
                near::find_copies(self.spools, self.folder, keys.threshold, gone, &found)?
            }
            None => {}
        }
        Ok(found)
    }

    fn survivors(&self, stretch: usize) -> PathBuf {
        self.folder.join(format!("survivors-{stretch}"))
    }

    /// Lists the rows of the records that are neither leaks nor copies.
    fn list_survivors(&self, stretch: usize, tally: &Tally, copies: &Sorter<Duplicate>) -> io::Result<Losses> {
        let mut originals = ByRow(copies.sorted(stretch).map_ok(|copy| (copy.row, copy.original)).peekable());
        let mut leaks = ByRow(self.leaks(stretch, tally).peekable());
        let mut survivors = ItemWriter::create(&self.survivors(stretch))?;
        let mut losses = self.losses(format!("dropped-{stretch}.jsonl"))?;
        let (mut reader, mut is_dropped) = (self.spools.reader(), false);
        for entry in self.spools.entries(self.spools.stretches[stretch].clone()) {
            let entry = entry?;
            if entry.starts_record != 0 {
                let why = match originals.take(entry.row)? {
                    Some(original) => Some(Dropped::CopyOf(reader.entry(original)?)),
                    None => leaks.take(entry.row)?.map(Dropped::Contaminated),
                };
                is_dropped = why.is_some();
                if let Some(why) = why {
                    losses.add(&entry, why)?;
                }
            }
            if !is_dropped {
                survivors.push(&entry)?;
            }
        }
        survivors.finish()?;
        losses.finish()
    }

    fn lot(&self, entry: &Entry) -> u64 {
        random(random(self.recipe.seed, FOR_MIX), entry.row)
    }

    fn mixture(&self, splits: &Splits) -> Result<Mixture> {
        let in_train = |stretch| {
            io::Result::Ok(read_items::<Entry>(&self.survivors(stretch), 0)?.filter_ok(|entry| splits.is_train(entry)))
        };
        let stocks = self.each_stretch(|stretch| {
            let mut stock = Stock::new(self.recipe);
            for entry in in_train(stretch)? {
                let entry = entry?;
                stock.count(&entry, self.lot(&entry));
            }
            Ok(stock)
        })?;
        let mut mixture = Mixture::new(self.recipe, &stocks)?;
        let undecided: Vec<Vec<Entry>> = self.each_stretch(|stretch| {
            in_train(stretch)?.filter_ok(|entry| mixture.is_undecided(entry, self.lot(entry))).collect()
        })?;
        for entry in undecided.iter().flatten() {
            mixture.decide(entry);
        }
        Ok(mixture)
    }

    fn pick(
        &self,
        stretch: usize,
        splits: &Splits,
        mixture: Option<&Mixture>,
        put: &mut dyn FnMut(usize, Pick) -> io::Result<()>,
    ) -> io::Result<Picked> {
        let (bins_each, all_rows) = (self.spools.stretches.len(), self.spools.rows());
        let mut amounts = vec![Amount::default(); splits.names.len() * bins_each];
        let mut losses = self.losses(format!("unmixed-{stretch}.jsonl"))?;
        // Without a shuffle, epoch follows epoch, spread over the same range as a hash.
        let spacing = u64::MAX / (all_rows * mixture.map_or(1, Mixture::most_epochs)).max(1);
        // The first row of the current record, until one of its rows is picked.
        let mut unpicked: Option<Entry> = None;
        for entry in read_items::<Entry>(&self.survivors(stretch), 0)? {
            let entry = entry?;
            if entry.starts_record != 0
                && let Some(record) = unpicked.replace(entry)
            {
                losses.add(&record, Dropped::NotInMixture)?;
            }
            let epochs = match mixture {
                Some(mixture) if splits.is_train(&entry) => mixture.copies(&entry, self.lot(&entry)),
                _ => 1,
            };
            for epoch in 0..epochs {
                let order = if self.recipe.shuffle {
                    random(random(random(self.recipe.seed, FOR_SHUFFLE), epoch), entry.row)
                } else {
                    (epoch * all_rows + entry.row) * spacing
                };
                let Entry { unit, offset, bytes, .. } = entry;
                let bin = splits.of(&entry) * bins_each + bin_of(order, bins_each);
                put(
                    bin,
                    Pick { order, unit: unit.into(), offset, bytes, counts_record: unpicked.take().is_some().into() },
                )?;
                amounts[bin].add(Amount { picks: 1, bytes });
            }
        }
        if let Some(record) = unpicked {
            losses.add(&record, Dropped::NotInMixture)?;
        }
        fs::remove_file(self.survivors(stretch))?;
        Ok(Picked { amounts, losses: losses.finish()? })
    }
}
