//! Finds near copies. Records are taken in order, and each is compared only with earlier ones that are kept.
//!
//! ```text
//! (key, row) --sort--> buckets of two or more --sort by row--> each record with its buckets
//!                                                              a table on disk: the kept records of each bucket
//! ```

use std::cmp::Reverse;
use std::io;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rayon::prelude::*;

use super::disk::{DiskTable, Sorter};
use super::spool::Index;

/// With so few comparisons for each record, time stays linear however many are alike.
const MOST_COMPARED: usize = 6;
const REMEMBERED: usize = 7;
const RECORDS_AT_ONCE: usize = 2_048;

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Membership {
    row: u64,
    bucket: u64,
}

/// A bucket's first kept records and its latest.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Bucket {
    kept: u64,
    rows: [u64; REMEMBERED],
}

impl Bucket {
    fn add(&mut self, row: u64) {
        const FIRST: usize = 3;
        let kept = self.kept as usize;
        self.rows[if kept < FIRST { kept } else { FIRST + (kept - FIRST) % (REMEMBERED - FIRST) }] = row;
        self.kept += 1;
    }
}

/// A record that shares a key with some other.
struct Member {
    row: u64,
    buckets: Vec<u64>,
}

fn memberships(index: &Index, folder: &Path) -> io::Result<impl Iterator<Item = io::Result<Membership>> + use<>> {
    let mut keys = Sorter::new(folder);
    for key in index.meeting_keys() {
        keys.push(key?)?;
    }
    let (mut memberships, mut bucket) = (Sorter::new(folder), 0);
    let (mut before, mut is_first) = (None, true);
    for item in keys.sorted()? {
        let [key, row] = item?;
        match before.replace([key, row]) {
            Some([key_before, row_before]) if key_before == key => {
                if std::mem::take(&mut is_first) {
                    bucket += 1;
                    memberships.push(Membership { row: row_before, bucket })?;
                }
                memberships.push(Membership { row, bucket })?;
            }
            _ => is_first = true,
        }
    }
    memberships.sorted()
}

/// The kept records that are likeliest to be the original. A meeting in a crowded bucket says little.
fn candidates(member: &Member, table: &mut DiskTable<Bucket>) -> io::Result<Vec<u64>> {
    let mut scores: Vec<(u64, u64)> = Vec::new();
    for bucket in &member.buckets {
        let bucket = table.get(*bucket)?;
        scores.extend(bucket.rows.iter().take(bucket.kept as usize).map(|row| (*row, (1 << 32) / bucket.kept)));
    }
    scores.sort_unstable();
    let summed = scores
        .chunk_by(|a, b| a.0 == b.0)
        .map(|own| (Reverse(own.iter().map(|(_, score)| score).sum::<u64>()), own[0].0));
    Ok(summed.sorted_unstable().take(MOST_COMPARED).map(|(_, row)| row).collect())
}

fn original_among(candidates: &[u64], row: u64, index: &mut Index, threshold: f64) -> io::Result<Option<u64>> {
    if candidates.is_empty() {
        return Ok(None);
    }
    let wording = index.wording(row)?;
    for candidate in candidates {
        if wording.is_copy_of(&index.wording(*candidate)?, threshold) {
            return Ok(Some(*candidate));
        }
    }
    Ok(None)
}

/// Adds the first row of each copy and of its original to `found`. `is_gone` is asked about rows in rising order.
pub fn find_copies(
    index: &mut Index,
    folder: &Path,
    threshold: f64,
    mut is_gone: impl FnMut(u64) -> io::Result<bool>,
    found: &mut Sorter<[u64; 2]>,
) -> io::Result<()> {
    let mut table = DiskTable::new(folder)?;
    let mut members: Vec<Member> = Vec::new();
    for membership in memberships(index, folder)? {
        let Membership { row, bucket } = membership?;
        match members.last_mut() {
            Some(last) if last.row == row => last.buckets.push(bucket),
            _ if is_gone(row)? => {}
            _ => {
                if members.len() == RECORDS_AT_ONCE {
                    settle(&std::mem::take(&mut members), &mut table, index, threshold, found)?;
                }
                members.push(Member { row, buckets: vec![bucket] });
            }
        }
    }
    settle(&members, &mut table, index, threshold, found)
}

/// Compares on all threads with what was kept before these records, then on one with what is kept among them.
fn settle(
    members: &[Member],
    table: &mut DiskTable<Bucket>,
    index: &mut Index,
    threshold: f64,
    found: &mut Sorter<[u64; 2]>,
) -> io::Result<()> {
    let earlier: Vec<Vec<u64>> = members.iter().map(|member| candidates(member, table)).try_collect()?;
    let compare = |index: &mut Index, (member, earlier): (&Member, &Vec<u64>)| {
        original_among(earlier, member.row, index, threshold)
    };
    let originals: Vec<Option<u64>> = members
        .par_iter()
        .zip(&earlier)
        .with_min_len(16)
        .map_init(|| index.another(), compare)
        .collect::<io::Result<_>>()?;
    for (member, mut original) in members.iter().zip(originals) {
        if original.is_none() {
            let mut recent = candidates(member, table)?;
            recent.retain(|row| *row >= members[0].row);
            original = original_among(&recent, member.row, index, threshold)?;
        }
        match original {
            Some(original) => found.push([member.row, original])?,
            None => {
                for bucket in &member.buckets {
                    table.get(*bucket)?.add(member.row);
                }
            }
        }
    }
    Ok(())
}
