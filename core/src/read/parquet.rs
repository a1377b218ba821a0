use std::fs::File;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::columns::{Columns, FileColumns};
use super::{BATCH_BYTES, Batches, Part, Request, Source, stream};

fn builder(source: &Source) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    ParquetRecordBatchReaderBuilder::try_new(stream::seekable(source)?).context("it is not Parquet, or it is cut short")
}

pub fn parts(source: &Source, size: u64) -> Result<Vec<Part>> {
    let (mut parts, mut rows) = (Vec::<Part>::new(), 0);
    for (index, group) in (0..).zip(builder(source)?.metadata().row_groups()) {
        let bytes = group.compressed_size() as u64;
        match parts.last_mut() {
            Some(Part { range: Some(range), bytes: so_far, .. }) if *so_far < size => {
                range.end = index + 1;
                *so_far += bytes;
            }
            _ => parts.push(Part { range: Some(index..index + 1), lines_before: rows, bytes }),
        }
        rows += group.num_rows() as u64;
    }
    Ok(parts)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let builder = builder(source)?;
    let all = builder.metadata().row_groups();
    let groups = request.range().map_or(0..all.len(), |range| range.start as usize..range.end as usize);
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

    let (mut rows, progress) = (request.lines_before(), request.progress.clone());
    Ok(Box::new(reader.map(move |batch| {
        let (batch, rows_before) = (batch?, rows);
        rows += batch.num_rows() as u64;
        progress.fetch_add((batch.num_rows() * on_disk) as u64, Ordering::Relaxed);
        Ok(Box::new(Columns { size: batch.get_array_memory_size(), batch, file: file.clone(), rows_before }) as _)
    })))
}
