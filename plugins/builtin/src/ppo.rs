use std::borrow::Cow;
use std::collections::BTreeMap;

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::scalar;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Type {
    #[serde(alias = "str", alias = "text")]
    String,
    #[serde(alias = "int64", alias = "integer")]
    Int,
    #[serde(alias = "float64")]
    Float,
    Bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`keep` takes field names, or `name: type` with string, int, float or bool")]
enum Kept {
    Name(String),
    Typed(BTreeMap<String, Type>),
}

impl Kept {
    fn columns(self) -> Vec<Column> {
        let kind = |named: Type| match named {
            Type::String => Kind::Text,
            Type::Int => Kind::Int,
            Type::Float => Kind::Float,
            Type::Bool => Kind::Bool,
        };
        match self {
            Kept::Name(name) => vec![Column::new(name, Kind::Nested)],
            Kept::Typed(types) => types.into_iter().map(|(name, named)| Column::new(name, kind(named))).collect(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`keep` takes field names, or `name: type` with string, int, float or bool")]
enum Keep {
    One(Kept),
    Many(Vec<Kept>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Fields passed on to the reward function, by name or as `name: type`; `answer` by default
    keep: Option<Keep>,
    /// The system prompt for records that have none
    system: Option<String>,
    /// Move the system prompt into the first user turn
    fold_system: bool,
    /// Keep a last reply in the prompt, for the model to go on with
    prefill: bool,
}

pub struct Ppo {
    kept: Vec<Column>,
    options: Options,
}

impl Processor for Ppo {
    const NAME: &str = "ppo";
    const ABOUT: &str = "PPO, GRPO and RLOO: prompts that end where the model is to answer";
    const TAKES: Shape = Shape::Prompt;
    type Options = Options;

    fn new(mut options: Options, _: &dyn Vocabulary) -> Result<Self, String> {
        let kept = match options.keep.take() {
            None => vec![Column::new("answer", Kind::Nested).optional()],
            Some(Keep::One(kept)) => kept.columns(),
            Some(Keep::Many(kept)) => kept.into_iter().flat_map(Kept::columns).collect(),
        };
        Ok(Self { kept, options })
    }

    fn columns(&self) -> Vec<Column> {
        let own = [
            Column::new("prompt", Kind::Messages),
            Column::new("query", Kind::Text),
            Column::new("input_ids", Kind::Tokens),
            Column::new("data_source", Kind::Text).hidden(),
        ];
        // verl wants `data_source`, which the recipe may also keep.
        let is_free = |column: &Column| !column.hidden || self.kept.iter().all(|kept| kept.name != column.name);
        own.into_iter().filter(is_free).chain(self.kept.clone()).collect()
    }

    fn fields(&self) -> Vec<String> {
        let kept = self.kept.iter().map(|column| column.name.clone());
        kept.chain(["data_source".into()]).collect()
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        let mut prompt = example.into_prompt()?;
        if self.options.prefill && prompt.last_replies.last().is_some_and(|reply| !reply.is_blank()) {
            prompt.conversation.messages.append(&mut prompt.last_replies);
            prompt.conversation.continues_reply = true;
        }
        if !prompt.last_replies.is_empty() {
            host.note("last_reply_removed");
        }
        let mut conversation = prompt.conversation;
        crate::set_system(&mut conversation, &self.options.system, self.options.fold_system);
        if !conversation.messages.iter().any(|message| message.role == Role::User && !message.is_blank()) {
            return Err(conversation.unknown_role().unwrap_or(Reject::dropped("empty_prompt")));
        }
        conversation.train_from(conversation.messages.len());
        let chat = host.encode_chat(&conversation, !conversation.continues_reply)?;
        if !conversation.tools.is_empty() || conversation.messages.iter().any(Message::has_calls) {
            host.note(shapes::TOOLS_OUTSIDE_MESSAGES);
        }
        let messages: Vec<Value> = conversation.messages.iter().map(Message::to_value).collect();
        let messages = json_text(&Value::Array(messages.into()));

        let last_reply = prompt.last_replies.last().filter(|reply| !reply.content.trim().is_empty());
        let last_reply = last_reply.map(|reply| Value::Str(reply.content.clone()));
        let mut texts = Vec::new();
        for column in &self.kept {
            let value = if column.name == "answer" {
                prompt.reference.or(last_reply.as_ref())
            } else {
                record.get(&column.name)
            };
            let is_named = record.entries().iter().any(|(name, _)| *name == column.name);
            if value.is_none() && !is_named && !column.optional {
                return Err(record.lacks(&[&column.name]));
            }
            texts.push(kept_text(value, column.kind));
        }
        let source = scalar::text(record.get("data_source"));
        let mut row = vec![Cell::Text(&messages), Cell::Text(&chat.text), Cell::Tokens(&chat.tokens)];
        if out.columns.len() > row.len() + self.kept.len() {
            row.push(Cell::Text(&source));
        }
        for (column, text) in self.kept.iter().zip(&texts) {
            row.push(scalar::cell(&column.name, column.kind, text)?);
        }
        out.push(&row);
        Ok(())
    }
}

/// With no type given, a list or an object stays one. Anything else becomes text, so that 7 and "x + 1" can share a column.
fn kept_text<'v>(value: Option<&'v Value>, kind: Kind) -> Cow<'v, str> {
    let text = scalar::text(value);
    let is_nested = matches!(value, Some(Value::Array(_) | Value::Object(_)));
    if kind == Kind::Nested && !is_nested && !text.is_empty() { json_text(&Value::Str(text)).into() } else { text }
}
