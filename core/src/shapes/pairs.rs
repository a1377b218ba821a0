//! Preference pairs, and the text that trainers which tokenize for themselves must be given.

use super::messages::{parse, transcript};
use super::prompts::{around, find, reply};
use super::{ANSWERS, CHOSEN, REJECTED};
use crate::processor::{Chat, Conversation, Record, Reject, Role, Value, Vocabulary};

/// Two conversations that open with the same messages. Only the replies after those are trained.
pub struct Pair<'a> {
    pub chosen: Conversation<'a>,
    pub rejected: Conversation<'a>,
}

pub fn pair<'a>(record: &'a Record<'a>) -> Result<Pair<'a>, Reject> {
    let (chosen, rejected) = match (record.first_of(CHOSEN), record.first_of(REJECTED), record.first_of(ANSWERS)) {
        (Some(chosen), Some(rejected), _) => (chosen, rejected),
        (None, None, Some((name, Value::Array(both)))) if both.len() == 2 => ((name, &both[0]), (name, &both[1])),
        _ => return Err(record.lacks(&["chosen", "rejected"])),
    };
    let (mut chosen, mut rejected) = (side(record, chosen)?, side(record, rejected)?);
    let shared = chosen.messages.iter().zip(&rejected.messages).take_while(|(a, b)| a.says_the_same(b)).count();
    if shared == chosen.messages.len() && shared == rejected.messages.len() {
        return Err(Reject::dropped("identical_pair"));
    }
    if !chosen.messages[..shared].iter().any(|message| message.role == Role::User) {
        return Err(Reject::malformed("no_shared_prompt", "the chosen and the rejected side share no prompt")
            .help("both sides must open with the same messages"));
    }
    for (name, side) in [("chosen", &mut chosen), ("rejected", &mut rejected)] {
        let answer = &side.messages[shared..];
        if !answer.first().is_some_and(|first| first.is_reply()) {
            return Err(Reject::malformed("no_reply", format!("the {name} side has no reply after the shared prompt")));
        }
        if answer.iter().all(|message| !message.is_trained() || message.is_blank()) {
            return Err(Reject::dropped("empty_reply"));
        }
        side.train_from(shared);
    }
    Ok(Pair { chosen, rejected })
}

fn side<'a>(record: &'a Record<'a>, (name, value): (&str, &'a Value<'a>)) -> Result<Conversation<'a>, Reject> {
    let whole = match value {
        Value::Str(text) => transcript(text),
        Value::Array(_) => {
            Some(parse(value)?).filter(|messages| messages.first().is_some_and(|first| !first.is_reply()))
        }
        _ => None,
    };
    if let Some(messages) = whole {
        return around(record, messages, "");
    }
    let mut prompt = find(record)?.ok_or_else(|| record.lacks(&["prompt"]))?;
    let answer = reply(name, value, &mut prompt)?;
    // Some sets repeat the chosen reply at the end of `messages`.
    if let Some((_, Value::Str(chosen))) = record.first_of(CHOSEN) {
        prompt.conversation.messages.pop_if(|last| last.is_reply() && last.content == *chosen);
    }
    prompt.conversation.messages.extend(answer);
    Ok(prompt.conversation)
}

/// The first `length` bytes of a chat, less the BOS that the trainer's own tokenizing puts back.
pub fn trainer_prompt<'c>(chat: &'c Chat, length: usize, vocabulary: &dyn Vocabulary) -> &'c str {
    let added: String = vocabulary.specials().prefix.iter().filter_map(|id| vocabulary.token_text(*id)).collect();
    let prompt = &chat.text[..length];
    prompt.strip_prefix(&added).unwrap_or(prompt)
}

/// A chat from byte `start` through its last stop token, less the EOS that the trainer appends.
pub fn trainer_answer<'c>(chat: &'c Chat, start: usize, vocabulary: &dyn Vocabulary) -> &'c str {
    let eos = vocabulary.specials().eos.and_then(|id| vocabulary.token_text(id)).unwrap_or_default();
    let answer = &chat.text[start..chat.trained.last().map_or(start, |span| span.end)];
    answer.strip_suffix(&eos).unwrap_or(answer)
}
