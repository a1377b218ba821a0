//! The index that a run saves, so that later runs can drop copies of the records which it has written.
//!
//! Each unit gives a part of three files. Its numbers are little-endian, as are all machines that we run on.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytemuck::{Pod, Zeroable};

use super::spool::{Entry, Mark, SpoolFile};
use crate::manifest::FileHash;

/// Goes up whenever a record would get other hashes or another wording.
pub const INDEX_VERSION: u32 = 1;
pub const INDEX_FOLDER: &str = "dedup-index";
pub const SAVED_FILES: [SpoolFile; 3] = [SpoolFile::Index, SpoolFile::Keys, SpoolFile::Wordings];

/// What dedup needs of an [`Entry`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SavedRecord {
    pub content: [u64; 2],
    pub wording: [u64; 2],
}

impl SavedRecord {
    pub fn entry(self, row: u64, part: usize) -> Entry {
        let Self { content, wording } = self;
        Entry { content, wording, row, source: part as u32, starts_record: 1, ..Entry::default() }
    }
}

/// A part of an earlier run's index.
#[derive(Clone)]
pub struct SavedPart {
    /// As the recipe spells it.
    pub output: String,
    folder: PathBuf,
    /// Its files' path in that folder, without an ending.
    stem: String,
    files: Vec<FileHash>,
}

/// The parts among the files of the `output` in a folder.
pub fn index_parts(output: &str, folder: &Path, files: &[FileHash]) -> Vec<SavedPart> {
    let stem = |file: &FileHash| file.path.rsplit_once('.').unwrap_or_default().0.to_owned();
    let parts = files.chunk_by(|a, b| stem(a) == stem(b)).filter(|files| files[0].path.starts_with(INDEX_FOLDER));
    let part = |files: &[FileHash]| SavedPart {
        output: output.to_owned(),
        folder: folder.to_owned(),
        stem: stem(&files[0]),
        files: files.to_vec(),
    };
    parts.map(part).collect()
}

impl SavedPart {
    pub(super) fn path(&self, file: SpoolFile) -> PathBuf {
        self.folder.join(format!("{}.{}", self.stem, file.name()))
    }

    /// The size of each of its files.
    pub(super) fn end(&self) -> Mark {
        let mut end = Mark::default();
        for kind in SAVED_FILES {
            end[kind as usize] =
                self.files.iter().find(|file| file.path.ends_with(kind.name())).map_or(0, |file| file.bytes);
        }
        end
    }

    pub(super) fn records(&self) -> u64 {
        self.end()[SpoolFile::Index as usize] / size_of::<SavedRecord>() as u64
    }

    pub(super) fn verify(&self) -> Result<()> {
        if let Some(problem) = self.files.iter().find_map(|file| file.problem_in(&self.folder)) {
            bail!("the index of {} is damaged: {problem}\n  help: run its recipe again, with --overwrite", self.output);
        }
        Ok(())
    }
}
