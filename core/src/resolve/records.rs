//! Reads the records of an input outside a run: to index an evaluation set, or to train a tokenizer.

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::input::mapping;
use crate::config::{Input, Recipe};
use crate::example::{Ledger, Reach, Shape};
use crate::processor::{Record, Verdict};
use crate::read::{Listing, NumberedBatch, Source, discover, each_batch};
use crate::shapes;
use crate::step::{AnyShape, ProseFinder};

/// `key` is the input's in the recipe.
pub fn list(recipe: &Recipe, key: &str, input: &Input) -> Result<Listing> {
    if let Some(file) = recipe.origin.stand_ins.get(&input.path) {
        return Ok(Listing::of_stand_in(&input.path, file));
    }
    let listing = discover(input, &recipe.origin.base, Some(&recipe.resolve(&recipe.output.path)));
    listing.map_err(|error| {
        if input.path.starts_with("hf://") { error } else { recipe.error(&format!("{key}.path"), error).into() }
    })
}

/// Maps each record of an input on any thread, after its `fields`, and hands on the results in order, with its file and line.
pub fn map_records<T: Send>(
    recipe: &Recipe,
    key: &str,
    input: &Input,
    map: impl Fn(&Record) -> T + Sync,
    mut take: impl FnMut(&Source, u64, T),
) -> Result<()> {
    if input.sample.is_some() || input.repeat.is_some() || !input.steps.is_empty() {
        let problem = "`sample`, `repeat` and `steps` are for the inputs of a run, and this one is read whole";
        return Err(recipe.error(key, problem).into());
    }
    let mapping = mapping(recipe, key, input)?;
    let map_batch = |(source, batch): &(Source, NumberedBatch)| {
        let mut results = Vec::with_capacity(batch.len());
        for item in batch.items() {
            match item.value.and_then(|value| mapping.apply(Record(value))) {
                Ok(mapped) => results.push((item.line, map(&mapped.record))),
                // Such as the redirects of a crawl.
                Err(reject) if reject.verdict == Verdict::Dropped => {}
                Err(reject) => return Err(anyhow!("{}:{}: {reject}", source.path.display(), item.line)),
            }
        }
        Ok(results)
    };
    let mut hand_on = |waiting: Vec<(Source, NumberedBatch)>| {
        let mapped: Vec<_> = waiting.par_iter().map(map_batch).collect();
        for ((source, _), results) in waiting.iter().zip(mapped) {
            for (line, result) in results? {
                take(source, line, result);
            }
        }
        Ok(())
    };
    let (mut waiting, mut bytes) = (Vec::new(), 0);
    each_batch(list(recipe, key, input)?.sources(), input.limit.unwrap_or(u64::MAX), |file, batch| {
        bytes += batch.size();
        waiting.push((file.source.clone(), batch));
        if bytes < rayon::current_num_threads() << 20 {
            return Ok(());
        }
        bytes = 0;
        hand_on(std::mem::take(&mut waiting))
    })?;
    hand_on(waiting)
}

/// Visits the prose of every input, on all threads: that of its examples or, in records of no known shape, all of it.
pub fn each_text(recipe: &Recipe, visit: &(dyn Fn(&str) + Sync)) -> Result<()> {
    let visit_record = |record: &Record| {
        let mut ledger = Ledger::with_prose();
        AnyShape.example(record, &mut ledger);
        ledger.changes(&record.0, Reach::Prose, &mut |text| {
            visit(text);
            None
        });
    };
    for (index, input) in recipe.input.iter().enumerate() {
        map_records(recipe, &format!("input[{index}]"), input, visit_record, |_, _, ()| {})?;
    }
    Ok(())
}

/// Whether a file is a few records of no known shape, as a report that lies beside the data is.
pub fn holds_no_data(source: &Source) -> bool {
    const FEW: u64 = 100;
    let (mut unknown, mut all) = (0, 0);
    let read = each_batch(std::iter::once(Ok(source.clone())), FEW, |_, batch| {
        for record in batch.items().filter_map(|item| item.value.ok()).map(Record) {
            let recognised = shapes::recognise(&record, Shape::Any, &[], &mut Ledger::default());
            let has_likely_field = ["prompt", "text"].iter().any(|wanted| record.field_named_like(wanted).is_some());
            unknown += u64::from(recognised.is_err_and(|reject| reject.reason == "missing_field") && !has_likely_field);
            all += 1;
        }
        Ok(())
    });
    read.is_ok() && unknown == all && all < FEW
}
