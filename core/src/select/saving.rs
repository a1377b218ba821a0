//! Writes the index for later runs, with the records that are in the output.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::inbox::Inbox;
use super::letters::Letter;
use super::outbox::Desk;
use super::rounds::Round;
use super::saved::{SAVED_FILES, SavedRecord};
use super::selector::Selector;
use super::spool::{MeetingKey, SpoolFile};
use crate::store::{FileHash, HashedFile};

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
