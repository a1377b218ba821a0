//! Rows to files. A schema says which columns are made of the rows, and a format lays them on disk.

mod arrow;
mod derive;
mod facts;
mod format;
mod hdf5;
mod images;
mod jsonl;
mod megatron;
mod nested;
mod parquet;
mod schema;

pub use facts::{Clash, Facts, RecordPlace};
pub use format::{Block, Format, RecordBatches, Shard, SplitFiles};
pub use jsonl::{compressed, has_date_like_text};
pub use nested::JsonType;
pub use schema::{Derivation, OutputColumn, OutputSchema, Part};

use crate::config::OutputFormat;

impl Format {
    pub fn of(format: OutputFormat) -> &'static Format {
        match format {
            OutputFormat::Parquet => &parquet::FORMAT,
            OutputFormat::Jsonl => &jsonl::FORMAT,
            OutputFormat::JsonlGzip => &jsonl::GZIP_FORMAT,
            OutputFormat::JsonlZstd => &jsonl::ZSTD_FORMAT,
            OutputFormat::Arrow => &arrow::FORMAT,
            OutputFormat::Hdf5 => &hdf5::FORMAT,
            OutputFormat::Megatron => &megatron::FORMAT,
        }
    }
}
