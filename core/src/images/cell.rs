//! A row's images on their way to a shard: a list of these, as JSON. In a packed row, it is a list of such lists.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct WrittenImage<'a> {
    pub path: Option<Cow<'a, str>>,
    pub base64: Option<&'a str>,
    pub width: usize,
    pub height: usize,
    /// Where it stands in its sample.
    pub tokens: Range<usize>,
}

impl<'a> WrittenImage<'a> {
    /// For each sample of a row.
    pub fn parse(cell: &'a [u8]) -> serde_json::Result<Vec<Vec<Self>>> {
        if cell.starts_with(b"[[") { serde_json::from_slice(cell) } else { Ok(vec![serde_json::from_slice(cell)?]) }
    }
}
