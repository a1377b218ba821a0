//! Fills rows with several samples, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::config::Pack;
use crate::processor::{Cells, Kind, Rows, random};

/// Best fit chooses among this many rows' worth of samples, within the two limits below.
const WINDOW_ROWS: usize = 256;
const WINDOW_TOKENS: std::ops::RangeInclusive<usize> = 1 << 18..=1 << 23;

/// Packed rows have two columns: the tokens, and the length of each sample among them.
pub struct Packer {
    method: Pack,
    length: usize,
    seed: u64,
    waiting: Cells,
    /// Tokens that `drop_last` left out.
    pub dropped_tokens: u64,
}

fn no_samples() -> Cells {
    Rows::of_kinds([Kind::Sample]).columns.remove(0)
}

fn emit(samples: &Cells, members: impl IntoIterator<Item = usize>, out: &mut Rows) {
    for member in members {
        out.columns[0].words.extend_from_slice(samples.words(member));
        out.columns[1].words.push(samples.words(member).len() as u32);
    }
    out.columns.iter_mut().for_each(Cells::end);
}

impl Packer {
    pub const KINDS: [Kind; 2] = [Kind::Sample, Kind::Labels];

    pub fn new(method: Pack, length: usize, seed: u64) -> Self {
        Self { method, length, seed, waiting: no_samples(), dropped_tokens: 0 }
    }

    /// Takes a sample, which for best fit is no longer than a row, and appends any finished rows to `out`.
    pub fn push(&mut self, mut sample: &[u32], out: &mut Rows) {
        if self.method == (Pack::BestFit {}) {
            self.waiting.words.extend_from_slice(sample);
            self.waiting.end();
            if self.waiting.words.len()
                >= (WINDOW_ROWS * self.length).clamp(*WINDOW_TOKENS.start(), *WINDOW_TOKENS.end()).max(4 * self.length)
            {
                self.fit_best(false, out);
            }
            return;
        }
        while !sample.is_empty() {
            let (now, later) = sample.split_at(sample.len().min(self.length - self.waiting.words.len()));
            self.waiting.words.extend_from_slice(now);
            self.waiting.end();
            if self.waiting.words.len() == self.length {
                emit(&self.waiting, 0..self.waiting.ends.len(), out);
                self.waiting.words.clear();
                self.waiting.ends.clear();
            }
            sample = later;
        }
    }

    pub fn finish(&mut self, out: &mut Rows) {
        match self.method {
            _ if self.waiting.ends.is_empty() => {}
            Pack::BestFit {} => self.fit_best(true, out),
            Pack::Concat { drop_last: true } => self.dropped_tokens += self.waiting.words.len() as u64,
            Pack::Concat { drop_last: false } => emit(&self.waiting, 0..self.waiting.ends.len(), out),
        }
        self.waiting = no_samples();
    }

    /// Each row starts with the longest sample left and takes the longest that fit, but it ends with two that fill
    /// it exactly where there are such. That spares the short samples, which plain best fit runs out of.
    fn plan(&self, samples: &Cells) -> Vec<(usize, Vec<usize>)> {
        const PAIRS_TRIED: usize = 48;
        let mut left: BTreeSet<(usize, usize)> =
            (0..samples.ends.len()).map(|index| (samples.words(index).len(), index)).collect();
        let mut rows = Vec::new();
        while let Some((length, first)) = left.pop_last() {
            let (mut room, mut members) = (self.length.saturating_sub(length), vec![first]);
            while let Some(&longest) = left.range(..(room + 1, 0)).next_back() {
                let has_partner = |&&(length, index): &&(usize, usize)| {
                    left.range((room - length, 0)..(room - length + 1, 0)).any(|other| other.1 != index)
                };
                let leaves_little = longest.0 < room && room < 2 * longest.0;
                let halves =
                    || left.range((room.div_ceil(2), 0)..=longest).take(PAIRS_TRIED).find(has_partner).copied();
                let next = leaves_little.then(halves).flatten().unwrap_or(longest);
                left.remove(&next);
                room -= next.0;
                members.push(next.1);
            }
            members.sort_unstable();
            rows.push((room, members));
        }
        rows
    }

    fn fit_best(&mut self, is_last: bool, out: &mut Rows) {
        let samples = std::mem::replace(&mut self.waiting, no_samples());
        let mut rows = self.plan(&samples);
        // The emptiest rows go round again with the next samples.
        rows.sort_by_key(|(room, _)| Reverse(*room));
        let again = rows
            .iter()
            .take(if is_last { 0 } else { rows.len() / 8 })
            .take_while(|(room, _)| *room > self.length / 512)
            .count();
        rows.drain(..again).flat_map(|(_, members)| members).for_each(|member| self.waiting.copy(&samples, member));
        self.seed = random(self.seed, 0);
        rows.sort_by_key(|(_, members)| random(self.seed, members[0] as u64));
        rows.into_iter().for_each(|(_, members)| emit(&samples, members, out));
    }
}
