//! Finds copies by sorting, so the earliest wins whatever the threads did.

use std::io;
use std::path::Path;

use itertools::Itertools;

use super::Signature;
use super::disk::Sorter;
use super::spool::Index;
use crate::config::Dedup;

/// How many unlike records of one band a later one is compared with.
const MOST_COMPARED: usize = 64;

/// The first row of each copy and of its original, in the order of the copies.
pub fn copies(
    method: Option<Dedup>,
    index: &mut Index,
    folder: &Path,
) -> io::Result<impl Iterator<Item = io::Result<[u64; 2]>> + use<>> {
    let mut found = Sorter::new(folder);
    match method {
        Some(Dedup::Exact {}) => exact(index, folder, &mut found)?,
        Some(Dedup::Near(near)) => similar(index, folder, near.threshold, &mut found)?,
        None => {}
    }
    Ok(found.sorted()?.dedup_by(|a, b| matches!((a, b), (Ok([a, _]), Ok([b, _])) if a == b)))
}

fn exact(index: &Index, folder: &Path, found: &mut Sorter<[u64; 2]>) -> io::Result<()> {
    let mut keys = Sorter::new(folder);
    for entry in index.entries().filter_ok(|entry| entry.starts_record != 0) {
        entry.and_then(|entry| keys.push([entry.content[0], entry.content[1], entry.row]))?;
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

/// Records that share a band are candidates, and their whole signatures decide.
fn similar(index: &mut Index, folder: &Path, threshold: f64, found: &mut Sorter<[u64; 2]>) -> io::Result<()> {
    let (mut keys, band_length) = (Sorter::new(folder), Signature::band_length(threshold));
    for (entry, signature) in index.entries().zip(index.signatures()) {
        let (entry, signature) = (entry?, signature?);
        signature
            .bands(band_length)
            .filter(|_| entry.starts_record != 0)
            .try_for_each(|band| keys.push([band, entry.row]))?;
    }
    let (mut first, mut unlike) = (None::<[u64; 2]>, Vec::<(u64, Signature)>::new());
    for key in keys.sorted()? {
        let [band, row] = key?;
        let Some([_, first_row]) = first.filter(|first| first[0] == band) else {
            first = Some([band, row]);
            unlike.clear();
            continue;
        };
        if unlike.is_empty() {
            unlike.push((first_row, index.signature(first_row)?));
        }
        let signature = index.signature(row)?;
        match unlike.iter().find(|(_, earlier)| earlier.similarity(&signature) >= threshold) {
            Some((original, _)) => found.push([row, *original])?,
            None if unlike.len() < MOST_COMPARED => unlike.push((row, signature)),
            // A crowded band still compares neighbours.
            None => unlike[MOST_COMPARED - 1] = (row, signature),
        }
    }
    Ok(())
}
