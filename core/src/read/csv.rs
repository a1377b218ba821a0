//! CSV and TSV. Cells are text. The library reads anything, so this checks that the quotes were sound.

use std::io::{Cursor, Read};
use std::sync::Arc;

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};
use itertools::Itertools;

use super::stream::{self, count_lines};
use super::text::unix_lines;
use super::{AtLine, BATCH_BYTES, Batch, Batches, Item, LARGEST_RECORD, Request, Source};
use crate::config::InputFormat;
use crate::processor::{Reject, Value, object};

/// Keeps the bytes that the parser has been given, from the start of the current row.
struct Remembering<R> {
    inner: R,
    seen: Vec<u8>,
    /// The offset of `seen` in the file.
    offset: u64,
}

impl<R: Read> Read for Remembering<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        if self.seen.len() > LARGEST_RECORD + 4 * BATCH_BYTES {
            return Err(std::io::ErrorKind::FileTooLarge.into());
        }
        self.inner.read(buffer).inspect(|count| self.seen.extend(&buffer[..*count]))
    }
}

struct Table<R> {
    reader: csv::Reader<Remembering<R>>,
    delimiter: u8,
    line: u64,
}

/// Whether each cell that opens with a quote also ends with one, and doubles those inside.
fn is_soundly_quoted(mut raw: &[u8], row: &ByteRecord, delimiter: u8) -> bool {
    row.iter().all(|cell| {
        let is_quoted = raw.starts_with(b"\"");
        let length = cell.len() + if is_quoted { 2 + memchr::memchr_iter(b'"', cell).count() } else { 0 };
        let Some((spelled, rest)) = raw.split_at_checked(length) else { return false };
        raw = rest.get(1..).unwrap_or_default();
        (!is_quoted || spelled.ends_with(b"\""))
            && rest.first().is_none_or(|next| [delimiter, b'\r', b'\n'].contains(next))
    })
}

impl<R: Read> Table<R> {
    /// The next row that is not empty, and its line.
    fn next(&mut self, row: &mut ByteRecord) -> Result<Option<u64>> {
        loop {
            let start = self.reader.position().byte();
            match self.reader.read_byte_record(row) {
                Ok(false) => return Ok(None),
                Err(error) if matches!(error.kind(), csv::ErrorKind::Io(io) if io.kind() == std::io::ErrorKind::FileTooLarge) =>
                {
                    return Err(super::too_large(self.line));
                }
                other => other?,
            };
            let end = self.reader.position().byte();
            let Remembering { seen, offset, .. } = self.reader.get_mut();
            let raw = &seen[(start - *offset) as usize..(end - *offset) as usize];
            let (gap, spelled) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
            let line = self.line + count_lines(gap);
            self.line = line + count_lines(spelled);
            if !is_soundly_quoted(spelled, row, self.delimiter) {
                let help = "a cell that starts with a quote must end with one, and double those inside it";
                return Err(AtLine(
                    line,
                    format!("a quote is not closed, or text follows a closing quote\n  help: {help}"),
                )
                .into());
            }
            if end - *offset > 2 * BATCH_BYTES as u64 {
                seen.drain(..(end - *offset) as usize);
                *offset = end;
            }
            if !row.as_slice().trim_ascii_start().is_empty() {
                return Ok(Some(line));
            }
        }
    }
}

/// The delimiter that the header uses most.
fn delimiter(head: &[u8], format: InputFormat) -> u8 {
    let header =
        head.split(|byte| b"\r\n".contains(byte)).find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    let unquoted = || header.split(|byte| *byte == b'"').step_by(2).flatten();
    let usual = if format == InputFormat::Tsv { b'\t' } else { b',' };
    // The last of equals wins.
    [b'|', b';', b',', b'\t', usual]
        .into_iter()
        .max_by_key(|mark| unquoted().filter(|byte| *byte == mark).count())
        .unwrap_or(usual)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let (mut text, mut head) = (stream::text(source, request)?, Vec::new());
    text.by_ref().take(1 << 16).read_to_end(&mut head)?;
    let delimiter = delimiter(&head, source.format);
    let text = Remembering { inner: Cursor::new(head).chain(text), seen: Vec::new(), offset: 0 };
    let reader = ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .buffer_capacity(1 << 16)
        .from_reader(text);
    let (mut table, mut row, is_decoded) =
        (Table { reader, delimiter, line: 1 }, ByteRecord::new(), source.encoding.is_some());

    let Some(header_line) = table.next(&mut row)? else { return Ok(Box::new(std::iter::empty())) };
    let names = row.iter().map(|name| stream::utf8(name, is_decoded).map(|name| name.trim().to_owned()));
    let names: Arc<[String]> =
        names.collect::<Result<_, _>>().map_err(|reject| AtLine(header_line, reject.to_string()))?;
    let named = || names.iter().filter(|name| !name.is_empty());
    if let Some(name) = named().duplicates_by(|name| name.to_lowercase()).next() {
        return Err(AtLine(
            header_line,
            format!("the header names `{name}` twice\n  help: the first line must give each column its own name"),
        )
        .into());
    }
    // Typed by hand as `a, b`: the space belongs to the delimiter.
    let is_spaced = row.len() > 1 && row.iter().skip(1).all(|name| name.starts_with(b" "));
    let mut may_be_title = named().count() == 1;

    let mut next = move || {
        let (mut rows, mut size) = (Vec::new(), 0);
        while size < BATCH_BYTES
            && let Some(line) = table.next(&mut row)?
        {
            let filled = row.iter().filter(|cell| !cell.trim_ascii().is_empty()).count();
            // pandas leaves its index column without a name.
            if std::mem::take(&mut may_be_title) && filled > 1 + usize::from(names[0].is_empty()) {
                let problem = format!("the header names one column, but line {line} has {filled}");
                return Err(AtLine(
                    header_line,
                    format!(
                        "{problem}\n  help: remove a title above the header; a cell with a delimiter in it needs quotes"
                    ),
                )
                .into());
            }
            size += row.as_slice().len() + 64;
            let has_gaps = is_spaced && row.iter().skip(1).all(|cell| cell.starts_with(b" "));
            if has_gaps && row.iter().any(|cell| cell.starts_with(b" \"")) {
                let problem = "a space stands before an opening quote\n  help: take out the spaces after delimiters";
                return Err(AtLine(line, problem.into()).into());
            }
            rows.push((
                line,
                row.iter()
                    .enumerate()
                    .map(|(index, cell)| &cell[usize::from(has_gaps && index > 0)..])
                    .collect::<ByteRecord>(),
            ));
        }
        Ok((!rows.is_empty()).then(|| Box::new(Rows { names: names.clone(), rows, size, is_decoded }) as _))
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

struct Rows {
    names: Arc<[String]>,
    rows: Vec<(u64, ByteRecord)>,
    size: usize,
    is_decoded: bool,
}

impl Batch for Rows {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn size(&self) -> usize {
        self.size
    }

    fn item(&self, index: usize) -> Item<'_> {
        let (line, row) = &self.rows[index];
        let expected = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if row.len() < expected || row.iter().skip(expected).any(|cell| !cell.trim_ascii().is_empty()) {
            let problem = format!(
                "the row has {} cells, and the header has {expected}: {}",
                row.len(),
                self.names[..expected].join(", ")
            );
            let help =
                "a cell with a delimiter or a line break in it needs quotes, and the header must be the first line";
            return Item::new(*line, Err(Reject::malformed("ragged_row", problem).help(help)));
        }
        let cells = self.names.iter().zip(row).filter(|(name, _)| !name.is_empty());
        let cells =
            cells.map(|(name, cell)| Ok((name.as_str(), Value::Str(unix_lines(stream::utf8(cell, self.is_decoded)?)))));
        Item::new(*line, cells.collect::<Result<Vec<_>, _>>().map(object))
    }
}
