use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::{DataType, SchemaRef};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::ColumnPath;

use super::format::{Block, Format, RecordBatches, Shard, wrong_block};
use super::schema::OutputSchema;
use crate::manifest::FileHash;
use crate::store::HashedFile;

pub static FORMAT: Format =
    Format { extensions: &["parquet"], folder_per_split: false, encode, create, read, sidecars: |_| Vec::new() };

fn writer<W: Write + Send>(to: W, schema: SchemaRef) -> Result<(SerializedFileWriter<W>, ArrowRowGroupWriterFactory)> {
    let mut properties = WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
        .set_compression(Compression::SNAPPY)
        .set_write_batch_size(16 << 10);
    // Measured: ids gain too little from Snappy or a dictionary for the time that those take.
    for field in schema.fields().iter().filter(|field| !field.name().contains("position_ids")) {
        if matches!(field.data_type(), DataType::List(item) if *item.data_type() == DataType::Int32) {
            let path = ColumnPath::new([field.name(), "list", "item"].map(String::from).into());
            properties = properties.set_column_compression(path, Compression::UNCOMPRESSED);
        }
    }
    Ok(ArrowWriter::try_new(to, schema, Some(properties.build()))?.into_serialized_writer()?)
}

fn encode(batch: RecordBatch, _: &OutputSchema) -> Result<Block> {
    let mut writers = writer(std::io::sink(), batch.schema())?.1.create_column_writers(0)?.into_iter();
    let mut chunks = Vec::new();
    for (field, column) in batch.schema().fields().iter().zip(batch.columns()) {
        for (leaf, mut writer) in compute_leaves(field, column)?.iter().zip(&mut writers) {
            writer.write(leaf)?;
            chunks.push(writer.close()?);
        }
    }
    Ok(Block::RowGroup(chunks))
}

fn create(path: &Path, table: &OutputSchema) -> Result<Box<dyn Shard>> {
    Ok(Box::new(writer(HashedFile::create(path)?, table.schema()?)?.0))
}

impl Shard for SerializedFileWriter<HashedFile> {
    fn append(&mut self, block: Block) -> Result<()> {
        let Block::RowGroup(chunks) = block else { return Err(wrong_block()) };
        let mut group = self.next_row_group()?;
        chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
        Ok(group.close().map(drop)?)
    }

    fn close(self: Box<Self>) -> Result<Vec<FileHash>> {
        Ok(vec![self.into_inner()?.finish()?])
    }
}

fn read(path: &Path, _: &[String]) -> Result<RecordBatches> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.with_batch_size(64).build()?;
    Ok(Box::new(reader.map(|batch| Ok(batch?))))
}
