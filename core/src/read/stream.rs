//! A file as a stream of UTF-8, and that stream in chunks of whole lines.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use encoding_rs::Encoding;
use flate2::bufread::GzDecoder;

use super::batch::{BATCH_BYTES, LARGEST_RECORD, too_large};
use super::source::{Cut, Part, Request, Source};
use crate::decode::decoded;
use crate::processor::Reject;
use crate::store::{Mirror, Pace, at_once};
use crate::threads::locked;

pub const BOM: &[u8] = "\u{FEFF}".as_bytes();

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    None,
    Gzip,
    Zstd,
    Xz,
    Bzip2,
}

/// A file's compression, and its name in lower case without that ending.
pub fn compression(name: &str) -> (Compression, String) {
    let name = name.to_lowercase();
    match name.rsplit_once('.') {
        Some((inner, "gz" | "gzip")) => (Compression::Gzip, inner.to_owned()),
        Some((inner, "zst" | "zstd")) => (Compression::Zstd, inner.to_owned()),
        Some((inner, "xz")) => (Compression::Xz, inner.to_owned()),
        Some((inner, "bz2")) => (Compression::Bzip2, inner.to_owned()),
        _ => (Compression::None, name),
    }
}

/// A failure of the disk or the network, which says nothing about the data.
#[derive(Debug)]
struct NotRead(io::Error);

impl std::fmt::Display for NotRead {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for NotRead {}

/// Tells a request what is read from disk.
struct Watched {
    file: Box<dyn Read + Send>,
    offset: u64,
    request: Request,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer).map_err(|error| io::Error::new(error.kind(), NotRead(error)))?;
        if let Some(hasher) = &self.request.hasher {
            locked(hasher).see(self.offset, &buffer[..count])?;
        }
        self.offset += count as u64;
        self.request.progress.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// Says what an error from a decompressor means.
struct Unpacked<R>(R);

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| match error.downcast::<NotRead>() {
            Ok(NotRead(error)) => error,
            Err(error) => io::Error::other(format!("the compressed data is cut short or corrupt ({error})")),
        })
    }
}

/// The members of a gzip file. Tapes and block devices pad it with zeros, which gzip itself passes over.
struct GzipMembers<R>(Option<GzDecoder<BufReader<R>>>);

impl<R: Read> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut member) = self.0.take() {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                self.0 = Some(member);
                return Ok(count);
            }
            let mut rest = member.into_inner();
            while rest.fill_buf()?.first() == Some(&0) {
                rest.consume(1);
            }
            if !rest.fill_buf()?.is_empty() {
                self.0 = Some(GzDecoder::new(rest));
            }
        }
        Ok(0)
    }
}

pub fn bytes(source: &Source, request: &Request) -> Result<Box<dyn Read + Send>> {
    let range = request.part.as_ref().map_or(0..u64::MAX, |part| part.bytes.clone());
    // Only a task hashes, and only a task is sure to read to the end.
    let pace = if request.hasher.is_some() { Pace::Full } else { Pace::Peek };
    let file = Watched { offset: range.start, file: source.file().open(range, pace)?, request: request.clone() };
    unpacked(file, &source.name)
}

/// The name's ending says how it is compressed.
pub fn unpacked(file: impl Read + Send + 'static, name: &str) -> Result<Box<dyn Read + Send>> {
    Ok(match compression(name).0 {
        Compression::None => Box::new(file),
        Compression::Gzip => {
            Box::new(Unpacked(GzipMembers(Some(GzDecoder::new(BufReader::with_capacity(1 << 15, file))))))
        }
        Compression::Zstd => {
            let mut decoder = zstd::Decoder::new(file)?;
            // That of `zstd --long=31`. Memory is taken only as a file asks for it.
            decoder.window_log_max(31)?;
            Box::new(Unpacked(decoder))
        }
        Compression::Xz => Box::new(Unpacked(liblzma::read::XzDecoder::new_multi_decoder(file))),
        Compression::Bzip2 => Box::new(Unpacked(bzip2::read::MultiBzDecoder::new(file))),
    })
}

/// The file itself or, if it is compressed, an unpacked copy, for formats that seek.
pub fn seekable(source: &Source, request: &Request) -> Result<Mirror> {
    // In pandas' `df.parquet.gzip`, only the pages inside are compressed.
    if compression(&source.name).0 != Compression::None && source.file().read(0..4)? != b"PAR1" {
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut bytes(source, &Request { hasher: request.hasher.clone(), ..Request::default() })?, &mut copy)?;
        return Ok(Mirror::of_file(copy)?);
    }
    let file = Mirror::new(source.file())?;
    // One download serves both the hash and the reader.
    if let (Some(hasher), Some(_)) = (&request.hasher, &source.version) {
        let mut hasher = locked(hasher);
        let rest = hasher.rest();
        file.fetch(rest.clone())?;
        hasher.copy(file.at(rest.start).take(rest.end - rest.start))?;
    }
    Ok(file)
}

pub fn text(source: &Source, request: &Request) -> Result<Box<dyn Read + Send>> {
    let encoding = source.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()));
    Ok(Box::new(decoded(bytes(source, request)?, encoding.filter(|encoding| *encoding != encoding_rs::UTF_8))))
}

/// Whether the bytes on disk are the bytes that are read, so that reading can start in the middle.
pub fn is_plain(source: &Source) -> Result<bool> {
    if compression(&source.name).0 != Compression::None || source.encoding.is_some() {
        return Ok(false);
    }
    Ok(Encoding::for_bom(&source.file().read(0..3)?).is_none_or(|(encoding, _)| encoding == encoding_rs::UTF_8))
}

/// Cuts at the first line break after each multiple of `size`. It reads only those lines.
pub fn cut_at_lines(source: &Source, bytes: u64, size: u64) -> Result<Vec<Part>> {
    let (file, aims): (_, Vec<u64>) = (source.file(), (size..bytes).step_by(size as usize).collect());
    // Each search stops at the next aim, so that a long line is read once.
    let line_end = |aim: &u64| {
        let (mut window, mut end) = (BufReader::new(file.open(*aim..aim + size, Pace::Peek)?), *aim);
        while let buffer @ [_, ..] = window.fill_buf()? {
            if let Some(newline) = memchr::memchr(b'\n', buffer) {
                return Ok(Some(end + newline as u64 + 1));
            }
            let length = buffer.len();
            window.consume(length);
            end += length as u64;
        }
        io::Result::Ok(None)
    };
    let (mut parts, mut start) = (Vec::new(), 0);
    for (aim, end) in aims.iter().zip(at_once(file.version.is_some(), &aims, line_end)?) {
        if let Some(end) = end.filter(|_| *aim > start) {
            parts.push(Part { bytes: start..end, cut: Cut::Lines });
            start = end;
        }
    }
    if start < bytes {
        parts.push(Part { bytes: start..bytes, cut: Cut::Lines });
    }
    Ok(parts)
}

pub fn lines_in(source: &Source, part: &Part) -> Result<u64> {
    let file = source.file().open(part.bytes.clone(), Pace::Full)?;
    let (mut file, mut lines) = (BufReader::with_capacity(BATCH_BYTES, file), 0);
    while let buffer @ [_, ..] = file.fill_buf()? {
        lines += count_lines(buffer);
        let length = buffer.len();
        file.consume(length);
    }
    Ok(lines)
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

/// Checks a record's bytes. A decoder writes U+FFFD for what it cannot read, so with `encoding` set that is refused.
pub fn utf8(bytes: &[u8], is_decoded: bool) -> Result<&str, Reject> {
    let problem = |message: &str, help: &str| Err(Reject::malformed("bad_encoding", message).help(help));
    match simdutf8::basic::from_utf8(bytes) {
        _ if bytes.iter().take(8).filter(|byte| **byte == 0).count() > 1 => problem(
            "the text has zero bytes, as UTF-16 without a byte order mark has",
            "set `encoding: utf-16le` in the input",
        ),
        Ok(text) if is_decoded && text.contains(char::REPLACEMENT_CHARACTER) => {
            problem("the text is not valid in the given `encoding`", "check the encoding's name")
        }
        Ok(text) => Ok(text),
        Err(_) => problem("the text is not valid UTF-8", "name its encoding in the input, as in `encoding: gbk`"),
    }
}

/// Whole records in one buffer.
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// Reads on until `last_end` finds where a record ends. It sees the buffer, and the offset at which the new bytes start.
/// `lines` grows by the line breaks in each chunk.
pub fn chunks(
    mut stream: impl Read,
    lines: Arc<AtomicU64>,
    mut last_end: impl FnMut(&[u8], usize) -> Option<usize>,
) -> impl Iterator<Item = Result<Chunk>> {
    let mut rest = Vec::new();
    let mut next = move || {
        let (mut bytes, first_line) = (std::mem::take(&mut rest), lines.load(Ordering::Relaxed) + 1);
        let end = loop {
            let old = bytes.len();
            bytes.reserve(BATCH_BYTES);
            if stream.by_ref().take(BATCH_BYTES as u64).read_to_end(&mut bytes)? == 0 {
                break old;
            }
            match last_end(&bytes, old) {
                Some(end) => break end,
                None if bytes.len() > LARGEST_RECORD => return Err(too_large(first_line)),
                None => {}
            }
        };
        rest.reserve(bytes.len() - end + BATCH_BYTES);
        rest.extend(bytes.drain(end..));
        lines.fetch_add(count_lines(&bytes), Ordering::Relaxed);
        Ok((!bytes.is_empty()).then_some(Chunk { bytes, first_line }))
    };
    std::iter::from_fn(move || next().transpose())
}

pub fn last_line_end(bytes: &[u8], new: usize) -> Option<usize> {
    memchr::memrchr(b'\n', &bytes[new..]).map(|newline| new + newline + 1)
}

impl Chunk {
    /// Each line's number and place, without its ending or the byte order mark that joining files leaves.
    pub fn lines(&self) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
        let mut next = 0;
        let ends = memchr::memchr_iter(b'\n', &self.bytes).chain([self.bytes.len()]);
        (self.first_line..).zip(ends.map(move |end| {
            let start = std::mem::replace(&mut next, end + 1);
            let line = &self.bytes[start..end];
            start + if line.starts_with(BOM) { BOM.len() } else { 0 }..end - usize::from(line.ends_with(b"\r"))
        }))
    }
}
