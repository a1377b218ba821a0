//! Arrow IPC, as a stream (which `save_to_disk` writes) or as a file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatchReader;
use arrow_ipc::reader::{FileReader, StreamReader};
use itertools::Itertools;

use super::batch::{BATCH_BYTES, Batch, Batches};
use super::columns::{Columns, FileColumns};
use super::source::{Request, Source};
use super::stream;

const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];

pub fn batches(mut file: File) -> Result<Box<dyn RecordBatchReader + Send>> {
    let (mut start, mut end) = ([0; 6], [0; 8]);
    let ends =
        file.read_exact(&mut start).and_then(|()| file.seek(SeekFrom::End(-8))).and_then(|_| file.read_exact(&mut end));
    ends.and_then(|()| file.rewind()).context("it is not an Arrow file")?;
    if &start == b"ARROW1" {
        return Ok(Box::new(FileReader::try_new_buffered(file, None)?));
    }
    // The library takes a stream that stops between two batches for a whole one.
    ensure!(start[..4] == [0xFF; 4] && end == END_OF_STREAM, "it is not an Arrow stream, or it is cut short");
    Ok(Box::new(StreamReader::try_new_buffered(file, None)?))
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let file = stream::seekable(source)?;
    let (mut watched, progress) = (file.try_clone()?, request.progress.clone());
    let (mut rows, mut position) = (0, 0);
    let batches = batches(file)?;
    let file = FileColumns::new(&batches.schema(), Vec::new());
    let sliced = batches.map(move |batch| {
        let (batch, file) = (batch?, file.clone());
        let (start, rows_before) = (position, rows);
        rows += batch.num_rows();
        position = watched.stream_position()?;
        let bytes = position.abs_diff(start) as usize;
        progress.fetch_add(bytes as u64, Ordering::Relaxed);
        let step = (batch.num_rows() * BATCH_BYTES / bytes.max(1)).clamp(1, 1024);
        anyhow::Ok((0..batch.num_rows()).step_by(step).map(move |from| {
            let length = step.min(batch.num_rows() - from);
            let (size, rows_before) = (bytes * length / batch.num_rows(), (rows_before + from) as u64);
            Box::new(Columns { batch: batch.slice(from, length), file: file.clone(), rows_before, size })
                as Box<dyn Batch>
        }))
    });
    Ok(Box::new(sliced.flatten_ok()))
}
