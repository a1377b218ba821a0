//! An output's folder, and the claim of the run that works in it.
//!
//! ```text
//! out/.work/lock           on disk alone: held alone by a whole run, and shared by workers
//!           claim.json     the identity of the run, and its plan
//!           journal.json   only while the output is being published: see commit.rs and bucket_commit.rs
//!           sent/          what `submit` has sent to the workers: see parcel.rs
//!           ...            the tasks: see work.rs
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::bucket_commit::{BucketCommit, note_on_manifest};
use super::commit::{Commit, JOURNAL, Move};
use super::existing::{self, stale, up_to_date};
use super::lock::{Holder, LOCK, Lock};
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use super::work::{CLAIM, SENT, Scratch, UNFINISHED, WORK, Work};
use crate::config::Recipe;
use crate::manifest::{Identity, MANIFEST, Manifest, hash};
use crate::resolve::Job;
use crate::store::{Object, exists, is_in_bucket, load, read, store};

#[derive(Serialize, Deserialize)]
struct Claimed<P> {
    identity: Identity,
    plan: P,
    /// In a bucket, the note on the manifest that was there.
    replaces: Option<String>,
}

pub enum Claim {
    UpToDate(Box<Manifest>),
    Ours(Box<Folder>),
}

pub struct Folder {
    pub path: PathBuf,
    pub work: Work,
    /// None in a bucket.
    lock: Option<Lock>,
    pub is_one_of_many: bool,
    /// Without the hashes of the inputs. Each task notes what it has read.
    identity: Identity,
    /// As its claim has it.
    replaces: Option<String>,
    /// The name of what was sent for this run.
    parcel: Option<String>,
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
    /// On disk it waits for any other run on this folder, unless both are workers of the same one.
    pub fn claim(job: &Job, plan: &Plan, options: &RunOptions) -> Result<Claim> {
        let identity = &job.identity(plan.fingerprints(|_| Ok(String::new()))?, plan.evaluation.clone())?;
        let path = job.recipe.resolve(&job.recipe.output.path);
        let (work, cannot_write) = (path.join(WORK), || format!("cannot write in {}", path.display()));
        // A task that was finished under `on_error: fail` met no bad record, so `skip` would give the same.
        let mut strict = identity.clone();
        strict.recipe["on_error"] = "fail".into();
        let folder = |lock, made: Option<&Path>| Self {
            path: path.clone(),
            work: Work::new(work.clone(), [run_hash(identity), run_hash(&strict)]),
            lock,
            is_one_of_many: options.is_one_of_many(),
            identity: identity.clone(),
            replaces: None,
            parcel: job.recipe.origin.parcel.clone(),
            made: made.map(Path::to_owned),
        };
        if is_in_bucket(&path) {
            let mut folder = folder(None, None);
            let claimed = if options.joins() { folder.claimed().with_context(cannot_write)? } else { None };
            if let Some(claimed) = claimed.filter(|claimed| claimed.identity == *identity) {
                return Ok(Claim::Ours(Self { replaces: claimed.replaces, ..folder }.into()));
            }
            let mut found = folder.recover_and_claim(job, plan, options);
            // Another run has published while this one was looking.
            let is_in_flux = |has_journal| has_journal || folder.bucket_commit().is_replaced().unwrap_or(false);
            if found.is_err() && exists(&work.join(JOURNAL)).is_ok_and(is_in_flux) {
                found = folder.recover_and_claim(job, plan, options);
            }
            let found = found.map_err(|error| folder.named(error))?;
            return Ok(found.map_or(Claim::Ours(folder.into()), Claim::UpToDate));
        }
        // Without a lock, so that a finished output may be read-only.
        if !work.exists() {
            match up_to_date(&path, identity, (job, plan), options) {
                _ if work.exists() => {}
                Ok(Some(manifest)) => return Ok(Claim::UpToDate(manifest)),
                outcome => drop(outcome?),
            }
        }
        let made = path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists()).last();
        let take = |holder| -> Result<Option<Self>> {
            Ok(Lock::try_take(&work, holder).with_context(cannot_write)?.map(|lock| folder(Some(lock), made)))
        };
        // `plan` saves what it has just found, even over a claim that is ours.
        let mut may_join = options.joins();
        loop {
            if may_join
                && let Some(shared) = take(Holder::Worker)?
                && shared.is_ours()?
                && !work.join(JOURNAL).exists()
            {
                return Ok(Claim::Ours(shared.into()));
            }
            let Some(mut alone) = take(if options.is_one_of_many() { Holder::LoneWorker } else { Holder::Run })? else {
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
        Commit { output: &self.path, work: &self.work.path }
    }

    fn bucket_commit(&self) -> BucketCommit<'_> {
        BucketCommit { output: &self.path, work: &self.work.path, replaces: &self.replaces }
    }

    /// Ends a commit that was cut short. Returns whether its output has taken its place.
    fn recover(&self) -> Result<bool> {
        if self.work.is_in_bucket() { self.bucket_commit().recover() } else { self.commit().recover() }
    }

    /// None if there is no claim, or it is damaged.
    fn claimed(&self) -> io::Result<Option<Claimed<IgnoredAny>>> {
        match read(&self.work.path.join(CLAIM)) {
            Ok(text) => Ok(serde_json::from_slice(&text).ok()),
            Err(error) if self.work.is_in_bucket() && error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) => Ok(None),
        }
    }

    fn is_ours(&self) -> io::Result<bool> {
        Ok(self.claimed()?.is_some_and(|claimed| claimed.identity == self.identity))
    }

    /// Whether the finished tasks are another run's. Where the claim is damaged, their seals tell.
    fn has_foreign_tasks(&self, claimed: Option<&Identity>) -> io::Result<bool> {
        let (tasks, runs) = (self.work.done(Stage::Encode)?, &self.work.runs);
        Ok(match claimed {
            Some(claimed) => !tasks.is_empty() && !runs.contains(&run_hash(claimed)),
            None => {
                tasks.iter().filter_map(|task| self.work.run_of(Stage::Encode, *task)).any(|run| !runs.contains(&run))
            }
        })
    }

    /// With any lock held alone: ends a commit that was cut short, then claims the folder unless it is up to date.
    fn recover_and_claim(&mut self, job: &Job, plan: &Plan, options: &RunOptions) -> Result<Option<Box<Manifest>>> {
        if self.recover()? {
            self.abandon()?;
        }
        if self.work.is_in_bucket() {
            self.replaces = note_on_manifest(&self.path)?;
        }
        let claimed = self.claimed()?.map(|claimed| claimed.identity);
        let is_foreign = self.has_foreign_tasks(claimed.as_ref())?;
        if let Some(manifest) = up_to_date(&self.path, &self.identity, (job, plan), options)? {
            if !is_foreign {
                self.leave()?;
            }
            return Ok(Some(manifest));
        }
        let is_earlier_try = claimed.as_ref().is_some_and(|other| self.identity.is_but_for_functions(other));
        if is_foreign && !is_earlier_try && !options.overwrite {
            let changes = claimed.map(|other| self.identity.changes_since(&other));
            let changes = changes.unwrap_or_else(|| vec![format!("its {CLAIM} is damaged, or another version's")]);
            return Err(stale(&self.path, "another run's unfinished work", &changes));
        }
        if is_foreign || self.identity.has_opaque_function() {
            self.abandon()?;
        } else if !self.work.is_in_bucket() {
            self.work.clear(|name| name.starts_with(UNFINISHED))?;
        }
        store(
            &self.work.path.join(CLAIM),
            &Claimed { identity: self.identity.clone(), plan, replaces: self.replaces.clone() },
        )?;
        Ok(None)
    }

    /// Gives up the run's tasks. What was sent for a run stays.
    pub fn abandon(&self) -> io::Result<()> {
        // With no lock, the claim goes first, which tells other workers that the run is over.
        if self.work.is_in_bucket() {
            Object::at(&self.work.path)?.remove_below(&[CLAIM.into()])?;
            return self.work.clear(|name| name != SENT);
        }
        // On disk it goes last, so that what a crash leaves is still known to be its run's.
        self.work.clear(|name| name != LOCK && name != CLAIM)?;
        self.work.clear(|name| name == CLAIM)
    }

    /// Leaves nothing of a run whose output is whole.
    fn leave(&self) -> io::Result<()> {
        self.abandon()?;
        if let Some(parcel) = &self.parcel {
            Object::at(&self.work.path.join(SENT))?.remove_below(std::slice::from_ref(parcel))?;
        }
        self.release_lock()
    }

    fn release_lock(&self) -> io::Result<()> {
        self.lock.iter().try_for_each(Lock::release)
    }

    /// Removes the work unless a rerun can use some of it, and names the folder in an error that names no file.
    pub fn after_failure(&self, error: anyhow::Error) -> anyhow::Error {
        let is_alone = self.lock.as_ref().map_or(!self.is_one_of_many, Lock::try_to_be_alone);
        let is_useless = is_alone
            && self.work.done(Stage::Encode).is_ok_and(|tasks| tasks.is_empty())
            && exists(&self.work.path.join(JOURNAL)).is_ok_and(|exists| !exists);
        if is_useless && self.abandon().and_then(|()| self.release_lock()).is_ok() {
            let is_new = |folder: &&Path| self.made.as_ref().is_some_and(|made| folder.starts_with(made));
            for folder in self.path.ancestors().take_while(is_new) {
                // It goes only if it is empty.
                let _ = fs::remove_dir(folder);
            }
        }
        self.named(error)
    }

    fn named(&self, error: anyhow::Error) -> anyhow::Error {
        let cause = format!("{error:#}");
        if cause.contains("cannot ") {
            return error;
        }
        if self.work.is_in_bucket()
            && error.downcast_ref().is_some_and(|error| io::Error::raw_os_error(error).is_some())
        {
            let help = "set TMPDIR to a folder with room; the same command then goes on from the tasks that are done";
            return anyhow!("cannot write in {}: {error}\n  help: {help}", std::env::temp_dir().display());
        }
        if self.work.is_in_bucket() && error.is::<io::Error>() {
            return error.context(format!("cannot write in {}", self.path.display()));
        }
        if cause.contains("os error") {
            let help = "make room or mend the disk; the same command then goes on from the tasks that are done";
            return anyhow!("cannot write in {}: {}\n  help: {help}", self.path.display(), error.root_cause());
        }
        error
    }

    fn our_manifest(&self) -> Option<Box<Manifest>> {
        Manifest::load(&self.path)
            .ok()
            .filter(|manifest| manifest.identity.before_reading() == self.identity)
            .map(Box::new)
    }

    /// With no lock, another worker can publish the output while this one is at work, which then misses files.
    pub fn published_meanwhile(&self) -> Option<Box<Manifest>> {
        if !self.work.is_in_bucket() || exists(&self.work.path.join(CLAIM)).unwrap_or(true) {
            return None;
        }
        // A run that has failed leaves no claim either, and the old manifest.
        if !self.bucket_commit().is_replaced().ok()? {
            return None;
        }
        // What this one has written since.
        self.our_manifest().filter(|_| self.leave().is_ok())
    }

    /// On disk it waits for the other workers to leave. Returns the manifest if one of them has published the output.
    pub fn wait_for_other_workers(&self) -> Result<Option<Box<Manifest>>> {
        self.lock.iter().try_for_each(Lock::wait_until_alone)?;
        if self.recover()? {
            self.leave()?;
        }
        if self.is_ours()? {
            return Ok(None);
        }
        let published = if self.work.is_in_bucket() { self.published_meanwhile() } else { self.our_manifest() };
        published.map(Some).context("another worker has ended this run without an output; see its error")
    }

    /// Gives each of the `files` its name in the output, and then adds the manifest, in place of the output that was there.
    pub fn publish(
        &self,
        mut files: Vec<(PathBuf, String)>,
        manifest: &Manifest,
        plan: &Plan,
        scratch: Scratch,
    ) -> Result<()> {
        let output = &self.path;
        let (old, text) = (existing::files(output)?, serde_json::to_string_pretty(manifest)? + "\n");
        if self.work.is_in_bucket() {
            self.bucket_commit().replace(&old, &files, manifest, text, &plan.hash_of_stamps())?;
            return Ok(self.leave()?);
        }
        fs::write(scratch.path.join(MANIFEST), text)?;
        files.push((scratch.path.join(MANIFEST), MANIFEST.to_owned()));
        scratch.keep();
        let mut moves = Vec::new();
        for (from, to) in files {
            let from = std::path::absolute(from)?.strip_prefix(std::path::absolute(output)?)?.to_owned();
            moves.push(Move { from, to: to.into() });
        }
        self.commit().replace(&old, moves)?;
        Ok(self.leave()?)
    }
}
