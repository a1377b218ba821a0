//! The index that a run saves, so that later runs can drop copies of the records which it has written.
//!
//! Each unit gives a part of three files. Its numbers are little-endian, as are all machines that we run on.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use rayon::prelude::*;

use super::disk::{ItemWriter, read_items};
use super::spool::{Entry, INDEX, MEETING_KEYS, MeetingKey, WORDINGS};
use super::spools::Spools;
use crate::manifest::FileHash;
use crate::store::HashedFile;

/// Goes up whenever a record would get other hashes or another wording.
pub const INDEX_VERSION: u32 = 1;
pub const INDEX_FOLDER: &str = "dedup-index";
const WRITTEN: &str = "written";

/// What dedup needs of an [`Entry`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SavedRecord {
    content: [u64; 2],
    wording: [u64; 2],
}

impl SavedRecord {
    pub fn entry(self, row: u64) -> Entry {
        Entry { content: self.content, wording: self.wording, row, starts_record: 1, ..Entry::default() }
    }
}

/// The parts among an output's files, each as its path without an ending.
pub fn index_parts(output: &Path, files: &[FileHash]) -> Vec<PathBuf> {
    let parts = files.iter().filter_map(|file| file.path.strip_suffix(INDEX)?.strip_suffix('.'));
    parts.filter(|part| part.starts_with(INDEX_FOLDER)).map(|part| output.join(part)).collect()
}

/// A byte for each row: 1 where a record starts that is written.
pub struct Written {
    file: ItemWriter,
    next_row: u64,
}

impl Written {
    pub fn prepare(folder: &Path, rows: u64) -> io::Result<()> {
        std::fs::File::create(folder.join(WRITTEN))?.set_len(rows)
    }

    pub fn from_row(folder: &Path, next_row: u64) -> io::Result<Self> {
        Ok(Self { file: ItemWriter::at::<u8>(&folder.join(WRITTEN), next_row)?, next_row })
    }

    /// Rows rise from call to call.
    pub fn mark(&mut self, row: u64) -> io::Result<()> {
        for passed in std::mem::replace(&mut self.next_row, row + 1)..=row {
            self.file.push(&u8::from(passed == row))?;
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        self.file.finish()
    }
}

/// Writes into `folder`, where the records have been marked.
pub fn save_index(spools: &Spools, folder: &Path) -> io::Result<Vec<FileHash>> {
    let parts: Vec<Vec<FileHash>> =
        (0..spools.units()).into_par_iter().map(|unit| save_part(spools, unit, folder)).collect::<io::Result<_>>()?;
    std::fs::remove_file(folder.join(WRITTEN))?;
    Ok(parts.concat())
}

fn save_part(spools: &Spools, unit: usize, folder: &Path) -> io::Result<Vec<FileHash>> {
    let create = |ending| HashedFile::create(&folder.join(format!("part-{unit:05}-of-{:05}.{ending}", spools.units())));
    let (mut records, mut keys, mut wordings) = (create(INDEX)?, create(MEETING_KEYS)?, create(WORDINGS)?);
    let rows = spools.rows_of(unit);
    let mut all_keys = read_items::<MeetingKey>(&spools.file(unit, MEETING_KEYS), 0)?.peekable();
    let mut all_words = io::BufReader::new(std::fs::File::open(spools.file(unit, WORDINGS))?);
    let (mut saved, mut saved_words) = (0, 0);
    for (entry, is_written) in spools.entries(rows.clone()).zip(read_items::<u8>(&folder.join(WRITTEN), rows.start)?) {
        let (Entry { content, row, wording: [_, words], .. }, is_written) = (entry?, is_written? == 1);
        let own_keys = all_keys.peeking_take_while(|key| !key.as_ref().is_ok_and(|key| rows.start + key.row > row));
        let own_keys: Vec<MeetingKey> = own_keys.try_collect()?;
        if !is_written {
            all_words.seek_relative(4 * words as i64)?;
            continue;
        }
        records.write_all(bytemuck::bytes_of(&SavedRecord { content, wording: [saved_words, words] }))?;
        for MeetingKey { key, .. } in own_keys {
            keys.write_all(bytemuck::bytes_of(&MeetingKey { key, row: saved }))?;
        }
        io::copy(&mut io::Read::take(&mut all_words, 4 * words), &mut wordings)?;
        (saved, saved_words) = (saved + 1, saved_words + words);
    }
    [records, keys, wordings].into_iter().map(HashedFile::finish).collect()
}
