//! Teaches a model to be a judge: it reads a conversation and two replies, and names the better one.
//!
//! Each pair is shown in both orders, so that the judge cannot learn to prefer a place.

use recipe_core::prelude::*;

pub struct Judge;

fn transcript(messages: &[Message]) -> String {
    let lines: Vec<String> =
        messages.iter().map(|message| format!("{}: {}", message.role_name(), message.content)).collect();
    lines.join("\n")
}

impl Processor for Judge {
    const NAME: &str = "judge";
    const ABOUT: &str = "Generative reward models: two replies in both orders, with the loss on the verdict";
    const TAKES: Shape = Shape::Pair;
    type Options = NoOptions;

    fn new(_: NoOptions, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(Self)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Sample)]
    }

    fn process_example(&self, example: Example, _: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        if example.messages().any(|message| message.has_calls() || !message.reasoning.is_empty()) {
            return Err(Reject::dropped("more_than_text").because("the judge is shown no tool calls and no reasoning"));
        }
        let pair = example.into_pair()?;
        let asked = transcript(&pair.chosen.messages[..pair.shared]);
        let [chosen, rejected] = [&pair.chosen, &pair.rejected].map(|side| transcript(&side.messages[pair.shared..]));
        for (first, second, verdict) in [(&chosen, &rejected, "A"), (&rejected, &chosen, "B")] {
            let question = format!("{asked}\n\n[A]\n{first}\n\n[B]\n{second}\n\nWhich reply is better?");
            let messages = vec![Message::new(Role::User, question), Message::new(Role::Assistant, verdict)];
            let chat = host.encode_chat(&Conversation { messages, ..Conversation::default() }, false)?;
            out.push(&[Cell::Tokens(&chat.tokens)]);
        }
        Ok(())
    }
}

recipe_core::export!(Judge);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pair_gives_two_rows_of_one_length_that_differ() {
        let record = r#"{"prompt": "1 + 1?", "chosen": "2", "rejected": "3"}"#;
        let rows = TestHost::new(&[]).run::<Judge>("{}", record).unwrap();
        let (first, second) = (rows.columns[0].words(0), rows.columns[0].words(1));
        assert!(rows.len() == 2 && first.len() == second.len() && first != second);
    }
}
