//! One chat template, probed and ready to give text with trained spans.

use aho_corasick::AhoCorasick;
use minijinja::Environment;

use super::anatomy::Anatomy;
use super::audit::{Finding, Labelled, Part, is_plainly_whole};
use super::escape::unescape;
use super::probe::{Prober, atoms, two_rounds, with_reasoning};
use super::render::{Rendered, Renderer};
use super::{Prepared, refusal};
use crate::jinja::explain;
use crate::processor::{Chat, Conversation, Message, Reject, Role};
use crate::tokenizer::Tokenizer;

const OTHER_TEMPLATE: &str = "use a template that prints it (`tokenizer.chat_template`)";

pub struct Template {
    renderer: Renderer,
    /// Or why replies cannot be found. Prompts need no anatomy.
    anatomy: Result<Anatomy, String>,
    /// The markers that rendered text starts with.
    pub openers: Vec<String>,
    pub has_default_system: bool,
    /// It prints an opening system message, wherever it puts it.
    prints_system: bool,
}

impl Template {
    pub fn new(
        env: Environment<'static>,
        source: &str,
        control: Option<AhoCorasick>,
        tokenizer: &Tokenizer,
        stop_token: Option<&str>,
    ) -> Result<Self, Reject> {
        let mut renderer = Renderer::new(env, source, control).map_err(|error| refusal(&explain(&error)))?;
        let anatomy = Prober { renderer: &mut renderer, tokenizer, stop_token }.learn();
        let mut template =
            Self { renderer, anatomy, openers: Vec::new(), has_default_system: false, prints_system: false };

        // Generation tags are honoured if they hold all of a reply; a tag inside a macro cannot say where it is.
        let probe = two_rounds();
        let passes = |template: &Self| template.apply(&probe, false).map(drop).map_err(|reject| reject.message);
        template.renderer.by_tags = true;
        let misplaces = |probe| template.apply(&probe, false).is_err_and(|reject| reject.reason == "unclear_mask");
        if passes(&template).is_err() || misplaces(with_reasoning()) {
            template.renderer.by_tags = false;
            if let (Ok(_), Err(problem)) = (&template.anatomy, passes(&template)) {
                template.anatomy = Err(format!("in a simple conversation, {problem}"));
            }
        }

        let text = |messages: &[Message]| {
            template
                .renderer
                .render(&probe.with(messages.to_vec()), false)
                .map(|rendered| rendered.text)
                .unwrap_or_default()
        };
        let (bare, with_system) =
            (text(&probe.messages[..2]), text(&[&[Message::new(Role::System, "Zq")], &probe.messages[..2]].concat()));
        template.prints_system = with_system.replace("Zqask", "").replace("Zqfirst", "").contains("Zq");
        template.has_default_system = template.prints_system && with_system.len() < bare.len();
        let bos = tokenizer.named_tokens.get("bos_token");
        for text in [&bare, &with_system] {
            let markers = atoms(text.trim_start(), tokenizer).into_iter().take_while(|(_, is_marker)| *is_marker);
            let count = if bos.is_some_and(|bos| text.starts_with(bos)) { 2 } else { 1 };
            template.openers.extend(markers.take(count).map(|(marker, _)| marker.to_owned()));
        }
        Ok(template)
    }

    pub fn stops(&self) -> Vec<String> {
        let stops = self.anatomy.iter().flat_map(|anatomy| {
            anatomy.stops.iter().chain(anatomy.appended_stop.iter().filter(|_| anatomy.stops.is_empty()))
        });
        stops.cloned().collect()
    }

    fn render(&self, conversation: &Conversation, generation_prompt: bool) -> Result<Rendered, Reject> {
        if let Err(problem) = &self.anatomy
            && conversation.messages.iter().any(Message::is_trained)
        {
            return Err(refusal(problem));
        }
        let mut rendered = self.renderer.render(conversation, generation_prompt).map_err(|error| {
            let has_system = conversation.messages.first().is_some_and(|first| first.role == Role::System);
            let reject =
                Reject::malformed("template_refused", format!("the chat template refuses it: {}", explain(&error)));
            let blames_system = has_system && reject.message.to_lowercase().contains("system");
            reject.help(if blames_system { "set the processor's `fold_system: true`" } else { "" })
        })?;
        if let Ok(anatomy) = &self.anatomy {
            anatomy.trim(&mut rendered, &conversation.messages, self.renderer.by_tags).map_err(
                |(message, problem)| {
                    Reject::malformed("unclear_mask", format!("message {} cannot be trained: {problem}", message + 1))
                        .help("use another template, or name the token to end it with in `tokenizer.stop_token`")
                },
            )?;
        }
        Ok(rendered)
    }

    pub fn apply(&self, conversation: &Conversation, generation_prompt: bool) -> Result<Prepared, Reject> {
        let rendered = self.render(conversation, generation_prompt)?;
        let is_whole = self.anatomy.is_ok() && is_plainly_whole(conversation, &rendered, self.prints_system);
        let lost_reasoning = !is_whole && self.audit(conversation, generation_prompt)?;
        let Rendered { mut text, stretches, escaped, .. } = rendered;
        let trained = stretches.into_iter().filter(|stretch| conversation.messages[stretch.message].train);
        let mut trained: Vec<_> = trained.map(|stretch| stretch.range).collect();
        let spelled_at = if escaped { unescape(&mut text, &mut trained) } else { Vec::new() };
        Ok(Prepared { chat: Chat { text, trained, tokens: Vec::new(), lost_reasoning }, spelled_at })
    }

    /// The full proof: a second render, with a unique word in every part. Returns whether earlier reasoning was lost.
    fn audit(&self, conversation: &Conversation, generation_prompt: bool) -> Result<bool, Reject> {
        let labelled = Labelled::new(conversation);
        let rendered = self.render(&labelled.conversation, generation_prompt)?;
        let messages = &conversation.messages;
        let text_may_be_reasoning = self.anatomy.as_ref().is_ok_and(|anatomy| anatomy.prints_text_beside_calls);
        let mut lost_reasoning = false;
        for finding in labelled.findings(&rendered, self.anatomy.is_ok()) {
            let (index, part) = match finding {
                Finding::Omitted(index, part) => (index, part),
                Finding::Misplaced(index) => {
                    let problem =
                        format!("the template prints message {} where its loss cannot be set rightly", index + 1);
                    return Err(Reject::malformed("unclear_mask", problem)
                        .help("use another template (`tokenizer.chat_template`)"));
                }
            };
            let is_thought = part == Part::Reasoning
                || (part == Part::Content && text_may_be_reasoning && !messages[index].tool_calls.is_empty());
            if is_thought && (index + 1 < messages.len() || !messages[index].is_trained()) {
                lost_reasoning |= messages[index].is_trained();
                continue;
            }
            let which = |what: &str| format!("{what}message {} ({})", index + 1, messages[index].role.name());
            let (what, way_out) = match part {
                Part::Tools => ("the tool list".to_owned(), ", or leave it out with `fields: {tools: null}`"),
                Part::Reasoning => (which("the reasoning of "), ", or set sft's `reasoning` to `inline` or `drop`"),
                Part::Call => (which("a tool call of "), ""),
                Part::Content if index == 0 && messages[0].role == Role::System => {
                    (which(""), ", or set the processor's `fold_system: true`")
                }
                Part::Content => (which("the text of "), ""),
            };
            let reject = Reject::malformed("omitted_by_template", format!("the chat template leaves out {what}"));
            return Err(reject.help(format!("{OTHER_TEMPLATE}{way_out}")));
        }
        Ok(lost_reasoning)
    }
}
