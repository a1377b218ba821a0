//! Encoded blocks in order to the shards of one task.

use std::path::PathBuf;

use anyhow::Result;

use crate::config::Output;
use crate::manifest::FileHash;
use crate::write::{Block, Format, OutputSchema, Shard};

struct OpenShard {
    shard: Box<dyn Shard>,
    rows: u64,
    bytes: u64,
    slice: u64,
}

pub struct ShardWriter<'j> {
    output: &'j Output,
    schema: &'j OutputSchema,
    folder: PathBuf,
    open: Option<OpenShard>,
    /// The files and the rows of each shard that is closed.
    closed: Vec<(Vec<FileHash>, u64)>,
}

impl<'j> ShardWriter<'j> {
    pub fn new(output: &'j Output, schema: &'j OutputSchema, folder: PathBuf) -> Self {
        Self { output, schema, folder, open: None, closed: Vec::new() }
    }

    pub fn append(&mut self, block: Block, rows: u64, slice: u64) -> Result<()> {
        let bytes = block.size();
        let is_full = |open: &OpenShard| match self.output.shard_rows {
            Some(shard_rows) => open.rows >= shard_rows.get(),
            None => open.bytes + bytes > self.output.shard_size.0,
        };
        if self.open.as_ref().is_some_and(|open| is_full(open) || open.slice != slice) {
            self.close()?;
        }
        let open = match &mut self.open {
            Some(open) => open,
            none => {
                let format = Format::of(self.schema.format);
                let path = self.folder.join(format!("{}.{}", self.closed.len(), format.extensions[0]));
                none.insert(OpenShard { shard: (format.create)(&path, self.schema)?, rows: 0, bytes: 0, slice })
            }
        };
        open.rows += rows;
        open.bytes += bytes;
        open.shard.append(block)
    }

    fn close(&mut self) -> Result<()> {
        if let Some(open) = self.open.take() {
            self.closed.push((open.shard.close()?, open.rows));
        }
        Ok(())
    }

    pub fn finish(&mut self) -> Result<Vec<(Vec<FileHash>, u64)>> {
        self.close()?;
        Ok(std::mem::take(&mut self.closed))
    }
}
