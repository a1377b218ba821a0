//! A tokenizer's files to the library's tokenizer.

use std::borrow::Cow;
use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokenizers::pipeline::{Model, NormalizerChain, PostProcessor};
use tokenizers::vocab::AddedVocabulary;

use super::bpe::{self, WholeWords};
use super::class;
use super::files::TokenizerFiles;

type Members<'j> = BTreeMap<String, &'j RawValue>;

/// The library cannot put a model into a tokenizer that it has read, so there are two. They may be one and the same.
pub struct Library {
    /// For its added tokens, model and decoder.
    pub vocabulary: tokenizers::Tokenizer,
    /// For all else.
    pub stages: tokenizers::Tokenizer,
    pub whole_words: WholeWords,
}

pub struct Loaded {
    pub library: Library,
    pub adjustment: Adjustment,
}

/// What the settings have made of the file.
#[derive(Default)]
pub struct Adjustment {
    /// The file without its model, if that has changed.
    pub changed: Option<Value>,
    /// Where the ids knowingly differ from AutoTokenizer's.
    pub notice: Option<String>,
}

/// The library's own encoding of whole texts, from its own loader, which ours must equal.
pub struct Reference(tokenizers::Tokenizer);

impl Reference {
    pub fn new(files: &TokenizerFiles) -> Result<Self> {
        Ok(Self(load_by(files, read_plainly)?.library.vocabulary))
    }

    pub fn encode(&self, text: &str, control_as_text: bool) -> Result<Vec<u32>> {
        let options = tokenizers::EncodeOptions::no_specials().without_truncation().without_padding();
        let mut tokens = Vec::new();
        let encoded = self.0.encode_into(text, &options.with_encode_special_tokens(control_as_text), &mut tokens);
        encoded.map_err(|error| anyhow!(error))?;
        Ok(tokens.iter().map(|token| token.id()).collect())
    }
}

pub fn load(files: &TokenizerFiles) -> Result<Loaded> {
    load_by(files, read_quickly)
}

fn load_by(files: &TokenizerFiles, read: fn(File<UpgradedModel>) -> tokenizers::Result<Library>) -> Result<Loaded> {
    let build_with = |change: &mut dyn FnMut(&mut Value)| {
        upgrade(&files.json, change).and_then(read).map_err(|error| anyhow!("not a usable tokenizer.json: {error}"))
    };
    let mut adjustment = Adjustment::default();
    let library = build_with(&mut |file| {
        let before = file.clone();
        adjustment.notice = class::adjust(file, files);
        adjustment.changed = (*file != before).then(|| file.clone());
    })?;
    let lacking = lacking_tokens(&library.vocabulary, files);
    if lacking.is_empty() {
        return Ok(Loaded { library, adjustment });
    }
    let library = build_with(&mut |file| {
        class::adjust(file, files);
        file["added_tokens"] =
            [file["added_tokens"].as_array().cloned().unwrap_or_default(), lacking.clone()].concat().into();
    })?;
    Ok(Loaded { library, adjustment })
}

pub fn build(json: &[u8]) -> Result<tokenizers::Tokenizer> {
    Ok(upgrade(json, |_| {}).and_then(read_plainly).map_err(|error| anyhow!(error))?.stages)
}

fn read_plainly(file: File<UpgradedModel>) -> tokenizers::Result<Library> {
    let whole_words = WholeWords { are_tokens: file.model.settings["ignore_merges"] == true, guard: None };
    let whole = tokenizers::from_json(&serde_json::to_string(&file)?)?;
    Ok(Library { vocabulary: whole.clone(), stages: whole, whole_words })
}

fn read_quickly(mut file: File<UpgradedModel>) -> tokenizers::Result<Library> {
    let UpgradedModel { settings, untouched } = &file.model;
    let list = |name: &str| {
        untouched.get(name).map_or_else(|| settings[name].to_string().into(), |list| Cow::from(list.get()))
    };
    let parsed = (settings["type"] == "BPE").then(|| bpe::Parsed::new(settings, &list("vocab"), &list("merges")));
    let Some(parsed) = parsed.flatten() else { return read_plainly(file) };
    file.rest["model"] = json!({"type": "BPE", "byte_level": settings["byte_level"], "vocab": {}, "merges": []});
    let stages = tokenizers::from_json(&file.rest.to_string())?;

    // With no vocabulary to look in, their ids are in the order of the file.
    let listed = stages.get_added_vocabulary().get_added_tokens_decoder().sorted_by_key(|(id, _)| *id);
    let (mut added, vocabulary, whole_words) = (AddedVocabulary::new(), parsed.vocabulary(), parsed.whole_words);
    let normalizers = NormalizerChain(stages.get_normalizers());
    added.add_tokens(
        listed.map(|(_, token)| token),
        vocabulary.len(),
        |token| vocabulary.get(token).copied(),
        Some(&normalizers),
    )?;
    let (model, decoder) = (Model::BPE(parsed.build()?), stages.get_decoder().cloned());
    let (pre_tokenizer, frame) = (stages.get_pre_tokenizer().clone(), PostProcessor::default());
    let vocabulary = tokenizers::Tokenizer::from_parts(
        added,
        Vec::new(),
        None,
        pre_tokenizer,
        model,
        frame,
        decoder,
        BTreeMap::new(),
        None,
        None,
    );
    Ok(Library { vocabulary, stages, whole_words })
}

/// A `tokenizer.json`: its model, and all else.
#[derive(Serialize, Deserialize)]
struct File<Model> {
    model: Model,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize)]
struct UpgradedModel<'j> {
    #[serde(flatten)]
    settings: Value,
    #[serde(flatten)]
    untouched: Members<'j>,
}

/// The library's upgrade to its current format. The big lists go around it where it would only copy them.
/// `change` gets all of the file but its model.
fn upgrade(json: &[u8], change: impl FnOnce(&mut Value)) -> tokenizers::Result<File<UpgradedModel<'_>>> {
    let File::<Members> { model, mut rest } = serde_json::from_str(simdutf8::basic::from_utf8(json)?)?;
    change(&mut rest);
    let has_digit_rule = rest["pre_tokenizer"].to_string().contains("Digits");
    let is_typed = model.get("type").is_some_and(|kind| kind.get().starts_with('"'));
    let (untouched, settings): (Members, Members) = model.into_iter().partition(|(name, value)| match &**name {
        "vocab" => is_typed && !has_digit_rule,
        // Older files write each merge as one string.
        "merges" => is_typed && value.get().strip_prefix('[').is_some_and(|list| list.trim_start().starts_with('[')),
        _ => false,
    });
    rest["model"] = serde_json::to_value(settings)?;
    tokenizers::canonicalize_value(&mut rest)?;
    let settings = rest.as_object_mut().and_then(|rest| rest.remove("model")).unwrap_or_default();
    Ok(File { model: UpgradedModel { settings, untouched }, rest })
}

/// transformers adds the tokens that the settings list and the file lacks.
fn lacking_tokens(library: &tokenizers::Tokenizer, files: &TokenizerFiles) -> Vec<Value> {
    let mut known: Vec<String> =
        library.get_added_vocabulary().get_added_tokens_decoder().map(|(_, token)| token.content).collect();
    let mut lacking = Vec::new();
    for listed in &files.listed_tokens {
        let Some(content) = listed["content"]
            .as_str()
            .filter(|content| !content.is_empty() && !known.iter().any(|known| known == content))
        else {
            continue;
        };
        let id = library.token_to_id(content).unwrap_or((library.get_vocab_size(true) + lacking.len()) as u32);
        let mut token = json!({"id": id, "content": content, "special": listed["special"] != false});
        ["single_word", "lstrip", "rstrip", "normalized"]
            .iter()
            .for_each(|flag| token[flag] = (listed[flag] == true).into());
        known.push(content.to_owned());
        lacking.push(token);
    }
    lacking
}
