//! Whether one record is a near copy of another. Nothing here is an estimate.

use std::ops::Range;

use itertools::{EitherOrBoth, Itertools};

use super::units::{Unit, UnitKind, each_unit, hash_units, kind, question_mark};

const SHINGLE: usize = 5;
/// More units than this in a row are no slip of the pen, but something else that is said.
const LONGEST_EDIT: usize = 3;
/// How many units before a question mark count as the question.
const QUESTION: usize = 20;
/// A question with no mark stands within so many units of either end of its prompt.
const EDGE: usize = 16;
/// Equal replies of this many units show that the same was asked. Shorter ones may be labels.
const TELLING_REPLY: usize = 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Voice {
    Document,
    Prompt,
    Reply,
}

/// A record's texts, each as its [`Voice`], its counts of units and of question marks, and then those.
#[derive(Clone, Default)]
pub struct Wording(pub Vec<u32>);

#[derive(Clone, Copy)]
pub struct Text<'w> {
    pub voice: Voice,
    pub units: &'w [Unit],
    /// For each question mark, how many units stand before it.
    marks: &'w [u32],
}

impl Wording {
    pub fn push(&mut self, voice: Voice, text: &str) {
        self.0.extend([voice as u32, 0, 0]);
        let (start, mut marks) = (self.0.len(), Vec::new());
        each_unit(text, |unit, _| match (kind(unit), voice) {
            // Documents are compared by their words alone. In a question, a sign may be all that differs.
            (UnitKind::Sign, Voice::Document) => {}
            (UnitKind::Sign, _) if unit == question_mark() => marks.push((self.0.len() - start) as u32),
            _ => self.0.push(unit),
        });
        if self.0.len() == start {
            self.0.push((xxhash_rust::xxh3::xxh3_64(text.trim().as_bytes()) as u32) << 2);
        }
        self.0[start - 2] = (self.0.len() - start) as u32;
        self.0[start - 1] = marks.len() as u32;
        self.0.extend(marks);
    }

    pub fn texts(&self) -> impl Iterator<Item = Text<'_>> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || {
            let ([voice, units, marks], after) = rest.split_first_chunk()?;
            let (units, after) = after.split_at_checked(*units as usize)?;
            let (marks, after) = after.split_at_checked(*marks as usize)?;
            rest = after;
            Some(Text { voice: *[Voice::Document, Voice::Prompt, Voice::Reply].get(*voice as usize)?, units, marks })
        })
    }

    pub fn shingles(&self) -> impl Iterator<Item = u64> {
        self.texts().flat_map(|text| shingles(text.units))
    }

    pub fn is_copy_of(&self, other: &Self, threshold: f64) -> bool {
        if self.0 == other.0 {
            return true;
        }
        let last_reply = self.texts().filter(|text| text.voice == Voice::Reply).last();
        let reply_tells = last_reply.is_some_and(|reply| reply.units.len() >= TELLING_REPLY);
        // A long passage that two records share would outweigh a question or an answer that they do not.
        for texts in self.texts().zip_longest(other.texts()) {
            let EitherOrBoth::Both(ours, theirs) = texts else { return false };
            let is_alike = match ours.voice {
                _ if ours.voice != theirs.voice => false,
                Voice::Document => true,
                Voice::Prompt => asks_the_same(ours, theirs, reply_tells, threshold),
                Voice::Reply => answers_the_same(ours.units, theirs.units, threshold),
            };
            if !is_alike {
                return false;
            }
        }
        jaccard(self.shingles(), other.shingles()) >= threshold
    }
}

fn is_number(unit: &Unit) -> bool {
    kind(*unit) == UnitKind::Number
}

fn asks_the_same(ours: Text, theirs: Text, reply_tells: bool, threshold: f64) -> bool {
    let (shorter, longer) =
        if ours.units.len() < theirs.units.len() { (ours.units, theirs.units) } else { (theirs.units, ours.units) };
    // "Please" before it, or thanks after it.
    let added = longer.len() - shorter.len();
    if reply_tells
        && (longer.ends_with(shorter) || (0..=added.min(EDGE)).any(|before| longer[before..].starts_with(shorter)))
    {
        return true;
    }
    let may_be_asking = |text: Text, edit: &Range<usize>| {
        let is_in_question =
            text.marks.iter().any(|mark| edit.start < *mark as usize && *mark as usize <= edit.end + QUESTION);
        let is_at_edge = edit.start < EDGE || text.units.len() < edit.end + EDGE;
        is_in_question || is_at_edge && !reply_tells || text.units[edit.clone()].iter().any(is_number)
    };
    is_lightly_edited(ours.units, theirs.units, threshold, |a, b| {
        !may_be_asking(ours, &a) && !may_be_asking(theirs, &b)
    })
}

fn answers_the_same(ours: &[Unit], theirs: &[Unit], threshold: f64) -> bool {
    let result = |units: &[Unit]| units.iter().rev().take(8).copied().find(is_number);
    if result(ours).zip(result(theirs)).is_some_and(|(ours, theirs)| ours != theirs) {
        return false;
    }
    is_lightly_edited(ours, theirs, threshold, |_, _| true) || jaccard(shingles(ours), shingles(theirs)) >= threshold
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
/// `is_slip` judges each by its place in the two.
fn is_lightly_edited(
    ours: &[Unit],
    theirs: &[Unit],
    threshold: f64,
    is_slip: impl Fn(Range<usize>, Range<usize>) -> bool,
) -> bool {
    let mut allowed = ((1.0 - threshold) / 4.0 * ours.len().max(theirs.len()) as f64 + 1e-6) as usize;
    let (mut here, mut there) = (0, 0);
    loop {
        let equal = ours[here..].iter().zip(&theirs[there..]).take_while(|(a, b)| a == b).count();
        (here, there) = (here + equal, there + equal);
        if here == ours.len() && there == theirs.len() {
            return true;
        }
        let ends = (here..=ours.len().min(here + LONGEST_EDIT))
            .cartesian_product(there..=theirs.len().min(there + LONGEST_EDIT));
        let meets_again = |(a, b): &(usize, usize)| ours[*a..].iter().take(2).eq(theirs[*b..].iter().take(2));
        let Some((a, b)) = ends.filter(meets_again).min_by_key(|(a, b)| a + b) else { return false };
        let edited = (a - here).max(b - there);
        if edited > allowed || !is_slip(here..a, there..b) {
            return false;
        }
        allowed -= edited;
        (here, there) = (a, b);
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
            wording.push(Voice::Reply, &reply.replace('P', &passage));
            wording
        });
        a.is_copy_of(&b, 0.8)
    }

    #[test]
    fn a_shared_passage_makes_no_copy_but_a_slip_does() {
        assert!(are_copies(["P read this: P who came?", "Ann"], ["P raed this, P WHO came", "ann."]));
        assert!(are_copies(["who came?", "P"], ["1. please, who came? thanks to you all", "P"]));
        assert!(!are_copies(
            ["P does it mention mould. say yes or no.", "no"],
            ["P does it mention rust. say yes or no.", "no"]
        ));
        assert!(!are_copies(["how many?", "P #### 18"], ["how many?", "P #### 20"]));
        assert!(!are_copies(["P who came?", "Ann"], ["P who left?", "Ann"]));
        assert!(!are_copies(["P who came?", "Ann"], ["P who came?", "Bo"]));
        assert!(!are_copies(["name the oldest guest here: P", "A"], ["say when all went home: P", "A"]));
        assert!(!are_copies(["P sum up clause 7.", "A"], ["P sum up clause 8.", "A"]));
    }
}
