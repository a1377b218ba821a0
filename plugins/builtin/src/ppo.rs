use std::borrow::Cow;

use recipe_core::prelude::*;
use recipe_core::processor::names::among;
use recipe_core::processor::{ALL_FIELDS, KeptField, kept_cell, kept_text};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`keep` takes field names, or `name: type` with string, int, float or bool")]
enum Keep {
    One(KeptField),
    Many(Vec<KeptField>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Fields passed on to the reward function, by name, as `name: type`, or `all`; `answer` by default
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
        let answer = Column::new("answer", Kind::Nested).optional();
        let mut kept = match options.keep.take() {
            None => vec![answer.clone()],
            Some(Keep::One(kept)) => kept.columns(),
            Some(Keep::Many(kept)) => kept.iter().flat_map(KeptField::columns).collect(),
        };
        if let Some(all) = kept.iter().position(|column| column.name == "all") {
            kept.remove(all);
            kept.extend(kept.iter().all(|column| column.name != answer.name).then_some(answer));
            kept.push(Column::new(ALL_FIELDS, Kind::Nested));
        }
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
        kept.chain(["data_source".into()]).chain(self.options.prefill.then(|| shapes::BEGUN_REPLY.into())).collect()
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        let prompt = example.into_prompt()?;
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
            if column.name == ALL_FIELDS {
                texts.push(self.other_fields(record).into());
                continue;
            }
            let value = if column.name == "answer" {
                prompt.reference.or(last_reply.as_ref())
            } else {
                record.get(&column.name)
            };
            let is_named = record.entries().iter().any(|(name, _)| *name == column.name);
            if value.is_none() && !is_named && !column.optional {
                return Err(record.lacks(&[&column.name]));
            }
            texts.push(column_text(value, column.kind));
        }
        let source = kept_text(record.get("data_source"));
        let mut row = vec![Cell::Text(&messages), Cell::Text(&chat.text), Cell::Tokens(&chat.tokens)];
        if out.columns.len() > row.len() + self.kept.len() {
            row.push(Cell::Text(&source));
        }
        for (column, text) in self.kept.iter().zip(&texts) {
            row.push(kept_cell(&column.name, column.kind, text)?);
        }
        out.push(&row);
        Ok(())
    }
}

impl Ppo {
    /// The fields that have no column of their own, as a JSON object. Those that hold the conversation are the prompt.
    fn other_fields(&self, record: &Record) -> String {
        let has_column = |name: &str| {
            among(&["prompt", "query", "input_ids"], name) || self.kept.iter().any(|column| column.name == name)
        };
        let others = record.entries().iter().filter(|(name, _)| !has_column(name) && !among(shapes::LISTS, name));
        json_text(&object(others.cloned()))
    }
}

/// With no type given, a list or an object stays one. Anything else becomes text, so that 7 and "x + 1" can share a column.
fn column_text<'v>(value: Option<&'v Value>, kind: Kind) -> Cow<'v, str> {
    let text = kept_text(value);
    let is_nested = matches!(value, Some(Value::Array(_) | Value::Object(_)));
    if kind == Kind::Nested && !is_nested && !text.is_empty() { json_text(&Value::Str(text)).into() } else { text }
}
