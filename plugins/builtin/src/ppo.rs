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
}

pub struct Ppo {
    kept: Vec<Column>,
    options: Options,
}

impl Processor for Ppo {
    const NAME: &str = "ppo";
    const ABOUT: &str = "PPO, GRPO and RLOO: prompts that end where the model is to answer";
    type Options = Options;

    fn new(mut options: Options, _: &dyn Vocabulary) -> Result<Self, String> {
        let columns = |kept| match kept {
            Kept::Name(name) => vec![Column::new(name, Kind::Text)],
            Kept::Typed(types) => {
                let kinds = [Kind::Text, Kind::Int, Kind::Float, Kind::Bool];
                types.into_iter().map(|(name, kind)| Column::new(name, kinds[kind as usize])).collect()
            }
        };
        let kept = match options.keep.take() {
            None => vec![Column::new("answer", Kind::Text).optional()],
            Some(Keep::One(kept)) => columns(kept),
            Some(Keep::Many(kept)) => kept.into_iter().flat_map(columns).collect(),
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
        shapes::fields().into_iter().chain(kept).chain(["reward_model".into(), "data_source".into()]).collect()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut prompt = shapes::prompt(record)?;
        crate::set_system(&mut prompt, &self.options.system, self.options.fold_system);
        if prompt.messages.last().is_some_and(Message::is_reply) {
            host.note("last_reply_removed");
            while prompt.messages.pop_if(|last| last.is_reply()).is_some() {}
        }
        if !prompt.messages.iter().any(|message| message.role == Role::User && !message.is_blank()) {
            return Err(Reject::dropped("empty_prompt"));
        }
        prompt.train_from(prompt.messages.len());
        let chat = host.encode_chat(&prompt, true)?;
        if !prompt.tools.is_empty() || prompt.messages.iter().any(|message| !message.tool_calls.is_empty()) {
            host.note(shapes::TOOLS_OUTSIDE_MESSAGES);
        }
        let messages =
            json_text(&Value::Array(prompt.messages.iter().map(Message::to_value).collect::<Vec<_>>().into()));

        let source = scalar::text(record, "data_source");
        let texts: Vec<_> = self.kept.iter().map(|column| kept_text(record, &column.name)).collect();
        let mut row = vec![Cell::Text(&messages), Cell::Text(&chat.text), Cell::Tokens(&chat.tokens)];
        if out.columns.len() > row.len() + self.kept.len() {
            row.push(Cell::Text(&source));
        }
        for (column, text) in self.kept.iter().zip(&texts) {
            if !column.optional && text.is_empty() && record.entries().iter().all(|(name, _)| *name != column.name) {
                return Err(record.lacks(&[&column.name]));
            }
            row.push(scalar::cell(&column.name, column.kind, text)?);
        }
        out.push(&row);
        Ok(())
    }
}

/// verl's files hold the answer as `reward_model.ground_truth`.
fn kept_text<'r>(record: &'r Record, name: &str) -> std::borrow::Cow<'r, str> {
    match record.get("reward_model") {
        Some(reward) if name == "answer" && record.get(name).is_none() => {
            scalar::text(&Record(reward.clone()), "ground_truth").into_owned().into()
        }
        _ => scalar::text(record, name),
    }
}
