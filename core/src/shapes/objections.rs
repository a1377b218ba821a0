//! Which unread keys could change what is trained. Those reject their record; all others are only counted.

use super::fields::{REASONING, REPLIES, TOOLS, is_empty};
use super::messages::CONTENT_KEYS;
use super::stray_switches::{false_label, switch};
use super::tools::ARGUMENTS;
use crate::example::{Example, Place, Unread};
use crate::processor::names::{Topic, Topics, among};
use crate::processor::{Conversation, Message, Reject, Role, Value, field};

/// Text as a YAML key or value.
fn yaml(text: &str) -> String {
    let is_plain = text.starts_with(char::is_alphabetic)
        && text.chars().all(|character| character.is_alphanumeric() || "_.*-".contains(character));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// The line of an input that leaves a key out.
pub fn null_line(path: &str) -> String {
    format!("`fields: {{{}: null}}`", yaml(path))
}

/// The line that gives the key at `path` the name `name`.
pub fn rename_line(unread: &Unread, name: &str) -> String {
    if !unread.path.contains('*') {
        // Other records may lack it.
        return format!("`fields: {{{name}: {}}}`", yaml(&format!("{}?", unread.path)));
    }
    let parent = &unread.path[..unread.path.len() - unread.key().len()];
    format!("`fields: {{{}: {}}}`", yaml(&format!("{parent}{name}")), yaml(&unread.path))
}

/// Why a record cannot be used while this key stays unread, if there is such a reason.
pub fn objection(unread: &Unread, example: &Example) -> Option<Reject> {
    let (key, topics) = (unread.key(), Topics::of(unread.key()));
    if topics.is_identifier() || unread.place == Place::TemplateArguments && !holds_tools(unread, topics) {
        return None;
    }
    if let Some(reject) =
        false_label(unread, example).or_else(|| switch(unread, example)).or_else(|| inside(unread, example))
    {
        return Some(reject);
    }
    let conversation = example.conversation().filter(|_| !topics.is_metadata())?;
    let is_trained = !matches!(example, Example::Prompt(_));
    let is_on_record = unread.place == Place::Record;
    let is_on_reply =
        matches!(unread.place, Place::Message(Role::Assistant) | Place::Part(Role::Assistant) | Place::Exchange);
    let says_more = |only_prose| new_text(&unread.value, example, only_prose) > 0;
    // Beside a pair, a rationale or a further reply is the judge's.
    let is_beside_conversation = is_on_record && matches!(example, Example::Conversation(_));
    let is_about_a_side = is_on_record && ["chosen", "rejected"].iter().any(|side| key.contains(side));

    let (what, name) =
        if unread.place == Place::Call && (among(ARGUMENTS, key) || among(&["result", "output", "response"], key)) {
            ("the arguments or the result of a call", None)
        } else if holds_tools(unread, topics) {
            let is_list = is_on_record && !key.to_lowercase().contains("call") && conversation.tools.is_empty();
            ("tools or tool calls", is_list.then_some("tools"))
        } else if is_context(unread, conversation) && says_more(is_on_record && key == "documents") {
            ("part of the prompt", (is_on_record && key.ends_with("history")).then_some("history"))
        } else if (topics.has(Topic::Reasoning) || key == "tool_plan")
            && is_trained
            && (is_on_reply || is_beside_conversation != is_about_a_side)
            && says_more(true)
        {
            let can_be_mapped = matches!(unread.value, Value::Str(_)) && (is_on_reply || conversation.plain);
            ("reasoning", can_be_mapped.then_some("reasoning_content"))
        } else if !is_on_record && unread.place != Place::Call && among(CONTENT_KEYS, key) && says_more(false) {
            ("text of its message", None)
        } else if topics.has(Topic::Reply) && is_trained && !topics.has(Topic::Score) {
            // Beside a finished conversation, other answers are references.
            let lacks_reply = !conversation.messages.last().is_some_and(Message::is_reply);
            let is_reply = among(REPLIES, key) || among(&["reply", "refusal", "chosen"], key);
            let counts = is_on_reply || is_beside_conversation && (lacks_reply || is_reply);
            (counts && says_more(false)).then_some(("a reply", (is_on_record && lacks_reply).then_some("response")))?
        } else {
            return None;
        };
    let reader =
        if matches!(unread.place, Place::Message(_)) { "the chat template does not print" } else { "nothing reads" };
    let mut help = format!("to leave it out, write {}", null_line(&unread.path));
    if let Some(name) = name {
        help = format!("to use it, write {}; {help}", rename_line(unread, name));
    } else if matches!(unread.place, Place::Message(_)) {
        help = format!("use a template that prints it; {help}");
    }
    Some(Reject::malformed("unread_field", format!("{reader} `{}`, which may hold {what}", unread.path)).help(help))
}

/// Frameworks wrap calls and reasoning in objects of their own, such as `additional_kwargs`. On a record, such an object may
/// hold a judge's reasoning.
fn inside(unread: &Unread, example: &Example) -> Option<Reject> {
    let Value::Object(members) = &unread.value else { return None };
    let is_on_reply = unread.place == Place::Message(Role::Assistant);
    let has_tools = example.conversation().is_some_and(|conversation| !conversation.tools.is_empty());
    for (key, value) in members.iter().filter(|(_, value)| !is_empty(value)) {
        let has_calls = || example.messages().any(Message::has_calls);
        let counts = match is_on_reply {
            true => among(REASONING, key) || among(&["tool_calls", "function_call"], key) && !has_calls(),
            false => among(TOOLS, key) && !has_tools && has_calls(),
        };
        let member = Unread { path: format!("{}.{key}", unread.path), place: unread.place, value: value.clone() };
        if let Some(reject) = counts.then(|| objection(&member, example)).flatten() {
            return Some(reject.help(format!("to leave it out, write {}", null_line(&member.path))));
        }
    }
    None
}

/// Earlier turns, retrieved documents, or the options that a reply of one letter picks from.
fn is_context(unread: &Unread, conversation: &Conversation) -> bool {
    let is_letter = |reply: &Message| matches!(reply.content.trim().as_bytes(), [b'A'..=b'J']);
    match unread.place {
        Place::Record => {
            among(&["documents", "chat_history", "dialogue_history", "conversation_history"], unread.key())
                || unread.key().ends_with("_a") && conversation.messages.last().is_some_and(is_letter)
        }
        place => place == Place::Message(Role::User) && among(&["context", "documents"], unread.key()),
    }
}

fn holds_tools(unread: &Unread, topics: Topics) -> bool {
    let is_call = |item: &Value| field(item, "name").is_some() && field(item, "arguments").is_some();
    if unread.place == Place::Message(Role::Assistant)
        && matches!(&unread.value, Value::Array(items) if items.iter().any(is_call))
    {
        return true;
    }
    if !topics.has(Topic::Tools) || among(&["tool_choice", "tool_config", "toolConfig"], unread.key()) {
        return false;
    }
    match &unread.value {
        Value::Object(_) => true,
        Value::Array(items) => items.iter().any(|item| match item {
            Value::Str(text) => text.contains("{\"") || text.contains("{'"),
            _ => matches!(item, Value::Object(_)),
        }),
        Value::Str(text) => {
            let is_json = text.trim_start().trim_start_matches('[').trim_start().starts_with('{');
            is_json
                || among(TOOLS, unread.key()) && text.trim() != "[]"
                || among(&["function_calls", "tool_calls"], unread.key())
        }
        _ => false,
    }
}

/// Whether a text has several words, or is in a script without spaces. Labels and codes have one.
fn is_prose(text: &str) -> bool {
    text.split_whitespace().nth(2).is_some()
        || text.chars().filter(|character| *character >= '\u{2E80}').nth(4).is_some()
}

/// The characters of a value's texts that the example does not say, metadata aside.
fn new_text(value: &Value, example: &Example, only_prose: bool) -> usize {
    match value {
        Value::Str(text) if (is_prose(text) || !only_prose) && !example.says(text) => {
            // Alpaca's `text` is the question and the answer in a frame.
            let said = example.texts();
            let is_framed = said.iter().all(|said| said.lines().all(|line| text.contains(line.trim())));
            if is_framed { 0 } else { text.chars().count() }
        }
        Value::Array(items) => items.iter().map(|item| new_text(item, example, only_prose)).sum(),
        Value::Object(entries) => {
            entries.iter().map(|(key, item)| new_text_under(key, item, example, only_prose)).sum()
        }
        _ => 0,
    }
}

fn new_text_under(key: &str, value: &Value, example: &Example, only_prose: bool) -> usize {
    let is_label = Topics::of(key).is_metadata() || among(super::ROLE_KEYS, key);
    // An object named `metadata` may still hold a passage.
    if is_label && !matches!(value, Value::Object(_)) { 0 } else { new_text(value, example, only_prose) }
}

/// How many characters of prose stay unread under this key, that the example does not hold already.
pub fn unread_prose(unread: &Unread, example: &Example) -> usize {
    if among(super::fields::REJECTED, unread.key()) {
        0
    } else {
        new_text_under(unread.key(), &unread.value, example, true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::example::{Ledger, Shape};
    use crate::processor::Record;

    fn objects(on_record: &str, on_reply: &str) -> bool {
        let json = format!(
            r#"{{{on_record} "messages": [{{"role": "user", "content": "q"}}, {{{on_reply} "role": "assistant", "content": "a"}}]}}"#
        );
        let (record, mut ledger) = (Record::parse(&json).unwrap(), Ledger::default());
        let example = crate::shapes::recognise(&record, Shape::Conversation, &[], &mut ledger).unwrap();
        ledger.unread(&record.0).iter().any(|unread| objection(unread, &example).is_some())
    }

    #[test]
    fn keys_that_could_change_the_training_object_wherever_they_stand() {
        for key in [
            r#""use_for_loss": false,"#,
            r#""skipTraining": true,"#,
            r#""mask": 1,"#,
            r#""是否训练": 0,"#,
            r#""loss": 1.7,"#,
            r#""turn_weight": 0.5,"#,
            r#""loss_spans": [[0, 5]],"#,
            r#""meta": {"train": false},"#,
            r#""label": false,"#,
            r#""available_tools": [{"name": "f"}],"#,
            r#""inner_thoughts": "First add them up.","#,
            r#""reply": "b","#,
        ] {
            assert!(objects(key, "") && objects("", key), "{key}");
        }
    }

    #[test]
    fn ids_times_and_flags_never_do() {
        for key in [
            r#""train_id": 0, "in_gsm8k_train": false, "pii_masked": true,"#,
            r#""created_at": "2026-03-01 09:00","#,
            r#""toxic": false, "redacted": true,"#,
            r#""moderation": {"flagged": false, "scores": {"hate": 0}},"#,
            r#""use_for_training": true,"#,
            r#""skipped": false, "training_step": 0, "eval_loss": 1.3,"#,
            r#""reasoning_effort": "very very high", "response_time": "3 s","#,
            r#""tool_choice": {"type": "auto"}, "tools_used": ["search"],"#,
            r#""label": true, "reply": "a","#,
        ] {
            assert!(!objects(key, "") && !objects("", key), "{key}");
        }
    }
}
