//! Reads an output back, in any format that we write.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions, array_value_to_string};
use arrow_schema::DataType;
use itertools::Itertools;
use serde::Serialize;
use tempfile::TempDir;

use super::view::weight_runs;
use super::{ColumnView, RowView};
use crate::config::nearest;
use crate::manifest::Manifest;
use crate::processor::{IGNORED, TRAINED, catch_panic};
use crate::store::is_in_bucket;
use crate::tokenizer::Tokenizer;
use crate::write::{Format, RecordBatches};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Lengths {
    pub total: u64,
    pub shortest: u64,
    pub median: u64,
    pub longest: u64,
}

/// What the files of one split hold.
#[derive(Debug, Default, Serialize)]
pub struct Inspection {
    pub rows: u64,
    /// For each column of ids, padding included.
    pub lengths: BTreeMap<String, Lengths>,
    pub samples: Vec<RowView>,
}

/// A split's rows as Arrow batches, whatever the format.
pub fn read_split<'a>(
    folder: &'a Path,
    manifest: &'a Manifest,
    split: &'a str,
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    read_shards(folder, manifest, manifest.shards(split))
}

/// All the files of one shard.
fn fetch_shard(folder: &Path, manifest: &Manifest, shard: &str) -> Result<TempDir> {
    let (copy, extensions) = (tempfile::tempdir()?, Format::of(manifest.format).extensions);
    let stem = shard.strip_suffix(extensions[0]).unwrap_or(shard);
    for file in manifest.files.iter().filter(|file| file.path.starts_with(stem)) {
        file.fetch(folder, copy.path())?;
    }
    Ok(copy)
}

fn read_shards<'a>(
    folder: &'a Path,
    manifest: &'a Manifest,
    shards: impl Iterator<Item = &'a str> + 'a,
) -> impl Iterator<Item = Result<RecordBatch>> + 'a {
    shards.flat_map(move |shard| {
        let path = folder.join(shard);
        let damaged = |_| Err(anyhow!("it is damaged"));
        let open = || {
            let copy = is_in_bucket(folder).then(|| fetch_shard(folder, manifest, shard)).transpose()?;
            let on_disk = copy.as_ref().map_or(folder, TempDir::path).join(shard);
            let batches = (Format::of(manifest.format).read)(&on_disk, &manifest.columns)?;
            // The copy lasts as long as its reader.
            Ok(Box::new(batches.inspect(move |_| _ = &copy)) as RecordBatches)
        };
        let opened = catch_panic(open).unwrap_or_else(damaged);
        let mut batches = opened.unwrap_or_else(|error| Box::new(std::iter::once(Err(error))));
        std::iter::from_fn(move || {
            let batch = catch_panic(|| batches.next()).unwrap_or_else(|_| Some(Err(anyhow!("it is damaged"))))?;
            Some(batch.with_context(|| format!("cannot read {}", path.display())))
        })
    })
}

fn holds_ids(name: &str, column: &dyn Array) -> bool {
    let is_named_so = name.contains("ids") || ["sequence", "chosen", "rejected"].contains(&name);
    matches!(column.data_type(), DataType::List(item) if item.data_type().is_integer())
        && is_named_so
        && !name.ends_with("position_ids")
        && !name.ends_with("type_ids")
}

fn numbers(batch: &RecordBatch, name: &str, row: usize) -> Option<Vec<i64>> {
    let list = batch.column_by_name(name)?.as_list_opt::<i32>()?.value(row);
    Some(arrow_cast::cast(&list, &DataType::Int64).ok()?.as_primitive::<Int64Type>().values().to_vec())
}

fn view(manifest: &Manifest, batch: &RecordBatch, row: usize, tokenizer: Option<&Tokenizer>, most: usize) -> RowView {
    let (mut columns, kept) = (Vec::new(), manifest.kept_columns());
    for (field, column) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let name = field.name();
        if kept.contains(name) {
            let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null("null"));
            let text = formatter.map(|formatter| formatter.value(row).to_string());
            columns.push(ColumnView::of_text(name, &text.unwrap_or_default(), most));
            continue;
        }
        if let Some(lists) = column.as_list_opt::<i32>().filter(|_| manifest.images.is_some() && name == "images")
            && let Some(paths) = lists.value(row).as_struct_opt().and_then(|images| images.column_by_name("path"))
            && let Some(paths) = paths.as_string_opt::<i32>()
        {
            columns.push(ColumnView::of_text(
                name,
                &paths.iter().map(|path| path.unwrap_or("(bytes)")).join(", "),
                most,
            ));
            continue;
        }
        if let Some(lists) = column.as_list_opt::<i32>().filter(|_| name == "loss_weights")
            && let Ok(weights) = arrow_cast::cast(&lists.value(row), &DataType::Float32)
        {
            let trained = weights.as_primitive::<Float32Type>().values().iter().copied().filter(|weight| *weight > 0.0);
            columns.push(ColumnView::of_text(name, &weight_runs(trained), most));
            continue;
        }
        let Some(ids) = numbers(batch, name, row).filter(|_| holds_ids(name, column)) else {
            let is_derived = matches!(column.data_type(), DataType::List(item) if item.data_type().is_integer() || *item.data_type() == DataType::Boolean)
                && name != "seq_lengths";
            columns.extend(
                (!is_derived)
                    .then(|| ColumnView::of_text(name, &array_value_to_string(column, row).unwrap_or_default(), most)),
            );
            continue;
        };
        let labels = name.strip_suffix("input_ids").and_then(|stem| numbers(batch, &format!("{stem}labels"), row));
        let mask = numbers(batch, &format!("{}_mask", name.replace("sequence", "loss")), row);
        let labelled = labels
            .iter()
            .filter(|labels| labels.len() == ids.len())
            .flatten()
            .map(|label| *label != i64::from(IGNORED));
        let trained = labelled.chain(mask.iter().flatten().map(|on| *on != 0)).chain(std::iter::repeat(false));
        let tokens =
            ids.iter().zip(trained).map(|(id, trained)| *id as u32 | if trained { TRAINED } else { 0 }).collect_vec();
        columns.push(ColumnView::of_tokens(name, &tokens, tokenizer, most));
        if let Some(target) = labels.filter(|labels| labels.len() != ids.len()) {
            let target = target.iter().filter(|label| **label >= 0).map(|label| *label as u32 | TRAINED).collect_vec();
            columns.push(ColumnView::of_tokens("labels", &target, tokenizer, most));
        }
    }
    RowView { columns }
}

/// One row of a split, counted from 0. Only its shard is read, where the manifest says how many rows each has.
pub fn inspect_row(
    folder: &Path,
    manifest: &Manifest,
    (split, row): (&str, u64),
    tokenizer: Option<&Tokenizer>,
) -> Result<RowView> {
    let Some(listed) = manifest.splits.get(split) else {
        bail!("there is no split `{split}`\n  help: {}", nearest(split, manifest.splits.keys().map(String::as_str)))
    };
    let rows = listed.totals.rows;
    ensure!(row < rows, "there is no row {row}: the split `{split}` has {rows}, which count from 0");
    let (mut shards_before, mut rest) = (0, row);
    while let Some(rows) = listed.shard_rows.get(shards_before).filter(|rows| **rows <= rest) {
        rest -= rows;
        shards_before += 1;
    }
    for batch in read_shards(folder, manifest, manifest.shards(split).skip(shards_before)) {
        let batch = batch?;
        match rest.checked_sub(batch.num_rows() as u64) {
            Some(after) => rest = after,
            None => return Ok(view(manifest, &batch, rest as usize, tokenizer, usize::MAX)),
        }
    }
    bail!("the split `{split}` has fewer rows than the manifest says")
}

/// Counts a split from its files, and decodes its first `samples` rows, `tokens_shown` tokens of each at most.
pub fn inspect(
    folder: &Path,
    manifest: &Manifest,
    split: &str,
    tokenizer: Option<&Tokenizer>,
    samples: usize,
    tokens_shown: usize,
) -> Result<Inspection> {
    let (mut found, mut counts) = (Inspection::default(), BTreeMap::<String, BTreeMap<u64, u64>>::new());
    let kept = manifest.kept_columns();
    for batch in read_split(folder, manifest, split) {
        let batch = batch?;
        found.rows += batch.num_rows() as u64;
        found.samples.extend(
            (0..batch.num_rows().min(samples - found.samples.len()))
                .map(|row| view(manifest, &batch, row, tokenizer, tokens_shown)),
        );
        for (field, column) in batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, column)| holds_ids(field.name(), column) && !kept.contains(field.name()))
        {
            let counts = counts.entry(field.name().clone()).or_default();
            column
                .as_list::<i32>()
                .offsets()
                .lengths()
                .for_each(|length| *counts.entry(length as u64).or_default() += 1);
        }
    }
    let listed = manifest.splits.get(split).map_or(0, |split| split.totals.rows);
    ensure!(found.rows == listed, "the split `{split}` has {} rows, and the manifest says {listed}", found.rows);
    for (name, counts) in counts {
        let mut rows_so_far = counts
            .iter()
            .scan(0, |rows, (length, count)| Some((*length, std::mem::replace(rows, *rows + count) + count)));
        let median = rows_so_far.find(|(_, rows)| 2 * rows >= found.rows).map_or(0, |(length, _)| length);
        let (shortest, longest) = counts.keys().copied().minmax().into_option().unwrap_or_default();
        found.lengths.insert(
            name,
            Lengths { total: counts.iter().map(|(length, count)| length * count).sum(), shortest, median, longest },
        );
    }
    Ok(found)
}
