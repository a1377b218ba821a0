//! Trains a byte-level BPE tokenizer, and writes the folder that transformers loads.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, ensure};
use bpe_trainer::AddedToken;
use bpe_trainer::models::bpe::{BPE, BpeTrainer};
use itertools::Itertools;
use serde_json::{Value, json};
use tokenizers::pipeline::{PreTokenize, PreTokenizerScratch};

use super::alphabet::byte_to_char;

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
    let spelled_special = super::longest_first(&special)?;
    let counts: Vec<Mutex<HashMap<Box<str>, u64>>> =
        (0..rayon::current_num_threads()).map(|_| Mutex::default()).collect();
    read(&|text| {
        let mut counts = counts[rayon::current_thread_index().unwrap_or(0) % counts.len()]
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let (mut scratch, mut words, mut start) = (PreTokenizerScratch::default(), Vec::new(), 0);
        for special in spelled_special.find_iter(text).map(|found| found.range()).chain(Some(text.len()..text.len())) {
            let piece = &text[std::mem::replace(&mut start, special.end)..special.start];
            words.clear();
            splitter
                .get_pre_tokenizer()
                .pre_tokenize(piece, &mut scratch, &mut words)
                .expect("this pattern needs no backtracking");
            for word in words.iter().map(|word| &piece[word.range()]) {
                match counts.get_mut(word) {
                    Some(count) => *count += 1,
                    None => drop(counts.insert(word.into(), 1)),
                }
            }
        }
    })?;
    let spell = |word: &str| word.bytes().map(byte_to_char).collect::<String>();
    let counts = counts.into_iter().flat_map(|counts| counts.into_inner().unwrap_or_else(PoisonError::into_inner));
    let counts = counts.map(|(word, count)| (spell(&word), count)).into_grouping_map().sum();
    ensure!(!counts.is_empty(), "the input holds no text");

    let trainer = BpeTrainer::builder()
        .show_progress(false)
        .vocab_size(training.vocab_size)
        .min_frequency(training.min_frequency)
        // The trainer's limit is exclusive.
        .max_token_length(Some(training.max_token_length.saturating_add(1)))
        .initial_alphabet((0..=255).map(byte_to_char).collect())
        .special_tokens(special.iter().map(|token| AddedToken::from(token, true)).collect())
        .build();
    let counts = counts.into_iter().map(|(word, count)| (word.into(), count)).collect();
    let mut model = BPE::default();
    trainer.do_train(&counts, &mut model).map_err(|error| anyhow!(error))?;
    let mut model = serde_json::to_value(&model)?;
    let (vocab, merges) = (model["vocab"].take(), model["merges"].take());
    let size = vocab.as_object().map_or(0, |vocab| vocab.len());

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
