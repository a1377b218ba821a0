//! Pre-tokens to ids: look up among the recent words, cut, look up in the memo, and ask the library's model for the rest.

use std::ops::Range;
use std::sync::Arc;

use tokenizers::pipeline::{ModelScratch, Span, Token, Tokenize};

use super::bpe::WholeWords;
use super::memo::{self, Key, Table};
use super::recent::{Ids, Recent};
use super::vocabulary::Tokenizer;
use crate::processor::{TRAINED, Vocabulary};

/// Words whose slots are prefetched together.
const GROUP: usize = 256;
/// A word of at most two Chinese characters recurs as it is.
const SHORT: u32 = 6;
/// A longer piece has more ids than a slot holds.
const LONGEST_REMEMBERED: usize = 64;
const SETTLE_EVERY: usize = 512;

#[derive(Clone, Copy)]
struct Piece {
    key: Key,
    start: u32,
    end: u32,
}

/// Appends the ids of words to the first `filled` of `ids`, and returns how many there are then.
#[inline(always)]
fn copy_found(found: &[Ids], ids: &mut [u32], mut filled: usize) -> usize {
    for found in found {
        ids[filled..filled + 4].copy_from_slice(found);
        filled += found[3] as usize;
    }
    filled
}

pub struct Words<'t> {
    tokenizer: &'t Tokenizer,
    table: Arc<Table>,
    added: usize,
    model: ModelScratch,
    tokens: Vec<Token>,
    guarded: String,
    ends: Vec<u32>,
    pieces: Vec<Piece>,
    recent: Recent,
    found: Box<[Ids; GROUP]>,
    missed: [u8; GROUP],
    /// For each missed word, where its pieces end.
    piece_ends: [usize; GROUP],
    /// The ids of a group, with room for rubbish after them.
    ids: Vec<u32>,
}

impl<'t> Words<'t> {
    pub fn new(tokenizer: &'t Tokenizer) -> Self {
        Self {
            tokenizer,
            table: tokenizer.memo.table(),
            added: 0,
            model: tokenizer.library.get_model().init_scratch(),
            tokens: Vec::new(),
            guarded: String::new(),
            ends: Vec::new(),
            pieces: Vec::new(),
            recent: Recent::new(),
            found: Box::new([Ids::default(); GROUP]),
            missed: [0; GROUP],
            piece_ends: [0; GROUP],
            ids: Vec::new(),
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

    fn encode_plain(&mut self, text: &str, words: &[Span], out: &mut Vec<u32>) -> tokenizers::Result<()> {
        for words in words.chunks(GROUP) {
            let missed = self.recent.look_up(text.as_bytes(), words, &mut self.found, &mut self.missed);
            self.queue(text, words, missed);
            let filled = self.gather(text, words, missed)?;
            out.extend_from_slice(&self.ids[..filled]);
        }
        Ok(())
    }

    /// Makes pieces of the words that were missed, and prefetches their slots in the memo.
    #[inline(never)]
    fn queue(&mut self, text: &str, words: &[Span], missed: usize) {
        let (bytes, slots) = (text.as_bytes(), self.table.slots());
        self.pieces.clear();
        for (number, pieces_end) in self.missed[..missed].iter().zip(&mut self.piece_ends) {
            let word = &words[usize::from(*number)];
            let mut add = |start: u32, end: u32, is_guarded: bool| {
                let key = Key::new(bytes, start as usize, end as usize, is_guarded);
                slots.prefetch(&key);
                self.pieces.push(Piece { key, start, end });
            };
            let length = word.end - word.start;
            let is_whole = length <= SHORT
                || length <= memo::INLINE as u32
                    && Key::new(bytes, word.start as usize, word.end as usize, false).is_ascii();
            match self.tokenizer.cuts.as_ref().filter(|_| !is_whole) {
                None => add(word.start, word.end, false),
                Some(cuts) => {
                    let parts = cuts.cut(&text[word.range()], &mut self.ends);
                    let (is_guarded, mut start) = (self.tokenizer.whole_words.are_tokens && parts > 1, word.start);
                    for end in self.ends[..parts].iter().map(|end| word.start + end) {
                        add(start, end, is_guarded);
                        start = end;
                    }
                }
            }
            *pieces_end = self.pieces.len();
        }
    }

    /// Puts the ids of all words at the start of `ids`, and returns how many there are.
    #[inline(never)]
    fn gather(&mut self, text: &str, words: &[Span], missed: usize) -> tokenizers::Result<usize> {
        // The memo and the recent words each write more than they may count.
        let room = 4 * words.len() + memo::MOST_IDS * (self.pieces.len() + 1);
        if self.ids.len() < room {
            self.ids.resize(room, 0);
        }
        let (mut filled, mut next_word, mut next_piece) = (0, 0, 0);
        for miss in 0..missed {
            let number = usize::from(self.missed[miss]);
            let start = copy_found(&self.found[next_word..number], &mut self.ids, filled);
            filled = start;
            for piece in next_piece..self.piece_ends[miss] {
                let slot = self.ids[filled..].first_chunk_mut().expect("room was made");
                filled += match self.table.slots().get(&self.pieces[piece].key, slot) {
                    Some(count) => count,
                    None => self.ask_model(text, self.pieces[piece], filled, room)?,
                };
            }
            let mut ids: Ids = *self.ids[start..].first_chunk().expect("room was made");
            ids[3] = (filled - start) as u32;
            self.recent.remember(text.as_bytes(), &words[number], ids);
            (next_word, next_piece) = (number + 1, self.piece_ends[miss]);
        }
        Ok(copy_found(&self.found[next_word..words.len()], &mut self.ids, filled))
    }

    /// Writes a piece's ids into `ids` from `at` on, leaves `room` after them, and returns their count.
    #[inline(never)]
    fn ask_model(&mut self, text: &str, piece: Piece, at: usize, room: usize) -> tokenizers::Result<usize> {
        let (model, word) = (self.tokenizer.library.get_model(), &text[piece.start as usize..piece.end as usize]);
        self.tokens.clear();
        model.tokenize(word, &mut self.model, &mut self.tokens)?;
        // The model may have looked the piece up, where only a whole word may be looked up, or none.
        let WholeWords { are_tokens, guard } = self.tokenizer.whole_words;
        if let Some(guard) = guard.filter(|_| self.tokens.len() == 1 && (piece.key.has_flag() || !are_tokens)) {
            word.clone_into(&mut self.guarded);
            self.guarded.push(guard);
            self.tokens.clear();
            model.tokenize(&self.guarded, &mut self.model, &mut self.tokens)?;
            self.tokens.pop();
        }
        let count = self.tokens.len();
        if self.ids.len() < at + count + room {
            self.ids.resize(at + count + room, 0);
        }
        for (id, token) in self.ids[at..].iter_mut().zip(&self.tokens) {
            *id = token.id();
        }
        if (1..=LONGEST_REMEMBERED).contains(&word.len()) && self.tokenizer.specials().size <= memo::ID_LIMIT {
            self.added += usize::from(self.table.insert(&piece.key, &self.ids[at..at + count]));
        }
        if self.added == SETTLE_EVERY {
            self.tokenizer.memo.settle(&mut self.table, std::mem::take(&mut self.added));
        }
        Ok(count)
    }
}
