//! Finds near copies: records that are like an earlier one that is kept.
//!
//! ```text
//! match     by key     each record meets the first and the latest few that share a key with it
//! rank      by row     the likeliest of those it has met are its candidates
//! lend      by row     a candidate's words go to each stretch that asks for them, once
//! compare   by row     which pairs are alike
//! its sum   in order   which records stay, at one bit for each
//! ```

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::io;

use anyhow::Result;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::copies::{Duplicate, Record};
use super::inbox::{Bin, Inbox};
use super::letters::{Letter, Posted};
use super::likeness::Wording;
use super::outbox::{Desk, Outbox, PostWriter};
use super::rounds::Round;
use super::selector::Selector;
use super::spool::{MeetingKey, SpoolFile};
use crate::config::Dedup;
use crate::store::Mirror;

/// With so few comparisons for each record, time stays linear however many are alike. See [`Met::candidates`].
const MOST_CLOSE: usize = 8;
const MOST_LEADERS: usize = 4;
/// A record meets so many of the first records with a key, and so many of the latest.
const FIRST: usize = 3;
const LATEST: usize = 4;
/// The words of a stretch's records that have candidates.
const ASKING: &str = "asking";

impl Letter for MeetingKey {
    const FILE: &str = "keys";
}

/// Its body is the earlier rows that it meets under one key.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Meeting {
    row: u64,
    /// How many earlier records have the key.
    crowd: u64,
}

impl Letter for Meeting {
    const FILE: &str = "meetings";

    fn body_bytes(&self) -> usize {
        8 * (FIRST + LATEST).min(self.crowd as usize)
    }
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Pair {
    row: u64,
    candidate: u64,
}

impl Letter for Pair {
    const FILE: &str = "pairs";
}

#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Request {
    candidate: u64,
    stretch: u64,
}

impl Letter for Request {
    const FILE: &str = "requests";
}

/// Its body is the candidate's wording.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Loan {
    candidate: u64,
    record: Record,
    bytes: u32,
    /// It has no candidates of its own.
    is_surely_kept: u32,
}

impl Letter for Loan {
    const FILE: &str = "loans";

    fn body_bytes(&self) -> usize {
        self.bytes as usize
    }
}

/// A pair, in the order in which the loans arrive.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C)]
struct Comparison {
    candidate: u64,
    row: u64,
    content: [u64; 2],
    /// Where the row's wording lies in [`ASKING`].
    offset: u64,
    bytes: u64,
}

impl Letter for Comparison {
    const FILE: &str = "comparisons";
}

/// It is a copy if the earlier record is kept.
#[derive(Clone, Copy, Pod, Zeroable, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
struct Likeness(Duplicate);

impl Letter for Likeness {
    const FILE: &str = "alike";
}

/// A bit for each of some rows.
struct RowSet {
    first: u64,
    words: Vec<u64>,
}

impl RowSet {
    fn empty(rows: &std::ops::Range<u64>) -> Self {
        Self { first: rows.start, words: vec![0; (rows.end - rows.start).div_ceil(64) as usize] }
    }

    fn has(&self, row: u64) -> bool {
        self.words[((row - self.first) / 64) as usize] >> ((row - self.first) % 64) & 1 == 1
    }

    fn add(&mut self, row: u64) {
        self.words[((row - self.first) / 64) as usize] |= 1 << ((row - self.first) % 64);
    }
}

/// The earlier rows that one record has met, each with a score for each meeting.
#[derive(Default)]
struct Met {
    all: Vec<(u64, u64)>,
    /// The first record with each of its keys.
    leaders: Vec<(u64, u64)>,
}

/// The rows with the highest sums, and of those the earliest.
fn best(scores: &mut [(u64, u64)], count: usize) -> impl Iterator<Item = u64> + use<> {
    scores.sort_unstable();
    let sum = |own: &[(u64, u64)]| (Reverse(own.iter().map(|(_, score)| score).sum::<u64>()), own[0].0);
    scores.chunk_by(|a, b| a.0 == b.0).map(sum).sorted_unstable().take(count).map(|(_, row)| row)
}

impl Met {
    fn add(&mut self, meeting: Meeting, body: &[u8]) {
        let rows = body.as_chunks().0.iter().map(|row| u64::from_ne_bytes(*row));
        // A meeting in a crowd says little.
        self.all.extend(rows.clone().map(|row| (row, (1 << 32) / meeting.crowd.max(1))));
        self.leaders.extend(rows.take(1).map(|row| (row, 1)));
    }

    /// In rising order. Among many copies the closest are copies too, and the one that is kept leads their crowds.
    fn candidates(&mut self) -> impl Iterator<Item = u64> + use<> {
        let (close, leaders) = (best(&mut self.all, MOST_CLOSE), best(&mut self.leaders, MOST_LEADERS));
        self.all.clear();
        self.leaders.clear();
        close.chain(leaders).sorted_unstable().dedup()
    }
}

impl Selector<'_> {
    pub(super) fn arrange_meetings(&self, bin: usize, desk: &mut Desk) -> Result<()> {
        let (mut keys, mut meetings) = (self.inbox::<MeetingKey>(Round::Hash, bin)?, Outbox::new(desk));
        let mut met = VecDeque::new();
        while let Some(first) = keys.next_letter()? {
            self.spools.progress.go_on()?;
            met.clear();
            met.push_back(first.row);
            let mut crowd = 1;
            while let Some(MeetingKey { row, .. }) = keys.next_if(|next| next.key == first.key)? {
                // What an earlier run has written stays, whatever it is like.
                if row >= self.spools.saved_rows() {
                    let body = bytemuck::cast_slice(met.make_contiguous());
                    meetings.put(self.spools.stretch_of(row), Meeting { row, crowd }, body)?;
                }
                if met.len() == FIRST + LATEST {
                    met.remove(FIRST);
                }
                met.push_back(row);
                crowd += 1;
            }
        }
        Ok(meetings.finish(desk)?)
    }

    pub(super) fn rank(&self, stretch: usize, desk: &mut Desk) -> Result<()> {
        let mut meetings = self.inbox::<Meeting>(Round::Match, stretch)?;
        let (mut pairs, mut requests) = (PostWriter::create(desk, Pair::FILE)?, Outbox::new(desk));
        let mut met = Met::default();
        while let Some(meeting @ Meeting { row, .. }) = meetings.next_letter()? {
            self.spools.progress.go_on()?;
            met.add(meeting, meetings.body());
            if meetings.peek().is_some_and(|next| next.row == row) {
                continue;
            }
            for candidate in met.candidates().filter(|candidate| *candidate < row) {
                pairs.put(stretch, &Pair { row, candidate }, &[])?;
                requests.put(self.spools.stretch_of(candidate), Request { candidate, stretch: stretch as u64 }, &[])?;
            }
        }
        pairs.finish(desk)?;
        Ok(requests.finish(desk)?)
    }

    pub(super) fn lend(&self, stretch: usize, desk: &mut Desk) -> Result<()> {
        let mut pairs = self.inbox::<Pair>(Round::Rank, stretch)?;
        let mut requests = self.inbox::<Request>(Round::Rank, stretch)?;
        let (mut asking, mut comparisons, mut loans) =
            (PostWriter::create(desk, ASKING)?, Outbox::new(desk), Outbox::new(desk));
        let spans = self.spools.spans(stretch);
        let (mut records, mut wordings) = (self.spools.records(spans), self.spools.bodies(spans, SpoolFile::Wordings));
        while (pairs.peek().is_some() || requests.peek().is_some())
            && let Some(entry) = records.next().transpose()?
        {
            let (row, wording) = (entry.row, wordings.next_of(&entry)?);
            let (offset, bytes) = (asking.size(), wording.len() as u64);
            let has_candidates = pairs.peek().is_some_and(|pair| pair.row == row);
            if has_candidates {
                asking.put_bytes(stretch, wording)?;
            }
            while let Some(Pair { candidate, .. }) = pairs.next_if(|pair| pair.row == row)? {
                comparisons.put(stretch, Comparison { candidate, row, content: entry.content, offset, bytes }, &[])?;
            }
            while let Some(request) = requests.next_if(|request| request.candidate == row)? {
                if requests.peek() != Some(&request) {
                    let (record, is_surely_kept) = (Record::of(&entry), (!has_candidates).into());
                    let loan = Loan { candidate: row, record, bytes: bytes as u32, is_surely_kept };
                    loans.put(request.stretch as usize, loan, wording)?;
                }
            }
        }
        asking.finish(desk)?;
        comparisons.finish(desk)?;
        Ok(loans.finish(desk)?)
    }

    pub(super) fn compare(&self, stretch: usize, desk: &mut Desk) -> Result<()> {
        let asking = Bin::of(&self.spools.work, &(self.summary)(Round::Lend)?.posts[stretch], ASKING, stretch);
        let (Some(Dedup::Near(keys)), Some(Bin { file, range })) = (&self.recipe.dedup, asking) else { return Ok(()) };
        let asking = Mirror::new(file)?;
        asking.fetch(range)?;
        let mut comparisons = self.inbox::<Comparison>(Round::Lend, stretch)?;
        let (mut loans, mut alike) = (self.inbox::<Loan>(Round::Lend, stretch)?, Outbox::new(desk));
        // A later candidate cannot change what becomes of these.
        let mut sure_copies = RowSet::empty(&self.spools.survey.stretches[stretch].rows);
        let (mut ours, mut theirs) = (Wording::default(), Wording::default());
        while let Some(loan) = loans.next_letter()? {
            theirs.0.clear();
            theirs.0.extend(loans.body().as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word)));
            while let Some(pair) = comparisons.next_if(|pair| pair.candidate == loan.candidate)? {
                self.spools.progress.go_on()?;
                if sure_copies.has(pair.row) {
                    continue;
                }
                ours.0.resize(pair.bytes.min(asking.size()) as usize / 4, 0);
                asking.read_exact_at(pair.offset, bytemuck::cast_slice_mut(&mut ours.0))?;
                if ours.is_copy_of(&theirs, keys.threshold) {
                    alike.put(stretch, Likeness(Duplicate::new(pair.row, pair.content, &loan.record)), &[])?;
                    if loan.is_surely_kept != 0 {
                        sure_copies.add(pair.row);
                    }
                }
            }
        }
        Ok(alike.finish(desk)?)
    }

    /// Whether a record stays depends on the ones before it, so one pass goes through the pairs that are alike.
    pub(super) fn settle(&self, posts: &[Posted], desk: &mut Desk) -> io::Result<()> {
        let (mut dropped, mut copies) =
            (RowSet::empty(&(0..self.spools.rows())), PostWriter::create(desk, Duplicate::FILE)?);
        for stretch in 0..posts.len() {
            self.spools.progress.go_on()?;
            let mut alike = Inbox::open(&self.spools.work, &posts[stretch..=stretch], stretch)?;
            while let Some(Likeness(copy)) = alike.next_letter()? {
                if !dropped.has(copy.row) && !dropped.has(copy.original) {
                    dropped.add(copy.row);
                    copies.put(stretch, &copy, &[])?;
                }
            }
        }
        copies.finish(desk)
    }
}
