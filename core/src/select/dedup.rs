//! Finds copies by sorting, so the earliest wins whatever the threads did.

use std::io;
use std::path::Path;

use itertools::Itertools;

use super::disk::Sorter;
use super::spool::Index;
use super::{ByRow, near};
use crate::config::Dedup;

/// The first row of each copy and of its original, in the order of the copies. The rows that are `gone`,
/// in rising order, take no part.
pub fn copies(
    method: Option<&Dedup>,
    index: &mut Index,
    folder: &Path,
    gone: impl Iterator<Item = io::Result<u64>>,
) -> io::Result<Sorter<[u64; 2]>> {
    let mut found = Sorter::new(folder);
    match method {
        Some(Dedup::Exact(_)) => exact(index, folder, gone, &mut found)?,
        Some(Dedup::Near(keys)) => near::find_copies(index, folder, keys.threshold, gone, &mut found)?,
        None => {}
    }
    Ok(found)
}

fn exact(
    index: &Index,
    folder: &Path,
    gone: impl Iterator<Item = io::Result<u64>>,
    found: &mut Sorter<[u64; 2]>,
) -> io::Result<()> {
    let (mut keys, mut gone) = (Sorter::new(folder), ByRow(gone.map_ok(|row| (row, ())).peekable()));
    for entry in index.entries() {
        let entry = entry?;
        if entry.starts_record != 0 && gone.take(entry.row)?.is_none() {
            keys.push([entry.content[0], entry.content[1], entry.row])?;
        }
    }
    let mut first: Option<[u64; 3]> = None;
    for key in keys.sorted()? {
        let key = key?;
        match first.filter(|first| first[..2] == key[..2]) {
            Some(first) => found.push([key[2], first[2]])?,
            None => first = Some(key),
        }
    }
    Ok(())
}
