use std::fs::File;
use std::io::{BufReader, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock};

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, StringArray};
use arrow_json::writer::LineDelimited;
use itertools::Itertools;
use regex::bytes::Regex;

use super::format::{Block, Format, RecordBatches, Shard, batch_of, wrong_block};
use super::schema::OutputSchema;
use crate::config::OutputFormat;
use crate::manifest::FileHash;
use crate::read::unpacked;
use crate::store::HashedFile;

pub static FORMAT: Format =
    Format { extensions: &["jsonl"], folder_per_split: false, encode, create, read, sidecars: |_| Vec::new() };
pub static GZIP_FORMAT: Format = Format { extensions: &["jsonl.gz"], ..FORMAT };
pub static ZSTD_FORMAT: Format = Format { extensions: &["jsonl.zst"], ..FORMAT };

fn encode(batch: RecordBatch, table: &OutputSchema) -> Result<Block> {
    let mut bytes = Vec::new();
    if table.is_record() {
        batch.column(0).as_string::<i32>().iter().flatten().try_for_each(|record| writeln!(bytes, "{record}"))?;
    } else {
        arrow_json::WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, LineDelimited>(&mut bytes)
            .write(&batch)?;
    }
    Ok(Block::Bytes(bytes))
}

/// Whether a block of JSONL has a string that Arrow's reader takes for a time.
pub fn has_date_like_text(block: &Block, table: &OutputSchema) -> bool {
    static DATE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?-u)"\d{4}-\d\d-\d\d([ T][\d:.+Z-]+)?""#).expect("the pattern is valid"));
    let has_text = table.format.is_jsonl() && table.kinds().iter().any(|kind| !kind.has_words());
    has_text && matches!(block, Block::Bytes(bytes) if DATE.is_match(bytes))
}

/// Each block is a member or a frame of its own, so that all threads can compress.
pub fn compressed(block: Block, format: OutputFormat) -> Result<Block> {
    Ok(match (block, format) {
        (Block::Bytes(bytes), OutputFormat::JsonlZstd) => Block::Bytes(zstd::bulk::compress(&bytes, 3)?),
        (Block::Bytes(bytes), OutputFormat::JsonlGzip) => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(4));
            encoder.write_all(&bytes)?;
            Block::Bytes(encoder.finish()?)
        }
        (block, _) => block,
    })
}

fn create(path: &Path, _: &OutputSchema) -> Result<Box<dyn Shard>> {
    Ok(Box::new(HashedFile::create(path)?))
}

impl Shard for HashedFile {
    fn append(&mut self, block: Block) -> Result<()> {
        let Block::Bytes(bytes) = block else { return Err(wrong_block()) };
        Ok(self.write_all(&bytes)?)
    }

    fn close(self: Box<Self>) -> Result<Vec<FileHash>> {
        Ok(vec![self.finish()?])
    }
}

fn read(path: &Path, columns: &[String]) -> Result<RecordBatches> {
    let open = || anyhow::Ok(BufReader::new(unpacked(File::open(path)?, &path.to_string_lossy())?));
    // Records with no fixed columns come back as the text of their lines.
    if columns == ["record"] {
        let row = |line: String| batch_of([("record", Arc::new(StringArray::from(vec![line])) as _)]);
        return Ok(Box::new(std::io::BufRead::lines(open()?).map_ok(row).map(|batch| batch?)));
    }
    let (schema, _) = arrow_json::reader::infer_json_schema(open()?, None)?;
    Ok(Box::new(
        arrow_json::ReaderBuilder::new(Arc::new(schema)).with_batch_size(64).build(open()?)?.map(|batch| Ok(batch?)),
    ))
}
