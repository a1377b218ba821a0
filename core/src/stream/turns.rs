//! `overflow: turns`: the most whole rounds of a conversation that fit.

use crate::config::End;
use crate::example::Example;
use crate::processor::{Conversation, Message, Role, rounds};

/// Few texts have more, so rounds beyond this many bytes for each token are not worth a first try.
const MOST_BYTES_PER_TOKEN: usize = 8;

/// Where a conversation can be cut.
pub struct Rounds {
    keep: End,
    /// The number of each round's first message. What comes before the first is the system prompt.
    starts: Vec<usize>,
    /// For each number of rounds that are kept, from 0, their bytes and the system prompt's.
    bytes: Vec<usize>,
}

fn bytes_of(messages: &[Message]) -> usize {
    // A turn's markup takes a few tokens too.
    messages.iter().map(|message| 16 + message.content.len() + message.reasoning.len()).sum()
}

/// Whether a round holds the result of a call that was made before it, as some sets write them in the user's turn.
fn answers_a_call(before: &Message, round: &[Message]) -> bool {
    let mut opening = round.iter().take_while(|message| !message.is_reply());
    before.has_calls()
        || opening
            .any(|message| message.role == Role::Tool || message.content.trim_start().starts_with("<tool_response>"))
}

impl Rounds {
    pub fn of(example: &Example, keep: End) -> Option<Self> {
        let messages = &example.conversation()?.messages;
        let system = messages.iter().take_while(|message| message.role.is_system()).count();
        // A pair's answers belong to its last round.
        let last_start = if let Example::Pair(pair) = example { pair.shared } else { messages.len() };
        let (mut starts, mut at, mut has_asked) = (vec![system], system, false);
        for round in rounds(&messages[system..]) {
            let asks = round.iter().any(|message| message.role == Role::User);
            let is_answered = round.iter().any(Message::is_reply) || matches!(example, Example::Prompt(_));
            if has_asked && asks && is_answered && at < last_start && !answers_a_call(&messages[at - 1], round) {
                starts.push(at);
            }
            has_asked |= asks;
            at += round.len();
        }
        let ends = starts[1..].iter().copied().chain([messages.len()]);
        let mut sizes: Vec<usize> =
            starts.iter().zip(ends).map(|(start, end)| bytes_of(&messages[*start..end])).collect();
        if keep == End::Last {
            sizes.reverse();
        }
        let mut bytes = vec![bytes_of(&messages[..system])];
        for (kept, size) in sizes.into_iter().enumerate() {
            bytes.push(bytes[kept] + size);
        }
        Some(Self { keep, starts, bytes })
    }

    pub fn count(&self) -> usize {
        self.starts.len()
    }

    fn shortened<'a>(&self, conversation: &Conversation<'a>, kept: usize) -> Conversation<'a> {
        let messages = &conversation.messages;
        conversation.with(match self.keep {
            End::First => messages[..self.starts.get(kept).copied().unwrap_or(messages.len())].to_vec(),
            End::Last => [&messages[..self.starts[0]], &messages[self.starts[self.count() - kept]..]].concat(),
        })
    }

    /// The example with only so many rounds. Of a pair or a prompt, they are the last.
    pub fn example<'a>(&self, whole: &Example<'a>, kept: usize) -> Example<'a> {
        match whole {
            Example::Conversation(conversation) => Example::Conversation(self.shortened(conversation, kept)),
            Example::Pair(pair) => Example::Pair(crate::example::Pair {
                chosen: self.shortened(&pair.chosen, kept),
                rejected: self.shortened(&pair.rejected, kept),
                shared: pair.shared - (self.starts[self.count() - kept] - self.starts[0]),
            }),
            Example::Prompt(prompt) => Example::Prompt(crate::example::Prompt {
                conversation: self.shortened(&prompt.conversation, kept),
                last_replies: prompt.last_replies.clone(),
                reference: prompt.reference,
            }),
            Example::Document(_) | Example::Other(_) => whole.clone(),
        }
    }

    /// Finds the most rounds that fit, or else 1. `measure` gives the tokens of so many, and is last called with the result.
    pub fn most_that_fit<E>(
        &self,
        max_length: usize,
        mut measure: impl FnMut(usize) -> Result<usize, E>,
    ) -> Result<usize, E> {
        let within = |bytes: usize| self.bytes.partition_point(|taken| *taken <= bytes).saturating_sub(1);
        let (mut fitting, mut too_many) = (0, self.count() + 1);
        let (mut guess, mut tries) = (within(max_length.saturating_mul(MOST_BYTES_PER_TOKEN)), 0);
        loop {
            let kept = guess.clamp(fitting + 1, too_many - 1);
            let tokens = measure(kept)?;
            if tokens <= max_length {
                fitting = kept;
            } else {
                too_many = kept;
            }
            if fitting + 1 == too_many {
                if fitting > 0 && fitting != kept {
                    measure(fitting)?;
                }
                return Ok(fitting.max(1));
            }
            tries += 1;
            // Tokens are nearly in proportion to bytes. Where they prove not to be, halving still ends soon.
            guess = if tries < 4 {
                within(self.bytes[kept].saturating_mul(max_length) / tokens.max(1))
            } else {
                fitting.midpoint(too_many)
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_search_ends_soon_and_on_its_result_however_tokens_follow_bytes() {
        let round = [Message::new(Role::User, "a"), Message::new(Role::Assistant, "b")];
        let messages = round.iter().cycle().take(800).cloned().collect();
        let rounds =
            Rounds::of(&Example::Conversation(Conversation { messages, ..Default::default() }), End::First).unwrap();
        let growths: [fn(usize) -> usize; 4] =
            [|kept| 9 * kept, |kept| kept * kept, |kept| 500 + kept, |kept| kept / 3];
        for tokens_of in growths {
            for max_length in [1, 10, 100, 600, 3_600, 1 << 20] {
                let mut tried = Vec::new();
                let found = rounds.most_that_fit(max_length, |kept| {
                    tried.push(kept);
                    Ok::<_, ()>(tokens_of(kept))
                });
                let expected = (1..=400).rfind(|kept| tokens_of(*kept) <= max_length).unwrap_or(1);
                assert_eq!((found, tried.last()), (Ok(expected), Some(&expected)));
                assert!(tried.len() <= 14, "{tried:?}");
            }
        }
    }
}
