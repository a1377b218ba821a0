//! Reads a stretch of the spools from its start to its end. A row's number does not depend on where units were cut.

use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;

use super::contamination::Overlap;
use super::inbox::{next_bytes, next_item};
use super::saved::{SavedPart, SavedRecord};
use super::spool::{Entry, Mark, MeetingKey, SpoolFile};
use super::survey::{Span, Survey};
use crate::exec::Progress;
use crate::store::{Pace, StoredFile};

pub struct Spools {
    pub(super) work: PathBuf,
    pub(super) survey: Survey,
    /// The indexes of the runs that `dedup` is against.
    pub(super) saved: Vec<SavedPart>,
    pub(super) progress: Arc<Progress>,
}

impl Spools {
    pub fn new(work: PathBuf, survey: Survey, saved: Vec<SavedPart>, progress: Arc<Progress>) -> Self {
        Self { work, survey, saved, progress }
    }

    pub(super) fn stretches(&self) -> usize {
        self.survey.stretches.len()
    }

    /// With those of earlier runs.
    pub(super) fn rows(&self) -> u64 {
        self.survey.rows_before.last().copied().unwrap_or(0)
    }

    pub(super) fn saved_rows(&self) -> u64 {
        self.survey.rows_before[self.saved.len()]
    }

    pub(super) fn stretch_of(&self, row: u64) -> usize {
        self.survey.stretches.partition_point(|stretch| stretch.rows.end <= row).min(self.stretches() - 1)
    }

    pub(super) fn spans(&self, stretch: usize) -> &[Span] {
        &self.survey.stretches[stretch].spans
    }

    /// None in a stretch of earlier runs' records.
    pub(super) fn own_spans(&self, stretch: usize) -> &[Span] {
        let spans = self.spans(stretch);
        &spans[spans.partition_point(|span| span.holder < self.saved.len())..]
    }

    pub(super) fn whole_unit(&self, unit: usize) -> Span {
        Span { holder: self.saved.len() + unit, from: Mark::default(), to: self.survey.units[unit].end }
    }

    pub(super) fn first_row_of(&self, unit: usize) -> u64 {
        self.survey.rows_before[self.saved.len() + unit]
    }

    pub(super) fn file_of_unit(&self, unit: usize, file: SpoolFile) -> StoredFile {
        let unit = &self.survey.units[unit];
        StoredFile::of_work(self.work.join(&unit.folder).join(file.name()), unit.end[file as usize])
    }

    fn open(&self, span: &Span, file: SpoolFile) -> io::Result<BufReader<Box<dyn Read + Send>>> {
        let range = span.from[file as usize]..span.to[file as usize];
        let reader = match span.holder.checked_sub(self.saved.len()) {
            _ if range.is_empty() => Box::new(io::empty()),
            Some(unit) => self.file_of_unit(unit, file).open(range, Pace::Full)?,
            None => StoredFile::at(&self.saved[span.holder].path(file))?.open(range, Pace::Full)?,
        };
        Ok(BufReader::with_capacity(1 << 17, reader))
    }

    /// What `next` makes of one file of each span, until it gives None. It also gets the span's holder.
    fn items<'s, T: 's>(
        &'s self,
        spans: &'s [Span],
        file: SpoolFile,
        mut next: impl FnMut(usize, &mut BufReader<Box<dyn Read + Send>>) -> io::Result<Option<T>> + 's,
    ) -> impl Iterator<Item = io::Result<T>> + 's {
        let (mut spans, mut open) = (spans.iter(), None);
        let mut next_item = move || loop {
            self.progress.go_on()?;
            if let Some((holder, reader)) = &mut open
                && let Some(item) = next(*holder, reader)?
            {
                return Ok(Some(item));
            }
            let Some(span) = spans.next() else { return Ok(None) };
            open = Some((span.holder, self.open(span, file)?));
        };
        std::iter::from_fn(move || next_item().transpose())
    }

    /// With rows and lines counted from the very start.
    pub(super) fn entries<'s>(&'s self, spans: &'s [Span]) -> impl Iterator<Item = io::Result<Entry>> + 's {
        let mut saved_row = spans.first().map_or(0, |span| self.survey.rows_before[span.holder]);
        self.items(spans, SpoolFile::Index, move |holder, reader| {
            let Some(unit) = holder.checked_sub(self.saved.len()) else {
                let entry = next_item::<SavedRecord>(reader)?.map(|record| record.entry(saved_row, holder));
                saved_row += u64::from(entry.is_some());
                return Ok(entry);
            };
            let (rows_before, lines_before) = (self.first_row_of(unit), self.survey.units[unit].lines_before);
            let entry = next_item::<Entry>(reader)?;
            Ok(entry.map(|entry| Entry { row: rows_before + entry.row, line: lines_before + entry.line, ..entry }))
        })
    }

    pub(super) fn meeting_keys<'s>(&'s self, spans: &'s [Span]) -> impl Iterator<Item = io::Result<MeetingKey>> + 's {
        self.items(spans, SpoolFile::Keys, |holder, reader| {
            let before = self.survey.rows_before[holder];
            Ok(next_item::<MeetingKey>(reader)?.map(|key| MeetingKey { row: before + key.row, ..key }))
        })
    }

    /// The first row of each record that has overlaps, with those, in rising order.
    pub(super) fn overlaps(&self, stretch: usize) -> impl Iterator<Item = io::Result<(u64, Vec<Overlap>)>> {
        self.items(self.spans(stretch), SpoolFile::Overlaps, |holder, reader| {
            let line = serde_json::Deserializer::from_reader(reader).into_iter::<(u64, Vec<Overlap>)>().next();
            Ok(line.transpose()?.map(|(row, overlaps)| (self.survey.rows_before[holder] + row, overlaps)))
        })
    }

    /// The first row of each record, in rising order.
    pub(super) fn records<'s>(&'s self, spans: &'s [Span]) -> impl Iterator<Item = io::Result<Entry>> + 's {
        self.entries(spans).filter_ok(|entry| entry.starts_record != 0)
    }

    pub(super) fn bodies<'s>(&'s self, spans: &'s [Span], file: SpoolFile) -> Bodies<'s> {
        Bodies { spools: self, spans, file, open: None, left: 0, bytes: Vec::new() }
    }
}

/// The rows or the wordings of some spans, to be taken in step with their entries.
pub struct Bodies<'s> {
    spools: &'s Spools,
    /// Those that are not opened yet.
    spans: &'s [Span],
    file: SpoolFile,
    open: Option<BufReader<Box<dyn Read + Send>>>,
    /// The bytes that the open one still has.
    left: u64,
    bytes: Vec<u8>,
}

impl Bodies<'_> {
    /// `entry` is the one after that of the last call.
    pub fn next_of(&mut self, entry: &Entry) -> io::Result<&[u8]> {
        let count = if self.file == SpoolFile::Rows { entry.bytes } else { 4 * entry.wording[1] };
        while self.left < count {
            let span = self.spans.split_off_first().ok_or_else(|| io::Error::other("a spool is damaged"))?;
            self.left = span.to[self.file as usize] - span.from[self.file as usize];
            self.open = Some(self.spools.open(span, self.file)?);
        }
        self.left -= count;
        if let Some(open) = &mut self.open {
            next_bytes(open, count, &mut self.bytes)?;
        }
        Ok(&self.bytes)
    }
}
