//! A file for readers that jump about. What they read of an object is fetched once, into a sparse file on disk.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::bucket::Pace;
use super::folders::scratch_file;
use super::stored_file::StoredFile;
use crate::threads::locked;

const BLOCK: u64 = 256 << 10;

struct Shared {
    file: File,
    bytes: u64,
    /// The object that `file` is a copy of, and the blocks that it has so far.
    original: Option<(StoredFile, Mutex<HashSet<u64>>)>,
}

/// As a reader, each clone has a place of its own.
#[derive(Clone)]
pub struct Mirror {
    shared: Arc<Shared>,
    place: u64,
}

impl Mirror {
    pub fn new(file: StoredFile) -> io::Result<Self> {
        if file.version.is_none() {
            return Self::of_file(File::open(file.path)?);
        }
        let (copy, bytes) = (scratch_file(&file.path)?, file.bytes()?);
        Ok(Self { shared: Shared { file: copy, bytes, original: Some((file, Mutex::default())) }.into(), place: 0 })
    }

    pub fn of_file(file: File) -> io::Result<Self> {
        Ok(Self { shared: Shared { bytes: file.metadata()?.len(), file, original: None }.into(), place: 0 })
    }

    pub fn size(&self) -> u64 {
        self.shared.bytes
    }

    pub fn at(&self, place: u64) -> Self {
        Self { shared: self.shared.clone(), place }
    }

    /// Fetches a range in large requests, where small reads would each make one.
    pub fn fetch(&self, range: Range<u64>) -> io::Result<()> {
        let Some((original, blocks)) = &self.shared.original else { return Ok(()) };
        let mut blocks = locked(blocks);
        let wanted = range.start / BLOCK..range.end.min(self.size()).div_ceil(BLOCK);
        let missing: Vec<u64> = wanted.filter(|block| !blocks.contains(block)).collect();
        for run in missing.chunk_by(|a, b| a + 1 == *b) {
            let start = run[0] * BLOCK;
            let mut file = io::BufWriter::with_capacity(BLOCK as usize, &self.shared.file);
            file.seek(SeekFrom::Start(start))?;
            io::copy(&mut original.open(start..start + run.len() as u64 * BLOCK, Pace::Full)?, &mut file)?;
            file.flush()?;
            blocks.extend(run);
        }
        Ok(())
    }

    pub fn read_exact_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.at(offset).read_exact(into)
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, into, offset)
}

#[cfg(windows)]
fn read_at(file: &File, offset: u64, into: &mut [u8]) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, into, offset)
}

impl Read for Mirror {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fetch(self.place..self.place.saturating_add(buffer.len() as u64))?;
        let count = read_at(&self.shared.file, self.place, buffer)?;
        self.place += count as u64;
        Ok(count)
    }
}

impl Seek for Mirror {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let place = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(distance) => self.size().checked_add_signed(distance),
            SeekFrom::Current(distance) => self.place.checked_add_signed(distance),
        };
        self.place = place.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.place)
    }
}
