//! Picks each row as often as it is to be written, and posts the picks by their place in the output.

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::draws::{Allotted, Draws};
use super::letters::{Letter, bin_of};
use super::mix::Mixture;
use super::outbox::{Desk, Outbox};
use super::rounds::Round;
use super::saving::WrittenRecord;
use super::selector::{Dropped, Handed, Selector};
use super::spool::Entry;

/// A row to write. Picks sort into the order of the output.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Pick {
    pub(super) split: u64,
    /// Among the rows of its split. Once the picks are sorted, its number among all.
    pub(super) order: u64,
    pub(super) row: u64,
    pub(super) offset: u64,
    pub(super) bytes: u32,
    pub(super) unit: u32,
    pub input: u32,
    /// 1 for one pick of each record.
    pub counts_record: u32,
}

impl Letter for Pick {
    const FILE: &str = "picks";
}

/// A pick that has its number, on its way back to its row.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Placed {
    pub row: u64,
    pub pick: Pick,
}

impl Letter for Placed {
    const FILE: &str = "placed";
}

/// So many picks, of so many bytes. Counted from the first pick, it is a place among them.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "[u64; 2]", into = "[u64; 2]")]
pub struct Amount {
    pub picks: u64,
    pub bytes: u64,
}

impl From<[u64; 2]> for Amount {
    fn from([picks, bytes]: [u64; 2]) -> Self {
        Self { picks, bytes }
    }
}

impl From<Amount> for [u64; 2] {
    fn from(amount: Amount) -> Self {
        [amount.picks, amount.bytes]
    }
}

impl Amount {
    pub fn add(&mut self, more: Self) {
        self.picks += more.picks;
        self.bytes += more.bytes;
    }
}

/// Where each bin of each split starts, and then the end. `tasks` have the amount in each.
pub fn starts(tasks: &[Vec<Amount>]) -> Vec<Amount> {
    let mut starts = vec![Amount::default()];
    for bin in 0..tasks[0].len() {
        let mut end = starts[bin];
        for amounts in tasks {
            end.add(amounts[bin]);
        }
        starts.push(end);
    }
    starts
}

impl Selector<'_> {
    pub(super) fn pick(&self, stretch: usize, draws: &Draws, desk: &mut Desk) -> Result<Handed> {
        let (spools, bins) = (self.spools, self.spools.stretches());
        let mut amounts = vec![Amount::default(); draws.splits.names.len() * bins];
        let (mut picks, mut written, mut losses) = (Outbox::new(desk), Outbox::new(desk), self.losses(desk)?);
        let repeats: Vec<u64> = self.recipe.input.iter().map(|input| input.repeat.map_or(1, u64::from)).collect();
        let most_epochs = draws.mixture.as_ref().map(Mixture::most_epochs).or(repeats.iter().copied().max());
        let (all_rows, saves_index) = (spools.rows() - spools.saved_rows(), Round::Index.is_needed(self.recipe));
        // Without a shuffle, epoch follows epoch, spread over the same range as a hash.
        let spacing = u64::MAX / (all_rows * most_epochs.unwrap_or(1)).max(1);
        // The first row of the current record, and why it would be lost, until one of its rows is picked.
        let mut unpicked: Option<(Entry, Dropped)> = None;
        for row in draws.allotted(self.survivors(stretch)?) {
            let Allotted { entry, split, is_left_out_of_sample } = row?;
            let why = if is_left_out_of_sample { Dropped::NotInSample } else { Dropped::NotInMixture };
            if entry.starts_record != 0
                && let Some((record, why)) = unpicked.replace((entry, why))
            {
                losses.add(&record, why)?;
            }
            let epochs = match &draws.mixture {
                _ if split != 0 => 1,
                _ if is_left_out_of_sample => 0,
                Some(mixture) => mixture.copies(&entry, draws.lot_in_mixture(&entry)),
                None => repeats[entry.input as usize],
            };
            if let (true, Some((record, _)), 1..) = (saves_index, &unpicked, epochs) {
                let row = spools.saved_rows() + record.row;
                written.put(self.saver_of(record.unit as usize), WrittenRecord { row }, &[])?;
            }
            for epoch in 0..epochs {
                let order = match self.recipe.shuffle {
                    true => draws.place_in_shuffle(&entry, epoch),
                    false => (epoch * all_rows + entry.row) * spacing,
                };
                let Entry { row, unit, input, offset, bytes, .. } = entry;
                let (bin, counts_record) = (bin_of(order, bins), unpicked.take().is_some().into());
                amounts[split * bins + bin].add(Amount { picks: 1, bytes });
                let (split, bytes) = (split as u64, u32::try_from(bytes)?);
                picks.put(bin, Pick { split, order, row, offset, bytes, unit, input, counts_record }, &[])?;
            }
        }
        if let Some((record, why)) = unpicked {
            losses.add(&record, why)?;
        }
        picks.finish(desk)?;
        written.finish(desk)?;
        Ok(Handed::finding(&amounts)?.with_losses(losses.finish(desk)?))
    }
}
