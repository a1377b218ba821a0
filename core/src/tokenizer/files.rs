//! Finds a tokenizer's files, and reads its settings as transformers does.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::decode::read_text;
use crate::hub::{Repo, RepoKind};

const MAIN: &str = "tokenizer.json";
/// Without one of these that the model has, the ids could be others.
const NEEDED: [&str; 4] = ["tokenizer_config.json", "special_tokens_map.json", "config.json", "chat_template.jinja"];
/// A cache that Python has filled says nothing about some of these.
const USED_IF_THERE: [&str; 5] = [
    "generation_config.json",
    "chat_template.json",
    "added_tokens.json",
    "preprocessor_config.json",
    "processor_config.json",
];

pub struct TokenizerFiles {
    pub json: Vec<u8>,
    /// `tokenizer_config.json` and `config.json`, or empty objects.
    pub config: Value,
    pub model: Value,
    /// `bos_token`, `eos_token` and the like.
    pub named_tokens: BTreeMap<String, String>,
    /// Added tokens that the settings list, which `tokenizer.json` may lack.
    pub listed_tokens: Vec<Value>,
    /// By name; an unnamed template is `default`.
    pub templates: BTreeMap<String, String>,
    /// The ids at which the model's generation stops, if it says.
    pub stop_ids: Vec<u32>,
    pub uses_type_ids: bool,
    /// `processor_config.json` and `preprocessor_config.json`, or empty objects.
    pub processor: [Value; 2],
    /// The template that the model's processor uses, where that is not the tokenizer's.
    pub processor_template: Option<String>,
}

/// All the files in a folder that loading a tokenizer from it may read.
pub(crate) fn files_beside(folder: &Path) -> Vec<PathBuf> {
    let known = [MAIN].into_iter().chain(NEEDED).chain(USED_IF_THERE).map(|name| folder.join(name));
    let templates = std::fs::read_dir(folder.join("additional_chat_templates")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> =
        known.chain(templates.map(|entry| entry.path())).filter(|file| file.is_file()).collect();
    files.sort();
    files
}

/// The `tokenizer.json` that `name` leads to: a file, a folder or a hub id.
fn locate(name: &str, revision: Option<&str>, base: &Path) -> Result<PathBuf> {
    let path = base.join(name);
    if path.is_file() {
        return Ok(path);
    }
    if path.join(MAIN).is_file() {
        return Ok(path.join(MAIN));
    }
    if path.is_dir() {
        bail!(
            "{} has no {MAIN}\n  help: transformers writes one with `AutoTokenizer.from_pretrained(...).save_pretrained(...)`",
            path.display()
        );
    }
    if !Repo::is_id(name) || (name.contains('/') && path.parent().is_some_and(Path::is_dir)) {
        bail!("no tokenizer at {}\n  help: give a folder, a {MAIN} or a hub id such as OWNER/NAME", path.display());
    }
    let fetch = || {
        let repo = Repo::open(RepoKind::Model, name, revision)?;
        let main = repo.fetch(MAIN)?;
        for file in repo.list_as_far_as_known(&NEEDED)? {
            if NEEDED.contains(&&*file)
                || USED_IF_THERE.contains(&&*file)
                || file.starts_with("additional_chat_templates/")
            {
                repo.fetch(&file)?;
            }
        }
        anyhow::Ok(main)
    };
    fetch().with_context(|| format!("there is no folder {}, and `{name}` cannot be had from the hub", path.display()))
}

fn spelling(token: &Value) -> Option<&str> {
    token.as_str().or_else(|| token["content"].as_str())
}

impl TokenizerFiles {
    pub fn read(name: &str, revision: Option<&str>, base: &Path) -> Result<Self> {
        let main = locate(name, revision, base)?;
        let folder = main.parent().unwrap_or(base);
        let text =
            |name: &str| Some(folder.join(name)).filter(|path| path.is_file()).map(|path| read_text(&path)).transpose();
        let json = |name: &str| {
            let parsed = serde_json::from_str::<Value>(&text(name)?.unwrap_or("{}".into()));
            parsed.with_context(|| format!("{} is not valid JSON", folder.join(name).display()))
        };
        let (config, model) = (json("tokenizer_config.json")?, json("config.json")?);

        let mut named_tokens = BTreeMap::new();
        let listed = config["added_tokens_decoder"].as_object();
        let mut listed_tokens: Vec<(u64, Value)> =
            listed.into_iter().flatten().filter_map(|(id, token)| Some((id.parse().ok()?, token.clone()))).collect();
        if listed.is_none() {
            let named = format!("{config}{}", json("special_tokens_map.json")?);
            for (content, id) in json("added_tokens.json")?.as_object().into_iter().flatten() {
                let is_special = named.contains(&Value::from(content.as_str()).to_string());
                let token = serde_json::json!({"content": content, "special": is_special, "normalized": !is_special});
                listed_tokens.push((id.as_u64().unwrap_or(u64::MAX), token));
            }
        }
        listed_tokens.sort_by_key(|(id, _)| *id);
        let mut listed_tokens: Vec<Value> = listed_tokens.into_iter().map(|(_, token)| token).collect();
        // The older file counts only where the newer has no list of added tokens.
        let older = if listed.is_none() { json("special_tokens_map.json")? } else { Value::Null };
        for settings in [&config, &older] {
            for (key, token) in
                [settings, &settings["extra_special_tokens"]].into_iter().filter_map(Value::as_object).flatten()
            {
                named_tokens.extend(
                    spelling(token).filter(|_| key.ends_with("_token")).map(|token| (key.clone(), token.to_owned())),
                );
            }
            let further = ["additional_special_tokens", "extra_special_tokens"].map(|key| settings[key].as_array());
            let further = further.into_iter().flatten().flatten().filter_map(spelling);
            listed_tokens.extend(further.map(|content| serde_json::json!({"content": content})));
        }
        listed_tokens.extend(named_tokens.values().map(|content| serde_json::json!({"content": content})));

        let mut templates = BTreeMap::new();
        for source in [json("chat_template.json")?, config.clone()] {
            match &source["chat_template"] {
                Value::String(template) => drop(templates.insert("default".to_owned(), template.clone())),
                Value::Array(named) => {
                    templates.extend(named.iter().filter_map(|one| {
                        Some((one["name"].as_str()?.to_owned(), one["template"].as_str()?.to_owned()))
                    }))
                }
                _ => {}
            }
        }
        let mut processor_template = json("chat_template.json")?["chat_template"].as_str().map(String::from);
        if let Some(template) = text("chat_template.jinja")? {
            processor_template = None;
            templates = BTreeMap::from([("default".to_owned(), template)]);
        }
        for entry in std::fs::read_dir(folder.join("additional_chat_templates")).into_iter().flatten() {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".jinja")) {
                templates.insert(name.to_owned(), read_text(&path)?);
            }
        }

        let stop_ids = match json("generation_config.json")?["eos_token_id"].clone() {
            Value::Array(ids) => ids,
            id => vec![id],
        };
        let processor = [json("processor_config.json")?, json("preprocessor_config.json")?];
        let json = read_text(&main)?.into_bytes();
        let family = config["tokenizer_class"].as_str().or(model["model_type"].as_str()).map(str::to_lowercase);
        let uses_type_ids = match (config["model_input_names"].as_array(), family) {
            (Some(names), _) => names.iter().any(|name| name == "token_type_ids"),
            (None, Some(family)) if family.starts_with("distilbert") || family.starts_with("mpnet") => false,
            // BERT's kin tell the second text of a pair by a type id.
            _ => {
                memchr::memmem::find(&json, b"\"[SEP]\"").is_some()
                    && memchr::memmem::find(&json, b"\"[CLS]\"").is_some()
            }
        };
        let stop_ids = stop_ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect();
        let mut files = Self {
            json,
            config,
            model,
            named_tokens,
            listed_tokens,
            templates,
            stop_ids,
            uses_type_ids,
            processor,
            processor_template,
        };
        files.name_usual_tokens();
        Ok(files)
    }

    /// Older models leave their special tokens to the defaults of a Python class. Those are conventional.
    fn name_usual_tokens(&mut self) {
        const USUAL: [(&str, &[&str]); 5] = [
            ("bos_token", &["<s>", "<bos>"]),
            ("eos_token", &["</s>", "<eos>", "<|endoftext|>"]),
            ("pad_token", &["<pad>", "[PAD]"]),
            ("mask_token", &["<mask>", "[MASK]"]),
            ("unk_token", &["<unk>", "[UNK]"]),
        ];
        if !self.named_tokens.is_empty() {
            return;
        }
        #[derive(serde::Deserialize)]
        struct Added {
            added_tokens: Vec<Value>,
        }
        let added = serde_json::from_slice::<Added>(&self.json).map(|file| file.added_tokens).unwrap_or_default();
        for (name, usual) in USUAL {
            let found = usual.iter().find(|token| added.iter().any(|added| spelling(added) == Some(token)));
            self.named_tokens.extend(found.map(|token| (name.to_owned(), token.to_string())));
        }
    }
}
