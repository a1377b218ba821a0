//! Leaves out the records that are leaks or copies.

use std::io;
use std::iter::Peekable;

use anyhow::Result;
use itertools::Itertools;

use super::contamination::Tally;
use super::copies::Duplicate;
use super::letters::Letter;
use super::outbox::{Desk, PostWriter};
use super::rounds::Round;
use super::selector::{Dropped, Handed, Selector};
use super::spool::Entry;
use crate::processor::Reject;

impl Letter for Entry {
    const FILE: &str = "survivors";
}

/// The rows of a stretch's records that are neither leaks nor copies, numbered among this run's rows alone.
pub type Survivors<'s> = Box<dyn Iterator<Item = io::Result<Entry>> + 's>;

/// Why records are leaks, by their first rows. It is asked about rows in rising order.
pub struct Leaks<'s>(Peekable<Box<dyn Iterator<Item = io::Result<Leak>> + 's>>);

type Leak = (u64, Reject);

impl Leaks<'_> {
    pub fn of(&mut self, row: u64) -> io::Result<Option<&Reject>> {
        while let Some(passed) = self.0.next_if(|leak| !leak.as_ref().is_ok_and(|(at, _)| *at >= row)) {
            passed?;
        }
        Ok(self.0.peek().and_then(|leak| leak.as_ref().ok()).filter(|(at, _)| *at == row).map(|(_, reject)| reject))
    }
}

impl<'s> Selector<'s> {
    pub(super) fn tally(&self, stretch: usize) -> io::Result<Tally> {
        let mut tally = Tally::default();
        if let Some(evaluation) = self.evaluation {
            for record in self.spools.overlaps(stretch) {
                tally.count(evaluation, &record?.1);
            }
        }
        Ok(tally)
    }

    pub(super) fn leaks<'l>(&'l self, stretch: usize, tally: &'l Tally) -> Leaks<'l> {
        let (overlaps, records) = (self.spools.overlaps(stretch), self.spools.survey.records);
        let leaks =
            overlaps.filter_map_ok(move |(row, found)| Some((row, tally.leak(self.evaluation?, &found, records)?)));
        Leaks((Box::new(leaks) as Box<dyn Iterator<Item = _>>).peekable())
    }

    pub(super) fn sift(&self, stretch: usize, tally: &Tally, desk: &mut Desk) -> Result<Handed> {
        let found_in = if self.is_near() { Round::Compare } else { Round::Match };
        let mut copies = self.recipe.dedup.as_ref().map(|_| self.inbox::<Duplicate>(found_in, stretch)).transpose()?;
        let (mut leaks, mut losses) = (self.leaks(stretch, tally), self.losses(desk)?);
        let (mut survivors, mut is_dropped) = (PostWriter::create(desk, Entry::FILE)?, false);
        let saved_rows = self.spools.saved_rows();
        for entry in self.spools.entries(self.spools.own_spans(stretch)) {
            let entry = entry?;
            if entry.starts_record != 0 {
                let copy = copies.as_mut().map(|copies| copies.next_if(|copy| copy.row == entry.row));
                let why = match copy.transpose()?.flatten() {
                    Some(copy) if copy.original < saved_rows => Some(Dropped::CopyOfEarlier(copy)),
                    Some(copy) => Some(Dropped::CopyOf(copy)),
                    None => leaks.of(entry.row)?.cloned().map(Dropped::Contaminated),
                };
                is_dropped = why.is_some();
                if let Some(why) = why {
                    losses.add(&entry, why)?;
                }
            }
            if !is_dropped {
                survivors.put(stretch, &Entry { row: entry.row - saved_rows, ..entry }, &[])?;
            }
        }
        survivors.finish(desk)?;
        Ok(Handed::default().with_losses(losses.finish(desk)?))
    }

    pub(super) fn survivors(&self, stretch: usize) -> Result<Survivors<'s>> {
        let spools = self.spools;
        if !Round::Sift.is_needed(self.recipe) {
            return Ok(Box::new(spools.entries(spools.spans(stretch))));
        }
        let mut inbox = self.inbox::<Entry>(Round::Sift, stretch)?;
        Ok(Box::new(std::iter::from_fn(move || spools.progress.go_on().and_then(|()| inbox.next_letter()).transpose())))
    }
}
