use recipe_core::prelude::*;
use recipe_core::processor::{THINK_CLOSES, THINK_OPENS, rounds};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum TrainOn {
    Assistant,
    Last,
    LastRound,
    All,
}

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "snake_case")]
enum ParallelCalls {
    #[default]
    Together,
    Sequential,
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
    /// Every reply (the default), the last reply, all that follows the last user turn, or every token
    train_on: Option<TrainOn>,
    /// The system prompt for records that have none
    system: Option<String>,
    /// Move the system prompt into the first user turn
    fold_system: bool,
    /// If the template drops earlier reasoning: a sample per round (the default) or one sample; `inline` moves it into the reply in <think> tags, `drop` leaves it out
    reasoning: Reasoning,
    /// One sample per conversation (the default), or one per exchange, without the earlier ones
    turns: Turns,
    /// Calls made at once stay together (the default), or each is followed by its result, for templates that take one at a time
    parallel_calls: ParallelCalls,
}

impl Processor for Sft {
    const NAME: &str = "sft";
    const ABOUT: &str = "Supervised fine-tuning: conversations, with the loss on the replies";
    const TAKES: Shape = Shape::Conversation;
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Sample), Column::new("loss_weights", Kind::Weights)]
    }

    fn fields(&self) -> Vec<String> {
        Vec::from_iter(
            matches!(self.train_on, Some(TrainOn::Last | TrainOn::LastRound)).then(|| shapes::LAST_ROUND.into()),
        )
    }

    fn process_example(&self, example: Example, _: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut conversation = example.into_conversation()?;
        self.check_switches(&conversation.messages)?;
        crate::set_system(&mut conversation, &self.system, self.fold_system && self.turns == Turns::Conversation);
        let Some(last) = conversation.messages.iter().rposition(Message::is_reply) else {
            return Err(conversation.unknown_role().unwrap_or(Reject::dropped("no_reply")));
        };
        if self.train_on == Some(TrainOn::Last) {
            conversation.train_from(last);
        }
        if self.train_on == Some(TrainOn::LastRound) {
            let asked = conversation.messages[..last].iter().rposition(|message| message.role == Role::User);
            conversation.train_from(asked.unwrap_or(0));
        }
        if self.parallel_calls == ParallelCalls::Sequential {
            conversation.messages = crate::calls::one_at_a_time(conversation.messages)?;
        }
        for message in &mut conversation.messages {
            match self.reasoning {
                Reasoning::Inline => message.inline_reasoning(),
                Reasoning::Drop => message.drop_reasoning(),
                Reasoning::PerTurn | Reasoning::Whole => {}
            }
        }
        if !has_something_to_train(&conversation.messages) {
            let switched_off = !conversation.messages.iter().any(Message::is_trained);
            return Err(Reject::dropped(if switched_off { "no_trained_token" } else { "empty_reply" }));
        }
        // Trained, an empty reply would teach the model to say nothing.
        for message in conversation.messages.iter_mut().filter(|message| message.is_trained() && message.is_blank()) {
            message.train = false;
            host.note("empty_reply_among_others");
        }
        if self.turns == Turns::Conversation {
            return self.emit(&conversation, host, out);
        }
        let system: Vec<Message> =
            conversation.messages.iter().take_while(|message| message.role.is_system()).cloned().collect();
        for round in rounds(&conversation.messages[system.len()..]).filter(|round| has_something_to_train(round)) {
            let mut exchange = conversation.with([&system, round].concat());
            crate::set_system(&mut exchange, &None, self.fold_system);
            self.emit(&exchange, host, out)?;
        }
        Ok(())
    }
}

impl Sft {
    /// Refuses a record whose own switches say otherwise than `train_on`.
    fn check_switches(&self, messages: &[Message]) -> Result<(), Reject> {
        for (number, message) in (1..).zip(messages) {
            if self.train_on == Some(TrainOn::All) && message.is_weighted() {
                let problem =
                    format!("message {number} has a loss switch or a weight, and `train_on: all` would override it");
                return Err(Reject::malformed("unread_switch", problem)
                    .help("leave out `train_on`, or set the switch to null under `fields:`"));
            }
            let is_switched_on = message.weights.iter().any(|weight| weight.weight > 0.0);
            if self.train_on.is_none() && !message.is_reply() && is_switched_on {
                let problem =
                    format!("the loss is switched on for message {number}, whose role is {}", message.role_name());
                return Err(Reject::malformed("unread_switch", problem)
                    .help("to train replies alone, write `processor: {sft: {train_on: assistant}}`"));
            }
        }
        Ok(())
    }

    fn emit(&self, conversation: &Conversation, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut chat = host.encode_chat(conversation, false)?;
        if chat.lost_reasoning && self.reasoning != Reasoning::Whole {
            host.note("split_to_keep_reasoning");
            let mut start = 0;
            for end in sample_ends(&conversation.messages) {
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
        if conversation.messages.iter().any(|message| is_split_at_stray_tag(message, &chat.text)) {
            host.note("reply_split_at_think_tag");
        }
        if self.train_on == Some(TrainOn::All) {
            for token in &mut chat.tokens {
                *token |= TRAINED;
            }
        }
        out.push(&[Cell::Tokens(&chat.tokens), Cell::Weights(&chat.weights)]);
        Ok(())
    }
}

/// Some templates take all before a `</think>` for reasoning, also where a sentence only mentions the tag.
fn is_split_at_stray_tag(message: &Message, rendered: &str) -> bool {
    // `contains` is many times as fast as `split_once`, and most replies have no tag.
    if !message.is_trained() || !message.content.contains(THINK_CLOSES) {
        return false;
    }
    let (before, after) = message.content.split_once(THINK_CLOSES).unwrap_or_default();
    let is_stray = before.ends_with(' ') && !before.contains(THINK_OPENS) && !after.starts_with('\n');
    is_stray && !rendered.contains(message.content.trim())
}

fn has_something_to_train(messages: &[Message]) -> bool {
    messages.iter().any(|message| message.is_trained() && !message.is_blank())
}

/// Where to end the samples that keep the reasoning: after each round or, within one round, after each reply.
fn sample_ends(messages: &[Message]) -> Vec<usize> {
    let (mut ends, mut start) = (Vec::new(), 0);
    for round in rounds(messages) {
        if let Some(last) = round.iter().rposition(Message::is_trained) {
            ends.push(start + last + 1);
        }
        start += round.len();
    }
    if ends != [messages.len()] {
        return ends;
    }
    (1..=messages.len()).filter(|end| messages[end - 1].is_trained()).collect()
}
