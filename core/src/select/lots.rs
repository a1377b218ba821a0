//! Lots are counted by their top bits, so that a draw from any number of rows holds only one bucket in memory.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const BUCKETS: usize = 1 << BUCKET_BITS;
const BUCKET_BITS: u32 = 12;

pub fn bucket(lot: u64) -> usize {
    (lot >> (64 - BUCKET_BITS)) as usize
}

/// For each input that has any, what is at hand in each bucket.
#[derive(Default, Serialize, Deserialize)]
pub struct Stock(BTreeMap<u32, Vec<u64>>);

impl Stock {
    pub fn count(&mut self, input: u32, lot: u64, amount: u64) {
        self.0.entry(input).or_insert_with(|| vec![0; BUCKETS])[bucket(lot)] += amount;
    }

    fn of_input(stocks: &[Stock], input: usize) -> impl Iterator<Item = &Vec<u64>> {
        stocks.iter().filter_map(move |stock| stock.0.get(&(input as u32)))
    }

    pub fn at_hand(stocks: &[Stock], input: usize) -> u64 {
        Self::of_input(stocks, input).flatten().sum()
    }

    /// The first bucket that does not fit whole in `wanted`, and what is still wanted of it. `wanted` is less than all.
    pub fn last_bucket(stocks: &[Stock], input: usize, mut wanted: u64) -> (usize, u64) {
        let in_bucket = |bucket: usize| Self::of_input(stocks, input).map(|buckets| buckets[bucket]).sum::<u64>();
        let mut last = 0;
        while in_bucket(last) <= wanted {
            wanted -= in_bucket(last);
            last += 1;
        }
        (last, wanted)
    }
}
