//! Which reader a file goes to, and where it can be cut.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::batch::{AtLine, Batches};
use super::source::{Cut, Part, Request, Source};
use super::stream::{self, Compression};
use super::{arrow, csv, json, parquet, text, warc, xlsx};
use crate::config::InputFormat;
use crate::processor::catch_panic;

/// Names the file in an error. Decoders of binary formats may panic on a damaged one.
fn guarded<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    let outcome = catch_panic(read).unwrap_or_else(|_| Err(anyhow!("the file is damaged")));
    outcome.map_err(|mut error| match error.downcast_mut::<AtLine>() {
        Some(at_line) => {
            at_line.file = path.to_owned();
            error
        }
        None => error.context(format!("cannot read {}", path.display())),
    })
}

impl Source {
    pub fn open(&self, request: &Request) -> Result<Batches> {
        let open = match self.format {
            InputFormat::Json => json::open,
            InputFormat::Parquet => parquet::open,
            InputFormat::Arrow => arrow::open,
            InputFormat::Csv | InputFormat::Tsv => csv::open,
            InputFormat::Xlsx => xlsx::open,
            InputFormat::Warc => warc::open,
            InputFormat::Lines | InputFormat::Paragraphs | InputFormat::Files => text::open,
        };
        let (mut batches, path) = (guarded(&self.path, || open(self, request))?, self.path.clone());
        Ok(Box::new(std::iter::from_fn(move || guarded(&path, || batches.next().transpose()).transpose())))
    }

    /// Whether its reader has to unpack it, which is work that the other threads cannot share.
    pub fn is_packed(&self) -> bool {
        matches!(self.format, InputFormat::Parquet | InputFormat::Arrow | InputFormat::Xlsx)
            || stream::compression(&self.name).0 != Compression::None
    }

    /// Cuts a file of that many `bytes` into even parts of about `size` at most, where its format allows.
    pub fn parts(&self, bytes: u64, size: u64) -> Result<Vec<Part>> {
        let whole = vec![Part { bytes: 0..bytes, cut: Cut::Whole }];
        let even_size = bytes.div_ceil(bytes.div_ceil(size.max(1)).max(1));
        guarded(&self.path, || match self.format {
            _ if bytes <= size || !stream::is_plain(self)? => Ok(whole),
            InputFormat::Json if json::is_lines(self)? => stream::cut_at_lines(self, bytes, even_size),
            InputFormat::Lines => stream::cut_at_lines(self, bytes, even_size),
            InputFormat::Parquet => parquet::parts(self, bytes, even_size),
            InputFormat::Arrow => Ok(arrow::parts(self, bytes, even_size)?.unwrap_or(whole)),
            _ => Ok(whole),
        })
    }

    /// The line breaks or rows in a part of a file that is cut.
    pub fn lines_in(&self, part: &Part) -> Result<u64> {
        guarded(&self.path, || match &part.cut {
            Cut::RowGroups(groups) => parquet::rows_in(self, groups.clone()),
            Cut::Batches => arrow::rows_in(self, part),
            Cut::Lines | Cut::Whole => stream::lines_in(self, part),
        })
    }
}
