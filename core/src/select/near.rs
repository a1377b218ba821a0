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

use super::disk::{DiskTable, Sorter};
use super::spool::Index;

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

fn meetings(index: &Index, folder: &Path) -> io::Result<impl Iterator<Item = io::Result<Meeting>> + use<>> {
    let mut keys = Sorter::new(folder);
    for key in index.meeting_keys() {
        keys.push(key?)?;
    }
    let (mut meetings, mut buckets) = (Sorter::new(folder), 0);
    let (mut current, mut first_rows, mut crowd) = (0, Vec::new(), 0);
    for item in keys.sorted()? {
        let [key, row] = item?;
        if std::mem::replace(&mut current, key) != key {
            first_rows.clear();
            crowd = 0;
        }
        if crowd < FIRST as u64 {
            for earlier in &first_rows {
                meetings.push(Meeting { row, with: *earlier, crowd })?;
            }
            first_rows.push(row);
        } else {
            buckets += u64::from(crowd == FIRST as u64);
            for row in first_rows.drain(..).chain([row]) {
                meetings.push(Meeting { row, with: BUCKET | buckets, crowd })?;
            }
        }
        crowd += 1;
    }
    meetings.sorted()
}

/// What has been decided so far.
struct Finder<'f> {
    index: &'f mut Index,
    threshold: f64,
    buckets: DiskTable<Bucket>,
    /// A bit for each row, set if it is a copy or was gone before.
    dropped: DiskTable<[u64; 8]>,
    found: &'f mut Sorter<[u64; 2]>,
}

fn original_among(candidates: &[u64], row: u64, index: &mut Index, threshold: f64) -> io::Result<Option<u64>> {
    if candidates.is_empty() {
        return Ok(None);
    }
    let wording = index.wording(row)?;
    for candidate in candidates {
        if wording.is_copy_of(&*index.wording(*candidate)?, threshold) {
            return Ok(Some(*candidate));
        }
    }
    Ok(None)
}

/// Adds the first row of each copy and of its original to `found`. The rows that are `gone` take no part.
pub fn find_copies(
    index: &mut Index,
    folder: &Path,
    threshold: f64,
    gone: impl Iterator<Item = io::Result<u64>>,
    found: &mut Sorter<[u64; 2]>,
) -> io::Result<()> {
    let meetings = meetings(index, folder)?;
    let mut finder =
        Finder { index, threshold, buckets: DiskTable::new(folder)?, dropped: DiskTable::new(folder)?, found };
    for row in gone {
        finder.drop_row(row?)?;
    }
    let mut batch: Vec<Meeting> = Vec::new();
    for meeting in meetings {
        let meeting = meeting?;
        if batch.len() >= MEETINGS_AT_ONCE && batch[batch.len() - 1].row != meeting.row {
            finder.settle(&batch)?;
            batch.clear();
        }
        if !finder.is_dropped(meeting.row)? {
            batch.push(meeting);
        }
    }
    finder.settle(&batch)
}

impl Finder<'_> {
    fn bit(&mut self, row: u64) -> io::Result<(&mut u64, u64)> {
        let number = self.index.number_of(row)?;
        Ok((&mut self.dropped.get(number / 512)?[number as usize / 64 % 8], 1 << (number % 64)))
    }

    fn drop_row(&mut self, row: u64) -> io::Result<()> {
        self.bit(row).map(|(word, bit)| *word |= bit)
    }

    fn is_dropped(&mut self, row: u64) -> io::Result<bool> {
        self.bit(row).map(|(word, bit)| *word & bit != 0)
    }

    /// The kept records in `rows` that are likeliest to be the original. A meeting in a crowd says little.
    fn candidates(&mut self, meetings: &[Meeting], rows: Range<u64>) -> io::Result<Vec<u64>> {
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
        Ok(best.filter(|row| rows.contains(row)).take(MOST_COMPARED).collect())
    }

    /// Compares on all threads with what was kept before this batch, then on one with what is kept in it.
    fn settle(&mut self, batch: &[Meeting]) -> io::Result<()> {
        let Some(start) = batch.first().map(|meeting| meeting.row) else { return Ok(()) };
        let records: Vec<&[Meeting]> = batch.chunk_by(|a, b| a.row == b.row).collect();
        let earlier: Vec<Vec<u64>> =
            records.iter().map(|meetings| self.candidates(meetings, 0..start)).try_collect()?;
        let compare = |index: &mut Index, (meetings, earlier): (&&[Meeting], &Vec<u64>)| {
            original_among(earlier, meetings[0].row, index, self.threshold)
        };
        let pairs = records.par_iter().zip(&earlier).with_min_len(32);
        let originals: Vec<Option<u64>> =
            pairs.map_init(|| self.index.another(), compare).collect::<io::Result<_>>()?;
        for (meetings, mut original) in records.into_iter().zip(originals) {
            let row = meetings[0].row;
            if original.is_none() {
                let recent = self.candidates(meetings, start..row)?;
                original = original_among(&recent, row, self.index, self.threshold)?;
            }
            if let Some(original) = original {
                self.drop_row(row)?;
                self.found.push([row, original])?;
                continue;
            }
            for meeting in meetings.iter().filter(|meeting| meeting.with & BUCKET != 0) {
                self.buckets.get(meeting.with & !BUCKET)?.add(row);
            }
        }
        Ok(())
    }
}
