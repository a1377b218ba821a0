//! A text with its full-width forms and JSON escapes undone, so that they hide nothing.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

static DISGUISED: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\\[nrt\\]|\\u[0-9a-fA-F]{4}|[０-９Ａ-Ｚａ-ｚ＠．＋－（）\u{A0}\u{2010}-\u{2013}]")
        .expect("the pattern is valid")
});

pub struct Folded<'t> {
    pub text: Cow<'t, str>,
    /// After each change: the offset here, and that in the original.
    landmarks: Vec<(usize, usize)>,
}

fn plain(disguised: &str) -> char {
    if let Some(escape) = disguised.strip_prefix('\\') {
        return u32::from_str_radix(&escape[1..], 16).ok().and_then(char::from_u32).unwrap_or('\n');
    }
    match disguised.chars().next() {
        Some(wide @ '！'..='～') => char::from((wide as u32 - '！' as u32) as u8 + b'!'),
        Some('\u{A0}') => ' ',
        _ => '-',
    }
}

impl<'t> Folded<'t> {
    pub fn new(original: &'t str) -> Self {
        let (mut text, mut landmarks, mut copied) = (String::new(), Vec::new(), 0);
        for found in DISGUISED.find_iter(original) {
            text.push_str(&original[copied..found.start()]);
            text.push(plain(found.as_str()));
            copied = found.end();
            landmarks.push((text.len(), copied));
        }
        Self { text: if copied == 0 { original.into() } else { (text + &original[copied..]).into() }, landmarks }
    }

    pub fn in_original(&self, range: Range<usize>) -> Range<usize> {
        let [start, end] = [range.start, range.end].map(|at| {
            let passed = &self.landmarks[..self.landmarks.partition_point(|(here, _)| *here <= at)];
            passed.last().map_or(at, |(here, there)| there + (at - here))
        });
        start..end
    }
}
