//! What selecting comes to: the rows to write in their order, cut into slices for the tasks that write them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::disk::{ItemWriter, read_items};
use super::sorter::Sorter;

const PICKS: &str = "picks";

/// A row to write. Picks sort into the order of the output.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Pick {
    /// Among the rows of its split.
    pub(super) order: u64,
    pub unit: u32,
    pub input: u32,
    pub offset: u64,
    pub bytes: u64,
    /// 1 for one pick of each record.
    pub counts_record: u64,
}

/// A run of picks that one task writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub split: String,
    pub picks: Range<u64>,
    /// Roughly.
    pub bytes: u64,
}

impl Slice {
    /// `folder` is that of the task that has selected.
    pub fn read(&self, folder: &Path) -> io::Result<impl Iterator<Item = io::Result<Pick>> + Send + use<>> {
        Ok(read_items(&folder.join(PICKS), self.picks.start)?.take((self.picks.end - self.picks.start) as usize))
    }
}

/// So many picks, of so many bytes. Counted from the first pick, it is a place among them.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub picks: u64,
    pub bytes: u64,
}

impl Amount {
    pub fn add(&mut self, more: Self) {
        self.picks += more.picks;
        self.bytes += more.bytes;
    }
}

/// How large a slice is to be.
#[derive(Clone, Copy)]
pub struct SliceSize {
    pub bytes: u64,
    /// All but the last of a split have a multiple of this many rows.
    pub rows_together: u64,
}

/// Writes the picks in order. Each of the `splits` has an equal number of bins, which hold these `amounts`.
pub fn write(
    picks: &Sorter<Pick>,
    amounts: &[Amount],
    splits: &[&str],
    size: SliceSize,
    folder: &Path,
) -> io::Result<Vec<Slice>> {
    let (path, bins_each) = (folder.join(PICKS), amounts.len() / splits.len());
    File::create(&path)?;
    let mut starts = vec![Amount::default()];
    for (bin, amount) in amounts.iter().enumerate() {
        starts.push(starts[bin]);
        starts[bin + 1].add(*amount);
    }
    let write_bin = |bin: usize| {
        let (mut place, split_start) = (starts[bin], starts[bin - bin % bins_each]);
        let (mut file, mut cuts) = (ItemWriter::at::<Pick>(&path, place.picks)?, Vec::new());
        for pick in picks.sorted(bin) {
            let pick = pick?;
            file.push(&pick)?;
            place.add(Amount { picks: 1, bytes: pick.bytes });
            if (place.bytes - split_start.bytes) % size.bytes.max(1) < pick.bytes {
                cuts.push(place);
            }
        }
        file.finish().map(|()| cuts)
    };
    let cuts: Vec<Vec<Amount>> = (0..amounts.len()).into_par_iter().map(write_bin).collect::<io::Result<_>>()?;

    let mut slices = Vec::new();
    for (number, (split, cuts)) in splits.iter().zip(cuts.chunks(bins_each)).enumerate() {
        let (first, end) = (starts[number * bins_each], starts[(number + 1) * bins_each]);
        let mut start = first;
        for cut in cuts.iter().flatten().chain([&end]) {
            let rows = (cut.picks - first.picks).next_multiple_of(size.rows_together).min(end.picks - first.picks);
            if first.picks + rows > start.picks {
                let bytes = if first.picks + rows == end.picks { end.bytes } else { cut.bytes };
                slices.push(Slice {
                    split: split.to_string(),
                    picks: start.picks..first.picks + rows,
                    bytes: bytes - start.bytes,
                });
                start = Amount { picks: first.picks + rows, bytes };
            }
        }
    }
    Ok(slices)
}
