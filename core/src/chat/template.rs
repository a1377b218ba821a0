//! One chat template, probed and ready to give text with trained spans.

use super::audit::{Finding, Labelled, Part, is_plainly_whole};
use super::delimiters::ReplyDelimiters;
use super::escape::unescape;
use super::prepared::{Prepared, refusal};
use super::printed::printed_keys;
use super::probe::{Prober, atoms, two_rounds, with_reasoning};
use super::render::{Rendered, Renderer};
use super::weights::{self, WeightedSpan};
use crate::jinja::explain;
use crate::processor::{Conversation, Message, Reject, Role};
use crate::tokenizer::Tokenizer;

const OTHER_TEMPLATE: &str = "use a template that prints it (`tokenizer.chat_template`)";

pub struct Template {
    renderer: Renderer,
    /// Or why replies cannot be found. Prompts need none.
    delimiters: Result<ReplyDelimiters, String>,
    /// The markers that rendered text starts with.
    pub openers: Vec<String>,
    pub has_default_system: bool,
    /// It prints an opening system message, wherever it puts it.
    prints_system: bool,
    /// It prints the `<think>` block that opens a last reply.
    prints_inline_reasoning: bool,
}

impl Template {
    pub fn new(mut renderer: Renderer, tokenizer: &Tokenizer, stop_token: Option<&str>) -> Self {
        let delimiters = Prober { renderer: &mut renderer, tokenizer, stop_token }.learn();
        let mut template = Self {
            renderer,
            delimiters,
            openers: Vec::new(),
            has_default_system: false,
            prints_system: false,
            prints_inline_reasoning: false,
        };

        // Generation tags are honoured if they hold all of a reply; a tag inside a macro cannot say where it is.
        let probe = two_rounds();
        let passes = |template: &Self| template.apply(&probe, false).map(drop).map_err(|reject| reject.message);
        template.renderer.by_tags = true;
        let misplaces = |probe| template.apply(&probe, false).is_err_and(|reject| reject.reason == "unclear_mask");
        if passes(&template).is_err() || misplaces(with_reasoning()) {
            template.renderer.by_tags = false;
            if let (Ok(_), Err(problem)) = (&template.delimiters, passes(&template)) {
                template.delimiters = Err(format!("in a simple conversation, {problem}"));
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
        let mut inline = with_reasoning().messages;
        inline[3].inline_reasoning();
        template.prints_inline_reasoning = text(&inline).contains("Zqthought");
        template.prints_system = with_system.replace("Zqask", "").replace("Zqfirst", "").contains("Zq");
        template.has_default_system = template.prints_system && with_system.len() < bare.len();
        let bos = tokenizer.named_tokens.get("bos_token");
        for text in [&bare, &with_system] {
            let markers = atoms(text.trim_start(), tokenizer).into_iter().take_while(|(_, is_marker)| *is_marker);
            let count = if bos.is_some_and(|bos| text.starts_with(bos)) { 2 } else { 1 };
            template.openers.extend(markers.take(count).map(|(marker, _)| marker.to_owned()));
        }
        template
    }

    pub fn stops(&self) -> Vec<String> {
        let stops = self.delimiters.iter().flat_map(|delimiters| {
            delimiters.stops.iter().chain(delimiters.appended_stop.iter().filter(|_| delimiters.stops.is_empty()))
        });
        stops.cloned().collect()
    }

    pub fn source(&self) -> &str {
        &self.renderer.source
    }

    pub fn finds_replies(&self) -> bool {
        self.delimiters.is_ok()
    }

    pub fn mentions(&self, word: &str) -> bool {
        self.renderer.mentions(word)
    }

    fn render(&self, conversation: &Conversation, generation_prompt: bool) -> Result<Rendered, Reject> {
        if let Err(problem) = &self.delimiters
            && conversation.messages.iter().any(Message::is_trained)
        {
            return Err(refusal(problem));
        }
        let mut rendered = self.renderer.render(conversation, generation_prompt).map_err(|error| {
            if let Some(message) = conversation.messages.iter().find(|message| self.is_unnamed_role(message)) {
                return message.unknown_role();
            }
            let has_system = conversation.messages.first().is_some_and(|first| first.role == Role::System);
            let reject =
                Reject::malformed("template_refused", format!("the chat template refuses it: {}", explain(&error)));
            let blames_system = has_system && reject.message.to_lowercase().contains("system");
            let has_parallel_calls = conversation.messages.iter().any(|message| message.tool_calls.len() > 1);
            reject.help(match (blames_system, has_parallel_calls) {
                (true, _) => "set the processor's `fold_system: true`",
                (_, true) => "if it takes one call at a time, set sft's `parallel_calls: sequential`",
                _ => "",
            })
        })?;
        if let Ok(delimiters) = &self.delimiters {
            delimiters.trim(&mut rendered, &conversation.messages, self.renderer.by_tags).map_err(
                |(message, problem)| {
                    Reject::malformed("unclear_mask", format!("message {} cannot be trained: {problem}", message + 1))
                        .help("use another template, or name the token to end it with in `tokenizer.stop_token`")
                },
            )?;
        }
        Ok(rendered)
    }

    pub fn apply(&self, conversation: &Conversation, generation_prompt: bool) -> Result<Prepared, Reject> {
        let unwrapped = self.without_result_wrappers(conversation);
        let conversation = unwrapped.as_ref().unwrap_or(conversation);
        let mut rendered = self.render(conversation, generation_prompt)?;
        let is_whole = self.delimiters.is_ok() && is_plainly_whole(conversation, &rendered, self.prints_system);
        let mut lost_reasoning = false;
        if !is_whole {
            self.check_roles(conversation, &rendered)?;
            lost_reasoning = self.audit(conversation, generation_prompt)?;
        }
        let printed = printed_keys(&self.renderer, conversation, generation_prompt, &rendered);
        let mut spans = if conversation.messages.iter().any(|message| message.is_trained() && message.is_weighted()) {
            weights::spans(conversation, &rendered, &|changed| self.render(changed, generation_prompt))?
        } else {
            let trained = rendered.stretches.iter().filter(|stretch| conversation.messages[stretch.message].train);
            trained.map(|stretch| WeightedSpan { range: stretch.range.clone(), weight: 1.0 }).collect()
        };
        if conversation.continues_reply {
            rendered.text = self.up_to_end_of_last_reply(conversation)?;
            spans.clear();
        }
        let mut spelled_at = Vec::new();
        if rendered.escaped {
            spelled_at = unescape(&mut rendered.text, spans.iter_mut().map(|span| &mut span.range));
        }
        Ok(Prepared { text: rendered.text, spans, lost_reasoning, spelled_at, printed })
    }

    /// As transformers' `continue_final_message`: the reply keeps the space at its end unless the template trims it.
    fn up_to_end_of_last_reply(&self, conversation: &Conversation) -> Result<String, Reject> {
        const END: &str = "Zqcontinues";
        let mut marked = conversation.clone();
        if let Some(last) = marked.messages.last_mut() {
            last.content.to_mut().extend([END, " "]);
        }
        match self.render(&marked, false)?.text.rsplit_once(END) {
            Some((text, rest)) => Ok(if rest.starts_with(' ') { text } else { text.trim_end() }.to_owned()),
            None => Err(Reject::malformed("omitted_by_template", "the chat template leaves out the begun reply")
                .help(OTHER_TEMPLATE)),
        }
    }

    /// A copy in which no tool result spells the wrapper that the template writes. None if none does.
    fn without_result_wrappers<'a>(&self, conversation: &Conversation<'a>) -> Option<Conversation<'a>> {
        let wrapper = self.delimiters.as_ref().ok()?.result_wrapper.as_ref()?;
        let is_wrapped = |message: &Message| message.role == Role::Tool && wrapper.unwrap(&message.content).is_some();
        if !conversation.messages.iter().any(is_wrapped) {
            return None;
        }
        let mut messages = Vec::new();
        for message in &conversation.messages {
            match wrapper.unwrap(&message.content).filter(|_| message.role == Role::Tool) {
                Some(results) => {
                    let with_content = |result: &str| Message { content: result.to_owned().into(), ..message.clone() };
                    messages.extend(results.into_iter().map(with_content));
                }
                None => messages.push(message.clone()),
            }
        }
        Some(conversation.with(messages))
    }

    /// Whether a message has a role that neither we nor the template know by name.
    fn is_unnamed_role(&self, message: &Message) -> bool {
        let role = &message.other_role;
        let is_mentioned = || self.mentions(&format!("'{role}'")) || self.mentions(&format!("\"{role}\""));
        message.role == Role::Other && (role.is_empty() || !is_mentioned())
    }

    /// Many templates print any role. That is taken, but not where the role may be another word for the user or the
    /// assistant, whose reply would go untrained.
    fn check_roles(&self, conversation: &Conversation, rendered: &Rendered) -> Result<(), Reject> {
        let messages = &conversation.messages;
        let mut lower_text = None;
        for (index, message) in messages.iter().enumerate().filter(|(_, message)| self.is_unnamed_role(message)) {
            let before = messages[..index].last().map(|before| before.role);
            let is_answered = messages.get(index + 1).is_some_and(Message::is_reply);
            let stands_for_reply = matches!(before, Some(Role::User | Role::Tool)) && !is_answered;
            let stands_for_user = !messages[..index].iter().any(|message| message.role == Role::User)
                && (is_answered || !messages.iter().any(|message| message.role == Role::User));
            // Such as "gpt." or "", which are slips and not names.
            let is_name = message.other_role.ends_with(|last: char| last.is_alphanumeric() && last < '\u{FF00}');
            let lower_text: &String = lower_text.get_or_insert_with(|| rendered.text.to_lowercase());
            if stands_for_reply
                || stands_for_user
                || !is_name
                || !lower_text.contains(&message.other_role.to_lowercase())
            {
                return Err(message.unknown_role());
            }
        }
        Ok(())
    }

    /// The full proof: a second render, with a unique word in every part. Returns whether earlier reasoning was lost.
    fn audit(&self, conversation: &Conversation, generation_prompt: bool) -> Result<bool, Reject> {
        let labelled = Labelled::new(conversation);
        let rendered = self.render(&labelled.conversation, generation_prompt)?;
        let messages = &conversation.messages;
        let text_may_be_reasoning =
            self.delimiters.as_ref().is_ok_and(|delimiters| delimiters.prints_text_beside_calls);
        let mut lost_reasoning = false;
        for finding in labelled.findings(&rendered, self.delimiters.is_ok()) {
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
            if messages[index].role == Role::Other && part == Part::Content {
                return Err(messages[index].unknown_role());
            }
            let which = |what: &str| format!("{what}message {} ({})", index + 1, messages[index].role.name());
            let can_inline = self.prints_inline_reasoning && !messages[index].reasoning.is_empty();
            let (what, way_out) = match part {
                Part::Tools => ("the tool list".to_owned(), ", or leave it out with `fields: {tools: null}`"),
                Part::Reasoning if can_inline => {
                    (which("the reasoning of "), ", or set sft's `reasoning` to `inline` or `drop`")
                }
                Part::Reasoning => (which("the reasoning of "), ", or set sft's `reasoning` to `drop`"),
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
