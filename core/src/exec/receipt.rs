//! What a finished task says of its work.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::stamp::Stamp;
use crate::manifest::{Counts, FileHash, Histogram, Records, Totals, add_counts, add_paths};
use crate::processor::Column;
use crate::read::{Digest, Part};
use crate::select::Selection;
use crate::show::RowView;
use crate::write::Facts;

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    pub seen: Seen,
    /// For each piece of its unit.
    pub parts: Vec<PartRead>,
    /// Its files with lines for `rejects.jsonl`. Those of a unit are numbered from the unit's start.
    pub rejects: Vec<String>,
    /// The task met a loss weight that its shards have no column for, and stopped.
    pub needs_weights: bool,
    pub selection: Selection,
    pub written: Option<Written>,
}

/// What is known of some records.
#[derive(Default, Serialize, Deserialize)]
pub struct Seen {
    pub records: Records,
    pub notes: Counts,
    pub unread: Counts,
    pub facts: Facts,
}

impl Seen {
    pub fn add(&mut self, more: &Self, columns: &[Column]) -> Result<()> {
        self.records.add(&more.records);
        add_counts(&mut self.notes, &more.notes);
        add_paths(&mut self.unread, &more.unread);
        self.facts.add(&more.facts, columns)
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

/// What one task wrote.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    pub split: String,
    /// The files of each shard, in the task's folder.
    pub shards: Vec<Vec<FileHash>>,
    /// The records that have a row here, and in no earlier task.
    pub records: u64,
    /// Before packing.
    pub tokens_taken: u64,
    pub has_date_like_text: bool,
    pub totals: Totals,
    pub lengths: Histogram,
    pub samples: Vec<RowView>,
}
