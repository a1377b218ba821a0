//! The rows that one task writes, in their order.

use std::io::{self, Read};

use super::deal::Dealt;
use super::inbox::{Bin, Inbox};
use super::letters::Letter;
use super::picks::Pick;
use super::rounds::Round;
use super::selector::Summary;
use super::slices::{Selection, Slice};
use super::spool::SpoolFile;
use super::spools::Spools;
use crate::processor::Rows;
use crate::store::Mirror;

const BATCH_BYTES: u64 = 256 << 10;

fn damaged() -> io::Error {
    io::Error::other("a spool is damaged")
}

enum Source {
    Dealt(Inbox<Dealt>),
    /// The rows are still in the spools.
    Picks(Inbox<Pick>),
}

pub struct RowFeed {
    source: Source,
    /// What is left of them.
    slices: std::vec::IntoIter<Slice>,
    current: Option<(u64, Slice)>,
}

/// Rows of one slice.
pub struct RowBatch {
    /// The number of that slice's first pick.
    pub slice: u64,
    pub picks: Vec<Pick>,
    /// Empty if the rows are still in the spools.
    bytes: Vec<u8>,
}

impl RowFeed {
    /// The round whose summary [`Self::open`] takes.
    pub fn last_round(spools: &Spools) -> Round {
        if spools.survey.deals { Round::Deal } else { Round::Order }
    }

    pub fn open(spools: &Spools, selection: &Selection, summary: &Summary, task: usize) -> io::Result<Self> {
        let slices = selection.assignments[task].slices.clone();
        let wanted = slices[0].picks.start..slices[slices.len() - 1].picks.end;
        let source = if spools.survey.deals {
            Source::Dealt(Inbox::open(&spools.work, &summary.posts, task)?)
        } else {
            let (mut runs, bins) = (Vec::new(), spools.stretches());
            for (number, held) in selection.starts.windows(2).enumerate() {
                let offset = |pick: u64| (pick.clamp(held[0], held[1]) - held[0]) * size_of::<Pick>() as u64;
                let (start, end) = (offset(wanted.start), offset(wanted.end));
                if start < end {
                    let bin = Bin::of(&spools.work, &summary.posts[number % bins], Pick::FILE, number / bins);
                    let Bin { file, range } = bin.ok_or_else(damaged)?;
                    let run = Bin { file, range: range.start + start..range.start + end };
                    runs.push((Box::new(run) as Box<dyn Read + Send>, end - start));
                }
            }
            Source::Picks(Inbox::of_runs(runs)?)
        };
        Ok(Self { source, slices: slices.into_iter(), current: None })
    }

    pub fn next_batch(&mut self) -> io::Result<Option<RowBatch>> {
        if self.current.as_ref().is_none_or(|(_, rest)| rest.picks.is_empty()) {
            self.current = self.slices.next().map(|slice| (slice.picks.start, slice));
        }
        let Some((slice, rest)) = &mut self.current else { return Ok(None) };
        let (mut batch, mut size) = (RowBatch { slice: *slice, picks: Vec::new(), bytes: Vec::new() }, 0);
        while size < BATCH_BYTES
            && let Some(number) = rest.picks.next()
        {
            let pick = match &mut self.source {
                Source::Picks(picks) => picks.next_letter()?,
                Source::Dealt(rows) => {
                    let dealt = rows.next_letter()?;
                    batch.bytes.extend_from_slice(rows.body());
                    dealt.map(|Dealt(pick)| pick)
                }
            };
            let pick = pick.filter(|pick| pick.order == number).ok_or_else(damaged)?;
            size += u64::from(pick.bytes);
            batch.picks.push(pick);
        }
        Ok(Some(batch))
    }
}

impl RowBatch {
    pub fn size(&self) -> usize {
        self.picks.iter().map(|pick| pick.bytes as usize).sum()
    }

    /// Rows that lie together are read together.
    fn fetch(&mut self, spools: &Spools) -> io::Result<()> {
        let (mut runs, mut end) = (Vec::new(), 0);
        for run in self.picks.chunk_by(|a, b| a.unit == b.unit && a.offset + u64::from(a.bytes) == b.offset) {
            let start = end;
            end += run.iter().map(|pick| pick.bytes as usize).sum::<usize>();
            runs.push((run[0].unit, run[0].offset, start..end));
        }
        self.bytes = vec![0; end];
        // In the order of the disk, which opens each file once.
        runs.sort_unstable_by_key(|(unit, offset, _)| (*unit, *offset));
        for of_unit in runs.chunk_by(|a, b| a.0 == b.0) {
            let file = Mirror::new(spools.file_of_unit(of_unit[0].0 as usize, SpoolFile::Rows))?;
            for (_, offset, place) in of_unit {
                file.read_exact_at(*offset, &mut self.bytes[place.clone()])?;
            }
        }
        Ok(())
    }

    /// Appends its rows to `out`.
    pub fn decode(&mut self, spools: &Spools, out: &mut Rows) -> io::Result<()> {
        if self.bytes.is_empty() {
            self.fetch(spools)?;
        }
        let mut rest = self.bytes.as_slice();
        for column in (0..out.columns.len()).cycle().take(self.picks.len() * out.columns.len()) {
            let cell = rest
                .split_first_chunk()
                .and_then(|(length, rest)| rest.split_at_checked(u32::from_ne_bytes(*length) as usize));
            let (cell, after) = cell.ok_or_else(damaged)?;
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
