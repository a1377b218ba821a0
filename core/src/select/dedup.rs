//! Finds copies by sorting, so the earliest wins whatever the threads did.

use std::io;
use std::path::Path;

use super::disk::Sorter;
use super::near;
use super::spool::Index;
use crate::config::Dedup;

/// The first row of each copy and of its original, in the order of the copies. Rows for which `is_gone` holds take no part;
/// it is asked about rows in rising order.
pub fn copies(
    method: Option<&Dedup>,
    index: &mut Index,
    folder: &Path,
    is_gone: impl FnMut(u64) -> io::Result<bool>,
) -> io::Result<Sorter<[u64; 2]>> {
    let mut found = Sorter::new(folder);
    match method {
        Some(Dedup::Exact(_)) => exact(index, folder, is_gone, &mut found)?,
        Some(Dedup::Near(keys)) => near::find_copies(index, folder, keys.threshold, is_gone, &mut found)?,
        None => {}
    }
    Ok(found)
}

fn exact(
    index: &Index,
    folder: &Path,
    mut is_gone: impl FnMut(u64) -> io::Result<bool>,
    found: &mut Sorter<[u64; 2]>,
) -> io::Result<()> {
    let mut keys = Sorter::new(folder);
    for entry in index.entries() {
        let entry = entry?;
        if entry.starts_record != 0 && !is_gone(entry.row)? {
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
