//! Files of fixed-size items, read in order or by number.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use bytemuck::Pod;

const HELD_BYTES: usize = 8 << 20;

pub struct ItemWriter(BufWriter<File>);

impl ItemWriter {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self(BufWriter::with_capacity(1 << 16, File::create(path)?)))
    }

    /// Writes into a file that is there, from the item numbered `first`.
    pub fn at<T>(path: &Path, first: u64) -> io::Result<Self> {
        let mut file = File::options().write(true).open(path)?;
        file.seek(SeekFrom::Start(first * size_of::<T>() as u64))?;
        Ok(Self(BufWriter::with_capacity(1 << 16, file)))
    }

    pub fn push(&mut self, item: &impl Pod) -> io::Result<()> {
        self.0.write_all(bytemuck::bytes_of(item))
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.flush()
    }
}

pub fn items<T: Pod>(source: impl Read) -> impl Iterator<Item = io::Result<T>> {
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
        Ok(Self { file: tempfile::tempfile_in(folder)?, held: vec![None; HELD_BYTES / size_of::<T>()], end: 0 })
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
    use itertools::Itertools;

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
}
