//! What every output format provides.

use std::path::Path;

use anyhow::Result;
use arrow_array::RecordBatch;
use parquet::arrow::arrow_writer::ArrowColumnChunk;

use super::schema::OutputSchema;
use crate::manifest::FileHash;

/// Rows made ready for a format, on a worker, so that appending them in order is quick.
pub enum Block {
    RowGroup(Vec<ArrowColumnChunk>),
    Bytes(Vec<u8>),
    Batch(RecordBatch),
}

impl Block {
    /// About what it adds to a file.
    pub fn size(&self) -> u64 {
        match self {
            Block::RowGroup(chunks) => chunks.iter().map(|chunk| chunk.close().bytes_written).sum(),
            Block::Bytes(bytes) => bytes.len() as u64,
            Block::Batch(batch) => {
                batch.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum::<usize>()
                    as u64
            }
        }
    }
}

/// The files of one shard, being written.
pub trait Shard: Send {
    fn append(&mut self, block: Block) -> Result<()>;
    /// Returns its files, in the order of the format's endings, once they are on the disk.
    fn close(self: Box<Self>) -> Result<Vec<FileHash>>;
}

pub type RecordBatches = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// A path inside the output, and its content.
pub type Sidecar = (String, String);

/// A split's name, its shards' file names, and a hash of their content.
pub type SplitFiles = (String, Vec<String>, String);

pub struct Format {
    /// A shard is one file with each of these endings.
    pub extensions: &'static [&'static str],
    /// Otherwise all shards lie in `data/`.
    pub folder_per_split: bool,
    pub encode: fn(RecordBatch, &OutputSchema) -> Result<Block>,
    /// Takes the path of the shard's first file.
    pub create: fn(&Path, &OutputSchema) -> Result<Box<dyn Shard>>,
    pub read: fn(&Path, &[String]) -> Result<RecordBatches>,
    pub sidecars: fn(&[SplitFiles]) -> Vec<Sidecar>,
}

impl Format {
    /// Where a split's shards lie in an output.
    pub fn folder_of<'s>(&self, split: &'s str) -> &'s str {
        if self.folder_per_split { split } else { "data" }
    }
}

pub fn wrong_block() -> anyhow::Error {
    anyhow::anyhow!("a block was encoded for another format")
}

/// A batch from named columns.
pub fn batch_of<'a>(columns: impl IntoIterator<Item = (&'a str, arrow_array::ArrayRef)>) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))?)
}
