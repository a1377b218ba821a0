//! Brings records with equal hashes to one task. Sorted there, the earliest comes first whatever the workers did.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::contamination::Tally;
use super::outbox::{Desk, Letter, Outbox, bin_of};
use super::rounds::Round;
use super::selector::Selector;
use super::spool::Entry;

/// What names a record to the user, and tells an exact copy of it.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Record {
    pub content: [u64; 2],
    /// Its first.
    pub row: u64,
    line: u64,
    source: u64,
}

impl Letter for Record {
    const FILE: &str = "records";
}

impl Record {
    pub fn of(entry: &Entry) -> Self {
        Self { content: entry.content, row: entry.row, line: entry.line, source: entry.source.into() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Duplicate {
    pub(super) row: u64,
    pub(super) original: u64,
    /// These two are the original's.
    pub line: u64,
    pub source: u32,
    pub is_exact: u32,
}

impl Letter for Duplicate {
    const FILE: &str = "copies";
}

impl Duplicate {
    pub(super) fn new(row: u64, content: [u64; 2], original: &Record) -> Self {
        let (source, is_exact) = (original.source as u32, (content == original.content).into());
        Self { row, original: original.row, line: original.line, source, is_exact }
    }
}

impl Selector<'_> {
    /// Leaks take no part.
    pub(super) fn post_hashes(&self, stretch: usize, tally: &Tally, desk: &mut Desk) -> Result<()> {
        let (spools, mut leaks) = (self.spools, self.leaks(stretch, tally));
        let (spans, bins) = (spools.spans(stretch), spools.stretches());
        for part in spans.iter().filter_map(|span| spools.saved.get(span.holder)) {
            part.verify()?;
        }
        if self.is_near() {
            let mut keys = Outbox::new(desk);
            for key in spools.meeting_keys(spans) {
                let key = key?;
                if leaks.of(key.row)?.is_none() {
                    keys.put(bin_of(key.key, bins), key, &[])?;
                }
            }
            return Ok(keys.finish(desk)?);
        }
        let mut records = Outbox::new(desk);
        for entry in spools.records(spans) {
            let entry = entry?;
            if leaks.of(entry.row)?.is_none() {
                records.put(bin_of(entry.content[0], bins), Record::of(&entry), &[])?;
            }
        }
        Ok(records.finish(desk)?)
    }

    pub(super) fn find_exact_copies(&self, bin: usize, desk: &mut Desk) -> Result<()> {
        let (mut records, mut copies) = (self.inbox::<Record>(Round::Hash, bin)?, Outbox::new(desk));
        while let Some(first) = records.next_letter()? {
            self.spools.progress.go_on()?;
            while let Some(Record { row, content, .. }) = records.next_if(|next| next.content == first.content)? {
                // What an earlier run has written stays, whatever it is like.
                if row >= self.spools.saved_rows() {
                    copies.put(self.spools.stretch_of(row), Duplicate::new(row, content, &first), &[])?;
                }
            }
        }
        Ok(copies.finish(desk)?)
    }
}
