//! Decides, over a whole corpus, which rows are written where and in what order. It reads only small fixed-size
//! entries, and sorts them on disk, so the corpus may be larger than memory.

mod contamination;
mod dedup;
mod disk;
mod likeness;
mod minhash;
mod mix;
mod near;
pub mod spool;
mod units;

use std::io;
use std::iter::Peekable;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

pub use contamination::{ContaminationIndex, EvaluationText, Overlap, Purpose, Tally};
pub use disk::read_items;
pub use likeness::{Voice, Wording};
pub use minhash::meeting_keys;

use crate::config::{Recipe, TRAIN};
use crate::manifest::Share;
use crate::processor::{Reject, random, random_fraction};
use disk::{ItemWriter, Sorter};
use mix::Mixture;
use spool::{Entry, Index};

/// Keep each use of the seed apart.
const FOR_SPLIT: u64 = 1;
const FOR_MIX: u64 = 2;
const FOR_SHUFFLE: u64 = 3;

pub const PICKS: &str = "picks";

/// A row to write. Picks sort into the order of the output.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Pick {
    split: u64,
    order: u64,
    pub unit: u64,
    pub offset: u64,
    pub bytes: u64,
    /// 1 for one pick of each record.
    pub counts_record: u64,
}

/// A run of picks that one task writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub split: String,
    pub picks: std::ops::Range<u64>,
    pub bytes: u64,
}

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

/// The names of the splits, `train` first, each with the top of its part of the range from 0 to 1.
fn splits(recipe: &Recipe) -> Vec<(String, f64)> {
    let others = || recipe.split.iter().filter(|(name, _)| *name != TRAIN);
    let mut top = 1.0 - others().map(|(_, share)| share).sum::<f64>();
    let mut splits = vec![(TRAIN.to_owned(), top)];
    for (name, share) in others() {
        top += share;
        splits.push((name.clone(), top));
    }
    splits
}

/// What some records have, by their first rows. It is asked about rows in rising order.
struct ByRow<I: Iterator>(Peekable<I>);

impl<T, I: Iterator<Item = io::Result<(u64, T)>>> ByRow<I> {
    fn take(&mut self, row: u64) -> io::Result<Option<T>> {
        while let Some(item) = self.0.next_if(|item| item.as_ref().map_or(true, |(at, _)| *at <= row)) {
            let (at, found) = item?;
            if at == row {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

pub struct Selector<'s> {
    pub recipe: &'s Recipe,
    pub evaluation: Option<&'s ContaminationIndex>,
    /// How many records the spools hold.
    pub records: u64,
    /// Where the picks are written.
    pub folder: &'s Path,
    pub report: &'s mut dyn FnMut(&Entry, Dropped) -> Result<()>,
}

impl Selector<'_> {
    /// Picks rows from the spools of the `units`. Slices hold about `slice_bytes` each.
    pub fn select(mut self, units: Vec<PathBuf>, slice_bytes: u64) -> Result<Selection> {
        let seed = self.recipe.seed;
        let (splits, survivors) = (splits(self.recipe), self.folder.join("survivors"));
        let split_of = |entry: &Entry| {
            let point = random_fraction(random(seed, FOR_SPLIT), entry.prompt);
            splits.iter().position(|(_, top)| point < *top).unwrap_or(splits.len() - 1) as u64
        };
        let mut mixture = self.recipe.mixes().then(|| Mixture::new(self.recipe));
        let mut file = ItemWriter::create(&survivors)?;
        self.each_survivor(Index::new(units), |entry| {
            if let Some(mixture) = mixture.as_mut().filter(|_| split_of(&entry) == 0) {
                mixture.count(&entry, lot(seed, &entry));
            }
            file.push(&entry)
        })?;
        file.finish()?;
        if let Some(mixture) = &mut mixture {
            mixture.decide(self.recipe)?;
        }
        let picks = self.pick(&survivors, split_of, mixture.as_mut())?;
        std::fs::remove_file(survivors)?;

        let (mut file, mut slices) = (ItemWriter::create(&self.folder.join(PICKS))?, Vec::<Slice>::new());
        for (number, pick) in (0..).zip(picks.sorted()?) {
            let pick = pick?;
            file.push(&pick)?;
            let split = &splits[pick.split as usize].0;
            match slices.last_mut().filter(|slice| slice.split == *split && slice.bytes < slice_bytes) {
                Some(slice) => (slice.picks.end, slice.bytes) = (number + 1, slice.bytes + pick.bytes),
                None => slices.push(Slice { split: split.clone(), picks: number..number + 1, bytes: pick.bytes }),
            }
        }
        file.finish()?;
        Ok(Selection { slices, mixture: mixture.map(Mixture::shares).unwrap_or_default() })
    }

    /// Visits the rows of records that are neither leaks nor copies. Each is numbered across all units, so that random
    /// choices do not depend on where those were cut.
    fn each_survivor(&mut self, mut index: Index, mut visit: impl FnMut(Entry) -> io::Result<()>) -> Result<()> {
        let (mut tally, evaluation, records) = (Tally::default(), self.evaluation, self.records);
        if let Some(evaluation) = evaluation {
            for record in index.overlaps() {
                tally.count(evaluation, &record?.1);
            }
        }
        let leak = |(row, found): (u64, Vec<Overlap>)| Some((row, tally.leak(evaluation?, &found, records)?));
        let gone = index.overlaps().filter_map_ok(leak).map_ok(|(row, _)| row);
        let copies = dedup::copies(self.recipe.dedup.as_ref(), &mut index, self.folder, gone)?;
        let mut originals = ByRow(copies.sorted()?.map_ok(|[row, original]| (row, original)).peekable());
        let (mut leaks, mut is_dropped) = (ByRow(index.overlaps().filter_map_ok(leak).peekable()), false);
        for (number, entry) in (0..).zip(index.entries()) {
            let entry = entry?;
            if entry.starts_record != 0 {
                let why = match originals.take(entry.row)? {
                    Some(original) => Some(Dropped::CopyOf(index.entry(original)?)),
                    None => leaks.take(entry.row)?.map(Dropped::Contaminated),
                };
                is_dropped = why.is_some();
                if let Some(why) = why {
                    (self.report)(&entry, why)?;
                }
            }
            if !is_dropped {
                visit(Entry { row: number, ..entry })?;
            }
        }
        Ok(())
    }

    fn pick(
        &mut self,
        survivors: &Path,
        split_of: impl Fn(&Entry) -> u64,
        mut mixture: Option<&mut Mixture>,
    ) -> Result<Sorter<Pick>> {
        let (mut picks, seed) = (Sorter::new(self.folder), self.recipe.seed);
        // The first row of the current record, until one of its rows is picked.
        let mut unpicked: Option<Entry> = None;
        for entry in read_items::<Entry>(survivors, 0)? {
            let entry = entry?;
            if entry.starts_record != 0
                && let Some(record) = unpicked.replace(entry)
            {
                (self.report)(&record, Dropped::NotInMixture)?;
            }
            let split = split_of(&entry);
            let epochs = match &mut mixture {
                Some(mixture) if split == 0 => mixture.copies(&entry, lot(seed, &entry)),
                _ => 1,
            };
            for epoch in 0..epochs {
                let order = if self.recipe.shuffle {
                    random(random(random(seed, FOR_SHUFFLE), epoch), entry.row)
                } else {
                    epoch
                };
                let Entry { unit, offset, bytes, .. } = entry;
                picks.push(Pick {
                    split,
                    order,
                    unit: unit.into(),
                    offset,
                    bytes,
                    counts_record: unpicked.take().is_some().into(),
                })?;
            }
        }
        if let Some(record) = unpicked {
            (self.report)(&record, Dropped::NotInMixture)?;
        }
        Ok(picks)
    }
}

fn lot(seed: u64, entry: &Entry) -> u64 {
    random(random(seed, FOR_MIX), entry.row)
}
