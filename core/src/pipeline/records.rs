//! The one loop that reads an input's records, and numbers them the same for a run and for a preview.

use anyhow::{Result, anyhow};

use super::input::mapping;
use super::ordered::Ordered;
use super::plan::list;
use crate::config::{Input, Recipe};
use crate::example::{Ledger, Shape};
use crate::mapping::Mapping;
use crate::processor::{Record, random};
use crate::read::{Batch, Item, Request, Source};
use crate::shapes;

/// The records of a batch that are wanted.
pub struct NumberedBatch {
    batch: Box<dyn Batch>,
    count: usize,
    /// How many records were read before it from the same part of its file.
    records_before: u64,
}

impl NumberedBatch {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn size(&self) -> usize {
        self.batch.size()
    }

    pub fn item(&self, index: usize) -> Item<'_> {
        self.batch.item(index)
    }

    pub fn items(&self) -> impl Iterator<Item = Item<'_>> {
        (0..self.count).map(|index| self.batch.item(index))
    }

    /// A record's seed follows from its place in its file alone, and not from where the file was cut.
    pub fn seed(&self, recipe_seed: u64, file: FileNumber, index: usize, line: u64) -> u64 {
        let place = if self.batch.has_a_line_each() { line - 1 } else { self.records_before + index as u64 };
        let file = (file.input as u64) << 32 | file.in_input as u64;
        random(random(random(recipe_seed, file), 0), place)
    }
}

#[derive(Clone, Copy)]
pub struct FileNumber {
    pub input: usize,
    pub in_input: usize,
}

/// The batches that hold the first `limit` records of what is asked of a file.
pub fn batches(source: &Source, request: &Request, limit: u64) -> impl Iterator<Item = Result<NumberedBatch>> + use<> {
    let mut batches = source.open(request).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
    let mut read = 0;
    std::iter::from_fn(move || {
        if read == limit {
            return None;
        }
        Some(batches.next()?.map(|batch| {
            let (count, records_before) = ((batch.count() as u64).min(limit - read), read);
            read += count;
            NumberedBatch { batch, count: count as usize, records_before }
        }))
    })
}

/// A file of an input, and its number among them.
pub struct NumberedSource {
    pub source: Source,
    pub number: usize,
}

/// Visits the batches that hold the first `limit` records of an input's files.
pub fn each_batch(
    sources: impl Iterator<Item = Result<Source>>,
    mut limit: u64,
    mut visit: impl FnMut(&NumberedSource, NumberedBatch) -> Result<()>,
) -> Result<()> {
    for (number, source) in sources.enumerate() {
        let file = NumberedSource { source: source?, number };
        for batch in batches(&file.source, &Request::default(), limit) {
            let batch = batch?;
            limit -= batch.len() as u64;
            visit(&file, batch)?;
        }
        if limit == 0 {
            break;
        }
    }
    Ok(())
}

fn each_mapped(
    source: &Source,
    batch: &NumberedBatch,
    mapping: &Mapping,
    mut visit: impl FnMut(u64, &Record),
) -> Result<()> {
    for item in batch.items() {
        match item.value.and_then(|value| mapping.apply(Record(value))) {
            Ok(mapped) => visit(item.line, &mapped.record),
            Err(reject) => return Err(anyhow!("{}:{}: {reject}", source.path.display(), item.line)),
        }
    }
    Ok(())
}

/// Visits every record of an input in order, after its `fields`, with its file and line.
pub fn each_record(
    recipe: &Recipe,
    key: &str,
    input: &Input,
    mut visit: impl FnMut(&Source, u64, &Record),
) -> Result<()> {
    let mapping = mapping(recipe, key, input)?;
    each_batch(list(recipe, key, input)?.sources(), input.limit.unwrap_or(u64::MAX), |file, batch| {
        each_mapped(&file.source, &batch, &mapping, |line, record| visit(&file.source, line, record))
    })
}

/// Visits the prose of every input, on all threads: that of its examples or, in records of no known shape, all of it.
pub fn each_text(recipe: &Recipe, visit: &(dyn Fn(&str) + Sync)) -> Result<()> {
    let visit_record = |_, record: &Record| {
        let mut ledger = Ledger::with_prose();
        if shapes::recognise(record, Shape::Any, &[], &mut ledger).is_err() {
            ledger.clear();
            shapes::other(record, &[], &mut ledger);
        }
        ledger.changes(&record.0, &|text| {
            visit(text);
            None
        });
    };
    for (index, input) in recipe.input.iter().enumerate() {
        let key = format!("input[{index}]");
        let mapping = &mapping(recipe, &key, input)?;
        rayon::in_place_scope_fifo(|scope| {
            let mut window = Ordered::new(scope, 4);
            each_batch(list(recipe, &key, input)?.sources(), input.limit.unwrap_or(u64::MAX), |file, batch| {
                let source = file.source.clone();
                window.push(batch.size(), move || each_mapped(&source, &batch, mapping, visit_record));
                window.pop(false).map(drop)
            })?;
            while window.pop(true)?.is_some() {}
            anyhow::Ok(())
        })?;
    }
    Ok(())
}
