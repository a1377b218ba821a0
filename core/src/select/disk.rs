//! Files of fixed-size items, and sorting more of them than memory holds.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bytemuck::Pod;
use itertools::Itertools;
use rayon::slice::ParallelSliceMut;

const RUN_BYTES: usize = 64 << 20;

pub struct ItemWriter(BufWriter<File>);

impl ItemWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 16, File::create(path)?)))
    }

    pub fn push(&mut self, item: &impl Pod) -> io::Result<()> {
        self.0.write_all(bytemuck::bytes_of(item))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn items<T: Pod>(source: impl Read) -> impl Iterator<Item = io::Result<T>> {
    let mut source = BufReader::with_capacity(1 << 15, source);
    let mut next = move || {
        let mut item = T::zeroed();
        if source.fill_buf()?.is_empty() {
            Ok(None)
        } else {
            source.read_exact(bytemuck::bytes_of_mut(&mut item)).map(|()| Some(item))
        }
    };
    std::iter::from_fn(move || next().transpose())
}

/// A file's items, from the one numbered `first`.
pub fn read_items<T: Pod>(path: &Path, first: u64) -> io::Result<impl Iterator<Item = io::Result<T>> + use<T>> {
    let mut file = File::open(path)?;
    file.seek(SeekFrom::Start(first * size_of::<T>() as u64))?;
    Ok(items(file))
}

#[cfg(unix)]
pub fn read_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, into, offset)
}

#[cfg(not(unix))]
pub fn read_at(mut file: &File, offset: u64, into: &mut [u8]) -> io::Result<()> {
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(into)
}

/// Reads a shared file from its own position, so that any number of runs need one descriptor.
struct Cursor(Rc<File>, u64);

impl Read for Cursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).seek(SeekFrom::Start(self.1))?;
        (&*self.0).read(buffer).inspect(|count| self.1 += *count as u64)
    }
}

pub struct Sorter<T> {
    folder: PathBuf,
    run_length: usize,
    run: Vec<T>,
    /// The earlier runs, end to end, and their number.
    spilled: Option<(File, u64)>,
}

impl<T: Pod + Ord + Send> Sorter<T> {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), run_length: RUN_BYTES / size_of::<T>(), run: Vec::new(), spilled: None }
    }

    pub fn push(&mut self, item: T) -> io::Result<()> {
        if self.run.len() == self.run_length {
            let (mut file, runs) =
                self.spilled.take().map_or_else(|| tempfile::tempfile_in(&self.folder).map(|file| (file, 0)), Ok)?;
            self.run.par_sort_unstable();
            file.write_all(bytemuck::cast_slice(&self.run))?;
            self.run.clear();
            self.spilled = Some((file, runs + 1));
        }
        self.run.push(item);
        Ok(())
    }

    pub fn sorted(mut self) -> io::Result<impl Iterator<Item = io::Result<T>> + use<T>> {
        self.run.par_sort_unstable();
        let mut runs: Vec<Box<dyn Iterator<Item = io::Result<T>>>> = vec![Box::new(self.run.into_iter().map(Ok))];
        if let Some((file, count)) = self.spilled {
            let (file, bytes) = (Rc::new(file), (self.run_length * size_of::<T>()) as u64);
            runs.extend((0..count).map(|run| Box::new(items(Cursor(file.clone(), run * bytes).take(bytes))) as _));
        }
        // An error comes out first.
        Ok(runs.into_iter().kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()))
    }
}

/// Items by number, all zero at first. Those in use are held in memory, and the rest in a file.
pub struct DiskTable<T> {
    file: File,
    /// Item N is held in place N modulo the length.
    held: Vec<Option<(u64, T)>>,
    /// The file holds no item from this number on.
    end: u64,
}

impl<T: Pod> DiskTable<T> {
    pub fn new(folder: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(folder)?, held: vec![None; RUN_BYTES / 8 / size_of::<T>()], end: 0 })
    }

    pub fn get(&mut self, number: u64) -> io::Result<&mut T> {
        let place = number as usize % self.held.len();
        let position = |number: u64| number * size_of::<T>() as u64;
        if let Some((other, item)) = self.held[place].take_if(|(held, _)| *held != number) {
            self.file.seek(SeekFrom::Start(position(other)))?;
            self.file.write_all(bytemuck::bytes_of(&item))?;
            self.end = self.end.max(other + 1);
        }
        let mut item = T::zeroed();
        if self.held[place].is_none() && number < self.end {
            read_at(&self.file, position(number), bytemuck::bytes_of_mut(&mut item))?;
        }
        Ok(&mut self.held[place].get_or_insert((number, item)).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::random;

    #[test]
    fn a_table_keeps_what_does_not_fit_in_memory() {
        let folder = tempfile::tempdir().unwrap();
        let mut table = DiskTable::<u64> { held: vec![None; 7], ..DiskTable::new(folder.path()).unwrap() };
        let mut expected = [0; 100];
        for step in 0..2_000 {
            let number = random(1, step) % 100;
            *table.get(number).unwrap() += step;
            expected[number as usize] += step;
        }
        assert_eq!((0..100).map(|number| *table.get(number).unwrap()).collect_vec(), expected);
    }

    #[test]
    fn sorts_across_spilled_runs() {
        let folder = tempfile::tempdir().unwrap();
        for count in [0, 99, 100, 101, 20_000] {
            let numbers: Vec<u64> = (0..count).map(|index| random(count, index) % 5_000).collect();
            let mut sorter = Sorter { run_length: 100, ..Sorter::new(folder.path()) };
            numbers.iter().for_each(|number| sorter.push(*number).unwrap());
            let sorted: Vec<u64> = sorter.sorted().unwrap().try_collect().unwrap();
            assert_eq!(sorted, numbers.into_iter().sorted().collect_vec());
        }
    }
}
