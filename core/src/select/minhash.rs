//! MinHash over character 5-grams, which serves Chinese as well as spaced scripts.
//!
//! One hash per shingle picks a bin, and each bin keeps its least hash (one-permutation hashing), so the cost does
//! not grow with the signature. Empty bins borrow from a pseudo-random other (Shrivastava's optimal densification).

use bytemuck::{Pod, Zeroable};

use crate::processor::random;

const BINS: usize = 112;
const SHINGLE: usize = 5;

/// Sixteen bits of each bin's least hash.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Signature([[u16; 16]; BINS / 16]);

/// Texts are alike only under the same `context`. A shared system prompt would otherwise outweigh what differs.
pub fn signature<'t>(texts: impl IntoIterator<Item = &'t str>, context: u64) -> Signature {
    let mut least = [u32::MAX; BINS];
    let mut add = |window: u128| {
        let product = u128::from(window as u64 ^ context ^ 0x9E37_79B9_7F4A_7C15)
            * u128::from((window >> 64) as u64 ^ 0xD6E8_FEB8_6659_FD93);
        let hash = ((product >> 64) as u64 ^ product as u64).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let bin = &mut least[(((hash >> 32) * BINS as u64) >> 32) as usize];
        *bin = (*bin).min((hash ^ hash >> 29) as u32 >> 1);
    };
    let (mut window, mut length, mut after_space) = (0u128, 0, true);
    // Letter case and the amount of white space do not count.
    for character in texts.into_iter().flat_map(|text| text.trim().chars().chain([' '])) {
        let is_space = character <= ' ';
        if std::mem::replace(&mut after_space, is_space) & is_space {
            continue;
        }
        window = (window << 21 | u128::from(character.to_ascii_lowercase().max(' '))) & ((1 << (21 * SHINGLE)) - 1);
        length += 1;
        if length >= SHINGLE {
            add(window);
        }
    }
    if length < SHINGLE {
        add(window);
    }
    let filled = |bin: usize| {
        let others = (0..).map(|attempt| (random(bin as u64, attempt) % BINS as u64) as usize);
        [bin].into_iter().chain(others).map(|bin| least[bin]).find(|hash| *hash != u32::MAX).unwrap_or(0) as u16
    };
    Signature(bytemuck::cast(std::array::from_fn::<_, 7, _>(|row| {
        std::array::from_fn::<_, 16, _>(|column| filled(row * 16 + column))
    })))
}

impl Signature {
    fn bins(&self) -> &[u16] {
        self.0.as_flattened()
    }

    /// An estimate of the Jaccard similarity.
    pub fn similarity(&self, other: &Self) -> f64 {
        self.bins().iter().zip(other.bins()).filter(|(a, b)| a == b).count() as f64 / BINS as f64
    }

    /// The longest bands in which a pair at the threshold still meets nine times in ten: 14 bands of 8 at 0.8.
    pub fn band_length(threshold: f64) -> usize {
        let meets = |length: &usize| 1.0 - (1.0 - threshold.powi(*length as i32)).powi((BINS / length) as i32) >= 0.9;
        [8, 7, 4].into_iter().find(meets).unwrap_or(2)
    }

    pub fn bands(&self, length: usize) -> impl Iterator<Item = u64> {
        (0..)
            .zip(self.bins().chunks(length))
            .map(|(band, bins)| xxhash_rust::xxh3::xxh3_64_with_seed(bytemuck::cast_slice(bins), band))
    }
}
