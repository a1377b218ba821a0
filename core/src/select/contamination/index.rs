//! The runs of words of an evaluation set, and where a text meets them.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use super::{FEWEST_WORDS, MOST_SHARERS, WORD, is_stock, weight, weight_of};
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

pub struct EvaluationText<'t> {
    pub text: &'t str,
    pub purpose: Purpose,
}

pub(super) struct Text {
    /// Among the units of all texts.
    pub units: Range<usize>,
    pub record: usize,
    purpose: Purpose,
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
    /// For each unit, whether a sentence or a line starts with it.
    opens_sentence: Vec<bool>,
    texts: Vec<Text>,
    /// The file and line of each record.
    pub(super) places: Vec<String>,
    /// Where each run first stands.
    runs: HashTable<u32>,
    /// The runs and short texts that many evaluation records have, by their hash.
    pub(super) stock: HashSet<u64>,
    /// Questions that are shorter than a run, by their first words. They are found inside any text.
    short_questions: HashMap<u64, Vec<Range<usize>>>,
    /// Other short texts, such as answers and options. They match only a whole text.
    short_texts: HashMap<u64, Range<usize>>,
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

/// For each start, the shortest run that weighs at least `least`.
pub(super) fn runs(units: &[Unit], least: usize) -> impl Iterator<Item = Range<usize>> {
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
    pub fn new(ngram: usize) -> Self {
        Self { run_weight: ngram.saturating_mul(WORD), ..Self::default() }
    }

    pub fn add(&mut self, texts: &[EvaluationText], place: String) {
        for EvaluationText { text, purpose } in texts {
            let (start, (units, bytes)) = (self.units.len(), units_with_bytes(text));
            if units.len() >= FEWEST_WORDS || weight_of(&units) >= self.run_weight {
                self.units.extend(units);
                let gaps = bytes.windows(2).map(|pair| &text[pair[0].end..pair[1].start]);
                self.opens_sentence.push(true);
                self.opens_sentence
                    .extend(gaps.map(|gap| gap.contains(['.', '?', '!', ':', '\n', '。', '？', '！', '：'])));
                self.texts.push(Text {
                    units: start..self.units.len(),
                    record: self.places.len(),
                    purpose: *purpose,
                    core: None,
                });
            }
        }
        self.places.push(place);
    }

    /// Makes what has been added searchable.
    pub fn build(mut self) -> Result<Self, &'static str> {
        if self.texts.is_empty() {
            return Err("the evaluation files hold no text that is long enough to match");
        }
        u32::try_from(self.units.len()).map_err(|_| "the evaluation files hold over four billion words")?;
        self.index_runs();
        for number in 0..self.texts.len() {
            let Text { units: whole, purpose, .. } = &self.texts[number];
            if weight_of(&self.units[whole.clone()]) < self.run_weight {
                self.short_texts.entry(hash_units(&self.units[whole.clone()])).or_insert(whole.clone());
            }
            let is_asked = !matches!(purpose, Purpose::Passage | Purpose::Other);
            let Some(core) = is_asked.then(|| self.core(whole.clone())).flatten() else { continue };
            let words = &self.units[core.clone()];
            let is_short = weight_of(words) < self.run_weight;
            if let Some(first) = runs(words, FEWEST_WORDS * WORD).next().filter(|_| is_short) {
                self.short_questions.entry(hash_units(&words[first])).or_default().push(core.clone());
            }
            if !is_short || *purpose != Purpose::Stem {
                self.texts[number].core = Some(core);
            }
        }
        // Sorted, so that one of many questions that open alike is found without trying each.
        for alike in self.short_questions.values_mut() {
            alike.sort_by_key(|question| &self.units[question.clone()]);
            alike.dedup_by_key(|question| &self.units[question.clone()]);
        }
        Ok(self)
    }

    /// The longest stretch of a text that is no stock wording. Many questions open alike, so it is widened to whole
    /// sentences, or else until it is long enough to be found.
    fn core(&self, text: Range<usize>) -> Option<Range<usize>> {
        let stretches = unmasked(&self.mask(text.clone(), |run| self.stock.contains(&run)));
        let own = stretches.into_iter().max_by_key(Range::len)?;
        let (start, end, reach) = (text.start + own.start, text.start + own.end, self.run_weight / WORD);
        let is_edge = |at: &usize| *at == text.end || self.opens_sentence[*at];
        let start = (text.start..=start).rev().take(reach).find(is_edge).unwrap_or(start);
        let end = (end..=text.end).take(reach).find(is_edge).unwrap_or(end);
        let is_findable = |core: &Range<usize>| weight_of(&self.units[core.clone()]) >= FEWEST_WORDS * WORD;
        let wider =
            (0..2 * FEWEST_WORDS).map(|more| start.saturating_sub(more).max(text.start)..text.end.min(end + more));
        wider.into_iter().find(is_findable).or(Some(text))
    }

    /// Enters each run, and finds those that are stock.
    fn index_runs(&mut self) {
        let (units, run_weight) = (&self.units, self.run_weight);
        let hash_at = |start: &u32| {
            let rest = &units[*start as usize..];
            hash_units(&rest[runs(rest, run_weight).next().unwrap_or_default()])
        };
        self.runs = HashTable::with_capacity(units.len());
        // For wording that comes again: how many records have it, and the last of them.
        let mut sharers: HashMap<u64, (usize, usize)> = HashMap::new();
        let (mut short_texts, mut records) = (HashMap::new(), HashSet::new());
        for texts in self.texts.chunk_by(|a, b| a.record == b.record) {
            // Copies of one record are not many records.
            if !records.insert(hash_units(&units[texts[0].units.start..texts[texts.len() - 1].units.end])) {
                continue;
            }
            for text in texts {
                let own = &units[text.units.clone()];
                let mut count = |hash, first_record| {
                    if first_record != text.record
                        && !matches!(text.purpose, Purpose::JoinedQuestion | Purpose::Passage)
                    {
                        let (count, last) = sharers.entry(hash).or_insert((1, first_record));
                        *count += usize::from(std::mem::replace(last, text.record) != text.record);
                    }
                };
                if weight_of(own) < run_weight {
                    count(hash_units(own), *short_texts.entry(hash_units(own)).or_insert(text.record));
                }
                for run in runs(own, run_weight) {
                    let (start, words) = (text.units.start + run.start, &own[run]);
                    let hash = hash_units(words);
                    match self.runs.find(hash, |at| units[*at as usize..].starts_with(words)) {
                        Some(first) => count(hash, text_at(&self.texts, *first as usize).record),
                        None => drop(self.runs.insert_unique(hash, start as u32, hash_at)),
                    }
                }
            }
        }
        let is_shared_by_many =
            |(_, (count, _)): &(u64, (usize, usize))| is_stock(*count, MOST_SHARERS, records.len() as u64);
        self.stock = sharers.into_iter().filter(is_shared_by_many).map(|(hash, _)| hash).collect();
    }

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
                && let Some(at) = self.runs.find(hash_units(words), |at| self.units[*at as usize..].starts_with(words))
            {
                let (start, stretch) = self.widen(&units, run.start, *at as usize);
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

    fn widen(&self, units: &[Unit], start: usize, at: usize) -> (usize, Range<usize>) {
        let text = &text_at(&self.texts, at).units;
        let agree = |(ours, theirs): &(&Unit, &Unit)| ours == theirs;
        let before = units[..start].iter().rev().zip(self.units[text.start..at].iter().rev()).take_while(agree).count();
        let after = units[start..].iter().zip(&self.units[at..text.end]).take_while(agree).count();
        (start - before, at - before..at + after)
    }
}

fn text_at(texts: &[Text], unit: usize) -> &Text {
    &texts[texts.partition_point(|text| text.units.end <= unit)]
}
