//! WARC and WET (ISO 28500): cuts a crawl into its records. Pages are decoded later, on any thread.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use anyhow::Result;
use encoding_rs::Encoding;

use super::batch::{AtLine, BATCH_BYTES, Batch, Batches, Item, LARGEST_RECORD};
use super::source::{Request, Source};
use super::stream::{self, BOM, count_lines};
use super::warc_page::{Head, record_of};
use crate::processor::Reject;

const LARGEST_HEAD: u64 = 1 << 20;
/// These say something about the crawl, and hold no page.
const NO_PAGES: [&str; 3] = ["warcinfo", "request", "metadata"];

struct Place {
    line: u64,
    head: Range<usize>,
    /// None if it is over the limit.
    block: Option<Range<usize>>,
}

struct Crawled {
    bytes: Vec<u8>,
    places: Vec<Place>,
    encoding: &'static Encoding,
}

struct Cutter<R> {
    stream: R,
    /// That which is read next.
    line: u64,
}

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let encoding = source.encoding.as_ref().and_then(|label| Encoding::for_label(label.as_bytes()));
    let mut cutter = Cutter { stream: BufReader::with_capacity(1 << 16, stream::bytes(source, request)?), line: 1 };
    let mut next = move || {
        let mut batch =
            Crawled { bytes: Vec::new(), places: Vec::new(), encoding: encoding.unwrap_or(encoding_rs::UTF_8) };
        while batch.bytes.len() < BATCH_BYTES {
            let line = cutter.line;
            match cutter.append_record(&mut batch) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => {
                    let help = "fetch the file again, and copy it as binary; a changed line ending breaks it";
                    return Err(AtLine::error(line, format!("{error}\n  help: {help}")));
                }
            }
        }
        Ok((!batch.places.is_empty()).then(|| Box::new(batch) as Box<dyn Batch>))
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

fn cut_short() -> io::Error {
    io::Error::other("the file ends inside the WARC record that starts here")
}

impl<R: BufRead> Cutter<R> {
    /// Returns false at the end of the file.
    fn skip_blank_lines(&mut self) -> io::Result<bool> {
        while let Some(&byte @ (b'\r' | b'\n')) = self.stream.fill_buf()?.first() {
            self.line += u64::from(byte == b'\n');
            self.stream.consume(1);
        }
        Ok(!self.stream.fill_buf()?.is_empty())
    }

    fn append_head(&mut self, bytes: &mut Vec<u8>) -> io::Result<Range<usize>> {
        let (start, mut limited) = (bytes.len(), self.stream.by_ref().take(LARGEST_HEAD));
        loop {
            let line_start = bytes.len();
            limited.read_until(b'\n', bytes)?;
            let line = &bytes[line_start..];
            if line_start == start && !line.strip_prefix(BOM).unwrap_or(line).starts_with(b"WARC/") {
                return Err(io::Error::other("no WARC record starts here, where one should"));
            }
            if !line.ends_with(b"\n") {
                return Err(if limited.limit() == 0 {
                    io::Error::other("a WARC header is over 1 MiB")
                } else {
                    cut_short()
                });
            }
            self.line += 1;
            if line.trim_ascii().is_empty() {
                return Ok(start..bytes.len());
            }
        }
    }

    /// Copies so many bytes, if they are wanted.
    fn pass(&mut self, mut left: u64, mut into: Option<&mut Vec<u8>>) -> io::Result<()> {
        while left > 0 {
            let buffer = self.stream.fill_buf()?;
            let piece = &buffer[..(buffer.len() as u64).min(left) as usize];
            if piece.is_empty() {
                return Err(cut_short());
            }
            into.iter_mut().for_each(|bytes| bytes.extend_from_slice(piece));
            let length = piece.len();
            self.line += count_lines(piece);
            self.stream.consume(length);
            left -= length as u64;
        }
        Ok(())
    }

    /// Returns false at the end of the file.
    fn append_record(&mut self, batch: &mut Crawled) -> io::Result<bool> {
        if !self.skip_blank_lines()? {
            return Ok(false);
        }
        let (line, head) = (self.line, self.append_head(&mut batch.bytes)?);
        let fields = Head(&batch.bytes[head.clone()]);
        let length: u64 = fields
            .get("content-length")
            .and_then(|length| length.parse().ok())
            .ok_or_else(|| io::Error::other("the WARC record that starts here has no Content-Length"))?;
        if fields.get("warc-type").is_some_and(|kind| NO_PAGES.contains(&&*kind)) {
            batch.bytes.truncate(head.start);
            self.pass(length, None)?;
        } else {
            let fits = length <= LARGEST_RECORD as u64;
            self.pass(length, fits.then_some(&mut batch.bytes))?;
            batch.places.push(Place { line, block: fits.then_some(head.end..batch.bytes.len()), head });
        }
        // A wrong length shows here, and the page that it has cut must not be used.
        if !matches!(self.stream.fill_buf()?.first(), None | Some(b'\r' | b'\n')) {
            return Err(io::Error::other(
                "the WARC record that starts here does not end where its Content-Length says",
            ));
        }
        self.skip_blank_lines().map(|_| true)
    }
}

impl Batch for Crawled {
    fn count(&self) -> usize {
        self.places.len()
    }

    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn item(&self, index: usize) -> Item<'_> {
        let Place { line, head, block } = &self.places[index];
        let record = match block {
            Some(block) => record_of(Head(&self.bytes[head.clone()]), &self.bytes[block.clone()], self.encoding),
            None => Err(Reject::dropped("warc.too_large")),
        };
        Item::new(*line, record)
    }
}
