//! The recipe's steps. They work on a record's example, and write their changes back into the record.

mod bad_key;
mod editor;
mod filter;
mod normalize;
mod replace;

use crate::config::{Recipe, RecipeError, Step};
use crate::example::Ledger;
use crate::processor::{Record, Reject};

enum Compiled {
    Normalize(crate::config::Normalize),
    Replace(replace::Rules),
    Filter(Box<filter::Conditions>),
}

/// Hands the prose of a record to a visitor, with the ledger that says where it stands.
pub trait ProseFinder {
    fn with_prose<T>(&self, record: &Record, visit: impl FnOnce(&[&str], &mut Ledger) -> T) -> T;
}

pub struct Steps(Vec<Compiled>);

impl Steps {
    /// An input's own steps, and then the recipe's.
    pub fn new(recipe: &Recipe, input: usize) -> Result<Self, RecipeError> {
        let mut steps = Vec::new();
        let lists = [
            (&recipe.input[input].steps, format!("input[{input}].steps"), "input_filter"),
            (&recipe.steps, "steps".to_owned(), "filter"),
        ];
        for (list, key, filter_name) in lists {
            for (index, step) in list.iter().enumerate() {
                let compiled = match step {
                    Step::Normalize(keys) => Ok(Compiled::Normalize(normalize::with_defaults(keys))),
                    Step::Replace(rules) => replace::Rules::new(rules).map(Compiled::Replace),
                    Step::Filter(keys) => filter::Conditions::new(keys, format!("{filter_name}_{}", index + 1))
                        .map(|conditions| Compiled::Filter(conditions.into())),
                };
                steps.push(compiled.map_err(|bad| recipe.error(&format!("{key}[{index}].{}", bad.key), bad.problem))?);
            }
        }
        Ok(Self(steps))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The top-level fields that conditions read.
    pub fn fields(&self) -> Vec<String> {
        let mut fields = Vec::new();
        for step in &self.0 {
            if let Compiled::Filter(conditions) = step {
                fields.extend_from_slice(conditions.fields());
            }
        }
        fields
    }

    /// Conditions also see the fields of the `original` record, as it was before `fields`.
    pub fn apply(
        &self,
        record: &mut Record,
        original: Option<&Record>,
        finder: &impl ProseFinder,
    ) -> Result<(), Reject> {
        for step in &self.0 {
            let mut rewrite = |change: &dyn Fn(&str) -> Option<String>| {
                finder.with_prose(record, |_, ledger| ledger.changes(&record.0, change)).apply(&mut record.0);
            };
            match step {
                Compiled::Normalize(keys) => rewrite(&|text| normalize::apply(keys, text)),
                Compiled::Replace(rules) => rewrite(&|text| rules.apply(text)),
                Compiled::Filter(conditions) => {
                    finder.with_prose(record, |texts, _| conditions.check(record, original, texts))?
                }
            }
        }
        Ok(())
    }
}
