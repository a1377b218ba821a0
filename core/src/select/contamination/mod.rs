//! Finds text that overlaps an evaluation set, and tells a leak from stock wording.
//!
//! A record that holds an evaluation record's whole question is a leak at once. Any other overlap waits until all records
//! have been seen, since wording that many of them share is an instruction or a licence, and no leak.

mod build;
mod index;
mod verdict;
mod weights;

pub use build::{EvaluationText, IndexBuilder};
pub use index::{ContaminationIndex, Overlap, Purpose};
pub use verdict::CONTAMINATED;
pub use verdict::Tally;
