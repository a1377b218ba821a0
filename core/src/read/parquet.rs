use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, FieldRef, Fields, Schema};
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use parquet::file::reader::{ChunkReader, Length};

use super::batch::{BATCH_BYTES, Batches};
use super::columns::{Columns, FileColumns};
use super::source::{Cut, Part, Request, Source};
use super::stream;
use crate::store::Mirror;

impl Length for Mirror {
    fn len(&self) -> u64 {
        self.size()
    }
}

impl ChunkReader for Mirror {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // A damaged file can ask for any length.
        if length as u64 > self.size().saturating_sub(start) {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.read_exact_at(start, &mut bytes)?;
        Ok(bytes.into())
    }
}

/// As views, the rows that share a value of a dictionary do not each get a copy.
fn with_views(field: &FieldRef) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::List(item) => DataType::List(with_views(item)),
        DataType::LargeList(item) => DataType::LargeList(with_views(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(with_views).collect()),
        _ => return field.clone(),
    };
    Arc::new(field.as_ref().clone().with_data_type(data_type))
}

fn builder(source: &Source, request: &Request) -> Result<ParquetRecordBatchReaderBuilder<Mirror>> {
    let file = stream::seekable(source, request)?;
    // Here, so that a failed request is not blamed on the file.
    file.fetch(file.size().saturating_sub(8)..file.size())?;
    let own =
        ArrowReaderMetadata::load(&file, ArrowReaderOptions::new()).context("it is not Parquet, or it is cut short")?;
    let fields: Fields = own.schema().fields().iter().map(with_views).collect();
    let options = ArrowReaderOptions::new()
        .with_schema(Schema::new_with_metadata(fields, own.schema().metadata().clone()).into());
    let metadata = ArrowReaderMetadata::try_new(own.metadata().clone(), options).unwrap_or(own);
    Ok(ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata))
}

/// A column may also save room by writing only how each value differs from the last.
fn unpacked_size(group: &RowGroupMetaData) -> i64 {
    let size = |column: &ColumnChunkMetaData| {
        column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0))
    };
    group.columns().iter().map(size).sum()
}

/// Cuts before the first row group after each multiple of `size`.
pub fn parts(source: &Source, bytes: u64, size: u64) -> Result<Vec<Part>> {
    let builder = builder(source, &Request::default())?;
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
    Ok(builder(source, &Request::default())?.metadata().row_groups()[groups]
        .iter()
        .map(|group| group.num_rows() as u64)
        .sum())
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let builder = builder(source, request)?;
    let all = builder.metadata().row_groups();
    let groups = if let Cut::RowGroups(groups) = request.cut() { groups.clone() } else { 0..all.len() };
    let per_row = |size: fn(&_) -> i64| {
        let (bytes, rows) = all[groups.clone()]
            .iter()
            .fold((0, 0), |(bytes, rows), group| (bytes + size(group), rows + group.num_rows()));
        (bytes / rows.max(1)).max(1) as usize
    };
    let (on_disk, in_memory) = (per_row(|group| group.compressed_size()), per_row(unpacked_size));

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
    let batches = move |batch: RecordBatch| {
        progress.fetch_add((batch.num_rows() * on_disk) as u64, Ordering::Relaxed);
        Columns::batches(batch, &file, &rows)
    };
    Ok(Box::new(reader.map(|batch| Ok(batch?)).map_ok(batches).flatten_ok()))
}
