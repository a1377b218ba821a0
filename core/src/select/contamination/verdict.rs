//! Which overlaps are leaks.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::index::{ContaminationIndex, Overlap, units_with_bytes, unmasked};
use super::weights::{FEWEST_WORDS, MOST_SHARERS, MOST_VARIANTS, WORD, is_stock, weight_of};
use crate::processor::Reject;

/// The reason for a record that overlaps an evaluation set.
pub const CONTAMINATED: &str = "contaminated";

const MOST_QUOTED: usize = 40;

/// For each run that training texts share with the evaluation set, the first few different texts that have it.
#[derive(Default, Serialize, Deserialize)]
pub struct Tally(HashMap<u64, Vec<u64>>);

impl Tally {
    pub fn count(&mut self, index: &ContaminationIndex, overlaps: &[Overlap]) {
        for overlap in overlaps {
            for (_, run) in index.hashed_runs(overlap.units.clone()) {
                self.add(run, overlap.host);
            }
        }
    }

    fn add(&mut self, run: u64, host: u64) {
        let sharers = self.0.entry(run).or_default();
        if sharers.len() <= MOST_VARIANTS && !sharers.contains(&host) {
            sharers.push(host);
        }
    }

    pub fn merged(mut self, other: Self) -> Self {
        for (run, hosts) in other.0 {
            for host in hosts {
                self.add(run, host);
            }
        }
        self
    }

    /// Why a record with these overlaps is dropped, once those of all `records` are counted.
    pub fn leak(&self, index: &ContaminationIndex, overlaps: &[Overlap], records: u64) -> Option<Reject> {
        for overlap in overlaps {
            let text = &index.source(overlap).units;
            let covered: usize =
                overlaps.iter().filter(|other| text.contains(&other.units.start)).map(|other| other.units.len()).sum();
            let is_long = weight_of(&index.units[overlap.units.clone()]) >= index.run_weight;
            let most = if is_long && 2 * covered > text.len() { MOST_VARIANTS } else { MOST_SHARERS };
            let is_shared_by_many =
                |run| self.0.get(&run).is_some_and(|sharers| is_stock(sharers.len(), most, records));
            if let Some(words) = index.own_words(overlap, |run| index.stock.contains(&run) || is_shared_by_many(run)) {
                return Some(index.reject(overlap, words));
            }
        }
        None
    }
}

impl ContaminationIndex {
    /// The overlaps of a record that may yet prove to be leaks, or its rejection if one surely is.
    pub fn check<'t>(&self, texts: impl Iterator<Item = &'t str>) -> Result<Vec<Overlap>, Reject> {
        let mut doubtful = Vec::new();
        for overlap in texts.flat_map(|text| self.overlaps(text)) {
            let Range { start, end } = overlap.units;
            if let Some(core) =
                self.source(&overlap).core.as_ref().filter(|core| start <= core.start && core.end <= end)
            {
                return Err(self.reject(&overlap, core.start - start..core.end - start));
            }
            if self.own_words(&overlap, |run| self.stock.contains(&run)).is_some() {
                doubtful.push(overlap);
            }
        }
        Ok(doubtful)
    }

    /// A part of an overlap that is no stock wording, and is a full run or all that stands between such wording.
    fn own_words(&self, overlap: &Overlap, is_stock_run: impl Fn(u64) -> bool) -> Option<Range<usize>> {
        let text = self.source(overlap).units.clone();
        // A stock run may reach into the overlap from either side.
        let start = overlap.units.start.saturating_sub(self.run_weight).max(text.start);
        let around = start..overlap.units.end.saturating_add(self.run_weight).min(text.end);
        let mut is_masked = self.mask(around, &is_stock_run);
        let inside = overlap.units.start - start..overlap.units.end - start;
        if is_stock_run(crate::select::units::hash_units(&self.units[overlap.units.clone()])) {
            is_masked[inside.clone()].fill(true);
        }
        for stretch in unmasked(&is_masked) {
            let shared = stretch.start.max(inside.start)..stretch.end.min(inside.end);
            let Some(words) = self.units.get(start + shared.start..start + shared.end) else { continue };
            let is_long_enough =
                weight_of(words) >= FEWEST_WORDS * WORD || overlap.units == text && words.len() >= FEWEST_WORDS;
            if weight_of(words) >= self.run_weight || shared == stretch && is_long_enough {
                return Some(shared.start - inside.start..shared.end - inside.start);
            }
        }
        None
    }

    fn reject(&self, overlap: &Overlap, quoted: Range<usize>) -> Reject {
        let (_, bytes) = units_with_bytes(&overlap.words);
        let end = quoted.end.min(quoted.start + MOST_QUOTED);
        let words = &overlap.words[bytes[quoted.start].start..bytes[end - 1].end];
        let (more, place) = (if end < quoted.end { "…" } else { "" }, &self.places[self.source(overlap).record]);
        Reject::dropped(CONTAMINATED).because(format!("it overlaps {}:{}: \"{words}{more}\"", place.file, place.line))
    }
}
