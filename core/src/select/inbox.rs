//! The letters that all senders have put in one bin, merged into their order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, BufRead, BufReader, Cursor, Read, Write};
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;

use super::letters::{Letter, Posted};
use crate::store::{Mirror, Pace, StoredFile, at_once, is_in_bucket, scratch_file};

const PIECE_BYTES: u64 = 8 << 20;

/// What one inbox or outbox may hold in memory.
pub fn held_bytes() -> usize {
    ((32 << 20) / rayon::current_num_threads()).max(4 << 20)
}

/// Some bytes of a file. As a reader it holds no file open, since there may be a thousand.
#[derive(Clone)]
pub struct Bin {
    pub file: StoredFile,
    pub range: Range<u64>,
}

impl Bin {
    /// None if it is empty.
    pub fn of(work: &Path, post: &Posted, name: &str, bin: usize) -> Option<Self> {
        let starts = post.bins.get(name)?;
        let file = StoredFile::of_work(work.join(&post.folder).join(name), *starts.last()?);
        Some(Self { file, range: *starts.get(bin)?..*starts.get(bin + 1)? }).filter(|bin| bin.bytes() > 0)
    }

    fn bytes(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl Read for Bin {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.range.is_empty() {
            return Ok(0);
        }
        let count = self.file.open(self.range.clone(), Pace::Full)?.read(buffer)?;
        self.range.start += count as u64;
        Ok(count)
    }
}

/// Sorted letters, and their size in bytes.
pub type Run = (Box<dyn Read + Send>, u64);

/// Downloads all of the bins, in large requests and many at once. A merge would ask for a little of each at a time.
fn fetched(work: &Path, bins: &[Bin]) -> io::Result<Vec<Run>> {
    let fetch = |bins: &[Bin]| at_once(true, bins, |bin| bin.file.read(bin.range.clone()));
    if bins.iter().map(Bin::bytes).sum::<u64>() <= held_bytes() as u64 {
        return Ok(fetch(bins)?
            .into_iter()
            .zip(bins)
            .map(|(bytes, bin)| (Box::new(Cursor::new(bytes)) as _, bin.bytes()))
            .collect());
    }
    let (mut file, mut wave) = (scratch_file(work)?, Vec::new());
    let mut save = |wave: Vec<Bin>| fetch(&wave)?.iter().try_for_each(|bytes| file.write_all(bytes));
    for bin in bins {
        for start in bin.range.clone().step_by(PIECE_BYTES as usize) {
            wave.push(Bin { file: bin.file.clone(), range: start..bin.range.end.min(start + PIECE_BYTES) });
            if wave.iter().map(Bin::bytes).sum::<u64>() >= 3 * PIECE_BYTES {
                save(std::mem::take(&mut wave))?;
            }
        }
    }
    save(wave)?;
    let (file, mut runs, mut start) = (Mirror::of_file(file)?, Vec::new(), 0);
    for bin in bins {
        runs.push((Box::new(file.at(start).take(bin.bytes())) as _, bin.bytes()));
        start += bin.bytes();
    }
    Ok(runs)
}

/// None at the end.
pub fn next_item<T: Pod>(source: &mut impl BufRead) -> io::Result<Option<T>> {
    if source.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let mut item = T::zeroed();
    source.read_exact(bytemuck::bytes_of_mut(&mut item))?;
    Ok(Some(item))
}

/// Puts the next `count` bytes in place of what `into` held. A damaged count takes no more memory than the file has bytes.
pub fn next_bytes(source: &mut impl Read, count: u64, into: &mut Vec<u8>) -> io::Result<()> {
    into.clear();
    if count > 0 && source.take(count).read_to_end(into)? as u64 != count {
        return Err(io::Error::other("a work file is damaged"));
    }
    Ok(())
}

pub struct Inbox<L> {
    runs: Vec<BufReader<Box<dyn Read + Send>>>,
    /// The next letter of each run that has one.
    heads: BinaryHeap<Reverse<(L, usize)>>,
    body: Vec<u8>,
}

impl<L: Letter> Inbox<L> {
    pub fn open(work: &Path, posts: &[Posted], bin: usize) -> io::Result<Self> {
        let bins: Vec<Bin> = posts.iter().filter_map(|post| Bin::of(work, post, L::FILE, bin)).collect();
        Self::of_runs(match &bins[..] {
            [only] => vec![(only.file.open(only.range.clone(), Pace::Full)?, only.bytes())],
            _ if is_in_bucket(work) => fetched(work, &bins)?,
            _ => bins.iter().map(|bin| (Box::new(bin.clone()) as _, bin.bytes())).collect(),
        })
    }

    pub fn of_runs(runs: Vec<Run>) -> io::Result<Self> {
        let buffer_bytes = (held_bytes() / runs.len().max(1)).clamp(16 << 10, 128 << 10) as u64;
        let mut inbox = Self { runs: Vec::new(), heads: BinaryHeap::new(), body: Vec::new() };
        for (number, (run, bytes)) in runs.into_iter().enumerate() {
            let mut run = BufReader::with_capacity(buffer_bytes.min(bytes) as usize, run);
            inbox.heads.extend(next_item(&mut run)?.map(|letter| Reverse((letter, number))));
            inbox.runs.push(run);
        }
        Ok(inbox)
    }

    pub fn peek(&self) -> Option<&L> {
        self.heads.peek().map(|Reverse((letter, _))| letter)
    }

    /// Takes the next letter, if it is `wanted`.
    pub fn next_if(&mut self, wanted: impl FnOnce(&L) -> bool) -> io::Result<Option<L>> {
        let Some(mut head) = self.heads.peek_mut().filter(|head| wanted(&head.0.0)) else { return Ok(None) };
        let Reverse((letter, number)) = *head;
        let run = &mut self.runs[number];
        next_bytes(run, letter.body_bytes() as u64, &mut self.body)?;
        match next_item(run)? {
            Some(next) => head.0.0 = next,
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(letter))
    }

    pub fn next_letter(&mut self) -> io::Result<Option<L>> {
        self.next_if(|_| true)
    }

    /// Of the letter that was taken last.
    pub fn body(&self) -> &[u8] {
        &self.body
    }
}
