//! Puts a record's fields together as a conversation. No field that belongs to the prompt is passed over.

use std::borrow::Cow;

use super::content::ContentReader;
use super::content::ONLY_TEXT;
use super::fields::{
    ANSWERS, ENABLE_THINKING, Fields, INSTRUCTIONS, MEDIA, QUESTIONS, REASONING, REPLIES, SCORES, SYSTEMS,
    TEMPLATE_ARGUMENTS, TOOLS,
};
use super::messages::{self, is_reasoning, item_count};
use super::objections::null_line;
use super::question::{self, unclear_place};
use super::switches::{self, Scalar, spelled_scalar};
use super::{tools, transcript};
use crate::example::{Ledger, Place, Prompt};
use crate::processor::names::among;
use crate::processor::{Conversation, Message, Reject, Role, Value, as_text, field, not_text};

/// Where the messages of a record came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A field that holds a whole conversation.
    Conversation,
    /// Messages under `prompt` or the like, beside an answer. The replies among them are context.
    Prompt,
    /// Text fields that make up a question.
    Question,
}

/// A record's conversation, but for a reply that stands in a field of its own.
pub struct Opening<'a> {
    pub conversation: Conversation<'a>,
    origin: Origin,
    is_transcript: bool,
}

/// The whole conversation in a record, with its reply.
pub fn conversation<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Result<Conversation<'a>, Reject> {
    let unrecognised = || fields.record.lacks(&["prompt", "response"]);
    let mut list = switches::List::of(fields);
    // Calls may be merged into the reply before them, so a switch for each item is applied as the items are read.
    let item_count = fields.messages().and_then(|(_, items)| item_count(items));
    let for_items = list.take_if(|list| Some(list.len()) == item_count).inspect(|list| ledger.read(list.value));
    let for_items = for_items.map(|list| list.for_items()).unwrap_or_default();
    let mut opening = opening(fields, &for_items, false, ledger)?.ok_or_else(unrecognised)?;

    let is_finished = opening.conversation.messages.last().is_some_and(Message::is_reply);
    match fields.first_of(ANSWERS) {
        _ if is_finished && opening.origin != Origin::Prompt => {
            check_no_other_reply(fields, &opening.conversation.messages, ledger)?;
        }
        Some((name, answer)) => {
            let mut reply = match question::lettered_reply(fields, name, answer)? {
                Some(letter) => {
                    ledger.read(answer);
                    vec![letter]
                }
                None => reply(fields, name, answer, &mut opening, ledger)?,
            };
            if let Some(last) = reply.last_mut().filter(|last| last.is_reply() && last.reasoning.is_empty())
                && let Some(reasoning) =
                    REASONING.iter().find_map(|name| fields.get(name).filter(|value| is_reasoning(value, last)))
            {
                ContentReader::new(last, ledger).reasoning(reasoning)?;
            }
            if opening.origin == Origin::Prompt && !is_responses_output(answer) {
                opening.conversation.train_from(opening.conversation.messages.len());
            }
            opening.conversation.messages.extend(reply);
        }
        None if opening.origin == Origin::Question => return Err(unrecognised()),
        None => {}
    }
    if let Some(list) = list {
        list.apply(&mut opening.conversation.messages, ledger);
    }
    switches::apply_to_replies(fields, &mut opening.conversation.messages, ledger);
    Ok(opening.conversation)
}

/// In OpenAI's Responses, `input` and `output` are one conversation, and the calls in `input` are the model's too.
fn is_responses_output(answer: &Value) -> bool {
    matches!(answer, Value::Array(items) if items.iter().all(|item| field(item, "type").is_some()))
}

/// Beside a finished conversation, `answer` and `solution` are references. A `response` is a reply, and must be one of its own.
fn check_no_other_reply(fields: &Fields, messages: &[Message], ledger: &mut Ledger) -> Result<(), Reject> {
    let Some((name, value @ Value::Str(text))) = fields.first_filled(REPLIES) else { return Ok(()) };
    for reply in messages.iter().filter(|message| message.is_reply()) {
        let said = reply.content.trim();
        if !said.is_empty() && (said.contains(text.trim()) || text.contains(said)) {
            ledger.note_prose(value, Role::Assistant);
            return Ok(());
        }
    }
    Err(Reject::malformed("unused_field", format!("`{name}` holds another reply than the conversation does")).help(
        format!("map `prompt` and `response` under `fields:` to train on it, or leave it out with {}", null_line(name)),
    ))
}

/// Among a processor's fields, it keeps a reply that ends a prompt in that prompt, for the model to go on with.
pub const BEGUN_REPLY: &str = "(begun reply)";

/// A conversation that ends where the model is to answer. If `answer` is `kept`, a reference for it is read too.
pub fn prompt<'a>(fields: &Fields<'a, '_>, kept: &[String], ledger: &mut Ledger) -> Result<Prompt<'a>, Reject> {
    let goes_on = among(kept, BEGUN_REPLY);
    let mut conversation =
        opening(fields, &[], !goes_on, ledger)?.ok_or_else(|| fields.record.lacks(&["prompt"]))?.conversation;
    conversation.continues_reply =
        goes_on && conversation.messages.last().is_some_and(|last| last.is_reply() && !last.is_blank());
    let asked = conversation.messages.iter().rposition(|message| conversation.continues_reply || !message.is_reply());
    let last_replies = conversation.messages.split_off(asked.map_or(0, |last| last + 1));
    let reference = if among(kept, "answer") { reference(fields, ledger) } else { None };
    Ok(Prompt { conversation, last_replies, reference })
}

fn reference<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Option<&'a Value<'a>> {
    // verl's files hold it as `reward_model.ground_truth`.
    let of_verl = fields.get("reward_model").and_then(|holder| Some((holder, field(holder, "ground_truth")?)));
    let reference = match (fields.get("answer"), of_verl) {
        (Some(answer), _) => answer,
        (None, Some((holder, ground_truth))) => {
            ledger.enter(holder, Place::Record);
            ground_truth
        }
        (None, None) => match fields.get("ground_truth") {
            Some(ground_truth) => ground_truth,
            None => fields.first_of(ANSWERS).map(|(_, reply)| reply).filter(|reply| as_text(reply).is_some())?,
        },
    };
    ledger.read(reference);
    Some(reference)
}

/// The messages of a reply that stands in a field of its own.
pub fn reply<'a>(
    fields: &Fields,
    name: &str,
    answer: &'a Value<'a>,
    to: &mut Opening,
    ledger: &mut Ledger,
) -> Result<Vec<Message<'a>>, Reject> {
    if let Some(text) = as_text(answer) {
        ledger.read_prose(answer, Role::Assistant);
        return Ok(vec![match answer {
            // The space after `Assistant:` belongs to the transcript.
            Value::Str(text) if to.is_transcript => Message::new(Role::Assistant, text.trim()),
            _ => Message::new(Role::Assistant, text),
        }]);
    }
    if let Value::Array(items) = answer
        && items.iter().any(|item| as_text(item).is_some())
    {
        let help = match fields.first_of(SCORES) {
            Some((scores, Value::Array(_))) => {
                format!(
                    "to train the best, write `fields: {{{name}: \"{{{{ {name}[{scores}.index({scores} | max)] }}}}\"}}`"
                )
            }
            _ => format!(
                "to train the first, write `fields: {{{name}: {name}.0}}`; for [chosen, rejected], use dpo or rm"
            ),
        };
        return Err(
            Reject::malformed("wrong_type", format!("`{name}` holds a list of {} answers", items.len())).help(help)
        );
    }
    to.conversation.plain = false;
    messages::parse(answer, &[], ledger)
}

/// With `spares_last_replies`, the replies that end it are no prose for steps.
pub fn opening<'a>(
    fields: &Fields<'a, '_>,
    for_items: &[switches::ItemSwitch],
    spares_last_replies: bool,
    ledger: &mut Ledger,
) -> Result<Option<Opening<'a>>, Reject> {
    if let Some(Listed { name, messages, is_transcript }) = listed(fields, for_items, ledger)? {
        if spares_last_replies {
            ledger.spare_last_replies();
        }
        let is_prompt = QUESTIONS.contains(&name) && fields.first_of(ANSWERS).is_some();
        let origin = if is_prompt { Origin::Prompt } else { Origin::Conversation };
        let conversation = around(fields, messages, name, ledger)?;
        return Ok(Some(Opening { conversation, origin, is_transcript }));
    }
    let parts = question::parts(fields, "")?;
    if parts.is_empty() {
        let conversation = frame(fields, Vec::new(), ledger)?;
        let has_user = conversation.messages.iter().any(|message| message.role == Role::User);
        return Ok(has_user.then_some(Opening { conversation, origin: Origin::Conversation, is_transcript: false }));
    }
    for part in &parts {
        ledger.read_prose(part.value, Role::User);
    }
    ledger.is_question = true;
    let mut conversation = frame(fields, vec![Message::new(Role::User, question::join(&parts))], ledger)?;
    conversation.plain = conversation.messages.len() == 1 && conversation.tools.is_empty();
    Ok(Some(Opening { conversation, origin: Origin::Question, is_transcript: false }))
}

struct Listed<'a> {
    /// The field that holds the messages.
    name: &'static str,
    messages: Vec<Message<'a>>,
    is_transcript: bool,
}

/// The messages of a record that has them in one place.
fn listed<'a>(
    fields: &Fields<'a, '_>,
    for_items: &[switches::ItemSwitch],
    ledger: &mut Ledger,
) -> Result<Option<Listed<'a>>, Reject> {
    let list = |name, messages| Ok(Some(Listed { name, messages, is_transcript: false }));
    if let whole @ Value::Array(items) = &fields.record.0 {
        let is_list = items.iter().all(|item| matches!(item, Value::Object(_)));
        return if is_list { list("", messages::parse(whole, &[], ledger)?) } else { Ok(None) };
    }
    if let Some((name, value)) = fields.messages() {
        return list(name, messages::turns(value, for_items, ledger)?);
    }
    for name in ["prompt", "instruction", "question", "query", "input", "text"] {
        let Some(value) = fields.get(name) else { continue };
        if item_count(value).is_some() && name != "text" {
            return list(name, messages::parse(value, &[], ledger)?);
        }
        if matches!(name, "prompt" | "text")
            && let Some(messages) = transcript::read(value, ledger)
        {
            return Ok(Some(Listed { name, messages, is_transcript: true }));
        }
    }
    Ok(None)
}

/// A list of messages that is the whole conversation: other prompt fields may only repeat what it says.
pub fn around<'a>(
    fields: &Fields<'a, '_>,
    messages: Vec<Message<'a>>,
    from: &str,
    ledger: &mut Ledger,
) -> Result<Conversation<'a>, Reject> {
    let is_said = |text: &str| messages.iter().any(|message| message.content.contains(text.trim()));
    let mut except = from;
    if let Some(prompt) = fields.get("prompt").filter(|_| from != "prompt") {
        let repeated = match prompt {
            Value::Array(_) => Some(messages::parse(prompt, &[], ledger)?),
            _ => transcript::read(prompt, ledger),
        };
        match repeated {
            Some(repeated) if repeated.iter().all(|message| is_said(&message.content)) => except = "prompt",
            Some(_) if !as_text(prompt).is_some_and(|text| is_said(&text)) => return Err(unclear_place("prompt")),
            _ => {}
        }
    }
    for part in question::parts(fields, except)? {
        if is_said(&part.text) {
            // Steps must change both alike, or they would stop agreeing.
            ledger.read_prose(part.value, Role::User);
        } else if !part.is_optional() {
            return Err(unclear_place(part.name));
        }
    }
    frame(fields, messages, ledger)
}

/// Adds the record's history, system prompt, tools and template variables.
fn frame<'a>(
    fields: &Fields<'a, '_>,
    mut messages: Vec<Message<'a>>,
    ledger: &mut Ledger,
) -> Result<Conversation<'a>, Reject> {
    if let Some((name, _)) = fields.first_filled(MEDIA) {
        return Err(Reject::malformed("not_text", format!("the record has `{name}`, which this run cannot train"))
            .help(format!("{ONLY_TEXT}; to train on its text alone, write {}", null_line(name))));
    }
    if let Some((_, history)) = fields.first_filled(&["history"]) {
        let history = messages::turns(history, &[], ledger)?;
        let start = messages.iter().take_while(|message| message.role == Role::System).count();
        let repeats = messages.len() > start + history.len()
            && history.iter().zip(&messages[start..]).all(|(earlier, message)| earlier.says_the_same(message));
        if repeats {
            for (earlier, message) in history.into_iter().zip(&mut messages[start..]) {
                message.train &= earlier.train;
                message.weights.extend(
                    earlier.weights.into_iter().filter(|weight| !message.weights.contains(weight)).collect::<Vec<_>>(),
                );
            }
        } else {
            messages.splice(start..start, history);
        }
    }
    let instructions = || fields.first_filled(&[INSTRUCTIONS]).filter(|_| fields.get("input").is_some());
    if let Some((name, value)) = fields.first_filled(SYSTEMS).or_else(instructions) {
        let system = system_prompt(name, value, ledger)?;
        match messages.first().filter(|first| first.role == Role::System) {
            Some(first) if first.content.contains(system.content.trim()) => {}
            Some(_) => return Err(unclear_place(name)),
            None => messages.insert(0, system),
        }
    }
    let tools = match fields.first_filled(TOOLS) {
        Some((_, list)) => tools::list(list, ledger)?,
        None => Vec::new(),
    };
    Ok(Conversation { messages, tools, template_args: template_args(fields, ledger)?, ..Conversation::default() })
}

/// Text, Anthropic's list of blocks, or Gemini's `{parts}`.
fn system_prompt<'a>(name: &str, value: &'a Value<'a>, ledger: &mut Ledger) -> Result<Message<'a>, Reject> {
    let parts = field(value, "parts");
    if parts.is_some() {
        ledger.enter(value, Place::Part(Role::System));
    }
    let mut system = Message::new(Role::System, "");
    let mut reader = ContentReader::new(&mut system, ledger);
    let is_text = reader.content(parts.unwrap_or(value)).is_ok() && reader.results.is_empty();
    if is_text && system.tool_calls.is_empty() { Ok(system) } else { Err(not_text(name, value)) }
}

fn template_args<'a>(fields: &Fields<'a, '_>, ledger: &mut Ledger) -> Result<Vec<(Cow<'a, str>, Value<'a>)>, Reject> {
    let mut arguments = Vec::new();
    if let Some((_, value)) = fields.first_filled(&[ENABLE_THINKING]) {
        ledger.leave(value, Place::TemplateArguments);
        arguments.push((ENABLE_THINKING.into(), value.clone()));
    }
    match fields.first_filled(&[TEMPLATE_ARGUMENTS]) {
        Some((_, value @ Value::Object(entries))) => {
            ledger.enter(value, Place::TemplateArguments);
            arguments.extend(entries.iter().filter(|(_, value)| *value != Value::Null).cloned());
        }
        Some((name, _)) => {
            return Err(Reject::malformed("wrong_type", format!("`{name}` is not an object")).help(format!(
                "write it as {{\"{ENABLE_THINKING}\": false}}, or leave it out with {}",
                null_line(name)
            )));
        }
        None => {}
    }
    // Templates test this switch with `is false`, which the cell "False" would not pass.
    for (_, value) in arguments.iter_mut().filter(|(name, _)| name == ENABLE_THINKING) {
        if let Some(Scalar::Bool(truth)) = as_text(value).and_then(|text| spelled_scalar(&text)) {
            *value = Value::Bool(truth);
        }
    }
    Ok(arguments)
}
