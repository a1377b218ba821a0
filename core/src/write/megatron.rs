//! Megatron's indexed data set: the ids in `.bin`, and where each document lies in `.idx`. All is little-endian.

use std::fs::File;
use std::io::{BufReader, BufWriter, IntoInnerError, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Int32Array, RecordBatch};

use super::derive::list;
use super::format::{Block, Format, RecordBatches, Shard, batch_of, wrong_block};
use super::schema::OutputSchema;
use crate::manifest::FileHash;
use crate::store::HashedFile;

pub static FORMAT: Format = Format {
    extensions: &["bin", "idx"],
    folder_per_split: true,
    encode: |batch, _| Ok(Block::Batch(batch)),
    create,
    read,
    sidecars: |_| Vec::new(),
};

/// The magic bytes and version 1.
const HEADER: &[u8; 17] = b"MMIDIDX\0\0\x01\0\0\0\0\0\0\0";
const UINT16: u8 = 8;
const INT32: u8 = 4;

const _: () = assert!(cfg!(target_endian = "little"), "ids are written as they lie in memory");

fn width(code: u8) -> usize {
    if code == UINT16 { 2 } else { 4 }
}

struct Files {
    ids: HashedFile,
    index: PathBuf,
    code: u8,
    lengths: Vec<u32>,
}

fn create(path: &Path, table: &OutputSchema) -> Result<Box<dyn Shard>> {
    let code = if table.vocabulary_size <= 1 << 16 { UINT16 } else { INT32 };
    Ok(Box::new(Files { ids: HashedFile::create(path)?, index: path.with_extension("idx"), code, lengths: Vec::new() }))
}

impl Shard for Files {
    fn append(&mut self, block: Block) -> Result<()> {
        let Block::Batch(batch) = block else { return Err(wrong_block()) };
        let documents = batch.column(0).as_list::<i32>();
        self.lengths.extend(documents.offsets().lengths().map(|length| length as u32));
        let ids: &[i32] = documents.values().as_primitive::<Int32Type>().values();
        match self.code {
            UINT16 => self.ids.write_all(bytemuck::cast_slice(&ids.iter().map(|id| *id as u16).collect::<Vec<_>>()))?,
            _ => self.ids.write_all(bytemuck::cast_slice(ids))?,
        }
        Ok(())
    }

    fn close(self: Box<Self>) -> Result<Vec<FileHash>> {
        let mut index = BufWriter::new(HashedFile::create(&self.index)?);
        let count = self.lengths.len() as u64;
        for part in [
            HEADER,
            &[self.code][..],
            &count.to_le_bytes(),
            &(count + 1).to_le_bytes(),
            bytemuck::cast_slice(&self.lengths),
        ] {
            index.write_all(part)?;
        }
        let offsets = self.lengths.iter().scan(0, |next, length| {
            Some(std::mem::replace(next, *next + u64::from(*length) * width(self.code) as u64))
        });
        offsets.chain(0..=count).try_for_each(|number| index.write_all(&number.to_le_bytes()))?;
        Ok(vec![self.ids.finish()?, index.into_inner().map_err(IntoInnerError::into_error)?.finish()?])
    }
}

fn read(path: &Path, _: &[String]) -> Result<RecordBatches> {
    let index = std::fs::read(path.with_extension("idx"))?;
    let (code, rest) =
        index.strip_prefix(HEADER).and_then(<[u8]>::split_first).context("its index is not Megatron's")?;
    let (counts, rest) = rest.split_first_chunk::<16>().context("its index is cut short")?;
    let count = bytemuck::pod_read_unaligned::<[u64; 2]>(counts)[0] as usize;
    let lengths: Vec<usize> =
        rest.as_chunks::<4>().0.iter().take(count).map(|bytes| u32::from_le_bytes(*bytes) as usize).collect();
    let (width, mut file) = (width(*code), BufReader::new(File::open(path)?));
    ensure!(
        lengths.len() == count && (lengths.iter().sum::<usize>() * width) as u64 == path.metadata()?.len(),
        "its index does not match it"
    );
    let document = move |length: usize| -> Result<RecordBatch> {
        let mut bytes = vec![0; length * width];
        file.read_exact(&mut bytes)?;
        let ids = bytes.chunks_exact(width).map(|id| id.iter().rev().fold(0, |all, byte| all << 8 | i32::from(*byte)));
        batch_of([("input_ids", list(Arc::new(Int32Array::from_iter_values(ids)), [length]))])
    };
    Ok(Box::new(lengths.into_iter().map(document)))
}
