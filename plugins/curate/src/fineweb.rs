//! FineWeb's own rules (Penedo et al., 2024, section 3.6).

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::family::{Family, Judge};
use crate::rule::{Rule, Rules, Threshold, Usual, ratio, share};
use crate::text::{Page, Repeats, Splitter, at_line_feeds, ends_sentence, is_space};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How words are split: english unless set. With chinese, the thresholds are FineWeb-2's
    words: Option<Splitter>,
    /// The share of the lines that end a sentence
    min_punctuated_lines: Threshold,
    /// The share of the lines that are short
    max_short_lines: Threshold,
    /// The most characters in a short line: 30 unless set
    short_line_length: Option<usize>,
    /// The share of the characters that stand in lines which came before
    max_duplicate_line_chars: Threshold,
    /// For each word
    max_line_breaks: Threshold,
}

pub struct Fineweb {
    punctuated_lines: Rule,
    short_lines: Rule,
    short_line_length: usize,
    duplicate_line_chars: Rule,
    line_breaks: Rule,
}

impl Family for Fineweb {
    const NAME: &str = "fineweb";
    const ABOUT: &str = "Drops lists and menus, by how their lines end, how short they are and how they repeat";
    type Options = Options;

    fn splitter(options: &Options) -> Option<Splitter> {
        options.words
    }

    fn new(given: Options, rules: &mut Rules) -> Result<Self, BadOption> {
        Ok(Self {
            punctuated_lines: rules.share(
                "min_punctuated_lines",
                given.min_punctuated_lines,
                Usual::each(0.12, 0.106),
            )?,
            short_lines: rules.share("max_short_lines", given.max_short_lines, Usual::in_english(0.67))?,
            short_line_length: given.short_line_length.unwrap_or(30),
            duplicate_line_chars: rules.share(
                "max_duplicate_line_chars",
                given.max_duplicate_line_chars,
                Usual::each(0.01, 0.1),
            )?,
            line_breaks: rules.number("max_line_breaks", given.max_line_breaks, Usual::each(0.3, 0.178), 0.6)?,
        })
    }
}

impl Judge for Fineweb {
    fn judge(&self, page: &Page, candidate: &dyn Candidate) -> Result<Option<String>, Reject> {
        let mut lines = at_line_feeds(page.text);
        let breaks = lines.len() - 1;
        lines.retain(|line| !line.chars().all(is_space));
        if lines.is_empty() {
            return Err(Reject::dropped("fineweb.empty"));
        }
        self.punctuated_lines.check(candidate, || share(&lines, |line| line.ends_with(ends_sentence)))?;
        self.short_lines
            .check(candidate, || share(&lines, |line| line.chars().nth(self.short_line_length).is_none()))?;
        self.duplicate_line_chars
            .check(candidate, || ratio(Repeats::among(&lines).characters, page.length - breaks))?;
        self.line_breaks.check(candidate, || ratio(breaks, page.words().len()))?;
        Ok(None)
    }
}
