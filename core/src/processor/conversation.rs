use std::borrow::Cow;
use std::sync::Arc;

use super::{Value, object};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Role {
    System,
    User,
    Assistant,
    Tool,
    Developer,
}

impl Role {
    pub const ALL: [Role; 5] = [Role::System, Role::User, Role::Assistant, Role::Tool, Role::Developer];

    pub fn name(self) -> &'static str {
        ["system", "user", "assistant", "tool", "developer"][self as usize]
    }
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
}

impl<'a> Message<'a> {
    pub fn new(role: Role, content: impl Into<Cow<'a, str>>) -> Self {
        let train = role == Role::Assistant;
        Self { role, content: content.into(), reasoning: "".into(), tool_calls: Vec::new(), extra: Vec::new(), train }
    }

    pub fn is_reply(&self) -> bool {
        self.role == Role::Assistant
    }

    pub fn is_trained(&self) -> bool {
        self.train && self.is_reply()
    }

    pub fn is_blank(&self) -> bool {
        self.content.trim_start().is_empty() && self.reasoning.is_empty() && self.tool_calls.is_empty()
    }

    /// Whether the two say the same, whatever their loss switches.
    pub fn says_the_same(&self, other: &Self) -> bool {
        (self.role, &self.content, &self.reasoning, &self.tool_calls)
            == (other.role, &other.content, &other.reasoning, &other.tool_calls)
    }

    /// The message in OpenAI's layout.
    pub fn to_value(&self) -> Value<'a> {
        let mut entries = vec![
            ("role".into(), Value::Str(self.role.name().into())),
            ("content".into(), Value::Str(self.content.clone())),
        ];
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation<'a> {
    pub messages: Vec<Message<'a>>,
    /// Each as `{"type": "function", "function": {...}}`.
    pub tools: Vec<Value<'a>>,
    /// It came as bare strings, which may be joined as they stand where there is no chat template.
    pub plain: bool,
}

impl<'a> Conversation<'a> {
    /// A copy with other messages.
    pub fn with(&self, messages: Vec<Message<'a>>) -> Self {
        Self { messages, tools: self.tools.clone(), plain: self.plain }
    }

    /// Switches the loss off for the messages before `index`.
    pub fn train_from(&mut self, index: usize) {
        self.messages[..index].iter_mut().for_each(|message| message.train = false);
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
