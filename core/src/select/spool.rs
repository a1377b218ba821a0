//! Writes a unit's rows to disk between the encode and write stages, with an index entry for each.

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use xxhash_rust::xxh3::Xxh3Default;

use super::contamination::Overlap;
use super::likeness::Wording;
use crate::manifest::FileHash;
use crate::processor::Rows;
use crate::store::HashedFile;

pub const ROWS: &str = "rows";
pub const INDEX: &str = "index";
pub const MEETING_KEYS: &str = "keys";
pub const WORDINGS: &str = "wordings";
pub const OVERLAPS: &str = "overlaps.jsonl";

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Equal for equal records.
    pub content: [u64; 2],
    /// Equal for records that must share a split.
    pub prompt: u64,
    /// On disk, its number in its unit. Once read, its number among the rows of all units.
    pub row: u64,
    pub offset: u64,
    pub bytes: u64,
    pub tokens: u64,
    /// Counted from the start of its unit.
    pub line: u64,
    /// Where the record's [`Wording`] starts in its file, and its length, in words of four bytes.
    pub wording: [u64; 2],
    pub unit: u32,
    pub source: u32,
    pub input: u32,
    pub starts_record: u32,
}

/// Records that have one key are compared by near dedup.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct MeetingKey {
    pub key: u64,
    /// The first of its record.
    pub row: u64,
}

/// What one batch adds to a spool.
#[derive(Default)]
pub struct Spooled {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    wordings: Vec<u32>,
    /// Each with the number of its entry.
    meeting_keys: Vec<(usize, u64)>,
    overlaps: Vec<(usize, Vec<Overlap>)>,
}

/// Where a record was read.
pub struct Origin {
    pub input: usize,
    pub source: usize,
    pub line: u64,
}

/// What a record is known by. Where it brings no `content`, its rows serve, and where no `prompt`, its content.
#[derive(Default)]
pub struct RecordKeys {
    pub content: Option<u128>,
    pub prompt: Option<u64>,
    pub wording: Wording,
    pub meeting_keys: Vec<u64>,
    /// With the evaluation set, where they may yet prove to be stock wording.
    pub overlaps: Vec<Overlap>,
}

impl Spooled {
    /// Adds the rows of one record. Copies may differ in the `traced` columns.
    pub fn push(&mut self, rows: &Rows, traced: Range<usize>, origin: Origin, keys: RecordKeys) {
        let (mut hasher, first) = (Xxh3Default::new(), self.entries.len());
        for row in 0..rows.len() {
            let offset = self.bytes.len();
            for (column, cells) in rows.columns.iter().enumerate() {
                let start = self.bytes.len();
                let cell =
                    if cells.kind.has_words() { bytemuck::cast_slice(cells.words(row)) } else { cells.bytes(row) };
                self.bytes.extend((cell.len() as u32).to_ne_bytes());
                self.bytes.extend_from_slice(cell);
                if keys.content.is_none() && !traced.contains(&column) {
                    hasher.update(&self.bytes[start..]);
                }
            }
            self.entries.push(Entry {
                offset: offset as u64,
                bytes: (self.bytes.len() - offset) as u64,
                tokens: rows.sequences(row).map(|tokens| tokens.len() as u64).sum(),
                line: origin.line,
                source: origin.source as u32,
                input: origin.input as u32,
                starts_record: (row == 0).into(),
                ..Entry::default()
            });
        }
        if let Some(entry) = self.entries.get_mut(first) {
            entry.wording = [self.wordings.len() as u64, keys.wording.0.len() as u64];
            self.wordings.extend(keys.wording.0);
            self.meeting_keys.extend(keys.meeting_keys.iter().map(|key| (first, *key)));
            if !keys.overlaps.is_empty() {
                self.overlaps.push((first, keys.overlaps));
            }
        }
        let content: [u64; 2] = bytemuck::cast(keys.content.unwrap_or_else(|| hasher.digest128()));
        for entry in &mut self.entries[first..] {
            entry.content = content;
            entry.prompt = keys.prompt.unwrap_or(content[0]);
        }
    }
}

pub struct SpoolWriter {
    rows: HashedFile,
    index: HashedFile,
    meeting_keys: HashedFile,
    wordings: HashedFile,
    overlaps: HashedFile,
    unit: u32,
    count: u64,
    offset: u64,
    wording_offset: u64,
}

impl SpoolWriter {
    pub fn create(folder: &Path, unit: usize) -> io::Result<Self> {
        Ok(Self {
            rows: HashedFile::create(&folder.join(ROWS))?,
            index: HashedFile::create(&folder.join(INDEX))?,
            meeting_keys: HashedFile::create(&folder.join(MEETING_KEYS))?,
            wordings: HashedFile::create(&folder.join(WORDINGS))?,
            overlaps: HashedFile::create(&folder.join(OVERLAPS))?,
            unit: unit as u32,
            count: 0,
            offset: 0,
            wording_offset: 0,
        })
    }

    pub fn append(&mut self, spooled: Spooled) -> io::Result<()> {
        let first_row = self.count;
        for (row, entry) in (first_row..).zip(&spooled.entries) {
            let wording = [self.wording_offset + entry.wording[0], entry.wording[1]];
            let entry = Entry { row, unit: self.unit, offset: self.offset + entry.offset, wording, ..*entry };
            self.index.write_all(bytemuck::bytes_of(&entry))?;
        }
        for (entry, key) in spooled.meeting_keys {
            self.meeting_keys.write_all(bytemuck::bytes_of(&MeetingKey { key, row: first_row + entry as u64 }))?;
        }
        for (entry, overlaps) in spooled.overlaps {
            serde_json::to_writer(&mut self.overlaps, &(first_row + entry as u64, overlaps))?;
            self.overlaps.write_all(b"\n")?;
        }
        self.count += spooled.entries.len() as u64;
        self.offset += spooled.bytes.len() as u64;
        self.wording_offset += spooled.wordings.len() as u64;
        self.wordings.write_all(bytemuck::cast_slice(&spooled.wordings))?;
        self.rows.write_all(&spooled.bytes)
    }

    pub fn finish(self) -> io::Result<Vec<FileHash>> {
        [self.rows, self.index, self.meeting_keys, self.wordings, self.overlaps]
            .into_iter()
            .map(HashedFile::finish)
            .collect()
    }
}
