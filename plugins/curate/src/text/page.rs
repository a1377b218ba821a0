use std::cell::OnceCell;

use super::classes::length;
use super::splitter::Splitter;

/// A document, split once for all the rules.
pub struct Page<'t> {
    pub text: &'t str,
    pub splitter: Splitter,
    /// In characters.
    pub length: usize,
    lines: OnceCell<Vec<&'t str>>,
    words: OnceCell<Vec<&'t str>>,
}

impl<'t> Page<'t> {
    pub fn new(text: &'t str, splitter: Splitter) -> Self {
        Self { text, splitter, length: length(text), lines: OnceCell::new(), words: OnceCell::new() }
    }

    pub fn lines(&self) -> &[&'t str] {
        self.lines.get_or_init(|| super::lines::lines(self.text))
    }

    pub fn words(&self) -> &[&'t str] {
        self.words.get_or_init(|| self.splitter.words(self.text))
    }
}
