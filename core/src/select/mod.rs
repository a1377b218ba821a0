//! Decides, over a whole corpus, which rows are written where and in what order. It reads only small fixed-size
//! entries, and sorts them on disk, so the corpus may be larger than memory.

mod decontaminate;
mod dedup;
mod disk;
mod minhash;
mod mix;
pub mod spool;

use std::path::{Path, PathBuf};

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

pub use decontaminate::ContaminationIndex;
pub use disk::read_items;
pub use minhash::{Signature, signature};

use crate::config::{Recipe, TRAIN};
use crate::manifest::Share;
use crate::processor::{random, random_fraction};
use disk::{ItemWriter, Sorter};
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

/// Writes the picks into `folder`, from the spools of the `units`. Slices hold about `slice_bytes` each.
pub fn select(
    recipe: &Recipe,
    units: Vec<PathBuf>,
    folder: &Path,
    slice_bytes: u64,
    mut report: impl FnMut(&Entry, Dropped) -> Result<()>,
) -> Result<Selection> {
    let mut index = Index::new(units);
    let splits = splits(recipe);
    let split_of = |entry: &Entry| {
        let point = random_fraction(random(recipe.seed, FOR_SPLIT), entry.prompt);
        splits.iter().position(|(_, top)| point < *top).unwrap_or(splits.len() - 1) as u64
    };
    let lot = |row: u64| random(random(recipe.seed, FOR_MIX), row);

    let survivors = folder.join("survivors");
    let mut kept = ItemWriter::create(&survivors)?;
    let mut mixture = recipe.mixes().then(|| mix::Mixture::new(recipe));
    let mut copies = dedup::copies(recipe.dedup, &mut index, folder)?.peekable();
    let mut is_copy = false;
    for entry in index.entries() {
        let entry = entry?;
        if entry.starts_record != 0 {
            let original =
                copies.next_if(|copy| copy.as_ref().map_or(true, |[row, _]| *row == entry.row)).transpose()?;
            is_copy = original.is_some();
            original.map(|[_, original]| report(&entry, Dropped::CopyOf(index.entry(original)?))).transpose()?;
        }
        if !is_copy {
            kept.push(&entry)?;
            mixture
                .iter_mut()
                .filter(|_| split_of(&entry) == 0)
                .for_each(|mixture| mixture.count(&entry, lot(entry.row)));
        }
    }
    kept.finish()?;
    mixture.as_mut().map(|mixture| mixture.decide(recipe)).transpose()?;

    let mut picks = Sorter::new(folder);
    // The first row of the current record, until one of its rows is picked.
    let mut unpicked: Option<Entry> = None;
    for entry in read_items::<Entry>(&survivors, 0)? {
        let entry = entry?;
        if entry.starts_record != 0 {
            unpicked.replace(entry).map(|record| report(&record, Dropped::NotInMixture)).transpose()?;
        }
        let split = split_of(&entry);
        for epoch in
            0..mixture.as_mut().filter(|_| split == 0).map_or(1, |mixture| mixture.copies(&entry, lot(entry.row)))
        {
            let order =
                if recipe.shuffle { random(random(random(recipe.seed, FOR_SHUFFLE), epoch), entry.row) } else { epoch };
            picks.push(Pick {
                split,
                order,
                unit: entry.unit.into(),
                offset: entry.offset,
                bytes: entry.bytes,
                counts_record: unpicked.take().is_some().into(),
            })?;
        }
    }
    unpicked.map(|record| report(&record, Dropped::NotInMixture)).transpose()?;
    std::fs::remove_file(survivors)?;

    let (mut file, mut slices) = (ItemWriter::create(&folder.join(PICKS))?, Vec::<Slice>::new());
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
    Ok(Selection { slices, mixture: mixture.map(mix::Mixture::shares).unwrap_or_default() })
}
