use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum TrainOn {
    #[default]
    Assistant,
    Last,
    All,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Reasoning {
    #[default]
    PerTurn,
    Whole,
    Inline,
    Drop,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum Turns {
    #[default]
    Conversation,
    Pairs,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sft {
    /// Every reply (the default), the last reply, or every token
    train_on: TrainOn,
    /// The system prompt for records that have none
    system: Option<String>,
    /// Move the system prompt into the first user turn
    fold_system: bool,
    /// If the template drops earlier reasoning: a sample per round (the default) or one sample; `inline` moves it into the reply in <think> tags, `drop` leaves it out
    reasoning: Reasoning,
    /// One sample per conversation (the default), or one per exchange, without the earlier ones
    turns: Turns,
}

impl Processor for Sft {
    const NAME: &str = "sft";
    const ABOUT: &str = "Supervised fine-tuning: conversations, with the loss on the replies";
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Sample)]
    }

    fn fields(&self) -> Vec<String> {
        shapes::fields()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut conversation = shapes::conversation(record).or_else(|reject| {
            // Encoding says so if the text has been through the template already.
            record.text("text").map_or(Ok(()), |text| host.encode(&text, &mut Vec::new())).and(Err(reject))
        })?;
        crate::set_system(&mut conversation, &self.system, self.fold_system && self.turns == Turns::Conversation);
        let last = conversation.messages.iter().rposition(Message::is_reply).ok_or(Reject::dropped("no_reply"))?;
        if self.train_on == TrainOn::Last {
            conversation.train_from(last);
        }
        if !has_something_to_train(&conversation.messages) {
            let switched_off = !conversation.messages.iter().any(Message::is_trained);
            return Err(Reject::dropped(if switched_off { "no_trained_token" } else { "empty_reply" }));
        }
        if conversation.messages.iter().any(|message| message.is_trained() && message.is_blank()) {
            host.note("empty_reply_among_others");
        }
        if matches!(self.reasoning, Reasoning::Inline | Reasoning::Drop) {
            for message in conversation.messages.iter_mut().filter(|message| !message.reasoning.is_empty()) {
                let reasoning = std::mem::take(&mut message.reasoning);
                if self.reasoning == Reasoning::Inline {
                    message.content = format!("<think>\n{}\n</think>\n\n{}", reasoning.trim(), message.content).into();
                }
            }
        }
        if self.turns == Turns::Conversation {
            return self.emit(&conversation, host, out);
        }
        let is_system = |message: &&Message| matches!(message.role, Role::System | Role::Developer);
        let system: Vec<Message> = conversation.messages.iter().take_while(is_system).cloned().collect();
        for round in rounds(&conversation.messages[system.len()..]).filter(|round| has_something_to_train(round)) {
            let mut exchange = conversation.with([&system, round].concat());
            crate::set_system(&mut exchange, &None, self.fold_system);
            self.emit(&exchange, host, out)?;
        }
        Ok(())
    }
}

impl Sft {
    fn emit(&self, conversation: &Conversation, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut chat = host.encode_chat(conversation, false)?;
        if chat.lost_reasoning && self.reasoning != Reasoning::Whole {
            host.note("split_to_keep_reasoning");
            let lengths: Vec<usize> = parts(&conversation.messages);
            let mut start = 0;
            for end in lengths {
                if has_something_to_train(&conversation.messages[start..end]) {
                    let mut part = conversation.with(conversation.messages[..end].to_vec());
                    part.train_from(start);
                    self.emit(&part, host, out)?;
                }
                start = end;
            }
            return Ok(());
        }
        if chat.lost_reasoning {
            host.note("earlier_reasoning_lost");
        }
        if self.train_on == TrainOn::All {
            chat.tokens.iter_mut().for_each(|token| *token |= TRAINED);
        }
        out.push(&[Cell::Tokens(&chat.tokens)]);
        Ok(())
    }
}

fn has_something_to_train(messages: &[Message]) -> bool {
    messages.iter().any(|message| message.is_trained() && !message.is_blank())
}

/// A user's turn with all that answers it.
fn rounds<'m, 'a>(messages: &'m [Message<'a>]) -> impl Iterator<Item = &'m [Message<'a>]> {
    let answers = |role| matches!(role, Role::Assistant | Role::Tool);
    messages.chunk_by(move |before, next| !answers(before.role) || answers(next.role))
}

/// Where to end the samples that keep the reasoning: after each round or, within one round, after each reply.
fn parts(messages: &[Message]) -> Vec<usize> {
    let replies = || (1..=messages.len()).filter(|&end| messages[end - 1].is_trained());
    let (mut ends, mut start) = (Vec::new(), 0);
    for round in rounds(messages) {
        ends.extend(round.iter().rposition(Message::is_trained).map(|last| start + last + 1));
        start += round.len();
    }
    if ends == [messages.len()] { replies().collect() } else { ends }
}
