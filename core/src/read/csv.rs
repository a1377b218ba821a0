//! CSV and TSV. The library reads anything, so this checks that the quotes were sound.

use std::io::{Cursor, ErrorKind, Read};

use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};

use super::batch::{AtLine, BATCH_BYTES, Batches, LARGEST_RECORD};
use super::source::{Request, Source};
use super::stream::{self, count_lines};
use super::table::{self, Row};
use crate::config::InputFormat;

/// The dialect is told from this much of the file.
const HEAD_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
struct Dialect {
    delimiter: u8,
    is_quoted: bool,
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let (mut text, mut head) = (stream::text(source, request)?, Vec::new());
    text.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let named_delimiter = take_separator_line(&mut head);
    let delimiter = named_delimiter.unwrap_or_else(|| delimiter(&head, source.format));
    let is_quoted = source.quoting.unwrap_or_else(|| delimiter != b'\t' || !shows_no_quoting(&head));
    let mut rows = RowReader::new(Cursor::new(head).chain(text), Dialect { delimiter, is_quoted });
    table::batches(std::iter::from_fn(move || rows.next().transpose()), source.encoding.is_some())
}

/// Excel's `sep=;` names the delimiter. Its line break stays, so that lines keep their numbers.
fn take_separator_line(head: &mut Vec<u8>) -> Option<u8> {
    let line = head.split(|byte| b"\r\n".contains(byte)).next()?;
    let (b"sep=" | b"SEP=", [delimiter]) =
        line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line).split_at_checked(4)?
    else {
        return None;
    };
    let (delimiter, length) = (*delimiter, line.len());
    head.drain(..length);
    Some(delimiter)
}

/// The delimiter that the header uses most.
fn delimiter(head: &[u8], format: InputFormat) -> u8 {
    let header =
        head.split(|byte| b"\r\n".contains(byte)).find(|line| !line.trim_ascii().is_empty()).unwrap_or_default();
    let unquoted = || header.split(|byte| *byte == b'"').step_by(2).flatten();
    let usual = if format == InputFormat::Tsv { b'\t' } else { b',' };
    // The last of equals wins.
    let marks = [b'|', b';', b',', b'\t', usual];
    marks.into_iter().max_by_key(|mark| unquoted().filter(|byte| *byte == mark).count()).unwrap_or(usual)
}

/// Whether a TSV's quotes are plain text: each line is a whole row, and some cell has a quote that no writer which quotes
/// would leave so, while none has one that only such a writer would write.
fn shows_no_quoting(head: &[u8]) -> bool {
    let whole_lines =
        if head.len() as u64 == HEAD_BYTES { &head[..memchr::memrchr(b'\n', head).unwrap_or(0)] } else { head };
    let (mut width, mut has_bare_quote) = (None, false);
    for line in whole_lines.split(|byte| *byte == b'\n').filter(|line| !line.trim_ascii().is_empty()) {
        let cells: Vec<&[u8]> = line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\t').collect();
        if *width.get_or_insert(cells.len()) != cells.len() {
            return false;
        }
        for cell in cells.into_iter().filter(|cell| cell.contains(&b'"')) {
            let inside = cell.strip_prefix(b"\"").and_then(|cell| cell.strip_suffix(b"\""));
            let quote_runs = || inside.unwrap_or_default().split(|byte| *byte != b'"').filter(|run| !run.is_empty());
            let is_sound = inside.is_some() && quote_runs().all(|run| run.len() % 2 == 0);
            // With one column, a quoted cell of several lines would look the same.
            let may_span_lines = width == Some(1) && memchr::memchr_iter(b'"', cell).count() % 2 == 1;
            if is_sound && quote_runs().next().is_some() || may_span_lines {
                return false;
            }
            has_bare_quote |= !is_sound;
        }
    }
    has_bare_quote
}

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
            return Err(ErrorKind::FileTooLarge.into());
        }
        let count = self.inner.read(buffer)?;
        self.seen.extend(&buffer[..count]);
        Ok(count)
    }
}

/// Whether each cell that opens with a quote also ends with one, and doubles those inside.
fn is_soundly_quoted(mut raw: &[u8], row: &ByteRecord, delimiter: u8) -> bool {
    for cell in row {
        let is_quoted = raw.starts_with(b"\"");
        let length = cell.len() + if is_quoted { 2 + memchr::memchr_iter(b'"', cell).count() } else { 0 };
        let Some((spelled, rest)) = raw.split_at_checked(length) else { return false };
        let ends_there = rest.first().is_none_or(|next| [delimiter, b'\r', b'\n'].contains(next));
        if !ends_there || is_quoted && !spelled.ends_with(b"\"") {
            return false;
        }
        raw = rest.get(1..).unwrap_or_default();
    }
    true
}

struct RowReader<R> {
    reader: csv::Reader<Remembering<R>>,
    dialect: Dialect,
    line: u64,
    /// Typed by hand as `a, b`, so that the space belongs to the delimiter. The header tells.
    is_spaced: Option<bool>,
}

impl<R: Read> RowReader<R> {
    fn new(text: R, dialect: Dialect) -> Self {
        let reader = ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(dialect.delimiter)
            .quoting(dialect.is_quoted)
            .buffer_capacity(1 << 16)
            .from_reader(Remembering { inner: text, seen: Vec::new(), offset: 0 });
        Self { reader, dialect, line: 1, is_spaced: None }
    }

    /// The next row that is not empty.
    fn next(&mut self) -> Result<Option<Row>> {
        while let Some(mut row) = self.next_as_spelled()? {
            if row.cells.as_slice().trim_ascii_start().is_empty() {
                continue;
            }
            let has_gaps = row.cells.len() > 1 && row.cells.iter().skip(1).all(|cell| cell.starts_with(b" "));
            if *self.is_spaced.get_or_insert(has_gaps) && has_gaps {
                if self.dialect.is_quoted && row.cells.iter().any(|cell| cell.starts_with(b" \"")) {
                    let problem =
                        "a space stands before an opening quote\n  help: take out the spaces after delimiters";
                    return Err(AtLine::error(row.line, problem));
                }
                row.cells = row.cells.iter().enumerate().map(|(index, cell)| &cell[usize::from(index > 0)..]).collect();
            }
            return Ok(Some(row));
        }
        Ok(None)
    }

    fn next_as_spelled(&mut self) -> Result<Option<Row>> {
        let mut cells = ByteRecord::new();
        let start = self.reader.position().byte();
        match self.reader.read_byte_record(&mut cells) {
            Ok(false) => return Ok(None),
            Err(error) if matches!(error.kind(), csv::ErrorKind::Io(io) if io.kind() == ErrorKind::FileTooLarge) => {
                return Err(super::batch::too_large(self.line));
            }
            other => other?,
        };
        let end = self.reader.position().byte();
        let Remembering { seen, offset, .. } = self.reader.get_mut();
        let raw = &seen[(start - *offset) as usize..(end - *offset) as usize];
        let (gap, spelled) = raw.split_at(raw.iter().take_while(|byte| b"\r\n".contains(byte)).count());
        let line = self.line + count_lines(gap);
        self.line = line + count_lines(spelled);
        if self.dialect.is_quoted && !is_soundly_quoted(spelled, &cells, self.dialect.delimiter) {
            let help = "a cell that starts with a quote must end with one, and double those inside it; \
                        if this file's quotes are plain text, set `quoting: false` in the input";
            return Err(AtLine::error(
                line,
                format!("a quote is not closed, or text follows a closing quote\n  help: {help}"),
            ));
        }
        if end - *offset > 2 * BATCH_BYTES as u64 {
            seen.drain(..(end - *offset) as usize);
            *offset = end;
        }
        Ok(Some(Row { line, cells }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tsv_is_unquoted_only_where_its_rows_show_it() {
        for unquoted in
            ["a\tb\n\"Stop,\" she said.\tx\n", "a\tb\n\"Hi\"\tHe is 6\" tall\n", "a\tb\n\"open\tx\nclosed\"\ty\n"]
        {
            assert!(shows_no_quoting(unquoted.as_bytes()), "{unquoted}");
        }
        for quoted in [
            "a\tb\n\"Hi\"\tx\n",
            "a\tb\n\"two\nlines\"\tx\n",
            "a\tb\n\"\"\"Hi\"\" there\"\t6\" tall\n",
            "a\n\"two\nlines\"\n",
        ] {
            assert!(!shows_no_quoting(quoted.as_bytes()), "{quoted}");
        }
    }
}
