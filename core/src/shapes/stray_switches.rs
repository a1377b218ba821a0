//! Unread keys that look like a loss switch or a bad mark.

use super::objections::{null_line, rename_line};
use super::switches::{self, may_be_switch, number};
use crate::example::{Example, Place, Unread};
use crate::processor::names::{Topic, Topics, among};
use crate::processor::{Reject, Role, Value, as_text};

/// The reason for a record that is marked as a bad example.
pub const FALSE_LABEL: &str = "false_label";

/// Unpaired preference data marks its bad replies so, and sft would train them.
pub fn false_label(unread: &Unread, example: &Example) -> Option<Reject> {
    let path = &unread.path;
    if !matches!(example, Example::Conversation(_)) || !among(&["label", "kto_tag", "desirable"], path) {
        return None;
    }
    let condition = match (&unread.value, number(&unread.value)) {
        (Value::Str(word), _) if among(&["no", "bad", "undesirable", "rejected"], word) => {
            format!("\"{path} != '{word}'\"")
        }
        (_, Some(0.0)) => path.clone(),
        (_, Some(-1.0)) => format!("{path} > 0"),
        _ => return None,
    };
    let shown = as_text(&unread.value).unwrap_or_default();
    Some(Reject::malformed(FALSE_LABEL, format!("`{path}` is {shown}, which may mark the reply as a bad one")).help(format!(
        "to train only the good ones, write `steps: [filter: {{when: {condition}}}]`; if it means something else, {}",
        null_line(path)
    )))
}

pub fn switch(unread: &Unread, example: &Example) -> Option<Reject> {
    let has_replies = matches!(example, Example::Conversation(_) | Example::Pair(_));
    let is_on_record = unread.place == Place::Record;
    // Nothing in the messages of a prompt is trained.
    if !has_replies && !is_on_record {
        return None;
    }
    let own = marks_reply_as_context(unread) || changes_loss(unread.key(), &unread.value, has_replies, is_on_record);
    let path = if own { unread.path.clone() } else { format!("{}.{}", unread.path, inner_switch(&unread.value)?) };

    let mut help = format!("if it is none, write {}", null_line(&path));
    let topics = Topics::of(unread.key());
    match (number(&unread.value), &unread.value) {
        _ if !own => {}
        _ if has_replies && topics.has(Topic::Mask) && !switches::is_known(unread.key()) => {
            let [off, on] = ["masked", "loss_mask"].map(|name| rename_line(unread, name));
            help = format!("if 1 or true means untrained, write {off}; if it means trained, {on}; {help}");
        }
        (Some(0.0 | 1.0), _) if !has_replies && is_one_name(&path) => {
            let condition = if means_off(topics) { format!("not {path}") } else { path.clone() };
            help = format!(
                "write {}; to leave such records out, add `steps: [filter: {{when: {condition}}}]`",
                null_line(&path)
            );
        }
        (Some(weight), _) if has_replies && weight >= 0.0 && !topics.has(Topic::Selection) => {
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

/// Names that have no word for the loss, and yet mean it on a reply, or as a list beside replies.
fn marks_reply_as_context(unread: &Unread) -> bool {
    let is_named = |names: &[&str]| among(names, unread.key());
    match (unread.place, &unread.value) {
        (Place::Record, Value::Array(items)) => {
            is_named(&["label", "labels"]) && are_bits(items) && items.iter().any(|item| number(item) == Some(0.0))
        }
        (Place::Record, _) => false,
        (Place::Message(role) | Place::Part(role), _) if role != Role::Assistant => false,
        (_, value) => number(value) == Some(0.0) && is_named(&["label", "target", "is_target", "predict"]),
    }
}

fn are_bits(items: &[Value]) -> bool {
    items.iter().all(|item| matches!(number(item), Some(0.0 | 1.0)))
}

/// Flags that tell where a record has been or what was done to its text, such as `in_gsm8k_train` and `pii_masked`.
fn is_history(key: &str) -> bool {
    key.starts_with("in_") && key.matches('_').count() > 1 || key.contains("pii") || key == "trained_on"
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
    if !may_be_switch(key) || is_history(key) {
        return false;
    }
    let (topics, is_known) = (Topics::of(key), switches::is_known(key));
    match (number(value), value) {
        // A bare `mask` means the loss in some sets and its opposite in others.
        (Some(0.0 | 1.0), _) if topics.has(Topic::Mask) && !is_known => has_replies,
        // `train_on_last_turn` leaves the others out.
        (Some(1.0), _) if topics.has(Topic::Selection) && topics.has(Topic::Loss) => has_replies,
        (Some(number @ (0.0 | 1.0)), _) => (number == 1.0) == means_off(topics),
        // On a document, another number is a measure of it.
        (Some(_), _) if among(&["loss_weight", "loss_scale"], key) => true,
        (Some(number), _) => has_replies && (is_known || topics.has(Topic::Weight) && number.abs() <= 10.0),
        (_, Value::Array(items)) => {
            let is_about_loss = has_replies || topics.has(Topic::Loss);
            let is_word = |item: &Value| matches!(item, Value::Str(_)) && !topics.has(Topic::Loss);
            // Under another name, [1] may be the number of a turn.
            let is_on = |item: &Value| {
                number(item) == Some(1.0) && !means_off(topics) && (is_known || !topics.has(Topic::Loss))
            };
            is_about_loss && !items.iter().all(|item| is_on(item) || is_word(item))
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
            let is_switch = match value {
                Value::Array(items) => are_bits(items),
                _ => {
                    matches!(value, Value::Bool(_) | Value::Int(0 | 1) | Value::Float(0.0)) || key.starts_with("loss_")
                }
            };
            if is_switch && switches::is_known(key) && changes_loss(key, value, false, true) {
                return Some(key.to_string());
            }
            inner_switch(value).map(|path| format!("{key}.{path}"))
        }),
        _ => None,
    }
}
