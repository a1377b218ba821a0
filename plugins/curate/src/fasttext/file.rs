//! Reads a model's numbers. No length in the file is believed beyond the file's own size.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Take};
use std::path::Path;

use byteorder::{LittleEndian, ReadBytesExt};

const CUT_SHORT: &str = "it is cut short or damaged";

pub fn require(holds: bool, problem: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::other(problem)) }
}

pub struct ModelFile(Take<BufReader<File>>);

impl ModelFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        Ok(Self(BufReader::with_capacity(1 << 16, file).take(size)))
    }

    /// `count` as a length, if so many items of that size can still follow.
    pub fn length(&self, count: impl Into<i128>, item_bytes: i128) -> io::Result<usize> {
        let count = count.into();
        require(count >= 0 && count.saturating_mul(item_bytes) <= self.0.limit().into(), CUT_SHORT)?;
        Ok(count as usize)
    }

    pub fn flag(&mut self) -> io::Result<bool> {
        Ok(self.bytes(1)? != [0])
    }

    pub fn number(&mut self) -> io::Result<i32> {
        self.numbers().map(|[only]| only)
    }

    pub fn numbers<const COUNT: usize>(&mut self) -> io::Result<[i32; COUNT]> {
        let mut numbers = [0; COUNT];
        self.length(COUNT as u64, 4)?;
        self.0.read_i32_into::<LittleEndian>(&mut numbers).map(|()| numbers)
    }

    pub fn wide_number(&mut self) -> io::Result<i64> {
        self.length(1, 8)?;
        self.0.read_i64::<LittleEndian>()
    }

    pub fn bytes(&mut self, count: impl Into<i128>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length(count, 1)?];
        self.0.read_exact(&mut bytes).map(|()| bytes)
    }

    pub fn floats(&mut self, count: impl Into<i128>) -> io::Result<Vec<f32>> {
        let mut floats = vec![0.0; self.length(count, 4)?];
        self.0.read_f32_into::<LittleEndian>(&mut floats).map(|()| floats)
    }

    /// Up to a zero byte.
    pub fn word(&mut self) -> io::Result<Box<[u8]>> {
        let mut word = Vec::new();
        self.0.read_until(0, &mut word)?;
        require(word.pop() == Some(0), CUT_SHORT)?;
        Ok(word.into())
    }
}
