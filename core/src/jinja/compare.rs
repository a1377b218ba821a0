//! Comparisons for a recipe's own expressions. Every cell of a table is text, so text that spells a number or a truth
//! value compares as one, and any other comparison across types is an error.

use std::cmp::Ordering;

use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{Environment, Error, ErrorKind, State, Value, filters};

use super::{invalid, print};
use crate::shapes::{Scalar, spelled_scalar};

/// Ends an operator that has a quoted string on one side, which is meant as text.
pub const QUOTED: &str = "'";

pub fn add_to(env: &mut Environment<'static>) {
    env.add_function("__compare", compare_chain);
    env.add_function("__truth", truth);
    env.add_function("__number", |value: &Value| as_number(value).unwrap_or_else(|| value.clone()));
    env.add_test("true", |value: &Value| as_bool(value) == Some(true));
    env.add_test("false", |value: &Value| as_bool(value) == Some(false));
    let tests = [
        ("==", &["eq", "equalto"][..]),
        ("!=", &["ne"]),
        ("<", &["lt", "lessthan"]),
        ("<=", &["le"]),
        (">", &["gt", "greaterthan"]),
        (">=", &["ge"]),
        ("in", &[]),
    ];
    for (operator, names) in tests {
        for name in names.iter().copied().chain([operator]) {
            env.add_test(name, move |left: &Value, right: &Value| compare(left, operator, true, right));
        }
    }
    env.add_filter("sort", |state: &State, items: Value, options: Kwargs| match by_number(&items, &options)? {
        Some(sorted) => Ok(Value::from(sorted)),
        None => filters::sort(state, items, options),
    });
    env.add_filter("min", |state: &State, items: Value, options: Kwargs| match by_number(&items, &options)? {
        Some(sorted) => Ok(sorted[0].clone()),
        None => filters::min(state, items, options),
    });
    env.add_filter("max", |state: &State, items: Value, options: Kwargs| match by_number(&items, &options)? {
        Some(sorted) => Ok(sorted[sorted.len() - 1].clone()),
        None => filters::max(state, items, options),
    });
}

/// The number that a value is or spells. Whole numbers stay exact, since long ids differ in their last digits.
fn as_number(value: &Value) -> Option<Value> {
    let Some(text) = value.as_str() else { return value.is_number().then(|| value.clone()) };
    match (text.trim().parse::<i128>(), spelled_scalar(text)?) {
        (Ok(whole), _) => Some(whole.into()),
        (_, Scalar::Number(number)) => Some(number.into()),
        (_, Scalar::Bool(_)) => None,
    }
}

fn as_bool(value: &Value) -> Option<bool> {
    match value.as_str().and_then(spelled_scalar) {
        Some(Scalar::Bool(truth)) => Some(truth),
        _ => (value.kind() == ValueKind::Bool).then(|| value.is_true()),
    }
}

/// The value itself, unless it is text that spells false or 0.
fn truth(value: &Value) -> Value {
    match value.as_str().and_then(spelled_scalar) {
        Some(Scalar::Bool(false)) => false.into(),
        Some(Scalar::Number(0.0)) => 0.into(),
        _ => value.clone(),
    }
}

/// Takes `a, "<", b, "<=", c`.
fn compare_chain(chain: Rest<Value>) -> Result<bool, Error> {
    for link in chain.windows(3).step_by(2) {
        let operator = link[1].as_str().unwrap_or_default();
        if !compare(&link[0], operator.trim_end_matches(QUOTED), operator.ends_with(QUOTED), &link[2])? {
            return Ok(false);
        }
    }
    Ok(true)
}

fn compare(left: &Value, operator: &str, is_quoted: bool, right: &Value) -> Result<bool, Error> {
    if left.is_undefined() || right.is_undefined() {
        return Err(ErrorKind::UndefinedError.into());
    }
    let answer = match operator {
        "==" => equal(left, right, is_quoted),
        "!=" => equal(left, right, is_quoted).map(|is_equal| !is_equal),
        "in" => contains(right, left)?,
        "not in" => contains(right, left)?.map(|is_in| !is_in),
        "<" => order(left, right, is_quoted).map(Ordering::is_lt),
        "<=" => order(left, right, is_quoted).map(Ordering::is_le),
        ">" => order(left, right, is_quoted).map(Ordering::is_gt),
        _ => order(left, right, is_quoted).map(Ordering::is_ge),
    };
    answer.ok_or_else(|| {
        invalid(format!("{} {operator} {} compares values of different types", shown(left), shown(right)))
    })
}

fn shown(value: &Value) -> String {
    let text: String = print::str(value).chars().take(40).collect();
    if value.as_str().is_some() { format!("the text {text:?}") } else { text }
}

/// None if the two cannot be compared.
fn equal(left: &Value, right: &Value, is_quoted: bool) -> Option<bool> {
    let are_texts = left.as_str().is_some() && right.as_str().is_some();
    if let (Some(left), Some(right)) = (as_bool(left), as_bool(right)) {
        return Some(left == right);
    }
    // `code == '007'` asks for that spelling.
    if are_texts && is_quoted {
        return Some(left == right);
    }
    // As in Python, true is 1.
    let is_bit = |number: &Value| *number == Value::from(0) || *number == Value::from(1);
    let as_bit = |value, other| {
        as_bool(value)
            .filter(|_| as_number(other).is_some_and(|other| is_bit(&other)))
            .map(|truth| Value::from(i64::from(truth)))
    };
    match (as_number(left).or_else(|| as_bit(left, right)), as_number(right).or_else(|| as_bit(right, left))) {
        (Some(left), Some(right)) => Some(left == right),
        _ => (left.kind() == right.kind() || left.is_none() || right.is_none() || are_lists(left, right))
            .then(|| left == right),
    }
}

fn are_lists(left: &Value, right: &Value) -> bool {
    [left, right].iter().all(|value| matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable))
}

fn order(left: &Value, right: &Value, is_quoted: bool) -> Option<Ordering> {
    match (as_number(left), as_number(right)) {
        (Some(left), Some(right)) => Some(left.cmp(&right)),
        // `date >= '2020'` compares text, but two cells that hold 9 and N/A have no order.
        (Some(_), None) | (None, Some(_)) if !is_quoted => None,
        _ => (left.kind() == right.kind() && !left.is_none()).then(|| left.cmp(right)),
    }
}

fn contains(container: &Value, item: &Value) -> Result<Option<bool>, Error> {
    if let Some(text) = container.as_str() {
        return Ok(item.as_str().map(|part| text.contains(part)));
    }
    let (mut is_empty, mut is_comparable) = (true, false);
    for member in container.try_iter()? {
        let is_equal = equal(item, &member, true);
        if is_equal == Some(true) {
            return Ok(is_equal);
        }
        is_empty = false;
        is_comparable |= is_equal.is_some();
    }
    Ok((is_empty || is_comparable).then_some(false))
}

/// The items in the order of their numbers, if some of those are spelled in text. An error if only some are numbers.
fn by_number(items: &Value, options: &Kwargs) -> Result<Option<Vec<Value>>, Error> {
    let attribute = options.peek::<Option<&str>>("attribute")?.unwrap_or_default();
    let mut keyed = Vec::new();
    for item in items.try_iter()? {
        let mut key = item.clone();
        for name in attribute.split('.').filter(|name| !name.is_empty()) {
            key = name
                .parse()
                .map_or_else(|_| key.get_attr(name), |index| key.get_item_by_index(index))
                .unwrap_or_default();
        }
        keyed.push((key, item));
    }
    let other = keyed.iter().find(|(key, _)| as_number(key).is_none());
    // Among titles, "1984" is text. Among scores, "N/A" has no place.
    let are_scores = 2 * keyed.iter().filter(|(key, _)| as_number(key).is_some()).count() > keyed.len();
    match (keyed.iter().find(|(key, _)| key.is_number() || are_scores && as_number(key).is_some()), other) {
        (Some((number, _)), Some((other, _))) => {
            Err(invalid(format!("{} and {} have no order, being of different types", shown(number), shown(other))))
        }
        (_, Some(_)) => Ok(None),
        _ if keyed.iter().all(|(key, _)| key.is_number()) => Ok(None),
        _ => {
            let is_reversed = options.peek::<Option<bool>>("reverse")?.unwrap_or(false);
            keyed.sort_by(
                |(a, _), (b, _)| {
                    if is_reversed { as_number(b).cmp(&as_number(a)) } else { as_number(a).cmp(&as_number(b)) }
                },
            );
            Ok(Some(keyed.into_iter().map(|(_, item)| item).collect()))
        }
    }
}
