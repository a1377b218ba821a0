//! Builds the library's BPE model by a shorter way than its own loader takes.
//!
//! The two long lists are parsed side by side, straight into what the model is built from. The model is then told that any
//! word in its vocabulary is that token, which spares it merging every one of them to see whether that is so.

use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::{BPE, BpeConfig, Vocab};

/// The memo holds all but long words, so the model's own cache for each thread can be small.
const CACHED_WORDS: usize = 1 << 12;

/// What becomes of a word that is in the vocabulary.
#[derive(Clone, Copy, Default)]
pub struct WholeWords {
    /// The file says that it is that token, whatever the merges would make of it.
    pub are_tokens: bool,
    /// The model takes it for that token. This character joins nothing, so a word that ends in it is merged.
    pub guard: Option<char>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Settings {
    byte_level: bool,
    unk_token: Option<String>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
    fuse_unk: Option<bool>,
    byte_fallback: Option<bool>,
    ignore_merges: Option<bool>,
    dropout: Option<f32>,
}

fn parse_vocabulary(json: &str) -> Option<Vocab> {
    let mut vocabulary = Vocab::with_capacity(json.len() / 20);
    let mut json = jiter::Jiter::new(json.as_bytes());
    let mut next = json.next_object().ok()?.map(String::from);
    while let Some(token) = next {
        let jiter::NumberInt::Int(id) = json.next_int().ok()? else { return None };
        vocabulary.insert(token, id.try_into().ok()?);
        next = json.next_key().ok()?.map(String::from);
    }
    Some(vocabulary)
}

/// An ASCII character that is a token, and follows nothing inside any other.
fn guard(vocabulary: &Vocab, byte_level: bool) -> Option<char> {
    let spelled = |byte: u8| if byte_level { super::alphabet::byte_to_char(byte) } else { char::from(byte) };
    let mut follows = [false; 0x180];
    for character in vocabulary.keys().flat_map(|token| token.chars().skip(1)) {
        if let Some(follows) = follows.get_mut(character as usize) {
            *follows = true;
        }
    }
    let is_free = |byte: &u8| !follows[spelled(*byte) as usize] && vocabulary.contains_key(&spelled(*byte).to_string());
    (0..0x80).find(is_free).map(char::from)
}

pub struct Parsed {
    config: BpeConfig,
    pub whole_words: WholeWords,
}

impl Parsed {
    /// None if anything is unusual, for the library's loader to take or to refuse.
    pub fn new(settings: &Value, vocabulary: &str, merges: &str) -> Option<Self> {
        let settings = Settings::deserialize(settings).ok()?;
        let has_affix = [&settings.continuing_subword_prefix, &settings.end_of_word_suffix]
            .iter()
            .any(|affix| affix.as_ref().is_some_and(|affix| !affix.is_empty()));
        let with_guard =
            |vocabulary: Vocab| (guard(&vocabulary, settings.byte_level).filter(|_| !has_affix), vocabulary);
        let (vocabulary, merges) =
            rayon::join(|| parse_vocabulary(vocabulary).map(with_guard), || serde_json::from_str(merges).ok());
        let (guard, vocabulary) = vocabulary?;
        let are_tokens = settings.ignore_merges.unwrap_or(false);
        let mut config = BpeConfig::default();
        config.vocab = vocabulary;
        config.merges = merges?;
        config.byte_level = settings.byte_level;
        config.unk_token = settings.unk_token;
        config.continuing_subword_prefix = settings.continuing_subword_prefix;
        config.end_of_word_suffix = settings.end_of_word_suffix;
        config.fuse_unk = settings.fuse_unk.unwrap_or(false);
        config.byte_fallback = settings.byte_fallback.unwrap_or(false);
        config.ignore_merges = are_tokens || guard.is_some();
        config.dropout = settings.dropout;
        config.cache_capacity = CACHED_WORDS;
        Some(Self { config, whole_words: WholeWords { are_tokens, guard } })
    }

    pub fn vocabulary(&self) -> &Vocab {
        &self.config.vocab
    }

    pub fn build(self) -> tokenizers::Result<BPE> {
        BPE::from_config(self.config)
    }
}
