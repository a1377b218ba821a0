//! Writes a unit's rows to disk between the encode and write stages, with an index entry for each.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::contamination::Overlap;
use super::likeness::Wording;
use crate::manifest::FileHash;
use crate::processor::Rows;
use crate::store::HashedFile;

#[derive(Clone, Copy, PartialEq)]
pub enum SpoolFile {
    Rows,
    Index,
    Keys,
    Wordings,
    Overlaps,
}

impl SpoolFile {
    const ALL: [Self; 5] = [Self::Rows, Self::Index, Self::Keys, Self::Wordings, Self::Overlaps];

    pub fn name(self) -> &'static str {
        ["rows", "index", "keys", "wordings", "overlaps.jsonl"][self as usize]
    }
}

/// A place between two records, as an offset in each [`SpoolFile`].
pub type Mark = [u64; 5];

/// What is known of a spool without reading it.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// Where it can be cut, and then its end.
    pub marks: Vec<Mark>,
    pub rows_of_input: BTreeMap<usize, u64>,
    pub records: u64,
}

#[derive(Clone, Copy, Default, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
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
    /// On disk, it is counted from the start of its unit.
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

/// A unit can be shared among about this many stretches.
const MARKS_IN_UNIT: u64 = 32;

pub struct SpoolWriter {
    /// For each [`SpoolFile`].
    files: Vec<HashedFile>,
    unit: u32,
    outline: Outline,
    bytes_between_marks: u64,
}

impl SpoolWriter {
    pub fn create(folder: &Path, unit: usize, unit_bytes: u64) -> io::Result<Self> {
        let files = SpoolFile::ALL.iter().map(|file| HashedFile::create(&folder.join(file.name())));
        Ok(Self {
            files: files.collect::<io::Result<_>>()?,
            unit: unit as u32,
            outline: Outline::default(),
            bytes_between_marks: unit_bytes / MARKS_IN_UNIT,
        })
    }

    fn file(&mut self, file: SpoolFile) -> &mut HashedFile {
        &mut self.files[file as usize]
    }

    fn here(&self) -> Mark {
        std::array::from_fn(|file| self.files[file].size())
    }

    pub fn append(&mut self, mut spooled: Spooled) -> io::Result<()> {
        let here @ [rows_bytes, index_bytes, _, wordings_bytes, _] = self.here();
        let last_mark = self.outline.marks.last().copied().unwrap_or_default();
        if here.iter().sum::<u64>() > last_mark.iter().sum::<u64>() + self.bytes_between_marks {
            self.outline.marks.push(here);
        }
        let first_row = index_bytes / size_of::<Entry>() as u64;
        for (row, entry) in (first_row..).zip(&mut spooled.entries) {
            let wording = [wordings_bytes / 4 + entry.wording[0], entry.wording[1]];
            *entry = Entry { row, unit: self.unit, offset: rows_bytes + entry.offset, wording, ..*entry };
            *self.outline.rows_of_input.entry(entry.input as usize).or_default() += 1;
            self.outline.records += u64::from(entry.starts_record);
        }
        self.file(SpoolFile::Index).write_all(bytemuck::cast_slice(&spooled.entries))?;
        let keys = spooled.meeting_keys.iter().map(|&(entry, key)| MeetingKey { key, row: first_row + entry as u64 });
        self.file(SpoolFile::Keys).write_all(bytemuck::cast_slice(&keys.collect::<Vec<_>>()))?;
        for (entry, overlaps) in spooled.overlaps {
            let line = serde_json::to_string(&(first_row + entry as u64, overlaps))?;
            writeln!(self.file(SpoolFile::Overlaps), "{line}")?;
        }
        self.file(SpoolFile::Wordings).write_all(bytemuck::cast_slice(&spooled.wordings))?;
        self.file(SpoolFile::Rows).write_all(&spooled.bytes)
    }

    pub fn finish(mut self) -> io::Result<(Vec<FileHash>, Outline)> {
        self.outline.marks.push(self.here());
        Ok((self.files.into_iter().map(HashedFile::finish).collect::<io::Result<_>>()?, self.outline))
    }
}
