//! Finds text that overlaps an evaluation set. A unit is a word, or one character of a script without spaces.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::processor::random;

/// A shorter text, such as the answer "B", would match by chance.
const FEWEST_UNITS: usize = 5;
const BASE: u64 = 0x9E37_79B9_7F4A_7C15;

/// The keys are hashes already.
#[derive(Default)]
struct AsItIs(u64);

impl Hasher for AsItIs {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

pub struct ContaminationIndex {
    ngram: usize,
    /// Each run's hash, and the place that it first came from.
    runs: HashMap<u64, u32, BuildHasherDefault<AsItIs>>,
    places: Vec<String>,
}

/// Letter case, punctuation and spacing do not count.
fn units(text: &str) -> Vec<u64> {
    let (mut units, mut word) = (Vec::with_capacity(text.len() / 4), 0u64);
    for character in text.chars().chain([' ']) {
        let stands_alone = matches!(character, '\u{E00}'..='\u{EFF}' | '\u{3040}'..='\u{30FF}' | '\u{3400}'..='\u{9FFF}' | '\u{20000}'..='\u{323AF}');
        if !stands_alone && character.is_alphanumeric() {
            word = character
                .to_lowercase()
                .fold(word, |word, letter| (word.rotate_left(5) ^ u64::from(letter)).wrapping_mul(BASE));
            continue;
        }
        units.extend((word != 0).then(|| random(std::mem::take(&mut word), 0)));
        units.extend(stands_alone.then(|| random(character.into(), 1)));
    }
    units
}

impl ContaminationIndex {
    pub fn new(ngram: usize) -> Self {
        Self { ngram, runs: HashMap::default(), places: Vec::new() }
    }

    /// A rolling hash of each `ngram` units. A shorter text is one run, so it matches only a whole text.
    fn runs(&self, text: &str) -> impl Iterator<Item = u64> + use<> {
        let units = units(text);
        let length = self.ngram.min(units.len().max(FEWEST_UNITS));
        let leaving = BASE.wrapping_pow(length as u32);
        let hashes = (0..units.len()).scan(0u64, move |hash, index| {
            let left = index.checked_sub(length).map_or(0, |before| units[before].wrapping_mul(leaving));
            *hash = hash.wrapping_mul(BASE).wrapping_add(units[index]).wrapping_sub(left);
            Some(*hash)
        });
        hashes.skip(length - 1)
    }

    pub fn add(&mut self, texts: &[&str], place: String) {
        for run in texts.iter().flat_map(|text| self.runs(text)).collect::<Vec<_>>() {
            self.runs.entry(run).or_insert(self.places.len() as u32);
        }
        self.places.push(place);
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// The evaluation record that `text` overlaps.
    pub fn overlap(&self, text: &str) -> Option<&str> {
        self.runs(text).find_map(|run| self.runs.get(&run)).map(|place| self.places[*place as usize].as_str())
    }
}
