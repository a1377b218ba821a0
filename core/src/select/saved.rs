//! The index that a run saves, so that later runs can drop copies of the records which it has written.
//!
//! Each unit gives a part of three files. Its numbers are little-endian, as are all machines that we run on.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::inbox::Inbox;
use super::outbox::{Desk, Letter};
use super::rounds::Round;
use super::selector::Selector;
use super::spool::{Entry, Mark, MeetingKey, SpoolFile};
use crate::manifest::FileHash;
use crate::store::HashedFile;

/// Goes up whenever a record would get other hashes or another wording.
pub const INDEX_VERSION: u32 = 1;
pub const INDEX_FOLDER: &str = "dedup-index";
const SAVED_FILES: [SpoolFile; 3] = [SpoolFile::Index, SpoolFile::Keys, SpoolFile::Wordings];

/// What dedup needs of an [`Entry`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SavedRecord {
    content: [u64; 2],
    wording: [u64; 2],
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

/// The first row of a record that is in the output.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
pub struct WrittenRecord {
    pub row: u64,
}

impl Letter for WrittenRecord {
    const FILE: &str = "written";
}

impl Selector<'_> {
    /// The task that saves a unit's part.
    pub(super) fn saver_of(&self, unit: usize) -> usize {
        self.spools.stretch_of(self.spools.first_row_of(unit))
    }

    pub(super) fn save_index(&self, task: usize, desk: &mut Desk) -> Result<Vec<FileHash>> {
        let mut written = self.inbox(Round::Pick, task)?;
        for unit in (0..self.spools.survey.units.len()).filter(|unit| self.saver_of(*unit) == task) {
            desk.files.extend(self.save_part(unit, &mut written, &desk.folder)?);
        }
        Ok(desk.files.clone())
    }

    fn save_part(&self, unit: usize, written: &mut Inbox<WrittenRecord>, folder: &Path) -> Result<[FileHash; 3]> {
        let (spools, whole) = (self.spools, [self.spools.whole_unit(unit)]);
        let stem = format!("part-{unit:05}-of-{:05}", spools.survey.units.len());
        let [records, keys, wordings] =
            SAVED_FILES.map(|file| HashedFile::create(&folder.join(format!("{stem}.{}", file.name()))));
        let (mut records, mut keys, mut wordings) = (records?, keys?, wordings?);
        let (mut all_keys, mut all_wordings) =
            (spools.meeting_keys(&whole).peekable(), spools.bodies(&whole, SpoolFile::Wordings));
        let mut saved = 0;
        for entry in spools.records(&whole) {
            let entry = entry?;
            let own_keys = all_keys.peeking_take_while(|key| !key.as_ref().is_ok_and(|key| key.row > entry.row));
            let (own_keys, wording): (Vec<MeetingKey>, _) = (own_keys.try_collect()?, all_wordings.next_of(&entry)?);
            if written.next_if(|written| written.row == entry.row)?.is_none() {
                continue;
            }
            let record = SavedRecord { content: entry.content, wording: [wordings.size() / 4, entry.wording[1]] };
            records.write_all(bytemuck::bytes_of(&record))?;
            for MeetingKey { key, .. } in own_keys {
                keys.write_all(bytemuck::bytes_of(&MeetingKey { key, row: saved }))?;
            }
            wordings.write_all(wording)?;
            saved += 1;
        }
        Ok([records.finish()?, keys.finish()?, wordings.finish()?])
    }
}
