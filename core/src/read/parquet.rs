use std::fs::File;
use std::ops::Range;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::batch::{BATCH_BYTES, Batches};
use super::columns::{Columns, FileColumns};
use super::source::{Cut, Part, Request, Source};
use super::stream;

fn builder(source: &Source) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    ParquetRecordBatchReaderBuilder::try_new(stream::seekable(source)?).context("it is not Parquet, or it is cut short")
}

/// Cuts before the first row group after each multiple of `size`.
pub fn parts(source: &Source, bytes: u64, size: u64) -> Result<Vec<Part>> {
    let builder = builder(source)?;
    let groups = builder.metadata().row_groups();
    let (mut parts, mut start, mut first_group) = (Vec::new(), 0, 0);
    for (index, group) in groups.iter().enumerate().skip(1) {
        let offset = group.columns().iter().map(|column| column.byte_range().0).min().unwrap_or(0);
        if offset / size > start / size && offset < bytes {
            parts.push(Part { bytes: start..offset, cut: Cut::RowGroups(first_group..index) });
            start = offset;
            first_group = index;
        }
    }
    parts.push(Part { bytes: start..bytes, cut: Cut::RowGroups(first_group..groups.len()) });
    Ok(parts)
}

pub fn rows_in(source: &Source, groups: Range<usize>) -> Result<u64> {
    Ok(builder(source)?.metadata().row_groups()[groups].iter().map(|group| group.num_rows() as u64).sum())
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let builder = builder(source)?;
    let all = builder.metadata().row_groups();
    let groups = if let Cut::RowGroups(groups) = request.cut() { groups.clone() } else { 0..all.len() };
    let per_row = |size: fn(&_) -> i64| {
        let (bytes, rows) = all[groups.clone()]
            .iter()
            .fold((0, 0), |(bytes, rows), group| (bytes + size(group), rows + group.num_rows()));
        (bytes / rows.max(1)).max(1) as usize
    };
    let (on_disk, in_memory) = (per_row(|group| group.compressed_size()), per_row(|group| group.total_byte_size()));

    let names = || builder.schema().fields().iter().map(|field| field.name());
    let is_wanted = |name: &String| request.loads_column.as_ref().is_none_or(|loads| loads(name));
    let file = FileColumns::new(builder.schema(), names().filter(|name| !is_wanted(name)).cloned().collect());
    let wanted = ProjectionMask::roots(
        builder.parquet_schema(),
        (0..).zip(names()).filter(|(_, name)| is_wanted(name)).map(|(index, _)| index),
    );
    let reader = builder
        .with_row_groups(groups.collect())
        .with_projection(wanted)
        .with_batch_size((BATCH_BYTES / in_memory).clamp(1, 1024))
        .build()?;

    let (rows, progress) = (request.lines.clone(), request.progress.clone());
    Ok(Box::new(reader.map(move |batch| {
        let batch = batch?;
        let rows_before = rows.fetch_add(batch.num_rows() as u64, Ordering::Relaxed);
        progress.fetch_add((batch.num_rows() * on_disk) as u64, Ordering::Relaxed);
        Ok(Box::new(Columns { size: batch.get_array_memory_size(), batch, file: file.clone(), rows_before }) as _)
    })))
}
