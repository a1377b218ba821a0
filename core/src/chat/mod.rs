//! Conversations to text, with the spans that the model would write. `docs/masks.md` gives the rules.

mod anatomy;
mod audit;
mod escape;
mod instrument;
mod probe;
mod render;
mod template;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use jiff::civil::Date;
use minijinja::value::Serde;
use minijinja::{Error, ErrorKind, Value};

use crate::jinja::{self, ESCAPE};
use crate::processor::{Chat, Conversation, Message, Reject, Role, Vocabulary};
use crate::tokenizer::{Tokenizer, longest_first};
use template::Template;

/// The reason of a [`Reject`] that is about the template, whatever the record.
pub const TEMPLATE_UNUSABLE: &str = "template_unusable";

fn refusal(problem: &str) -> Reject {
    Reject {
        reason: TEMPLATE_UNUSABLE.into(),
        ..Reject::failed(format!("the chat template cannot be used: {problem}"))
    }
}

pub struct Settings {
    /// By name: `default`, and perhaps `tool_use`.
    pub sources: BTreeMap<String, String>,
    pub arguments: serde_json::Map<String, serde_json::Value>,
    pub date: Date,
    pub stop_token: Option<String>,
    pub parse_control_tokens: bool,
}

pub struct Prepared {
    pub chat: Chat,
    /// An offset inside each control token that the record spelled.
    pub spelled_at: Vec<usize>,
}

/// A tokenizer's templates. Each is compiled and probed when first needed, so pretraining never trips over one.
pub struct Templates {
    pub settings: Settings,
    default: OnceLock<Result<Template, Reject>>,
    tool_use: OnceLock<Result<Template, Reject>>,
}

impl Templates {
    pub fn new(settings: Settings) -> Self {
        Self { settings, default: OnceLock::new(), tool_use: OnceLock::new() }
    }

    fn control_finder(&self, tokenizer: &Tokenizer) -> Result<Option<aho_corasick::AhoCorasick>, Reject> {
        let control = tokenizer.added().iter().filter(|(id, _)| tokenizer.is_control(**id)).map(|(_, token)| token);
        let escape = ESCAPE.to_string();
        let finder = (!self.settings.parse_control_tokens).then(|| longest_first(control.chain([&escape])));
        finder.transpose().map_err(|error| Reject::failed(error.to_string()))
    }

    fn compile(&self, source: &str, tokenizer: &Tokenizer) -> Result<Template, Reject> {
        let mut env = jinja::environment();
        let midnight = self.settings.date.at(0, 0, 0, 0);
        env.add_function("strftime_now", move |format: &str| {
            jiff::fmt::strtime::format(format, midnight)
                .map_err(|error| Error::new(ErrorKind::InvalidOperation, error.to_string()))
        });
        ["tools", "documents"].into_iter().for_each(|name| env.add_global(name, Value::from(())));
        tokenizer.named_tokens.iter().for_each(|(name, token)| env.add_global(name.clone(), token.as_str()));
        self.settings.arguments.iter().for_each(|(name, value)| env.add_global(name.clone(), Serde(value)));
        Template::new(env, source, self.control_finder(tokenizer)?, tokenizer, self.settings.stop_token.as_deref())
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
        cell.get_or_init(|| self.compile(source, tokenizer)).as_ref().map(Some).map_err(Reject::clone)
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
        let prepared = template.apply(conversation, generation_prompt)?;
        if !prepared.spelled_at.is_empty() {
            let opening = conversation.messages.iter().take_while(|message| !message.is_reply()).take(2);
            opening.into_iter().try_for_each(|message| self.check_not_rendered(tokenizer, &message.content))?;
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
        let (own_start, mut trained) = (text.len(), Vec::new());
        text.extend([prompt, answer.map_or("", |answer| &answer.content)]);
        let spelled = tokenizer.control_tokens_in(if parse { "" } else { &text[own_start..] });
        let spelled_at = spelled.map(|found| own_start + found.start).collect();
        if let Some(answer) = answer {
            let eos = self.settings.stop_token.as_ref().or(tokenizer.named_tokens.get("eos_token"));
            let eos =
                eos.ok_or_else(|| Reject::failed("the tokenizer has no EOS token").help("set `tokenizer.eos_token`"))?;
            text += if parse && answer.content.trim_end().ends_with(eos) { "" } else { eos };
            let end = text.rfind(eos).map_or(text.len(), |at| at + eos.len());
            trained.extend(answer.train.then_some(own_start + prompt.len()..end));
        }
        Ok(Prepared { chat: Chat { text, trained, ..Chat::default() }, spelled_at })
    }
}
