//! Sorts more items than memory holds, on many threads.
//!
//! Any thread puts items into bins, and each bin is then read in order by one thread. Where the bins are ranges of the
//! key, the bins end to end are sorted too.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Mutex;

use bytemuck::Pod;
use itertools::Itertools;

use super::disk::items;
use crate::threads::locked;

/// For all bins together.
const HELD_BYTES: usize = 48 << 20;
/// A thread takes a bin's lock once for this many items.
const FED_AT_ONCE: usize = 64;

/// Which of `bins` equal ranges a hash lies in.
pub fn bin_of(hash: u64, bins: usize) -> usize {
    ((u128::from(hash) * bins as u128) >> 64) as usize
}

struct Bin<T> {
    held: Vec<T>,
    spilled: Vec<SpilledRun>,
}

struct SpilledRun {
    offset: u64,
    bytes: u64,
}

pub struct Sorter<T> {
    bins: Vec<Mutex<Bin<T>>>,
    run_length: usize,
    /// The sorted runs of all bins, so that any number of them need one descriptor.
    file: Mutex<File>,
}

impl<T: Pod + Ord> Sorter<T> {
    pub fn new(folder: &Path, bins: usize) -> io::Result<Self> {
        Ok(Self {
            bins: (0..bins).map(|_| Mutex::new(Bin { held: Vec::new(), spilled: Vec::new() })).collect(),
            run_length: HELD_BYTES / size_of::<T>() / bins,
            file: Mutex::new(tempfile::tempfile_in(folder)?),
        })
    }

    /// Calls `feed` with a function that takes a bin and an item.
    pub fn fill<R, E: From<io::Error>>(
        &self,
        feed: impl FnOnce(&mut dyn FnMut(usize, T) -> io::Result<()>) -> Result<R, E>,
    ) -> Result<R, E> {
        let mut waiting = vec![Vec::new(); self.bins.len()];
        let result = feed(&mut |bin, item| {
            waiting[bin].push(item);
            if waiting[bin].len() == FED_AT_ONCE { self.append(bin, &mut waiting[bin]) } else { Ok(()) }
        })?;
        for (bin, items) in waiting.iter_mut().enumerate() {
            self.append(bin, items)?;
        }
        Ok(result)
    }

    fn append(&self, number: usize, items: &mut Vec<T>) -> io::Result<()> {
        let mut bin = locked(&self.bins[number]);
        bin.held.append(items);
        if bin.held.len() < self.run_length {
            return Ok(());
        }
        let mut run = std::mem::take(&mut bin.held);
        drop(bin);
        run.sort_unstable();
        let (bytes, mut file): (&[u8], _) = (bytemuck::cast_slice(&run), locked(&self.file));
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes)?;
        drop(file);
        locked(&self.bins[number]).spilled.push(SpilledRun { offset, bytes: bytes.len() as u64 });
        Ok(())
    }

    /// Takes the items out of a bin.
    pub fn sorted(&self, bin: usize) -> impl Iterator<Item = io::Result<T>> {
        let mut bin = locked(&self.bins[bin]);
        let mut held = std::mem::take(&mut bin.held);
        held.sort_unstable();
        let mut runs: Vec<Box<dyn Iterator<Item = io::Result<T>>>> = vec![Box::new(held.into_iter().map(Ok))];
        for SpilledRun { offset, bytes } in bin.spilled.drain(..) {
            runs.push(Box::new(items(RunReader { file: &self.file, offset }.take(bytes))));
        }
        // An error comes out first.
        runs.into_iter().kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok())
    }
}

struct RunReader<'f> {
    file: &'f Mutex<File>,
    offset: u64,
}

impl Read for RunReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = locked(self.file);
        file.seek(SeekFrom::Start(self.offset))?;
        let count = file.read(buffer)?;
        self.offset += count as u64;
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use rayon::prelude::*;

    use super::*;
    use crate::processor::random;

    #[test]
    fn sorts_across_threads_bins_and_spilled_runs() {
        let folder = tempfile::tempdir().unwrap();
        for count in [0, 99, 300, 20_000] {
            let numbers: Vec<u64> = (0..count).map(|index| random(count, index % 5_000)).collect();
            let sorter = Sorter { run_length: 100, ..Sorter::new(folder.path(), 3).unwrap() };
            numbers.par_chunks(700).for_each(|some| {
                sorter.fill(|put| some.iter().try_for_each(|number| put(bin_of(*number, 3), *number))).unwrap();
            });
            let sorted: Vec<u64> = (0..3).flat_map(|bin| sorter.sorted(bin)).try_collect().unwrap();
            assert_eq!(sorted, numbers.into_iter().sorted().collect_vec());
        }
    }
}
