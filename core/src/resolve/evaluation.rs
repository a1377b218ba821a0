//! Reads the files that a recipe decontaminates against.

use anyhow::Result;
use itertools::Itertools;

use super::records::map_records;
use crate::config::{Decontaminate, Recipe};
use crate::example::Ledger;
use crate::processor::{Record, Role, Value, as_text};
use crate::select::{ContaminationIndex, EvaluationText, IndexBuilder, Purpose};
use crate::shapes;

/// What a processor would make the first question of: a question with its options, a document, or a list of words.
fn question(record: &Record) -> Option<String> {
    if let Ok(prompt) = shapes::prompt(record) {
        return Some(prompt.messages.into_iter().find(|message| message.role == Role::User)?.content.into_owned());
    }
    match record.first_of(shapes::WORDS) {
        Some((_, Value::Array(words))) => Some(words.iter().filter_map(as_text).join(" ")),
        _ => record.text_of(shapes::DOCUMENTS).ok().map(String::from),
    }
}

/// `mapped` are the names that its input's `fields` make.
fn texts(record: &Record, mapped: &[String]) -> Vec<EvaluationText> {
    let all = shapes::other(record, mapped, &mut Ledger::default());
    let (all, question) = (all.texts(), question(record));
    let is_under = |names: &[&str], text: &str| {
        names.iter().any(|name| record.get(name).and_then(as_text).as_deref() == Some(text))
    };
    let purpose = |text: &str| match &question {
        Some(question) if question == text => Purpose::Question,
        None if all.len() == 1 => Purpose::Question,
        _ if is_under(&["context", "passage", "article"], text) || is_under(shapes::PASSAGES, text) => Purpose::Passage,
        None => Purpose::Stem,
        _ if is_under(&["question", "problem", "query"], text) => Purpose::Stem,
        _ => Purpose::Other,
    };
    let mut texts = all.iter().map(|text| EvaluationText::new(text, purpose(text))).collect_vec();
    if let Some(text) = question.as_deref().filter(|question| mapped.is_empty() && !all.contains(question)) {
        texts.push(EvaluationText::new(text, Purpose::JoinedQuestion));
    }
    texts
}

pub fn evaluation(recipe: &Recipe, keys: &Decontaminate) -> Result<ContaminationIndex> {
    let mut builder = IndexBuilder::new(keys.ngram.get());
    for (number, input) in keys.against.iter().enumerate() {
        let mapped: Vec<String> =
            input.fields.iter().filter(|(_, origin)| origin.is_some()).map(|(name, _)| name.clone()).collect();
        let key = format!("decontaminate.against[{number}]");
        map_records(
            recipe,
            &key,
            input,
            |record| texts(record, &mapped),
            |source, line, texts| builder.add(texts, &source.name, line),
        )?;
    }
    Ok(builder.build().map_err(|problem| recipe.error("decontaminate", problem))?)
}
