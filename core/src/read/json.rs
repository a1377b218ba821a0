//! JSON Lines, arrays and pretty-printed objects. The content tells which it is, whatever the file's name.

use std::io::{Cursor, Read};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use jiter::{JsonError, JsonErrorType};

use super::batch::{AtLine, Batch, Batches, Item};
use super::json_list::ListUnderKey;
use super::json_values::{Found, Scanner, ValueCutter};
use super::source::{Cut, Request, Source};
use super::stream::{self, count_lines};
use crate::processor::{Reject, Value, field};
use crate::threads::locked;

const HEAD_BYTES: u64 = 1 << 20;
/// A parsed value takes some 50 bytes, however short its text.
const MOST_VALUES: usize = 4_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Lines,
    Array,
    /// Values one after another, over any number of lines.
    Values,
}

fn layout(head: &[u8]) -> Layout {
    let head = head.trim_ascii_start();
    let first_end = Scanner::default().next_end(head, 0, 0);
    let (first, rest) = head.split_at(first_end.unwrap_or(head.len()));
    let mut lines = head.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    match head.first() {
        Some(b'[') if rest.trim_ascii().is_empty() && is_one_conversation(first) => Layout::Values,
        Some(b'[') if !first.contains(&b'\n') && matches!(rest.trim_ascii_start().first(), Some(b'[' | b'{')) => {
            Layout::Lines
        }
        Some(b'[') => Layout::Array,
        // A broken first line is followed by another record; a pretty-printed one by its members.
        Some(b'{')
            if first.contains(&b'\n')
                && lines
                    .nth(1)
                    .is_some_and(|line| line.trim_ascii_start().starts_with(b"\"") || !line.starts_with(b"{")) =>
        {
            Layout::Values
        }
        _ => Layout::Lines,
    }
}

fn is_one_conversation(json: &[u8]) -> bool {
    let is_message = |item: &Value| {
        [["role", "content"], ["from", "value"]].iter().any(|keys| keys.iter().all(|key| field(item, key).is_some()))
    };
    matches!(Value::parse(json, true), Ok(Value::Array(items)) if !items.is_empty() && items.iter().all(is_message))
}

fn head(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut head = Vec::new();
    stream.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

pub fn is_lines(source: &Source) -> Result<bool> {
    Ok(source.records.is_none() && layout(&head(&mut stream::text(source, &Request::default())?)?) == Layout::Lines)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let mut text = stream::text(source, request)?;
    let is_decoded = source.encoding.is_some();
    if let Some(path) = &source.records {
        return Ok(values(ListUnderKey::new(text, path, request.keys_beside.clone()), true, is_decoded));
    }
    let is_cut = *request.cut() == Cut::Lines;
    let head = if is_cut { Vec::new() } else { head(&mut text)? };
    let layout = if is_cut { Layout::Lines } else { layout(&head) };
    let text = Cursor::new(head).chain(text);
    if layout != Layout::Lines {
        return Ok(values(text, layout == Layout::Array, is_decoded));
    }
    Ok(Box::new(stream::chunks(text, request.lines.clone(), stream::last_line_end).map(move |chunk| {
        let chunk = chunk?;
        let filled = chunk.lines().filter(|(_, range)| !chunk.bytes[range.clone()].trim_ascii_start().is_empty());
        let records = filled.map(|(line, range)| Found { line, range }).collect();
        Ok(Box::new(Records { bytes: chunk.bytes, records, is_decoded, is_lines: true }) as _)
    })))
}

/// The items of arrays, or else the values at the top.
fn values(text: impl Read + Send + 'static, in_arrays: bool, is_decoded: bool) -> Batches {
    let cutter = Arc::new(Mutex::new(ValueCutter::new(in_arrays)));
    let scanning = cutter.clone();
    let mut chunks = stream::chunks(text, Arc::default(), move |bytes, at| locked(&scanning).scan(bytes, at));
    let mut next_batch = move || {
        let chunk = chunks.next().transpose()?;
        let mut cutter = locked(&cutter);
        match chunk {
            Some(chunk) => {
                let records = cutter.records(&chunk.bytes, chunk.first_line);
                Ok(Some(Box::new(Records { bytes: chunk.bytes, records, is_decoded, is_lines: false }) as _))
            }
            None if std::mem::take(&mut cutter.is_array_open) => {
                let problem = "the file ends inside its array\n  help: it was cut short, or a quote is not closed";
                Err(AtLine::error(cutter.line, problem))
            }
            None => Ok(None),
        }
    };
    Box::new(std::iter::from_fn(move || next_batch().transpose()))
}

struct Records {
    bytes: Vec<u8>,
    records: Vec<Found>,
    is_decoded: bool,
    is_lines: bool,
}

/// Those inside strings take no memory of their own, and do not count.
fn commas_and_brackets(mut json: &[u8]) -> usize {
    let (mut count, mut is_in_string) = (0, false);
    while let Some(at) = memchr::memchr2(b'"', b'\\', json) {
        if !is_in_string {
            count += memchr::memchr3_iter(b',', b'[', b'{', &json[..at]).count();
        }
        is_in_string ^= json[at] == b'"';
        json = json.get(at + if json[at] == b'"' { 1 } else { 2 }..).unwrap_or_default();
    }
    count + memchr::memchr3_iter(b',', b'[', b'{', json).count()
}

impl Batch for Records {
    fn count(&self) -> usize {
        self.records.len()
    }

    fn has_a_line_each(&self) -> bool {
        self.is_lines
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn item(&self, index: usize) -> Item<'_> {
        let Found { line, range } = &self.records[index];
        let json = &self.bytes[range.clone()];
        if json.len() > MOST_VALUES && commas_and_brackets(json) > MOST_VALUES {
            return Item::new(
                *line,
                Err(Reject::malformed("too_large", "the record has over 4 million commas and brackets")
                    .help("split it up; if it is one object that holds a list of records, name that key with `records` in the input")),
            );
        }
        let checked = if self.is_decoded { stream::utf8(json, true).map(drop) } else { Ok(()) };
        Item::new(*line, checked.and_then(|()| Value::parse(json, true).map_err(|error| explain(json, &error))))
    }
}

fn explain(json: &[u8], error: &JsonError) -> Reject {
    use JsonErrorType::*;
    if let Err(reject) = stream::utf8(json, false) {
        return reject;
    }
    let (before, after) = json.split_at(error.index.min(json.len()));
    let column =
        String::from_utf8_lossy(before.rsplit(|byte| *byte == b'\n').next().unwrap_or_default()).chars().count() + 1;
    let place = match count_lines(before) {
        0 => format!("at column {column}"),
        lines => format!("{lines} lines into the record, at column {column}"),
    };
    let problem = |reason, cause: &str| Reject::malformed(reason, format!("{cause} {place}"));
    let invalid = problem("invalid_json", &format!("not valid JSON: {}", error.error_type));
    match error.error_type {
        LoneLeadingSurrogateInHexEscape | UnexpectedEndOfHexEscape => {
            problem("lone_surrogate", "half of a surrogate pair, which is no character, stands")
                .help("the text was cut inside an emoji; take that escape out")
        }
        RecursionLimitExceeded => problem("too_deep", "values are nested over the limit of 200 deep"),
        EofWhileParsingString | EofWhileParsingObject | EofWhileParsingList | EofWhileParsingValue => {
            invalid.help("the record is cut short; a line break inside a string must be written \\n")
        }
        TrailingCharacters if before.trim_ascii_end().len() < before.len() && before.ends_with(b"\r") => {
            invalid.help("the lines end in a bare carriage return; save the file with LF or CRLF")
        }
        TrailingCharacters => invalid.help("a line holds one record, with nothing after it"),
        _ if after.starts_with(b"'") => invalid.help("JSON uses double quotes; write it with json.dumps, not str"),
        _ => invalid,
    }
}
