use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Reject, Value, object};

pub const THINK_OPENS: &str = "<think>";
pub const THINK_CLOSES: &str = "</think>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
    Developer,
    /// One that only the chat template knows, such as `environment`. See [`Message::role_name`].
    Other,
}

impl Role {
    pub const ALL: [Role; 6] = [Role::System, Role::User, Role::Assistant, Role::Tool, Role::Developer, Role::Other];

    pub fn name(self) -> &'static str {
        ["system", "user", "assistant", "tool", "developer", "other"][self as usize]
    }

    /// Whether it instructs the model from outside the dialogue.
    pub fn is_system(self) -> bool {
        matches!(self, Role::System | Role::Developer)
    }
}

/// A piece of a message. Ranges count bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Whole,
    Content(Range<usize>),
    Reasoning(Range<usize>),
    Call(usize),
}

/// What a record says about the loss on a piece of a message. 0 switches it off.
#[derive(Clone, Debug, PartialEq)]
pub struct Weight {
    pub part: Part,
    pub weight: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Message<'a> {
    pub role: Role,
    pub content: Cow<'a, str>,
    /// Empty if there is none, or if it stands inside `content`.
    pub reasoning: Cow<'a, str>,
    /// Each as `{"type": "function", "function": {"name": ..., "arguments": {...}}}`.
    pub tool_calls: Vec<Value<'a>>,
    /// Further keys that the template may read, such as `name` and `tool_call_id`.
    pub extra: Vec<(Cow<'a, str>, Value<'a>)>,
    /// Whether the loss covers it. Only an assistant's message is ever trained.
    pub train: bool,
    /// Where they overlap they multiply, and what none covers has the weight 1.
    pub weights: Vec<Weight>,
    /// The name of a [`Role::Other`].
    pub other_role: Cow<'a, str>,
}

impl<'a> Message<'a> {
    pub fn new(role: Role, content: impl Into<Cow<'a, str>>) -> Self {
        Self {
            role,
            content: content.into(),
            reasoning: "".into(),
            tool_calls: Vec::new(),
            extra: Vec::new(),
            train: role == Role::Assistant,
            weights: Vec::new(),
            other_role: "".into(),
        }
    }

    /// The role as the template sees it.
    pub fn role_name(&self) -> &str {
        if self.role == Role::Other { &self.other_role } else { self.role.name() }
    }

    /// The rejection for a role that neither we nor the chat template can place.
    pub fn unknown_role(&self) -> Reject {
        let name = serde_json::Value::from(self.role_name());
        Reject::malformed("unknown_role", format!("a message has the role {name}")).help(format!(
            "in the input, write `roles: {{{name}: ROLE}}`, where ROLE is system, user, assistant or tool"
        ))
    }

    pub fn is_reply(&self) -> bool {
        self.role == Role::Assistant
    }

    pub fn is_trained(&self) -> bool {
        self.train && self.is_reply()
    }

    /// OLMo's templates print calls from a key of their own.
    fn spelled_calls(&self) -> Option<&Value<'a>> {
        self.extra.iter().find(|(key, _)| key == "function_calls").map(|(_, calls)| calls)
    }

    pub fn is_blank(&self) -> bool {
        self.content.trim_start().is_empty() && self.reasoning.is_empty() && !self.has_calls()
    }

    pub fn has_calls(&self) -> bool {
        !self.tool_calls.is_empty() || self.spelled_calls().is_some()
    }

    /// Whether some of it has another weight than 1.
    pub fn is_weighted(&self) -> bool {
        self.weights.iter().any(|weight| weight.weight != 1.0)
    }

    /// Whether some of it has the weight 0.
    pub fn has_switched_off_part(&self) -> bool {
        self.weights.iter().any(|weight| weight.weight == 0.0)
    }

    pub fn weigh(&mut self, part: Part, weight: f32) {
        self.train &= !(part == Part::Whole && weight == 0.0);
        self.weights.push(Weight { part, weight });
    }

    /// Whether the two say the same, whatever their loss switches.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.role_name() == other.role_name()
            && self.content == other.content
            && self.reasoning == other.reasoning
            && self.tool_calls == other.tool_calls
            && self.spelled_calls() == other.spelled_calls()
    }

    /// Moves the reasoning to the start of the content, in `<think>` tags.
    pub fn inline_reasoning(&mut self) {
        if self.reasoning.is_empty() {
            return;
        }
        let reasoning = std::mem::take(&mut self.reasoning);
        let thought = reasoning.trim();
        let trimmed_off = reasoning.len() - reasoning.trim_start().len();
        let (opening, closing) = (format!("{THINK_OPENS}\n"), format!("\n{THINK_CLOSES}\n\n"));
        let in_thought = |at: usize| opening.len() + at.saturating_sub(trimmed_off).min(thought.len());
        let added = opening.len() + thought.len() + closing.len();
        for Weight { part, .. } in &mut self.weights {
            match part {
                Part::Content(range) => *range = range.start + added..range.end + added,
                Part::Reasoning(range) => *part = Part::Content(in_thought(range.start)..in_thought(range.end)),
                Part::Whole | Part::Call(_) => {}
            }
        }
        self.content = [&opening, thought, &closing, &self.content].concat().into();
    }

    /// Leaves out the reasoning, also where it opens the content in `<think>` tags.
    pub fn drop_reasoning(&mut self) {
        self.reasoning = "".into();
        self.weights.retain(|weight| !matches!(weight.part, Part::Reasoning(_)));
        let Some((thought, answer)) = self.content.split_once(THINK_CLOSES) else { return };
        // Where the template writes the opening tag, data has only the closing one, at the end of a line.
        let is_thought = thought.trim_start().starts_with(THINK_OPENS) || answer.starts_with('\n');
        if !is_thought || !self.is_reply() {
            return;
        }
        let removed = self.content.len() - answer.trim_start().len();
        for Weight { part, .. } in &mut self.weights {
            if let Part::Content(range) = part {
                *range = range.start.saturating_sub(removed)..range.end.saturating_sub(removed);
            }
        }
        self.content = self.content[removed..].to_owned().into();
    }

    /// The message in OpenAI's layout.
    pub fn to_value(&self) -> Value<'a> {
        let role = if self.role == Role::Other { self.other_role.clone() } else { self.role.name().into() };
        let mut entries = vec![("role".into(), Value::Str(role)), ("content".into(), Value::Str(self.content.clone()))];
        if !self.reasoning.is_empty() {
            entries.push(("reasoning_content".into(), Value::Str(self.reasoning.clone())));
        }
        if !self.tool_calls.is_empty() {
            entries.push(("tool_calls".into(), Value::Array(Arc::new(self.tool_calls.clone()))));
        }
        entries.extend(self.extra.iter().cloned());
        object::<Cow<str>>(entries)
    }
}

/// Each user's turn with all that answers it.
pub fn rounds<'m, 'a>(messages: &'m [Message<'a>]) -> impl Iterator<Item = &'m [Message<'a>]> {
    let answers = |role| matches!(role, Role::Assistant | Role::Tool | Role::Other);
    messages.chunk_by(move |before, next| !answers(before.role) || answers(next.role))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation<'a> {
    pub messages: Vec<Message<'a>>,
    /// Each as `{"type": "function", "function": {...}}`.
    pub tools: Vec<Value<'a>>,
    /// It came as bare strings, which may be joined as they stand where there is no chat template.
    pub plain: bool,
    /// The record's own variables for the chat template, which go before the recipe's.
    pub template_args: Vec<(Cow<'a, str>, Value<'a>)>,
    /// The text is to end inside the last reply, which the model goes on with.
    pub continues_reply: bool,
}

impl<'a> Conversation<'a> {
    /// A copy with other messages.
    pub fn with(&self, messages: Vec<Message<'a>>) -> Self {
        Self {
            messages,
            tools: self.tools.clone(),
            plain: self.plain,
            template_args: self.template_args.clone(),
            continues_reply: self.continues_reply,
        }
    }

    /// The rejection for its first message of a [`Role::Other`], which may be why a turn seems to be missing.
    pub fn unknown_role(&self) -> Option<Reject> {
        self.messages.iter().find(|message| message.role == Role::Other).map(Message::unknown_role)
    }

    /// Switches the loss off for the messages before `index`.
    pub fn train_from(&mut self, index: usize) {
        for message in &mut self.messages[..index] {
            message.train = false;
        }
    }

    /// Adds a system message, unless there is one.
    pub fn default_system(&mut self, text: &'a str) {
        if self.messages.first().is_none_or(|first| first.role != Role::System) {
            self.messages.insert(0, Message::new(Role::System, text));
        }
    }

    /// Moves an opening system message into the user's turn after it, for templates with no system role.
    pub fn fold_system(&mut self) {
        if let [system, user, ..] = &mut self.messages[..]
            && (system.role, user.role) == (Role::System, Role::User)
        {
            if !system.content.is_empty() {
                user.content = format!("{}\n\n{}", system.content, user.content).into();
            }
            self.messages.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weighted_texts(message: &Message) -> Vec<String> {
        let text = |weight: &Weight| match &weight.part {
            Part::Content(range) => message.content[range.clone()].to_owned(),
            other => panic!("{other:?}"),
        };
        message.weights.iter().map(text).collect()
    }

    #[test]
    fn weights_follow_their_text_when_reasoning_moves() {
        let mut message = Message { reasoning: " wrong, right ".into(), ..Message::new(Role::Assistant, "no yes") };
        message.weigh(Part::Reasoning(0..7), 0.0);
        message.weigh(Part::Content(3..6), 2.0);
        message.inline_reasoning();
        assert_eq!(weighted_texts(&message), ["wrong,", "yes"]);
        message.drop_reasoning();
        assert_eq!((&*message.content, weighted_texts(&message)), ("no yes", vec!["".into(), "yes".into()]));
    }

    #[test]
    fn a_closing_tag_inside_a_sentence_is_no_reasoning() {
        let mut message = Message::new(Role::Assistant, "It ends with the </think> tag.");
        message.drop_reasoning();
        assert_eq!(message.content, "It ends with the </think> tag.");
    }
}
