//! Cuts the rows of all spools into stretches, one for each task of a round. No result depends on the cuts.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::rounds::Round;
use super::saved::SavedPart;
use super::spool::{Entry, Mark, Outline, SpoolFile};
use crate::config::Recipe;

const MOST_STRETCHES: u64 = 1_024;
const FEWEST_ROWS: u64 = 64;
/// Spools of up to this size are likely to be in the memory of the machine that has just written them.
const CACHED_BYTES: u64 = 4 << 30;

/// The spool of a finished task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Unit {
    /// In the run's work.
    pub folder: String,
    /// Those of its file that lie before it.
    pub lines_before: u64,
    /// The size of each of its files.
    pub end: Mark,
}

/// Whole records that lie together in one unit, or in one part of a saved index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Span {
    /// Saved parts are numbered first, then units.
    pub holder: usize,
    pub from: Mark,
    pub to: Mark,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    pub rows: Range<u64>,
    /// All of them saved, or none.
    pub spans: Vec<Span>,
}

/// Rows are numbered through the records of earlier runs, and then through the units.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    pub units: Vec<Unit>,
    /// For each holder, and then for the end.
    pub rows_before: Vec<u64>,
    pub stretches: Vec<Stretch>,
    /// Where each input's rows start among those of the units.
    pub first_rows: Vec<u64>,
    /// How many records the units hold.
    pub records: u64,
    /// Whether rows are sent to the tasks that write them. Otherwise those read them where they lie.
    pub deals: bool,
}

/// How a run keeps its work.
#[derive(Clone, Copy)]
pub struct Setting {
    pub unit_bytes: u64,
    pub is_in_bucket: bool,
    pub has_many_workers: bool,
}

fn rows_until(mark: &Mark) -> u64 {
    mark[SpoolFile::Index as usize] / size_of::<Entry>() as u64
}

/// Each task reads a range of every other's file, so with more of them the ranges get small. A request to a bucket is to
/// bring a sixteenth of a unit; on disk, a 256th will do.
fn stretch_count(bytes: u64, rows: u64, unit_bytes: u64, is_in_bucket: bool) -> u64 {
    let smallest_range = (unit_bytes / if is_in_bucket { 16 } else { 256 }).max(1);
    1 << (bytes / smallest_range).isqrt().min(rows / FEWEST_ROWS).clamp(1, MOST_STRETCHES).ilog2()
}

impl Survey {
    pub fn new(recipe: &Recipe, saved: &[SavedPart], spools: Vec<(Unit, &Outline)>, setting: Setting) -> Self {
        let mut survey = Self { rows_before: vec![0], first_rows: vec![0; recipe.input.len()], ..Self::default() };
        // The smallest spans, each with the row at which it ends.
        let mut pieces: Vec<(Span, u64)> = Vec::new();
        for (holder, part) in saved.iter().enumerate() {
            let end = survey.rows_before[holder] + part.records();
            pieces.push((Span { holder, from: Mark::default(), to: part.end() }, end));
            survey.rows_before.push(end);
        }
        for (holder, (unit, outline)) in (saved.len()..).zip(spools) {
            let (before, mut from) = (survey.rows_before[holder], Mark::default());
            for to in &outline.marks {
                pieces.push((Span { holder, from, to: *to }, before + rows_until(to)));
                from = *to;
            }
            for (input, rows) in &outline.rows_of_input {
                survey.first_rows[input + 1..].iter_mut().for_each(|first| *first += rows);
            }
            survey.records += outline.records;
            survey.rows_before.push(before + rows_until(&from));
            survey.units.push(Unit { end: from, ..unit });
        }
        survey.cut(pieces, saved.len(), setting);
        // Dealing copies every row once more. It spares a read for each row of a shuffle, and in a bucket one for each gap.
        let rows_bytes: u64 = survey.units.iter().map(|unit| unit.end[SpoolFile::Rows as usize]).sum();
        let is_worth_it = setting.is_in_bucket || setting.has_many_workers || rows_bytes > CACHED_BYTES;
        survey.deals = Round::Deal.is_needed(recipe) && is_worth_it;
        survey
    }

    fn cut(&mut self, pieces: Vec<(Span, u64)>, saved_parts: usize, Setting { unit_bytes, is_in_bucket, .. }: Setting) {
        let size = |span: &Span| span.to.iter().sum::<u64>() - span.from.iter().sum::<u64>();
        let all_bytes: u64 = pieces.iter().map(|(span, _)| size(span)).sum();
        let count = stretch_count(all_bytes, pieces.last().map_or(0, |(_, end)| *end), unit_bytes, is_in_bucket);
        let (mut bytes_before, mut current) = (0, None);
        for (span, end) in pieces.into_iter().filter(|(span, _)| size(span) > 0) {
            let place = ((bytes_before + size(&span) / 2) * count / all_bytes, span.holder < saved_parts);
            bytes_before += size(&span);
            if current.replace(place) != Some(place) {
                let start = self.stretches.last().map_or(0, |stretch| stretch.rows.end);
                self.stretches.push(Stretch { rows: start..start, spans: Vec::new() });
            }
            let stretch = self.stretches.last_mut().expect("one was pushed");
            stretch.rows.end = end;
            match stretch.spans.last_mut() {
                Some(last) if last.holder == span.holder => last.to = span.to,
                _ => stretch.spans.push(span),
            }
        }
        if self.stretches.is_empty() {
            self.stretches.push(Stretch { rows: 0..0, spans: Vec::new() });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_stay_large_however_large_the_corpus() {
        let count = |bytes| stretch_count(bytes, u64::MAX, 256 << 20, true);
        assert_eq!([0, 1 << 30, 1 << 40, 10 << 40, 1 << 50].map(count), [1, 8, 256, 512, 1_024]);
    }
}
