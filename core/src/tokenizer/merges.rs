//! Learns BPE merges from counted words: again and again the commonest pair, and of equals the one with the lowest ids.
//!
//! All words lie in one array and are merged in place. Each pair knows the words that it stands in, so a merge visits only
//! those. A pair that is too rare when it first appears can only get rarer, and is not kept.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use anyhow::{Context, Result};
use hashbrown::HashMap;

pub type Pair = (u32, u32);

/// A word is its length, the two halves of its count, and then its symbols.
const HEADER: usize = 3;
const FEWEST_WORDS_SHARED: usize = 512;

#[derive(Default)]
pub struct Corpus {
    words: Vec<u32>,
    /// Where each word starts.
    starts: Vec<u32>,
}

impl Corpus {
    pub fn with_capacity(words: usize, symbols: usize) -> Self {
        Self { words: Vec::with_capacity(HEADER * words + symbols), starts: Vec::with_capacity(words) }
    }

    pub fn push(&mut self, symbols: impl ExactSizeIterator<Item = u32>, count: u64) -> Result<()> {
        let start = u32::try_from(self.words.len())
            .context("the input has over 4 GB of different words\n  help: train on a sample, with --limit")?;
        self.starts.push(start);
        self.words.extend([symbols.len() as u32, count as u32, (count >> 32) as u32]);
        self.words.extend(symbols);
        Ok(())
    }
}

#[derive(Default)]
struct Change {
    count: i64,
    /// The words that the pair has appeared in, in rising order.
    starts: Vec<u32>,
}

#[derive(Default)]
struct Changes(HashMap<Pair, Change>);

impl Changes {
    fn add(&mut self, pair: Pair, word: &Word) {
        let change = self.0.entry(pair).or_default();
        change.count += word.count;
        if change.starts.last() != Some(&word.start) {
            change.starts.push(word.start);
        }
    }

    fn remove(&mut self, pair: Pair, word: &Word) {
        self.0.entry(pair).or_default().count -= word.count;
    }

    fn followed_by(mut self, later: Self) -> Self {
        for (pair, Change { count, starts }) in later.0 {
            let change = self.0.entry(pair).or_default();
            change.count += count;
            change.starts.reserve_exact(starts.len());
            change.starts.extend(starts);
        }
        self
    }
}

struct Word {
    start: u32,
    count: i64,
}

/// Visits the words at `starts`, on several threads if they are many. `words` starts with the first of them.
/// `visit` returns how many symbols a word is left with.
fn each_word(
    words: &mut [u32],
    starts: &[u32],
    at_once: usize,
    visit: &(impl Fn(&Word, &mut [u32], &mut Changes) -> usize + Sync),
) -> Changes {
    if starts.len() > at_once {
        let (left_starts, right_starts) = starts.split_at(starts.len() / 2);
        let (left, right) = words.split_at_mut((right_starts[0] - starts[0]) as usize);
        let (left, right) = rayon::join(
            || each_word(left, left_starts, at_once, visit),
            || each_word(right, right_starts, at_once, visit),
        );
        return left.followed_by(right);
    }
    let mut changes = Changes::default();
    for (index, start) in starts.iter().enumerate() {
        if let Some(ahead) = starts.get(index + 8) {
            prefetch_index::prefetch_index(&*words, (ahead - starts[0]) as usize);
        }
        let (header, rest) = words[(start - starts[0]) as usize..].split_at_mut(HEADER);
        let word = Word { start: *start, count: i64::from(header[1]) | i64::from(header[2]) << 32 };
        header[0] = visit(&word, &mut rest[..header[0] as usize], &mut changes) as u32;
    }
    changes
}

fn merge_in(word: &Word, symbols: &mut [u32], (left, right): Pair, merged: u32, changes: &mut Changes) -> usize {
    let (mut read, mut written) = (0, 0);
    while read < symbols.len() {
        if symbols[read] == left && symbols.get(read + 1) == Some(&right) {
            if let Some(&before) = symbols[..written].last() {
                changes.remove((before, left), word);
                changes.add((before, merged), word);
            }
            if let Some(&after) = symbols.get(read + 2) {
                changes.remove((right, after), word);
                changes.add((merged, after), word);
            }
            symbols[written] = merged;
            read += 2;
        } else {
            symbols[written] = symbols[read];
            read += 1;
        }
        written += 1;
    }
    written
}

pub struct Learner {
    words: Vec<u32>,
    min_frequency: u64,
    /// The pairs that may yet be merged.
    pairs: HashMap<Pair, Change>,
    /// A count in here may have fallen since.
    commonest: BinaryHeap<(i64, Reverse<Pair>)>,
}

impl Learner {
    pub fn new(corpus: Corpus, min_frequency: u64) -> Self {
        let mut learner = Self {
            words: corpus.words,
            min_frequency: min_frequency.max(1),
            pairs: HashMap::new(),
            commonest: BinaryHeap::new(),
        };
        let count_pairs = |word: &Word, symbols: &mut [u32], changes: &mut Changes| {
            for pair in symbols.windows(2) {
                changes.add((pair[0], pair[1]), word);
            }
            symbols.len()
        };
        learner.visit(&corpus.starts, &count_pairs, |_| true);
        learner
    }

    fn visit(
        &mut self,
        starts: &[u32],
        visit: &(impl Fn(&Word, &mut [u32], &mut Changes) -> usize + Sync),
        is_wanted: impl Fn(Pair) -> bool,
    ) {
        let Some(first) = starts.first() else { return };
        let at_once = starts.len().div_ceil(rayon::current_num_threads()).max(FEWEST_WORDS_SHARED);
        let is_common = |count: i64| count > 0 && count as u64 >= self.min_frequency;
        for (pair, mut change) in each_word(&mut self.words[*first as usize..], starts, at_once, visit).0 {
            if let Some(known) = self.pairs.get_mut(&pair) {
                known.count += change.count;
                if !is_common(known.count) {
                    self.pairs.remove(&pair);
                }
            } else if is_common(change.count) && is_wanted(pair) {
                change.starts.shrink_to_fit();
                self.commonest.push((change.count, Reverse(pair)));
                self.pairs.insert(pair, change);
            }
        }
    }

    /// The pair to merge next, if any is common enough. It does not come again.
    pub fn next_pair(&mut self) -> Option<Pair> {
        while let Some((count, Reverse(pair))) = self.commonest.pop() {
            match self.pairs.get(&pair) {
                Some(now) if now.count == count => return Some(pair),
                Some(now) => self.commonest.push((now.count, Reverse(pair))),
                None => {}
            }
        }
        None
    }

    /// Makes a pair the new symbol `merged`. Of the pairs that this gives, only those that are wanted are counted.
    pub fn merge(&mut self, pair: Pair, merged: u32, is_wanted: impl Fn(Pair) -> bool) {
        let starts = self.pairs.remove(&pair).unwrap_or_default().starts;
        self.visit(&starts, &|word, symbols, changes| merge_in(word, symbols, pair, merged, changes), is_wanted);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::processor::random;

    #[test]
    fn merges_equal_those_from_counting_afresh_each_time() {
        let word =
            |number: u64| (0..1 + random(1, number) % 9).map(|place| (random(number, place) % 3) as u32).collect();
        let mut words: Vec<(Vec<u32>, u64)> = (0..1_500).map(|number| (word(number), 1 + number % 4)).collect();
        let mut corpus = Corpus::default();
        for (symbols, count) in &words {
            corpus.push(symbols.iter().copied(), *count).unwrap();
        }
        let mut learner = Learner::new(corpus, 9);
        for merged in 3.. {
            let mut counts = BTreeMap::new();
            for (symbols, count) in &words {
                for pair in symbols.windows(2) {
                    *counts.entry((pair[0], pair[1])).or_insert(0) += count;
                }
            }
            let best = counts.into_iter().filter(|(_, count)| *count >= 9).min_by_key(|(_, count)| Reverse(*count));
            assert_eq!(learner.next_pair(), best.map(|(pair, _)| pair));
            let Some(((left, right), _)) = best else { return assert!(merged > 50) };
            learner.merge((left, right), merged, |_| true);
            for (symbols, _) in &mut words {
                while let Some(at) = symbols.windows(2).position(|pair| pair == [left, right]) {
                    symbols.splice(at..at + 2, [merged]);
                }
            }
        }
    }
}
