//! From a text to the rows of the input matrix that stand for it.

use std::io;

use foldhash::HashMap;

use super::LABEL_PREFIX;
use super::file::{ModelFile, require};

/// fastText ends every text with this word, and reads no further where a text spells it.
const END: &[u8] = b"</s>";
/// Rows are added in batches, so that memory is fetched for many at once and does not grow with the text.
const BATCH: usize = 512;
/// Of pieces and n-grams. No real model comes near it, and a damaged one could make the work quadratic.
const LONGEST: usize = 64;

const FNV_START: u32 = 2_166_136_261;

/// FNV-1a, on signed bytes as in C++.
fn hash_on(hash: u32, bytes: &[u8]) -> u32 {
    bytes.iter().fold(hash, |hash, byte| (hash ^ *byte as i8 as u32).wrapping_mul(16_777_619))
}

/// What is hashed into buckets, beside the known words.
pub struct Features {
    word_ngrams: usize,
    buckets: u32,
    /// The characters in a piece of a word.
    shortest: usize,
    longest: usize,
}

impl Features {
    pub fn new(word_ngrams: i32, buckets: i32, shortest: i32, longest: i32) -> io::Result<Self> {
        let [word_ngrams, shortest, longest] = [word_ngrams, shortest, longest].map(|size| size.max(0) as usize);
        let has_buckets = buckets > 0 || buckets == 0 && word_ngrams <= 1 && longest == 0;
        require(has_buckets && word_ngrams.max(longest) <= LONGEST, "its settings are damaged")?;
        Ok(Self { word_ngrams, buckets: buckets as u32, shortest, longest })
    }
}

pub struct Dictionary {
    features: Features,
    /// Words come first, and then the labels.
    numbers: HashMap<Box<[u8]>, u32>,
    words: u32,
    pub labels: Vec<String>,
    pub label_counts: Vec<i64>,
    /// The new place of each bucket that quantizing has kept, if it has cut any off.
    kept_buckets: Option<HashMap<u32, u32>>,
}

impl Dictionary {
    pub fn read(file: &mut ModelFile, features: Features) -> io::Result<Self> {
        let [entries, words, labels] = file.numbers()?;
        let (_tokens, kept) = (file.wide_number()?, file.wide_number()?);
        require(words >= 0 && labels > 0 && words.checked_add(labels) == Some(entries), "its dictionary is damaged")?;
        let mut numbers = HashMap::with_capacity_and_hasher(file.length(entries, 10)?, Default::default());
        let (mut labels, mut label_counts) = (Vec::new(), Vec::new());
        for number in 0..entries {
            let (word, count, is_label) = (file.word()?, file.wide_number()?, file.flag()?);
            require(is_label == (number >= words), "its dictionary is damaged")?;
            if is_label {
                labels
                    .push(String::from_utf8_lossy(word.strip_prefix(LABEL_PREFIX.as_bytes()).unwrap_or(&word)).into());
                label_counts.push(count);
            }
            numbers.insert(word, number as u32);
        }
        let mut kept_buckets = HashMap::default();
        for _ in 0..file.length(kept.max(0), 8)? {
            let [bucket, place] = file.numbers()?;
            require((0..kept).contains(&place.into()), "its dictionary is damaged")?;
            kept_buckets.insert(bucket as u32, place as u32);
        }
        let kept_buckets = (kept >= 0).then_some(kept_buckets);
        Ok(Self { features, numbers, words: words as u32, labels, label_counts, kept_buckets })
    }

    /// One more than the last row that it can name.
    pub fn rows(&self) -> usize {
        let buckets = self.kept_buckets.as_ref().map(|kept| kept.values().max().map_or(0, |last| last + 1));
        self.words as usize + buckets.unwrap_or(self.features.buckets) as usize
    }

    pub fn each_batch_of_rows(&self, text: &str, take: &mut dyn FnMut(&[u32])) {
        let mut rows = Batch { dictionary: self, rows: Vec::with_capacity(BATCH), take };
        let (mut hashes, mut bracketed) = (Vec::new(), Vec::new());
        let tokens = text.as_bytes().split(|byte| matches!(byte, 0 | b' ' | b'\t'..=b'\r'));
        for token in tokens.filter(|token| !token.is_empty()).take_while(|token| *token != END).chain([END]) {
            match self.numbers.get(token) {
                Some(word) if *word < self.words => rows.push(*word),
                None if !token.starts_with(LABEL_PREFIX.as_bytes()) => {}
                _ => continue,
            }
            if self.features.longest > 0 && token != END {
                bracketed.clear();
                [b"<", token, b">"].iter().for_each(|part| bracketed.extend_from_slice(part));
                rows.push_pieces(&bracketed);
            }
            if self.features.word_ngrams > 1 {
                hashes.push(hash_on(FNV_START, token) as i32);
            }
        }
        rows.push_ngrams(&hashes);
        (rows.take)(&rows.rows);
    }
}

struct Batch<'a> {
    dictionary: &'a Dictionary,
    rows: Vec<u32>,
    take: &'a mut dyn FnMut(&[u32]),
}

impl Batch<'_> {
    fn push(&mut self, row: u32) {
        self.rows.push(row);
        if self.rows.len() == BATCH {
            (self.take)(&self.rows);
            self.rows.clear();
        }
    }

    fn push_bucket(&mut self, bucket: u32) {
        let Dictionary { words, kept_buckets, .. } = self.dictionary;
        if let Some(place) = kept_buckets.as_ref().map_or(Some(&bucket), |kept| kept.get(&bucket)) {
            self.push(words + place);
        }
    }

    fn push_pieces(&mut self, word: &[u8]) {
        let Features { buckets, shortest, longest, .. } = self.dictionary.features;
        let character_at = |at: usize| &word[at..at + (word[at].leading_ones() as usize).max(1)];
        let mut start = 0;
        while start < word.len() {
            let (mut hash, mut end, mut characters) = (FNV_START, start, 0);
            while end < word.len() && characters < longest {
                let character = character_at(end);
                (hash, end, characters) = (hash_on(hash, character), end + character.len(), characters + 1);
                let is_bare_bracket = characters == 1 && (start == 0 || end == word.len());
                if characters >= shortest && !is_bare_bracket {
                    self.push_bucket(hash % buckets);
                }
            }
            start += character_at(start).len();
        }
    }

    fn push_ngrams(&mut self, hashes: &[i32]) {
        let Features { buckets, word_ngrams, .. } = self.dictionary.features;
        for (first, hash) in hashes.iter().enumerate() {
            let mut hash = *hash as u64;
            for next in hashes[first + 1..].iter().take(word_ngrams - 1) {
                hash = hash.wrapping_mul(116_049_371).wrapping_add(*next as u64);
                self.push_bucket((hash % u64::from(buckets)) as u32);
            }
        }
    }
}
