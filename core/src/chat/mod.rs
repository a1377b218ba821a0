//! Conversations to text, with the spans that the model would write. `docs/masks.md` gives the rules.

mod audit;
mod delimiters;
mod escape;
mod instrument;
mod prepared;
mod printed;
mod probe;
mod render;
mod template;
mod weights;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use jiff::civil::Date;
use minijinja::value::Serde;
use minijinja::{Error, ErrorKind, Value};

use crate::jinja::{self, ESCAPE};
use crate::processor::{Conversation, Message, Reject, Role, Value as Json, Vocabulary, json_text, object};
use crate::tokenizer::{Tokenizer, longest_first};
use prepared::refusal;
pub use prepared::{Prepared, TEMPLATE_UNUSABLE};
pub use printed::PrintedKey;
use render::Renderer;
use template::Template;
pub use weights::WeightedSpan;

pub struct Settings {
    /// By name: `default`, and perhaps `tool_use`.
    pub sources: BTreeMap<String, String>,
    pub arguments: serde_json::Map<String, serde_json::Value>,
    pub date: Date,
    pub stop_token: Option<String>,
    pub parse_control_tokens: bool,
    pub has_images: bool,
}

/// A tokenizer's templates. Each is compiled and probed when first needed, so pretraining never trips over one.
pub struct Templates {
    pub settings: Settings,
    default: OnceLock<Result<Template, Reject>>,
    tool_use: OnceLock<Result<Template, Reject>>,
    /// Probed again with a record's own arguments, which may change what the generation prompt writes.
    variants: RwLock<HashMap<VariantKey, Arc<Template>>>,
}

#[derive(PartialEq, Eq, Hash)]
struct VariantKey {
    has_tools: bool,
    /// As JSON.
    arguments: String,
}

/// Past this many, the variants are forgotten and probed afresh.
const MOST_VARIANTS: usize = 256;

/// Free text, such as an instruction, does not change a template's layout, so one probe serves for all of it.
fn stand_in<'a>(argument: &Json<'a>) -> Json<'a> {
    const LONGEST_SETTING: usize = 24;
    match argument {
        Json::Str(text) if text.len() > LONGEST_SETTING => Json::Str("Zqargument".into()),
        Json::Array(items) => Json::Array(Arc::new(items.iter().take(1).map(stand_in).collect())),
        Json::Object(entries) => object(entries.iter().map(|(key, value)| (key.clone(), stand_in(value)))),
        other => other.clone(),
    }
}

impl Templates {
    pub fn new(settings: Settings) -> Self {
        Self { settings, default: OnceLock::new(), tool_use: OnceLock::new(), variants: RwLock::default() }
    }

    fn control_finder(&self, tokenizer: &Tokenizer) -> Result<Option<aho_corasick::AhoCorasick>, Reject> {
        let control = tokenizer.added().iter().filter(|(id, _)| tokenizer.is_control(**id)).map(|(_, token)| token);
        let escape = ESCAPE.to_string();
        let finder = (!self.settings.parse_control_tokens).then(|| longest_first(control.chain([&escape])));
        finder.transpose().map_err(|error| Reject::failed(error.to_string()))
    }

    fn compile(&self, source: &str, tokenizer: &Tokenizer, arguments: &[(&str, Json)]) -> Result<Template, Reject> {
        let mut env = jinja::environment();
        let midnight = self.settings.date.at(0, 0, 0, 0);
        env.add_function("strftime_now", move |format: &str| {
            jiff::fmt::strtime::format(format, midnight)
                .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        for name in ["tools", "documents"] {
            env.add_global(name, Value::from(()));
        }
        for (name, token) in &tokenizer.named_tokens {
            env.add_global(name.clone(), token.as_str());
        }
        for (name, value) in &self.settings.arguments {
            env.add_global(name.clone(), Serde(value));
        }
        for (name, value) in arguments {
            env.add_global(name.to_string(), jinja::convert(value, &mut |text| text.into()));
        }
        let mut renderer = Renderer::new(env, source, self.control_finder(tokenizer)?)
            .map_err(|error| refusal(&jinja::explain(&error)))?;
        renderer.has_images = self.settings.has_images;
        Ok(Template::new(renderer, tokenizer, self.settings.stop_token.as_deref()))
    }

    fn template(&self, tokenizer: &Tokenizer, has_tools: bool) -> Result<Option<&Template>, Reject> {
        let sources = &self.settings.sources;
        let (cell, source) = match (sources.get("tool_use").filter(|_| has_tools), sources.get("default")) {
            (Some(source), _) => (&self.tool_use, source),
            (_, Some(source)) => (&self.default, source),
            _ if sources.is_empty() => return Ok(None),
            _ => {
                let names: Vec<&str> = sources.keys().map(String::as_str).collect();
                return Err(refusal(&format!(
                    "none is the default\n  help: set `tokenizer.chat_template` to one of: {}",
                    names.join(", ")
                )));
            }
        };
        cell.get_or_init(|| self.compile(source, tokenizer, &[])).as_ref().map(Some).map_err(Reject::clone)
    }

    /// The template as probed with the record's own arguments. None if `plain` reads none of them.
    fn variant(
        &self,
        plain: &Template,
        tokenizer: &Tokenizer,
        conversation: &Conversation,
    ) -> Result<Option<Arc<Template>>, Reject> {
        let read = conversation.template_args.iter().filter(|(name, _)| plain.mentions(name));
        let arguments: Vec<(&str, Json)> = read.map(|(name, value)| (name.as_ref(), stand_in(value))).collect();
        if arguments.is_empty() {
            return Ok(None);
        }
        let key =
            VariantKey { has_tools: !conversation.tools.is_empty(), arguments: json_text(&object(arguments.clone())) };
        if let Some(known) = self.variants.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(Some(known.clone()));
        }
        let variant = Arc::new(self.compile(plain.source(), tokenizer, &arguments)?);
        let mut variants = self.variants.write().unwrap_or_else(PoisonError::into_inner);
        if variants.len() == MOST_VARIANTS {
            variants.clear();
        }
        variants.insert(key, variant.clone());
        Ok(Some(variant))
    }

    /// The tokens that end a reply, the one for a last reply first.
    pub fn stops(&self, tokenizer: &Tokenizer) -> Vec<String> {
        self.template(tokenizer, false).ok().flatten().map(Template::stops).unwrap_or_default()
    }

    /// Rejects text that has been through the template already.
    pub fn check_not_rendered(&self, tokenizer: &Tokenizer, text: &str) -> Result<(), Reject> {
        let text = text.trim_start();
        let template = self.template(tokenizer, false).ok().flatten().filter(|_| !self.settings.parse_control_tokens);
        let is_control = |marker: &&String| tokenizer.token_id(marker).is_some_and(|id| tokenizer.is_control(id));
        match template
            .and_then(|template| template.openers.iter().filter(|marker| text.starts_with(*marker)).find(is_control))
        {
            Some(marker) => Err(Reject::malformed(
                "already_rendered",
                format!("the text starts with {marker}, so a chat template has rendered it already"),
            )
            .help("to take it as it stands, set `control_tokens: parse` and `tokenizer: {chat_template: none}`; a lone text needs `pt`")),
            None => Ok(()),
        }
    }

    pub fn apply(
        &self,
        tokenizer: &Tokenizer,
        conversation: &Conversation,
        generation_prompt: bool,
        mut note: impl FnMut(&str),
    ) -> Result<Prepared, Reject> {
        let Some(template) = self.template(tokenizer, !conversation.tools.is_empty())? else {
            note("joined_without_template");
            return self.join(tokenizer, conversation, generation_prompt);
        };
        let prepared = match self.variant(template, tokenizer, conversation)? {
            // If the template serves other records, this one's arguments are at fault.
            Some(variant) => variant.apply(conversation, generation_prompt).map_err(|reject| {
                if reject.reason == TEMPLATE_UNUSABLE && template.finds_replies() {
                    Reject::malformed(
                        "template_refused",
                        format!("with the record's own arguments, {}", reject.message),
                    )
                } else {
                    reject
                }
            })?,
            None => template.apply(conversation, generation_prompt)?,
        };
        if !prepared.spelled_at.is_empty() {
            for message in conversation.messages.iter().take_while(|message| !message.is_reply()).take(2) {
                self.check_not_rendered(tokenizer, &message.content)?;
            }
        }
        if template.has_default_system && conversation.messages.first().is_some_and(|first| first.role != Role::System)
        {
            note("default_system_prompt");
        }
        Ok(prepared)
    }

    /// With no template, a prompt and its answer are joined as they stand, between the tokenizer's BOS and one EOS.
    fn join(
        &self,
        tokenizer: &Tokenizer,
        conversation: &Conversation,
        generation_prompt: bool,
    ) -> Result<Prepared, Reject> {
        let parse = self.settings.parse_control_tokens;
        // Messages that spell their own markers need no template either.
        let is_marked = |prompt: &Message| {
            prompt.role == Role::User && tokenizer.control_tokens_in(&prompt.content).next().is_some()
        };
        let is_plain = conversation.plain
            || (parse && conversation.tools.is_empty() && conversation.messages.first().is_some_and(is_marked));
        let (prompt, answer) = match &conversation.messages[..] {
            [prompt] if is_plain && generation_prompt => (&*prompt.content, None),
            [prompt, answer]
                if is_plain && answer.is_reply() && answer.reasoning.is_empty() && answer.tool_calls.is_empty() =>
            {
                (&*prompt.content, Some(answer))
            }
            _ => {
                return Err(Reject::malformed(
                    "no_chat_template",
                    "it is a conversation, and there is no chat template",
                )
                .help("set `tokenizer.chat_template` to a file, to Jinja text or to `chatml`"));
            }
        };
        let bos: String = tokenizer.specials().prefix.iter().filter_map(|id| tokenizer.token_text(*id)).collect();
        let mut text = if parse && prompt.starts_with(&bos) { String::new() } else { bos };
        let own_start = text.len();
        let mut spans = Vec::new();
        text.extend([prompt, answer.map_or("", |answer| &answer.content)]);
        let spelled = tokenizer.control_tokens_in(if parse { "" } else { &text[own_start..] });
        let spelled_at = spelled.map(|found| own_start + found.start).collect();
        if let Some(answer) = answer {
            let eos = self.settings.stop_token.as_ref().or(tokenizer.named_tokens.get("eos_token"));
            let eos =
                eos.ok_or_else(|| Reject::failed("the tokenizer has no EOS token").help("set `tokenizer.eos_token`"))?;
            text += if parse && answer.content.trim_end().ends_with(eos) { "" } else { eos };
            let end = text.rfind(eos).map_or(text.len(), |at| at + eos.len());
            if answer.train {
                spans = weights::spans_of_plain_reply(answer, &text, own_start + prompt.len()..end);
            }
        }
        Ok(Prepared { text, spans, lost_reasoning: false, spelled_at, printed: Vec::new() })
    }
}
