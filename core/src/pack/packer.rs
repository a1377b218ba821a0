//! Fills rows with several samples, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::config::Pack;
use crate::processor::{Kind, Rows, random};

/// Best fit chooses among this many rows' worth of samples, within the two limits below.
const WINDOW_ROWS: usize = 256;
const WINDOW_TOKENS: std::ops::RangeInclusive<usize> = 1 << 18..=1 << 23;
/// Tokens never take as much, but the bytes of images do.
const WINDOW_BYTES: usize = 96 << 20;

/// A sample is its tokens, the JSON values that are kept with it, and its weights. A packed row has the same columns, each
/// kept one as a list, and then the length of each of its samples.
pub struct Packer {
    method: Pack,
    length: usize,
    seed: u64,
    waiting: Rows,
    /// Tokens that `drop_last` left out.
    pub dropped_tokens: u64,
}

/// The samples that go into one row.
struct Placement {
    room_left: usize,
    samples: Vec<usize>,
}

fn emit(samples: &Rows, members: impl IntoIterator<Item = usize>, out: &mut Rows) {
    for (place, member) in members.into_iter().enumerate() {
        for (to, from) in out.columns.iter_mut().zip(&samples.columns) {
            to.words.extend_from_slice(from.words(member));
            if !to.kind.has_words() {
                to.bytes.push(if place == 0 { b'[' } else { b',' });
                to.bytes.extend_from_slice(Some(from.bytes(member)).filter(|json| !json.is_empty()).unwrap_or(b"null"));
            }
        }
        out.columns[samples.columns.len()].words.push(samples.columns[0].words(member).len() as u32);
    }
    for cells in &mut out.columns {
        cells.bytes.extend((!cells.kind.has_words()).then_some(b']'));
        cells.end();
    }
}

impl Packer {
    /// The columns of packed rows whose samples have these.
    pub fn packed_kinds(kinds: &[Kind]) -> Vec<Kind> {
        [&[Kind::Sample], &kinds[1..], &[Kind::Labels]].concat()
    }

    pub fn new(method: Pack, length: usize, seed: u64, kinds: &[Kind]) -> Self {
        Self { method, length, seed, waiting: Rows::of_kinds(kinds.iter().copied()), dropped_tokens: 0 }
    }

    fn waiting_tokens(&self) -> usize {
        self.waiting.columns[0].words.len()
    }

    /// Takes a stretch of a row. A sample with no weights gets a weight of 1 for each token.
    fn wait(&mut self, rows: &Rows, row: usize, stretch: std::ops::Range<usize>) {
        for (to, from) in self.waiting.columns.iter_mut().zip(&rows.columns) {
            match from.words(row).get(stretch.clone()) {
                _ if !to.kind.has_words() => to.bytes.extend_from_slice(from.bytes(row)),
                Some(words) => to.words.extend_from_slice(words),
                None => to.words.extend(std::iter::repeat_n(1f32.to_bits(), stretch.len())),
            }
            to.end();
        }
    }

    /// Takes a sample, which for best fit fits in a row, and appends any finished rows to `out`.
    pub fn push(&mut self, rows: &Rows, row: usize, out: &mut Rows) {
        let length = rows.columns[0].words(row).len();
        if self.method == (Pack::BestFit {}) {
            self.wait(rows, row, 0..length);
            let window = (WINDOW_ROWS * self.length).clamp(*WINDOW_TOKENS.start(), *WINDOW_TOKENS.end());
            let is_full = self.waiting_tokens() >= window || self.waiting.size() >= WINDOW_BYTES;
            if is_full && self.waiting_tokens() >= 4 * self.length {
                self.fit_best(false, out);
            }
            return;
        }
        let mut start = 0;
        while start < length {
            let end = length.min(start + self.length - self.waiting_tokens());
            self.wait(rows, row, start..end);
            if self.waiting_tokens() == self.length {
                emit(&self.waiting, 0..self.waiting.len(), out);
                self.waiting.truncate(0);
            }
            start = end;
        }
    }

    pub fn finish(&mut self, out: &mut Rows) {
        match self.method {
            _ if self.waiting.is_empty() => {}
            Pack::BestFit {} => self.fit_best(true, out),
            Pack::Concat { drop_last: true } => self.dropped_tokens += self.waiting_tokens() as u64,
            Pack::Concat { drop_last: false } => emit(&self.waiting, 0..self.waiting.len(), out),
        }
        self.waiting.truncate(0);
    }

    fn fit_best(&mut self, is_last: bool, out: &mut Rows) {
        let samples = self.waiting.take();
        let mut rows = place((0..samples.len()).map(|sample| samples.columns[0].words(sample).len()), self.length);
        // The emptiest rows go round again with the next samples.
        rows.sort_by_key(|row| Reverse(row.room_left));
        let most_again = if is_last { 0 } else { rows.len() / 8 };
        let again = rows.iter().take(most_again).take_while(|row| row.room_left > self.length / 512).count();
        for sample in rows.drain(..again).flat_map(|row| row.samples) {
            self.waiting.copy_row(&samples, sample);
        }
        self.seed = random(self.seed, 0);
        rows.sort_by_key(|row| random(self.seed, row.samples[0] as u64));
        for row in rows {
            emit(&samples, row.samples, out);
        }
    }
}

/// Each row starts with the longest sample left and takes the longest that fit, but it ends with two that fill it exactly
/// where there are such. That spares the short samples, which plain best fit runs out of.
fn place(lengths: impl Iterator<Item = usize>, row_length: usize) -> Vec<Placement> {
    const PAIRS_TRIED: usize = 48;
    // Each sample's length, then its number.
    let mut left: BTreeSet<(usize, usize)> = lengths.zip(0..).collect();
    let mut rows = Vec::new();
    while let Some((length, first)) = left.pop_last() {
        let mut room = row_length.saturating_sub(length);
        let mut samples = vec![first];
        while let Some(&longest) = left.range(..(room + 1, 0)).next_back() {
            let has_partner = |&&(length, index): &&(usize, usize)| {
                left.range((room - length, 0)..(room - length + 1, 0)).any(|other| other.1 != index)
            };
            let mut next = longest;
            if longest.0 < room && room < 2 * longest.0 {
                next = *left
                    .range((room.div_ceil(2), 0)..=longest)
                    .take(PAIRS_TRIED)
                    .find(has_partner)
                    .unwrap_or(&longest);
            }
            left.remove(&next);
            room -= next.0;
            samples.push(next.1);
        }
        samples.sort_unstable();
        rows.push(Placement { room_left: room, samples });
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::processor::Cell;

    /// Every token is another, and each odd sample has its tokens' numbers as weights.
    fn numbered(lengths: &[usize]) -> Rows {
        let (mut rows, mut next) = (Rows::of_kinds([Kind::Sample, Kind::Weights]), 2u32..);
        for (index, length) in lengths.iter().enumerate() {
            let tokens: Vec<u32> = next.by_ref().take(*length).collect();
            let weights: Vec<f32> = tokens.iter().filter(|_| index % 2 == 1).map(|token| *token as f32).collect();
            rows.push(&[Cell::Tokens(&tokens), Cell::Weights(&weights)]);
        }
        rows
    }

    fn pack(method: Pack, length: usize, samples: &Rows) -> Rows {
        let kinds = [Kind::Sample, Kind::Weights];
        let (mut packer, mut packed) =
            (Packer::new(method, length, 7, &kinds), Rows::of_kinds(Packer::packed_kinds(&kinds)));
        for sample in 0..samples.len() {
            packer.push(samples, sample, &mut packed);
        }
        packer.finish(&mut packed);
        packed
    }

    fn lengths() -> impl Strategy<Value = (usize, Vec<usize>)> {
        // Some fill more than one window.
        (1..300usize, prop_oneof![9 => 0..200usize, 1 => Just(9_000)])
            .prop_flat_map(|(row, count)| (Just(row), prop::collection::vec(1..=row, count)))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_token_is_lost_or_parted_from_its_weight((length, lengths) in lengths()) {
            let samples = numbered(&lengths);
            let weighted: BTreeSet<u32> = samples.columns[1].words.iter().map(|bits| f32::from_bits(*bits) as u32).collect();
            for method in [Pack::BestFit {}, Pack::Concat { drop_last: false }] {
                let packed = pack(method, length, &samples);
                let [tokens, weights, sample_lengths] = &packed.columns[..] else { unreachable!() };
                for row in 0..packed.len() {
                    prop_assert!(tokens.words(row).len() <= length);
                    prop_assert_eq!(tokens.words(row).len(), sample_lengths.words(row).iter().sum::<u32>() as usize);
                }
                prop_assert_eq!(&tokens.ends, &weights.ends);
                for (token, bits) in tokens.words.iter().zip(&weights.words) {
                    prop_assert_eq!(f32::from_bits(*bits), if weighted.contains(token) { *token as f32 } else { 1.0 });
                }
                if method == (Pack::BestFit {}) {
                    let mut rest = tokens.words.iter().copied();
                    let mut unpacked: Vec<Vec<u32>> = sample_lengths.words.iter().map(|length| rest.by_ref().take(*length as usize).collect()).collect();
                    unpacked.sort();
                    prop_assert_eq!(unpacked, (0..samples.len()).map(|row| samples.columns[0].words(row).to_vec()).collect::<Vec<_>>());
                } else {
                    prop_assert_eq!(&tokens.words, &samples.columns[0].words);
                    prop_assert_eq!(packed.len(), tokens.words.len().div_ceil(length));
                }
            }
        }
    }
}
