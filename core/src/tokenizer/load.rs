//! A tokenizer's files to the library's tokenizer.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{TokenizerFiles, class};

type Members<'j> = BTreeMap<String, &'j RawValue>;

pub struct Loaded {
    pub library: tokenizers::Tokenizer,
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

pub fn load(files: &TokenizerFiles) -> Result<Loaded> {
    let mut adjustment = Adjustment::default();
    let library = build_with(&files.json, |file| {
        let before = file.clone();
        adjustment.notice = class::adjust(file, files);
        adjustment.changed = (*file != before).then(|| file.clone());
    })?;
    let lacking = lacking_tokens(&library, files);
    if lacking.is_empty() {
        return Ok(Loaded { library, adjustment });
    }
    let library = build_with(&files.json, |file| {
        class::adjust(file, files);
        file["added_tokens"] = [file["added_tokens"].as_array().cloned().unwrap_or_default(), lacking].concat().into();
    })?;
    Ok(Loaded { library, adjustment })
}

pub fn build(json: &[u8]) -> Result<tokenizers::Tokenizer> {
    build_with(json, |_| {})
}

/// `change` gets all of the file but its model.
fn build_with(json: &[u8], change: impl FnOnce(&mut Value)) -> Result<tokenizers::Tokenizer> {
    upgrade(json, change)
        .and_then(|upgraded| tokenizers::from_json(&upgraded))
        .map_err(|error| anyhow!("not a usable tokenizer.json: {error}"))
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

/// The library's upgrade to its current format. The big lists go around it where it would only copy them,
/// which saves a fifth of the time to start.
fn upgrade(json: &[u8], change: impl FnOnce(&mut Value)) -> tokenizers::Result<String> {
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
    Ok(serde_json::to_string(&File { model: UpgradedModel { settings, untouched }, rest })?)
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
