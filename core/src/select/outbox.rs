//! Writes letters, in the order of their bins.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use super::inbox::{Inbox, held_bytes};
use super::letters::{Letter, Posted};
use crate::manifest::FileHash;
use crate::store::{HashedFile, Mirror, scratch_file};

/// Where a task writes.
pub struct Desk {
    pub folder: PathBuf,
    pub files: Vec<FileHash>,
    pub posted: Posted,
}

impl Desk {
    /// `name` is the folder's in the run's work, once the task is finished.
    pub fn new(folder: &Path, name: String) -> Self {
        Self { folder: folder.to_owned(), files: Vec::new(), posted: Posted { folder: name, bins: BTreeMap::new() } }
    }
}

/// For letters that come in order, bin after bin.
pub struct PostWriter {
    file: BufWriter<HashedFile>,
    starts: Vec<u64>,
    bytes: u64,
}

impl PostWriter {
    pub fn create(desk: &Desk, name: &str) -> io::Result<Self> {
        let file = BufWriter::with_capacity(1 << 16, HashedFile::create(&desk.folder.join(name))?);
        Ok(Self { file, starts: Vec::new(), bytes: 0 })
    }

    /// So far.
    pub fn size(&self) -> u64 {
        self.bytes
    }

    pub fn put_bytes(&mut self, bin: usize, bytes: &[u8]) -> io::Result<()> {
        self.starts.resize(bin + 1, self.bytes);
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes)
    }

    pub fn put(&mut self, bin: usize, letter: &impl Letter, body: &[u8]) -> io::Result<()> {
        self.put_bytes(bin, bytemuck::bytes_of(letter))?;
        self.put_bytes(bin, body)
    }

    pub fn finish(mut self, desk: &mut Desk) -> io::Result<()> {
        let file = self.file.into_inner()?.finish()?;
        self.starts.push(self.bytes);
        desk.posted.bins.insert(file.path.clone(), self.starts);
        desk.files.push(file);
        Ok(())
    }
}

struct Held<L> {
    bin: u32,
    body_start: u32,
    letter: L,
}

/// Letters that did not fit in memory, in sorted runs.
struct Spilled {
    file: BufWriter<File>,
    bytes: u64,
    /// For each bin, its part of each run.
    runs: BTreeMap<u32, Vec<std::ops::Range<u64>>>,
}

/// For letters that come in any order.
pub struct Outbox<L> {
    folder: PathBuf,
    held: Vec<Held<L>>,
    bodies: Vec<u8>,
    most_held_bytes: usize,
    spilled: Option<Spilled>,
}

impl<L: Letter> Outbox<L> {
    pub fn new(desk: &Desk) -> Self {
        let folder = desk.folder.clone();
        Self { folder, held: Vec::new(), bodies: Vec::new(), most_held_bytes: held_bytes(), spilled: None }
    }

    pub fn put(&mut self, bin: usize, letter: L, body: &[u8]) -> io::Result<()> {
        if size_of_val(&self.held[..]) + self.bodies.len() + body.len() > self.most_held_bytes {
            self.spill()?;
        }
        self.held.push(Held { bin: bin as u32, body_start: self.bodies.len() as u32, letter });
        self.bodies.extend_from_slice(body);
        Ok(())
    }

    fn drain_sorted(&mut self, mut take: impl FnMut(u32, &L, &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.held.sort_unstable_by(|a, b| (a.bin, &a.letter).cmp(&(b.bin, &b.letter)));
        for Held { bin, body_start, letter } in self.held.drain(..) {
            take(bin, &letter, &self.bodies[body_start as usize..][..letter.body_bytes()])?;
        }
        self.bodies.clear();
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let mut spilled = match self.spilled.take() {
            Some(spilled) => spilled,
            None => {
                let file = BufWriter::with_capacity(1 << 18, scratch_file(&self.folder)?);
                Spilled { file, bytes: 0, runs: BTreeMap::new() }
            }
        };
        let mut ranges: Vec<(u32, std::ops::Range<u64>)> = Vec::new();
        self.drain_sorted(|bin, letter, body| {
            let start = spilled.bytes;
            spilled.bytes += (size_of::<L>() + body.len()) as u64;
            match ranges.last_mut() {
                Some((last, range)) if *last == bin => range.end = spilled.bytes,
                _ => ranges.push((bin, start..spilled.bytes)),
            }
            spilled.file.write_all(bytemuck::bytes_of(letter))?;
            spilled.file.write_all(body)
        })?;
        for (bin, range) in ranges {
            spilled.runs.entry(bin).or_default().push(range);
        }
        self.spilled = Some(spilled);
        Ok(())
    }

    pub fn finish(mut self, desk: &mut Desk) -> io::Result<()> {
        if self.held.is_empty() && self.spilled.is_none() {
            return Ok(());
        }
        let mut file = PostWriter::create(desk, L::FILE)?;
        if self.spilled.is_some() {
            self.spill()?;
        }
        self.drain_sorted(|bin, letter, body| file.put(bin as usize, letter, body))?;
        drop((self.held, self.bodies));
        if let Some(Spilled { file: runs_file, runs, .. }) = self.spilled {
            let runs_file = Mirror::of_file(runs_file.into_inner()?)?;
            for (bin, runs) in runs {
                let open = |run: &std::ops::Range<u64>| {
                    let bytes = run.end - run.start;
                    (Box::new(runs_file.at(run.start).take(bytes)) as _, bytes)
                };
                let mut merged = Inbox::<L>::of_runs(runs.iter().map(open).collect())?;
                while let Some(letter) = merged.next_letter()? {
                    file.put(bin as usize, &letter, merged.body())?;
                }
            }
        }
        file.finish(desk)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::random;
    use crate::select::letters::bin_of;
    use crate::store::bucket_for_test;

    impl Letter for u64 {
        const FILE: &str = "numbers";

        fn body_bytes(&self) -> usize {
            *self as usize % 50
        }
    }

    fn body_of(number: u64) -> Vec<u8> {
        vec![(number >> 8) as u8; number.body_bytes()]
    }

    #[test]
    fn every_letter_reaches_its_bin_in_order_with_its_body() {
        let disk = tempfile::tempdir().unwrap();
        for (work, count) in [(disk.path().to_owned(), 20_000), (bucket_for_test(), 20_000), (bucket_for_test(), 2)] {
            let mut numbers: Vec<u64> = (0..count).map(|index| random(count, index % 5_000)).collect();
            let mut posts = Vec::new();
            for (sender, some) in numbers.chunks(7_000).enumerate() {
                std::fs::create_dir_all(disk.path().join(sender.to_string())).unwrap();
                let mut desk = Desk::new(&work.join(sender.to_string()), sender.to_string());
                // The first spills, and the last does not.
                let mut outbox = Outbox { most_held_bytes: 3_000 << (5 * sender), ..Outbox::new(&desk) };
                for number in some {
                    outbox.put(bin_of(*number, 5), *number, &body_of(*number)).unwrap();
                }
                outbox.finish(&mut desk).unwrap();
                posts.push(desk.posted);
            }
            let mut received = Vec::new();
            for bin in 0..5 {
                let mut inbox = Inbox::<u64>::open(&work, &posts, bin).unwrap();
                while let Some(number) = inbox.next_letter().unwrap() {
                    assert_eq!((bin_of(number, 5), inbox.body()), (bin, &body_of(number)[..]));
                    received.push(number);
                }
            }
            numbers.sort();
            assert!(received == numbers);
        }
    }
}
