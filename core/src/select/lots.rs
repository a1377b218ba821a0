//! Lots are counted by their top bits, so that a draw from any number of rows holds only one bucket in memory.

pub const BUCKETS: usize = 1 << BUCKET_BITS;
const BUCKET_BITS: u32 = 12;

pub fn bucket(lot: u64) -> usize {
    (lot >> (64 - BUCKET_BITS)) as usize
}

/// For each input, what is at hand in each bucket.
pub struct Stock(Vec<Vec<u64>>);

impl Stock {
    pub fn new(inputs: usize) -> Self {
        Self(vec![vec![0; BUCKETS]; inputs])
    }

    pub fn count(&mut self, input: u32, lot: u64, amount: u64) {
        self.0[input as usize][bucket(lot)] += amount;
    }

    pub fn at_hand(stocks: &[Stock], input: usize) -> u64 {
        stocks.iter().flat_map(|stock| &stock.0[input]).sum()
    }

    /// The first bucket that does not fit whole in `wanted`, and what is still wanted of it. `wanted` is less than all.
    pub fn last_bucket(stocks: &[Stock], input: usize, mut wanted: u64) -> (usize, u64) {
        let in_bucket = |bucket: usize| stocks.iter().map(|stock| stock.0[input][bucket]).sum::<u64>();
        let mut last = 0;
        while in_bucket(last) <= wanted {
            wanted -= in_bucket(last);
            last += 1;
        }
        (last, wanted)
    }
}
