//! Counts runs of words, which are told apart by 64 bits of hash. Most occur once, and a sieve finds those without a hash map.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::RandomState;
use foldhash::{HashMap, HashSet};

use crate::text::length;

/// Tells which hashes may have come more than once.
struct Sieve {
    /// Each stops at 2.
    counts: Vec<u8>,
    shift: u32,
}

impl Sieve {
    fn of(hashes: impl ExactSizeIterator<Item = u64>) -> Self {
        let size = (12 * hashes.len()).next_power_of_two().max(2);
        let mut sieve = Self { counts: vec![0; size], shift: 64 - size.ilog2() };
        for hash in hashes {
            let count = &mut sieve.counts[(hash >> sieve.shift) as usize];
            *count += u8::from(*count < 2);
        }
        sieve
    }

    fn may_repeat(&self, hash: u64) -> bool {
        self.counts[(hash >> self.shift) as usize] > 1
    }
}

/// `retain` without a branch, which would be guessed wrong half the time.
fn keep_where<T: Copy>(items: &mut Vec<T>, is_kept: impl Fn(T) -> bool) {
    let mut kept = 0;
    for index in 0..items.len() {
        let item = items[index];
        items[kept] = item;
        kept += usize::from(is_kept(item));
    }
    items.truncate(kept);
}

fn hash(state: &RandomState, text: &str) -> u64 {
    let mut hasher = state.build_hasher();
    hasher.write(text.as_bytes());
    hasher.finish()
}

fn mix(hash: u64, more: u64) -> u64 {
    (hash.rotate_left(23) ^ more).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

#[derive(Clone, Copy)]
struct Run {
    start: usize,
    hash: u64,
}

/// The commonest run of 2 words, then of 3, and so on.
pub struct Commonest<'w> {
    words: &'w [&'w str],
    hashes: Vec<u64>,
    /// The runs of `size` words that may come more than once. Only those can grow into longer ones that do.
    runs: Vec<Run>,
    size: usize,
}

impl<'w> Commonest<'w> {
    pub fn new(words: &'w [&'w str]) -> Self {
        let state = RandomState::default();
        let hashes: Vec<u64> = words.iter().map(|word| hash(&state, word)).collect();
        let runs = hashes.iter().enumerate().map(|(start, hash)| Run { start, hash: *hash }).collect();
        Self { words, hashes, runs, size: 1 }
    }

    /// The characters in all its occurrences, with a space between words. Of equally common runs, the first counts.
    pub fn of_one_word_more(&mut self) -> usize {
        self.size += 1;
        if self.words.len() < self.size {
            return 0;
        }
        self.runs.pop_if(|last| last.start + self.size > self.words.len());
        for run in &mut self.runs {
            run.hash = mix(run.hash, self.hashes[run.start + self.size - 1]);
        }
        let sieve = Sieve::of(self.runs.iter().map(|run| run.hash));
        keep_where(&mut self.runs, |run| sieve.may_repeat(run.hash));

        let mut counts = HashMap::with_capacity_and_hasher(self.runs.len() / 2, Default::default());
        let (mut most, mut first) = (1, 0);
        for run in &self.runs {
            let (count, start) = counts.entry(run.hash).or_insert((0u32, run.start as u32));
            *count += 1;
            if *count > most || *count == most && *start < first {
                (most, first) = (*count, *start);
            }
        }
        let (most, first) = (most as usize, first as usize);
        let letters: usize = self.words[first..first + self.size].iter().map(|word| length(word)).sum();
        most * (letters + self.size - 1)
    }
}

/// Equal runs of at least this many bytes have equal heads.
const HEAD: usize = 12;
const SHORTEST_RUN: usize = 5;

/// The words with nothing between them, which is how datatrove compares longer runs.
pub struct RunTogether {
    text: String,
    /// Of each word, and last the end.
    starts: Vec<usize>,
    /// The words at which a repeated run may start.
    suspects: Vec<usize>,
}

impl RunTogether {
    pub fn new(words: &[&str]) -> Self {
        let (mut text, mut starts) = (String::with_capacity(8 * words.len()), Vec::with_capacity(words.len() + 1));
        for word in words {
            starts.push(text.len());
            text.push_str(word);
        }
        starts.push(text.len());
        text.push_str(&" ".repeat(HEAD));
        let head = |start: &usize| {
            let eight =
                |from: usize| u64::from_le_bytes(*text.as_bytes()[from..].first_chunk().expect("the text is padded"));
            mix(mix(0, eight(*start)), eight(start + HEAD - 8))
        };
        let sieve = Sieve::of(starts.iter().map(head));
        let mut suspects: Vec<usize> = (0..starts.len().saturating_sub(SHORTEST_RUN)).collect();
        keep_where(&mut suspects, |word| {
            sieve.may_repeat(head(&starts[word])) | (starts[word + SHORTEST_RUN] - starts[word] < HEAD)
        });
        Self { text, starts, suspects }
    }

    /// In the runs of that many words, 5 or more, that came before. No word is counted twice.
    pub fn repeated_characters(&self, words: usize) -> usize {
        let run = |first: usize| &self.text[self.starts[first]..self.starts[first + words]];
        let mut suspects =
            self.suspects[..self.suspects.partition_point(|first| first + words < self.starts.len())].to_vec();
        // Equal runs also have equal lengths and ends, and that clears most suspects.
        let sketch = |first: usize| {
            let (start, end) = (self.starts[first], self.starts[first + words]);
            let tail = self.text.as_bytes()[start..end].last_chunk().map_or(0, |tail| u64::from_le_bytes(*tail));
            mix(mix(0, tail), (end - start) as u64 + 256 * u64::from(self.text.as_bytes()[start]))
        };
        let sieve = Sieve::of(suspects.iter().copied().map(sketch));
        keep_where(&mut suspects, |first| sieve.may_repeat(sketch(first)));

        let mut seen = HashSet::with_capacity_and_hasher(suspects.len() / 2, Default::default());
        let (state, mut characters, mut next_free) = (RandomState::default(), 0, 0);
        for first in suspects {
            if first >= next_free && !seen.insert(hash(&state, run(first))) {
                characters += length(run(first));
                next_free = first + words;
            }
        }
        characters
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_of_the_commonest_runs_counts() {
        let words = ["x", "long", "one", "a", "b", "a", "b", "long", "one"];
        let mut commonest = Commonest::new(&words);
        assert_eq!(
            [commonest.of_one_word_more(), commonest.of_one_word_more()],
            [2 * "long one".len(), "x long one".len()]
        );
    }

    #[test]
    fn runs_are_equal_however_they_are_split() {
        let words = ["ab", "c", "d", "e", "汉", "-", "a", "bc", "d", "e", "汉"];
        assert_eq!([5, 6].map(|size| RunTogether::new(&words).repeated_characters(size)), [6, 0]);
    }
}
