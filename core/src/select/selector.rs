//! The passes over a corpus's entries. Each is shared among the threads, by stretches of rows or by ranges of a hash.
//!
//! ```text
//! tally overlaps -> find copies -> list the survivors -> fill the splits -> draw the samples
//!     -> weigh the mixture -> pick -> write the picks
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::Result;
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::contamination::{ContaminationIndex, Tally};
use super::dedup::{self, ByRow, Duplicate};
use super::disk::{ItemWriter, read_items};
use super::lots::Stock;
use super::mix::Mixture;
use super::near;
use super::picks::{self, Amount, Pick, Slice, SliceSize};
use super::sample::Samples;
use super::saved::{Written, save_index};
use super::sorter::{Sorter, bin_of};
use super::splits::{Drawn, Splits};
use super::spool::Entry;
use super::spools::Spools;
use crate::config::{Dedup, Recipe};
use crate::manifest::{FileHash, Records, Share};
use crate::processor::{Reject, random};

/// Keep each use of the seed apart.
const FOR_SPLIT: u64 = 1;
const FOR_MIX: u64 = 2;
const FOR_SHUFFLE: u64 = 3;
const FOR_SAMPLE: u64 = 4;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub slices: Vec<Slice>,
    pub mixture: Vec<Share>,
    /// The files of the index for later runs.
    pub index: Vec<FileHash>,
}

/// Why a record was left out.
pub enum Dropped {
    CopyOf(Entry),
    /// Of a record in that part of the saved indexes.
    CopyOfEarlier {
        original: Entry,
        part: usize,
    },
    Contaminated(Reject),
    NotInSample,
    NotInMixture,
}

/// Writes the line for a record that is left out, and returns why it is.
type Report<'r> = &'r (dyn Fn(&Entry, Dropped, &mut dyn Write) -> io::Result<Reject> + Sync);

/// The records that one pass has left out of one stretch.
pub struct Losses {
    /// For each input.
    pub records: BTreeMap<usize, Records>,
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
        let reject = (self.report)(entry, why, &mut self.lines)?;
        self.losses.records.entry(entry.input as usize).or_default().count_lost(&reject);
        Ok(())
    }

    fn finish(mut self) -> io::Result<Losses> {
        self.lines.flush()?;
        Ok(self.losses)
    }
}

/// What becomes of the survivors.
struct Allotment<'r> {
    splits: Splits<'r>,
    samples: Samples,
    mixture: Option<Mixture>,
}

/// A survivor, with what its record has drawn.
struct Allotted {
    entry: Entry,
    split: usize,
    is_left_out_of_sample: bool,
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
    /// The same, after the records of the runs that `dedup` is against.
    pub compared: &'s Spools,
    /// How many records the spools hold.
    pub records: u64,
    /// Where the picks and the losses are written.
    pub folder: &'s Path,
    pub report: Report<'s>,
}

impl Selector<'_> {
    pub fn select(&self, size: SliceSize) -> Result<(Selection, Vec<Losses>)> {
        let tally = self.tally()?;
        let copies = self.copies(&tally)?;
        let mut losses = self.each_stretch(|stretch| self.list_survivors(stretch, &tally, &copies))?;
        drop(copies);
        let splits = self.splits()?;
        let mut allotment = Allotment { samples: self.samples(&splits)?, splits, mixture: None };
        allotment.mixture = self.recipe.mixes().then(|| self.mixture(&allotment)).transpose()?;

        let mut amounts = vec![Amount::default(); allotment.splits.names.len() * self.spools.stretches.len()];
        let picks = Sorter::new(self.folder, amounts.len())?;
        self.saves_index().then(|| Written::prepare(self.folder, self.spools.rows())).transpose()?;
        for picked in self.each_stretch(|stretch| picks.fill(|put| self.pick(stretch, &allotment, put)))? {
            for (sum, amount) in amounts.iter_mut().zip(picked.amounts) {
                sum.add(amount);
            }
            losses.push(picked.losses);
        }
        let slices = picks::write(&picks, &amounts, &allotment.splits.names, size, self.folder)?;
        let index = if self.saves_index() { save_index(self.spools, self.folder)? } else { Vec::new() };
        Ok((Selection { slices, mixture: allotment.mixture.map(Mixture::shares).unwrap_or_default(), index }, losses))
    }

    fn saves_index(&self) -> bool {
        self.recipe.dedup.as_ref().is_some_and(Dedup::saves_index)
    }

    fn each_stretch<T: Send>(&self, work: impl Fn(usize) -> io::Result<T> + Sync + Send) -> io::Result<Vec<T>> {
        (0..self.spools.stretches.len()).into_par_iter().map(work).collect()
    }

    fn losses(&self, file: String) -> io::Result<LossWriter<'_>> {
        let lines = BufWriter::new(File::create(self.folder.join(&file))?);
        Ok(LossWriter { report: self.report, lines, losses: Losses { records: BTreeMap::new(), file } })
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

    fn leaks(&self, rows: Range<u64>, tally: &Tally) -> impl Iterator<Item = io::Result<(u64, Reject)>> {
        let overlaps = self.spools.overlaps(rows);
        overlaps.filter_map_ok(|(row, found)| Some((row, tally.leak(self.evaluation?, &found, self.records)?)))
    }

    /// In a bin for each stretch. An original is numbered among the rows that are compared.
    fn copies(&self, tally: &Tally) -> io::Result<Sorter<Duplicate>> {
        let (compared, saved, bins) = (self.compared, self.compared.saved_rows(), self.spools.stretches.len());
        let found = Sorter::new(self.folder, bins)?;
        let gone = |stretch: usize| {
            let Range { start, end } = compared.stretches[stretch];
            self.leaks(start.saturating_sub(saved)..end.saturating_sub(saved), tally)
                .map_ok(move |(row, _)| saved + row)
        };
        match &self.recipe.dedup {
            Some(Dedup::Exact(_)) => dedup::find_copies(compared, self.folder, gone, &found)?,
            Some(Dedup::Near(keys)) => {
                near::find_copies(compared, self.folder, keys.threshold, (0..bins).flat_map(gone), &found)?
            }
            None => {}
        }
        if saved == 0 {
            return Ok(found);
        }
        let own = Sorter::new(self.folder, bins)?;
        self.each_stretch(|bin| {
            own.fill(|put| {
                for copy in found.sorted(bin).filter_ok(|copy| copy.row >= saved) {
                    let Duplicate { row, original } = copy?;
                    put(self.spools.stretch_of(row - saved), Duplicate { row: row - saved, original })?;
                }
                Ok(())
            })
        })?;
        Ok(own)
    }

    fn survivors(&self, stretch: usize) -> PathBuf {
        self.folder.join(format!("survivors-{stretch}"))
    }

    /// Lists the rows of the records that are neither leaks nor copies.
    fn list_survivors(&self, stretch: usize, tally: &Tally, copies: &Sorter<Duplicate>) -> io::Result<Losses> {
        let mut originals = ByRow(copies.sorted(stretch).map_ok(|copy| (copy.row, copy.original)).peekable());
        let mut leaks = ByRow(self.leaks(self.spools.stretches[stretch].clone(), tally).peekable());
        let mut survivors = ItemWriter::create(&self.survivors(stretch))?;
        let mut losses = self.losses(format!("dropped-{stretch}.jsonl"))?;
        let (mut reader, mut is_dropped) = (self.compared.reader(), false);
        for entry in self.spools.entries(self.spools.stretches[stretch].clone()) {
            let entry = entry?;
            if entry.starts_record != 0 {
                let why = match originals.take(entry.row)? {
                    Some(row) if row < self.compared.saved_rows() => {
                        Some(Dropped::CopyOfEarlier { original: reader.entry(row)?, part: self.compared.unit_of(row) })
                    }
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

    fn splits(&self) -> Result<Splits<'_>> {
        let mut splits = Splits::new(self.recipe, random(self.recipe.seed, FOR_SPLIT));
        if splits.has_counts() {
            let drawn = self.each_stretch(|stretch| {
                let mut drawn = Drawn::default();
                for entry in read_items::<Entry>(&self.survivors(stretch), 0)? {
                    splits.draw(&entry?, &mut drawn);
                }
                Ok(drawn)
            })?;
            splits.fill_counts(drawn)?;
        }
        Ok(splits)
    }

    fn samples(&self, splits: &Splits) -> Result<Samples> {
        let inputs = self.recipe.input.len();
        let mut samples = Samples::new(random(self.recipe.seed, FOR_SAMPLE), self.spools.first_rows(inputs)?);
        if self.recipe.input.iter().all(|input| input.sample.is_none()) {
            return Ok(samples);
        }
        let training_records = |stretch| {
            let entries = read_items::<Entry>(&self.survivors(stretch), 0)?;
            io::Result::Ok(entries.filter_ok(|entry| entry.starts_record != 0 && splits.is_train(entry)))
        };
        let stocks = self.each_stretch(|stretch| {
            training_records(stretch)?.fold_ok(Stock::new(inputs), |mut stock, record| {
                stock.count(record.input, samples.lot(&record), 1);
                stock
            })
        })?;
        samples.cut_roughly(self.recipe, &stocks)?;
        let undecided: Vec<Vec<Entry>> = self.each_stretch(|stretch| {
            training_records(stretch)?.filter_ok(|record| samples.is_undecided(record)).collect()
        })?;
        samples.cut_exactly(&undecided.concat());
        Ok(samples)
    }

    fn allotted(
        &self,
        stretch: usize,
        allotment: &Allotment,
    ) -> io::Result<impl Iterator<Item = io::Result<Allotted>>> {
        let (mut split, mut is_left_out_of_sample) = (0, false);
        Ok(read_items::<Entry>(&self.survivors(stretch), 0)?.map_ok(move |entry| {
            if entry.starts_record != 0 {
                split = allotment.splits.of(&entry);
                is_left_out_of_sample = split == 0 && !allotment.samples.has(&entry);
            }
            Allotted { entry, split, is_left_out_of_sample }
        }))
    }

    fn lot(&self, entry: &Entry) -> u64 {
        random(random(self.recipe.seed, FOR_MIX), entry.row)
    }

    fn mixture(&self, allotment: &Allotment) -> Result<Mixture> {
        let in_train = |stretch| {
            let is_at_hand = |row: &Allotted| row.split == 0 && !row.is_left_out_of_sample;
            io::Result::Ok(self.allotted(stretch, allotment)?.filter_ok(is_at_hand).map_ok(|row| row.entry))
        };
        let stocks = self.each_stretch(|stretch| {
            in_train(stretch)?.fold_ok(Stock::new(self.recipe.input.len()), |mut stock, entry| {
                stock.count(entry.input, self.lot(&entry), entry.tokens);
                stock
            })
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
        allotment: &Allotment,
        put: &mut dyn FnMut(usize, Pick) -> io::Result<()>,
    ) -> io::Result<Picked> {
        let (bins_each, all_rows) = (self.spools.stretches.len(), self.spools.rows());
        let mut amounts = vec![Amount::default(); allotment.splits.names.len() * bins_each];
        let mut losses = self.losses(format!("unpicked-{stretch}.jsonl"))?;
        let repeats: Vec<u64> = self.recipe.input.iter().map(|input| input.repeat.map_or(1, u64::from)).collect();
        let most_epochs = allotment.mixture.as_ref().map(Mixture::most_epochs).or(repeats.iter().copied().max());
        // Without a shuffle, epoch follows epoch, spread over the same range as a hash.
        let spacing = u64::MAX / (all_rows * most_epochs.unwrap_or(1)).max(1);
        // The first row of the current record, and why it would be lost, until one of its rows is picked.
        let mut unpicked: Option<(Entry, Dropped)> = None;
        let first_row = self.spools.stretches[stretch].start;
        let mut written = self.saves_index().then(|| Written::from_row(self.folder, first_row)).transpose()?;
        for row in self.allotted(stretch, allotment)? {
            let Allotted { entry, split, is_left_out_of_sample } = row?;
            let why = if is_left_out_of_sample { Dropped::NotInSample } else { Dropped::NotInMixture };
            if entry.starts_record != 0
                && let Some((record, why)) = unpicked.replace((entry, why))
            {
                losses.add(&record, why)?;
            }
            let epochs = match &allotment.mixture {
                _ if split != 0 => 1,
                _ if is_left_out_of_sample => 0,
                Some(mixture) => mixture.copies(&entry, self.lot(&entry)),
                None => repeats[entry.input as usize],
            };
            if let (Some(written), Some((record, _)), 1..) = (&mut written, &unpicked, epochs) {
                written.mark(record.row)?;
            }
            for epoch in 0..epochs {
                let order = if self.recipe.shuffle {
                    random(random(random(self.recipe.seed, FOR_SHUFFLE), epoch), entry.row)
                } else {
                    (epoch * all_rows + entry.row) * spacing
                };
                let Entry { unit, input, offset, bytes, .. } = entry;
                let bin = split * bins_each + bin_of(order, bins_each);
                put(bin, Pick { order, unit, input, offset, bytes, counts_record: unpicked.take().is_some().into() })?;
                amounts[bin].add(Amount { picks: 1, bytes });
            }
        }
        if let Some((record, why)) = unpicked {
            losses.add(&record, why)?;
        }
        written.map(Written::finish).transpose()?;
        fs::remove_file(self.survivors(stretch))?;
        Ok(Picked { amounts, losses: losses.finish()? })
    }
}
