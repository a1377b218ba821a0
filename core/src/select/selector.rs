//! Does the tasks of a round, and sums them up for the rounds that follow.
//!
//! A task reads its stretch, the letters in its bin and the sums so far. It leaves letters, and a small finding for the sum.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::contamination::{ContaminationIndex, Tally};
use super::dedup::Duplicate;
use super::draws::Draws;
use super::inbox::Inbox;
use super::mix::Mixture;
use super::outbox::{Desk, Letter, Posted};
use super::picks::starts;
use super::rounds::Round;
use super::slices::SliceSize;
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
    finding: String,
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
    finding: String,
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

pub struct Selector<'s> {
    pub recipe: &'s Recipe,
    /// Only the rounds up to `sift` need it.
    pub evaluation: Option<&'s ContaminationIndex>,
    pub spools: &'s Spools,
    pub slice_size: SliceSize,
    pub summary: &'s (dyn Fn(Round) -> Result<Summary> + Sync),
    pub report: Report<'s>,
}

/// What the tasks of a round have in common, of the earlier rounds' sums.
pub struct Known<'s> {
    pub(super) tally: Tally,
    pub(super) draws: Draws<'s>,
}

impl<'s> Selector<'s> {
    pub fn known_before(&self, round: Round) -> Result<Known<'s>> {
        let tally = if matches!(round, Round::Hash | Round::Sift) { self.found(Round::Tally, round)? } else { None };
        Ok(Known { tally: tally.unwrap_or_default(), draws: Draws::before(self, round)? })
    }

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

    pub fn run(&self, round: Round, known: &Known, task: usize, desk: &mut Desk) -> Result<Handed> {
        let (tally, draws, nothing) = (&known.tally, &known.draws, |()| Handed::default());
        let handed = match round {
            Round::Tally => Handed::finding(&self.tally(task)?)?,
            Round::Hash => self.post_hashes(task, tally, desk).map(nothing)?,
            Round::Match if self.is_near() => self.arrange_meetings(task, desk).map(nothing)?,
            Round::Match => self.find_exact_copies(task, desk).map(nothing)?,
            Round::Rank => self.rank(task, desk).map(nothing)?,
            Round::Lend => self.lend(task, desk).map(nothing)?,
            Round::Compare => self.compare(task, desk).map(nothing)?,
            Round::Sift => self.sift(task, tally, desk)?,
            Round::Split => Handed::finding(&draws.draw_prompts(self.survivors(task)?)?)?,
            Round::Sample => Handed::finding(&draws.stock_of_records(self.survivors(task)?)?)?,
            Round::Trim => Handed::finding(&draws.undecided_records(self.survivors(task)?)?)?,
            Round::Weigh => Handed::finding(&draws.stock_of_tokens(self.survivors(task)?)?)?,
            Round::TopUp => Handed::finding(&draws.undecided_rows(self.survivors(task)?)?)?,
            Round::Pick => self.pick(task, draws, desk)?,
            Round::Order => Handed::finding(&self.order(task, draws, desk)?)?,
            Round::Index => Handed { index: self.save_index(task, desk)?, ..Handed::default() },
            Round::Deal => self.deal(task, desk).map(nothing)?,
        };
        Ok(Handed { posted: desk.posted.clone(), ..handed })
    }

    /// `tasks` are all of the round.
    pub fn sum(&self, round: Round, tasks: &[&Handed], desk: &mut Desk) -> Result<Summary> {
        use serde_json::to_string as json;
        let mut posts: Vec<Posted> = tasks.iter().map(|task| task.posted.clone()).collect();
        let draws = || Draws::before(self, round);
        if round == Round::Compare {
            self.settle(&posts, desk)?;
        }
        let finding = match round {
            Round::Tally => json(&findings(tasks)?.into_iter().fold(Tally::default(), Tally::merged))?,
            Round::Split => json(&draws()?.splits.fill_counts(findings(tasks)?)?)?,
            Round::Sample => json(&draws()?.samples.cut_roughly(self.recipe, &findings(tasks)?)?)?,
            Round::Trim => json(&draws()?.samples.cut_exactly(&findings::<Vec<_>>(tasks)?.concat()))?,
            Round::Weigh => json(&Mixture::new(self.recipe, &findings(tasks)?)?)?,
            Round::TopUp => {
                let mixture: Mixture = (self.summary)(Round::Weigh)?.finding()?;
                json(&mixture.topped_up(&findings::<Vec<_>>(tasks)?.concat()))?
            }
            Round::Pick => json(&starts(&findings(tasks)?))?,
            Round::Order => json(&self.selection(draws()?, &findings(tasks)?)?)?,
            _ => String::new(),
        };
        posts.push(desk.posted.clone());
        Ok(Summary { posts, finding })
    }
}
