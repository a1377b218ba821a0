//! Gopher's rules on repetition (Rae et al., 2021, table A1).

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::family::{Family, Judge};
use crate::ngrams::{Commonest, RunTogether};
use crate::rule::{Rule, Rules, Threshold, Usual, ratio};
use crate::text::{Page, Repeats, Splitter, between_breaks, is_space};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How words are split: english unless set. With chinese, the thresholds are FineWeb-2's
    words: Option<Splitter>,
    /// The share of the paragraphs that repeat an earlier one
    max_duplicate_paragraphs: Threshold,
    /// The share of the characters that stand in those
    max_duplicate_paragraph_chars: Threshold,
    max_duplicate_lines: Threshold,
    max_duplicate_line_chars: Threshold,
    /// The share of the characters that stand in the commonest run of 2 words
    max_top_2gram: Threshold,
    max_top_3gram: Threshold,
    max_top_4gram: Threshold,
    /// The share of the characters that stand in runs of 5 words which came before
    max_duplicate_5grams: Threshold,
    max_duplicate_6grams: Threshold,
    max_duplicate_7grams: Threshold,
    max_duplicate_8grams: Threshold,
    max_duplicate_9grams: Threshold,
    max_duplicate_10grams: Threshold,
}

pub struct GopherRepetition {
    /// Each by number and by characters.
    paragraphs: [Rule; 2],
    lines: [Rule; 2],
    /// From 2 words up.
    top_ngrams: [Rule; 3],
    /// From 5 words up.
    duplicate_ngrams: [Rule; 6],
}

impl Family for GopherRepetition {
    const NAME: &str = "gopher_repetition";
    const ABOUT: &str = "Drops texts that repeat their paragraphs, lines or words";
    type Options = Options;

    fn splitter(options: &Options) -> Option<Splitter> {
        options.words
    }

    fn new(given: Options, rules: &mut Rules) -> Result<Self, BadOption> {
        Ok(Self {
            paragraphs: [
                rules.share("max_duplicate_paragraphs", given.max_duplicate_paragraphs, Usual::in_english(0.3))?,
                rules.share(
                    "max_duplicate_paragraph_chars",
                    given.max_duplicate_paragraph_chars,
                    Usual::in_english(0.2),
                )?,
            ],
            lines: [
                rules.share("max_duplicate_lines", given.max_duplicate_lines, Usual::each(0.3, 0.287))?,
                rules.share("max_duplicate_line_chars", given.max_duplicate_line_chars, Usual::in_english(0.2))?,
            ],
            top_ngrams: [
                rules.share("max_top_2gram", given.max_top_2gram, Usual::each(0.2, 0.256))?,
                rules.share("max_top_3gram", given.max_top_3gram, Usual::each(0.18, 0.201))?,
                rules.share("max_top_4gram", given.max_top_4gram, Usual::each(0.16, 0.171))?,
            ],
            duplicate_ngrams: [
                rules.share("max_duplicate_5grams", given.max_duplicate_5grams, Usual::each(0.15, 0.198))?,
                rules.share("max_duplicate_6grams", given.max_duplicate_6grams, Usual::each(0.14, 0.182))?,
                rules.share("max_duplicate_7grams", given.max_duplicate_7grams, Usual::each(0.13, 0.167))?,
                rules.share("max_duplicate_8grams", given.max_duplicate_8grams, Usual::each(0.12, 0.154))?,
                rules.share("max_duplicate_9grams", given.max_duplicate_9grams, Usual::each(0.11, 0.14))?,
                rules.share("max_duplicate_10grams", given.max_duplicate_10grams, Usual::each(0.1, 0.127))?,
            ],
        })
    }
}

impl Judge for GopherRepetition {
    fn judge(&self, page: &Page, candidate: &dyn Candidate) -> Result<Option<String>, Reject> {
        if page.text.is_empty() {
            return Err(Reject::dropped("gopher_repetition.empty"));
        }
        let check_pieces = |[by_number, by_characters]: &[Rule; 2], pieces: Vec<&str>| {
            let repeats = Repeats::among(&pieces);
            by_number.check(candidate, || ratio(repeats.count, pieces.len()))?;
            by_characters.check(candidate, || ratio(repeats.characters, page.length))
        };
        check_pieces(&self.paragraphs, between_breaks(page.text.trim_matches(is_space), 2))?;
        check_pieces(&self.lines, between_breaks(page.text, 1))?;

        let mut commonest = Commonest::new(page.words());
        for rule in &self.top_ngrams {
            let characters = commonest.of_one_word_more();
            rule.check(candidate, || ratio(characters, page.length))?;
        }
        drop(commonest);
        let together = RunTogether::new(page.words());
        for (words, rule) in (5..).zip(&self.duplicate_ngrams) {
            rule.check(candidate, || ratio(together.repeated_characters(words), page.length))?;
        }
        Ok(None)
    }
}
