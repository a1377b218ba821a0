//! Files of any format to batches of records. One thread at a time cuts a file; the batches are parsed on many.

mod arrow;
mod arrow_slices;
mod batch;
mod columns;
mod csv;
mod digest;
mod discover;
mod formats;
mod hub_files;
mod hub_layout;
mod json;
mod json_list;
mod json_values;
mod kinds;
mod numbered;
mod parquet;
mod source;
mod splits;
mod stream;
mod table;
mod text;
mod walk;
mod warc;
mod warc_page;
mod weight;
mod xlsx;

pub use batch::{AtLine, Batch, Batches, Item, LARGEST_RECORD};
pub(crate) use columns::{BYTES, holds_bytes};
pub use digest::{Digest, PartHasher};
pub use discover::{Listing, discover};
pub(crate) use numbered::{FileNumber, NumberedBatch, NumberedBatches, batches, each_batch};
pub(crate) use source::any_path;
pub use source::{ColumnFilter, Cut, KeysBeside, Part, Request, Source};
pub(crate) use stream::unpacked;
pub(crate) use walk::canonical;
