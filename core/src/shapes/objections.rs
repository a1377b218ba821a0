//! Which unread keys could change what is trained. Those reject their record; all others are only counted.

use super::fields::{REPLIES, TOOLS};
use super::messages::CONTENT_KEYS;
use super::switches::{self, may_be_switch, number};
use super::tools::ARGUMENTS;
use crate::example::{Example, Place, Unread};
use crate::processor::names::{Topic, Topics, among};
use crate::processor::{Message, Reject, Role, Value, as_text};

/// The reason for a record that is marked as a bad example.
pub const FALSE_LABEL: &str = "false_label";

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
fn rename_line(unread: &Unread, name: &str) -> String {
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
    if topics.is_identifier() || unread.place == Place::TemplateArguments {
        return None;
    }
    if let Some(reject) = false_label(unread, example).or_else(|| switch(unread, example)) {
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
        } else if topics.has(Topic::Reasoning)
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

fn holds_tools(unread: &Unread, topics: Topics) -> bool {
    if !topics.has(Topic::Tools) || among(&["tool_choice", "tool_config", "toolConfig"], unread.key()) {
        return false;
    }
    match &unread.value {
        Value::Object(_) => true,
        Value::Array(items) => items.iter().any(|item| matches!(item, Value::Object(_))),
        Value::Str(text) => {
            let is_json = text.trim_start().trim_start_matches('[').trim_start().starts_with('{');
            is_json
                || among(TOOLS, unread.key()) && text.trim() != "[]"
                || among(&["function_calls", "tool_calls"], unread.key())
        }
        _ => false,
    }
}

/// Unpaired preference data marks its bad replies so, and sft would train them.
fn false_label(unread: &Unread, example: &Example) -> Option<Reject> {
    let path = &unread.path;
    if !matches!(example, Example::Conversation(_)) || !among(&["label", "kto_tag", "desirable"], path) {
        return None;
    }
    let condition = match (&unread.value, number(&unread.value)) {
        (Value::Str(word), _) if among(&["no", "bad", "undesirable", "rejected"], word) => {
            format!("\"{path} != '{word}'\"")
        }
        (_, Some(0.0)) => path.clone(),
        _ => return None,
    };
    let shown = as_text(&unread.value).unwrap_or_default();
    Some(Reject::malformed(FALSE_LABEL, format!("`{path}` is {shown}, which may mark the reply as a bad one")).help(format!(
        "to train only the good ones, write `steps: [filter: {{when: {condition}}}]`; if it means something else, {}",
        null_line(path)
    )))
}

fn switch(unread: &Unread, example: &Example) -> Option<Reject> {
    let has_replies = matches!(example, Example::Conversation(_) | Example::Pair(_));
    let is_on_record = unread.place == Place::Record;
    // Nothing in the messages of a prompt is trained.
    if !has_replies && !is_on_record {
        return None;
    }
    let is_false_label = !is_on_record && among(&["label"], unread.key()) && number(&unread.value) == Some(0.0);
    let own = is_false_label || changes_loss(unread.key(), &unread.value, has_replies, is_on_record);
    let path = if own { unread.path.clone() } else { format!("{}.{}", unread.path, inner_switch(&unread.value)?) };

    let mut help = format!("if it is none, write {}", null_line(&path));
    let topics = Topics::of(unread.key());
    match (number(&unread.value), &unread.value) {
        _ if !own || topics.has(Topic::Mask) && !switches::is_known(unread.key()) => {}
        (Some(_), _) if !has_replies && is_one_name(&path) => {
            let condition = if means_off(topics) { format!("not {path}") } else { path.clone() };
            help = format!(
                "write {}; to leave such records out, add `steps: [filter: {{when: {condition}}}]`",
                null_line(&path)
            );
        }
        (Some(weight), _) if has_replies && weight >= 0.0 => {
            let name = if means_off(topics) { "masked" } else { "loss_weight" };
            help = format!("to apply it, write {}; {help}", rename_line(unread, name));
        }
        (_, Value::Array(_)) if has_replies && is_on_record => {
            help = format!("`loss_mask` on a conversation takes a number for each message or for each reply; {help}");
        }
        _ => {}
    }
    Some(
        Reject::malformed(
            "unread_switch",
            format!("`{path}` looks like a loss switch, and cannot be applied as it is"),
        )
        .help(help),
    )
}

fn is_one_name(path: &str) -> bool {
    path.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Whether true leaves something out, as in `do_not_train` and `skip`.
fn means_off(topics: Topics) -> bool {
    topics.has(Topic::Negation) != topics.has(Topic::Exclusion)
}

/// Whether a key is named like a switch, and has a value that would not leave the loss as it is.
fn changes_loss(key: &str, value: &Value, has_replies: bool, is_on_record: bool) -> bool {
    if !may_be_switch(key) {
        return false;
    }
    let (topics, is_known) = (Topics::of(key), switches::is_known(key));
    match (number(value), value) {
        // A bare `mask` means the loss in some sets and its opposite in others.
        (Some(0.0 | 1.0), _) if topics.has(Topic::Mask) && !is_known => has_replies,
        (Some(number @ (0.0 | 1.0)), _) => (number == 1.0) == means_off(topics),
        // On a document, another number is a measure of it.
        (Some(number), _) => has_replies && (is_known || topics.has(Topic::Weight) && number.abs() <= 10.0),
        (_, Value::Array(items)) => {
            let is_about_loss = has_replies || topics.has(Topic::Loss);
            let is_word = |item: &Value| matches!(item, Value::Str(_)) && !topics.has(Topic::Loss);
            is_about_loss && !items.iter().all(|item| number(item) == Some(1.0) && !means_off(topics) || is_word(item))
        }
        (_, Value::Object(entries)) => {
            is_known && !is_on_record
                || entries.iter().any(|(_, value)| *value == Value::Bool(false)) && topics.has(Topic::Loss)
        }
        // On a record, `training: "SFT"` and `weight: "70 kg"` are common.
        _ => is_known && (!is_on_record || has_replies && (key.contains("loss") || key == "train_on")),
    }
}

/// The path of a switch that is off, somewhere inside an unread value.
fn inner_switch(value: &Value) -> Option<String> {
    match value {
        Value::Array(items) => items.iter().find_map(inner_switch).map(|path| format!("*.{path}")),
        Value::Object(entries) => entries.iter().find_map(|(key, value)| {
            let is_switch = matches!(value, Value::Bool(_) | Value::Int(0 | 1) | Value::Float(0.0));
            if is_switch && switches::is_known(key) && changes_loss(key, value, false, true) {
                return Some(key.to_string());
            }
            inner_switch(value).map(|path| format!("{key}.{path}"))
        }),
        _ => None,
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
            r#""train_id": 0,"#,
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
