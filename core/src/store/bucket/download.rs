//! A range of an object as a stream, fetched a few requests ahead of its reader.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Mutex;

use bytes::{Buf, Bytes};

use super::object::{Object, Pending, Version};
use crate::threads::locked;

const REQUEST_BYTES: u64 = 8 << 20;
const FIRST_PEEK_BYTES: u64 = 64 << 10;
const REQUESTS_AHEAD: usize = 2;

/// An object of up to this size is fetched whole, and once.
pub const SMALL_BYTES: u64 = 512 << 10;
const MOST_KEPT_BYTES: usize = 32 << 20;
const MOST_KEPT_OBJECTS: usize = 1_024;

static KEPT: Mutex<VecDeque<(PathBuf, Version, Bytes)>> = Mutex::new(VecDeque::new());

pub(super) fn keep(object: &Object, version: Version, bytes: Bytes) {
    let mut kept = locked(&KEPT);
    kept.push_front((object.path(), version, bytes));
    while kept.len() > MOST_KEPT_OBJECTS || kept.iter().map(|(.., bytes)| bytes.len()).sum::<usize>() > MOST_KEPT_BYTES
    {
        kept.pop_back();
    }
}

pub fn small_object(object: &Object, version: &Version) -> io::Result<Bytes> {
    // No range of an empty object can be asked for.
    if version.bytes == 0 {
        return Ok(Bytes::new());
    }
    let path = object.path();
    if let Some((.., bytes)) = locked(&KEPT).iter().find(|kept| kept.1 == *version && kept.0 == path) {
        return Ok(bytes.clone());
    }
    let bytes = Bytes::from(object.start_get(version, 0..version.bytes).wait()?.concat());
    keep(object, version.clone(), bytes.clone());
    Ok(bytes)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    /// All of the range will be read.
    Full,
    /// The reader may stop after a few bytes, so the requests start small.
    Peek,
}

pub struct Download {
    object: Object,
    version: Version,
    not_asked_for: Range<u64>,
    request_bytes: u64,
    asked_for: VecDeque<Pending<Vec<Bytes>>>,
    arrived: VecDeque<Bytes>,
}

impl Download {
    /// The range may reach past the end.
    pub fn start(object: Object, version: Version, range: Range<u64>, pace: Pace) -> io::Result<Self> {
        let range = range.start.min(version.bytes)..range.end.min(version.bytes);
        let request_bytes = if pace == Pace::Full { REQUEST_BYTES } else { FIRST_PEEK_BYTES };
        let (asked_for, arrived) = (VecDeque::new(), VecDeque::new());
        let mut download = Self { object, version, not_asked_for: range.clone(), request_bytes, asked_for, arrived };
        if download.version.bytes <= SMALL_BYTES && !range.is_empty() {
            let whole = small_object(&download.object, &download.version)?;
            download.arrived.push_back(whole.slice(range.start as usize..range.end as usize));
            download.not_asked_for = 0..0;
        }
        Ok(download)
    }

    fn ask_for_more(&mut self) {
        let wanted = if self.request_bytes == REQUEST_BYTES { REQUESTS_AHEAD } else { 1 };
        while self.asked_for.len() < wanted && !self.not_asked_for.is_empty() {
            let start = self.not_asked_for.start;
            self.not_asked_for.start = self.not_asked_for.end.min(start + self.request_bytes);
            self.asked_for.push_back(self.object.start_get(&self.version, start..self.not_asked_for.start));
            self.request_bytes = REQUEST_BYTES.min(4 * self.request_bytes);
        }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.arrived.front_mut() {
                Some(piece) if piece.is_empty() => drop(self.arrived.pop_front()),
                Some(piece) => return piece.reader().read(buffer),
                None => {
                    self.ask_for_more();
                    let Some(next) = self.asked_for.pop_front() else { return Ok(0) };
                    self.arrived = next.wait()?.into();
                }
            }
        }
    }
}
