//! The work of an unfinished run, in its output folder.
//!
//! ```text
//! out/.work/lock           held alone by a whole run, and shared by workers
//!           claim.json     the identity of the run, and its plan
//!           encode-7/      a finished task, renamed into place whole
//!             seal.json    whose it is, and the hash of each of its files
//!           journal.json   only while the output is being published: see commit.rs
//! ```

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use rayon::prelude::*;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::commit::{Commit, JOURNAL, Move};
use super::existing::{self, stale, up_to_date};
use super::lock::{Holder, LOCK, Lock};
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use super::receipt::Receipt;
use crate::config::Recipe;
use crate::manifest::{FileHash, Identity, Manifest, hash};
use crate::resolve::Job;
use crate::store::{load, names, store, sync};

const WORK: &str = ".work";
const CLAIM: &str = "claim.json";
const RECEIPT: &str = "receipt.json";
const SEAL: &str = "seal.json";
const UNFINISHED: &str = "unfinished-";

#[derive(Serialize, Deserialize)]
struct Claimed<P> {
    identity: Identity,
    plan: P,
}

#[derive(Serialize, Deserialize)]
struct Seal {
    /// The hash of its run's identity.
    run: String,
    files: Vec<FileHash>,
}

pub enum Claim {
    UpToDate(Box<Manifest>),
    Ours(Box<Folder>),
}

pub struct Folder {
    pub path: PathBuf,
    work: PathBuf,
    lock: Lock,
    /// Without the hashes of the inputs. Each task notes what it has read.
    identity: Identity,
    /// The runs whose tasks serve this one, as seals name them. The first is its own.
    runs: [String; 2],
    /// The outermost folder that this run made.
    made: Option<PathBuf>,
}

pub fn saved_plan(recipe: &Recipe) -> Option<Plan> {
    load::<Claimed<Plan>>(&recipe.resolve(&recipe.output.path).join(WORK).join(CLAIM)).ok().map(|claimed| claimed.plan)
}

fn run_hash(identity: &Identity) -> String {
    hash(serde_json::json!(identity).to_string())
}

impl Folder {
    /// Waits for any other run on this folder, unless both are workers of the same one.
    pub fn claim(job: &Job, plan: &Plan, options: &RunOptions) -> Result<Claim> {
        let identity = &job.identity(plan.fingerprints(|_| Ok(String::new()))?, plan.evaluation.clone())?;
        let path = job.recipe.resolve(&job.recipe.output.path);
        let work = path.join(WORK);
        // Without a lock, so that a finished output may be read-only.
        if !work.exists() {
            match up_to_date(&path, identity, (job, plan), options) {
                _ if work.exists() => {}
                Ok(Some(manifest)) => return Ok(Claim::UpToDate(manifest)),
                outcome => drop(outcome?),
            }
        }
        let made = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).last();
        // A task that was finished under `on_error: fail` met no bad record, so `skip` would give the same.
        let mut strict = identity.clone();
        strict.recipe["on_error"] = "fail".into();
        let take = |holder| -> Result<Option<Self>> {
            let lock = Lock::try_take(&work, holder).with_context(|| format!("cannot write in {}", path.display()))?;
            let (runs, made) = ([run_hash(identity), run_hash(&strict)], made.map(Path::to_owned));
            Ok(lock.map(|lock| Self {
                path: path.clone(),
                work: work.clone(),
                lock,
                identity: identity.clone(),
                runs,
                made,
            }))
        };
        // `plan` saves what it has just found, even over a claim that is ours.
        let mut may_join = options.joins();
        loop {
            if may_join
                && let Some(shared) = take(Holder::Worker)?
                && shared.is_ours()
                && !work.join(JOURNAL).exists()
            {
                return Ok(Claim::Ours(shared.into()));
            }
            let Some(alone) = take(if options.is_one_of_many() { Holder::LoneWorker } else { Holder::Run })? else {
                options.progress.go_on()?;
                options.progress.start("waiting for another run", 0);
                std::thread::sleep(std::time::Duration::from_millis(20));
                continue;
            };
            match alone.recover_and_claim(job, plan, options) {
                Ok(Some(manifest)) => return Ok(Claim::UpToDate(manifest)),
                Ok(None) if options.is_one_of_many() => may_join = true,
                Ok(None) => return Ok(Claim::Ours(alone.into())),
                Err(error) => return Err(alone.after_failure(error)),
            }
        }
    }

    fn commit(&self) -> Commit<'_> {
        Commit { output: &self.path, work: &self.work }
    }

    fn claimed(&self) -> Option<Identity> {
        load::<Claimed<IgnoredAny>>(&self.work.join(CLAIM)).ok().map(|claimed| claimed.identity)
    }

    fn is_ours(&self) -> bool {
        self.claimed().as_ref() == Some(&self.identity)
    }

    fn finished_tasks(&self) -> Vec<String> {
        let mut names = names(&self.work);
        names.retain(|name| !name.starts_with(UNFINISHED) && self.work.join(name).join(RECEIPT).exists());
        names
    }

    /// Whether the finished tasks are another run's. Where the claim is damaged, their seals tell.
    fn has_foreign_tasks(&self) -> bool {
        let claimed = self.claimed().map(|identity| run_hash(&identity));
        let run_of = |task: &String| load::<Seal>(&self.work.join(task).join(SEAL)).ok().map(|seal| seal.run);
        let is_foreign = |run: &Option<String>| run.as_ref().is_some_and(|run| !self.runs.contains(run));
        let tasks = self.finished_tasks();
        match claimed {
            Some(_) => !tasks.is_empty() && is_foreign(&claimed),
            None => tasks.iter().any(|task| is_foreign(&run_of(task)) || !self.work.join(task).join(SEAL).exists()),
        }
    }

    /// With the lock held alone: ends a commit that was cut short, then claims the folder unless it is up to date.
    fn recover_and_claim(&self, job: &Job, plan: &Plan, options: &RunOptions) -> Result<Option<Box<Manifest>>> {
        if self.commit().recover()? {
            self.clear(|_| true)?;
        }
        let is_foreign = self.has_foreign_tasks();
        if let Some(manifest) = up_to_date(&self.path, &self.identity, (job, plan), options)? {
            if !is_foreign {
                self.clear(|_| true)?;
                self.lock.release()?;
            }
            return Ok(Some(manifest));
        }
        let is_earlier_try = self.claimed().is_some_and(|other| self.identity.is_but_for_functions(&other));
        if is_foreign && !is_earlier_try && !options.overwrite {
            let changes = self.claimed().map(|other| self.identity.changes_since(&other));
            let changes = changes.unwrap_or_else(|| vec![format!("its {CLAIM} is damaged, or another version's")]);
            return Err(stale(&self.path, "another run's unfinished work", &changes));
        }
        let starts_over = is_foreign || self.identity.has_opaque_function();
        self.clear(|name| starts_over || name.starts_with(UNFINISHED))?;
        store(&self.work.join(CLAIM), &Claimed { identity: self.identity.clone(), plan })?;
        Ok(None)
    }

    /// Removes work files. The claim goes last, so that what a crash leaves is still known to be its run's.
    fn clear(&self, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        let remove = |name: &String| {
            let path = self.work.join(name);
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }
        };
        let names = names(&self.work).into_iter().filter(|name| name != LOCK && chosen(name));
        let (claim, others): (Vec<String>, Vec<String>) = names.partition(|name| name == CLAIM);
        others.par_iter().try_for_each(remove)?;
        claim.iter().try_for_each(remove)
    }

    /// Names the folder in an error from the disk, and removes the work unless a rerun can use some of it.
    pub fn after_failure(&self, error: anyhow::Error) -> anyhow::Error {
        let is_useless =
            self.lock.try_to_be_alone() && self.finished_tasks().is_empty() && !self.work.join(JOURNAL).exists();
        if is_useless && self.clear(|_| true).and_then(|()| self.lock.release()).is_ok() {
            let is_new = |folder: &&Path| self.made.as_ref().is_some_and(|made| folder.starts_with(made));
            for folder in self.path.ancestors().take_while(is_new) {
                // It goes only if it is empty.
                let _ = fs::remove_dir(folder);
            }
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

    /// Whether a finished task is this run's, and each of its files is as it was written.
    pub fn is_sound(&self, stage: Stage, task: usize) -> bool {
        let folder = self.task(stage, task);
        let Ok(seal) = load::<Seal>(&folder.join(SEAL)) else { return false };
        let is_unchanged =
            |file: &FileHash| FileHash::of(&folder.join(&file.path), &file.path).is_ok_and(|found| found == *file);
        self.runs.contains(&seal.run) && seal.files.par_iter().all(is_unchanged)
    }

    /// Makes a finished task one that is still to be done.
    pub fn discard(&self, stage: Stage, task: usize) -> io::Result<()> {
        let bin = self.scratch()?;
        match fs::rename(self.task(stage, task), bin.path().join("task")) {
            Err(_) if !self.is_done(stage, task) => Ok(()),
            outcome => outcome,
        }
    }

    pub fn discard_stage(&self, stage: Stage) -> io::Result<()> {
        for name in names(&self.work) {
            if let Some(Ok(task)) = name.strip_prefix(&format!("{}-", stage.name())).map(str::parse) {
                self.discard(stage, task)?;
            }
        }
        Ok(())
    }

    pub fn receipt(&self, stage: Stage, task: usize) -> Result<Receipt> {
        load(&self.task(stage, task).join(RECEIPT))
    }

    /// A folder that is removed unless it is renamed.
    pub fn scratch(&self) -> io::Result<tempfile::TempDir> {
        let mut builder = tempfile::Builder::new();
        // As any new folder: workers may run under other accounts.
        builder.prefix(UNFINISHED).permissions(self.work.metadata()?.permissions()).tempdir_in(&self.work)
    }

    pub fn draft(&self, stage: Stage, task: usize) -> io::Result<Draft<'_>> {
        Ok(Draft { scratch: self.scratch()?, place: self.task(stage, task), run: &self.runs[0] })
    }

    /// Waits for the other workers to leave. Returns the manifest if one of them has published the output.
    pub fn wait_for_other_workers(&mut self) -> Result<Option<Box<Manifest>>> {
        self.lock.wait_until_alone()?;
        if self.commit().recover()? {
            self.clear(|_| true)?;
            self.lock.release()?;
        }
        if self.is_ours() {
            return Ok(None);
        }
        let published =
            Manifest::load(&self.path).ok().filter(|manifest| manifest.identity.before_reading() == self.identity);
        published
            .map(|manifest| Some(Box::new(manifest)))
            .context("another worker has ended this run without an output; see its error")
    }

    /// Moves each file to its name in the output, the manifest last, in place of the output that was there.
    pub fn publish(&self, files: Vec<(PathBuf, String)>) -> Result<()> {
        let mut moves = Vec::new();
        for (from, to) in files {
            let from = std::path::absolute(from)?.strip_prefix(std::path::absolute(&self.path)?)?.to_owned();
            moves.push(Move { from, to: to.into() });
        }
        self.commit().replace(&existing::files(&self.path)?, moves)?;
        self.clear(|_| true)?;
        Ok(self.lock.release()?)
    }
}

/// The folder of a task that is under way.
pub struct Draft<'f> {
    scratch: tempfile::TempDir,
    /// Where it lies once it is finished.
    place: PathBuf,
    run: &'f str,
}

impl Draft<'_> {
    pub fn path(&self) -> &Path {
        self.scratch.path()
    }

    /// Makes it a finished task. `files` are those that are hashed and on the disk already. If another worker has
    /// finished it first, the rows are the same.
    pub fn seal(&self, receipt: &Receipt, mut files: Vec<FileHash>) -> Result<()> {
        fs::write(self.path().join(RECEIPT), serde_json::to_vec(receipt)?)?;
        let known: HashSet<&String> = files.iter().map(|file| &file.path).collect();
        let others: Vec<String> = names(self.path()).into_iter().filter(|name| !known.contains(name)).collect();
        let hashed = |name: &String| {
            sync(&self.path().join(name))?;
            FileHash::of(&self.path().join(name), name)
        };
        files.extend(others.par_iter().map(hashed).collect::<Result<Vec<_>>>()?);
        store(&self.path().join(SEAL), &Seal { run: self.run.to_owned(), files })?;
        sync(self.path())?;
        match fs::rename(self.path(), &self.place) {
            Err(_) if self.place.exists() => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
