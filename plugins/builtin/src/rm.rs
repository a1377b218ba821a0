use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::scalar;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PairOptions {
    /// The system prompt for records that have none
    system: Option<String>,
    /// Move the system prompt into the first user turn
    fold_system: bool,
}

impl PairOptions {
    /// The chosen and the rejected side of a pair.
    pub(crate) fn encode(&self, pair: shapes::Pair, host: &mut dyn Host) -> Result<[Chat; 2], Reject> {
        let mut encode = |mut side| {
            crate::set_system(&mut side, &self.system, self.fold_system);
            let chat = host.encode_chat(&side, false)?;
            if chat.lost_reasoning {
                host.note("earlier_reasoning_lost");
            }
            Ok::<_, Reject>(chat)
        };
        Ok([encode(pair.chosen)?, encode(pair.rejected)?])
    }
}

pub struct Rm(PairOptions);

impl Processor for Rm {
    const NAME: &str = "rm";
    const ABOUT: &str = "Reward models: the chosen and the rejected conversation, each whole";
    const TAKES: Shape = Shape::Pair;
    type Options = PairOptions;

    fn new(options: PairOptions, _: &dyn Vocabulary) -> Result<Self, String> {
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
        let margin = scalar::text(record.get("margin"));
        let margin = scalar::cell("margin", Kind::Float, &margin)?;
        let [chosen, rejected] = self.0.encode(example.into_pair()?, host)?;
        out.push(&[Cell::Tokens(&chosen.tokens), Cell::Tokens(&rejected.tokens), margin]);
        Ok(())
    }
}
