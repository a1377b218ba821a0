//! Reads the rows of a stretch in the order in which they lie, and posts each to the task that writes it.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};

use super::letters::Letter;
use super::outbox::{Desk, Outbox};
use super::picks::{Pick, Placed};
use super::rounds::Round;
use super::selector::Selector;
use super::slices::Selection;
use super::spool::SpoolFile;

/// Its body is the row.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Dealt(pub Pick);

impl Letter for Dealt {
    const FILE: &str = "dealt";

    fn body_bytes(&self) -> usize {
        self.0.bytes as usize
    }
}

impl Selector<'_> {
    pub(super) fn deal(&self, stretch: usize, desk: &mut Desk) -> Result<()> {
        let Selection { assignments, .. } = (self.summary)(Round::Order)?.finding()?;
        let first_picks: Vec<u64> = assignments.iter().map(|task| task.slices[0].picks.start).collect();
        let (mut placed, mut dealt) = (self.inbox::<Placed>(Round::Order, stretch)?, Outbox::new(desk));
        let spans = self.spools.own_spans(stretch);
        let (mut entries, mut rows) = (self.spools.entries(spans), self.spools.bodies(spans, SpoolFile::Rows));
        while placed.peek().is_some()
            && let Some(entry) = entries.next().transpose()?
        {
            let row = rows.next_of(&entry)?;
            while let Some(Placed { pick, .. }) = placed.next_if(|placed| placed.row == entry.row)? {
                dealt.put(first_picks.partition_point(|first| *first <= pick.order) - 1, Dealt(pick), row)?;
            }
        }
        Ok(dealt.finish(desk)?)
    }
}
