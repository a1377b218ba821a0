//! How much a stretch of text counts for, and how many must share it for it to be stock wording.

use std::ops::Range;

use crate::select::units::{Unit, UnitKind, kind};

/// A word weighs this much and a Chinese character 2, since a Chinese word has about one and a half characters.
pub const WORD: usize = 3;
/// A shorter text, such as the answer "B", would match by chance.
pub const FEWEST_WORDS: usize = 5;
/// GPT-3's authors drew the line for boilerplate here too.
pub const MOST_SHARERS: usize = 10;
/// For wording that makes up most of an evaluation text. Augmented sets hold dozens of variants of one question.
pub const MOST_VARIANTS: usize = 100;

fn weight(unit: Unit) -> usize {
    if kind(unit) == UnitKind::Character { 2 } else { WORD }
}

pub fn weight_of(units: &[Unit]) -> usize {
    units.iter().map(|unit| weight(*unit)).sum()
}

/// Whether wording is stock, when so many different texts have it among so many records.
pub fn is_stock(sharers: usize, most: usize, records: u64) -> bool {
    sharers > most || sharers >= 2 && 3 * sharers as u64 >= records
}

/// For each start, the shortest run that weighs at least `least`.
pub fn runs(units: &[Unit], least: usize) -> impl Iterator<Item = Range<usize>> {
    let (mut end, mut sum) = (0, 0);
    (0..units.len()).map_while(move |start| {
        while sum < least {
            sum += weight(*units.get(end)?);
            end += 1;
        }
        sum -= weight(units[start]);
        Some(start..end)
    })
}
