//! Makes the index of an evaluation set.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use hashbrown::HashTable;
use rayon::prelude::*;

use super::index::{ContaminationIndex, Place, Purpose, Text, table_of, text_at, units_with_bytes, unmasked};
use super::weights::{FEWEST_WORDS, MOST_SHARERS, WORD, is_stock, runs, weight_of};
use crate::select::units::{Unit, hash_units};

/// Just under what a table of 2^18 places holds. Many nearly full tables waste less than one whose size is rounded up.
const RUNS_IN_TABLE: usize = 226_000;
const TEXTS_AT_ONCE: usize = 4_096;

pub struct EvaluationText {
    units: Vec<Unit>,
    /// The units with which a sentence or a line starts.
    sentence_starts: Vec<usize>,
    purpose: Purpose,
}

impl EvaluationText {
    pub fn new(text: &str, purpose: Purpose) -> Self {
        let (units, bytes) = units_with_bytes(text);
        let gap_before = |unit: usize| &text[bytes[unit - 1].end..bytes[unit].start];
        let starts_sentence =
            |unit: &usize| *unit == 0 || gap_before(*unit).contains(['.', '?', '!', ':', '\n', '。', '？', '！', '：']);
        Self { sentence_starts: (0..units.len()).filter(starts_sentence).collect(), units, purpose }
    }
}

struct Sharers {
    records: usize,
    last_record: usize,
}

/// For wording that comes again, by its hash: how many records have it.
#[derive(Default)]
struct SharedWording(HashMap<u64, Sharers>);

impl SharedWording {
    fn count(&mut self, hash: u64, first_record: usize, text: &Text) {
        if first_record != text.record && !matches!(text.purpose, Purpose::JoinedQuestion | Purpose::Passage) {
            let sharers = self.0.entry(hash).or_insert(Sharers { records: 1, last_record: first_record });
            sharers.records += usize::from(sharers.last_record != text.record);
            sharers.last_record = text.record;
        }
    }
}

struct Run {
    hash: u64,
    units: Range<u32>,
}

pub struct IndexBuilder {
    index: ContaminationIndex,
    /// Among the units of all texts, in rising order.
    sentence_starts: Vec<u32>,
}

impl IndexBuilder {
    pub fn new(ngram: usize) -> Self {
        let index = ContaminationIndex { run_weight: ngram.saturating_mul(WORD), ..ContaminationIndex::default() };
        Self { index, sentence_starts: Vec::new() }
    }

    /// Adds the texts of one record.
    pub fn add(&mut self, texts: Vec<EvaluationText>, file: &str, line: u64) {
        let index = &mut self.index;
        for EvaluationText { units, sentence_starts, purpose } in texts {
            if units.len() >= FEWEST_WORDS || weight_of(&units) >= index.run_weight {
                let start = index.units.len();
                index.units.extend(units);
                self.sentence_starts.extend(sentence_starts.iter().map(|unit| (start + unit) as u32));
                index.texts.push(Text {
                    units: start..index.units.len(),
                    record: index.places.len(),
                    purpose,
                    core: None,
                });
            }
        }
        let last_file = index.places.last().map(|place| &place.file).filter(|last| ***last == *file);
        index.places.push(Place { file: last_file.cloned().unwrap_or_else(|| file.into()), line });
    }

    pub fn build(mut self) -> Result<ContaminationIndex, &'static str> {
        if self.index.texts.is_empty() {
            return Err("the evaluation files hold no text that is long enough to match");
        }
        u32::try_from(self.index.units.len()).map_err(|_| "the evaluation files hold over four billion words")?;
        index_runs(&mut self.index);
        let is_asked = |text: &Text| !matches!(text.purpose, Purpose::Passage | Purpose::Other);
        let cores: Vec<_> =
            self.index.texts.par_iter().map(|text| is_asked(text).then(|| self.core(text.units.clone()))?).collect();
        let mut index = self.index;
        for (text, core) in index.texts.iter_mut().zip(cores) {
            let whole = &index.units[text.units.clone()];
            if weight_of(whole) < index.run_weight {
                index.short_texts.entry(hash_units(whole)).or_insert(text.units.clone());
            }
            let Some(core) = core else { continue };
            let words = &index.units[core.clone()];
            let is_short = weight_of(words) < index.run_weight;
            if let Some(first) = runs(words, FEWEST_WORDS * WORD).next().filter(|_| is_short) {
                index.short_questions.entry(hash_units(&words[first])).or_default().push(core.clone());
            }
            if !is_short || text.purpose != Purpose::Stem {
                text.core = Some(core);
            }
        }
        // Sorted, so that one of many questions that open alike is found without trying each.
        for alike in index.short_questions.values_mut() {
            alike.sort_by_key(|question| &index.units[question.clone()]);
            alike.dedup_by_key(|question| &index.units[question.clone()]);
        }
        Ok(index)
    }

    /// The longest stretch of a text that is no stock wording. Many questions open alike, so it is widened to whole
    /// sentences, or else until it is long enough to be found.
    fn core(&self, text: Range<usize>) -> Option<Range<usize>> {
        let stretches = unmasked(&self.index.mask(text.clone(), |run| self.index.stock.contains(&run)));
        let own = stretches.into_iter().max_by_key(Range::len)?;
        let (start, end, reach) = (text.start + own.start, text.start + own.end, self.index.run_weight / WORD);
        let is_edge = |at: &usize| *at == text.end || self.sentence_starts.binary_search(&(*at as u32)).is_ok();
        let start = (text.start..=start).rev().take(reach).find(is_edge).unwrap_or(start);
        let end = (end..=text.end).take(reach).find(is_edge).unwrap_or(end);
        let is_findable = |core: &Range<usize>| weight_of(&self.index.units[core.clone()]) >= FEWEST_WORDS * WORD;
        let wider =
            (0..2 * FEWEST_WORDS).map(|more| start.saturating_sub(more).max(text.start)..text.end.min(end + more));
        wider.into_iter().find(is_findable).or(Some(text))
    }
}

/// Enters each run, and finds those that are stock. Each thread fills some of the tables, in the order of the texts.
fn index_runs(index: &mut ContaminationIndex) {
    let (units, texts, run_weight) = (&index.units, &index.texts, index.run_weight);
    let (mut records, mut distinct) = (HashSet::new(), Vec::new());
    for own in texts.chunk_by(|a, b| a.record == b.record) {
        // Copies of one record are not many records.
        if records.insert(hash_units(&units[own[0].units.start..own[own.len() - 1].units.end])) {
            distinct.extend(own);
        }
    }
    let runs_in = |text: &Text| runs(&units[text.units.clone()], run_weight);
    let all_runs: usize = distinct.par_iter().map(|text| runs_in(text).count()).sum();
    let table_count = all_runs / RUNS_IN_TABLE + 1;
    let mut tables: Vec<_> = (0..table_count).map(|_| HashTable::with_capacity(all_runs / table_count)).collect();
    let tables_each = table_count.div_ceil(rayon::current_num_threads());
    let mut shared: Vec<SharedWording> = tables.chunks(tables_each).map(|_| SharedWording::default()).collect();

    let hash_at = |start: &u32| {
        let rest = &units[*start as usize..];
        hash_units(&rest[runs(rest, run_weight).next().unwrap_or_default()])
    };
    let hashed_runs = |text: &&Text| -> Vec<Run> {
        let placed = runs_in(text).map(|run| text.units.start + run.start..text.units.start + run.end);
        placed.map(|run| Run { units: run.start as u32..run.end as u32, hash: hash_units(&units[run]) }).collect()
    };
    for some in distinct.chunks(TEXTS_AT_ONCE) {
        let hashed: Vec<Vec<Run>> = some.par_iter().map(hashed_runs).collect();
        tables.par_chunks_mut(tables_each).zip(&mut shared).enumerate().for_each(|(thread, (own_tables, shared))| {
            for (text, runs) in some.iter().zip(&hashed) {
                for Run { hash, units: run } in runs {
                    let number = table_of(*hash, table_count).wrapping_sub(thread * tables_each);
                    let Some(table) = own_tables.get_mut(number) else { continue };
                    let words = &units[run.start as usize..run.end as usize];
                    match table.find(*hash, |at| units[*at as usize..].starts_with(words)) {
                        Some(first) => shared.count(*hash, text_at(texts, *first as usize).record, text),
                        None => drop(table.insert_unique(*hash, run.start, hash_at)),
                    }
                }
            }
        });
    }

    let mut first_records = HashMap::new();
    for text in distinct.iter().filter(|text| runs_in(text).next().is_none()) {
        let hash = hash_units(&units[text.units.clone()]);
        shared[0].count(hash, *first_records.entry(hash).or_insert(text.record), text);
    }
    for (hash, sharers) in shared.into_iter().flat_map(|shared| shared.0) {
        if is_stock(sharers.records, MOST_SHARERS, records.len() as u64) {
            index.stock.insert(hash);
        }
    }
    index.runs = tables;
}
