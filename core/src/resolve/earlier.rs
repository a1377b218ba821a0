//! The outputs that `dedup` holds this run's records against.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use serde::Deserialize;

use crate::config::{Dedup, Recipe, RecipeError};
use crate::manifest::{FileHash, Manifest, hash};
use crate::read::canonical;
use crate::select::{INDEX_FOLDER, INDEX_VERSION, SavedPart, index_parts};

pub struct Earlier {
    /// As the recipe spells it.
    pub name: String,
    folder: PathBuf,
    /// With the files of its index alone.
    manifest: Manifest,
}

/// All that decides a record's hashes.
fn method(dedup: &Dedup) -> String {
    let on = if dedup.on().is_empty() { String::new() } else { format!(" on {}", dedup.on().join(", ")) };
    match dedup {
        Dedup::Exact(_) => format!("exact{on}"),
        Dedup::Near(near) => format!("near at {}{on}", near.threshold),
    }
}

impl Earlier {
    pub fn all_of(recipe: &Recipe) -> Result<Vec<Self>, RecipeError> {
        let Some(dedup) = &recipe.dedup else { return Ok(Vec::new()) };
        let kind = if let Dedup::Exact(_) = dedup { "exact" } else { "near" };
        let open = |(index, name): (usize, &String)| {
            Self::open(recipe, dedup, name)
                .map_err(|error| recipe.error(&format!("dedup.{kind}.against[{index}]"), error))
        };
        dedup.against().iter().enumerate().map(open).collect()
    }

    fn open(recipe: &Recipe, dedup: &Dedup, name: &str) -> Result<Self> {
        let folder = recipe.resolve(name);
        let mut manifest = Manifest::load(&folder)?;
        ensure!(
            canonical(&recipe.resolve(&recipe.output.path)) != canonical(&folder),
            "{name} is this run's own output, whose records would be lost with it\n  help: write to another folder"
        );
        match manifest.dedup_index_version {
            Some(INDEX_VERSION) => {}
            Some(_) => bail!("the index of {name} is from a later version\n  help: upgrade recipe"),
            None => {
                bail!("{name} has no index\n  help: run its recipe again, with `save_index: true` under its `dedup`")
            }
        }
        let (theirs, ours) = (method(&Dedup::deserialize(&manifest.identity.recipe["dedup"])?), method(dedup));
        ensure!(theirs == ours, "the index of {name} is for dedup {theirs}, not {ours}\n  help: dedup both alike");
        manifest.files.retain(|file| file.path.starts_with(INDEX_FOLDER));
        Ok(Self { name: name.to_owned(), folder, manifest })
    }

    pub fn fingerprint(&self) -> FileHash {
        let files = &self.manifest.files;
        let (bytes, hash) =
            (files.iter().map(|file| file.bytes).sum(), hash(files.iter().map(|file| &file.hash).join("")));
        FileHash { path: self.name.clone(), bytes, hash }
    }

    pub fn parts(&self) -> Vec<SavedPart> {
        index_parts(&self.name, &self.folder, &self.manifest.files)
    }
}
