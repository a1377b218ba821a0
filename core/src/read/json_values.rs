//! Cuts a stream of JSON into values without parsing them, so that one bad value does not hide the next.

use std::ops::Range;

use super::stream::{BOM, count_lines};

/// Follows strings and brackets, across the ends of buffers.
#[derive(Default)]
pub struct Scanner {
    pub depth: usize,
    in_string: bool,
    /// The next byte follows a backslash.
    escaped: bool,
}

impl Scanner {
    pub fn at_depth(depth: usize) -> Self {
        Self { depth, ..Self::default() }
    }

    /// Scans from `at`, and returns the offset after the next bracket that closes down to `level`, or after the
    /// next comma or closing bracket that stands at it.
    pub fn next_end(&mut self, bytes: &[u8], mut at: usize, level: usize) -> Option<usize> {
        while at < bytes.len() {
            if self.escaped {
                self.escaped = false;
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

/// A record's line, and its bytes in its chunk.
pub struct Found {
    pub line: u64,
    pub range: Range<usize>,
}

/// Where the scanner stopped, and how deep it then was.
struct End {
    offset: usize,
    depth: usize,
}

/// Finds the items of arrays, or else the values at the top.
#[derive(Default)]
pub struct ValueCutter {
    in_arrays: bool,
    scanner: Scanner,
    ends: Vec<End>,
    pub is_array_open: bool,
    /// Of the last record.
    pub line: u64,
}

impl ValueCutter {
    pub fn new(in_arrays: bool) -> Self {
        Self { in_arrays, line: 1, ..Self::default() }
    }

    /// Scans the bytes from `at` on, and returns where the last whole value ends.
    pub fn scan(&mut self, bytes: &[u8], mut at: usize) -> Option<usize> {
        while let Some(offset) = self.scanner.next_end(bytes, at, self.in_arrays.into()) {
            self.ends.push(End { offset, depth: self.scanner.depth });
            at = offset;
        }
        self.ends.last().map(|end| end.offset)
    }

    /// The records in the bytes that have been scanned since the last call.
    pub fn records(&mut self, bytes: &[u8], first_line: u64) -> Vec<Found> {
        let mut ranges = Vec::new();
        let mut start = 0;
        for end in std::mem::take(&mut self.ends) {
            let mut range = self.after_opening(bytes, start..end.offset);
            let closes_array = self.is_array_open && end.depth == 0;
            if closes_array {
                self.is_array_open = false;
            }
            if !range.is_empty() && (closes_array || bytes[range.end - 1] == b',') {
                range.end -= 1;
            }
            ranges.push(range);
            start = end.offset;
        }
        // What follows the last end is white space, or a value that never closes.
        let rest = self.after_opening(bytes, start..bytes.len());
        if !self.is_array_open {
            ranges.push(rest);
        }

        let mut records = Vec::new();
        let mut counted = 0;
        self.line = first_line;
        for range in ranges.into_iter().filter(|range| !range.is_empty()) {
            self.line += count_lines(&bytes[counted..range.start]);
            counted = range.start;
            records.push(Found { line: self.line, range });
        }
        records
    }

    /// Passes over white space, and over the bracket that opens an array of records.
    fn after_opening(&mut self, bytes: &[u8], range: Range<usize>) -> Range<usize> {
        let mut rest = &bytes[range.clone()];
        rest = rest.strip_prefix(BOM).unwrap_or(rest).trim_ascii_start();
        if self.in_arrays && !self.is_array_open && rest.starts_with(b"[") {
            self.is_array_open = true;
            rest = rest[1..].trim_ascii_start();
        }
        range.end - rest.len()..range.end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_found_with_their_lines() {
        let (json, mut cutter) = (b"[\n{\"a\": \"],\\\"\"},\n\n[1, 2], 3 ]\n[4]", ValueCutter::new(true));
        cutter.scan(json, 0);
        let found: Vec<(u64, &[u8])> =
            cutter.records(json, 1).into_iter().map(|found| (found.line, json[found.range].trim_ascii())).collect();
        assert_eq!(found, [(2, &b"{\"a\": \"],\\\"\"}"[..]), (4, b"[1, 2]"), (4, b"3"), (5, b"4")]);
    }
}
