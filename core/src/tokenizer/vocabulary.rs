//! A loaded tokenizer: its tokens and their spellings, and what all encoders share.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use anyhow::{Result, anyhow, ensure};
use tokenizers::pipeline::Model;

use super::bpe::WholeWords;
use super::characters::CharacterTable;
use super::files::TokenizerFiles;
use super::{alphabet, cuts, load, memo};
use crate::processor::{Specials, TRAINED, Vocabulary};

pub struct Tokenizer {
    /// The added tokens, the model and the decoder.
    pub(super) library: tokenizers::Tokenizer,
    /// The normalizers, the pre-tokenizer and the special tokens around a text.
    pub(super) stages: tokenizers::Tokenizer,
    /// For each normalizer, a quicker way through it, if it has one.
    pub(super) characters: Vec<Option<CharacterTable>>,
    pub(super) whole_words: WholeWords,
    specials: Specials,
    added: BTreeMap<u32, String>,
    pub(super) cuts: Option<cuts::Cuts>,
    pub(super) memo: memo::Memo,
    control_finder: AhoCorasick,
    /// Finds the added tokens that are matched after normalizing, if there are any.
    pub(super) normalized_added: Option<AhoCorasick>,
    pub named_tokens: BTreeMap<String, String>,
    pub stop_ids: Vec<u32>,
    pub uses_type_ids: bool,
    pub adjustment: load::Adjustment,
}

pub(crate) fn longest_first<'a>(patterns: impl IntoIterator<Item = &'a String>) -> Result<AhoCorasick> {
    Ok(AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(patterns)?)
}

impl Tokenizer {
    /// `overrides` names special tokens afresh, as in `("eos_token", "<|end|>")`.
    pub fn new(files: &TokenizerFiles, overrides: &[(&str, &str)]) -> Result<Self> {
        let (loaded, (cuts, memo)) =
            rayon::join(|| load::load(files), || (cuts::Cuts::new(&files.json), memo::Memo::new(files.json.len())));
        let load::Loaded { library: load::Library { vocabulary: library, stages, whole_words }, adjustment } = loaded?;
        let mut named_tokens = files.named_tokens.clone();
        if let Some(bos) = super::class::default_bos(files).filter(|bos| library.token_to_id(bos).is_some()) {
            named_tokens.entry("bos_token".into()).or_insert(bos.into());
        }
        for (name, token) in overrides {
            ensure!(library.token_to_id(token).is_some(), "the {name} `{token}` is not in the vocabulary");
            named_tokens.insert(name.to_string(), token.to_string());
        }
        let added: BTreeMap<_, _> = library.get_added_vocabulary().get_added_tokens_decoder().collect();
        let [bos, eos, pad, mask] = ["bos_token", "eos_token", "pad_token", "mask_token"]
            .map(|name| library.token_to_id(named_tokens.get(name)?));
        let frame = stages.get_post_processor().single();
        let [prefix, suffix] =
            [&frame.prefix, &frame.suffix].map(|tokens| tokens.iter().map(|(token, _)| token.id()).collect());
        let mut size = (library.get_vocab_size(true) as u32).max(added.keys().last().map_or(0, |last| last + 1));
        // Some vocabularies skip ids.
        while let Some(beyond) = (size..size + 1024).rev().find(|id| library.id_to_token(*id).is_some()) {
            size = beyond + 1;
        }
        let control = added.iter().filter(|(_, token)| token.special).map(|(id, _)| *id).collect();
        let normalized: Vec<&String> =
            added.values().filter(|token| token.normalized).map(|token| &token.content).collect();
        Ok(Self {
            cuts: cuts.filter(|cuts| {
                let suits =
                    matches!(library.get_model(), Model::BPE(model) if model.is_byte_level() == cuts.byte_level);
                suits && (whole_words.guard.is_some() || !whole_words.are_tokens)
            }),
            characters: stages.get_normalizers().iter().map(CharacterTable::new).collect(),
            stages,
            whole_words,
            memo,
            control_finder: longest_first(added.values().filter(|token| token.special).map(|token| &token.content))?,
            normalized_added: (!normalized.is_empty()).then(|| longest_first(normalized)).transpose()?,
            added: added.into_iter().map(|(id, token)| (id, token.content)).collect(),
            specials: Specials { size, bos, eos, pad, mask, prefix, suffix, control },
            named_tokens,
            stop_ids: files.stop_ids.iter().copied().chain(eos).collect(),
            uses_type_ids: files.uses_type_ids,
            adjustment,
            library,
        })
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.specials.control.binary_search(&(id & !TRAINED)).is_ok()
    }

    pub fn control_tokens_in(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        self.control_finder.find_iter(text).map(|found| found.range())
    }

    /// Every added token, by id.
    pub fn added(&self) -> &BTreeMap<u32, String> {
        &self.added
    }

    /// Whether words are cut into parts that recur, which needs a model for which that is exact.
    pub fn cuts_words(&self) -> bool {
        self.cuts.is_some()
    }

    fn is_byte_level(&self) -> bool {
        matches!(self.library.get_model(), Model::BPE(model) if model.is_byte_level())
    }

    /// The bytes that a token stands for in the text that the model sees.
    pub(super) fn spelling(&self, id: u32) -> Vec<u8> {
        let id = id & !TRAINED;
        if let Some(added) = self.added.get(&id) {
            return added.clone().into_bytes();
        }
        let token = self.library.id_to_token(id).unwrap_or_default();
        let fallback = token.strip_prefix("<0x").and_then(|rest| u8::from_str_radix(rest.strip_suffix('>')?, 16).ok());
        match (self.library.get_model(), fallback) {
            _ if self.is_byte_level() => token.chars().filter_map(alphabet::char_to_byte).collect(),
            (_, Some(byte)) => vec![byte],
            (Model::WordPiece(_), _) => token.strip_prefix("##").unwrap_or(&token).into(),
            _ => token.into_bytes(),
        }
    }

    /// A token as a reader would see it in running text. It may be part of a character.
    pub fn display_bytes(&self, id: u32) -> Vec<u8> {
        let spelling = self.spelling(id);
        let starts_word = || self.library.id_to_token(id & !TRAINED).is_some_and(|token| !token.starts_with("##"));
        match (self.library.get_model(), std::str::from_utf8(&spelling)) {
            (Model::WordPiece(_), Ok(text)) if starts_word() => format!(" {text}").into_bytes(),
            (_, Ok(text)) if !self.is_byte_level() && !self.is_control(id) => text.replace('▁', " ").into_bytes(),
            _ => spelling,
        }
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        let ids: Vec<u32> = ids.iter().map(|id| id & !TRAINED).collect();
        if let Some(id) = ids.iter().find(|id| self.token_text(**id).is_none()) {
            anyhow::bail!("the id {id} is not in the vocabulary");
        }
        let options = tokenizers::DecodeOptions::keep_specials();
        self.library.decode(&ids, &options).map_err(|error| anyhow!(error))
    }
}

impl Vocabulary for Tokenizer {
    fn specials(&self) -> &Specials {
        &self.specials
    }

    fn token_id(&self, token: &str) -> Option<u32> {
        // A byte-level vocabulary spells `\n` as `Ċ`; users may write either.
        let spelled = || token.bytes().map(alphabet::byte_to_char).collect::<String>();
        let as_byte = || format!("<0x{:02X}>", token.as_bytes()[0]);
        match self.library.token_to_id(token) {
            None if self.is_byte_level() => self.library.token_to_id(&spelled()),
            None if token.len() == 1 && token != " " => self.library.token_to_id(&as_byte()),
            found => found,
        }
    }

    fn token_text(&self, id: u32) -> Option<String> {
        self.added.get(&id).cloned().or_else(|| self.library.id_to_token(id))
    }
}
