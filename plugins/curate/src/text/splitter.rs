use schemars::JsonSchema;
use serde::Deserialize;

use super::classes::{ends_sentence, is_punctuation, is_space};
use super::{chinese, english};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Splitter {
    /// As spaCy splits English: marks and the parts of contractions are words too
    English,
    /// By jieba's dictionary
    Chinese,
    /// At white space alone
    Spaces,
}

impl Splitter {
    pub fn words(self, text: &str) -> Vec<&str> {
        match self {
            Splitter::English => english::words(text),
            Splitter::Chinese => chinese::words(text),
            Splitter::Spaces => text.split(is_space).filter(|word| !word.is_empty()).collect(),
        }
    }

    /// A sentence starts with the line, and with the first word after a closing mark that is no mark itself.
    pub fn sentences(self, line: &str) -> usize {
        // A mark at the very end starts nothing, and most lines have no other.
        if !line.trim_end_matches(ends_sentence).contains(ends_sentence) {
            return 1;
        }
        let (mut sentences, mut has_ended, mut previous_end) = (1, false, 0);
        for word in self.words(line).into_iter().chain([&line[line.len()..]]) {
            // spaCy makes a word of any white space but one blank.
            let start = word.as_ptr().addr() - line.as_ptr().addr();
            let follows_gap = !["", " "].contains(&&line[previous_end..start]);
            previous_end = start + word.len();
            if has_ended && (follows_gap || !word.chars().all(is_punctuation)) {
                sentences += 1;
                has_ended = false;
            }
            let mut characters = word.chars();
            has_ended |= characters.next().is_some_and(ends_sentence) && characters.next().is_none();
        }
        sentences
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn abbreviations_and_closing_quotes_start_no_sentence() {
        assert_eq!(Splitter::English.sentences("Dr. Li said \"Stop!\" Then, at 3.5 p.m. sharp, it rained."), 2);
        assert_eq!(Splitter::Chinese.sentences("下雨了。“快回来！”她喊道。"), 3);
    }
}
