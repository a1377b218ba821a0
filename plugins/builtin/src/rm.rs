use recipe_core::prelude::*;
use recipe_core::processor::{kept_cell, kept_text};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChatOptions {
    /// The system prompt for records that have none
    system: Option<String>,
    /// Move the system prompt into the first user turn
    fold_system: bool,
}

impl ChatOptions {
    pub(crate) fn encode<'a>(
        &'a self,
        mut conversation: Conversation<'a>,
        host: &mut dyn Host,
    ) -> Result<Chat, Reject> {
        crate::set_system(&mut conversation, &self.system, self.fold_system);
        let chat = host.encode_chat(&conversation, false)?;
        if chat.lost_reasoning {
            host.note("earlier_reasoning_lost");
        }
        Ok(chat)
    }

    /// The chosen and the rejected side of a pair.
    pub(crate) fn encode_pair(&self, pair: shapes::Pair, host: &mut dyn Host) -> Result<[Chat; 2], Reject> {
        Ok([self.encode(pair.chosen, host)?, self.encode(pair.rejected, host)?])
    }
}

pub struct Rm(ChatOptions);

impl Processor for Rm {
    const NAME: &str = "rm";
    const ABOUT: &str = "Reward models: the chosen and the rejected conversation, each whole";
    const TAKES: Shape = Shape::Pair;
    type Options = ChatOptions;

    fn new(options: ChatOptions, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(Self(options))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::new("chosen_ids", Kind::Tokens),
            Column::new("rejected_ids", Kind::Tokens),
            Column::new("margin", Kind::Float).optional(),
        ]
    }

    fn fields(&self) -> Vec<String> {
        vec!["margin".into()]
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        let margin = kept_text(record.get("margin"));
        let margin = kept_cell("margin", Kind::Float, &margin)?;
        let [chosen, rejected] = self.0.encode_pair(example.into_pair()?, host)?;
        out.push(&[Cell::Tokens(&chosen.tokens), Cell::Tokens(&rejected.tokens), margin]);
        Ok(())
    }
}
