//! Unpaired preferences, as the text that TRL's KTOTrainer takes: `prompt`, `completion` and `label`.

use recipe_core::prelude::*;

use crate::rm::ChatOptions;

const LABELS: &[&str] = &["label", "kto_tag", "desirable"];

pub struct Kto(ChatOptions);

impl Processor for Kto {
    const NAME: &str = "kto";
    const ABOUT: &str = "Unpaired preferences: a prompt, its last reply, and whether that reply is good";
    const TAKES: Shape = Shape::Conversation;
    type Options = ChatOptions;

    fn new(options: ChatOptions, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(Self(options))
    }

    fn columns(&self) -> Vec<Column> {
        vec![
            Column::new("prompt", Kind::Text),
            Column::new("completion", Kind::Text),
            Column::new("label", Kind::Bool),
            // The trainer tokenizes for itself. These are here for `max_length` and `preview`.
            Column::new("input_ids", Kind::Tokens).hidden(),
        ]
    }

    fn fields(&self) -> Vec<String> {
        LABELS.iter().map(|name| name.to_string()).collect()
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        let label = crate::is_good(&record.text_of(LABELS)?)?;
        let mut conversation = example.into_conversation()?;
        if !conversation.messages.last().is_some_and(|last| last.is_trained() && !last.is_blank()) {
            return Err(Reject::dropped("no_reply"));
        }
        if conversation.messages.last().is_some_and(Message::has_switched_off_part) {
            host.note(shapes::PARTLY_TRAINED_ANSWER);
        }
        conversation.train_from(conversation.messages.len() - 1);
        let chat = self.0.encode(conversation, host)?;
        let start = chat.trained.first().ok_or(Reject::dropped("no_trained_token"))?.start;
        let (prompt, completion) =
            (shapes::trainer_prompt(&chat, start, host), shapes::trainer_answer(&chat, start, host));
        out.push(&[Cell::Text(prompt), Cell::Text(completion), Cell::Bool(label), Cell::Tokens(&chat.tokens)]);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_completion_is_the_last_reply_without_its_eos() {
        let record = r#"{"history": [["Hi", "Hello"]], "prompt": "1 + 1?", "completion": "3", "label": false}"#;
        let rows = TestHost::new(&[]).run::<Kto>("{}", record).unwrap();
        assert_eq!(rows.columns[0].text(0), "user: Hi<eos>assistant: Hello<eos>user: 1 + 1?<eos>assistant: ");
        assert_eq!((rows.columns[1].text(0), rows.columns[2].bytes(0)), ("3", &[0][..]));
    }
}
