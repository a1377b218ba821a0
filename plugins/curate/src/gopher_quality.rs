//! Gopher's rules on quality (Rae et al., 2021, appendix A.1.1).

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::family::{Family, Judge};
use crate::rule::{Rule, Rules, Threshold, Usual, ratio, share};
use crate::text::{Page, Splitter, is_letter, is_space, is_symbol, length, spaces};

const ENGLISH_STOP_WORDS: &str = "the be to of and that have with";
/// FineWeb-2's for cmn_Hani.
const CHINESE_STOP_WORDS: &str = "的 年 在 月 是 和 日 了 於 · 為 有 被 人 中 为 他 與 後 也 而 由";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How words are split: english unless set. With chinese, the thresholds are FineWeb-2's
    words: Option<Splitter>,
    min_words: Threshold,
    max_words: Threshold,
    /// The mean, in characters
    min_word_length: Threshold,
    max_word_length: Threshold,
    /// For each word
    max_hashes: Threshold,
    max_ellipses: Threshold,
    /// The share of the lines that start with a bullet
    max_bullet_lines: Threshold,
    /// The share of the lines that end in an ellipsis
    max_ellipsis_lines: Threshold,
    /// The share of the words and marks that have a letter
    min_alphabetic_words: Threshold,
    /// How many different stop words the text must have
    min_stop_words: Threshold,
    /// In place of those of the language
    stop_words: Vec<String>,
}

pub struct GopherQuality {
    words: [Rule; 2],
    word_length: [Rule; 2],
    hashes: Rule,
    ellipses: Rule,
    bullet_lines: Rule,
    ellipsis_lines: Rule,
    alphabetic_words: Rule,
    least_stop_words: Rule,
    stop_words: Vec<String>,
}

impl Family for GopherQuality {
    const NAME: &str = "gopher_quality";
    const ABOUT: &str = "Drops texts that are not running prose, by their words, symbols and stop words";
    type Options = Options;

    fn splitter(options: &Options) -> Option<Splitter> {
        options.words
    }

    fn new(given: Options, rules: &mut Rules) -> Result<Self, BadOption> {
        let mut stop_words = given.stop_words;
        if stop_words.is_empty() {
            let usual = if rules.splitter == Splitter::Chinese { CHINESE_STOP_WORDS } else { ENGLISH_STOP_WORDS };
            stop_words = usual.split(' ').map(String::from).collect();
        }
        stop_words.sort();
        stop_words.dedup();
        Ok(Self {
            words: [
                rules.number("min_words", given.min_words, Usual::always(50.0), 1500.0)?,
                rules.number("max_words", given.max_words, Usual::always(100_000.0), 150_000.0)?,
            ],
            word_length: [
                rules.number("min_word_length", given.min_word_length, Usual::each(3.0, 1.0), 7.5)?,
                rules.number("max_word_length", given.max_word_length, Usual::each(10.0, 5.0), 15.0)?,
            ],
            hashes: rules.number("max_hashes", given.max_hashes, Usual::always(0.1), 0.3)?,
            ellipses: rules.number("max_ellipses", given.max_ellipses, Usual::always(0.1), 0.3)?,
            bullet_lines: rules.share("max_bullet_lines", given.max_bullet_lines, Usual::always(0.9))?,
            ellipsis_lines: rules.share("max_ellipsis_lines", given.max_ellipsis_lines, Usual::always(0.3))?,
            alphabetic_words: rules.share(
                "min_alphabetic_words",
                given.min_alphabetic_words,
                Usual::each(0.8, 0.735),
            )?,
            least_stop_words: rules.number("min_stop_words", given.min_stop_words, Usual::always(2.0), 6.0)?,
            stop_words,
        })
    }
}

impl Judge for GopherQuality {
    fn judge(&self, page: &Page, candidate: &dyn Candidate) -> Result<Option<String>, Reject> {
        let (text, words) = (page.text, page.words());
        // Every character but white space is in a word, so only the few words without a letter need measuring.
        let (mut proper_words, mut characters, mut alphabetic) = (words.len(), page.length - spaces(text), words.len());
        for word in words.iter().filter(|word| !word.as_bytes()[0].is_ascii_alphabetic() && !word.contains(is_letter)) {
            alphabetic -= 1;
            if word.chars().all(is_symbol) {
                proper_words -= 1;
                characters -= length(word);
            }
        }
        for rule in &self.words {
            rule.check(candidate, || proper_words as f64)?;
        }
        for rule in &self.word_length {
            rule.check(candidate, || ratio(characters, proper_words))?;
        }
        let count = |mark: &str| memchr::memmem::find_iter(text.as_bytes(), mark).count();
        self.hashes.check(candidate, || ratio(count("#"), words.len()))?;
        self.ellipses.check(candidate, || ratio(count("...") + count("…"), words.len()))?;
        let has_bullet = |line: &str| line.trim_start_matches(is_space).starts_with(['•', '-']);
        self.bullet_lines.check(candidate, || share(page.lines(), has_bullet))?;
        let trails_off = |line: &str| ["...", "…"].iter().any(|dots| line.trim_end_matches(is_space).ends_with(dots));
        self.ellipsis_lines.check(candidate, || share(page.lines(), trails_off))?;
        self.alphabetic_words.check(candidate, || ratio(alphabetic, words.len()))?;
        self.least_stop_words.check(candidate, || {
            // More would not show in the report.
            let enough = self.least_stop_words.limit().unwrap_or_default().max(6.0).ceil() as usize;
            self.stop_words.iter().filter(|stop| words.contains(&stop.as_str())).take(enough).count() as f64
        })?;
        Ok(None)
    }
}
