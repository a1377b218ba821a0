//! C4's rules (Raffel et al., 2020, section 2.2), which also remove lines.

use std::borrow::Cow;
use std::sync::LazyLock;

use recipe_core::prelude::*;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::family::{Family, Judge};
use crate::rule::{Rule, Rules, Threshold, Usual};
use crate::text::{Page, Splitter, ends_sentence, is_space, length};

static CITATION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\[(?:\d*|edit|citation needed)\]").expect("the pattern is valid"));

const LOREM_IPSUM: &str = "lorem ipsum";
const JAVASCRIPT: &str = "javascript";
const POLICIES: [&str; 6] =
    ["terms of use", "privacy policy", "cookie policy", "use cookies", "uses cookies", "use of cookies"];
/// One search tells that a line has none of them.
static ANY_PHRASE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!("(?i-u){LOREM_IPSUM}|{JAVASCRIPT}|{}", POLICIES.join("|"))).expect("the pattern is valid")
});

/// Sentences are counted no further than this, or than the threshold.
const SENTENCES_SHOWN: f64 = 10.0;

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// How words are split to find sentences: english unless set
    words: Option<Splitter>,
    /// In the lines that stay
    min_sentences: Threshold,
    /// Remove lines with fewer words, counted between spaces
    min_line_words: Threshold,
    /// Remove lines with a longer word
    max_word_length: Threshold,
    /// Remove lines that end in no closing mark. C4 did so, and FineWeb did not
    unfinished_lines: bool,
    /// Remove marks such as [3] and [edit]
    citations: bool,
    /// Remove lines that mention JavaScript
    javascript: bool,
    /// Remove lines on cookies, privacy and terms of use
    policies: bool,
    /// Drop texts with "lorem ipsum"
    lorem_ipsum: bool,
    /// Drop texts with "{"
    curly_bracket: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            words: None,
            min_sentences: Threshold::Usual,
            min_line_words: Threshold::Usual,
            max_word_length: Threshold::Usual,
            unfinished_lines: false,
            citations: true,
            javascript: true,
            policies: true,
            lorem_ipsum: true,
            curly_bracket: true,
        }
    }
}

pub struct C4 {
    sentences: Rule,
    min_line_words: usize,
    max_word_length: usize,
    switches: Options,
}

impl Family for C4 {
    const NAME: &str = "c4";
    const ABOUT: &str = "Removes menus and boilerplate line by line, and drops code and texts of few sentences";
    type Options = Options;

    fn splitter(options: &Options) -> Option<Splitter> {
        options.words
    }

    fn new(given: Options, rules: &mut Rules) -> Result<Self, BadOption> {
        let min_line_words = rules.value("min_line_words", given.min_line_words, Usual::in_english(3.0))?;
        let max_word_length = rules.value("max_word_length", given.max_word_length, Usual::in_english(1000.0))?;
        Ok(Self {
            sentences: rules.number("min_sentences", given.min_sentences, Usual::always(5.0), SENTENCES_SHOWN)?,
            min_line_words: min_line_words.map_or(0, |words| words.ceil() as usize),
            max_word_length: max_word_length.map_or(usize::MAX, |length| length as usize),
            switches: given,
        })
    }
}

fn has(byte: u8, line: &str) -> bool {
    memchr::memchr(byte, line.as_bytes()).is_some()
}

fn is_finished(line: &str, splitter: Splitter) -> bool {
    let closes = |last| {
        matches!(last, '.' | '?' | '!' | '"' | '\'')
            || splitter == Splitter::Chinese && (ends_sentence(last) || last == '”')
    };
    line.ends_with(closes) && !line.ends_with("...")
}

impl C4 {
    /// What stays of a line. A line that is removed for its form cannot drop the text.
    fn cleaned<'t>(&self, line: &'t str, splitter: Splitter) -> Result<Option<Cow<'t, str>>, Reject> {
        let (on, line) = (&self.switches, line.trim_matches(is_space));
        let words = || line.split(is_space).filter(|word| !word.is_empty());
        let is_too_long = |word: &str| word.len() > self.max_word_length && length(word) > self.max_word_length;
        if words().take(self.min_line_words).count() < self.min_line_words
            || line.len() > self.max_word_length && words().any(is_too_long)
        {
            return Ok(None);
        }
        let line = if on.citations && has(b'[', line) { CITATION.replace_all(line, "") } else { line.into() };
        if on.unfinished_lines && !is_finished(&line, splitter) {
            return Ok(None);
        }
        let lower = if ANY_PHRASE.is_match(&line) { line.to_ascii_lowercase() } else { String::new() };
        let mentions = |phrase: &str| !lower.is_empty() && lower.contains(phrase);
        if on.lorem_ipsum && mentions(LOREM_IPSUM) {
            return Err(Reject::dropped("c4.lorem_ipsum"));
        }
        if on.javascript && mentions(JAVASCRIPT) {
            return Ok(None);
        }
        if on.curly_bracket && has(b'{', &line) {
            return Err(Reject::dropped("c4.curly_bracket"));
        }
        let is_policy = on.policies && POLICIES.into_iter().any(mentions);
        Ok((!is_policy).then_some(line))
    }
}

impl Judge for C4 {
    fn judge(&self, page: &Page, candidate: &dyn Candidate) -> Result<Option<String>, Reject> {
        let enough = self.sentences.limit().map_or(0.0, |least| least.max(SENTENCES_SHOWN));
        let (mut kept, mut sentences) = (String::with_capacity(page.text.len() + 1), 0.0);
        for line in page.lines() {
            let Some(line) = self.cleaned(line, page.splitter)? else { continue };
            if sentences < enough {
                sentences += page.splitter.sentences(&line) as f64;
            }
            kept.extend([&*line, "\n"]);
        }
        self.sentences.check(candidate, || sentences)?;
        let kept = kept.trim_matches(is_space);
        Ok((kept != page.text).then(|| kept.to_owned()))
    }
}
