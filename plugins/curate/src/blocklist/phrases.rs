//! Finds whole words and phrases, whatever their case, width and spacing.
//!
//! A text is a row of units: words, single marks, and single characters of scripts that have no spaces.

use std::hash::BuildHasher;
use std::ops::Range;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use icu_normalizer::ComposingNormalizerBorrowed;
use icu_properties::props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup};
use icu_properties::{CodePointMapData, CodePointSetData};

use crate::text::is_unspaced;

/// It bounds the work at each place in a text.
const MOST_UNITS: usize = 200;

#[derive(Default)]
pub struct Phrases {
    whole: HashSet<u64>,
    /// What longer phrases start with.
    openings: HashSet<u64>,
}

#[derive(Default)]
pub struct Found {
    pub count: usize,
    pub first: String,
}

fn folded(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let invisible = CodePointSetData::new::<DefaultIgnorableCodePoint>();
    let mut folded = ComposingNormalizerBorrowed::new_nfkc().normalize(text).to_lowercase();
    folded.retain(|character| !invisible.contains(character));
    if folded.contains('’') { folded.replace('’', "'") } else { folded }
}

fn is_in_word(character: char) -> bool {
    let is_accent = || GeneralCategoryGroup::Mark.contains(CodePointMapData::<GeneralCategory>::new().get(character));
    character.is_ascii_alphanumeric()
        || !character.is_ascii() && !is_unspaced(character) && (character.is_alphanumeric() || is_accent())
}

fn units(line: &str) -> impl Iterator<Item = Range<usize>> + Clone {
    let mut end = 0;
    std::iter::from_fn(move || {
        let rest = line[end..].trim_start();
        let (start, first) = (line.len() - rest.len(), rest.chars().next()?);
        let word = rest.len() - rest.trim_start_matches(is_in_word).len();
        end = start + word.max(first.len_utf8());
        Some(start..end)
    })
}

fn extended(hash: u64, unit: &str) -> u64 {
    FixedState::default().hash_one((hash, unit))
}

/// A phrase has a space after its comma, unless that stands in a number or in Chinese.
fn is_row_of_entries(entry: &str) -> bool {
    let parts_words =
        |(at, _): (usize, &str)| entry[at + 1..].starts_with(|next: char| next.is_ascii_alphabetic() || next == '"');
    entry.starts_with("[\"") || entry.starts_with("['") || entry == "[" || entry.match_indices(',').any(parts_words)
}

impl Phrases {
    pub fn add(&mut self, entry: &str) -> Result<(), String> {
        // Lists are passed round with a remark or a comma after each entry.
        let entry = folded(entry.split(" # ").next().unwrap_or(entry));
        let (entry, mut hash) = (entry.trim_end_matches([',', ';']), 0);
        if is_row_of_entries(entry) {
            return Err(
                "it looks like a row of a table or a JSON list\n  help: write one entry on each line, with no quotes"
                    .into(),
            );
        }
        for (index, unit) in units(entry).enumerate() {
            if index == MOST_UNITS {
                return Err(format!(
                    "it is over the limit of {MOST_UNITS} words\n  help: write one entry on each line"
                ));
            }
            if index > 0 {
                self.openings.insert(hash);
            }
            hash = extended(hash, &entry[unit]);
        }
        self.whole.insert(hash);
        Ok(())
    }

    /// The end of the longest phrase that starts with the first of these units.
    fn longest(&self, line: &str, units: impl Iterator<Item = Range<usize>>) -> Option<usize> {
        let (mut hash, mut end) = (0, None);
        for unit in units {
            hash = extended(hash, &line[unit.clone()]);
            if self.whole.contains(&hash) {
                end = Some(unit.end);
            }
            if !self.openings.contains(&hash) {
                break;
            }
        }
        end
    }

    /// No phrase spans a line break, and hits do not overlap.
    pub fn find_in(&self, text: &str) -> Found {
        let mut found = Found::default();
        for line in text.lines().map(folded) {
            let (mut rest, mut taken) = (units(&line), 0);
            while let Some(first) = rest.next() {
                let start = first.start;
                if start >= taken
                    && let Some(end) = self.longest(&line, [first].into_iter().chain(rest.clone()))
                {
                    if found.count == 0 {
                        found.first = line[start..end].to_owned();
                    }
                    (found.count, taken) = (found.count + 1, end);
                }
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_match_whole_and_chinese_anywhere() {
        let mut phrases = Phrases::default();
        ["ass", "Free Spins", "赌博", "c++"].iter().for_each(|entry| phrases.add(entry).unwrap());
        ["don't # rude", "加微信,"].iter().for_each(|entry| phrases.add(entry).unwrap());
        assert_eq!(phrases.find_in("Don’t 加微信").count, 2);
        assert!(["bad,worse", "[\"bad\", \"worse\"]"].iter().all(|row| phrases.add(row).is_err()));
        let count = |text| phrases.find_in(text).count;
        assert_eq!(["A class pass", "free\nspins", "打赌。博士", "c + d"].map(count), [0; 4]);
        assert_eq!(
            ["an ASS!", "ＦＲＥＥ  spins", "网上赌博网", "赌 \u{200B}博", "用C++写", "他是ass吗"].map(count),
            [1; 6]
        );
    }
}
