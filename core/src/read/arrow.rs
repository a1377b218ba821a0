//! Arrow IPC, as a stream (which `save_to_disk` writes) or as a file (Feather).

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_ipc::convert::try_fb_to_schema;
use arrow_ipc::reader::{read_dictionary, read_footer_length, read_record_batch};
use arrow_schema::SchemaRef;
use itertools::Itertools;

use super::arrow_slices::{Slices, Stretch};
use super::batch::Batches;
use super::columns::{Columns, FileColumns};
use super::source::{Cut, Part, Request, Source};
use super::stream;

const CONTINUES: [u8; 4] = [0xFF; 4];
const END_OF_STREAM: [u8; 8] = [0xFF, 0xFF, 0xFF, 0xFF, 0, 0, 0, 0];
const CUT_SHORT: &str = "it is not an Arrow file or stream, or it is cut short";

/// The library holds a record batch whole, and Feather's have 65,536 rows, so this goes from message to message itself.
struct Reader {
    file: Stretch,
    schema: SchemaRef,
    dictionaries: HashMap<i64, ArrayRef>,
    /// Where the next messages lie. A file lists all of them; in a stream, each leads to the next.
    offsets: VecDeque<u64>,
    is_stream: bool,
    slices: Option<Slices>,
    request: Request,
}

struct Message {
    offset: u64,
    description: Buffer,
    body: Stretch,
    body_length: u64,
    /// None for a dictionary.
    rows: Option<u64>,
}

fn bytes_at(file: &Stretch, offset: u64, length: u64) -> Result<Buffer> {
    let mut stretch = file.part(offset, length).context(CUT_SHORT)?;
    let mut bytes = MutableBuffer::from_len_zeroed(length as usize);
    stretch.read_exact(&mut bytes)?;
    Ok(bytes.into())
}

/// A message's description, which is empty at the end of a stream, and where its body starts.
fn message_at(file: &Stretch, mut offset: u64) -> Result<(Buffer, u64)> {
    // Files from before 2019 have no mark before the length.
    if bytes_at(file, offset, 4)?[..] == CONTINUES {
        offset += 4;
    }
    let length = u64::from(u32::from_le_bytes(bytes_at(file, offset, 4)?[..].try_into()?));
    Ok((bytes_at(file, offset + 4, length)?, offset + 4 + length))
}

fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("the file is damaged ({})", error.to_string().trim())
}

impl Reader {
    fn new(source: &Source, request: &Request) -> Result<Self> {
        let file = stream::seekable(source, request)?;
        let (length, file) = (file.size(), Stretch::whole(file));
        let (start, end) = (bytes_at(&file, 0, 6)?, bytes_at(&file, length.saturating_sub(10), 10)?);
        let is_stream = start[..] != *b"ARROW1";
        let (schema, mut offsets): (_, VecDeque<u64>) = if is_stream {
            // A stream that stops between two batches would look whole.
            ensure!(start[..4] == CONTINUES && end[2..] == END_OF_STREAM, CUT_SHORT);
            let (description, next) = message_at(&file, 0)?;
            let schema = arrow_ipc::root_as_message(&description).map_err(damaged)?.header_as_schema();
            (try_fb_to_schema(schema.context(CUT_SHORT)?)?, VecDeque::from([next]))
        } else {
            let footer_length = read_footer_length(end[..].try_into()?).ok().context(CUT_SHORT)? as u64;
            let footer = bytes_at(&file, length.saturating_sub(10 + footer_length), footer_length)?;
            let footer = arrow_ipc::root_as_footer(&footer).map_err(damaged)?;
            let blocks = footer.dictionaries().into_iter().chain(footer.recordBatches()).flatten();
            (
                try_fb_to_schema(footer.schema().context(CUT_SHORT)?)?,
                blocks.map(|block| block.offset() as u64).collect(),
            )
        };
        if let Some(Part { bytes, cut: Cut::Batches }) = &request.part {
            if is_stream {
                offsets[0] = offsets[0].max(bytes.start);
            }
            offsets.retain(|offset| bytes.contains(offset));
        }
        Ok(Self {
            file,
            schema: schema.into(),
            dictionaries: HashMap::new(),
            offsets,
            is_stream,
            slices: None,
            request: request.clone(),
        })
    }

    fn next_message(&mut self) -> Result<Option<Message>> {
        let Some(offset) = self.offsets.pop_front() else { return Ok(None) };
        let (description, body_start) = message_at(&self.file, offset)?;
        if description.is_empty() && self.is_stream {
            return Ok(None);
        }
        let message = arrow_ipc::root_as_message(&description).map_err(damaged)?;
        let (body_length, rows) =
            (message.bodyLength() as u64, message.header_as_record_batch().map(|batch| batch.length()));
        let body = self.file.part(body_start, body_length).context(CUT_SHORT)?;
        let next = body_start + body_length;
        if self.is_stream
            && self.request.part.as_ref().is_none_or(|part| part.cut != Cut::Batches || next < part.bytes.end)
        {
            self.offsets.push_back(next);
        }
        Ok(Some(Message { offset, description, body, body_length, rows: rows.map(|rows| rows as u64) }))
    }

    fn next(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(slice) = self.slices.as_mut().map(Slices::next).transpose()?.flatten() {
                return Ok(Some(slice));
            }
            self.slices = None;
            let Some(Message { description, body, body_length, .. }) = self.next_message()? else { return Ok(None) };
            let message = arrow_ipc::root_as_message(&description).map_err(damaged)?;
            let version = &message.version();
            self.request.progress.fetch_add(body_length, Ordering::Relaxed);
            let whole_body = || bytes_at(&body, 0, body_length);
            if let Some(dictionary) = message.header_as_dictionary_batch() {
                read_dictionary(&whole_body()?, dictionary, &self.schema, &mut self.dictionaries, version)?;
                continue;
            }
            let batch = message.header_as_record_batch().context("the file is damaged")?;
            self.slices = Slices::of_large(&batch, &body, &self.schema, &self.dictionaries)?;
            if self.slices.is_none() {
                return Ok(Some(read_record_batch(
                    &whole_body()?,
                    batch,
                    self.schema.clone(),
                    &self.dictionaries,
                    None,
                    version,
                )?));
            }
        }
    }
}

/// None if it cannot be cut: a batch may need any dictionary before it.
pub fn parts(source: &Source, bytes: u64, size: u64) -> Result<Option<Vec<Part>>> {
    let (mut reader, mut parts) = (Reader::new(source, &Request::default())?, Vec::new());
    let (mut start, mut previous) = (0, None);
    while let Some(Message { offset, rows, .. }) = reader.next_message()? {
        if rows.is_none() || Some(offset) <= previous {
            return Ok(None);
        }
        if previous.is_some() && offset / size > start / size {
            parts.push(Part { bytes: start..offset, cut: Cut::Batches });
            start = offset;
        }
        previous = Some(offset);
    }
    parts.push(Part { bytes: start..bytes, cut: Cut::Batches });
    Ok(Some(parts))
}

pub fn rows_in(source: &Source, part: &Part) -> Result<u64> {
    let (mut reader, mut rows) = (Reader::new(source, &Request { part: Some(part.clone()), ..Request::default() })?, 0);
    while let Some(message) = reader.next_message()? {
        rows += message.rows.unwrap_or(0);
    }
    Ok(rows)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let mut reader = Reader::new(source, request)?;
    let (file, rows) = (FileColumns::new(&reader.schema, Vec::new()), Arc::clone(&request.lines));
    let batches = std::iter::from_fn(move || reader.next().transpose());
    Ok(Box::new(batches.map_ok(move |batch| Columns::batches(batch, &file, &rows)).flatten_ok()))
}
