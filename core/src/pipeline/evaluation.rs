//! Reads the files that a recipe decontaminates against.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::records::each_record;
use crate::config::Recipe;
use crate::example::Ledger;
use crate::processor::{Record, Role, Value, as_text};
use crate::select::ContaminationIndex;

/// The texts that a processor would put together from an evaluation record: a question with its options, or a list of words.
fn joined_texts(record: &Record, mapped: &[String]) -> Vec<String> {
    let prompt = crate::shapes::prompt(record).ok().filter(|_| mapped.is_empty());
    let questions = prompt.into_iter().flat_map(|prompt| prompt.messages).filter(|message| message.role == Role::User);
    let sentences = crate::shapes::WORDS.iter().filter_map(|name| match record.get(name)? {
        Value::Array(words) => Some(words.iter().filter_map(as_text).join(" ")),
        _ => None,
    });
    questions.map(|question| question.content.into_owned()).chain(sentences).collect()
}

pub fn evaluation(recipe: &Recipe) -> Result<Option<ContaminationIndex>> {
    let Some(keys) = &recipe.decontaminate else { return Ok(None) };
    let mut evaluation = ContaminationIndex::new(keys.ngram.get());
    for (index, input) in keys.against.iter().enumerate() {
        let mapped: Vec<String> =
            input.fields.iter().filter(|(_, origin)| origin.is_some()).map(|(name, _)| name.clone()).collect();
        each_record(recipe, &format!("decontaminate.against[{index}]"), input, |source, line, record| {
            let joined = joined_texts(record, &mapped);
            let all = crate::shapes::other(record, &mapped, &mut Ledger::default());
            evaluation.add(
                &[all.texts(), joined.iter().map(String::as_str).collect()].concat(),
                format!("{}:{line}", source.name),
            )
        })?;
    }
    ensure!(
        !evaluation.is_empty(),
        recipe.error("decontaminate", "the evaluation files hold no text that is long enough to match")
    );
    Ok(Some(evaluation))
}
