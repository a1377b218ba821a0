//! What tasks send to the tasks of a later round.
//!
//! A task writes one file for each kind of letter, with a bin for each receiver, so that a receiver reads one range of it.
//!
//! ```text
//! task 0   | bin 0 | bin 1 | bin 2 |
//! task 1   | bin 0   | bin 1 | bin 2 |      the next round's task 1 merges every bin 1
//! ```

use std::collections::BTreeMap;

use bytemuck::Pod;
use serde::{Deserialize, Serialize};

/// The letters in a bin are in order.
pub trait Letter: Pod + Ord + Send {
    const FILE: &str;

    /// How many bytes follow it.
    fn body_bytes(&self) -> usize {
        0
    }
}

/// The files that one task has written for later rounds.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Posted {
    /// In the run's work.
    pub folder: String,
    /// For each file, where each of its bins starts, and then its end.
    pub bins: BTreeMap<String, Vec<u64>>,
}

/// Which of `bins` equal ranges a hash lies in.
pub fn bin_of(hash: u64, bins: usize) -> usize {
    ((u128::from(hash) * bins as u128) >> 64) as usize
}
