//! A unit's rows on disk between the encode and write stages, with an index entry for each.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::disk::{ItemWriter, read_at, read_items};
use super::{Overlap, Pick, Wording};
use crate::processor::Rows;

const ROWS: &str = "rows";
const INDEX: &str = "index";
const MEETING_KEYS: &str = "keys";
const WORDINGS: &str = "wordings";
const OVERLAPS: &str = "overlaps.jsonl";
/// A row's number is its unit's, then its own within that.
const ROW_BITS: u32 = 40;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Equal for equal records.
    pub content: [u64; 2],
    /// Equal for records that must share a split.
    pub prompt: u64,
    pub row: u64,
    pub offset: u64,
    pub bytes: u64,
    pub tokens: u64,
    pub line: u64,
    /// Where the record's [`Wording`] starts in its file, and its length, in words of four bytes.
    pub wording: [u64; 2],
    pub unit: u32,
    pub source: u32,
    pub input: u32,
    pub starts_record: u32,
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
    /// Adds the rows of one record.
    pub fn push(&mut self, rows: &Rows, origin: Origin, keys: RecordKeys) {
        let (start, first) = (self.bytes.len(), self.entries.len());
        for row in 0..rows.len() {
            let offset = self.bytes.len();
            for cells in &rows.columns {
                let cell =
                    if cells.kind.has_words() { bytemuck::cast_slice(cells.words(row)) } else { cells.bytes(row) };
                self.bytes.extend((cell.len() as u32).to_ne_bytes());
                self.bytes.extend_from_slice(cell);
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
        let content: [u64; 2] =
            bytemuck::cast(keys.content.unwrap_or_else(|| xxhash_rust::xxh3::xxh3_128(&self.bytes[start..])));
        for entry in &mut self.entries[first..] {
            entry.content = content;
            entry.prompt = keys.prompt.unwrap_or(content[0]);
        }
    }
}

pub struct SpoolWriter {
    rows: File,
    index: ItemWriter,
    meeting_keys: ItemWriter,
    wordings: File,
    overlaps: BufWriter<File>,
    unit: u32,
    count: u64,
    offset: u64,
    wording_offset: u64,
}

impl SpoolWriter {
    pub fn create(folder: &Path, unit: usize) -> io::Result<Self> {
        Ok(Self {
            rows: File::create(folder.join(ROWS))?,
            index: ItemWriter::create(&folder.join(INDEX))?,
            meeting_keys: ItemWriter::create(&folder.join(MEETING_KEYS))?,
            wordings: File::create(folder.join(WORDINGS))?,
            overlaps: BufWriter::new(File::create(folder.join(OVERLAPS))?),
            unit: unit as u32,
            count: 0,
            offset: 0,
            wording_offset: 0,
        })
    }

    pub fn append(&mut self, spooled: Spooled) -> io::Result<()> {
        let first_row = u64::from(self.unit) << ROW_BITS | self.count;
        for (row, entry) in (first_row..).zip(&spooled.entries) {
            let wording = [self.wording_offset + entry.wording[0], entry.wording[1]];
            self.index.push(&Entry { row, unit: self.unit, offset: self.offset + entry.offset, wording, ..*entry })?;
        }
        for (entry, key) in spooled.meeting_keys {
            self.meeting_keys.push(&[key, first_row + entry as u64])?;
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

    pub fn finish(mut self) -> io::Result<()> {
        self.overlaps.flush()?;
        self.index.finish()?;
        self.meeting_keys.finish()
    }
}

/// Reads anywhere in the spools of all units.
pub struct Index {
    units: Arc<[PathBuf]>,
    open: HashMap<(usize, &'static str), File>,
    /// How many rows lie before each of the first units.
    rows_before: Vec<u64>,
    /// In a crowd, many records are compared with the same few.
    recent: HashMap<u64, Arc<Wording>>,
}

impl Index {
    pub fn new(units: impl Into<Arc<[PathBuf]>>) -> Self {
        Self { units: units.into(), open: HashMap::new(), rows_before: vec![0], recent: HashMap::new() }
    }

    fn all<T: Pod>(&self, name: &'static str) -> impl Iterator<Item = io::Result<T>> + use<T> {
        let units = self.units.clone();
        (0..units.len()).map(move |unit| read_items(&units[unit].join(name), 0)).flatten_ok().map(|item| item?)
    }

    pub fn entries(&self) -> impl Iterator<Item = io::Result<Entry>> + use<> {
        self.all(INDEX)
    }

    /// Each with the first row of its record.
    pub fn meeting_keys(&self) -> impl Iterator<Item = io::Result<[u64; 2]>> + use<> {
        self.all(MEETING_KEYS)
    }

    /// The first row of each record that has overlaps, with those, in rising order.
    pub fn overlaps(&self) -> impl Iterator<Item = io::Result<(u64, Vec<Overlap>)>> + use<> {
        let units = self.units.clone();
        let lines = |file| serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        (0..units.len())
            .map(move |unit| File::open(units[unit].join(OVERLAPS)).map(lines))
            .flatten_ok()
            .map(|line| Ok(line??))
    }

    /// One for another thread.
    pub fn another(&self) -> Self {
        Self::new(self.units.clone())
    }

    fn read(&mut self, unit: usize, name: &'static str, offset: u64, into: &mut [u8]) -> io::Result<()> {
        const MOST_OPEN: usize = 4;
        if !self.open.contains_key(&(unit, name)) {
            if self.open.len() == MOST_OPEN {
                self.open.clear();
            }
            self.open.insert((unit, name), File::open(self.units[unit].join(name))?);
        }
        read_at(&self.open[&(unit, name)], offset, into)
    }

    /// A row's number across all units.
    pub fn number_of(&mut self, row: u64) -> io::Result<u64> {
        let unit = (row >> ROW_BITS) as usize;
        for before in self.rows_before.len() - 1..unit {
            let rows = self.units[before].join(INDEX).metadata()?.len() / size_of::<Entry>() as u64;
            self.rows_before.push(self.rows_before[before] + rows);
        }
        Ok(self.rows_before[unit] + row % (1 << ROW_BITS))
    }

    pub fn entry(&mut self, row: u64) -> io::Result<Entry> {
        let (mut entry, offset) = (Entry::default(), (row % (1 << ROW_BITS)) * size_of::<Entry>() as u64);
        self.read((row >> ROW_BITS) as usize, INDEX, offset, bytemuck::bytes_of_mut(&mut entry))?;
        Ok(entry)
    }

    pub fn wording(&mut self, row: u64) -> io::Result<Arc<Wording>> {
        if let Some(wording) = self.recent.get(&row) {
            return Ok(wording.clone());
        }
        let Entry { unit, wording: [start, length], .. } = self.entry(row)?;
        let mut words = vec![0; length as usize];
        self.read(unit as usize, WORDINGS, 4 * start, bytemuck::cast_slice_mut(&mut words))?;
        let wording = Arc::new(Wording(words));
        if self.recent.len() == 256 {
            self.recent.clear();
        }
        if length <= 4_096 {
            self.recent.insert(row, wording.clone());
        }
        Ok(wording)
    }

    /// Appends the picked rows to `out`.
    pub fn fetch(&mut self, picks: &[Pick], out: &mut Rows) -> io::Result<()> {
        let (mut bytes, mut runs) = (Vec::new(), Vec::new());
        for run in picks.chunk_by(|a, b| a.unit == b.unit && a.offset + a.bytes == b.offset) {
            let start = bytes.len();
            bytes.resize(start + run.iter().map(|pick| pick.bytes as usize).sum::<usize>(), 0);
            runs.push((run[0].unit as usize, run[0].offset, start..bytes.len()));
        }
        // In the order of the disk, which opens each file once.
        runs.sort_unstable_by_key(|(unit, offset, _)| (*unit, *offset));
        runs.into_iter().try_for_each(|(unit, offset, place)| self.read(unit, ROWS, offset, &mut bytes[place]))?;

        let mut rest = bytes.as_slice();
        for column in (0..out.columns.len()).cycle().take(picks.len() * out.columns.len()) {
            let cell = rest
                .split_first_chunk()
                .and_then(|(length, rest)| rest.split_at_checked(u32::from_ne_bytes(*length) as usize));
            let (cell, after) = cell.ok_or_else(|| io::Error::other("a spool is damaged"))?;
            let cells = &mut out.columns[column];
            match cells.kind.has_words() {
                true => cells.words.extend(cell.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word))),
                false => cells.bytes.extend_from_slice(cell),
            }
            cells.end();
            rest = after;
        }
        Ok(())
    }
}
