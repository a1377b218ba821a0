//! JSON Lines, arrays and pretty-printed objects. The content tells which it is, whatever the file's name.

use std::io::{Cursor, Read};
use std::ops::Range;
use std::rc::Rc;

use anyhow::Result;
use jiter::{JsonError, JsonErrorType};

use super::stream::{self, BOM, Chunk, count_lines};
use super::{AtLine, Batch, Batches, Item, Request, Source};
use crate::processor::{Reject, Value, field};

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

/// Finds where values end, without parsing them, so that one bad value does not hide the next.
#[derive(Default)]
struct Scanner {
    depth: usize,
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

impl Scanner {
    /// Scans from `at`, and returns the offset after the next bracket that closes down to `level`, or after the
    /// next comma or closing bracket that stands at it.
    fn next_end(&mut self, bytes: &[u8], mut at: usize, level: usize) -> Option<usize> {
        while at < bytes.len() {
            if std::mem::take(&mut self.escaped) {
                at += 1;
            } else if self.in_string {
                at += memchr::memchr2(b'"', b'\\', &bytes[at..])? + 1;
                self.escaped = bytes[at - 1] == b'\\';
                self.in_string = self.escaped;
            } else {
                at += 1;
                match bytes[at - 1] {
                    b'"' => self.in_string = true,
                    b'{' | b'[' => self.depth += 1,
                    b'}' | b']' => {
                        self.depth = self.depth.saturating_sub(1);
                        if self.depth <= level {
                            return Some(at);
                        }
                    }
                    b',' if self.depth <= level => return Some(at),
                    _ => {}
                }
            }
        }
        None
    }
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
    Ok(layout(&head(&mut stream::text(source, &Request::default())?)?) == Layout::Lines)
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let mut text = stream::text(source, request)?;
    let head = head(&mut text)?;
    let layout = if request.range().is_some() { Layout::Lines } else { layout(&head) };
    let (text, is_decoded) = (Cursor::new(head).chain(text), source.encoding.is_some());
    if layout != Layout::Lines {
        return Ok(values(text, layout == Layout::Array, is_decoded));
    }
    Ok(Box::new(stream::chunks(text, request.lines_before(), stream::last_line_end).map(move |chunk| {
        let chunk = chunk?;
        let records =
            chunk.lines().filter(|(_, range)| !chunk.bytes[range.clone()].trim_ascii_start().is_empty()).collect();
        Ok(Box::new(Records { bytes: chunk.bytes, records, is_decoded }) as _)
    })))
}

/// The items of arrays, or else the values at the top.
fn values(text: impl Read + 'static, in_array: bool, is_decoded: bool) -> Batches {
    let found = Rc::new(std::cell::RefCell::new((Vec::new(), Scanner::default())));
    let scanning = found.clone();
    let chunks = stream::chunks(text, 0, move |bytes, mut at| {
        let (ends, scanner) = &mut *scanning.borrow_mut();
        while let Some(end) = scanner.next_end(bytes, at, in_array.into()) {
            ends.push((end, scanner.depth));
            at = end;
        }
        ends.last().map(|(end, _)| *end)
    });
    let (mut is_open, mut last_line) = (false, 1);
    let mut batch = move |chunk: Option<Result<Chunk>>| {
        let Some(Chunk { bytes, first_line }) = chunk.transpose()? else {
            let cut_short = AtLine(
                last_line,
                "the file ends inside its array\n  help: it was cut short, or a quote is not closed".into(),
            );
            return if is_open { Err(cut_short.into()) } else { Ok(None) };
        };
        let ends = std::mem::take(&mut found.borrow_mut().0);
        let (mut records, mut start, mut counted) = (Vec::with_capacity(ends.len() / 2 + 1), 0, 0);
        last_line = first_line;
        // What follows the last end is white space, or a value that never closes.
        for (end, depth) in ends.into_iter().map(|(end, depth)| (end, Some(depth))).chain([(bytes.len(), None)]) {
            let skip_space = |from: usize| {
                end - bytes[from..end].strip_prefix(BOM).unwrap_or(&bytes[from..end]).trim_ascii_start().len()
            };
            let mut range = skip_space(std::mem::replace(&mut start, end))..end;
            if in_array && !is_open && bytes[range.clone()].starts_with(b"[") {
                (is_open, range.start) = (true, skip_space(range.start + 1));
            }
            let closes_array = is_open && depth == Some(0);
            is_open &= !closes_array;
            range.end -= usize::from(!range.is_empty() && depth.is_some() && (closes_array || bytes[end - 1] == b','));
            if !range.is_empty() && (depth.is_some() || !is_open) {
                last_line += count_lines(&bytes[std::mem::replace(&mut counted, range.start)..range.start]);
                records.push((last_line, range));
            }
        }
        Ok(Some(Box::new(Records { bytes, records, is_decoded }) as Box<dyn Batch>))
    };
    Box::new(chunks.map(Some).chain([None]).filter_map(move |chunk| batch(chunk).transpose()))
}

struct Records {
    bytes: Vec<u8>,
    records: Vec<(u64, Range<usize>)>,
    is_decoded: bool,
}

impl Batch for Records {
    fn count(&self) -> usize {
        self.records.len()
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn item(&self, index: usize) -> Item<'_> {
        let (line, range) = &self.records[index];
        let json = &self.bytes[range.clone()];
        if json.len() > MOST_VALUES && memchr::memchr3_iter(b',', b'[', b'{', json).count() > MOST_VALUES {
            return Item::new(
                *line,
                Err(Reject::malformed("too_large", "the record has over 4 million commas and brackets")
                    .help("split it up")),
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
