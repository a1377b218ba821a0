//! Rows to files. A target picks the columns, and a format lays them on disk.

mod advice;
mod arrow;
mod derive;
mod facts;
mod hdf5;
mod jsonl;
mod megatron;
mod nested;
mod parquet;
mod targets;
mod verl;

use std::path::Path;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

pub(crate) use advice::{Rendering, loading_lines};
pub(crate) use facts::Facts;
pub(crate) use jsonl::has_date_like_text;
pub(crate) use targets::OutputSchema;

use crate::config::OutputFormat;

/// Rows made ready for a format, on a worker, so that appending them in order is quick.
pub(crate) enum Block {
    RowGroup(parquet::RowGroup),
    Bytes(Vec<u8>),
    Batch(RecordBatch),
}

impl Block {
    /// About what it adds to a file.
    pub fn size(&self) -> u64 {
        match self {
            Block::RowGroup(group) => group.size(),
            Block::Bytes(bytes) => bytes.len() as u64,
            Block::Batch(batch) => {
                batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum::<usize>()
                    as u64
            }
        }
    }
}

/// The files of one shard, being written.
pub(crate) trait Shard {
    fn append(&mut self, block: Block) -> Result<()>;
    fn close(self: Box<Self>) -> Result<()>;
}

pub type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// A path inside the output, and its content.
pub(crate) type Sidecar = (String, String);

/// A split's name, its shards' file names, and a hash of their content.
pub(crate) type SplitFiles = (String, Vec<String>, String);

pub(crate) struct Format {
    /// A shard is one file with each of these endings.
    pub extensions: &'static [&'static str],
    /// Otherwise all shards lie in `data/`.
    pub folder_per_split: bool,
    /// Bytes that are written never change, so they can be hashed at once.
    pub only_appends: bool,
    pub encode: fn(RecordBatch, &OutputSchema) -> Result<Block>,
    /// Takes the path of the shard's first file.
    pub create: fn(&Path, &OutputSchema) -> Result<Box<dyn Shard>>,
    pub read: fn(&Path, &[String]) -> Result<RecordBatches>,
    pub sidecars: fn(&[SplitFiles]) -> Vec<Sidecar>,
}

impl Format {
    pub fn of(format: OutputFormat) -> &'static Format {
        match format {
            OutputFormat::Parquet => &parquet::FORMAT,
            OutputFormat::Jsonl => &jsonl::FORMAT,
            OutputFormat::Arrow => &arrow::FORMAT,
            OutputFormat::Hdf5 => &hdf5::FORMAT,
            OutputFormat::Megatron => &megatron::FORMAT,
        }
    }
}

fn wrong_block() -> anyhow::Error {
    anyhow::anyhow!("a block was encoded for another format")
}

/// A batch from named columns.
fn batch_of<'a>(columns: impl IntoIterator<Item = (&'a str, arrow_array::ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}

impl OutputSchema {
    pub(crate) fn schema(&self) -> Result<SchemaRef> {
        Ok(self.batch(&crate::processor::Rows::of_kinds(self.kinds()), 0)?.0.schema())
    }
}
