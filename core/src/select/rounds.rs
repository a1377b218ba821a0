//! The rounds of selecting, and which of them a recipe needs.

use crate::config::{Dedup, Portion, Recipe};
use crate::store::is_in_bucket;

/// A round has one task for each stretch of rows. It starts once the round before it is done.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    /// Counts how many records share each overlap with the evaluation set.
    Tally,
    /// Posts each record's hashes, so that equal ones reach one task.
    Hash,
    /// Finds the records that share a hash.
    Match,
    /// Chooses the few earlier records that each may be a near copy of.
    Rank,
    /// Sends their words to the tasks that compare them.
    Lend,
    Compare,
    /// Leaves out copies and leaks.
    Sift,
    /// Fills the splits that have a count.
    Split,
    /// These two find where each input's `sample` ends: roughly, then exactly.
    Sample,
    Trim,
    /// These two do so for its share of a mixture.
    Weigh,
    TopUp,
    /// Gives each row its place in the output.
    Pick,
    /// Sorts the places, and cuts them into slices.
    Order,
    /// Saves the index for later runs.
    Index,
    /// Sends each row to the task that writes it.
    Deal,
}

impl Round {
    pub const ALL: [Self; 16] = {
        use Round::*;
        [Tally, Hash, Match, Rank, Lend, Compare, Sift, Split, Sample, Trim, Weigh, TopUp, Pick, Order, Index, Deal]
    };

    pub fn name(self) -> &'static str {
        const NAMES: [&str; 16] = [
            "tally", "hash", "match", "rank", "lend", "compare", "sift", "split", "sample", "trim", "weigh", "top-up",
            "pick", "order", "index", "deal",
        ];
        NAMES[self as usize]
    }

    /// In a run that selects at all.
    pub(crate) fn is_needed(self, recipe: &Recipe) -> bool {
        match self {
            Self::Tally => recipe.decontaminate.is_some(),
            Self::Hash | Self::Match => recipe.dedup.is_some(),
            Self::Rank | Self::Lend | Self::Compare => matches!(recipe.dedup, Some(Dedup::Near(_))),
            Self::Sift => recipe.dedup.is_some() || recipe.decontaminate.is_some(),
            Self::Split => recipe.split.values().any(|portion| matches!(portion, Portion::Count(_))),
            Self::Sample | Self::Trim => recipe.input.iter().any(|input| input.sample.is_some()),
            Self::Weigh | Self::TopUp => recipe.mixes(),
            Self::Pick | Self::Order => true,
            Self::Index => recipe.dedup.as_ref().is_some_and(Dedup::saves_index),
            // The survey has the last word.
            Self::Deal => recipe.shuffle || is_in_bucket(&recipe.output.path),
        }
    }
}
