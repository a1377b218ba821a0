//! Finds exact copies by sorting, so the earliest wins whatever the threads did.

use std::io;
use std::iter::Peekable;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rayon::prelude::*;

use super::sorter::{Sorter, bin_of};
use super::spools::Spools;

/// A record is known by its first row.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Duplicate {
    pub row: u64,
    pub original: u64,
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Content {
    hash: [u64; 2],
    row: u64,
}

/// What some records have, by their first rows. It is asked about rows in rising order.
pub struct ByRow<I: Iterator>(pub Peekable<I>);

impl<T, I: Iterator<Item = io::Result<(u64, T)>>> ByRow<I> {
    pub fn take(&mut self, row: u64) -> io::Result<Option<T>> {
        while let Some(item) = self.0.next_if(|item| item.as_ref().map_or(true, |(at, _)| *at <= row)) {
            let (at, found) = item?;
            if at == row {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// Puts each copy in the bin of its stretch. The records of a stretch that are `gone`, in rising order, take no part.
pub fn find_copies<Gone: Iterator<Item = io::Result<u64>>>(
    spools: &Spools,
    folder: &Path,
    gone: impl Fn(usize) -> Gone + Sync,
    found: &Sorter<Duplicate>,
) -> io::Result<()> {
    let bins = spools.stretches.len();
    let contents = Sorter::new(folder, bins)?;
    (0..bins).into_par_iter().try_for_each(|stretch| {
        contents.fill(|put| {
            let mut gone = ByRow(gone(stretch).map_ok(|row| (row, ())).peekable());
            for entry in spools.entries(spools.stretches[stretch].clone()) {
                let entry = entry?;
                if entry.starts_record != 0 && gone.take(entry.row)?.is_none() {
                    put(bin_of(entry.content[0], bins), Content { hash: entry.content, row: entry.row })?;
                }
            }
            io::Result::Ok(())
        })
    })?;
    (0..bins).into_par_iter().try_for_each(|bin| {
        found.fill(|put| {
            let mut first: Option<Content> = None;
            for content in contents.sorted(bin) {
                let content = content?;
                match first.filter(|first| first.hash == content.hash) {
                    Some(first) => {
                        put(spools.stretch_of(content.row), Duplicate { row: content.row, original: first.row })?
                    }
                    None => first = Some(content),
                }
            }
            Ok(())
        })
    })
}
