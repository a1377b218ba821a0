//! Plain text: a `text` record for each line, paragraph or file.

use std::borrow::Cow;
use std::ops::Range;

use anyhow::Result;

use super::batch::{AtLine, Batch, Batches, Item};
use super::source::{Request, Source};
use super::stream::{self, Chunk};
use crate::config::InputFormat;
use crate::processor::{Value, object};

/// The end of the last blank line.
fn last_paragraph_end(bytes: &[u8], new: usize) -> Option<usize> {
    let is_blank = |newline: &usize| bytes[..*newline].iter().rfind(|byte| !b" \t\r".contains(byte)) == Some(&b'\n');
    memchr::memrchr_iter(b'\n', &bytes[new..]).map(|at| new + at).find(is_blank).map(|newline| newline + 1)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let (format, is_decoded) = (source.format, source.encoding.is_some());
    let starts_file = request.starts_file();
    let last_end = match format {
        InputFormat::Lines => stream::last_line_end,
        InputFormat::Paragraphs => last_paragraph_end,
        _ => |_: &[u8], _| None,
    };
    Ok(Box::new(stream::chunks(stream::text(source, request)?, request.lines.clone(), last_end).map(move |chunk| {
        let chunk: Chunk = chunk?;
        if !chunk.bytes.contains(&b'\n') && chunk.bytes.trim_ascii_end().contains(&b'\r') {
            let problem = "the lines end in a bare carriage return\n  help: save the file with LF or CRLF";
            return Err(AtLine::error(chunk.first_line, problem));
        }
        if starts_file && chunk.first_line == 1 && chunk.bytes.starts_with(b"WARC/1.") {
            return Err(AtLine::error(
                1,
                "it is a WARC or WET file, whose headers are no text to train on\n  help: set `format: warc` in the input",
            ));
        }
        let mut passages: Vec<(u64, Range<usize>)> = Vec::new();
        let mut previous = 0;
        for (line, range) in
            chunk.lines().filter(|(_, range)| !chunk.bytes[range.clone()].trim_ascii_start().is_empty())
        {
            let goes_on = format == InputFormat::Files || (format == InputFormat::Paragraphs && line == previous + 1);
            match passages.last_mut().filter(|_| goes_on) {
                Some((_, passage)) => passage.end = range.end,
                None => passages.push((line, range)),
            }
            previous = line;
        }
        Ok(Box::new(Passages { bytes: chunk.bytes, passages, is_decoded }) as _)
    })))
}

pub fn unix_lines(text: &str) -> Cow<'_, str> {
    if text.contains('\r') { text.replace("\r\n", "\n").into() } else { text.into() }
}

struct Passages {
    bytes: Vec<u8>,
    passages: Vec<(u64, Range<usize>)>,
    is_decoded: bool,
}

impl Batch for Passages {
    fn count(&self) -> usize {
        self.passages.len()
    }

    fn has_a_line_each(&self) -> bool {
        true
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn item(&self, index: usize) -> Item<'_> {
        let (line, range) = &self.passages[index];
        let text = stream::utf8(&self.bytes[range.clone()], self.is_decoded);
        Item::new(*line, text.map(|text| object([("text", Value::Str(unix_lines(text)))])))
    }
}
