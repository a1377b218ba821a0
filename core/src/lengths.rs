//! How long an input's samples are, and what each usual `max_length` would cost it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::layout::trained_tokens;
use crate::processor::Rows;

const USUAL_LIMITS: [u64; 9] = [512, 1_024, 2_048, 4_096, 8_192, 16_384, 32_768, 65_536, 131_072];
const PERCENTILES: [u64; 7] = [0, 25, 50, 75, 90, 99, 100];
/// Lengths are exact up to 2,048, and rounded up to this many bits beyond, so that their table stays small.
const BITS_KEPT: u32 = 11;

/// What one `max_length` would lose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// Those with a longer sample.
    pub records: u64,
    /// Of the longer samples, as `overflow: drop` loses them.
    pub trained_tokens_if_dropped: u64,
    /// Past the limit, as `overflow: truncate` loses them.
    pub trained_tokens_if_cut: u64,
}

/// Lengths as they are counted. The sum does not depend on how the records were grouped.
#[derive(Default, Serialize, Deserialize)]
pub struct LengthCounts {
    records: u64,
    trained_tokens: u64,
    longest: u64,
    /// For each length, the samples that have it.
    samples: BTreeMap<u64, u64>,
    /// For each limit that loses something.
    losses: BTreeMap<u64, Loss>,
}

/// The lengths of an input's samples as its processor made them, before `max_length`, dedup and sampling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LengthSummary {
    pub records: u64,
    pub trained_tokens: u64,
    /// For each percentile, the length that so many of the samples do not exceed.
    pub percentiles: Vec<(u64, u64)>,
    /// For each `max_length`, up to the first that loses nothing.
    pub losses: Vec<(u64, Loss)>,
}

/// The usual limits and the recipe's own, in rising order.
pub fn limits(own: Option<usize>) -> Vec<u64> {
    let mut limits = Vec::from_iter(USUAL_LIMITS.into_iter().chain(own.map(|own| own as u64)));
    limits.sort_unstable();
    limits.dedup();
    limits
}

impl LengthCounts {
    /// Counts the rows of one record.
    pub fn count(&mut self, rows: &Rows, limits: &[u64]) {
        let mut longest_of_record = None;
        for row in 0..rows.len() {
            let Some(length) = rows.sequences(row).map(|tokens| tokens.len() as u64).max() else { continue };
            let trained_from = |start: usize| {
                let in_column = rows.columns.iter().map(|cells| {
                    // Nothing comes before a sample's first token to predict it.
                    let start = start.max(cells.kind.is_causal().into());
                    trained_tokens(cells.kind, cells.words(row).get(start..).unwrap_or_default())
                });
                in_column.sum::<u64>()
            };
            let trained = trained_from(0);
            self.trained_tokens += trained;
            let step = 1 << (length.max(1).ilog2() + 1).saturating_sub(BITS_KEPT);
            *self.samples.entry(length.next_multiple_of(step)).or_default() += 1;
            for limit in limits.iter().take_while(|limit| **limit < length) {
                let loss = self.losses.entry(*limit).or_default();
                loss.records += u64::from(longest_of_record.is_none_or(|longest| longest <= *limit));
                loss.trained_tokens_if_dropped += trained;
                loss.trained_tokens_if_cut += trained_from(*limit as usize);
            }
            longest_of_record = longest_of_record.max(Some(length));
        }
        self.records += u64::from(longest_of_record.is_some());
        self.longest = self.longest.max(longest_of_record.unwrap_or(0));
    }

    pub fn add(&mut self, more: &Self) {
        self.records += more.records;
        self.trained_tokens += more.trained_tokens;
        self.longest = self.longest.max(more.longest);
        for (length, samples) in &more.samples {
            *self.samples.entry(*length).or_default() += samples;
        }
        for (limit, more) in &more.losses {
            let loss = self.losses.entry(*limit).or_default();
            loss.records += more.records;
            loss.trained_tokens_if_dropped += more.trained_tokens_if_dropped;
            loss.trained_tokens_if_cut += more.trained_tokens_if_cut;
        }
    }

    /// None if no sample has tokens.
    pub fn summary(&self, limits: &[u64]) -> Option<LengthSummary> {
        let all: u64 = self.samples.values().sum();
        let mut percentiles = Vec::new();
        for percent in PERCENTILES {
            let mut so_far = 0;
            let (length, _) = self.samples.iter().find(|(_, samples)| {
                so_far += **samples;
                100 * so_far >= percent * all
            })?;
            percentiles.push((percent, self.longest.min(*length)));
        }
        let shown = limits.iter().take(self.losses.len() + 1);
        let losses = shown.map(|limit| (*limit, self.losses.get(limit).copied().unwrap_or_default())).collect();
        Some(LengthSummary { records: self.records, trained_tokens: self.trained_tokens, percentiles, losses })
    }
}
