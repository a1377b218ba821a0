//! Cuts the inputs into units, without reading them. The cuts follow from the recipe and the files alone.

use std::sync::Mutex;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3Default;

use super::stamp::Stamp;
use crate::config::{Input, Recipe};
use crate::manifest::{FileHash, InputFingerprint, RESULTS_VERSION, hash};
use crate::processor::json_text;
use crate::read::{Cut, Digest, FileNumber, Listing, Part, Request, Source, batches};
use crate::resolve::list;
use crate::store::{at_once, unique_name};
use crate::threads::locked;
use crate::write::Clash;

const SMALLEST_UNIT: u64 = 4 << 20;
/// One thread at a time unpacks a unit, so packed files are spread over this many.
const UNITS_OF_PACKED_FILES: u64 = 64;

pub fn unit_bytes(recipe: &Recipe) -> u64 {
    recipe.unit_size.map_or(recipe.output.shard_size.0.clamp(SMALLEST_UNIT, 256 << 20), |size| size.0)
}

/// The first records of a file, where its input has a `limit`.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub records: u64,
    hash: String,
    /// Read from disk to reach them.
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct PlannedFile {
    pub source: Source,
    pub number: FileNumber,
    pub stamp: Stamp,
    pub head: Option<Head>,
    pub parts: Vec<Part>,
    /// The lines of each part, once something has needed them.
    lines: Vec<Mutex<Option<u64>>>,
    bytes: u64,
}

impl PlannedFile {
    fn new(source: Source, number: FileNumber, head: Option<Head>) -> Result<Self> {
        let stamp = Stamp::of(source.file());
        let bytes = source.file().bytes().with_context(|| format!("cannot read {}", source.path.display()))?;
        Ok(Self {
            source,
            number,
            stamp,
            head,
            parts: vec![Part { bytes: 0..bytes, cut: Cut::Whole }],
            lines: Vec::new(),
            bytes,
        })
    }

    fn cut(&self, size: u64) -> Result<Vec<Part>> {
        if self.head.is_none() { self.source.parts(self.bytes, size) } else { Ok(self.parts.clone()) }
    }

    /// What a task reads of a part.
    pub fn bytes_of(&self, part: usize) -> u64 {
        self.head.as_ref().map_or(self.parts[part].size(), |head| head.bytes)
    }

    pub fn know_lines(&self, part: usize, lines: u64) {
        if let Some(known) = self.lines.get(part) {
            *locked(known) = Some(lines);
        }
    }

    pub fn lines_in(&self, part: usize) -> Result<u64> {
        let mut known = locked(&self.lines[part]);
        match *known {
            Some(lines) => Ok(lines),
            None => Ok(*known.insert(self.source.lines_in(&self.parts[part])?)),
        }
    }

    pub fn known_lines_before(&self, part: usize) -> Option<u64> {
        // A part that is being counted is locked.
        self.lines[..part].iter().map(|lines| *lines.try_lock().ok()?).sum()
    }

    /// This reads the earlier parts, which only a random choice or an error is worth.
    pub fn lines_before(&self, part: usize) -> Result<u64> {
        // Threads that ask at once start at different parts, and so share the work.
        let first = rayon::current_thread_index().unwrap_or(0) * part / rayon::current_num_threads();
        (first..part).chain(0..first).map(|earlier| self.lines_in(earlier)).sum()
    }

    /// `hash` is that of all its bytes.
    fn fingerprint(&self, hash: impl FnOnce() -> Result<String>) -> Result<FileHash> {
        let path = self.source.name.clone();
        Ok(match &self.head {
            Some(head) => FileHash { path, bytes: 0, hash: head.hash.clone() },
            None if self.bytes == 0 => FileHash { path, bytes: 0, hash: Digest::of_file(&[]) },
            None => FileHash { path, bytes: self.bytes, hash: hash()? },
        })
    }

    pub fn read_hash(&self) -> Result<String> {
        Ok(Digest::of_file(&[Digest::of_stored(&self.source.file(), 0..self.bytes)?]))
    }
}

/// A part of a file, by their numbers in the plan.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Piece {
    pub file: usize,
    pub part: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub files: Vec<PlannedFile>,
    /// One task each: a part of a file that is cut, or any number of whole files.
    pub units: Vec<Vec<Piece>>,
    pub evaluation: Vec<InputFingerprint>,
    /// Files in the inputs' folders that are neither data nor known sidecars.
    pub passed_over: Vec<String>,
    /// For each input, its commit on the hub.
    commits: Vec<Option<String>>,
    /// These three, and the files' stamps, tell a worker that a saved plan still holds.
    recipe: Value,
    evaluation_stamps: Vec<Stamp>,
    listed: String,
}

/// The names of the files that a recipe reads, and the versions of objects. On the hub, a plan stays with its commit.
#[derive(Default)]
struct Names(Xxh3Default);

impl Names {
    fn of(recipe: &Recipe) -> Result<Self> {
        let against = recipe.decontaminate.iter().flat_map(|keys| &keys.against);
        let mut names = Self::default();
        for (key, inputs) in [("input", Vec::from_iter(&recipe.input)), ("decontaminate.against", against.collect())] {
            for (index, input) in inputs.into_iter().enumerate().filter(|(_, input)| !input.path.starts_with("hf://")) {
                names.add(&list(recipe, &format!("{key}[{index}]"), input)?)?;
            }
        }
        Ok(names)
    }

    fn add(&mut self, listing: &Listing) -> Result<()> {
        if listing.commit().is_none() {
            for source in listing.sources() {
                let Source { path, version, .. } = source?;
                self.0.update(path.as_os_str().as_encoded_bytes());
                self.0.update(&serde_json::to_vec(&version)?);
            }
        }
        Ok(())
    }

    fn hash(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

/// Reads no further than a limit, so that trying a recipe on a huge input is quick.
fn read_head(source: &Source, limit: u64) -> Result<Head> {
    let (mut hasher, mut records, request) = (Xxh3Default::new(), 0, Request::default());
    for batch in batches(source, &request, limit) {
        let batch = batch?;
        let hash_of = |index| {
            let item = batch.item(index);
            let content = item.value.map_or_else(|reject| reject.message, |value| json_text(&value));
            xxhash_rust::xxh3::xxh3_128_with_seed(content.as_bytes(), item.line)
        };
        let hashes: Vec<u128> = (0..batch.len()).into_par_iter().map(hash_of).collect();
        hasher.update(bytemuck::cast_slice(&hashes));
        records += batch.len() as u64;
    }
    Ok(Head { records, hash: format!("{:032x}", hasher.digest128()), bytes: request.progress.load(Ordering::Relaxed) })
}

fn files_of(listing: &Listing, input: usize, keys: &Input) -> Result<Vec<PlannedFile>> {
    let (mut files, mut sources, mut wanted) = (Vec::new(), listing.sources(), keys.limit);
    while wanted != Some(0)
        && let Some(source) = sources.next().transpose()?
    {
        let head = wanted.map(|limit| read_head(&source, limit)).transpose()?;
        if let (Some(wanted), Some(head)) = (&mut wanted, &head) {
            *wanted -= head.records;
        }
        files.push(PlannedFile::new(source, FileNumber { input, in_input: files.len() }, head)?);
    }
    Ok(files)
}

impl Plan {
    /// The `saved` plan of an unfinished run serves if no file has come, gone, or changed its size or time.
    pub fn new(recipe: &Recipe, saved: Option<Self>) -> Result<Self> {
        let described = json!([recipe, recipe.origin.base.to_string_lossy(), RESULTS_VERSION]);
        if let Some(plan) = saved
            && plan.recipe == described
            && plan.files.iter().map(|file| &file.stamp).chain(&plan.evaluation_stamps).all(Stamp::holds)
            && plan.listed == Names::of(recipe)?.hash()
        {
            return Ok(plan);
        }
        let (mut plan, mut names) = (Self { recipe: described, ..Self::default() }, Names::default());
        for (input, keys) in recipe.input.iter().enumerate() {
            let listing = list(recipe, &format!("input[{input}]"), keys)?;
            names.add(&listing)?;
            plan.files.extend(files_of(&listing, input, keys)?);
            plan.commits.push(listing.commit());
            plan.passed_over.extend(listing.passed_over);
        }
        plan.cut_into_units(unit_bytes(recipe))?;
        for (index, keys) in recipe.decontaminate.iter().flat_map(|keys| &keys.against).enumerate() {
            let listing = list(recipe, &format!("decontaminate.against[{index}]"), keys)?;
            names.add(&listing)?;
            let files = files_of(&listing, index, keys)?;
            let hashes = files.par_iter().map(|file| file.fingerprint(|| file.read_hash())).collect::<Result<_>>()?;
            plan.evaluation.push(InputFingerprint { files: hashes, commit: listing.commit() });
            plan.evaluation_stamps.extend(files.into_iter().map(|file| file.stamp));
        }
        plan.listed = names.hash();
        Ok(plan)
    }

    fn cut_into_units(&mut self, unit_bytes: u64) -> Result<()> {
        // Data from a notebook too, so that little is lost when a run with slow steps is interrupted.
        let is_spread = |file: &PlannedFile| file.source.is_packed() || file.source.is_stand_in();
        let spread: u64 = self.files.iter().filter(|file| is_spread(file)).map(|file| file.bytes_of(0)).sum();
        let spread_unit_bytes = (spread / UNITS_OF_PACKED_FILES).max(SMALLEST_UNIT).min(unit_bytes);
        let size_for = |file: &PlannedFile| if is_spread(file) { spread_unit_bytes } else { unit_bytes };
        let waits = self.files.iter().any(|file| file.source.version.is_some());
        let cuts = at_once(waits, &self.files, |file| file.cut(size_for(file)))?;
        for (file, parts) in self.files.iter_mut().zip(cuts) {
            file.lines = parts.iter().map(|_| Mutex::default()).collect();
            file.parts = parts;
        }

        // The share of the last unit that is taken.
        let mut filled = 1.0;
        for (number, file) in self.files.iter().enumerate() {
            for part in 0..file.parts.len() {
                let is_cut = file.parts.len() > 1;
                if filled >= 1.0 || is_cut {
                    self.units.push(Vec::new());
                    filled = 0.0;
                }
                filled += if is_cut { 1.0 } else { file.bytes_of(part) as f64 / size_for(file).max(1) as f64 };
                self.units.last_mut().expect("one was pushed").push(Piece { file: number, part });
            }
        }
        Ok(())
    }

    /// Puts its file and line before an error that knows its record only by the plan's numbers.
    pub fn locate(&self, error: anyhow::Error) -> anyhow::Error {
        let Some(Clash { place, .. }) = error.downcast_ref() else { return error };
        let (file, line) = (&self.files[place.file], place.line);
        match file.lines_before(place.part) {
            Ok(before) => error.context(format!("{}:{}", file.source.shown(), before + line)),
            Err(_) => error,
        }
    }

    /// The same only while no input has changed.
    pub fn hash_of_stamps(&self) -> String {
        let stamps: Vec<&Stamp> = self.files.iter().map(|file| &file.stamp).collect();
        if stamps.iter().all(|stamp| stamp.is_telling()) { hash(json!(stamps).to_string()) } else { unique_name() }
    }

    pub fn bytes_of(&self, unit: usize) -> u64 {
        self.units[unit].iter().map(|piece| self.files[piece.file].bytes_of(piece.part)).sum()
    }

    pub fn sources_of(&self, input: usize) -> impl Iterator<Item = Source> {
        self.files.iter().filter(move |file| file.number.input == input).map(|file| file.source.clone())
    }

    /// `hash` gives that of the file with a number.
    pub fn fingerprints(&self, hash: impl Fn(usize) -> Result<String> + Sync) -> Result<Vec<InputFingerprint>> {
        let hashes = self.files.par_iter().enumerate().map(|(number, file)| file.fingerprint(|| hash(number)));
        let mut inputs: Vec<_> =
            self.commits.iter().map(|commit| InputFingerprint { files: Vec::new(), commit: commit.clone() }).collect();
        for (file, hash) in self.files.iter().zip(hashes.collect::<Result<Vec<_>>>()?) {
            inputs[file.number.input].files.push(hash);
        }
        Ok(inputs)
    }
}
