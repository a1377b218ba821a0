//! An input's `records: data`: the list under one key of a JSON object, however large that object is.
//!
//! All but that list is blanked out of the stream. Line breaks stay, so that records keep their lines:
//!
//! ```text
//! {"version": 2, "data": [{...}, {...}]}   ->   [{...}, {...}]
//! ```

use std::io::{self, Read};

use itertools::Itertools;

use super::json_values::Scanner;
use super::source::KeysBeside;
use crate::processor::same_name;

/// Longer keys are cut.
const LONGEST_KEY: usize = 256;

pub struct ListUnderKey<R> {
    inner: R,
    path: Vec<String>,
    beside: KeysBeside,
    /// The keys that were passed over in the current object, for an error to name.
    others: Vec<String>,
    state: State,
    /// How many objects are open. Each but the first is the value of a key of the path.
    depth: usize,
    has_list: bool,
}

enum State {
    /// Before an object at the top, or among the keys of an open one.
    Between,
    InKey {
        key: Vec<u8>,
        escaped: bool,
    },
    BeforeValue {
        is_on_path: bool,
    },
    InOtherValue(Scanner),
    InList(Scanner),
}

impl<R: Read> ListUnderKey<R> {
    pub fn new(inner: R, path: &str, beside: KeysBeside) -> Self {
        let path = path.split('.').map(String::from).collect();
        Self { inner, path, beside, others: Vec::new(), state: State::Between, depth: 0, has_list: false }
    }

    fn no_list(&self) -> io::Error {
        let keys = if self.others.is_empty() {
            String::new()
        } else {
            format!("; its keys are: {}", self.others.iter().join(", "))
        };
        let path = self.path.join(".");
        io::Error::other(format!(
            "it is no object with a list under `{path}`{keys}\n  help: check `records` in the input"
        ))
    }

    fn close_object(&mut self) -> io::Result<()> {
        self.depth -= 1;
        if self.depth == 0 {
            if !self.has_list {
                return Err(self.no_list());
            }
            self.has_list = false;
            self.others.clear();
        }
        Ok(())
    }

    /// Handles the bytes from `at` to the end of the current state, and returns where it stopped.
    fn advance(&mut self, bytes: &mut [u8], at: usize) -> io::Result<usize> {
        let byte = bytes[at];
        let mut end = at + 1;
        match &mut self.state {
            State::InList(scanner) => {
                let closed = scanner.next_end(bytes, at, 0);
                if closed.is_some() {
                    self.state = State::Between;
                }
                return Ok(closed.unwrap_or(bytes.len()));
            }
            State::InOtherValue(scanner) => {
                let ended = scanner.next_end(bytes, at, 1);
                end = ended.unwrap_or(bytes.len());
                if ended.is_some() {
                    // A number or a string may be ended by the brace that closes its object.
                    let closes_object = scanner.depth == 0;
                    self.state = State::Between;
                    if closes_object {
                        self.close_object()?;
                    }
                }
            }
            State::InKey { key, escaped: false } if byte == b'"' => {
                let spelled = format!("\"{}\"", String::from_utf8_lossy(key));
                let key: String = serde_json::from_str(&spelled).unwrap_or(spelled);
                let is_on_path = same_name(&key, &self.path[self.depth - 1]);
                if !is_on_path && self.others.len() < 40 {
                    self.beside.add(self.path[..self.depth - 1].iter().chain([&key]).join("."));
                    self.others.push(key);
                }
                self.state = State::BeforeValue { is_on_path };
            }
            State::InKey { key, escaped } => {
                *escaped = byte == b'\\' && !*escaped;
                if key.len() < LONGEST_KEY {
                    key.push(byte);
                }
            }
            _ if byte.is_ascii_whitespace() || b",:".contains(&byte) => {}
            State::BeforeValue { is_on_path: false } => {
                self.state = State::InOtherValue(Scanner::at_depth(1));
                return Ok(at);
            }
            State::BeforeValue { .. } if byte == b'[' && self.depth == self.path.len() => {
                self.has_list = true;
                self.state = State::InList(Scanner::default());
                return Ok(at);
            }
            State::BeforeValue { .. } if byte == b'{' && self.depth < self.path.len() => {
                self.depth += 1;
                self.state = State::Between;
            }
            State::Between if byte == b'{' && self.depth == 0 => self.depth = 1,
            State::Between if byte == b'"' && self.depth > 0 => {
                self.state = State::InKey { key: Vec::new(), escaped: false }
            }
            State::Between if byte == b'}' && self.depth > 0 => self.close_object()?,
            State::Between | State::BeforeValue { .. } => return Err(self.no_list()),
        }
        for byte in bytes[at..end].iter_mut().filter(|byte| **byte != b'\n') {
            *byte = b' ';
        }
        Ok(end)
    }
}

impl<R: Read> Read for ListUnderKey<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        if count == 0 && self.depth > 0 && !buffer.is_empty() {
            return Err(io::Error::other(
                "the file ends inside its object\n  help: it was cut short, or a quote is not closed",
            ));
        }
        let mut at = 0;
        while at < count {
            at = self.advance(&mut buffer[..count], at)?;
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A byte at a time, so that every state meets the end of a buffer.
    fn list(json: &str, path: &str) -> io::Result<(String, Vec<String>)> {
        let beside = KeysBeside::default();
        let (mut reader, mut byte, mut bytes) =
            (ListUnderKey::new(json.as_bytes(), path, beside.clone()), [0], Vec::new());
        while reader.read(&mut byte)? > 0 {
            bytes.extend(byte.iter().filter(|byte| **byte != b' '));
        }
        Ok((String::from_utf8(bytes).unwrap(), beside.take()))
    }

    #[test]
    fn only_the_list_comes_through() {
        let json = "{\"v\": \"a\\\"}\", \"x\": {\"rows\": [0]},\n\"set\": {\"n\": 1, \"rows\": [{\"a\": \"]\"}, 2], \"m\": 3}, \"z\": [4]}";
        let (text, beside) = list(json, "set.rows").unwrap();
        assert_eq!((&*text, beside.join(" ")), ("\n[{\"a\":\"]\"},2]", "set.m set.n v x z".into()));
    }

    #[test]
    fn a_missing_list_or_end_is_an_error() {
        assert!(list(r#"{"train": [], "test": []}"#, "data").unwrap_err().to_string().contains("train, test"));
        for json in ["[1]", r#"{"data": 1}"#, r#"{"data": [1], "v": "#] {
            assert!(list(json, "data").is_err(), "{json}");
        }
    }
}
