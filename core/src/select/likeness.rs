//! Whether one record is a near copy of another. Nothing here is an estimate.

use itertools::{EitherOrBoth, Itertools};

use super::units::{Unit, UnitKind, each_unit, hash_units, kind, question_mark};
use crate::processor::random;

const SHINGLE: usize = 5;
/// More units than this in a row are no slip of the pen, but something else that is said.
const LONGEST_EDIT: usize = 3;
/// How many units before a question mark count as the question.
const QUESTION: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Voice {
    Document,
    Prompt,
    Reply,
}

/// The units of a record's texts, each text led by its [`Voice`] and its length.
#[derive(Clone, Default)]
pub struct Wording(pub Vec<u32>);

impl Wording {
    pub fn push(&mut self, voice: Voice, text: &str) {
        self.0.extend([voice as u32, 0]);
        let start = self.0.len();
        // Documents are compared by their words alone. In a question, a sign may be all that differs.
        each_unit(text, |unit, _| {
            if voice != Voice::Document || kind(unit) != UnitKind::Sign {
                self.0.push(unit);
            }
        });
        if self.0.len() == start {
            self.0.push((xxhash_rust::xxh3::xxh3_64(text.trim().as_bytes()) as u32) << 2);
        }
        self.0[start - 1] = (self.0.len() - start) as u32;
    }

    pub fn texts(&self) -> impl Iterator<Item = (Voice, &[Unit])> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let ([voice, length], after) = rest.split_first_chunk()?;
            let units;
            (units, rest) = after.split_at_checked(*length as usize)?;
            Some((*[Voice::Document, Voice::Prompt, Voice::Reply].get(*voice as usize)?, units))
        })
    }

    pub fn shingles(&self) -> impl Iterator<Item = u64> {
        self.texts().flat_map(|(_, units)| shingles(units))
    }

    /// A hash of what copies must have in common: the order of their turns, and the questions and numbers of their prompts.
    pub fn essentials(&self) -> u64 {
        let mut hash = 0;
        for (voice, units) in self.texts() {
            hash = random(hash, voice as u64);
            for (at, unit) in units.iter().enumerate().filter(|_| voice == Voice::Prompt) {
                if *unit == question_mark() {
                    hash = random(hash, hash_units(&units[at.saturating_sub(QUESTION)..at]));
                } else if kind(*unit) == UnitKind::Number {
                    hash = random(hash, u64::from(*unit));
                }
            }
        }
        hash
    }

    pub fn is_copy_of(&self, other: &Self, threshold: f64) -> bool {
        if self.0 == other.0 {
            return true;
        }
        // A long passage that two records share would outweigh a question or an answer that they do not.
        for texts in self.texts().zip_longest(other.texts()) {
            let EitherOrBoth::Both((voice, ours), (_, theirs)) = texts else { return false };
            let is_alike = match voice {
                Voice::Document => true,
                Voice::Prompt => is_lightly_edited(ours, theirs, threshold),
                Voice::Reply => {
                    is_lightly_edited(ours, theirs, threshold) || jaccard(shingles(ours), shingles(theirs)) >= threshold
                }
            };
            if !is_alike {
                return false;
            }
        }
        jaccard(self.shingles(), other.shingles()) >= threshold
    }
}

/// A text of fewer than five units is one shingle.
fn shingles(units: &[Unit]) -> impl Iterator<Item = u64> {
    units.windows(SHINGLE.min(units.len()).max(1)).map(hash_units)
}

fn sorted_set(hashes: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut set: Vec<u64> = hashes.collect();
    set.sort_unstable();
    set.dedup();
    set
}

fn jaccard(ours: impl Iterator<Item = u64>, theirs: impl Iterator<Item = u64>) -> f64 {
    let (ours, theirs) = (sorted_set(ours), sorted_set(theirs));
    let union = ours.iter().merge_join_by(&theirs, Ord::cmp).count();
    (ours.len() + theirs.len() - union) as f64 / union as f64
}

/// Whether two texts differ only by short, scattered edits: of one unit in twenty at the threshold 0.8.
fn is_lightly_edited(mut ours: &[Unit], mut theirs: &[Unit], threshold: f64) -> bool {
    let mut allowed = ((1.0 - threshold) / 4.0 * ours.len().max(theirs.len()) as f64 + 1e-6) as usize;
    loop {
        let equal = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
        (ours, theirs) = (&ours[equal..], &theirs[equal..]);
        if ours.is_empty() && theirs.is_empty() {
            return true;
        }
        let edits = (0..=LONGEST_EDIT.min(ours.len())).cartesian_product(0..=LONGEST_EDIT.min(theirs.len()));
        let meets_again = |(a, b): &(usize, usize)| ours[*a..].iter().take(2).eq(theirs[*b..].iter().take(2));
        match edits.filter(meets_again).min_by_key(|(a, b)| a + b) {
            Some((a, b)) if a.max(b) <= allowed => {
                allowed -= a.max(b);
                (ours, theirs) = (&ours[a..], &theirs[b..]);
            }
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_copies(a: [&str; 2], b: [&str; 2]) -> bool {
        let passage = ('a'..='z').cartesian_product('a'..='j').map(|(x, y)| format!("{x}{y}")).join(" ");
        let [a, b] = [a, b].map(|[prompt, reply]| {
            let mut wording = Wording::default();
            wording.push(Voice::Prompt, &prompt.replace('P', &passage));
            wording.push(Voice::Reply, reply);
            wording
        });
        a.essentials() == b.essentials() && a.is_copy_of(&b, 0.8)
    }

    #[test]
    fn a_shared_passage_makes_no_copy_but_a_slip_does() {
        assert!(are_copies(["read this: P who came?", "Ann"], ["raed this, P WHO came？", "ann."]));
        assert!(!are_copies(["P who came?", "Ann"], ["P who left?", "Ann"]));
        assert!(!are_copies(["P who came?", "Ann"], ["P who came?", "Bo"]));
        assert!(!are_copies(["name the oldest guest here: P", "A"], ["say when all went home: P", "A"]));
        assert!(!are_copies(["P sum up clause 7.", "A"], ["P sum up clause 8.", "A"]));
    }
}
