//! Finds text that overlaps an evaluation set, and tells a leak from stock wording.
//!
//! A record that holds an evaluation record's whole question is a leak at once. Any other overlap waits until all records
//! have been seen, since wording that many of them share is an instruction or a licence, and no leak.

mod index;
mod verdict;

pub use index::{ContaminationIndex, EvaluationText, Overlap, Purpose};
pub use verdict::Tally;

use super::units::{Unit, UnitKind, kind};

/// A word weighs this much and a Chinese character 2, since a Chinese word has about one and a half characters.
const WORD: usize = 3;
/// A shorter text, such as the answer "B", would match by chance.
const FEWEST_WORDS: usize = 5;
/// GPT-3's authors drew the line for boilerplate here too.
const MOST_SHARERS: usize = 10;
/// For wording that makes up most of an evaluation text. Augmented sets hold dozens of variants of one question.
const MOST_VARIANTS: usize = 100;

fn weight(unit: Unit) -> usize {
    if kind(unit) == UnitKind::Character { 2 } else { WORD }
}

fn weight_of(units: &[Unit]) -> usize {
    units.iter().map(|unit| weight(*unit)).sum()
}

/// Whether wording is stock, when so many different texts have it among so many records.
fn is_stock(sharers: usize, most: usize, records: u64) -> bool {
    sharers > most || sharers >= 2 && 3 * sharers as u64 >= records
}
