use recipe_core::prelude::*;

use crate::rm::ChatOptions;

pub struct Dpo(ChatOptions);

impl Processor for Dpo {
    const NAME: &str = "dpo";
    const ABOUT: &str = "Direct preference optimisation: a prompt, with a chosen and a rejected answer";
    const TAKES: Shape = Shape::Pair;
    type Options = ChatOptions;

    fn new(options: ChatOptions, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(Self(options))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::new("chosen_ids", Kind::Tokens).hidden(),
            Column::new("rejected_ids", Kind::Tokens).hidden(),
            Column::new("prompt", Kind::Text),
            Column::new("chosen", Kind::Text),
            Column::new("rejected", Kind::Text),
        ]
    }

    fn process_example(&self, example: Example, _: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let pair = example.into_pair()?;
        for side in [&pair.chosen, &pair.rejected] {
            let answer = &side.messages[pair.shared..];
            if answer.iter().any(|message| message.is_reply() && message.has_switched_off_part()) {
                host.note(shapes::PARTLY_TRAINED_ANSWER);
            }
        }
        let [chosen, rejected] = self.0.encode_pair(pair, host)?;
        let start_of = |chat: &Chat| chat.trained.first().map_or(0, |span| span.start);
        // One side's header may go on where the other's ends, as with a `<think>` that the template writes itself.
        let start = start_of(&chosen).min(start_of(&rejected));
        if chosen.text.get(..start) != rejected.text.get(..start) {
            return Err(Reject::malformed(
                "no_shared_prompt",
                "the template writes the prompt differently for each side",
            ));
        }
        out.push(&[
            Cell::Tokens(&chosen.tokens),
            Cell::Tokens(&rejected.tokens),
            Cell::Text(shapes::trainer_prompt(&chosen, start, host)),
            Cell::Text(shapes::trainer_answer(&chosen, start, host)),
            Cell::Text(shapes::trainer_answer(&rejected, start, host)),
        ]);
        Ok(())
    }
}
