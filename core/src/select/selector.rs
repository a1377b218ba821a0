//! What every task of a round works with, and what it leaves.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contamination::ContaminationIndex;
use super::copies::Duplicate;
use super::inbox::Inbox;
use super::letters::{Letter, Posted};
use super::outbox::Desk;
use super::rounds::Round;
use super::spool::Entry;
use super::spools::Spools;
use crate::config::{Dedup, Recipe};
use crate::manifest::{FileHash, REJECTS, Records};
use crate::processor::Reject;
use crate::store::HashedFile;

/// Why a record was left out.
pub enum Dropped {
    CopyOf(Duplicate),
    /// Its `source` is a part of the saved indexes.
    CopyOfEarlier(Duplicate),
    Contaminated(Reject),
    NotInSample,
    NotInMixture,
}

/// Writes the line for a record that is left out, and returns why it is.
type Report<'r> = &'r (dyn Fn(&Entry, Dropped, &mut dyn Write) -> io::Result<Reject> + Sync);

/// What a task leaves, beside its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Handed {
    pub posted: Posted,
    /// JSON, of a type that the round knows.
    pub(super) finding: String,
    /// For each input, the records that it has left out. Their lines are in its `rejects.jsonl`.
    pub losses: BTreeMap<usize, Records>,
    /// Its files of the index for later runs.
    pub index: Vec<FileHash>,
}

impl Handed {
    pub(super) fn finding(finding: &impl Serialize) -> Result<Self> {
        Ok(Self { finding: serde_json::to_string(finding)?, ..Self::default() })
    }

    pub(super) fn with_losses(self, losses: BTreeMap<usize, Records>) -> Self {
        Self { losses, ..self }
    }
}

pub(super) fn findings<T: DeserializeOwned>(tasks: &[&Handed]) -> Result<Vec<T>> {
    tasks.iter().map(|task| Ok(serde_json::from_str(&task.finding)?)).collect()
}

/// All that later rounds need of a round, so that they need not ask each of its tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Summary {
    /// For each task, and then for the sum itself.
    pub(super) posts: Vec<Posted>,
    pub(super) finding: String,
}

impl Summary {
    pub fn finding<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(serde_json::from_str(&self.finding)?)
    }
}

/// The lines and the counts of the records that a task leaves out.
pub(super) struct Losses<'r> {
    report: Report<'r>,
    lines: BufWriter<HashedFile>,
    records: BTreeMap<usize, Records>,
}

impl Losses<'_> {
    pub fn add(&mut self, entry: &Entry, why: Dropped) -> io::Result<()> {
        let reject = (self.report)(entry, why, &mut self.lines)?;
        self.records.entry(entry.input as usize).or_default().count_lost(&reject);
        Ok(())
    }

    pub fn finish(self, desk: &mut Desk) -> io::Result<BTreeMap<usize, Records>> {
        desk.files.push(self.lines.into_inner()?.finish()?);
        Ok(self.records)
    }
}

/// How large a slice is to be.
#[derive(Clone, Copy)]
pub struct SliceSize {
    pub bytes: u64,
    /// All but the last of a split have a multiple of this many rows.
    pub rows_together: u64,
}

pub struct Selector<'s> {
    pub recipe: &'s Recipe,
    /// Only the rounds up to `sift` need it.
    pub evaluation: Option<&'s ContaminationIndex>,
    pub spools: &'s Spools,
    pub slice_size: SliceSize,
    pub summary: &'s (dyn Fn(Round) -> Result<Summary> + Sync),
    pub report: Report<'s>,
}

impl<'s> Selector<'s> {
    /// What a round has found, if the recipe has it and it comes `before` another.
    pub(super) fn found<T: DeserializeOwned>(&self, round: Round, before: Round) -> Result<Option<T>> {
        if round >= before || !round.is_needed(self.recipe) {
            return Ok(None);
        }
        (self.summary)(round)?.finding().map(Some)
    }

    pub(super) fn inbox<L: Letter>(&self, round: Round, bin: usize) -> Result<Inbox<L>> {
        Ok(Inbox::open(&self.spools.work, &(self.summary)(round)?.posts, bin)?)
    }

    pub(super) fn losses(&self, desk: &Desk) -> io::Result<Losses<'s>> {
        let lines = BufWriter::new(HashedFile::create(&desk.folder.join(REJECTS))?);
        Ok(Losses { report: self.report, lines, records: BTreeMap::new() })
    }

    pub(super) fn is_near(&self) -> bool {
        matches!(self.recipe.dedup, Some(Dedup::Near(_)))
    }
}
