//! Puts a new output in the place of an old one, so that one of the two stays whole whatever fails.
//!
//! ```text
//! 1. make sure that every new file is one rename from its place     the old output is untouched
//! 2. write the journal
//! 3. rename each old file aside, then each new one into its place   a failure or a crash is undone
//! 4. rename the new manifest into place                             from here on, the new output counts
//! 5. remove the old files
//! ```

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use crate::manifest::{MANIFEST, is_inside};
use crate::store::{load, remove_if_there, store, sync};

pub const JOURNAL: &str = "journal.json";

/// Paths are inside the output folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub from: PathBuf,
    pub to: PathBuf,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The old manifest is the first.
    aside: Vec<Move>,
    /// The new manifest is the last.
    into_place: Vec<Move>,
}

/// A name beside `path` that loaders pass over.
fn hidden(path: &Path, ending: &str) -> PathBuf {
    path.with_file_name(format!(".{}.{ending}", path.file_name().unwrap_or_default().to_string_lossy()))
}

pub fn in_the_way(file: &Path) -> anyhow::Error {
    anyhow!("{} is in the way, and no run of ours wrote it\n  help: move it, and run again", file.display())
}

pub struct Commit<'c> {
    pub output: &'c Path,
    pub work: &'c Path,
}

impl Commit<'_> {
    fn has(&self, path: &Path) -> io::Result<bool> {
        match self.output.join(path).symlink_metadata() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(self.output.join(from), self.output.join(to))
    }

    fn folders<'m>(&self, moves: impl IntoIterator<Item = &'m Move>) -> BTreeSet<PathBuf> {
        moves.into_iter().map(|step| self.output.join(&step.to).with_file_name("")).collect()
    }

    /// Replaces the `old` files by the `new`, of which the manifest is the last.
    pub fn replace(&self, old: &[PathBuf], mut new: Vec<Move>) -> Result<()> {
        let mut aside = Vec::new();
        for path in [PathBuf::from(MANIFEST)].iter().chain(old) {
            if self.has(path)? {
                remove_if_there(&self.output.join(hidden(path, "old")))?;
                aside.push(Move { from: path.clone(), to: hidden(path, "old") });
            }
        }
        let replaced: BTreeSet<&PathBuf> = aside.iter().map(|step| &step.from).collect();
        for Move { to, .. } in &new {
            if !replaced.contains(to) && self.has(to)? {
                return Err(in_the_way(&self.output.join(to)));
            }
        }
        let prepared = self.bring_within_reach(&mut new);
        let journal = Journal { aside, into_place: new };
        let outcome = prepared.and_then(|()| {
            store(&self.work.join(JOURNAL), &journal)?;
            sync(self.work)?;
            Ok(self.carry_out(&journal)?)
        });
        let settled = self.settle(&journal);
        outcome.and(settled)
    }

    /// Copies the files whose folder lies on another disk, as one behind a link may.
    fn bring_within_reach(&self, new: &mut [Move]) -> Result<()> {
        let mut on_other_disk = BTreeSet::new();
        for folder in self.folders(&*new) {
            let (probe, moved) = (self.work.join("probe"), folder.join(".probe"));
            fs::write(&probe, "")?;
            match fs::create_dir_all(&folder).and_then(|()| fs::rename(&probe, &moved)) {
                Ok(()) => fs::remove_file(moved)?,
                Err(error) if error.kind() == ErrorKind::CrossesDevices => drop(on_other_disk.insert(folder)),
                Err(error) => return Err(error).with_context(|| format!("cannot write in {}", folder.display())),
            }
        }
        for step in new {
            if on_other_disk.contains(&self.output.join(&step.to).with_file_name("")) {
                let original = std::mem::replace(&mut step.from, hidden(&step.to, "new"));
                let copied = fs::copy(self.output.join(original), self.output.join(&step.from));
                copied.with_context(|| format!("cannot write {}", self.output.join(&step.to).display()))?;
            }
            sync(&self.output.join(&step.from))?;
        }
        Ok(())
    }

    fn carry_out(&self, journal: &Journal) -> io::Result<()> {
        let Some((manifest, files)) = journal.into_place.split_last() else { return Ok(()) };
        for step in &journal.aside {
            self.rename(&step.from, &step.to)?;
        }
        sync(self.output)?;
        for step in files {
            self.rename(&step.from, &step.to)?;
        }
        for folder in self.folders(files) {
            sync(&folder)?;
        }
        self.rename(&manifest.from, &manifest.to)?;
        sync(self.output)
    }

    /// Ends a commit that a crash has cut short. Returns whether its output had taken its place.
    pub fn recover(&self) -> Result<bool> {
        if !self.work.join(JOURNAL).exists() {
            return Ok(false);
        }
        let journal: Journal = load(&self.work.join(JOURNAL))?;
        let mut paths = journal.aside.iter().chain(&journal.into_place).flat_map(|step| [&step.from, &step.to]);
        ensure!(paths.all(is_inside), "{JOURNAL} names a file outside the output");
        let is_published = self.is_published(&journal)?;
        self.settle(&journal)?;
        Ok(is_published)
    }

    fn is_published(&self, journal: &Journal) -> io::Result<bool> {
        journal
            .into_place
            .last()
            .map_or(Ok(false), |manifest| Ok(!self.has(&manifest.from)? && self.has(&manifest.to)?))
    }

    /// Removes the old files if the new manifest is in place, and else moves everything back. It may be cut short and redone.
    fn settle(&self, journal: &Journal) -> Result<()> {
        if self.is_published(journal)? {
            for step in &journal.aside {
                remove_if_there(&self.output.join(&step.to))?;
            }
        } else if self.work.join(JOURNAL).try_exists()? {
            for step in journal.aside.iter().chain(&journal.into_place).rev() {
                if !self.has(&step.from)? && self.has(&step.to)? {
                    self.rename(&step.to, &step.from)?;
                }
            }
        }
        remove_if_there(&self.work.join(JOURNAL))?;
        for step in &journal.into_place {
            remove_if_there(&self.output.join(hidden(&step.to, "new")))?;
        }
        for folder in self.folders(journal.aside.iter().chain(&journal.into_place)) {
            // Neither need be there, and a folder goes only if it is empty.
            let _ = fs::remove_file(folder.join(".probe"));
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}
