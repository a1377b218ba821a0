//! The output folder: who may write in it, and how a finished run replaces what was there.
//!
//! ```text
//! out/.work/lock          held alone by a whole run, and shared by workers
//!           claim.json    the identity of the unfinished run, and its plan
//!           encode-7/     a finished task, renamed into place whole, with its receipt
//!           commit.json   the renames that publish the output; done again after a crash
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf, absolute};

use anyhow::{Context, Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::plan::Plan;
use super::{RunOptions, Stage};
use crate::config::Recipe;
use crate::manifest::{Identity, MANIFEST, Manifest};

const WORK: &str = ".work";
const LOCK: &str = "lock";
const CLAIM: &str = "claim.json";
const COMMIT: &str = "commit.json";
const RECEIPT: &str = "receipt.json";
const UNFINISHED: &str = "unfinished-";

#[derive(Serialize, Deserialize)]
struct Claimed {
    identity: Identity,
    plan: Plan,
}

/// Paths are inside the output folder.
#[derive(Serialize, Deserialize)]
struct Commit {
    remove: Vec<PathBuf>,
    /// The manifest is the last.
    rename: Vec<(PathBuf, PathBuf)>,
}

pub enum Claim {
    UpToDate(Box<Manifest>),
    Ours(Box<Folder>),
}

pub struct Folder {
    pub path: PathBuf,
    work: PathBuf,
    lock: File,
    identity: Identity,
    /// The outermost folder that this run made.
    made: Option<PathBuf>,
}

fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&fs::read(path)?).with_context(|| format!("{} is damaged", path.display()))
}

fn sync(path: &Path) -> io::Result<()> {
    if cfg!(unix) || path.is_file() {
        File::options().read(true).append(!cfg!(unix)).open(path)?.sync_all()
    } else {
        Ok(())
    }
}

/// Writes a file whole or not at all.
fn store(path: &Path, value: &impl Serialize) -> Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    Ok(sync(&draft).and_then(|()| fs::rename(&draft, path))?)
}

fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn names(folder: &Path) -> Vec<String> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect()
}

pub fn saved_plan(recipe: &Recipe) -> Option<Plan> {
    load::<Claimed>(&recipe.resolve(&recipe.output.path).join(WORK).join(CLAIM)).ok().map(|claimed| claimed.plan)
}

/// Whoever removes the lock file then writes to it, which tells those who waited on it to open a new one.
fn lock(work: &Path, take: impl Fn(&File) -> Result<(), TryLockError>) -> io::Result<Option<File>> {
    loop {
        let opened = fs::create_dir_all(work)
            .and_then(|()| File::options().create(true).read(true).append(true).open(work.join(LOCK)));
        let file = match opened {
            Err(error)
                if error.kind() == ErrorKind::NotFound && !work.exists() && work.parent().is_some_and(Path::exists) =>
            {
                continue;
            }
            opened => opened?,
        };
        match take(&file) {
            Ok(()) if file.metadata()?.len() > 0 => {}
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn stale(path: &Path, what: &str, changes: &[String]) -> anyhow::Error {
    let shown: String = changes.iter().take(8).map(|change| format!("\n  - {change}")).collect();
    anyhow!("{} holds {what}:{shown}\n  help: add --overwrite to replace it, or choose another output", path.display())
}

/// The manifest, if the folder holds this very output. An error if it holds something that may not be replaced.
fn inspect(path: &Path, identity: &Identity, options: &RunOptions) -> Result<Option<Box<Manifest>>> {
    if !path.join(MANIFEST).exists() {
        return match names(path).iter().find(|name| !name.starts_with('.')) {
            Some(name) => bail!(
                "{} holds {name}, which no finished run wrote\n  help: choose a new or empty folder; this one is never cleared",
                path.display()
            ),
            None => Ok(None),
        };
    }
    let manifest = Manifest::load(path)?;
    // Workers all carry the flag, and a late one must not start the run over.
    if options.overwrite && !(options.is_one_of_many() && manifest.identity == *identity) {
        return Ok(None);
    }
    if manifest.identity != *identity {
        return Err(stale(path, "another output", &identity.changes_since(&manifest.identity)));
    }
    match manifest.verify(path) {
        problems if problems.is_empty() => Ok(Some(Box::new(manifest))),
        _ if options.overwrite => Ok(None),
        problems => Err(stale(path, "a damaged output", &problems)),
    }
}

impl Folder {
    /// Waits for any other run on this folder, unless both are workers of the same one.
    pub fn claim(recipe: &Recipe, identity: &Identity, plan: &Plan, options: &RunOptions) -> Result<Claim> {
        let path = recipe.resolve(&recipe.output.path);
        let work = path.join(WORK);
        // Without a lock, so that a finished output may be read-only.
        if !work.exists() {
            match inspect(&path, identity, options) {
                _ if work.exists() => {}
                Ok(Some(manifest)) => return Ok(Claim::UpToDate(manifest)),
                outcome => drop(outcome?),
            }
        }
        let made = path
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
            .last()
            .map(Path::to_owned);
        let take =
            |how: fn(&File) -> _| lock(&work, how).with_context(|| format!("cannot write in {}", path.display()));
        let folder = |lock| Self {
            path: path.clone(),
            work: work.clone(),
            lock,
            identity: identity.clone(),
            made: made.clone(),
        };
        loop {
            if let Some(shared) =
                options.is_one_of_many().then(|| take(File::try_lock_shared)).transpose()?.flatten().map(folder)
                && shared.is_ours()
                && !work.join(COMMIT).exists()
            {
                return Ok(Claim::Ours(shared.into()));
            }
            let Some(alone) = take(File::try_lock)?.map(folder) else {
                options.progress.start("waiting for another run", 0);
                std::thread::sleep(std::time::Duration::from_millis(20));
                continue;
            };
            match alone.recover_and_claim(plan, options) {
                Ok(Some(manifest)) => return Ok(Claim::UpToDate(manifest)),
                Ok(None) if options.is_one_of_many() => {}
                Ok(None) => return Ok(Claim::Ours(alone.into())),
                Err(error) => return Err(alone.after_failure(error)),
            }
        }
    }

    fn claimed(&self) -> Option<Identity> {
        load::<Claimed>(&self.work.join(CLAIM)).ok().map(|claimed| claimed.identity)
    }

    fn is_ours(&self) -> bool {
        self.claimed().as_ref() == Some(&self.identity)
    }

    fn has_finished_tasks(&self) -> bool {
        names(&self.work)
            .iter()
            .any(|name| self.work.join(name).join(RECEIPT).exists() && !name.starts_with(UNFINISHED))
    }

    /// With the lock held alone: completes a commit that was cut short, then claims the folder unless it is up to date.
    fn recover_and_claim(&self, plan: &Plan, options: &RunOptions) -> Result<Option<Box<Manifest>>> {
        if self.work.join(COMMIT).exists() {
            self.apply_commit()?;
        }
        let other = self.claimed().filter(|claimed| *claimed != self.identity && self.has_finished_tasks());
        if let Some(manifest) = inspect(&self.path, &self.identity, options)? {
            if self.claimed().is_none() {
                self.clear(|_| true).and_then(|()| self.release())?;
            }
            return Ok(Some(manifest));
        }
        if let Some(other) = other.filter(|_| !options.overwrite) {
            return Err(stale(&self.path, "another run's unfinished work", &self.identity.changes_since(&other)));
        }
        let resumes = self.is_ours();
        self.clear(|name| !resumes || name.starts_with(UNFINISHED))?;
        store(&self.work.join(CLAIM), &Claimed { identity: self.identity.clone(), plan: plan.clone() })?;
        Ok(None)
    }

    /// Removes work files. The claim goes first, so that what a crash leaves is not taken for finished tasks.
    fn clear(&self, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        let mut names = names(&self.work);
        names.sort_by_key(|name| name != CLAIM);
        let mut paths = names.iter().filter(|name| *name != LOCK && chosen(name)).map(|name| self.work.join(name));
        paths.try_for_each(|path| if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
    }

    fn release(&self) -> io::Result<()> {
        fs::remove_file(self.work.join(LOCK))?;
        // These fail only if the disk is full, or another run has come in meanwhile.
        let _ = self.lock.set_len(1).or_else(|_| (&self.lock).write_all(b"x"));
        let _ = fs::remove_dir(&self.work);
        Ok(())
    }

    /// Names the folder in an error from the disk, and removes the work unless a rerun can use some of it.
    pub fn after_failure(&self, error: anyhow::Error) -> anyhow::Error {
        let is_alone = self.lock.unlock().is_ok()
            && self.lock.try_lock().is_ok()
            && self.lock.metadata().is_ok_and(|lock| lock.len() == 0);
        if is_alone
            && !(self.has_finished_tasks() || self.work.join(COMMIT).exists())
            && self.clear(|_| true).and_then(|()| self.release()).is_ok()
        {
            let made = self
                .made
                .iter()
                .flat_map(|made| self.path.ancestors().take_while(move |folder| folder.starts_with(made)));
            made.for_each(|folder| drop(fs::remove_dir(folder)));
        }
        let cause = format!("{error:#}");
        if cause.contains("os error") && !cause.contains("cannot ") {
            let help = "make room or mend the disk; the same command then goes on from the tasks that are done";
            return anyhow!("cannot write in {}: {}\n  help: {help}", self.path.display(), error.root_cause());
        }
        error
    }

    /// Gives up the finished tasks of a run that can never be published.
    pub fn abandon(&self) -> io::Result<()> {
        self.clear(|_| true)
    }

    pub fn task(&self, stage: Stage, task: usize) -> PathBuf {
        self.work.join(format!("{}-{task}", stage.name()))
    }

    pub fn is_done(&self, stage: Stage, task: usize) -> bool {
        self.task(stage, task).exists()
    }

    pub fn receipt<T: DeserializeOwned>(&self, stage: Stage, task: usize) -> Result<T> {
        load(&self.task(stage, task).join(RECEIPT))
    }

    /// A folder that is removed unless it is renamed.
    pub fn scratch(&self) -> io::Result<tempfile::TempDir> {
        let mut builder = tempfile::Builder::new();
        // As any new folder: workers may run under other accounts.
        builder.prefix(UNFINISHED).permissions(self.work.metadata()?.permissions()).tempdir_in(&self.work)
    }

    /// Does a task in a folder of its own. If another worker finishes it first, the bytes are the same.
    pub fn attempt<T: Serialize>(
        &self,
        stage: Stage,
        task: usize,
        work: impl FnOnce(&Path) -> Result<T>,
    ) -> Result<()> {
        let scratch = self.scratch()?;
        fs::write(scratch.path().join(RECEIPT), serde_json::to_vec(&work(scratch.path())?)?)?;
        names(scratch.path()).iter().try_for_each(|name| sync(&scratch.path().join(name)))?;
        sync(scratch.path())?;
        let renamed = fs::rename(scratch.path(), self.task(stage, task));
        Ok(renamed.or_else(|error| if self.is_done(stage, task) { Ok(()) } else { Err(error) })?)
    }

    /// Waits for the other workers to leave. Returns the manifest if one of them has published the output.
    pub fn wait_for_other_workers(&mut self) -> Result<Option<Box<Manifest>>> {
        if self.lock.try_lock().is_err() {
            self.lock.unlock().and_then(|()| self.lock.lock())?;
        }
        if self.work.join(COMMIT).exists() {
            self.apply_commit().and_then(|()| Ok(self.release()?))?;
        }
        if self.is_ours() {
            return Ok(None);
        }
        let published = Manifest::load(&self.path).ok().filter(|manifest| manifest.identity == self.identity);
        published
            .map(|manifest| Some(Box::new(manifest)))
            .context("another worker has ended this run without an output; see its error")
    }

    /// Moves each file to its name in the output, the manifest last, and removes what the old manifest listed.
    pub fn publish(&self, files: Vec<(PathBuf, String)>) -> Result<()> {
        let old = Manifest::load(&self.path)
            .map(|old| old.files.into_iter().map(|file| file.path).collect::<std::collections::BTreeSet<_>>());
        let mut old = old.unwrap_or_default();
        let mut rename = Vec::new();
        for (from, to) in files {
            if !old.remove(&to) && to != MANIFEST && self.path.join(&to).exists() {
                bail!(
                    "{} is in the way, and no run of ours wrote it\n  help: move it, and run again",
                    self.path.join(&to).display()
                );
            }
            sync(&from)?;
            rename.push((absolute(from)?.strip_prefix(absolute(&self.path)?)?.to_owned(), to.into()));
        }
        store(&self.work.join(COMMIT), &Commit { remove: old.into_iter().map(PathBuf::from).collect(), rename })?;
        sync(&self.work)?;
        self.apply_commit()?;
        Ok(self.release()?)
    }

    fn apply_commit(&self) -> Result<()> {
        let Commit { remove, rename } = load(&self.work.join(COMMIT))?;
        let is_inside = |path: &PathBuf| path.components().all(|part| matches!(part, std::path::Component::Normal(_)));
        anyhow::ensure!(
            remove.iter().chain(rename.iter().flat_map(|(from, to)| [from, to])).all(is_inside),
            "{COMMIT} names a file outside the output"
        );
        let inside = |path: &PathBuf| self.path.join(path);
        if let Some(((manifest, _), data)) = rename.split_last().filter(|((manifest, _), _)| inside(manifest).exists())
        {
            unless_missing(fs::remove_file(self.path.join(MANIFEST))).and_then(|()| sync(&self.path))?;
            for path in remove.iter().map(inside) {
                unless_missing(fs::remove_file(&path))?;
                // Goes only if it is empty now.
                let _ = fs::remove_dir(path.with_file_name(""));
            }
            let folders: std::collections::BTreeSet<PathBuf> =
                data.iter().map(|(_, to)| inside(to).with_file_name("")).collect();
            folders.iter().try_for_each(fs::create_dir_all)?;
            data.iter().try_for_each(|(from, to)| unless_missing(fs::rename(inside(from), inside(to))))?;
            folders.iter().try_for_each(|folder| sync(folder))?;
            fs::rename(inside(manifest), self.path.join(MANIFEST)).and_then(|()| sync(&self.path))?;
        }
        Ok(self.clear(|_| true)?)
    }
}
