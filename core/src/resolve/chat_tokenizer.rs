use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail};
use serde_json::json;

use crate::chat::{Settings, Templates};
use crate::config::{TokenizerKeys, nearest};
use crate::decode::read_text;
use crate::images::{ProcessorFiles, Vision};
use crate::manifest::hash;
use crate::processor::{Specials, Vocabulary};
use crate::tokenizer::{CHATML, Tokenizer, TokenizerFiles};

pub const DEFAULT_DATE: &str = "2025-01-01";

/// A model's tokenizer and chat templates.
pub struct ChatTokenizer {
    pub tokenizer: Tokenizer,
    /// The model's `config.json`, or an empty object.
    pub config: serde_json::Value,
    pub templates: Templates,
    pub tokenizer_hash: String,
    pub template_hash: Option<String>,
    /// These two are set in a run with images.
    pub(crate) vision: Option<Vision>,
    pub(crate) vision_hash: Option<String>,
}

fn template_sources(
    choice: Option<&str>,
    own: &BTreeMap<String, String>,
    base: &Path,
) -> Result<BTreeMap<String, String>> {
    let source = match choice {
        None => return Ok(own.clone()),
        Some("none") => return Ok(BTreeMap::new()),
        Some(name) if own.contains_key(name) => own[name].clone(),
        Some("chatml") => CHATML.into(),
        Some(text) if text.contains("{{") || text.contains("{%") => text.into(),
        Some(file) if base.join(file).is_file() => read_text(&base.join(file))?,
        Some(name) => {
            let choices = own.keys().map(String::as_str).chain(["chatml", "none"]);
            bail!(
                "there is no template file {}\n  help: give a file or Jinja text, or a name; {}",
                base.join(name).display(),
                nearest(name, choices)
            )
        }
    };
    Ok(BTreeMap::from([("default".into(), source)]))
}

impl ChatTokenizer {
    /// An error comes with the key that it is about.
    pub fn load(
        keys: &TokenizerKeys,
        base: &Path,
        parse_control_tokens: bool,
    ) -> Result<Self, (&'static str, anyhow::Error)> {
        Self::load_for(keys, base, parse_control_tokens, |_| false)
    }

    /// If the model takes images, `has_images` is asked whether the run has any.
    pub(crate) fn load_for(
        keys: &TokenizerKeys,
        base: &Path,
        parse_control_tokens: bool,
        has_images: impl FnOnce(&ProcessorFiles) -> bool,
    ) -> Result<Self, (&'static str, anyhow::Error)> {
        let date = keys
            .date
            .as_deref()
            .unwrap_or(DEFAULT_DATE)
            .parse()
            .map_err(|_| ("date", anyhow!("write the date as {DEFAULT_DATE}")))?;
        let mut files =
            TokenizerFiles::read(&keys.path, keys.revision.as_deref(), base).map_err(|error| ("path", error))?;
        let [own, of_images] = std::mem::take(&mut files.processor);
        let processor = ProcessorFiles::new(own, of_images, &files.config).filter(has_images);
        if let (Some(_), Some(template)) = (&processor, files.processor_template.take()) {
            files.templates.insert("default".into(), template);
        }
        let sources = template_sources(keys.chat_template.as_deref(), &files.templates, base)
            .map_err(|error| ("chat_template", error))?;
        let named = [
            ("bos_token", &keys.bos_token),
            ("eos_token", &keys.eos_token),
            ("pad_token", &keys.pad_token),
            ("mask_token", &keys.mask_token),
        ];
        let overrides: Vec<(&str, &str)> =
            named.iter().filter_map(|(name, token)| Some((*name, token.as_deref()?))).collect();
        let tokenizer = Tokenizer::new(&files, &overrides).map_err(|error| ("path", error))?;
        if let Some(stop) = keys.stop_token.as_ref().filter(|stop| tokenizer.token_id(stop).is_none()) {
            return Err(("stop_token", anyhow!("the stop token `{stop}` is not in the vocabulary")));
        }
        let mut settings =
            json!([hash(&files.json), files.named_tokens, files.listed_tokens, files.stop_ids, files.uses_type_ids]);
        if let Some(changed) = &tokenizer.adjustment.changed {
            settings = json!([settings, changed]);
        }
        let vision = processor.as_ref().map(|files| Vision::new(files, keys, &tokenizer));
        Ok(Self {
            vision: vision.transpose().map_err(|error| ("path", error))?,
            vision_hash: processor
                .as_ref()
                .map(|files| hash(json!([files.class, files.processor, files.image]).to_string())),
            tokenizer,
            config: files.model,
            tokenizer_hash: hash(settings.to_string()),
            template_hash: (!sources.is_empty()).then(|| hash(json!(sources).to_string())),
            templates: Templates::new(Settings {
                sources,
                arguments: keys.template_args.clone(),
                date,
                stop_token: keys.stop_token.clone(),
                parse_control_tokens,
                has_images: processor.is_some(),
            }),
        })
    }
}

/// What processors see of a recipe that has no tokenizer.
struct NoVocabulary;

impl Vocabulary for NoVocabulary {
    fn specials(&self) -> &Specials {
        static NONE: LazyLock<Specials> = LazyLock::new(Specials::default);
        &NONE
    }

    fn token_id(&self, _: &str) -> Option<u32> {
        None
    }

    fn token_text(&self, _: u32) -> Option<String> {
        None
    }
}

pub fn vocabulary(model: Option<&ChatTokenizer>) -> &dyn Vocabulary {
    match model {
        Some(model) => &model.tokenizer,
        None => &NoVocabulary,
    }
}
