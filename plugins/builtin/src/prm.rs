//! Process reward models, laid out as TRL's PRMTrainer does it: no chat template, and a label where each step ends.

use recipe_core::prelude::*;
use recipe_core::processor::parse_json;
use schemars::JsonSchema;
use serde::Deserialize;

const PROMPTS: &[&str] = &["prompt", "question", "problem", "instruction"];
const STEPS: &[&str] = &["completions", "steps"];
const LABELS: &[&str] = &["labels"];

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Prm {
    /// What ends each step, and carries its label; a newline by default
    separator: String,
    /// Train on the last step's label alone
    last_step_only: bool,
}

impl Default for Prm {
    fn default() -> Self {
        Self { separator: "\n".into(), last_step_only: false }
    }
}

/// The texts of a list, which a table holds as JSON in a cell.
fn texts(record: &Record, names: &[&'static str]) -> Result<Vec<String>, Reject> {
    let (name, value) = record.first_of(names).ok_or_else(|| record.lacks(&names[..1]))?;
    let spelled = if let Value::Str(text) = value { parse_json(text).ok() } else { None };
    let found = match spelled.as_ref().unwrap_or(value) {
        Value::Array(items) => items.iter().map(|item| as_text(item).map(String::from)).collect(),
        _ => None,
    };
    found.ok_or_else(|| Reject::malformed("wrong_type", format!("`{name}` is not a list with one value for each step")))
}

impl Processor for Prm {
    const NAME: &str = "prm";
    const ABOUT: &str = "Process reward models: a prompt, the steps of a solution, and whether each step is right";
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Tokens), Column::new("labels", Kind::Labels)]
    }

    fn fields(&self) -> Vec<String> {
        [PROMPTS, STEPS, LABELS].concat().into_iter().map(String::from).collect()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let (prompt, steps, verdicts) = (record.text_of(PROMPTS)?, texts(record, STEPS)?, texts(record, LABELS)?);
        if steps.len() != verdicts.len() {
            let problem = format!("it has {} steps and {} labels", steps.len(), verdicts.len());
            return Err(Reject::malformed("bad_label", problem));
        }
        if steps.is_empty() || steps.iter().any(|step| step.is_empty()) {
            return Err(Reject::dropped("empty_step"));
        }
        let mut ids = Vec::from_iter(host.specials().bos);
        host.encode(&prompt, &mut ids)?;
        let mut labels = Vec::new();
        for (number, (step, verdict)) in (1..).zip(steps.iter().zip(&verdicts)) {
            host.encode(step, &mut ids)?;
            host.encode(&self.separator, &mut ids)?;
            labels.resize(ids.len(), IGNORED);
            let is_good = crate::is_good(verdict)?;
            if let Some(last) = labels.last_mut().filter(|_| number == steps.len() || !self.last_step_only) {
                *last = is_good.into();
            }
        }
        out.push(&[Cell::Tokens(&ids), Cell::Labels(&labels)]);
        Ok(())
    }
}
