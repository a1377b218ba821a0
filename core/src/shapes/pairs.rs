//! Preference pairs, and the text that trainers which tokenize for themselves must be given.

use super::fields::{ANSWERS, CHOSEN, Fields, REJECTED, SCORES};
use super::objections::null_line;
use super::prompts::{self, around, opening, reply};
use super::{messages, switches, transcript};
use crate::example::{Ledger, Pair, Place};
use crate::processor::names::{Topic, Topics};
use crate::processor::{Chat, Conversation, Message, Reject, Role, Value, Vocabulary};

/// One side as the record has it, with the name of its field.
type Side<'a> = (&'static str, &'a Value<'a>);

pub fn are_two_texts(replies: &[Value]) -> bool {
    matches!(replies, [Value::Str(_), Value::Str(_)])
}

/// Whether a record that has a rejected side also has a chosen one. Others keep a moderator's verdict under that name.
pub fn may_be_pair(fields: &Fields) -> bool {
    let is_reply =
        matches!(fields.first_filled(REJECTED), Some((_, Value::Str(_) | Value::Array(_) | Value::Object(_))));
    fields.first_of(CHOSEN).is_some() || is_reply && (fields.messages().is_some() || fields.first_of(ANSWERS).is_some())
}

pub fn pair<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Result<Pair<'a>, Reject> {
    let (mut chosen, mut rejected) =
        match (fields.first_of(CHOSEN), fields.first_of(REJECTED), fields.first_of(ANSWERS)) {
            (Some(chosen), Some(rejected), _) => (side(fields, chosen, ledger)?, side(fields, rejected, ledger)?),
            (None, Some(rejected), _) if may_be_pair(fields) => beside_conversation(fields, rejected, ledger)?,
            (None, None, Some((name, list @ Value::Array(replies)))) => {
                ledger.enter(list, Place::Record);
                let (better, worse) = rank(fields, name, replies, ledger)?;
                (side(fields, (name, better), ledger)?, side(fields, (name, worse), ledger)?)
            }
            _ => return Err(fields.record.lacks(&["chosen", "rejected"])),
        };
    let shared = chosen.messages.iter().zip(&rejected.messages).take_while(|(a, b)| a.says_the_same(b)).count();
    if shared == chosen.messages.len() && shared == rejected.messages.len() {
        return Err(Reject::dropped("identical_pair"));
    }
    if !chosen.messages[..shared].iter().any(|message| message.role == Role::User) {
        return Err(chosen.unknown_role().unwrap_or_else(no_shared_prompt));
    }
    for (name, side) in [("chosen", &mut chosen), ("rejected", &mut rejected)] {
        let answer = &mut side.messages[shared..];
        match answer.first() {
            Some(first) if first.is_reply() => {}
            Some(first) if first.role == Role::Other => return Err(first.unknown_role()),
            _ => {
                return Err(Reject::malformed(
                    "no_reply",
                    format!("the {name} side has no reply after the shared prompt"),
                ));
            }
        }
        switches::apply_to_replies(fields, answer, ledger);
        if !answer.iter().any(Message::is_trained) {
            return Err(Reject::dropped("no_trained_token"));
        }
        if answer.iter().all(|message| !message.is_trained() || message.is_blank()) {
            return Err(Reject::dropped("empty_reply"));
        }
        side.train_from(shared);
    }
    Ok(Pair { chosen, rejected, shared })
}

fn no_shared_prompt() -> Reject {
    Reject::malformed("no_shared_prompt", "the chosen and the rejected side share no prompt")
        .help("both sides must open with the same messages")
}

/// The better and the worse of a list of two replies: by the scores beside them, or else in their order.
fn rank<'a>(
    fields: &Fields,
    name: &str,
    replies: &'a [Value<'a>],
    ledger: &mut Ledger,
) -> Result<(&'a Value<'a>, &'a Value<'a>), Reject> {
    let (scored_by, scores) = match fields.first_of(SCORES) {
        Some((key, value @ Value::Array(scores))) if scores.len() == replies.len() => {
            ledger.read(value);
            (Some(key), scores.iter().map(switches::number).collect::<Option<Vec<f64>>>())
        }
        _ => (None, None),
    };
    let mut named = fields.record.entries().iter().filter(|(key, _)| fields.get(key).is_some());
    let verdict = named.find(|(key, value)| {
        let topics = Topics::of(key);
        let is_measure = topics.is_metadata() && !matches!(value, Value::Object(_));
        key != name && !is_measure && has_number_for_each(value, replies.len())
            || topics.has(Topic::Score) && (topics.is_identifier() || !topics.is_metadata())
    });
    let problem = |problem: String| Reject::malformed("unclear_pair", problem);
    match (replies, scores.as_deref(), verdict) {
        ([_, _], Some([first, second]), _) if first == second => Err(Reject::dropped("tied_pair")),
        ([first, second], Some([one, other]), _) => Ok(if one > other { (first, second) } else { (second, first) }),
        ([first, second], _, None) => Ok((first, second)),
        ([] | [_], ..) => Err(Reject::dropped("no_pair").because(format!("`{name}` holds fewer than two replies"))),
        (_, Some(_), _) => {
            let scores = scored_by.unwrap_or_default();
            Err(problem(format!("`{name}` holds {} replies, and a pair has two", replies.len())).help(format!(
                "for the best and the worst, give the processor the options `{{from: {name}, score: {scores}}}`"
            )))
        }
        (_, _, Some((key, _))) => {
            Err(problem(format!("`{key}` may say which reply in `{name}` is the better")).help(format!(
                "give the processor `from: {name}`, and that field as `score`, `rank` or `better`; if it does not, write {}",
                null_line(key)
            )))
        }
        _ => Err(problem(format!("`{name}` holds {} replies, and a pair has two", replies.len())).help(format!(
            "if they are ranked with the best first, give the processor the option `from: {name}`"
        ))),
    }
}

fn has_number_for_each(value: &Value, replies: usize) -> bool {
    match value {
        Value::Array(items) => items.len() == replies && items.iter().all(|item| switches::number(item).is_some()),
        Value::Object(members) => {
            members.iter().any(|(key, member)| !Topics::of(key).is_metadata() && has_number_for_each(member, replies))
        }
        _ => false,
    }
}

/// The messages of a side that is a whole conversation, and not only its answer.
fn whole<'a>(value: &'a Value<'a>, ledger: &mut Ledger) -> Result<Option<Vec<Message<'a>>>, Reject> {
    if messages::item_count(value).is_none() {
        return Ok(transcript::read(value, ledger));
    }
    let messages = messages::parse(value, &[], ledger)?;
    Ok(messages.first().is_some_and(|first| !first.is_reply()).then_some(messages))
}

fn side<'a>(fields: &Fields<'a, '_>, (name, value): Side<'a>, ledger: &mut Ledger) -> Result<Conversation<'a>, Reject> {
    if let Some(messages) = whole(value, ledger)? {
        return around(fields, messages, "", ledger);
    }
    let mut prompt = opening(fields, &[], false, ledger)?.ok_or_else(|| fields.record.lacks(&["prompt"]))?;
    let answer = reply(fields, name, value, &mut prompt, ledger)?;
    // Some sets repeat the chosen reply at the end of `messages`.
    if let Some((_, Value::Str(chosen))) = fields.first_of(CHOSEN) {
        prompt.conversation.messages.pop_if(|last| last.is_reply() && last.content == *chosen);
    }
    prompt.conversation.messages.extend(answer);
    Ok(prompt.conversation)
}

/// ms-swift's layout: the conversation is the chosen side, and the rejected answer replaces all after its last user turn.
fn beside_conversation<'a>(
    fields: &Fields<'a, '_>,
    (name, value): Side<'a>,
    ledger: &mut Ledger,
) -> Result<(Conversation<'a>, Conversation<'a>), Reject> {
    let chosen = prompts::conversation(fields, ledger)?;
    if let Some(messages) = whole(value, ledger)? {
        return Ok((chosen, around(fields, messages, "", ledger)?));
    }
    let mut prompt = opening(fields, &[], false, ledger)?.ok_or_else(no_shared_prompt)?;
    let asked = prompt.conversation.messages.iter().rposition(|message| message.role == Role::User);
    prompt.conversation.messages.truncate(asked.map_or(0, |last| last + 1));
    let answer = reply(fields, name, value, &mut prompt, ledger)?;
    prompt.conversation.messages.extend(answer);
    Ok((chosen, prompt.conversation))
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
