//! Unicode forms, white space and typography. The last two leave code alone.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, Input, MatchKind};
use icu_normalizer::{ComposingNormalizerBorrowed, DecomposingNormalizerBorrowed};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::prelude::{BadOption, Candidate, Editor, Reach, Reject, Setup, Step};
use crate::tokenizer::is_surely_nfc;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Normalize {
    unicode: Option<UnicodeForm>,
    /// Trim the ends, and shorten runs of spaces and of blank lines. Indentation and code stay.
    whitespace: bool,
    /// Plain quotes, dashes, spaces and ellipses, and `$` around mathematics. Code stays.
    typography: bool,
    /// Apply `typography` to punctuation beside Chinese characters too.
    beside_chinese: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum UnicodeForm {
    #[serde(alias = "NFC")]
    Nfc,
    #[serde(alias = "NFKC")]
    Nfkc,
    #[serde(alias = "NFD")]
    Nfd,
    #[serde(alias = "NFKD")]
    Nfkd,
}

impl Step for Normalize {
    const NAME: &str = "normalize";
    const ABOUT: &str = "Evens out Unicode forms, white space and typography";
    type Options = Self;

    fn new(keys: Self, _: &mut dyn Setup) -> Result<Self, BadOption> {
        Ok(with_defaults(&keys))
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        candidate.rewrite(Reach::Prose, &mut |text| normalized(self, text));
        Ok(())
    }
}

/// The first nine are punctuation, which Chinese text keeps.
const TYPOGRAPHY: [(&str, &str); 15] = [
    ("“", "\""),
    ("”", "\""),
    ("‘", "'"),
    ("’", "'"),
    ("„", "\""),
    ("–", "-"),
    ("−", "-"),
    ("—", "--"),
    ("…", "..."),
    ("\u{A0}", " "),
    ("\\(", "$"),
    ("\\)", "$"),
    ("\\[", "$$"),
    ("\\]", "$$"),
    // LaTeX's line break, as in `\\[2pt]`.
    ("\\\\", "\\\\"),
];
const PUNCTUATION: usize = 9;

fn finder<'p>(patterns: impl IntoIterator<Item = &'p str>) -> AhoCorasick {
    AhoCorasick::builder().match_kind(MatchKind::LeftmostFirst).build(patterns).expect("the patterns are few and short")
}

/// A bare `normalize` means NFC and white space.
fn with_defaults(keys: &Normalize) -> Normalize {
    let is_bare = keys.unicode.is_none() && !keys.whitespace && !keys.typography && !keys.beside_chinese;
    let typography = keys.typography || keys.beside_chinese;
    if is_bare {
        Normalize { unicode: Some(UnicodeForm::Nfc), whitespace: true, ..keys.clone() }
    } else {
        Normalize { typography, ..keys.clone() }
    }
}

fn normalized(keys: &Normalize, text: &str) -> Option<String> {
    let mut text = match keys.unicode {
        Some(UnicodeForm::Nfc) if !is_surely_nfc(text) => ComposingNormalizerBorrowed::new_nfc().normalize(text),
        Some(UnicodeForm::Nfkc) if !text.is_ascii() => ComposingNormalizerBorrowed::new_nfkc().normalize(text),
        Some(UnicodeForm::Nfd) => DecomposingNormalizerBorrowed::new_nfd().normalize(text),
        Some(UnicodeForm::Nfkd) => DecomposingNormalizerBorrowed::new_nfkd().normalize(text),
        _ => Cow::Borrowed(text),
    };
    if let Some(changed) = keys.typography.then(|| typography(&text, keys.beside_chinese)).flatten() {
        text = changed.into();
    }
    if let Some(changed) = keys.whitespace.then(|| whitespace(&text)).flatten() {
        text = changed.into();
    }
    if let Cow::Owned(changed) = text { Some(changed) } else { None }
}

/// Finds Markdown's code spans and fenced blocks, as far as it is asked to look.
struct Code<'t> {
    text: &'t [u8],
    last: Range<usize>,
}

impl Code<'_> {
    /// The end of the code that holds the byte `at`, if any does. Offsets must rise from call to call.
    fn end_around(&mut self, at: usize) -> Option<usize> {
        while self.last.end <= at {
            self.last = self.next(self.last.end).unwrap_or(usize::MAX..usize::MAX);
        }
        self.last.contains(&at).then_some(self.last.end)
    }

    fn next(&self, mut from: usize) -> Option<Range<usize>> {
        const LONGEST_SPAN: usize = 2048;
        let run = |at: usize| self.text[at..].iter().take_while(|byte| **byte == self.text[at]).count();
        loop {
            let start = from + memchr::memchr2(b'`', b'~', &self.text[from..])?;
            let (mark, length) = (self.text[start], run(start));
            from = start + length;
            let starts_line = self.text[..start].iter().rfind(|byte| **byte != b' ').is_none_or(|byte| *byte == b'\n');
            // A long row of tildes underlines a heading.
            if mark == b'~' && !(starts_line && (3..=4).contains(&length)) {
                continue;
            }
            let is_fence = length >= 3;
            let (mut at, limit) =
                (from, if is_fence { self.text.len() } else { self.text.len().min(from + LONGEST_SPAN) });
            while let Some(found) = self.text.get(at..limit).and_then(|rest| memchr::memchr(mark, rest)) {
                let closing = run(at + found);
                at += found + closing;
                if closing == length || (is_fence && closing > length) {
                    let inside = &self.text[from..at];
                    if !is_fence && memchr::memchr_iter(b'\n', inside).any(|newline| inside[newline + 1] == b'\n') {
                        break;
                    }
                    return Some(start..at);
                }
            }
            if is_fence && starts_line {
                return Some(start..self.text.len());
            }
        }
    }
}

fn is_chinese(character: char) -> bool {
    matches!(character, '\u{3000}'..='\u{303F}' | '\u{3400}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{FF00}'..='\u{FF65}' | '\u{20000}'..='\u{323AF}')
}

/// Looks past other such marks, as in `……”`.
fn is_beside_chinese(text: &str, mark: Range<usize>) -> bool {
    let is_other = |character: &char| !TYPOGRAPHY[..PUNCTUATION].iter().any(|(mark, _)| mark.starts_with(*character));
    text[..mark.start].chars().rev().take(16).find(is_other).is_some_and(is_chinese)
        || text[mark.end..].chars().take(16).find(is_other).is_some_and(is_chinese)
}

fn typography(text: &str, beside_chinese: bool) -> Option<String> {
    static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| finder(TYPOGRAPHY.map(|(mark, _)| mark)));
    let (mut editor, mut code) = (Editor::new(text), Code { text: text.as_bytes(), last: 0..0 });
    let spares_chinese = !beside_chinese && text.bytes().fold(false, |found, byte| found | (byte >= 0xE3));
    // A pair of quotes is kept or changed together. These are the closing ones to keep.
    let mut kept = [usize::MAX; 2];
    for found in MARKS.find_iter(text).filter(|found| code.end_around(found.start()).is_none()) {
        let index = found.pattern().as_usize();
        if spares_chinese && index < PUNCTUATION {
            let mut keep = kept.contains(&found.start()) || is_beside_chinese(text, found.range());
            if index == 0 || index == 2 {
                let near = &text.as_bytes()[found.end()..text.len().min(found.end() + 2048)];
                if let Some(closing) =
                    memchr::memmem::find(near, TYPOGRAPHY[index + 1].0.as_bytes()).map(|at| found.end() + at)
                {
                    keep |= is_beside_chinese(text, closing..closing + found.len());
                    kept[index / 2] = if keep { closing } else { usize::MAX };
                }
            }
            if keep {
                continue;
            }
        }
        editor.replace(found.range(), TYPOGRAPHY[index].1);
    }
    editor.finish()
}

fn whitespace(text: &str) -> Option<String> {
    static UNTIDY: LazyLock<AhoCorasick> =
        LazyLock::new(|| finder(["  ", " \n", " \t", "\t ", "\t\t", "\t\n", "\r\n", "\n\n\n"]));
    let body = text.trim();
    let (mut editor, mut code, mut from) = (Editor::new(body), Code { text: body.as_bytes(), last: 0..0 }, 0);
    let is_space = |byte: &&u8| b" \t\r\n".contains(byte);
    while let Some(found) = UNTIDY.find(Input::new(body).range(from..)) {
        if let Some(end) = code.end_around(found.start()) {
            from = end;
            continue;
        }
        let start = found.start() - body.as_bytes()[from..found.start()].iter().rev().take_while(is_space).count();
        from = found.end() + body.as_bytes()[found.end()..].iter().take_while(is_space).count();
        match body[start..from].rfind('\n') {
            // What follows the last line break is indentation.
            Some(last) => editor
                .replace(start..start + last + 1, if body[start..start + last].contains('\n') { "\n\n" } else { "\n" }),
            None => editor.replace(start..from, " "),
        }
    }
    editor.finish().or_else(|| (body.len() < text.len()).then(|| body.to_owned()))
}
