//! Brings records with equal hashes to one task. Sorted there, the earliest comes first whatever the workers did.

use anyhow::Result;

use super::contamination::Tally;
use super::copies::{Duplicate, Record};
use super::letters::bin_of;
use super::outbox::{Desk, Outbox};
use super::rounds::Round;
use super::selector::Selector;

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
