//! Brings a processor's rows within `max_length`, and drops those that would teach nothing.

use std::ops::Range;

use crate::config::Overflow;
use crate::layout::{Layout, answer_start};
use crate::processor::{Cells, IGNORED, Kind, Reject, Rows, TRAINED, Verdict, Vocabulary};
use crate::tokenizer::Tokenizer;

#[derive(Clone, Copy)]
pub struct Fit {
    /// `usize::MAX` where there is none.
    pub max_length: usize,
    pub overflow: Overflow,
    pub layout: Layout,
}

/// How many special tokens stand before and after the text in a column.
fn frame(kind: Kind, tokenizer: Option<&Tokenizer>) -> (usize, usize) {
    let specials =
        tokenizer.map(Tokenizer::specials).filter(|_| matches!(kind, Kind::Framed | Kind::Passage | Kind::Target));
    specials.map_or((0, 0), |specials| (specials.prefix.len(), specials.suffix.len()))
}

/// Appends the `window` of a cell's inner words, inside its frame.
fn copy_window(to: &mut Cells, words: &[u32], (before, after): (usize, usize), window: Range<usize>, flag: u32) {
    let (head, rest) = words.split_at(before.min(words.len()));
    let (inner, tail) = rest.split_at(rest.len().saturating_sub(after));
    for part in [head, &inner[window.start.min(inner.len())..window.end.min(inner.len())], tail] {
        to.words.extend(part.iter().map(|word| word | flag));
    }
    to.end();
}

impl Fit {
    /// Moves one record's rows to `out`. The record is dropped if none is left.
    pub fn apply(
        &self,
        rows: &Rows,
        out: &mut Rows,
        tokenizer: Option<&Tokenizer>,
        mut note: impl FnMut(&str),
    ) -> Result<(), Reject> {
        Self::each_row(rows, out, &mut note, |row, out, note| self.row(rows, row, out, tokenizer, note))
    }

    /// As [`Self::apply`], where `fit` moves the row of a number.
    pub(crate) fn each_row<Note: FnMut(&str)>(
        rows: &Rows,
        out: &mut Rows,
        note: &mut Note,
        mut fit: impl FnMut(usize, &mut Rows, &mut Note) -> Result<(), Reject>,
    ) -> Result<(), Reject> {
        let (before, mut dropped) = (out.len(), None);
        for row in 0..rows.len() {
            let start = out.len();
            if let Err(reject) = fit(row, out, note) {
                out.truncate(start);
                if reject.verdict == Verdict::Failed {
                    return Err(reject);
                }
                dropped = Some(reject);
            }
        }
        match dropped {
            _ if out.len() == before => return Err(dropped.unwrap_or(Reject::dropped("no_rows"))),
            Some(reject) => note(&format!("lost_a_row.{}", reject.reason)),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn row(
        &self,
        rows: &Rows,
        row: usize,
        out: &mut Rows,
        tokenizer: Option<&Tokenizer>,
        note: &mut impl FnMut(&str),
    ) -> Result<(), Reject> {
        let longest = rows.sequences(row).map(<[u32]>::len).max().unwrap_or(0);
        let is_long = longest > self.max_length;
        if rows.sequences(row).any(<[u32]>::is_empty) {
            return Err(Reject::dropped("empty"));
        }
        if is_long && self.overflow == Overflow::Drop {
            return Err(
                Reject::dropped("too_long").because(format!("{longest} tokens, over the {} allowed", self.max_length))
            );
        }
        let first_frame = frame(rows.columns[0].kind, tokenizer);
        let room = self.max_length.saturating_sub(first_frame.0 + first_frame.1).max(1);
        let (splits, first) = (is_long && self.overflow == Overflow::Split, out.len());
        for piece in 0..if splits { (longest - first_frame.0 - first_frame.1).div_ceil(room) } else { 1 } {
            for (column, from) in rows.columns.iter().enumerate() {
                // The columns that the engine adds stand before the weights, and are filled later.
                let place = if from.kind == Kind::Weights { out.columns.len() - 1 } else { column };
                let to = &mut out.columns[place];
                let frame = if from.kind == Kind::Labels { first_frame } else { frame(from.kind, tokenizer) };
                let room = self.max_length.saturating_sub(frame.0 + frame.1).max(1);
                match from.kind {
                    Kind::Document => {
                        copy_window(to, from.words(row), frame, piece * room..(piece + 1) * room, TRAINED)
                    }
                    kind if kind.has_words() => {
                        copy_window(to, from.words(row), frame, piece * room..(piece + 1) * room, 0)
                    }
                    _ => to.copy(from, row),
                }
            }
            // Another input may have weights.
            let count = out.len();
            if let Some(weights) =
                out.columns.last_mut().filter(|last| last.kind == Kind::Weights && last.ends.len() < count)
            {
                weights.end();
            }
        }
        let last = out.len() - 1;
        let trains = |cells: &Cells| cells.words(last).iter().skip(1).any(|token| token & TRAINED != 0);
        if self.layout.is_pair() {
            let (chosen, rejected) = (&out.columns[0], &out.columns[1]);
            if chosen
                .words(last)
                .iter()
                .map(|token| token & !TRAINED)
                .eq(rejected.words(last).iter().map(|token| token & !TRAINED))
            {
                return Err(Reject::dropped(if is_long { "identical_after_cut" } else { "identical_pair" }));
            }
            if is_long && !(trains(chosen) && trains(rejected)) {
                return Err(Reject::dropped("no_trained_token"));
            }
            if let Some(tokenizer) = tokenizer.filter(|_| is_long && self.layout == Layout::Preference) {
                self.cut_answers(rows, row, out, tokenizer)?;
            }
        } else if rows.columns[0].kind == Kind::Sample && !trains(&out.columns[0]) {
            return Err(Reject::dropped("no_trained_token"));
        }
        // A document's tail of one token, or a passage in which nothing was masked.
        let has_no_loss = |cells: &Cells, row| match cells.kind {
            Kind::Document => cells.words(row).len() == 1,
            kind => kind == Kind::Labels && cells.words(row).iter().all(|label| *label as i32 == IGNORED),
        };
        if (first..=last).any(|row| out.columns.iter().any(|cells| has_no_loss(cells, row))) {
            note("has_a_row_without_loss");
        }
        if is_long {
            note(if splits { "split_at_max_length" } else { "truncated" });
        }
        Ok(())
    }

    /// Makes the text of an answer that was cut say what its tokens say.
    fn cut_answers(&self, rows: &Rows, row: usize, out: &mut Rows, tokenizer: &Tokenizer) -> Result<(), Reject> {
        let last = out.len() - 1;
        let start = answer_start(out.columns[0].words(last), out.columns[1].words(last));
        for side in (0..2).filter(|&side| rows.columns[side].words(row).len() > self.max_length) {
            let kept = &out.columns[side].words(last)[start..];
            let lost_trained =
                rows.columns[side].words(row)[self.max_length..].iter().any(|token| token & TRAINED != 0);
            let text = tokenizer.decode(kept).map_err(|error| Reject::failed(error.to_string()))?;
            let answers = &mut out.columns[Layout::FIRST_ANSWER + side];
            if lost_trained {
                answers.ends.pop();
                answers.bytes.truncate(answers.ends.last().copied().unwrap_or(0));
                answers.bytes.extend(text.trim_end_matches(char::REPLACEMENT_CHARACTER).as_bytes());
                answers.end();
            }
        }
        Ok(())
    }
}
