//! Puts a new output in the place of an old one in a bucket, which has no renaming.
//!
//! ```text
//! 1. write the journal                              every new file is whole in the work, and the old output untouched
//! 2. remove the old manifest, then the old files    from here on, any run that comes finishes the commit
//! 3. have the server copy each new file into place
//! 4. put the new manifest
//! ```
//!
//! Two workers may do this at once: each step does no harm if the other has done it, or a later one.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::commit::{JOURNAL, in_the_way};
use super::work::CLAIM;
use crate::manifest::{MANIFEST, Manifest, hash, is_inside};
use crate::store::{HashedFile, Object, StoredFile, exists, load, store, waiting_together};

/// S3 copies no larger object in one request.
const LARGEST_COPY: u64 = 5 << 30;

/// One copy is slow, so a large output needs many at a time. A small server would be late with so many.
fn copies_at_once(files: usize) -> usize {
    (files / 64).clamp(16, 256)
}

#[derive(Serialize, Deserialize)]
struct NewFile {
    /// In the work.
    from: String,
    /// In the output.
    to: String,
    bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Journal {
    /// The old files that no new one takes the place of.
    left_over: Vec<String>,
    files: Vec<NewFile>,
    manifest: String,
    note: String,
    replaces: Option<String>,
}

/// The note on an output's manifest, if it has a manifest. It has two parts. The first is a hash of the inputs' stamps, so
/// that a later run knows unchanged inputs without reading them. The second differs from that of the manifest before.
pub fn note_on_manifest(output: &Path) -> io::Result<Option<String>> {
    match Object::at(&output.join(MANIFEST))?.version_and_note() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => Ok(Some(found?.1.unwrap_or_default())),
    }
}

pub struct BucketCommit<'c> {
    pub output: &'c Path,
    pub work: &'c Path,
    /// The note on the manifest that was there when the run began.
    pub replaces: &'c Option<String>,
}

impl BucketCommit<'_> {
    /// Replaces the `old` files by the `new`, and their manifest by this one's `text`.
    pub fn replace(
        &self,
        old: &[PathBuf],
        new: &[(PathBuf, String)],
        manifest: &Manifest,
        text: String,
        hash_of_stamps: &str,
    ) -> Result<()> {
        let sizes: HashMap<&str, u64> = manifest.files.iter().map(|file| (&*file.path, file.bytes)).collect();
        let old: HashSet<String> = old.iter().map(|path| path.to_string_lossy().into_owned()).collect();
        let listed = Object::at(self.output)?.list(true)?;
        if let Some(file) = listed.iter().find(|file| sizes.contains_key(&*file.name) && !old.contains(&file.name)) {
            // Unless another worker has begun to publish, or has done so.
            let is_foreign = !self.recover()? && !self.is_replaced()?;
            return if is_foreign { Err(in_the_way(&self.output.join(&file.name))) } else { Ok(()) };
        }
        let mut files = Vec::new();
        for (from, to) in new {
            let from = from.strip_prefix(self.work)?.to_string_lossy().into_owned();
            files.push(NewFile { from, to: to.clone(), bytes: sizes[&**to] });
        }
        let left_over = old.into_iter().filter(|name| !sizes.contains_key(&**name)).collect();
        let note = format!("{hash_of_stamps}-{}", hash(format!("{:?}", self.replaces)));
        let journal = Journal { left_over, files, manifest: text, note, replaces: self.replaces.clone() };
        store(&self.work.join(JOURNAL), &journal)?;
        self.carry_out(journal)?;
        ensure!(
            self.is_replaced()?,
            "another run has cleared this one's work\n  help: run again, once that one has ended"
        );
        Ok(())
    }

    /// Whether there is a manifest, and it is not the one that was there when the run began.
    pub fn is_replaced(&self) -> io::Result<bool> {
        Ok(note_on_manifest(self.output)?.is_some_and(|note| Some(&note) != self.replaces.as_ref()))
    }

    /// Ends a commit that is under way or was cut short. Returns whether there was one.
    pub fn recover(&self) -> Result<bool> {
        let journal: Journal = match load(&self.work.join(JOURNAL)) {
            Err(error) if error.downcast_ref().map(io::Error::kind) == Some(ErrorKind::NotFound) => return Ok(false),
            journal => journal?,
        };
        let are_inside = journal.files.iter().all(|file| is_inside(&file.from) && is_inside(&file.to));
        ensure!(are_inside && journal.left_over.iter().all(is_inside), "{JOURNAL} names a file outside the output");
        self.carry_out(journal).map(|()| true)
    }

    /// The claim is removed right after the last step, and the new files' originals only after that.
    fn is_over(&self) -> io::Result<bool> {
        exists(&self.work.join(CLAIM)).map(|exists| !exists)
    }

    fn are_in_place(&self, files: &[NewFile]) -> io::Result<bool> {
        Object::at(self.output)?.holds(files.iter().map(|file| (&file.to, file.bytes)))
    }

    fn copy(&self, NewFile { from, to, bytes }: &NewFile) -> Result<()> {
        let (from, to) = (self.work.join(from), self.output.join(to));
        let copied = if *bytes <= LARGEST_COPY {
            Object::at(&to)?.copy_from(&Object::at(&from)?)
        } else {
            HashedFile::write_whole(&to, StoredFile::of_work(from.clone(), *bytes).open_whole()?).map(drop)
        };
        copied.with_context(|| format!("cannot copy {} to {}", from.display(), to.display()))
    }

    fn carry_out(&self, journal: Journal) -> Result<()> {
        if self.is_over()? {
            return Ok(());
        }
        let output = Object::at(self.output)?;
        if journal.replaces.is_some() && note_on_manifest(self.output)? == journal.replaces {
            output.remove_below(&[MANIFEST.into()])?;
        }
        output.remove_below(&journal.left_over)?;
        // If another worker has ended the commit meanwhile, the manifest that was just removed may have been the new one.
        if let Err(error) =
            waiting_together(copies_at_once(journal.files.len()), &journal.files, |file| self.copy(file))
            && !(self.is_over()? && self.are_in_place(&journal.files)?)
        {
            return Err(error);
        }
        Ok(Object::at(&self.output.join(MANIFEST))?.put(journal.manifest.into(), Some(journal.note))?)
    }
}
