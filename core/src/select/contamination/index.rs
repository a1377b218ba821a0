//! The runs of words of an evaluation set, and where a text meets them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use super::weights::{FEWEST_WORDS, WORD, runs, weight_of};
use crate::select::units::{Unit, UnitKind, each_unit, hash_units, kind};

/// What a text is to its evaluation record.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// All that the record asks or says, in one field.
    Question,
    /// The same, put together from the record's other texts.
    JoinedQuestion,
    /// A question beside a passage or options. A short one may be generic.
    Stem,
    /// Many questions may share it, and it is no stock wording for that.
    Passage,
    Other,
}

pub(super) struct Place {
    pub file: Arc<str>,
    pub line: u64,
}

pub(super) struct Text {
    /// Among the units of all texts.
    pub units: Range<usize>,
    pub record: usize,
    pub purpose: Purpose,
    /// What is left of a question without its stock wording, where to hold that is to be a leak.
    pub core: Option<Range<usize>>,
}

/// A stretch of a training text that an evaluation text has too.
#[derive(Clone, Serialize, Deserialize)]
pub struct Overlap {
    /// Among the units of the evaluation set.
    pub(super) units: Range<usize>,
    /// As the training text spells it.
    pub(super) words: String,
    /// A hash of that whole text, so that its copies count as one.
    pub(super) host: u64,
}

/// Positions in the evaluation set's units, found by the run of units that starts there.
#[derive(Default)]
pub struct ContaminationIndex {
    /// The weight of a run that makes a match.
    pub(super) run_weight: usize,
    pub(super) units: Vec<Unit>,
    pub(super) texts: Vec<Text>,
    /// The file and line of each record.
    pub(super) places: Vec<Place>,
    /// Where each run first stands, in the table that its hash picks.
    pub(super) runs: Vec<HashTable<u32>>,
    /// The runs and short texts that many evaluation records have, by their hash.
    pub(super) stock: HashSet<u64>,
    /// Questions that are shorter than a run, by their first words. They are found inside any text.
    pub(super) short_questions: HashMap<u64, Vec<Range<usize>>>,
    /// Other short texts, such as answers and options. They match only a whole text.
    pub(super) short_texts: HashMap<u64, Range<usize>>,
}

pub(super) fn units_with_bytes(text: &str) -> (Vec<Unit>, Vec<Range<usize>>) {
    let (mut units, mut bytes) = (Vec::with_capacity(text.len() / 4), Vec::with_capacity(text.len() / 4));
    each_unit(text, |unit, range| {
        if kind(unit) != UnitKind::Sign {
            units.push(unit);
            bytes.push(range);
        }
    });
    (units, bytes)
}

/// The stretches in which `is_masked` is false.
pub(super) fn unmasked(is_masked: &[bool]) -> Vec<Range<usize>> {
    let (mut stretches, mut start) = (Vec::new(), 0);
    for alike in is_masked.chunk_by(|a, b| a == b) {
        if !alike[0] {
            stretches.push(start..start + alike.len());
        }
        start += alike.len();
    }
    stretches
}

impl ContaminationIndex {
    /// The runs in a stretch of the evaluation set, with their hashes. A stretch that is shorter than a run is one.
    pub(super) fn hashed_runs(&self, stretch: Range<usize>) -> impl Iterator<Item = (Range<usize>, u64)> {
        let own = &self.units[stretch];
        let whole = (weight_of(own) < self.run_weight).then_some(0..own.len());
        runs(own, self.run_weight).chain(whole).map(|run| (run.clone(), hash_units(&own[run])))
    }

    /// For each unit of a stretch, whether it lies in a stock run.
    pub(super) fn mask(&self, stretch: Range<usize>, is_stock_run: impl Fn(u64) -> bool) -> Vec<bool> {
        let mut is_masked = vec![false; stretch.len()];
        for (run, _) in self.hashed_runs(stretch).filter(|(_, hash)| is_stock_run(*hash)) {
            is_masked[run].fill(true);
        }
        is_masked
    }

    /// The evaluation text that an overlap lies in.
    pub(super) fn source(&self, overlap: &Overlap) -> &Text {
        text_at(&self.texts, overlap.units.start)
    }

    /// Every stretch of `text` that the evaluation set has too, each as long as the two agree.
    pub fn overlaps(&self, text: &str) -> Vec<Overlap> {
        let (units, bytes) = units_with_bytes(text);
        // The start in `units`, and the same stretch in the evaluation set.
        let mut found: Vec<(usize, Range<usize>)> = Vec::new();
        let mut reach = 0;
        for run in runs(&units, self.run_weight) {
            let words = &units[run.clone()];
            if run.end > reach
                && let Some(at) = self.find(words)
            {
                let (start, stretch) = self.widen(&units, run.start, at);
                reach = start + stretch.len();
                found.push((start, stretch));
            }
        }
        for run in runs(&units, FEWEST_WORDS * WORD).take_while(|_| !self.short_questions.is_empty()) {
            let Some(alike) = self.short_questions.get(&hash_units(&units[run.clone()])) else { continue };
            let rest = &units[run.start..];
            for end in (run.len()..=rest.len()).take(self.run_weight) {
                if let Ok(number) = alike.binary_search_by_key(&&rest[..end], |question| &self.units[question.clone()])
                {
                    found.push((run.start, alike[number].clone()));
                }
            }
        }
        let host = hash_units(&units);
        found.extend(self.short_texts.get(&host).map(|stretch| (0, stretch.clone())));
        let overlap = |(start, stretch): (usize, Range<usize>)| {
            let words = text[bytes[start].start..bytes[start + stretch.len() - 1].end].to_owned();
            Overlap { units: stretch, words, host }
        };
        found.into_iter().map(overlap).collect()
    }

    /// Where a run first stands.
    fn find(&self, run: &[Unit]) -> Option<usize> {
        let hash = hash_units(run);
        let table = &self.runs[table_of(hash, self.runs.len())];
        table.find(hash, |at| self.units[*at as usize..].starts_with(run)).map(|at| *at as usize)
    }

    fn widen(&self, units: &[Unit], start: usize, at: usize) -> (usize, Range<usize>) {
        let text = &text_at(&self.texts, at).units;
        let agree = |(ours, theirs): &(&Unit, &Unit)| ours == theirs;
        let before = units[..start].iter().rev().zip(self.units[text.start..at].iter().rev()).take_while(agree).count();
        let after = units[start..].iter().zip(&self.units[at..text.end]).take_while(agree).count();
        (start - before, at - before..at + after)
    }
}

/// By the bits in the middle of the hash, which the tables themselves do not use.
pub(super) fn table_of(hash: u64, tables: usize) -> usize {
    ((u64::from((hash >> 24) as u32) * tables as u64) >> 32) as usize
}

pub(super) fn text_at(texts: &[Text], unit: usize) -> &Text {
    &texts[texts.partition_point(|text| text.units.end <= unit)]
}
