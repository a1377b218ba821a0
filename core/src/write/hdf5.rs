//! HDF5 as KHAOSZ reads it: for each column a group with one flat data set, `data_0`. The only user of `rust_hdf5`.
//!
//! The flat data forgets where rows end, so a `.rows` file beside it holds each row's length in each column (u32).

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{ArrayRef, BooleanArray, Int8Array, Int32Array};
use arrow_schema::DataType;
use rust_hdf5::types::HBool;
use rust_hdf5::{H5Dataset, H5File, H5Group, H5Type};

use super::derive::list;
use super::format::{Block, Format, RecordBatches, Shard, batch_of, wrong_block};
use super::schema::OutputSchema;
use crate::manifest::FileHash;
use crate::store::{HashedFile, is_in_bucket, sync};
use tempfile::{NamedTempFile, TempPath};

pub static FORMAT: Format = Format {
    extensions: &["h5", "rows"],
    folder_per_split: true,
    encode: |batch, _| Ok(Block::Batch(batch)),
    create,
    read,
    sidecars: |_| Vec::new(),
};

const DATA: &str = "data_0";
const CHUNK: u64 = 1 << 16;

struct Files {
    path: PathBuf,
    /// The library goes back to change what it has written, so a file for a bucket is made on disk first.
    on_disk: Option<TempPath>,
    file: H5File,
    columns: Vec<H5Dataset>,
    lengths: HashedFile,
}

fn growing<T: H5Type>(group: &H5Group) -> Result<H5Dataset> {
    Ok(group.new_dataset::<T>().shape([0]).chunk(&[CHUNK]).max_shape(&[None]).create(DATA)?)
}

fn create(path: &Path, table: &OutputSchema) -> Result<Box<dyn Shard>> {
    let on_disk = is_in_bucket(path).then(NamedTempFile::new).transpose()?.map(NamedTempFile::into_temp_path);
    let file = H5File::options().track_times(false).create(on_disk.as_deref().unwrap_or(path))?;
    let mut columns = Vec::new();
    for field in table.schema()?.fields() {
        let group = file.create_group(field.name())?;
        columns.push(match field.data_type() {
            DataType::List(item) if *item.data_type() == DataType::Boolean => growing::<HBool>(&group)?,
            DataType::List(item) if *item.data_type() == DataType::Int8 => growing::<i8>(&group)?,
            _ => growing::<i32>(&group)?,
        });
    }
    Ok(Box::new(Files {
        path: path.to_owned(),
        on_disk,
        file,
        columns,
        lengths: HashedFile::create(&path.with_extension("rows"))?,
    }))
}

impl Shard for Files {
    fn append(&mut self, block: Block) -> Result<()> {
        let Block::Batch(batch) = block else { return Err(wrong_block()) };
        let lists: Vec<_> = batch.columns().iter().map(|column| column.as_list::<i32>()).collect();
        for (data, values) in self.columns.iter().zip(lists.iter().map(|list| list.values())) {
            match values.data_type() {
                DataType::Boolean => {
                    data.append(&values.as_boolean().values().iter().map(HBool::from).collect::<Vec<_>>())?
                }
                DataType::Int8 => data.append::<i8>(values.as_primitive::<Int8Type>().values())?,
                _ => data.append::<i32>(values.as_primitive::<Int32Type>().values())?,
            }
        }
        let mut lengths = (0..batch.num_rows()).flat_map(|row| lists.iter().map(move |list| list.value_length(row)));
        Ok(lengths.try_for_each(|length| self.lengths.write_all(&length.to_le_bytes()))?)
    }

    fn close(mut self: Box<Self>) -> Result<Vec<FileHash>> {
        self.columns.clear();
        self.file.close_no_sync()?;
        if let Some(on_disk) = &self.on_disk {
            return Ok(vec![HashedFile::write_whole(&self.path, File::open(on_disk)?)?, self.lengths.finish()?]);
        }
        sync(&self.path)?;
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        Ok(vec![FileHash::of(&self.path, name)?, self.lengths.finish()?])
    }
}

fn read(path: &Path, names: &[String]) -> Result<RecordBatches> {
    const ROWS: usize = 256;
    let file = H5File::open(path)?;
    let columns = names.iter().map(|name| Ok((name.clone(), file.dataset(&format!("{name}/{DATA}"))?, 0)));
    let mut columns: Vec<(String, H5Dataset, u64)> = columns.collect::<Result<_>>()?;
    let lengths = std::fs::read(path.with_extension("rows"))?;
    let lengths: Vec<usize> =
        lengths.as_chunks::<4>().0.iter().map(|bytes| u32::from_le_bytes(*bytes) as usize).collect();
    let width = columns.len().max(1);
    Ok(Box::new((0..lengths.len()).step_by(ROWS * width).map(move |first| {
        let _keep_open = &file;
        let read = columns.iter_mut().enumerate().map(|(index, (name, data, start))| {
            let lengths = lengths[first..].iter().skip(index).step_by(width).take(ROWS).copied();
            let count = [lengths.clone().sum::<usize>() as u64];
            let from = [std::mem::replace(start, *start + count[0])];
            let values: ArrayRef = match data.element_size() {
                4 => Arc::new(Int32Array::from(data.read_slice::<i32>(&from, &count)?)),
                _ if data.datatype()? == i8::hdf5_type() => {
                    Arc::new(Int8Array::from(data.read_slice::<i8>(&from, &count)?))
                }
                _ => Arc::new(BooleanArray::from_iter(
                    data.read_slice::<HBool>(&from, &count)?.into_iter().map(|truth| Some(truth.into())),
                )),
            };
            Ok((name.as_str(), list(values, lengths)))
        });
        batch_of(read.collect::<Result<Vec<_>>>()?)
    })))
}
