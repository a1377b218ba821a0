//! Finds near copies. Records are taken in order, and each is compared only with earlier ones that are kept.
//!
//! ```text
//! (key, row) --sort--> records that share a key --sort by row--> each record with its meetings
//! ```
//!
//! The few records of most keys meet each other. Those of a crowded key share a bucket, which remembers some that are kept.

use std::cmp::Reverse;
use std::io;
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rayon::prelude::*;

use super::dedup::Duplicate;
use super::disk::DiskTable;
use super::sorter::{Sorter, bin_of};
use super::spool::MeetingKey;
use super::spools::{SpoolReader, Spools};

/// With so few comparisons for each record, time stays linear however many are alike.
const MOST_COMPARED: usize = 6;
/// How many records of one key meet without a bucket.
const FIRST: usize = 4;
const REMEMBERED: usize = 7;
const MEETINGS_AT_ONCE: usize = 1 << 15;

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Meeting {
    row: u64,
    /// An earlier row or, with [`BUCKET`] set, a bucket's number.
    with: u64,
    /// How many earlier records have the key.
    crowd: u64,
}

const BUCKET: u64 = 1 << 63;

/// The first three kept records of a crowded key, and its latest four.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bucket {
    kept: u64,
    rows: [u64; REMEMBERED],
}

impl Bucket {
    fn add(&mut self, row: u64) {
        let kept = self.kept as usize;
        self.rows[if kept < 3 { kept } else { 3 + (kept - 3) % (REMEMBERED - 3) }] = row;
        self.kept += 1;
    }
}

/// In a bin for each stretch.
fn meetings(spools: &Spools, folder: &Path) -> io::Result<Sorter<Meeting>> {
    let bins = spools.stretches.len();
    let (keys, meetings) = (Sorter::new(folder, bins)?, Sorter::new(folder, bins)?);
    (0..bins).into_par_iter().try_for_each(|stretch| {
        keys.fill(|put| spools.each_meeting_key(stretch, |key| put(bin_of(key.key, bins), key)))
    })?;
    (0..bins).into_par_iter().try_for_each(|bin| {
        let bucket_numbers = (bin as u64..).step_by(bins);
        meetings.fill(|put| {
            arrange(keys.sorted(bin), bucket_numbers, |meeting| put(spools.stretch_of(meeting.row), meeting))
        })
    })?;
    Ok(meetings)
}

/// Lets the records of each key meet.
fn arrange(
    keys: impl Iterator<Item = io::Result<MeetingKey>>,
    mut bucket_numbers: impl Iterator<Item = u64>,
    mut meet: impl FnMut(Meeting) -> io::Result<()>,
) -> io::Result<()> {
    let (mut current, mut first_rows) = (0, Vec::new());
    let (mut crowd, mut bucket) = (0, 0);
    for item in keys {
        let MeetingKey { key, row } = item?;
        if std::mem::replace(&mut current, key) != key {
            first_rows.clear();
            crowd = 0;
        }
        if crowd < FIRST as u64 {
            for earlier in &first_rows {
                meet(Meeting { row, with: *earlier, crowd })?;
            }
            first_rows.push(row);
        } else {
            if crowd == FIRST as u64 {
                bucket = bucket_numbers.next().unwrap_or_default();
            }
            for row in first_rows.drain(..).chain([row]) {
                meet(Meeting { row, with: BUCKET | bucket, crowd })?;
            }
        }
        crowd += 1;
    }
    Ok(())
}

/// What has been decided so far.
struct Finder<'f> {
    spools: &'f Spools,
    threshold: f64,
    buckets: DiskTable<Bucket>,
    /// A bit for each row, set if it is a copy or was gone before.
    dropped: DiskTable<[u64; 8]>,
    found: &'f mut dyn FnMut(usize, Duplicate) -> io::Result<()>,
}

/// What comparing one record with its candidates has shown, so that no pair is compared twice.
#[derive(Default)]
struct Compared {
    unlike: Vec<u64>,
    like: Option<u64>,
}

impl Compared {
    fn original_among(
        &mut self,
        candidates: &[u64],
        row: u64,
        reader: &mut SpoolReader,
        threshold: f64,
    ) -> io::Result<Option<u64>> {
        let mut own_wording = None;
        for &candidate in candidates {
            if self.like == Some(candidate) {
                return Ok(self.like);
            }
            if self.unlike.contains(&candidate) {
                continue;
            }
            let wording = match &own_wording {
                Some(wording) => wording,
                None => own_wording.insert(reader.wording(row)?),
            };
            if wording.is_copy_of(&*reader.wording(candidate)?, threshold) {
                self.like = Some(candidate);
                return Ok(self.like);
            }
            self.unlike.push(candidate);
        }
        Ok(None)
    }
}

/// Puts each copy in the bin of its stretch. The records that are `gone` take no part.
pub fn find_copies(
    spools: &Spools,
    folder: &Path,
    threshold: f64,
    gone: impl Iterator<Item = io::Result<u64>>,
    found: &Sorter<Duplicate>,
) -> io::Result<()> {
    let meetings = meetings(spools, folder)?;
    let (buckets, dropped) = (DiskTable::new(folder)?, DiskTable::new(folder)?);
    let in_order = (0..spools.stretches.len()).flat_map(|stretch| meetings.sorted(stretch));
    found.fill(|found| Finder { spools, threshold, buckets, dropped, found }.run(gone, in_order))
}

impl Finder<'_> {
    fn run(
        mut self,
        gone: impl Iterator<Item = io::Result<u64>>,
        meetings: impl Iterator<Item = io::Result<Meeting>>,
    ) -> io::Result<()> {
        for row in gone {
            self.drop_row(row?)?;
        }
        let mut batch: Vec<Meeting> = Vec::new();
        for meeting in meetings {
            let meeting = meeting?;
            if batch.len() >= MEETINGS_AT_ONCE && batch[batch.len() - 1].row != meeting.row {
                self.settle(&batch)?;
                batch.clear();
            }
            if !self.is_dropped(meeting.row)? {
                batch.push(meeting);
            }
        }
        self.settle(&batch)
    }

    fn bit(&mut self, row: u64) -> io::Result<(&mut u64, u64)> {
        Ok((&mut self.dropped.get(row / 512)?[row as usize / 64 % 8], 1 << (row % 64)))
    }

    fn drop_row(&mut self, row: u64) -> io::Result<()> {
        self.bit(row).map(|(word, bit)| *word |= bit)
    }

    fn is_dropped(&mut self, row: u64) -> io::Result<bool> {
        self.bit(row).map(|(word, bit)| *word & bit != 0)
    }

    /// The kept records that it meets, the likeliest to be the original first. A meeting in a crowd says little.
    fn candidates(&mut self, meetings: &[Meeting]) -> io::Result<Vec<u64>> {
        let mut scores: Vec<(u64, u64)> = Vec::new();
        for Meeting { with, crowd, .. } in meetings {
            let score = (1 << 32) / crowd;
            if with & BUCKET != 0 {
                let bucket = self.buckets.get(with & !BUCKET)?;
                scores.extend(bucket.rows.iter().take(bucket.kept as usize).map(|row| (*row, score)));
            } else if !self.is_dropped(*with)? {
                scores.push((*with, score));
            }
        }
        scores.sort_unstable();
        let sum = |own: &[(u64, u64)]| (Reverse(own.iter().map(|(_, score)| score).sum::<u64>()), own[0].0);
        let best = scores.chunk_by(|a, b| a.0 == b.0).map(sum).sorted_unstable().map(|(_, row)| row);
        Ok(best.collect())
    }

    /// Compares on all threads with what was kept before this batch, and ahead of time with what may be kept in it. One
    /// thread then decides in order, and compares only the pairs that could not be foreseen.
    fn settle(&mut self, batch: &[Meeting]) -> io::Result<()> {
        let Some(start) = batch.first().map(|meeting| meeting.row) else { return Ok(()) };
        let (spools, threshold) = (self.spools, self.threshold);
        let likeliest = |candidates: &[u64], rows: Range<u64>| -> Vec<u64> {
            candidates.iter().copied().filter(|row| rows.contains(row)).take(MOST_COMPARED).collect()
        };
        let records: Vec<&[Meeting]> = batch.chunk_by(|a, b| a.row == b.row).collect();
        let foreseen: Vec<Vec<u64>> = records.iter().map(|meetings| self.candidates(meetings)).try_collect()?;
        let compare = |reader: &mut SpoolReader, (meetings, candidates): (&&[Meeting], &Vec<u64>)| {
            let (row, mut compared) = (meetings[0].row, Compared::default());
            if row >= spools.saved_rows()
                && compared.original_among(&likeliest(candidates, 0..start), row, reader, threshold)?.is_none()
            {
                compared.original_among(&likeliest(candidates, start..row), row, reader, threshold)?;
            }
            Ok(compared)
        };
        let pairs = records.par_iter().zip(&foreseen).with_min_len(32);
        let comparisons: Vec<Compared> = pairs.map_init(|| spools.reader(), compare).collect::<io::Result<_>>()?;
        let mut reader = spools.reader();
        for (meetings, mut compared) in records.into_iter().zip(comparisons) {
            let row = meetings[0].row;
            let mut original = compared.like.filter(|like| *like < start);
            // What an earlier run has written stays, whatever it is like.
            if original.is_none() && row >= spools.saved_rows() {
                let recent = likeliest(&self.candidates(meetings)?, start..row);
                original = compared.original_among(&recent, row, &mut reader, threshold)?;
            }
            if let Some(original) = original {
                self.drop_row(row)?;
                (self.found)(spools.stretch_of(row), Duplicate { row, original })?;
                continue;
            }
            for meeting in meetings.iter().filter(|meeting| meeting.with & BUCKET != 0) {
                self.buckets.get(meeting.with & !BUCKET)?.add(row);
            }
        }
        Ok(())
    }
}
