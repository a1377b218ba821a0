//! What selecting comes to: the rows to write in their order, cut into slices that each start a shard.

use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::draws::Draws;
use super::letters::Letter;
use super::mix::Mixture;
use super::outbox::{Desk, Outbox, PostWriter};
use super::picks::{Amount, Pick, Placed};
use super::rounds::Round;
use super::selector::Selector;
use crate::manifest::Share;

/// Dealt rows go to at most so many tasks for each stretch, or to this many in all, so that each gets large ranges.
const TASKS_FOR_STRETCH: usize = 4;
const FEWEST_TASKS: usize = 128;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub picks: Range<u64>,
    /// Roughly.
    pub bytes: u64,
}

/// What one task writes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Assignment {
    pub split: String,
    /// One at least, with no gap between them.
    pub slices: Vec<Slice>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    pub assignments: Vec<Assignment>,
    pub mixture: Vec<Share>,
    /// The number of the first pick in each bin of each split, and then the end.
    pub(super) starts: Vec<u64>,
}

/// The slices of a split that lies between two places. It is cut at or soon after each of the `cuts`.
fn slices(first: Amount, end: Amount, cuts: impl Iterator<Item = Amount>, rows_together: u64) -> Vec<Slice> {
    let (mut slices, mut start) = (Vec::new(), first);
    for cut in cuts.chain([end]) {
        let picks =
            first.picks + (cut.picks - first.picks).next_multiple_of(rows_together).min(end.picks - first.picks);
        if picks > start.picks {
            let bytes = if picks == end.picks { end.bytes } else { cut.bytes };
            slices.push(Slice { picks: start.picks..picks, bytes: bytes - start.bytes });
            start = Amount { picks, bytes };
        }
    }
    slices
}

impl Selector<'_> {
    /// Numbers the picks of one bin. Returns, for each split, the places at which another slice's bytes are full.
    pub(super) fn order(&self, bin: usize, draws: &Draws, desk: &mut Desk) -> Result<Vec<Vec<Amount>>> {
        let (spools, starts) = (self.spools, (self.summary)(Round::Pick)?.finding::<Vec<Amount>>()?);
        let (mut picks, mut placed) = (self.inbox::<Pick>(Round::Pick, bin)?, Outbox::new(desk));
        let mut sorted = (!spools.survey.deals).then(|| PostWriter::create(desk, Pick::FILE)).transpose()?;
        let mut cuts = vec![Vec::new(); draws.splits.names.len()];
        for (split, cuts) in cuts.iter_mut().enumerate() {
            let (first, mut place) = (starts[split * spools.stretches()], starts[split * spools.stretches() + bin]);
            while let Some(pick) = picks.next_if(|pick| pick.split == split as u64)? {
                spools.progress.go_on()?;
                let (pick, row) = (Pick { order: place.picks, ..pick }, spools.saved_rows() + pick.row);
                match &mut sorted {
                    Some(sorted) => sorted.put(split, &pick, &[])?,
                    None => placed.put(spools.stretch_of(row), Placed { row, pick }, &[])?,
                }
                place.add(Amount { picks: 1, bytes: pick.bytes.into() });
                if (place.bytes - first.bytes) % self.slice_size.bytes.max(1) < pick.bytes.into() {
                    cuts.push(place);
                }
            }
        }
        sorted.map(|sorted| sorted.finish(desk)).transpose()?;
        placed.finish(desk)?;
        Ok(cuts)
    }

    /// `cuts` are those of each bin.
    pub(super) fn selection(&self, draws: Draws, cuts: &[Vec<Vec<Amount>>]) -> Result<Selection> {
        let (starts, bins) = ((self.summary)(Round::Pick)?.finding::<Vec<Amount>>()?, cuts.len());
        let of_split = |split: usize| {
            let cuts = cuts.iter().flat_map(|of_bin| of_bin[split].iter().copied());
            slices(starts[split * bins], starts[(split + 1) * bins], cuts, self.slice_size.rows_together)
        };
        let all: Vec<Vec<Slice>> = (0..draws.splits.names.len()).map(of_split).collect();
        let most_tasks = match self.spools.survey.deals {
            true => FEWEST_TASKS.max(TASKS_FOR_STRETCH * bins),
            false => usize::MAX,
        };
        let together = all.iter().map(Vec::len).sum::<usize>().div_ceil(most_tasks).max(1);
        let mut assignments = Vec::new();
        for (split, slices) in draws.splits.names.iter().zip(&all) {
            for slices in slices.chunks(together) {
                assignments.push(Assignment { split: split.to_string(), slices: slices.to_vec() });
            }
        }
        let mixture = draws.mixture.map(Mixture::shares).unwrap_or_default();
        Ok(Selection { assignments, mixture, starts: starts.iter().map(|start| start.picks).collect() })
    }
}
