//! Trains a byte-level BPE tokenizer, and writes the folder that transformers loads.

use std::path::Path;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use hashbrown::{HashMap, HashSet};
use itertools::Itertools;
use serde_json::{Value, json};
use tokenizers::pipeline::{PreTokenize, PreTokenizerScratch};

use super::alphabet::byte_to_char;
use super::merges::{Corpus, Learner, Pair};
use super::vocabulary::longest_first;
use crate::threads::locked;

pub const CHATML: &str = "{% for message in messages %}\
    {{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}\
    {% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

/// Words with the space or mark before them, single digits, punctuation, and runs of white space.
const WORDS: &str =
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const CHATML_TOKENS: [&str; 2] = ["<|im_start|>", "<|im_end|>"];

pub struct Training {
    /// In all, special and reserved tokens included.
    pub vocab_size: usize,
    pub min_frequency: u64,
    /// In bytes.
    pub max_token_length: usize,
    pub special_tokens: Vec<String>,
    /// Spare special tokens, for later use.
    pub reserved: usize,
}

impl Default for Training {
    fn default() -> Self {
        let special_tokens = ["<bos>", "<eos>", "<pad>"].into_iter().chain(CHATML_TOKENS).map(String::from).collect();
        Self { vocab_size: 32_000, min_frequency: 2, max_token_length: 32, special_tokens, reserved: 0 }
    }
}

fn tokenizer_json(special: &[String], vocab: Value, merges: Value) -> Value {
    let added = special.iter().enumerate().map(|(id, token)| {
        json!({"id": id, "content": token, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false, "special": true})
    });
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let split = json!({"type": "Split", "pattern": {"Regex": WORDS}, "behavior": "Isolated", "invert": false});
    json!({
        "version": "1.0", "truncation": null, "padding": null, "added_tokens": added.collect_vec(), "normalizer": null,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, bytes]}, "post_processor": null, "decoder": bytes,
        "model": {
            "type": "BPE", "dropout": null, "unk_token": null, "continuing_subword_prefix": null, "end_of_word_suffix": null,
            "fuse_unk": false, "byte_fallback": false, "ignore_merges": false, "vocab": vocab, "merges": merges,
        },
    })
}

type Counts = HashMap<Box<str>, u64>;

/// Each thread counts by itself, and from time to time hands its words to the table that their hash picks.
struct WordCounter {
    own: Vec<Mutex<Counts>>,
    shared: Vec<Mutex<Counts>>,
}

impl WordCounter {
    const MOST_OWN: usize = 50_000;

    fn new() -> Self {
        let tables = |count: usize| (0..count).map(|_| Mutex::default()).collect();
        Self { own: tables(rayon::current_num_threads()), shared: tables(256) }
    }

    fn count<'w>(&self, words: impl Iterator<Item = &'w str>) {
        let mut own = locked(&self.own[rayon::current_thread_index().unwrap_or(0) % self.own.len()]);
        for word in words {
            match own.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(own.insert(word.into(), 1)),
            }
            if own.len() == Self::MOST_OWN {
                self.hand_over(&mut own);
            }
        }
    }

    fn hand_over(&self, own: &mut Counts) {
        for (word, count) in own.drain() {
            let table = xxhash_rust::xxh3::xxh3_64(word.as_bytes()) as usize % self.shared.len();
            *locked(&self.shared[table]).entry(word).or_default() += count;
        }
    }

    fn into_corpus(self, symbol_of_byte: &[u32; 256]) -> Result<Corpus> {
        for own in &self.own {
            self.hand_over(&mut locked(own));
        }
        let tables: Vec<Counts> = self.shared.iter().map(|table| std::mem::take(&mut *locked(table))).collect();
        let (words, bytes) =
            (tables.iter().map(Counts::len).sum(), tables.iter().flat_map(Counts::keys).map(|word| word.len()).sum());
        ensure!(words > 0, "the input holds no text");
        let mut corpus = Corpus::with_capacity(words, bytes);
        for (word, count) in tables.into_iter().flatten() {
            corpus.push(word.bytes().map(|byte| symbol_of_byte[usize::from(byte)]), count)?;
        }
        Ok(corpus)
    }
}

/// The tokens in the order of their ids, and the merges. Both are those that the `tokenizers` package would learn.
fn learn(training: &Training, special: &[String], counter: WordCounter) -> Result<(Vec<String>, Vec<Pair>)> {
    let (mut tokens, mut symbol_of_byte) = (special.to_vec(), [0; 256]);
    for byte in (0..=255).sorted_by_key(|byte| byte_to_char(*byte)) {
        symbol_of_byte[usize::from(byte)] = tokens.len() as u32;
        tokens.push(byte_to_char(byte).into());
    }
    let mut learner = Learner::new(counter.into_corpus(&symbol_of_byte)?, training.min_frequency);
    let (mut lengths, mut merges) = (vec![1; tokens.len()], Vec::new());
    let mut taken: HashSet<String> = special.iter().cloned().collect();
    while tokens.len() < training.vocab_size
        && let Some((left, right)) = learner.next_pair()
    {
        let token = format!("{}{}", tokens[left as usize], tokens[right as usize]);
        if !taken.insert(token.clone()) {
            continue;
        }
        lengths.push(lengths[left as usize] + lengths[right as usize]);
        let fits = |(left, right): Pair| lengths[left as usize] + lengths[right as usize] <= training.max_token_length;
        learner.merge((left, right), tokens.len() as u32, fits);
        tokens.push(token);
        merges.push((left, right));
    }
    Ok((tokens, merges))
}

/// `read` hands every text to the function it is given, from any thread. Returns the size of the vocabulary.
pub fn train(
    training: &Training,
    folder: &Path,
    read: impl FnOnce(&(dyn Fn(&str) + Sync)) -> Result<()>,
) -> Result<usize> {
    let reserved = (0..training.reserved.min(training.vocab_size)).map(|index| format!("<|reserved_{index}|>"));
    let special: Vec<String> = training.special_tokens.iter().cloned().chain(reserved).unique().collect();
    let least = special.len() + 256;
    ensure!(
        (least..=1 << 22).contains(&training.vocab_size),
        "the vocabulary size must lie between {least} (the bytes and the special tokens) and {}",
        1 << 22
    );
    ensure!(special.iter().all(|token| token.chars().count() > 1), "a special token needs at least two characters");
    ensure!(
        !folder.join("tokenizer.json").exists(),
        "{} holds a tokenizer already\n  help: choose another folder, or remove it",
        folder.display()
    );

    let alphabet: serde_json::Map<_, _> = (0..=255).map(|byte| (byte_to_char(byte).to_string(), json!(byte))).collect();
    let splitter = super::load::build(tokenizer_json(&[], alphabet.into(), json!([])).to_string().as_bytes())?;
    let (spelled_special, counter) = (longest_first(&special)?, WordCounter::new());
    read(&|text| {
        let (mut scratch, mut words, mut start) = (PreTokenizerScratch::default(), Vec::new(), 0);
        for special in spelled_special.find_iter(text).map(|found| found.range()).chain(Some(text.len()..text.len())) {
            let piece = &text[std::mem::replace(&mut start, special.end)..special.start];
            words.clear();
            splitter
                .get_pre_tokenizer()
                .pre_tokenize(piece, &mut scratch, &mut words)
                .expect("this pattern needs no backtracking");
            counter.count(words.iter().map(|word| &piece[word.range()]));
        }
    })?;
    let (tokens, merges) = learn(training, &special, counter)?;
    let merges: Value =
        merges.iter().map(|(left, right)| json!([tokens[*left as usize], tokens[*right as usize]])).collect();
    let size = tokens.len();
    let vocab: Value = tokens.into_iter().zip(0..).map(|(token, id)| (token, json!(id))).collect();

    let mut config = json!({"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": false,
        "model_input_names": ["input_ids", "attention_mask"]});
    let has = |token: &str| special.iter().any(|known| known == token);
    for name in ["bos", "eos", "pad", "mask"].into_iter().filter(|name| has(&format!("<{name}>"))) {
        config[format!("{name}_token")] = format!("<{name}>").into();
    }
    std::fs::create_dir_all(folder)?;
    if CHATML_TOKENS.into_iter().all(has) {
        config["chat_template"] = CHATML.into();
        let stops = ["<eos>", CHATML_TOKENS[1]].iter().filter_map(|token| vocab.get(*token)).collect_vec();
        std::fs::write(folder.join("generation_config.json"), format!("{}\n", json!({"eos_token_id": stops})))?;
    }
    std::fs::write(folder.join("tokenizer_config.json"), format!("{config:#}\n"))?;
    std::fs::write(folder.join("tokenizer.json"), format!("{}\n", tokenizer_json(&special, vocab, merges)))?;
    Ok(size)
}
