//! Hashes the inputs and cuts them into units. The cuts follow from the recipe and the files alone.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::folder::saved_plan;
use super::records::batches;
use crate::config::{Input, PadTo, Recipe};
use crate::manifest::{FileHash, InputFingerprint, RESULTS_VERSION};
use crate::processor::json_text;
use crate::read::{Listing, Part, Request, Source, discover};

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub input: usize,
    /// Its file's number in the plan, and among those of its input.
    pub source: usize,
    pub file: usize,
    pub part: Part,
    /// Stop after this many records.
    pub records: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub sources: Vec<Source>,
    /// One task each.
    pub units: Vec<Vec<Piece>>,
    pub inputs: Vec<InputFingerprint>,
    pub evaluation: Vec<InputFingerprint>,
    /// Files in the inputs' folders that are neither data nor known sidecars.
    pub passed_over: Vec<String>,
    /// What tells a worker, without hashing every file again, that this plan still holds.
    recipe: Value,
    stamps: Vec<Stamp>,
    listed: String,
}

/// A file's size and time, which change when it does.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stamp {
    #[serde(with = "crate::read::any_path")]
    path: PathBuf,
    bytes: Option<u64>,
    modified: Option<SystemTime>,
    /// When anything about it last changed. Unlike `modified`, no tool sets this back.
    touched: Option<(i64, i64)>,
}

#[cfg(unix)]
fn touched(file: &std::fs::Metadata) -> Option<(i64, i64)> {
    use std::os::unix::fs::MetadataExt;
    Some((file.ctime(), file.ctime_nsec()))
}

#[cfg(not(unix))]
fn touched(_: &std::fs::Metadata) -> Option<(i64, i64)> {
    None
}

impl Stamp {
    fn of(path: &Path) -> Self {
        let file = path.metadata().ok();
        Self {
            path: path.to_owned(),
            bytes: file.as_ref().map(|file| file.len()),
            touched: file.as_ref().and_then(touched),
            modified: file.and_then(|file| file.modified().ok()),
        }
    }

    fn holds(&self) -> bool {
        Self::of(&self.path) == *self
    }
}

/// Batches padded together and files with a set number of rows must run on across units, so there is only one.
pub fn unit_bytes(recipe: &Recipe) -> u64 {
    let runs_on = recipe.output.shard_rows.is_some() || recipe.pad.is_some_and(|pad| pad.to == PadTo::Longest);
    if runs_on {
        u64::MAX
    } else {
        recipe.unit_size.map_or(recipe.output.shard_size.0.clamp(4 << 20, 256 << 20), |size| size.0)
    }
}

pub fn list(recipe: &Recipe, key: &str, input: &Input) -> Result<Listing> {
    let listing = discover(input, &recipe.origin.base, Some(&recipe.resolve(&recipe.output.path)));
    listing.map_err(|error| {
        if input.path.starts_with("hf://") { error } else { recipe.error(&format!("{key}.path"), error).into() }
    })
}

/// The names of the local files that a recipe reads. On the hub, a plan stays with its commit.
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
                self.0.update(source?.path.as_os_str().as_encoded_bytes());
            }
        }
        Ok(())
    }

    fn hash(&self) -> String {
        format!("{:032x}", self.0.digest128())
    }
}

struct Surveyed {
    source: Source,
    hash: FileHash,
    parts: Vec<Part>,
    /// How many of its records are read, if not all.
    records: Option<u64>,
}

/// Reads no further than the limit, so that trying a recipe on a huge input is quick.
fn survey_head(listing: &Listing, mut wanted: u64) -> Result<Vec<Surveyed>> {
    let (mut surveyed, mut sources) = (Vec::new(), listing.sources());
    while wanted > 0
        && let Some(source) = sources.next().transpose()?
    {
        let (mut hasher, mut records, request) = (Xxh3Default::new(), 0, Request::default());
        for batch in batches(&source, &request, wanted) {
            for item in batch?.items() {
                let content = item.value.map_or_else(|reject| reject.message, |value| json_text(&value));
                hasher.update(format!("{} {content}", item.line).as_bytes());
                records += 1;
            }
        }
        wanted -= records;
        let part =
            Part { range: None, lines_before: 0, bytes: request.progress.load(std::sync::atomic::Ordering::Relaxed) };
        let hash = FileHash { path: source.name.clone(), bytes: 0, hash: format!("{:032x}", hasher.digest128()) };
        surveyed.push(Surveyed { source, hash, parts: vec![part], records: Some(records) });
    }
    Ok(surveyed)
}

fn survey(recipe: &Recipe, listing: &Listing, input: &Input) -> Result<(InputFingerprint, Vec<Surveyed>)> {
    let whole = |source: Source| {
        let (hash, parts) = (FileHash::of(&source.path, &source.name)?, source.parts(unit_bytes(recipe))?);
        Ok(Surveyed { source, hash, parts, records: None })
    };
    let files = match input.limit {
        Some(limit) => survey_head(listing, limit)?,
        None => listing.sources().collect::<Result<Vec<_>>>()?.into_par_iter().map(whole).collect::<Result<_>>()?,
    };
    Ok((
        InputFingerprint { files: files.iter().map(|file| file.hash.clone()).collect(), commit: listing.commit() },
        files,
    ))
}

impl Plan {
    /// With `trust_saved`, the plan of an unfinished run serves if no file has come, gone, or changed its size or time.
    pub fn new(recipe: &Recipe, trust_saved: bool) -> Result<Self> {
        let described = serde_json::json!([recipe, recipe.origin.base.to_string_lossy(), RESULTS_VERSION]);
        let holds = |plan: &Plan| plan.recipe == described && plan.stamps.iter().all(Stamp::holds);
        if let Some(plan) = trust_saved.then(|| saved_plan(recipe)).flatten().filter(holds)
            && plan.listed == Names::of(recipe)?.hash()
        {
            return Ok(plan);
        }
        let mut plan = Self {
            sources: Vec::new(),
            units: Vec::new(),
            inputs: Vec::new(),
            evaluation: Vec::new(),
            passed_over: Vec::new(),
            recipe: described,
            stamps: Vec::new(),
            listed: String::new(),
        };
        let (mut filled, mut names) = (u64::MAX, Names::default());
        for (input, keys) in recipe.input.iter().enumerate() {
            let listing = list(recipe, &format!("input[{input}]"), keys)?;
            names.add(&listing)?;
            let (fingerprint, files) = survey(recipe, &listing, keys)?;
            plan.passed_over.extend(listing.passed_over);
            plan.inputs.push(fingerprint);
            for (file, Surveyed { source, parts, records, .. }) in files.into_iter().enumerate() {
                for part in parts {
                    if filled >= unit_bytes(recipe) {
                        plan.units.push(Vec::new());
                        filled = 0;
                    }
                    filled += part.bytes;
                    plan.units.last_mut().expect("one was pushed").push(Piece {
                        input,
                        source: plan.sources.len(),
                        file,
                        part,
                        records,
                    });
                }
                plan.stamps.push(Stamp::of(&source.path));
                plan.sources.push(source);
            }
        }
        for (index, keys) in recipe.decontaminate.iter().flat_map(|keys| &keys.against).enumerate() {
            let listing = list(recipe, &format!("decontaminate.against[{index}]"), keys)?;
            names.add(&listing)?;
            let (fingerprint, files) = survey(recipe, &listing, keys)?;
            plan.evaluation.push(fingerprint);
            plan.stamps.extend(files.iter().map(|file| Stamp::of(&file.source.path)));
        }
        plan.listed = names.hash();
        Ok(plan)
    }

    pub fn sources_of(&self, input: usize) -> impl Iterator<Item = Source> {
        let before: usize = self.inputs[..input].iter().map(|input| input.files.len()).sum();
        self.sources.iter().skip(before).take(self.inputs[input].files.len()).cloned()
    }

    /// Rows from a file that changed under the run would not be those that the manifest describes.
    pub fn check_unchanged(&self, unit: usize) -> Result<()> {
        for stamp in self.units[unit].iter().map(|piece| &self.stamps[piece.source]) {
            // A new link or owner is no reason to end a run.
            anyhow::ensure!(
                Stamp { touched: stamp.touched, ..Stamp::of(&stamp.path) } == *stamp,
                "{} changed during the run\n  help: run again once it is at rest",
                stamp.path.display()
            );
        }
        Ok(())
    }
}
