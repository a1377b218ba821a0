//! The layout of `datasets`' `save_to_disk`: a folder of IPC streams for each split.

use std::fs::File;
use std::path::Path;

use anyhow::Result;
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use serde_json::json;

use super::format::{Block, Format, RecordBatches, Shard, Sidecar, SplitFiles, wrong_block};
use super::schema::OutputSchema;
use crate::manifest::FileHash;
use crate::store::HashedFile;

pub static FORMAT: Format = Format {
    extensions: &["arrow"],
    folder_per_split: true,
    encode: |batch, _| Ok(Block::Batch(batch)),
    create,
    read,
    sidecars,
};

fn create(path: &Path, table: &OutputSchema) -> Result<Box<dyn Shard>> {
    Ok(Box::new(StreamWriter::try_new(HashedFile::create(path)?, &*table.schema()?)?))
}

impl Shard for StreamWriter<HashedFile> {
    fn append(&mut self, block: Block) -> Result<()> {
        let Block::Batch(batch) = block else { return Err(wrong_block()) };
        Ok(self.write(&batch)?)
    }

    fn close(self: Box<Self>) -> Result<Vec<FileHash>> {
        Ok(vec![self.into_inner()?.finish()?])
    }
}

fn read(path: &Path, _: &[String]) -> Result<RecordBatches> {
    Ok(Box::new(StreamReader::try_new_buffered(File::open(path)?, None)?.map(|batch| Ok(batch?))))
}

fn sidecars(splits: &[SplitFiles]) -> Vec<Sidecar> {
    let names: Vec<&String> = splits.iter().map(|(name, ..)| name).collect();
    let mut files = vec![("dataset_dict.json".into(), json!({"splits": names}))];
    for (name, shards, hash) in splits {
        let shards: Vec<_> = shards.iter().map(|shard| json!({"filename": shard})).collect();
        // `datasets` keys its caches on the fingerprint, so it must follow the content.
        let state = json!({
            "_data_files": shards, "_fingerprint": &hash[..16], "_format_columns": null, "_format_kwargs": {},
            "_format_type": null, "_output_all_columns": false, "_split": null,
        });
        let info = json!({"citation": "", "description": "", "homepage": "", "license": ""});
        files.extend([(format!("{name}/state.json"), state), (format!("{name}/dataset_info.json"), info)]);
    }
    files.into_iter().map(|(path, content)| (path, format!("{content:#}\n"))).collect()
}
