//! What a finished task says of its work.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::plan::Piece;
use super::stamp::Stamp;
use crate::lengths::LengthCounts;
use crate::manifest::{Counts, FileHash, Histogram, InputSummary, Records, Totals, add_counts, add_paths};
use crate::processor::Column;
use crate::read::{Digest, Part};
use crate::resolve::Job;
use crate::select::{Handed, Outline, Summary, Survey};
use crate::show::RowView;
use crate::steps::Scores;
use crate::write::Facts;

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub seen: Seen,
    /// For each piece of its unit.
    pub parts: Vec<PartRead>,
    /// The task met a loss weight that its shards have no column for, and stopped.
    pub needs_weights: bool,
    pub counted: Vec<Counted>,
    /// Of the spool that it has written.
    pub outline: Outline,
    /// By a task of a round.
    pub handed: Handed,
    /// These two are for the sums of `encode` and of a round.
    pub survey: Survey,
    pub summary: Summary,
    pub written: Option<Written>,
}

/// What is known of some records.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    pub inputs: BTreeMap<usize, InputSeen>,
    pub notes: Counts,
    pub unread: Counts,
    pub facts: Facts,
    /// The sum of the fingerprints of their images.
    pub images: u64,
}

impl Seen {
    pub fn add(&mut self, more: &Self, columns: &[Column]) -> Result<()> {
        add_inputs(&mut self.inputs, &more.inputs);
        self.images = self.images.wrapping_add(more.images);
        add_counts(&mut self.notes, &more.notes);
        add_paths(&mut self.unread, &more.unread);
        Ok(self.facts.add(&more.facts, columns)?)
    }

    pub fn summaries(&self, job: &Job, limits: &[u64]) -> Vec<InputSummary> {
        let (mut summaries, nothing) = (Vec::new(), InputSeen::default());
        for (input, keys) in job.recipe.input.iter().enumerate() {
            let InputSeen { records, samples, tokens, lengths, .. } = self.inputs.get(&input).unwrap_or(&nothing);
            summaries.push(InputSummary {
                name: keys.title().to_owned(),
                records: records.clone(),
                samples: *samples,
                tokens: *tokens,
                lengths: lengths.summary(limits),
            });
        }
        summaries
    }
}

/// Each count is made where it happens: `records.kept`, `samples` and `tokens` as rows are written.
#[derive(Default, Serialize, Deserialize)]
pub struct InputSeen {
    pub records: Records,
    pub samples: u64,
    pub tokens: u64,
    pub lengths: LengthCounts,
    pub scores: Scores,
}

pub fn add_inputs(to: &mut BTreeMap<usize, InputSeen>, more: &BTreeMap<usize, InputSeen>) {
    for (input, more) in more {
        let sum = to.entry(*input).or_default();
        sum.records.add(&more.records);
        sum.samples += more.samples;
        sum.tokens += more.tokens;
        sum.lengths.add(&more.lengths);
        sum.scores.add(&more.scores);
    }
}

#[derive(Serialize, Deserialize)]
pub struct PartRead {
    pub part: Part,
    pub stamp: Stamp,
    /// None with a `limit`, where the plan has hashed the records.
    pub digest: Option<Digest>,
    pub lines: u64,
}

/// The lines of a part, while its file had that stamp.
#[derive(Clone, Serialize, Deserialize)]
pub struct Counted {
    pub piece: Piece,
    pub stamp: Stamp,
    pub lines: u64,
}

/// What one task wrote.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    pub split: String,
    /// The files of each shard, in the task's folder.
    pub shards: Vec<Vec<FileHash>>,
    pub shard_rows: Vec<u64>,
    /// Before packing. A record is counted by the first task that has a row of it.
    pub taken: BTreeMap<usize, InputSeen>,
    pub has_date_like_text: bool,
    pub totals: Totals,
    pub lengths: Histogram,
    pub samples: Vec<RowView>,
}
