//! The files that a manifest lists: whether they are sound, and copies of them.

use std::io::{self, BufReader};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use xxhash_rust::xxh3::Xxh3Default;

use super::{MANIFEST, Manifest, REPORT};
use crate::decode::read_text;
use crate::store::{self, FileHash, HashedFile, StoredFile, at_once, is_in_bucket};

impl FileHash {
    pub(crate) fn of(file: &Path, name: impl Into<String>) -> Result<Self> {
        let mut hasher = Xxh3Default::new();
        let opened = StoredFile::at(file).and_then(|file| file.open_whole());
        let read = opened.and_then(|file| io::copy(&mut BufReader::with_capacity(1 << 17, file), &mut hasher));
        let bytes = read.with_context(|| format!("cannot read {}", file.display()))?;
        Ok(Self { path: name.into(), bytes, hash: format!("{:032x}", hasher.digest128()) })
    }

    /// What is wrong with the file of this name in a folder, if anything is.
    pub(crate) fn problem_in(&self, folder: &Path) -> Option<String> {
        match Self::of(&folder.join(&self.path), &self.path) {
            Ok(found) => (found != *self).then(|| format!("{} does not match its hash", self.path)),
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::NotFound) => {
                Some(format!("{} is missing", self.path))
            }
            Err(error) => Some(format!("{error:#}")),
        }
    }

    /// Copies the file of this name from one folder to another on disk. It stays only if it has this hash.
    pub(crate) fn fetch(&self, from: &Path, to: &Path) -> Result<()> {
        let (original, copy) = (from.join(&self.path), to.join(&self.path));
        let copied = || {
            std::fs::create_dir_all(copy.parent().unwrap_or(to))?;
            HashedFile::write_whole(&copy, StoredFile::at(&original)?.open_whole()?)
        };
        let found = copied().with_context(|| format!("cannot copy {} to {}", original.display(), to.display()))?;
        if found.hash != self.hash {
            std::fs::remove_file(copy)?;
            bail!("{} does not match its hash\n  help: run its recipe again with --overwrite", original.display());
        }
        Ok(())
    }
}

impl Manifest {
    /// The page that an output has beside its manifest.
    pub fn report_in(folder: &Path) -> Result<String> {
        read_text(&folder.join(REPORT))
    }

    /// What is wrong with each file that is missing or does not match its hash.
    pub fn verify(&self, folder: &Path) -> Vec<String> {
        self.files.par_iter().filter_map(|file| file.problem_in(folder)).collect()
    }

    /// Copies the output in `from` to a folder on disk, the manifest last. A copy that was cut short goes on.
    pub fn fetch(&self, from: &Path, to: &Path) -> Result<()> {
        const UNFINISHED: &str = ".fetching.json";
        ensure!(!is_in_bucket(to), "{} is not a folder on disk", to.display());
        let text = store::read(&from.join(MANIFEST))?;
        let is_this = |text: &[u8]| serde_json::from_slice::<Self>(text).is_ok_and(|other| other.files == self.files);
        ensure!(is_this(&text), "a run has replaced {} meanwhile\n  help: fetch it again", from.display());
        let holds_this = |name| store::read(&to.join(name)).is_ok_and(|text| is_this(&text));
        if store::names(to)?.iter().any(|name| name != UNFINISHED) && !holds_this(MANIFEST) && !holds_this(UNFINISHED) {
            bail!("{} holds something else\n  help: choose a new or empty folder", to.display());
        }
        std::fs::create_dir_all(to).with_context(|| format!("cannot write in {}", to.display()))?;
        HashedFile::write_whole(&to.join(UNFINISHED), &text[..])?;
        at_once(is_in_bucket(from), &self.files, |file| match file.problem_in(to) {
            Some(_) => file.fetch(from, to),
            None => Ok(()),
        })?;
        Ok(std::fs::rename(to.join(UNFINISHED), to.join(MANIFEST))?)
    }
}
