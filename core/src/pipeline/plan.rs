//! Hashes the inputs and cuts them into units. The cuts follow from the recipe and the files alone.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::folder::saved_plan;
use crate::config::{Input, PadTo, Recipe};
use crate::manifest::{FileHash, InputFingerprint};
use crate::processor::json_text;
use crate::read::{Listing, Part, Request, Source, discover};

#[derive(Clone, Serialize, Deserialize)]
pub struct Piece {
    pub input: usize,
    pub source: usize,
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
    stamps: Vec<(PathBuf, Option<(u64, SystemTime)>)>,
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

fn stamp(path: &Path) -> (PathBuf, Option<(u64, SystemTime)>) {
    (path.to_owned(), path.metadata().ok().and_then(|file| Some((file.len(), file.modified().ok()?))))
}

/// A file, its parts, and how many of its records are read if not all.
type Surveyed = (Source, FileHash, Vec<Part>, Option<u64>);

/// Reads no further than the limit, so that trying a recipe on a huge input is quick.
fn survey_head(listing: &Listing, mut wanted: u64) -> Result<Vec<Surveyed>> {
    let (mut surveyed, mut sources) = (Vec::new(), listing.sources());
    while wanted > 0
        && let Some(source) = sources.next().transpose()?
    {
        let (mut hasher, mut records, request) = (Xxh3Default::new(), 0, Request::default());
        let mut batches = source.open(&request)?;
        while records < wanted
            && let Some(batch) = batches.next().transpose()?
        {
            for item in (0..batch.count()).take((wanted - records) as usize).map(|index| batch.item(index)) {
                hasher.update(
                    format!(
                        "{} {}",
                        item.line,
                        item.value.map_or_else(|reject| reject.message, |value| json_text(&value))
                    )
                    .as_bytes(),
                );
                records += 1;
            }
        }
        wanted -= records;
        let part =
            Part { range: None, lines_before: 0, bytes: request.progress.load(std::sync::atomic::Ordering::Relaxed) };
        let hash = FileHash { path: source.name.clone(), bytes: 0, hash: format!("{:032x}", hasher.digest128()) };
        surveyed.push((source, hash, vec![part], Some(records)));
    }
    Ok(surveyed)
}

fn survey(recipe: &Recipe, listing: &Listing, input: &Input) -> Result<(InputFingerprint, Vec<Surveyed>)> {
    let whole = |source: Source| {
        Ok((source.clone(), FileHash::of(&source.path, &source.name)?, source.parts(unit_bytes(recipe))?, None))
    };
    let files = match input.limit {
        Some(limit) => survey_head(listing, limit)?,
        None => listing.sources().collect::<Result<Vec<_>>>()?.into_par_iter().map(whole).collect::<Result<_>>()?,
    };
    Ok((
        InputFingerprint { files: files.iter().map(|(_, hash, ..)| hash.clone()).collect(), commit: listing.commit() },
        files,
    ))
}

impl Plan {
    /// With `trust_saved`, the plan of an unfinished run serves if no file's size or time has changed.
    pub fn new(recipe: &Recipe, trust_saved: bool) -> Result<Self> {
        let described = serde_json::json!([recipe, recipe.origin.base]);
        let holds = |plan: &Plan| plan.recipe == described && plan.stamps.iter().all(|old| stamp(&old.0) == *old);
        if let Some(plan) = trust_saved.then(|| saved_plan(recipe)).flatten().filter(holds) {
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
        };
        let mut filled = u64::MAX;
        for (input, keys) in recipe.input.iter().enumerate() {
            let listing = list(recipe, &format!("input[{input}]"), keys)?;
            let (fingerprint, files) = survey(recipe, &listing, keys)?;
            plan.passed_over.extend(listing.passed_over);
            plan.inputs.push(fingerprint);
            for (source, _, parts, records) in files {
                for part in parts {
                    if filled >= unit_bytes(recipe) {
                        plan.units.push(Vec::new());
                        filled = 0;
                    }
                    filled += part.bytes;
                    plan.units.last_mut().expect("one was pushed").push(Piece {
                        input,
                        source: plan.sources.len(),
                        part,
                        records,
                    });
                }
                plan.stamps.push(stamp(&source.path));
                plan.sources.push(source);
            }
        }
        for (index, keys) in recipe.decontaminate.iter().flat_map(|keys| &keys.against).enumerate() {
            let (fingerprint, files) =
                survey(recipe, &list(recipe, &format!("decontaminate.against[{index}]"), keys)?, keys)?;
            plan.evaluation.push(fingerprint);
            plan.stamps.extend(files.iter().map(|(source, ..)| stamp(&source.path)));
        }
        Ok(plan)
    }

    /// Rows from a file that changed under the run would not be those that the manifest describes.
    pub fn check_unchanged(&self, unit: usize) -> Result<()> {
        let changed =
            self.units[unit].iter().map(|piece| &self.stamps[piece.source]).find(|old| stamp(&old.0) != **old);
        changed.map_or(Ok(()), |(path, _)| {
            Err(anyhow::anyhow!("{} changed during the run\n  help: run again once it is at rest", path.display()))
        })
    }
}
