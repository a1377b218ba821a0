//! Reads the spools of all units as one list of rows. A row's number in it does not depend on where units were cut.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use itertools::{Either, Itertools};

use super::contamination::Overlap;
use super::disk::{read_at, read_items};
use super::likeness::Wording;
use super::picks::Pick;
use super::saved::SavedRecord;
use super::spool::{Entry, INDEX, MEETING_KEYS, MeetingKey, OVERLAPS, ROWS, WORDINGS};
use crate::exec::Progress;
use crate::processor::Rows;

/// Each has several files open, and 64 threads must do with 256.
const MOST_STRETCHES: usize = 32;

pub struct Spools {
    folders: Vec<PathBuf>,
    /// So many of the first are no units, but parts of saved indexes.
    saved_parts: usize,
    /// For each unit, and then for the end.
    rows_before: Vec<u64>,
    /// The rows in runs of whole records, one for each thread that works on them.
    pub(super) stretches: Vec<Range<u64>>,
    /// Every pass of the select stage reads here, so this is where it hears of a cancel.
    progress: Arc<Progress>,
}

impl Spools {
    pub fn open(folders: Vec<PathBuf>, progress: Arc<Progress>) -> io::Result<Self> {
        Self::new(folders, 0, progress)
    }

    /// The records of earlier runs and then these, for dedup alone.
    pub fn after(&self, saved_parts: &[PathBuf]) -> io::Result<Self> {
        Self::new([saved_parts, &self.folders].concat(), saved_parts.len(), self.progress.clone())
    }

    fn new(folders: Vec<PathBuf>, saved_parts: usize, progress: Arc<Progress>) -> io::Result<Self> {
        let mut spools = Self { folders, saved_parts, rows_before: vec![0], stretches: Vec::new(), progress };
        for unit in 0..spools.units() {
            let size = if unit < saved_parts { size_of::<SavedRecord>() } else { size_of::<Entry>() };
            spools
                .rows_before
                .push(spools.rows_before[unit] + spools.file(unit, INDEX).metadata()?.len() / size as u64);
        }
        let (count, all, mut start) = (rayon::current_num_threads().min(MOST_STRETCHES) as u64, spools.rows(), 0);
        for stretch in 1..=count {
            let rest = spools.entries(all * stretch / count..all);
            let end =
                rest.filter_ok(|entry| entry.starts_record != 0).next().transpose()?.map_or(all, |entry| entry.row);
            spools.stretches.push(start..end);
            start = end;
        }
        Ok(spools)
    }

    pub(super) fn rows(&self) -> u64 {
        self.rows_before[self.folders.len()]
    }

    /// Those of earlier runs.
    pub(super) fn saved_rows(&self) -> u64 {
        self.rows_before[self.saved_parts]
    }

    pub(super) fn units(&self) -> usize {
        self.folders.len()
    }

    pub(super) fn rows_of(&self, unit: usize) -> Range<u64> {
        self.rows_before[unit]..self.rows_before[unit + 1]
    }

    pub(super) fn file(&self, unit: usize, name: &str) -> PathBuf {
        if unit < self.saved_parts { self.folders[unit].with_extension(name) } else { self.folders[unit].join(name) }
    }

    /// Where each input's rows start. They lie in the order of the inputs.
    pub(super) fn first_rows(&self, inputs: usize) -> io::Result<Vec<u64>> {
        let (mut reader, mut first_rows, mut start) = (self.reader(), Vec::new(), 0);
        for input in 0..inputs as u32 {
            let mut end = self.rows();
            while start < end {
                let middle = start.midpoint(end);
                if reader.entry(middle)?.input < input {
                    start = middle + 1;
                } else {
                    end = middle;
                }
            }
            first_rows.push(start);
        }
        Ok(first_rows)
    }

    pub(super) fn stretch_of(&self, row: u64) -> usize {
        self.stretches.partition_point(|stretch| stretch.end <= row)
    }

    pub(super) fn unit_of(&self, row: u64) -> usize {
        self.rows_before.partition_point(|before| *before <= row) - 1
    }

    fn units_of(&self, rows: &Range<u64>) -> Range<usize> {
        if rows.is_empty() { 0..0 } else { self.unit_of(rows.start)..self.unit_of(rows.end - 1) + 1 }
    }

    pub(super) fn entries(&self, rows: Range<u64>) -> impl Iterator<Item = io::Result<Entry>> {
        let of_unit = move |unit: usize| {
            let before = self.rows_before[unit];
            let (path, first) = (self.file(unit, INDEX), rows.start.saturating_sub(before));
            io::Result::Ok(if unit < self.saved_parts {
                let numbered = read_items::<SavedRecord>(&path, first)?.zip(before + first..);
                Either::Left(numbered.map(|(record, row)| record.map(|record| record.entry(row))))
            } else {
                Either::Right(
                    read_items::<Entry>(&path, first)?.map_ok(move |entry| Entry { row: before + entry.row, ..entry }),
                )
            })
        };
        let entries = self.units_of(&rows).map(of_unit).flatten_ok();
        entries.map(|entry| self.progress.go_on().and(entry?)).take((rows.end - rows.start) as usize)
    }

    /// Visits a share of the meeting keys. The stretches together visit each once.
    pub(super) fn each_meeting_key(
        &self,
        stretch: usize,
        mut visit: impl FnMut(MeetingKey) -> io::Result<()>,
    ) -> io::Result<()> {
        let rows = &self.stretches[stretch];
        for unit in self.units_of(rows) {
            let (path, before, end) =
                (self.file(unit, MEETING_KEYS), self.rows_before[unit], self.rows_before[unit + 1]);
            let count = u128::from(path.metadata()?.len() / size_of::<MeetingKey>() as u64);
            let place = |row: u64| {
                (count * u128::from(row.clamp(before, end) - before) / u128::from(end - before).max(1)) as u64
            };
            for key in
                read_items::<MeetingKey>(&path, place(rows.start))?.take((place(rows.end) - place(rows.start)) as usize)
            {
                let key = self.progress.go_on().and(key)?;
                visit(MeetingKey { row: before + key.row, ..key })?;
            }
        }
        Ok(())
    }

    /// The first row of each record that has overlaps, with those, in rising order.
    pub(super) fn overlaps(&self, rows: Range<u64>) -> impl Iterator<Item = io::Result<(u64, Vec<Overlap>)>> {
        let of_unit = |unit: usize| {
            let (file, before) = (File::open(self.file(unit, OVERLAPS))?, self.rows_before[unit]);
            let lines = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter::<(u64, Vec<Overlap>)>();
            io::Result::Ok(lines.map_ok(move |(row, overlaps)| (before + row, overlaps)))
        };
        self.units_of(&rows)
            .map(of_unit)
            .flatten_ok()
            .map(|line| Ok(line??))
            .filter_ok(move |(row, _)| rows.contains(row))
    }

    pub fn reader(&self) -> SpoolReader<'_> {
        SpoolReader { spools: self, open: HashMap::new(), recent: HashMap::new() }
    }
}

/// One thread's way to any place in the spools.
pub struct SpoolReader<'s> {
    spools: &'s Spools,
    /// For each kind of file, that of the unit which was read last.
    open: HashMap<&'static str, (usize, File)>,
    /// In a crowd, many records are compared with the same few.
    recent: HashMap<u64, Arc<Wording>>,
}

impl SpoolReader<'_> {
    fn read(&mut self, unit: usize, name: &'static str, offset: u64, into: &mut [u8]) -> io::Result<()> {
        self.spools.progress.go_on()?;
        if self.open.get(name).is_none_or(|(open, _)| *open != unit) {
            self.open.remove(name);
            self.open.insert(name, (unit, File::open(self.spools.file(unit, name))?));
        }
        read_at(&self.open[name].1, offset, into)
    }

    pub(super) fn entry(&mut self, row: u64) -> io::Result<Entry> {
        let unit = self.spools.unit_of(row);
        let number = row - self.spools.rows_before[unit];
        if unit < self.spools.saved_parts {
            return Ok(self.item::<SavedRecord>(unit, number)?.entry(row));
        }
        Ok(Entry { row, ..self.item(unit, number)? })
    }

    fn item<T: bytemuck::Pod>(&mut self, unit: usize, number: u64) -> io::Result<T> {
        let mut item = T::zeroed();
        self.read(unit, INDEX, number * size_of::<T>() as u64, bytemuck::bytes_of_mut(&mut item))?;
        Ok(item)
    }

    pub(super) fn wording(&mut self, row: u64) -> io::Result<Arc<Wording>> {
        if let Some(wording) = self.recent.get(&row) {
            return Ok(wording.clone());
        }
        let [start, length] = self.entry(row)?.wording;
        let mut words = vec![0; length as usize];
        self.read(self.spools.unit_of(row), WORDINGS, 4 * start, bytemuck::cast_slice_mut(&mut words))?;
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
