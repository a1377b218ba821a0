//! Pre-tokens to ids: cut, look up in the memo, and ask the library's model for the rest.

use std::ops::Range;
use std::sync::Arc;

use tokenizers::pipeline::{ModelScratch, Span, Token, Tokenize};

use super::Tokenizer;
use super::memo::{self, Key, Table};
use crate::processor::TRAINED;

/// Pieces whose slots are prefetched together.
const GROUP: usize = 128;
/// A word of at most two Chinese characters recurs as it is.
const SHORT: u32 = 6;
/// A longer piece has more ids than a slot holds.
const LONGEST_REMEMBERED: usize = 64;
const SETTLE_EVERY: usize = 512;

#[derive(Clone, Copy, Default)]
struct Piece {
    key: Key,
    start: u32,
    end: u32,
}

pub struct Words<'t> {
    tokenizer: &'t Tokenizer,
    table: Arc<Table>,
    added: usize,
    model: ModelScratch,
    tokens: Vec<Token>,
    ends: Vec<u32>,
    pieces: Vec<Piece>,
    ids: Box<[u32; (GROUP + 1) * 6]>,
}

impl<'t> Words<'t> {
    pub fn new(tokenizer: &'t Tokenizer) -> Self {
        Self {
            tokenizer,
            table: tokenizer.memo.table(),
            added: 0,
            model: tokenizer.library.get_model().init_scratch(),
            tokens: Vec::new(),
            ends: Vec::new(),
            pieces: vec![Piece::default(); GROUP],
            ids: Box::new([0; (GROUP + 1) * 6]),
        }
    }

    /// Encodes the `words` of `text`, and marks each token that holds a byte of `trained`.
    pub fn encode(
        &mut self,
        text: &str,
        words: &[Span],
        trained: &[Range<usize>],
        out: &mut Vec<u32>,
    ) -> tokenizers::Result<()> {
        let (mut done, mut next_range) = (0, 0);
        while let Some(first) = words.get(done) {
            next_range += trained[next_range..].partition_point(|range| range.end <= first.start as usize);
            let (rest, ranges, before) = (&words[done..], &trained[next_range..], out.len());
            // The run of words that are trained throughout, or not at all.
            let inside = ranges.first().is_some_and(|range| range.start <= first.start as usize);
            let edge = ranges.first().map_or(usize::MAX, |range| if inside { range.end } else { range.start });
            let run =
                if text.len() <= edge { rest.len() } else { rest.partition_point(|word| word.end as usize <= edge) };
            self.encode_plain(text, &rest[..run.max(1)], out)?;
            if run == 0 {
                self.mark_inside_word(text, first.range(), ranges, &mut out[before..]);
            } else if inside {
                out[before..].iter_mut().for_each(|token| *token |= TRAINED);
            }
            done += run.max(1);
        }
        Ok(())
    }

    /// The library gives no offsets, so they come from the tokens' spellings.
    fn mark_inside_word(&self, text: &str, word: Range<usize>, mut trained: &[Range<usize>], tokens: &mut [u32]) {
        let mut start = word.start;
        for index in 0..tokens.len() {
            trained = &trained[trained.iter().take_while(|range| range.end <= start).count()..];
            let Some(range) = trained.first() else { return };
            if range.start <= start && word.end <= range.end {
                return tokens[index..].iter_mut().for_each(|token| *token |= TRAINED);
            }
            let rest = &text.as_bytes()[start..word.end];
            let spelling = self.tokenizer.spelling(tokens[index]);
            let width = match tokens.get(index + 1) {
                Some(_) if rest.starts_with(&spelling) => spelling.len(),
                // An unknown token covers everything up to the next.
                Some(&next) => memchr::memmem::find(rest, &self.tokenizer.spelling(next)).unwrap_or(0),
                None => rest.len(),
            };
            start += width;
            if range.start < start {
                tokens[index] |= TRAINED;
            }
        }
    }

    fn encode_plain(&mut self, text: &str, mut words: &[Span], out: &mut Vec<u32>) -> tokenizers::Result<()> {
        while !words.is_empty() {
            let (taken, count) = self.queue(text, words);
            self.look_up(text, count, out)?;
            words = &words[taken..];
        }
        Ok(())
    }

    /// Makes a group of pieces from the first words, and prefetches their slots. Returns how many of each.
    fn queue(&mut self, text: &str, words: &[Span]) -> (usize, usize) {
        let (bytes, cuts, slots) = (text.as_bytes(), self.tokenizer.cuts.as_ref(), self.table.slots());
        let (mut taken, mut count) = (0, 0);
        while count < GROUP && taken < words.len() {
            let pieces = &mut self.pieces[count..GROUP];
            let mut whole = 0;
            for (word, piece) in words[taken..].iter().zip(pieces) {
                let (key, length) =
                    (Key::new(bytes, word.start as usize, word.end as usize, false), word.end - word.start);
                // One branch, which English rarely takes.
                if cuts.is_some() & (length > if key.is_ascii() { memo::INLINE as u32 } else { SHORT }) {
                    break;
                }
                slots.prefetch(&key);
                *piece = Piece { key, start: word.start, end: word.end };
                whole += 1;
            }
            (taken, count) = (taken + whole, count + whole);
            let Some((word, cuts)) = words.get(taken).zip(cuts).filter(|_| count < GROUP) else { break };
            let parts = cuts.cut(&text[word.range()], &mut self.ends);
            if self.pieces.len() < count + parts {
                self.pieces.resize(count + parts, Piece::default());
            }
            let (guarded, mut start) = (cuts.guard.is_some() && parts > 1, word.start);
            for (end, piece) in self.ends[..parts].iter().map(|end| word.start + end).zip(&mut self.pieces[count..]) {
                *piece = Piece { key: Key::new(bytes, start as usize, end as usize, guarded), start, end };
                slots.prefetch(&piece.key);
                start = end;
            }
            (taken, count) = (taken + 1, count + parts);
        }
        (taken, count)
    }

    fn look_up(&mut self, text: &str, count: usize, out: &mut Vec<u32>) -> tokenizers::Result<()> {
        let mut next = 0;
        while next < count {
            let (slots, ids, mut filled) = (self.table.slots(), &mut *self.ids, 0);
            let end = count.min(next + GROUP);
            for piece in &self.pieces[next..end] {
                let Some(found) = ids[filled..].first_chunk_mut().and_then(|room| slots.get(&piece.key, room)) else {
                    break;
                };
                filled += found;
                next += 1;
            }
            out.extend_from_slice(&ids[..filled]);
            if next < end {
                self.ask_model(text, self.pieces[next], out)?;
                next += 1;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn ask_model(&mut self, text: &str, piece: Piece, out: &mut Vec<u32>) -> tokenizers::Result<()> {
        let (model, word) = (self.tokenizer.library.get_model(), &text[piece.start as usize..piece.end as usize]);
        self.tokens.clear();
        match self.tokenizer.cuts.as_ref().and_then(|cuts| cuts.guard).filter(|_| piece.key.has_flag()) {
            Some(guard) => {
                model.tokenize(&format!("{word}{guard}"), &mut self.model, &mut self.tokens)?;
                self.tokens.pop();
            }
            None => model.tokenize(word, &mut self.model, &mut self.tokens)?,
        }
        let before = out.len();
        out.extend(self.tokens.iter().map(|token| token.id()));
        if (1..=LONGEST_REMEMBERED).contains(&word.len()) && self.tokenizer.specials.size <= memo::ID_LIMIT {
            self.added += usize::from(self.table.insert(&piece.key, &out[before..]));
        }
        if self.added == SETTLE_EVERY {
            self.tokenizer.memo.settle(&mut self.table, std::mem::take(&mut self.added));
        }
        Ok(())
    }
}
