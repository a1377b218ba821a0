//! The user's turn of a record that has it in several fields: an instruction, a passage, a question and its options.

use std::borrow::Cow;

use super::fields::{ASKING, CHOICES, Fields, LETTERED, PASSAGES, QUESTIONS};
use super::objections::null_line;
use super::switches::number;
use crate::processor::{Message, Reject, Role, Value, as_text, field, not_text};

pub struct QuestionPart<'a> {
    pub name: &'static str,
    /// The field that it comes from.
    pub value: &'a Value<'a>,
    pub text: Cow<'a, str>,
    /// The letter of an option that does not bring its own.
    letter: Option<Cow<'a, str>>,
}

impl QuestionPart<'_> {
    /// Whether its name is too loose to object to it beside a whole conversation.
    pub fn is_optional(&self) -> bool {
        PASSAGES.contains(&self.name)
    }
}

pub fn unclear_place(name: &str) -> Reject {
    Reject::malformed("unused_field", format!("the field `{name}` belongs to the prompt, but its place is not clear"))
        .help(format!("build the prompt with a Jinja string under `fields:`, or leave it out with {}", null_line(name)))
}

/// The texts that belong in the user's turn, in their order, but for those of the field `except`.
pub fn parts<'a>(fields: &Fields<'a, '_>, except: &str) -> Result<Vec<QuestionPart<'a>>, Reject> {
    let mut parts = Vec::new();
    for name in QUESTIONS {
        if *name == ASKING && fields.first_of(QUESTIONS).is_some() {
            for name in PASSAGES {
                if let Some((value, text)) = fields.get(name).and_then(|value| Some((value, passage(value)?))) {
                    parts.push(QuestionPart { name, value, text, letter: None });
                }
            }
        }
        if let Some(value) = fields.get(name).filter(|_| *name != except) {
            let text = passage(value).ok_or_else(|| not_text(name, value))?;
            parts.push(QuestionPart { name, value, text, letter: None });
        }
    }
    let mut options = options(fields)?;
    if options.iter().all(|option| option.letter.as_ref().is_some_and(|letter| opens_with_letter(&option.text, letter)))
    {
        for option in &mut options {
            option.letter = None;
        }
    }
    parts.append(&mut options);
    Ok(parts)
}

/// A text, or a list of texts on lines of their own.
fn passage<'a>(value: &'a Value<'a>) -> Option<Cow<'a, str>> {
    match value {
        Value::Array(items) => Some(items.iter().map(as_text).collect::<Option<Vec<_>>>()?.join("\n").into()),
        _ => as_text(value),
    }
}

/// The names of the fields that hold an option each, if there are such.
fn lettered_names(fields: &Fields) -> &'static [&'static str] {
    let has = |name: &&str| fields.get(name).is_some();
    LETTERED.into_iter().find(|names| has(&names[0]) && names[1..3].iter().any(has)).unwrap_or_default()
}

fn options<'a>(fields: &Fields<'a, '_>) -> Result<Vec<QuestionPart<'a>>, Reject> {
    let mut options = Vec::new();
    for (letter, name) in ('A'..).zip(lettered_names(fields)) {
        let Some(value) = fields.get(name) else { continue };
        let text = as_text(value).ok_or_else(|| not_text(name, value))?;
        if !text.is_empty() {
            options.push(QuestionPart { name, value, text, letter: Some(letter.to_string().into()) });
        }
    }
    let Some((name, value)) = fields.first_of(CHOICES) else { return Ok(options) };
    let labelled: Vec<(Option<Cow<str>>, &Value)> = match (value, field(value, "label"), field(value, "text")) {
        (Value::Array(items), ..) if items.len() <= 26 => {
            ('A'..='Z').zip(items.iter()).map(|(letter, item)| (Some(letter.to_string().into()), item)).collect()
        }
        // A dict of lists, as in ARC.
        (Value::Object(entries), Some(Value::Array(labels)), Some(Value::Array(texts)))
            if entries.len() == 2 && labels.len() == texts.len() =>
        {
            labels.iter().map(as_text).zip(texts.iter()).collect()
        }
        // These are settings, such as a temperature.
        (Value::Object(entries), ..)
            if entries
                .iter()
                .any(|(key, item)| key.chars().count() > 3 && !matches!(item, Value::Str(_) | Value::Array(_))) =>
        {
            Vec::new()
        }
        (Value::Object(entries), ..) => {
            entries.iter().map(|(letter, item)| (Some(Cow::from(&**letter)), item)).collect()
        }
        _ => vec![(None, value)],
    };
    for (letter, item) in labelled {
        let text = as_text(item).ok_or_else(|| unclear_place(name))?;
        options.push(QuestionPart { name, value, text, letter });
    }
    Ok(options)
}

/// Whether an option starts as `A) `, `(a) ` or `A．` does.
fn opens_with_letter(option: &str, letter: &str) -> bool {
    let Some((start, rest)) = option.trim_start().trim_start_matches(['(', '（']).split_at_checked(letter.len())
    else {
        return false;
    };
    start.eq_ignore_ascii_case(letter) && rest.trim_start().starts_with([')', '.', ':', '）', '．', '、', '：'])
}

/// Joins the parts by line breaks, without those that are blank or only repeat another.
pub fn join<'a>(parts: &[QuestionPart<'a>]) -> Cow<'a, str> {
    let mut question = Cow::Borrowed("");
    for (index, part) in parts.iter().enumerate() {
        let is_quoted = |other: &QuestionPart| !other.is_optional() && other.text.contains(part.text.trim());
        let adds_nothing = part.text.trim_start().is_empty()
            || parts[..index].iter().any(|earlier| earlier.text == part.text)
            || part.is_optional() && parts.iter().any(is_quoted);
        let line = match &part.letter {
            Some(letter) => format!("{letter}. {}", part.text).into(),
            None if adds_nothing => continue,
            None => part.text.clone(),
        };
        if question.is_empty() {
            question = line;
        } else {
            question.to_mut().extend(["\n", &line]);
        }
    }
    question
}

/// Options are shown with letters, so an answer that gives one's place becomes its letter. None if it gives no place.
pub fn lettered_reply(fields: &Fields, name: &str, answer: &Value) -> Result<Option<Message<'static>>, Reject> {
    let in_fields: Vec<Value> = lettered_names(fields).iter().filter_map(|name| fields.get(name).cloned()).collect();
    let options: &[Value] = match fields.first_of(CHOICES) {
        Some((_, Value::Array(options))) => options,
        _ if in_fields.is_empty() => return Ok(None),
        _ => &in_fields,
    };
    let Some(index) = number(answer).filter(|number| number.fract() == 0.0 && !matches!(answer, Value::Bool(_))) else {
        return Ok(None);
    };
    let is_equal = |option: &Value| as_text(option).is_some_and(|text| text.trim().parse() == Ok(index));
    let is_an_option = options.iter().any(is_equal);
    let place = options.get(index as usize).filter(|_| index >= 0.0);
    if index < 0.0 && !is_an_option {
        return Err(Reject::malformed(
            "wrong_type",
            format!("`{name}` is {index}, which marks a question with no known answer"),
        )
        .help(format!("leave such records out with `steps: [filter: {{when: {name} >= 0}}]`")));
    }
    let problem = match (answer, place) {
        // Beside options in fields of their own, some sets count from 0 and some from 1.
        _ if !in_fields.is_empty() && is_an_option => return Ok(None),
        _ if !in_fields.is_empty() => "but the options are shown with letters".to_owned(),
        (Value::Int(_), Some(option)) if is_equal(option) || !is_an_option => {
            return Ok(Some(Message::new(Role::Assistant, char::from(b'A' + index as u8).to_string())));
        }
        (Value::Int(_), _) if is_an_option => "which is also one of the options".to_owned(),
        (Value::Int(_), _) => format!("but the {} options count from 0", options.len()),
        // In a table a place is text too, and so would be trained as a digit.
        _ if is_an_option || options.iter().any(|option| as_text(option) == as_text(answer)) => return Ok(None),
        _ => "which is none of the options, and no JSON integer".to_owned(),
    };
    let line = |letters: &str| format!("`fields: {{{name}: \"{{{{ '{letters}'[{name} | int] }}}}\"}}`");
    let letters: String = ('A'..='Z').take(options.len().max(10)).collect();
    let mut help =
        format!("if it is a place counted from 0, write {}; from 1, {}", line(&letters), line(&format!(" {letters}")));
    if is_an_option {
        help += &format!("; if it is the option itself, `fields: {{{name}: \"{{{{ {name} }}}}\"}}`");
    }
    let reason = if is_an_option { "ambiguous_answer" } else { "wrong_type" };
    Err(Reject::malformed(reason, format!("`{name}` is {index}, {problem}")).help(help))
}
