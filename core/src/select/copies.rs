//! What is said of a record that another is a copy of.

use bytemuck::{Pod, Zeroable};

use super::letters::Letter;
use super::spool::Entry;

/// What names a record to the user, and tells an exact copy of it.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Record {
    pub content: [u64; 2],
    /// Its first.
    pub row: u64,
    line: u64,
    source: u64,
}

impl Letter for Record {
    const FILE: &str = "records";
}

impl Record {
    pub fn of(entry: &Entry) -> Self {
        Self { content: entry.content, row: entry.row, line: entry.line, source: entry.source.into() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct Duplicate {
    pub(super) row: u64,
    pub(super) original: u64,
    /// These two are the original's.
    pub line: u64,
    pub source: u32,
    pub is_exact: u32,
}

impl Letter for Duplicate {
    const FILE: &str = "copies";
}

impl Duplicate {
    pub(super) fn new(row: u64, content: [u64; 2], original: &Record) -> Self {
        let (source, is_exact) = (original.source as u32, (content == original.content).into());
        Self { row, original: original.row, line: original.line, source, is_exact }
    }
}
