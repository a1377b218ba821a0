//! The hash of an input file, taken while its parts are read.
//!
//! Each block of the file is hashed with its number as the seed, and the file's hash is the sum. So parts can be read
//! in any order and by any worker, and the hash does not depend on where they were cut.
//!
//! ```text
//! blocks   |--0--|--1--|--2--|--3--|
//! a part           [---------)          its share is blocks 2 and 3, and it has also seen some of block 1
//! ```

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use crate::store::{Pace, StoredFile};

const BLOCK: u64 = 256 << 10;

/// Changes when any byte of its part does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    /// Of the blocks that start in the part.
    share: u128,
    /// Of the block in whose middle the part starts.
    before: u128,
}

impl Digest {
    /// Reads a stretch of a file for its hash alone.
    pub fn of(file: &Path, part: Range<u64>) -> Result<Self> {
        Self::of_stored(&StoredFile::at(file)?, part)
    }

    pub(crate) fn of_stored(file: &StoredFile, part: Range<u64>) -> Result<Self> {
        const AT_ONCE: u64 = 64 * BLOCK;
        let starts: Vec<u64> = (part.start..part.end).step_by(AT_ONCE as usize).collect();
        let hash = |start: &u64| PartHasher::new(file.clone(), *start..part.end.min(start + AT_ONCE)).finish();
        let digests: Vec<Self> = starts.par_iter().map(hash).collect::<Result<_>>()?;
        Ok(Self { share: Self::sum(&digests), before: digests.first().map_or(0, |first| first.before) })
    }

    fn sum(parts: &[Self]) -> u128 {
        parts.iter().fold(0, |sum, part| sum.wrapping_add(part.share))
    }

    /// The hash of the file that has these parts.
    pub fn of_file(parts: &[Self]) -> String {
        format!("{:032x}", Self::sum(parts))
    }
}

pub struct PartHasher {
    file: StoredFile,
    part: Range<u64>,
    /// The offset of the next byte to hash.
    at: u64,
    block: Xxh3,
    digest: Digest,
}

impl PartHasher {
    pub(crate) fn new(file: StoredFile, part: Range<u64>) -> Self {
        let first = part.start / BLOCK;
        let (at, block) = (first * BLOCK, Xxh3::with_seed(first));
        Self { file, part, at, block, digest: Digest::default() }
    }

    /// Takes the bytes that a reader has found at `offset`.
    pub(super) fn see(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.catch_up(offset)?;
        self.write_all(bytes)
    }

    /// The bytes that it has yet to take.
    pub(super) fn rest(&self) -> Range<u64> {
        self.at..self.part.end.next_multiple_of(BLOCK).max(self.at)
    }

    /// Takes the bytes that come next.
    pub(super) fn copy(&mut self, bytes: impl Read) -> io::Result<()> {
        io::copy(&mut BufReader::with_capacity(1 << 16, bytes), self).map(drop)
    }

    fn catch_up(&mut self, offset: u64) -> io::Result<()> {
        if self.at < offset { self.copy(self.file.open(self.at..offset, Pace::Full)?) } else { Ok(()) }
    }

    fn end_block(&mut self) {
        let (start, hash) = ((self.at - 1) / BLOCK * BLOCK, self.block.digest128());
        if start < self.part.start {
            self.digest.before = hash;
        } else {
            self.digest.share = self.digest.share.wrapping_add(hash);
        }
        self.block = Xxh3::with_seed(self.at / BLOCK);
    }

    /// Reads whatever no reader has shown it.
    pub fn finish(&mut self) -> Result<Digest> {
        let caught_up = self.catch_up(self.rest().end);
        caught_up.with_context(|| format!("cannot read {}", self.file.path.display()))?;
        if !self.at.is_multiple_of(BLOCK) {
            self.end_block();
        }
        Ok(self.digest)
    }
}

impl Write for PartHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = bytes.len().min((BLOCK - self.at % BLOCK) as usize);
        self.block.update(&bytes[..count]);
        self.at += count as u64;
        if count > 0 && self.at.is_multiple_of(BLOCK) {
            self.end_block();
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_128_with_seed;

    use super::*;
    use crate::processor::random;

    #[test]
    fn a_hash_does_not_depend_on_the_cuts_and_a_digest_covers_its_whole_part() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut bytes: Vec<u8> = (0..3 * BLOCK + 17).map(|index| random(1, index) as u8).collect();
        std::fs::write(&file, &bytes).unwrap();
        let blocks = bytes.chunks(BLOCK as usize).zip(0..).map(|(block, seed)| xxh3_128_with_seed(block, seed));
        let expected = format!("{:032x}", blocks.fold(0, u128::wrapping_add));
        let end = bytes.len() as u64;
        for cuts in [vec![0, end], vec![0, BLOCK, end], vec![0, 5, 9, BLOCK + 1, end - 1, end]] {
            let mut digests = Vec::new();
            for pair in cuts.windows(2) {
                let mut hasher = PartHasher::new(StoredFile::at(file.path()).unwrap(), pair[0]..pair[1]);
                hasher.see(pair[0], &bytes[pair[0] as usize..pair[1] as usize]).unwrap();
                digests.push(hasher.finish().unwrap());
                assert_eq!(digests.last(), Some(&Digest::of(file.path(), pair[0]..pair[1]).unwrap()));
            }
            assert_eq!(Digest::of_file(&digests), expected, "{cuts:?}");
        }
        let before = Digest::of(file.path(), 5..9).unwrap();
        bytes[6] ^= 1;
        std::fs::write(&file, &bytes).unwrap();
        assert_ne!(Digest::of(file.path(), 5..9).unwrap(), before);
    }
}
