//! A recipe and its files in one object, for workers that share nothing with its author but the output's bucket.
//!
//! The object is a line of JSON and then the files, end to end. Its name is its SHA-256, so whoever may write to the
//! bucket cannot make a worker load other code.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use ring::digest::SHA256;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::work::{SENT, WORK};
use crate::config::{Recipe, SentFile};
use crate::hub::digest;
use crate::manifest::{MANIFEST, is_inside};
use crate::registry::is_script;
use crate::resolve::Job;
use crate::store::{HashedFile, StoredFile, exists, is_in_bucket};
use crate::tokenizer::files_beside;

#[derive(Serialize, Deserialize)]
struct Contents {
    recipe: Recipe,
    base: PathBuf,
    /// By the recipe's name for each. The copies' paths are inside the parcel.
    named: BTreeMap<String, SentFile>,
    /// With their sizes.
    files: Vec<(PathBuf, u64)>,
}

pub struct Parcel {
    /// What a worker takes in place of a recipe's file.
    pub address: String,
    file: File,
}

/// A parcel on a worker. Its files go when it does.
pub struct Unpacked {
    pub recipe: Recipe,
    _folder: TempDir,
}

fn sha256(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    let hash = digest(&*file, &SHA256, "")?;
    file.rewind()?;
    Ok(hash)
}

/// The modules and packages that a script in this folder can import.
fn python_files(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_package_or_file = |path: &Path| !path.is_dir() || path.join("__init__.py").is_file();
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name().into_iter();
    let paths = entries.filter_entry(|entry| is_package_or_file(entry.path())).map_ok(|entry| entry.into_path());
    Ok(paths.filter_ok(|path| is_script(path) && path.is_file()).try_collect()?)
}

impl Parcel {
    /// None unless the output is in a bucket.
    pub fn of(job: &Job) -> Result<Option<Self>> {
        let recipe = &job.recipe;
        if !is_in_bucket(&recipe.output.path) {
            return Ok(None);
        }
        let (mut named, mut files, mut originals) = (BTreeMap::new(), Vec::new(), Vec::new());
        for (number, (name, path)) in job.files_on_disk().into_iter().enumerate() {
            let (path, place) = (absolute(path)?, PathBuf::from(number.to_string()));
            let folder = if path.is_dir() { &path } else { path.parent().unwrap_or(&path) };
            let mut members = Vec::from_iter(path.is_file().then(|| path.clone()));
            if is_script(&path) {
                members.extend(python_files(folder)?);
            } else if recipe.tokenizer.as_ref().is_some_and(|keys| keys.path == name) {
                members.extend(files_beside(folder));
            }
            for member in members.into_iter().unique() {
                files.push((place.join(member.strip_prefix(folder)?), member.metadata()?.len()));
                originals.push(member);
            }
            named.insert(name, SentFile { copy: place.join(path.strip_prefix(folder)?), home: folder.canonicalize()? });
        }
        let base = std::env::current_dir()?.join(&recipe.origin.base);
        let mut file = tempfile::tempfile()?;
        writeln!(file, "{}", serde_json::to_string(&Contents { recipe: recipe.clone(), base, named, files })?)?;
        for original in originals {
            io::copy(&mut File::open(original)?, &mut file)?;
        }
        let address = format!("{}/{WORK}/{SENT}/{}", recipe.output.path.trim_end_matches('/'), sha256(&mut file)?);
        Ok(Some(Self { address, file }))
    }

    pub fn send(self) -> Result<()> {
        let sent = HashedFile::write_whole(Path::new(&self.address), self.file);
        sent.map(drop).with_context(|| format!("cannot write {}", self.address))
    }

    /// The output of the parcel at a path, if it is a parcel's.
    pub fn output_of(address: &Path) -> Option<&Path> {
        let folder =
            address.parent().filter(|folder| is_in_bucket(address) && folder.ends_with(Path::new(WORK).join(SENT)))?;
        folder.ancestors().nth(2)
    }

    /// None if its run is over: only a worker of that run removes it, and a late one has nothing to do.
    pub fn fetch(address: &Path) -> Result<Option<Unpacked>> {
        let output = Self::output_of(address).context("it is no address of a parcel")?;
        let mut file = tempfile::tempfile()?;
        match StoredFile::at(address).and_then(|sent| io::copy(&mut sent.open_whole()?, &mut file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && exists(&output.join(MANIFEST))? => {
                return Ok(None);
            }
            outcome => outcome.with_context(|| format!("cannot read {}", address.display()))?,
        };
        ensure!(
            address.ends_with(sha256(&mut file)?),
            "{} was changed\n  help: submit the recipe again",
            address.display()
        );

        let (mut reader, mut line, folder) = (BufReader::new(file), String::new(), tempfile::tempdir()?);
        reader.read_line(&mut line)?;
        let contents =
            serde_json::from_str(&line).context("the workers have another version of recipe than its sender")?;
        let Contents { mut recipe, base, mut named, files } = contents;
        for (name, bytes) in files {
            ensure!(is_inside(&name), "{} names a file outside itself", address.display());
            let path = folder.path().join(name);
            fs::create_dir_all(path.with_file_name(""))?;
            io::copy(&mut reader.by_ref().take(bytes), &mut File::create(path)?)?;
        }
        for sent in named.values_mut() {
            sent.copy = folder.path().join(&sent.copy);
        }
        (recipe.origin.base, recipe.origin.sent) = (base, named);
        recipe.origin.parcel = address.file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(Some(Unpacked { recipe, _folder: folder }))
    }
}
