//! A family of quality rules, and what makes a step of one or of several.

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::rule::Rules;
use crate::text::{Page, Splitter};

pub trait Judge: Send + Sync {
    /// Returns the text, if it has changed it.
    fn judge(&self, page: &Page, candidate: &dyn Candidate) -> Result<Option<String>, Reject>;
}

pub trait Family: Judge + Sized + 'static {
    const NAME: &'static str;
    const ABOUT: &'static str;
    type Options: DeserializeOwned + JsonSchema + Default;

    /// The option `words`.
    fn splitter(options: &Self::Options) -> Option<Splitter>;
    fn new(options: Self::Options, rules: &mut Rules) -> Result<Self, BadOption>;
}

/// Families in order, which share the splitting of a page.
pub struct Panel {
    splitter: Splitter,
    judges: Vec<Box<dyn Judge>>,
}

impl Panel {
    pub fn new(splitter: Splitter) -> Self {
        Self { splitter, judges: Vec::new() }
    }

    pub fn add<F: Family>(&mut self, options: F::Options, setup: &mut dyn Setup) -> Result<(), BadOption> {
        if F::splitter(&options).is_some_and(|splitter| splitter != self.splitter) {
            return Err(BadOption::new(
                "words",
                "the preset decides it\n  help: write this family as a step of its own",
            ));
        }
        self.judges.push(Box::new(F::new(options, &mut Rules { family: F::NAME, splitter: self.splitter, setup })?));
        Ok(())
    }

    pub fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let text = candidate.text();
        let (mut cleaned, judged_bytes) = (self.judge_from(0, &text, candidate)?, text.len());
        if cleaned.is_some() {
            // Only a document is as long as all that was judged. The messages of a chat stay as they are.
            candidate.rewrite(Reach::Prose, &mut |old| if old.len() == judged_bytes { cleaned.take() } else { None });
        }
        Ok(())
    }

    fn judge_from(&self, first: usize, text: &str, candidate: &dyn Candidate) -> Result<Option<String>, Reject> {
        let page = Page::new(text, self.splitter);
        for (index, judge) in self.judges.iter().enumerate().skip(first) {
            if let Some(cleaned) = judge.judge(&page, candidate)? {
                drop(page);
                return Ok(self.judge_from(index + 1, &cleaned, candidate)?.or(Some(cleaned)));
            }
        }
        Ok(None)
    }
}

/// One family as a step.
pub struct Alone<F>(Panel, std::marker::PhantomData<F>);

impl<F: Family> Step for Alone<F> {
    const NAME: &str = F::NAME;
    const ABOUT: &str = F::ABOUT;
    const MAIN: Option<&str> = Some("words");
    type Options = F::Options;

    fn new(options: F::Options, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        let mut panel = Panel::new(F::splitter(&options).unwrap_or(Splitter::English));
        panel.add::<F>(options, setup)?;
        Ok(Self(panel, std::marker::PhantomData))
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        self.0.apply(candidate)
    }
}
