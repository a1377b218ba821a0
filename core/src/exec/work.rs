//! The finished tasks of a run. A task counts once its seal is there, and the first seal stays: no lock is needed.
//!
//! ```text
//! on disk       .work/encode-7/seal.json      beside the task's files, in a folder that is renamed into place
//! in a bucket   .work/seals/encode/7          names the prefix under .work/drafts/ that holds the task's files
//! ```

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use tempfile::TempDir;

use super::options::Stage;
use super::receipt::Receipt;
use crate::manifest::{FileHash, hash};
use crate::store::{HashedFile, Object, is_in_bucket, load, names, read, remove_below, sync, unique_name};
use crate::threads::locked;

/// The number of the task that sums up the others of its stage.
pub const SUM: usize = usize::MAX;
pub const WORK: &str = ".work";
pub const CLAIM: &str = "claim.json";
pub const SENT: &str = "sent";
pub const UNFINISHED: &str = "unfinished-";
const SEAL: &str = "seal.json";

#[derive(Serialize, Deserialize)]
struct Seal {
    /// The hash of its run's identity.
    run: String,
    finished: Box<RawValue>,
    hash: String,
}

#[derive(Serialize, Deserialize)]
pub struct Finished {
    /// Of its files, in the run's work.
    pub folder: String,
    pub files: Vec<FileHash>,
    pub receipt: Receipt,
    /// The hash of the finished work that it has built on. It is void once that is another.
    pub basis: String,
    /// Of all of the above.
    #[serde(skip)]
    pub hash: String,
}

pub struct Work {
    pub path: PathBuf,
    /// The runs whose tasks serve this one, as seals name them. The first is its own.
    pub runs: [String; 2],
    known: Mutex<HashMap<(Stage, usize), Arc<Finished>>>,
}

fn task_name(task: usize) -> String {
    if task == SUM { "sum".into() } else { task.to_string() }
}

fn folder_name(stage: Stage, task: usize) -> String {
    format!("{}-{}", stage.name(), task_name(task))
}

impl Work {
    pub fn new(path: PathBuf, runs: [String; 2]) -> Self {
        Self { path, runs, known: Mutex::default() }
    }

    pub fn is_in_bucket(&self) -> bool {
        is_in_bucket(&self.path)
    }

    fn seals_in_bucket(&self, stage: Stage) -> PathBuf {
        self.path.join("seals").join(stage.name())
    }

    fn seal_path(&self, stage: Stage, task: usize) -> PathBuf {
        match self.is_in_bucket() {
            true => self.seals_in_bucket(stage).join(task_name(task)),
            false => self.path.join(folder_name(stage, task)).join(SEAL),
        }
    }

    /// With [`SUM`], if that is.
    pub fn done(&self, stage: Stage) -> io::Result<BTreeSet<usize>> {
        let (folder, start) = match self.is_in_bucket() {
            true => (self.seals_in_bucket(stage), String::new()),
            false => (self.path.clone(), format!("{}-", stage.name())),
        };
        let number = |name: &str| if name == task_name(SUM) { Some(SUM) } else { name.parse().ok() };
        Ok(names(&folder)?.iter().filter_map(|name| number(name.strip_prefix(&start)?)).collect())
    }

    /// None if its seal cannot be read.
    pub fn run_of(&self, stage: Stage, task: usize) -> Option<String> {
        load::<Seal>(&self.seal_path(stage, task)).ok().map(|seal| seal.run)
    }

    /// The inner error is for a seal that is missing, damaged or another run's.
    fn try_to_load(&self, stage: Stage, task: usize) -> io::Result<Result<Arc<Finished>>> {
        if let Some(known) = locked(&self.known).get(&(stage, task)) {
            return Ok(Ok(known.clone()));
        }
        let text = match read(&self.seal_path(stage, task)) {
            Err(error) if self.is_in_bucket() && error.kind() != io::ErrorKind::NotFound => return Err(error),
            text => text,
        };
        let parse = || {
            let seal: Seal = serde_json::from_slice(&text?)?;
            ensure!(self.runs.contains(&seal.run) && seal.hash == hash(seal.finished.get()), "it is damaged");
            let finished = Arc::new(Finished { hash: seal.hash, ..serde_json::from_str(seal.finished.get())? });
            locked(&self.known).insert((stage, task), finished.clone());
            Ok(finished)
        };
        Ok(parse().with_context(|| format!("cannot read {}", self.seal_path(stage, task).display())))
    }

    pub fn finished(&self, stage: Stage, task: usize) -> Result<Arc<Finished>> {
        self.try_to_load(stage, task)?
    }

    pub fn if_finished(&self, stage: Stage, task: usize) -> io::Result<Option<Arc<Finished>>> {
        Ok(self.try_to_load(stage, task)?.ok())
    }

    /// Whether each of a task's files is as it was written. A bucket checks bytes itself, so there the sizes will do.
    pub fn is_sound(&self, task: &Finished) -> io::Result<bool> {
        let folder = self.path.join(&task.folder);
        if !self.is_in_bucket() || task.files.is_empty() {
            return Ok(task.files.par_iter().all(|file| file.problem_in(&folder).is_none()));
        }
        Object::at(&folder)?.holds(task.files.iter().map(|file| (&file.path, file.bytes)))
    }

    /// Makes finished tasks ones that are still to be done. The sum goes first, since it vouches for the others.
    pub fn discard(&self, stage: Stage, tasks: &BTreeSet<usize>) -> io::Result<()> {
        locked(&self.known).retain(|(of, task), _| *of != stage || !tasks.contains(task));
        if self.is_in_bucket() {
            let names: Vec<String> = tasks.iter().rev().copied().map(task_name).collect();
            return Object::at(&self.seals_in_bucket(stage))?.remove_below(&names);
        }
        for task in tasks.iter().rev() {
            let (bin, place) = (self.scratch()?, self.path.join(folder_name(stage, *task)));
            match fs::rename(&place, bin.path.join("task")) {
                Err(_) if !place.exists() => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Removes the files and folders with `chosen` names.
    pub fn clear(&self, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
        locked(&self.known).clear();
        remove_below(&self.path, chosen)
    }

    pub fn scratch(&self) -> io::Result<Scratch> {
        if self.is_in_bucket() {
            return Ok(Scratch { path: self.path.join("drafts").join(unique_name()), on_disk: None });
        }
        let mut builder = tempfile::Builder::new();
        // As any new folder: workers may run under other accounts.
        let folder =
            builder.prefix(UNFINISHED).permissions(self.path.metadata()?.permissions()).tempdir_in(&self.path)?;
        Ok(Scratch { path: folder.path().to_owned(), on_disk: Some(folder) })
    }

    pub fn draft(&self, stage: Stage, task: usize, basis: String) -> io::Result<Draft<'_>> {
        Ok(Draft { work: self, scratch: self.scratch()?, stage, task, basis })
    }
}

/// A new folder. On disk it is removed unless it is renamed or kept; in a bucket it goes when the run ends.
pub struct Scratch {
    pub path: PathBuf,
    on_disk: Option<TempDir>,
}

impl Scratch {
    pub fn keep(self) {
        drop(self.on_disk.map(TempDir::keep));
    }
}

/// A task that is under way.
pub struct Draft<'w> {
    work: &'w Work,
    scratch: Scratch,
    stage: Stage,
    task: usize,
    basis: String,
}

impl Draft<'_> {
    pub fn path(&self) -> &Path {
        &self.scratch.path
    }

    /// Where its files lie once it is finished, in the run's work.
    pub fn folder(&self) -> String {
        match self.path().strip_prefix(&self.work.path) {
            Ok(inside) if self.work.is_in_bucket() => inside.to_string_lossy().into_owned(),
            _ => folder_name(self.stage, self.task),
        }
    }

    /// Makes it a finished task, with all of its `files`. If another worker has finished it first, that one's stay.
    pub fn seal(&self, receipt: Receipt, files: Vec<FileHash>) -> Result<()> {
        let Self { work, stage, task, .. } = *self;
        let mut finished =
            Finished { folder: self.folder(), files, receipt, basis: self.basis.clone(), hash: String::new() };
        let text = to_raw_value(&finished)?;
        finished.hash = hash(text.get());
        let seal =
            serde_json::to_vec(&Seal { run: work.runs[0].clone(), hash: finished.hash.clone(), finished: text })?;
        let is_first = if work.is_in_bucket() {
            Object::at(&work.seal_path(stage, task))?.put_first(seal.into())?
        } else {
            HashedFile::write_whole(&self.path().join(SEAL), &seal[..])?;
            sync(self.path())?;
            let place = work.path.join(&finished.folder);
            match fs::rename(self.path(), &place) {
                Err(_) if place.exists() => false,
                outcome => outcome.map(|()| true)?,
            }
        };
        if is_first {
            locked(&work.known).insert((stage, task), finished.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::bucket_for_test;

    #[test]
    fn of_two_workers_that_do_one_task_the_first_counts_for_both() {
        let disk = tempfile::tempdir().unwrap();
        for path in [disk.path().to_owned(), bucket_for_test()] {
            let worker = |run: &str| Work::new(path.clone(), [run.into(), run.into()]);
            let (quick, slow) = (worker("ours"), worker("ours"));
            let [late, early] = [&slow, &quick].map(|work| work.draft(Stage::Encode, 7, String::new()).unwrap());
            for (draft, text) in [(early, "first"), (late, "second")] {
                let file = HashedFile::write_whole(&draft.path().join("rows"), text.as_bytes()).unwrap();
                draft.seal(Receipt::default(), vec![file]).unwrap();
            }
            let task = slow.finished(Stage::Encode, 7).unwrap();
            assert_eq!(read(&path.join(&task.folder).join("rows")).unwrap(), b"first");
            assert!(slow.is_sound(&task).unwrap() && worker("theirs").if_finished(Stage::Encode, 7).unwrap().is_none());

            remove_below(&path.join(&task.folder), |name| name == "rows").unwrap();
            assert!(!slow.is_sound(&task).unwrap());
            slow.discard(Stage::Encode, &quick.done(Stage::Encode).unwrap()).unwrap();
            assert!(quick.done(Stage::Encode).unwrap().is_empty());
        }
    }
}
