//! Loss switches and weights, in the spellings of the usual trainers.

use std::ops::Range;

use super::fields::Fields;
use super::members::Members;
use crate::example::{Ledger, Place};
use crate::processor::names::{Topic, Topics, among};
use crate::processor::{Message, Part, Record, Reject, Role, Value};

/// True trains.
#[rustfmt::skip]
const ON: &[&str] = &[
    "loss", "train", "training", "trainable", "is_trainable", "train_on", "do_train", "compute_loss",
    "calculate_loss", "has_loss", "with_loss",
];
/// True does not train.
const OFF: &[&str] = &["masked", "no_loss", "skip_loss", "ignore_loss", "do_not_train", "context_only"];
/// Any number from 0 up.
#[rustfmt::skip]
const WEIGHTS: &[&str] = &[
    "weight", "weights", "loss_weight", "loss_weights", "loss_scale", "loss_mask", "loss_masks", "step_loss_mask",
    "train_mask",
];
/// Axolotl's lists of character ranges.
pub const CONTENT_RANGES: &[&str] = &["train_detail", "training_detail", "train_details"];
pub const REASONING_RANGES: &[&str] = &["reasoning_train_detail", "reasoning_training_detail"];

pub fn names() -> impl Iterator<Item = &'static str> {
    [ON, OFF, WEIGHTS].into_iter().flatten().copied()
}

pub fn is_known(key: &str) -> bool {
    among(ON, key) || among(OFF, key) || among(WEIGHTS, key)
}

/// Whether a key is a switch, or is named like one.
pub fn may_be_switch(key: &str) -> bool {
    let topics = Topics::of(key);
    let is_named_so =
        [Topic::Loss, Topic::Weight, Topic::Mask, Topic::Exclusion].iter().any(|topic| topics.has(*topic));
    is_named_so && !topics.is_metadata()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scalar {
    Bool(bool),
    Number(f64),
}

/// The number or truth value that a text spells, as the cells of a table must.
pub fn spelled_scalar(text: &str) -> Option<Scalar> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") {
        return Some(Scalar::Bool(text.len() == "true".len()));
    }
    // The words "nan" and "infinity" parse too.
    text.parse().ok().filter(|number: &f64| number.is_finite()).map(Scalar::Number)
}

/// A value as a number, with true as 1 and false as 0.
pub fn number(value: &Value) -> Option<f64> {
    let scalar = match value {
        Value::Bool(truth) => Scalar::Bool(*truth),
        Value::Int(number) => Scalar::Number(*number as f64),
        Value::Float(number) => Scalar::Number(*number),
        Value::Str(text) if among(&["yes", "on"], text) => Scalar::Bool(true),
        Value::Str(text) if among(&["no", "off"], text) => Scalar::Bool(false),
        Value::Str(text) => spelled_scalar(text)?,
        _ => return None,
    };
    Some(match scalar {
        Scalar::Bool(truth) => f64::from(truth),
        Scalar::Number(number) => number,
    })
}

/// The weight that a known switch gives. A value that does not suit its key gives none, and so stays unread.
fn weight(key: &str, value: &Value) -> Option<f32> {
    let number = number(value)? as f32;
    let is_switch = number == 0.0 || number == 1.0;
    if among(WEIGHTS, key) && number >= 0.0 && number.is_finite() || among(ON, key) && is_switch {
        Some(number.abs())
    } else if among(OFF, key) && is_switch {
        Some(1.0 - number)
    } else {
        None
    }
}

/// Takes the switches among the members. Several multiply.
pub fn take(members: &mut Members, role: Role, ledger: &mut Ledger) -> Option<f32> {
    let mut product = None;
    members.left.retain(|(key, value)| {
        let Some(weight) = weight(key, value) else { return true };
        ledger.read(value);
        if !is_filler(key, weight, role) {
            product = Some(product.unwrap_or(1.0) * weight);
        }
        false
    });
    product
}

/// OpenAI's `weight` is for replies alone, and sets give every other message the default of 1.
fn is_filler(key: &str, weight: f32, role: Role) -> bool {
    role != Role::Assistant && weight == 1.0 && among(&["weight", "weights"], key)
}

/// Reads ranges of `text` as Axolotl writes them: `end_offset` is the last character, and what no range covers is off.
/// `string` is the value that holds the text.
pub fn ranges(
    list: &Value,
    string: &Value,
    role: Role,
    ledger: &mut Ledger,
) -> Result<Vec<(Range<usize>, f32)>, Reject> {
    let malformed = |problem: &str| {
        Reject::malformed("bad_switch", format!("has character ranges, but {problem}"))
            .help("write [{\"begin_offset\": FIRST, \"end_offset\": LAST, \"train\": false}, ...], counting from 0")
    };
    let (Value::Array(items), Value::Str(text)) = (list, string) else {
        return Err(malformed("they are no list, or its text is not one string"));
    };
    let edges: Vec<usize> = text.char_indices().map(|(at, _)| at).chain([text.len()]).collect();
    let mut weighted = Vec::new();
    ledger.enter(list, Place::Part(role));
    for item in items.iter() {
        ledger.enter(item, Place::Part(role));
        let mut members = Members::of(item);
        let (Some(begin @ Value::Int(first)), Some(end @ Value::Int(last))) =
            (members.take(&["begin_offset"]), members.take(&["end_offset"]))
        else {
            return Err(malformed("one lacks `begin_offset` or `end_offset`"));
        };
        // The text's length is a common way to say "to the end".
        if *first < 0 || *last < *first - 1 || *last >= edges.len() as i64 || *first >= edges.len() as i64 {
            return Err(malformed(&format!("{first} to {last} does not lie in its {} characters", edges.len() - 1)));
        }
        let range = edges[*first as usize]..edges.get((*last + 1) as usize).copied().unwrap_or(text.len());
        for (number, edge, is_end) in [(begin, range.start, false), (end, range.end, true)] {
            ledger.read(number);
            ledger.note_offset(number, string, edge, is_end);
        }
        weighted.push((range, take(&mut members, role, ledger).ok_or_else(|| malformed("one has no `train`"))?));
    }
    weighted.sort_by_key(|(range, _)| range.start);
    let mut covered = 0;
    for index in 0..=items.len() {
        let next = if index < items.len() { weighted[index].0.clone() } else { text.len()..text.len() };
        if !text[covered..next.start.max(covered)].trim().is_empty() {
            weighted.push((covered..next.start, 0.0));
        }
        covered = covered.max(next.end);
    }
    Ok(weighted)
}

/// Switches a reply off if none of its pieces is on, so that its stop token is not trained alone.
pub fn switch_off_if_all_is_off(message: &mut Message) {
    let mut content = Vec::new();
    let mut reasoning = Vec::new();
    let mut calls = vec![true; message.tool_calls.len()];
    for weight in message.weights.iter().filter(|weight| weight.weight == 0.0) {
        match &weight.part {
            Part::Whole => return,
            Part::Content(range) => content.push(range.clone()),
            Part::Reasoning(range) => reasoning.push(range.clone()),
            Part::Call(index) => calls[*index] = false,
        }
    }
    let has_off_piece = !content.is_empty() || !reasoning.is_empty() || calls.contains(&false);
    if has_off_piece
        && covers(content, &message.content)
        && covers(reasoning, &message.reasoning)
        && !calls.contains(&true)
    {
        message.weigh(Part::Whole, 0.0);
    }
}

fn covers(mut ranges: Vec<Range<usize>>, text: &str) -> bool {
    ranges.sort_by_key(|range| range.start);
    let mut covered = 0;
    for range in ranges {
        if !text[covered..range.start.max(covered)].trim().is_empty() {
            return false;
        }
        covered = covered.max(range.end);
    }
    text[covered..].trim().is_empty()
}

/// A list on the record, with a switch for each message or for each reply.
pub struct List<'a> {
    key: &'static str,
    pub value: &'a Value<'a>,
    weights: Vec<f32>,
}

impl<'a> List<'a> {
    pub fn of(fields: &Fields<'a, '_>) -> Option<Self> {
        names().find_map(|key| {
            let value @ Value::Array(items) = fields.get(key)? else { return None };
            let weights = items.iter().map(|item| weight(key, item)).collect::<Option<Vec<f32>>>()?;
            Some(Self { key, value, weights })
        })
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// A switch for each item of a list of messages.
    pub fn for_items(&self) -> Vec<ItemSwitch> {
        self.weights.iter().map(|weight| ItemSwitch { key: self.key, weight: *weight }).collect()
    }

    /// Applies it if it is as long as the messages or as the replies. If not, it stays unread.
    pub fn apply(&self, messages: &mut [Message], ledger: &mut Ledger) {
        let for_all = self.len() == messages.len();
        let mut chosen: Vec<&mut Message> =
            messages.iter_mut().filter(|message| for_all || message.is_reply()).collect();
        if chosen.len() == self.len() {
            ledger.read(self.value);
            for (message, switch) in chosen.iter_mut().zip(self.for_items()) {
                switch.apply(message);
            }
        }
    }
}

#[derive(Clone, Copy)]
pub struct ItemSwitch {
    key: &'static str,
    weight: f32,
}

impl ItemSwitch {
    pub fn apply(self, message: &mut Message) {
        if !is_filler(self.key, self.weight, message.role) {
            message.weigh(Part::Whole, self.weight);
        }
    }
}

/// For a processor that trains all of a record or none: drops one that is switched off, and rejects one with a weight.
pub fn check_is_trained_whole(record: &Record) -> Result<(), Reject> {
    for (key, value) in record.entries() {
        match weight(key, value) {
            None | Some(1.0) => {}
            Some(0.0) => return Err(Reject::dropped("no_trained_token")),
            Some(_) => {
                return Err(Reject::malformed(
                    "weights_not_carried",
                    format!("`{key}` is a weight, which this output cannot carry"),
                )
                .help(format!("to train at full weight, write {}", super::null_line(key))));
            }
        }
    }
    Ok(())
}

/// Applies the record's own switches to its replies. A bare `weight` other than 0 or 1 stays unread, since it may be a
/// weight for sampling.
pub fn apply_to_replies(fields: &Fields, messages: &mut [Message], ledger: &mut Ledger) {
    for key in names() {
        let Some(value) = fields.get(key) else { continue };
        let is_about_loss = |weight: &f32| *weight == 0.0 || *weight == 1.0 || !key.starts_with("weight");
        let Some(weight) = weight(key, value).filter(is_about_loss) else { continue };
        ledger.read(value);
        for reply in messages.iter_mut().filter(|message| message.is_reply() && weight != 1.0) {
            reply.weigh(Part::Whole, weight);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::parse_json;

    #[test]
    fn a_value_must_suit_its_key() {
        let read = |key, json| weight(key, &parse_json(json).unwrap());
        assert_eq!(
            [read("masked", "true"), read("Loss Scale", "\"0.5\""), read("train", "\"False\"")],
            [0.0, 0.5, 0.0].map(Some)
        );
        assert_eq!(
            [read("loss", "1.73"), read("weight", "-1"), read("weight", "\"heavy\""), read("size", "0")],
            [None; 4]
        );
    }

    #[test]
    fn ranges_count_characters_and_leave_the_rest_off() {
        let (list, text) = (
            parse_json(r#"[{"begin_offset": 2, "end_offset": 3, "train": true}]"#).unwrap(),
            Value::Str("错了对了吧".into()),
        );
        let found = ranges(&list, &text, Role::Assistant, &mut Ledger::default()).unwrap();
        assert_eq!(found, [(6..12, 1.0), (0..6, 0.0), (12..15, 0.0)]);
        assert!(ranges(&list, &Value::Str("ab".into()), Role::Assistant, &mut Ledger::default()).is_err());
    }
}
