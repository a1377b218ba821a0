//! Text to ids, by the library's own stages in the library's order:
//!
//! ```text
//! added tokens -> normalize -> normalized added tokens -> Metaspace or prefix space -> pre-tokenize -> words
//! ```
//!
//! Driving them from here lets trained spans follow the text through each, and lets some spelled control tokens
//! stay text while the template's do not.

use std::borrow::Cow;
use std::ops::Range;

use rayon::prelude::*;
use tokenizers::Result;
use tokenizers::piece_normalizers::{PrependScheme, WhitespaceMatch};
use tokenizers::pipeline::{
    Model, Normalize, Normalizer, PatternMatcher, PieceNormalizer, PreTokenize, PreTokenizerScratch, Span,
};

use super::nfc::is_surely_nfc;
use super::seams::{self, Seam};
use super::vocabulary::Tokenizer;
use super::words::Words;
use crate::processor::TRAINED;

/// What becomes of control tokens that the text spells.
#[derive(Clone, Copy)]
pub enum Spelled<'a> {
    Parsed,
    Text,
    /// Text if they hold one of these byte offsets, which are in rising order.
    TextAt(&'a [usize]),
}

/// One thread's encoder.
pub struct Encoder<'t> {
    tokenizer: &'t Tokenizer,
    words: Words<'t>,
    scratch: PreTokenizerScratch,
    spans: Vec<Span>,
    /// Control tokens kept as text in the current call.
    kept_as_text: usize,
    /// By length: the last short, untrained text between two tokens, with its ids. A template repeats such texts.
    fixed: Vec<(String, Vec<u32>)>,
}

const LONGEST_FIXED: usize = 128;
/// Splitting takes many times a text's size, which each thread would otherwise hold on to.
const LONGEST_WITH_ROOM_KEPT: usize = 32 << 10;

enum Part {
    Token(u32),
    Text,
}

/// The parts of `trained` that lie in `piece`, counted from its start.
fn within(trained: &[Range<usize>], piece: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let from = trained.partition_point(|range| range.end <= piece.start);
    let overlapping = trained[from..].iter().take_while(move |range| range.start < piece.end);
    overlapping.map(move |range| range.start.max(piece.start) - piece.start..range.end.min(piece.end) - piece.start)
}

/// Moves rising offsets in `text` to their places in `rewrite(text)`, which is `length` bytes long.
fn follow<'o>(
    text: &str,
    length: usize,
    offsets: impl Iterator<Item = &'o mut usize>,
    rewrite: impl Fn(&str) -> Result<usize>,
) -> Result<()> {
    // Letters around a stretch keep its ends from being stripped or prefixed.
    let (mut from, mut to) = (0, 0);
    for offset in offsets.filter(|offset| **offset > 0) {
        to = match &text[from..*offset] {
            _ if *offset == text.len() => length,
            stretch if from == 0 => rewrite(&format!("{stretch}a"))?.saturating_sub(1),
            stretch => (to + rewrite(&format!("a{stretch}a"))?).saturating_sub(rewrite("aa")?),
        };
        from = std::mem::replace(offset, to.min(length));
    }
    Ok(())
}

fn normalized<'p>(tokenizer: &Tokenizer, piece: &'p str) -> Result<Cow<'p, str>> {
    let mut text = Cow::Borrowed(piece);
    for (normalizer, table) in tokenizer.stages.get_normalizers().iter().zip(&tokenizer.characters) {
        let changed = match (normalizer, table) {
            (Normalizer::NFC(_), _) if is_surely_nfc(&text) => continue,
            (_, Some(table)) => table.normalize(normalizer, &text)?.into(),
            _ => normalizer.normalize(&text)?,
        };
        if changed != text {
            text = Cow::Owned(changed.into_owned());
        }
    }
    Ok(text)
}

fn edges(ranges: &mut [Range<usize>]) -> impl Iterator<Item = &mut usize> {
    ranges.iter_mut().flat_map(|range| [&mut range.start, &mut range.end])
}

impl<'t> Encoder<'t> {
    pub fn new(tokenizer: &'t Tokenizer) -> Self {
        Self {
            tokenizer,
            words: Words::new(tokenizer),
            scratch: PreTokenizerScratch::default(),
            spans: Vec::new(),
            kept_as_text: 0,
            fixed: vec![Default::default(); LONGEST_FIXED],
        }
    }

    /// Appends the ids of `text`, with [`TRAINED`] on those that hold a byte of `trained`.
    /// Returns how many control tokens stayed text.
    pub fn encode(
        &mut self,
        text: &str,
        spelled: Spelled,
        trained: &[Range<usize>],
        out: &mut Vec<u32>,
    ) -> Result<usize> {
        self.kept_as_text = 0;
        out.reserve(text.len() / 3);
        let is_text = |found: Range<usize>| match spelled {
            Spelled::Parsed => false,
            Spelled::Text => true,
            Spelled::TextAt(offsets) => holds_one(offsets, found),
        };
        let mut local = Vec::new();
        self.split(text, false, is_text, |encoder, part, range| {
            match part {
                Part::Token(id) => out.push(flagged(id, text, range, trained)),
                Part::Text => {
                    local.clear();
                    local.extend(within(trained, range.clone()));
                    let (piece, before) = (&text[range.clone()], out.len());
                    let may_recur = local.is_empty() && range.start > 0 && encoder.tokenizer.normalized_added.is_none();
                    if let Some((_, ids)) =
                        encoder.fixed.get(piece.len()).filter(|(known, _)| may_recur && known == piece)
                    {
                        out.extend_from_slice(ids);
                        return Ok(());
                    }
                    if piece.len() < seams::LONG || !encoder.share(piece, range.start, spelled, &local, out)? {
                        encoder.normalize(piece, range.start, spelled, &mut local, out)?;
                    }
                    if let Some((known, ids)) = encoder.fixed.get_mut(piece.len()).filter(|_| may_recur) {
                        piece.clone_into(known);
                        out[before..].clone_into(ids);
                    }
                }
            }
            Ok(())
        })?;
        Ok(self.kept_as_text)
    }

    /// Encodes a long piece on all threads. Returns false, with nothing done, if it has no seams that hold.
    fn share(
        &mut self,
        piece: &str,
        offset: usize,
        spelled: Spelled,
        trained: &[Range<usize>],
        out: &mut Vec<u32>,
    ) -> Result<bool> {
        let tokenizer = self.tokenizer;
        // Unigram weighs a whole word at once, so only BPE may be cut inside one.
        let is_bpe = matches!(tokenizer.library.get_model(), Model::BPE(_));
        let is_word_piece = matches!(tokenizer.library.get_model(), Model::WordPiece(_));
        if !is_bpe && !self.parts_words_at_spaces()? {
            return Ok(false);
        }
        let may_follow =
            |next: char| if is_bpe || is_word_piece { !next.is_alphanumeric() } else { next.is_ascii_whitespace() };
        let seams =
            seams::find(piece, may_follow, |stretch| Some(self.stretch(stretch, 1, Spelled::Parsed, &mut []).ok()?.0));

        let sides = |stretch: usize| (stretch.checked_sub(1).map(|seam| &seams[seam]), seams.get(stretch));
        let encode_stretch = |encoder: &mut Encoder, stretch: &usize| {
            let (from, to) = sides(*stretch);
            let range = from.map_or(0, |seam| seam.at)..to.map_or(piece.len(), |seam| seam.at);
            let mut local: Vec<_> = within(trained, range.clone()).collect();
            encoder.stretch(&piece[range.clone()], offset + range.start, spelled, &mut local)
        };
        let (before, mut kept_as_text) = (out.len(), 0);
        let stretches: Vec<usize> = (0..=seams.len()).collect();
        for some in stretches.chunks(8 * rayon::current_num_threads()) {
            for (stretch, encoded) in some
                .iter()
                .zip(some.par_iter().map_init(|| Encoder::new(tokenizer), encode_stretch).collect::<Vec<_>>())
            {
                let ((ids, kept), (from, to)) = (encoded?, sides(*stretch));
                let is = |token: Option<&u32>, id: u32| token.is_some_and(|token| token & !TRAINED == id);
                if !from.is_none_or(|Seam { after, .. }| is(ids.first(), *after))
                    || !to.is_none_or(|Seam { before, .. }| is(ids.last(), *before))
                {
                    out.truncate(before);
                    return Ok(false);
                }
                out.extend(ids);
                kept_as_text += kept;
            }
        }
        self.kept_as_text += kept_as_text;
        Ok(true)
    }

    /// The ids of a part of a piece, and how many control tokens in it stayed text.
    fn stretch(
        &mut self,
        text: &str,
        offset: usize,
        spelled: Spelled,
        trained: &mut [Range<usize>],
    ) -> Result<(Vec<u32>, usize)> {
        let (mut ids, kept_before) = (Vec::with_capacity(text.len() / 3), std::mem::take(&mut self.kept_as_text));
        let outcome = self.normalize(text, offset, spelled, trained, &mut ids);
        let kept = std::mem::replace(&mut self.kept_as_text, kept_before);
        outcome.map(|()| (ids, kept))
    }

    fn parts_words_at_spaces(&mut self) -> Result<bool> {
        self.pre_tokenize("a b", false, &mut [], &mut Vec::new())?;
        Ok(self.spans.len() > 1)
    }

    /// Cuts at added tokens, but not at the control tokens that `is_text` picks.
    fn split(
        &mut self,
        text: &str,
        normalized: bool,
        is_text: impl Fn(Range<usize>) -> bool,
        mut visit: impl FnMut(&mut Self, Part, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let added = self.tokenizer.library.get_added_vocabulary();
        let (mut start, mut searched) = (0, 0);
        while searched < text.len()
            && let Some(((from, to), id)) = added.extract_next(text, searched, normalized, false)
        {
            searched = to;
            if is_text(from..to) && self.tokenizer.is_control(id) {
                self.kept_as_text += 1;
                continue;
            }
            if start < from {
                visit(self, Part::Text, start..from)?;
            }
            visit(self, Part::Token(id), from..to)?;
            start = to;
        }
        if start < text.len() { visit(self, Part::Text, start..text.len()) } else { Ok(()) }
    }

    fn normalize(
        &mut self,
        piece: &str,
        offset: usize,
        spelled: Spelled,
        trained: &mut [Range<usize>],
        out: &mut Vec<u32>,
    ) -> Result<()> {
        let tokenizer = self.tokenizer;
        let text = normalized(tokenizer, piece)?;
        let rewrite = |stretch: &str| Ok(normalized(tokenizer, stretch)?.len());
        if !trained.is_empty() && !std::ptr::eq(&*text, piece) {
            follow(piece, text.len(), edges(trained), rewrite)?;
        }
        let Some(spellings) = &self.tokenizer.normalized_added else {
            return self.pre_tokenize(&text, offset == 0, trained, out);
        };
        // Only a token that the template wrote is parsed: not one from a record, nor one that normalizing made.
        let mut written = Vec::new();
        if let Spelled::TextAt(offsets) = spelled {
            let found = spellings
                .find_iter(piece)
                .filter(|found| !holds_one(offsets, offset + found.start()..offset + found.end()));
            written.extend(found.map(|found| found.end()));
            follow(piece, text.len(), written.iter_mut(), rewrite)?;
        }
        let is_text = |found: Range<usize>| {
            !matches!(spelled, Spelled::Parsed) && !holds_one(&written, found.start + 1..found.end + 1)
        };
        self.split(&text, true, is_text, |encoder, part, range| match part {
            Part::Token(id) => {
                out.push(flagged(id, &text, range, trained));
                Ok(())
            }
            Part::Text => {
                let mut local: Vec<_> = within(trained, range.clone()).collect();
                encoder.pre_tokenize(&text[range.clone()], offset == 0 && range.start == 0, &mut local, out)
            }
        })
    }

    fn pre_tokenize(
        &mut self,
        piece: &str,
        is_first: bool,
        trained: &mut [Range<usize>],
        out: &mut Vec<u32>,
    ) -> Result<()> {
        let library = &self.tokenizer.stages;
        let mut text = Cow::Borrowed(piece);
        if let Some(rule) = library.get_piece_normalizer() {
            text = mark_spaces(rule, piece, is_first)?.into();
            follow(piece, text.len(), edges(trained), |stretch| Ok(mark_spaces(rule, stretch, is_first)?.len()))?;
        }
        self.spans.clear();
        library.get_pre_tokenizer().pre_tokenize(&text, &mut self.scratch, &mut self.spans)?;
        self.words.encode(&text, &self.spans, trained, out)?;
        if text.len() > LONGEST_WITH_ROOM_KEPT {
            self.scratch = PreTokenizerScratch::default();
            self.spans = Vec::new();
        }
        Ok(())
    }
}

fn holds_one(offsets: &[usize], range: Range<usize>) -> bool {
    offsets.get(offsets.partition_point(|&offset| offset < range.start)).is_some_and(|offset| range.contains(offset))
}

/// Space that an added token swallows does not make it trained.
fn flagged(id: u32, text: &str, found: Range<usize>, trained: &[Range<usize>]) -> u32 {
    let overlaps = |range| within(trained, range).next().is_some();
    let core = || {
        let spelled = &text[found.clone()];
        let (start, end) = (found.end - spelled.trim_start().len(), found.start + spelled.trim_end().len());
        if start < end { start..end } else { found.clone() }
    };
    if overlaps(found.clone()) && overlaps(core()) { id | TRAINED } else { id }
}

/// The one stage that the library keeps private. A property test holds this to it.
fn mark_spaces(rule: &PieceNormalizer, piece: &str, is_first: bool) -> Result<String> {
    let metaspace = match rule {
        PieceNormalizer::Metaspace(metaspace) => metaspace,
        PieceNormalizer::PrefixSpace(_) => return Ok(format!(" {}", piece.strip_prefix(' ').unwrap_or(piece))),
        _ => return Err("this tokenizer's treatment of spaces is not supported".into()),
    };
    let mark = metaspace.delimiter();
    let prefixed =
        metaspace.prepend() == PrependScheme::Always || (metaspace.prepend() == PrependScheme::First && is_first);
    let mut marked = String::with_capacity(piece.len() * 3 / 2);
    if metaspace.whitespace_match() == WhitespaceMatch::OnlySpace {
        marked.extend((prefixed && !piece.starts_with([' ', mark])).then_some(mark));
        for (index, word) in piece.split(' ').enumerate() {
            marked.extend((index > 0).then_some(mark));
            marked.push_str(word);
        }
    } else {
        for (index, word) in piece.split_whitespace().enumerate() {
            marked.extend(((prefixed || index > 0) && !word.starts_with(mark)).then_some(mark));
            marked.push_str(word);
        }
    }
    Ok(marked)
}
