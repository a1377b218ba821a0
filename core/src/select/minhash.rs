//! The keys under which likely copies meet: bands of a MinHash signature.
//!
//! One hash per shingle picks a bin, and each bin keeps its least hash (one-permutation hashing), so the cost does
//! not grow with the signature. Empty bins borrow from a pseudo-random other (Shrivastava's optimal densification).

use super::likeness::{Text, Wording};
use super::units::hash_units;
use crate::processor::random;

const BINS: usize = 112;

fn signature(wording: &Wording) -> [u32; BINS] {
    let mut least = [u32::MAX; BINS];
    for hash in wording.shingles() {
        let bin = &mut least[(((hash >> 32) * BINS as u64) >> 32) as usize];
        *bin = (*bin).min(hash as u32 >> 1);
    }
    if least == [u32::MAX; BINS] {
        return least;
    }
    std::array::from_fn(|bin| {
        let (mut lender, mut attempt) = (bin, 0);
        while least[lender] == u32::MAX {
            lender = (random(bin as u64, attempt) % BINS as u64) as usize;
            attempt += 1;
        }
        least[lender]
    })
}

/// The longest bands in which a pair at the threshold still meets nine times in ten: 14 bands of 8 at 0.8.
fn band_length(threshold: f64) -> usize {
    let meets = |length: &usize| 1.0 - (1.0 - threshold.powi(*length as i32)).powi((BINS / length) as i32) >= 0.9;
    [8, 7, 4].into_iter().find(meets).unwrap_or(2)
}

/// Records meet only if they have the same `context`.
pub fn meeting_keys(wording: &Wording, context: u64, threshold: f64) -> Vec<u64> {
    let mut keys: Vec<u64> = signature(wording).chunks(band_length(threshold)).map(hash_units).collect();
    // Where thousands share a passage, its bands are too crowded for copies to meet in. These two keys are not.
    let (mut whole, mut ends) = (0, Vec::new());
    for Text { units, .. } in wording.texts() {
        whole = random(whole, hash_units(units));
        ends.extend(units.iter().take(8).chain(units.iter().rev().take(8)));
    }
    keys.extend([whole, hash_units(&ends)]);
    (0..).zip(keys).map(|(band, key)| random(key ^ context, band)).collect()
}
