//! Cuts text into the units that dedup and decontamination count: words, and the characters of scripts without spaces.
//! Letter case, punctuation and spacing do not count.

use std::ops::Range;

use crate::processor::random;

const ODD: u64 = 0x9E37_79B9_7F4A_7C15;

/// A hash of a unit's letters, with its [`UnitKind`] in the two lowest bits.
pub type Unit = u32;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnitKind {
    Word,
    Number,
    /// Of Chinese, Japanese, Thai and the like.
    Character,
    /// An operator, an emoji or a question mark.
    Sign,
}

pub fn kind(unit: Unit) -> UnitKind {
    [UnitKind::Word, UnitKind::Number, UnitKind::Character, UnitKind::Sign][unit as usize & 3]
}

fn unit(hash: u64, kind: UnitKind) -> Unit {
    (random(hash, 0) as u32) << 2 | kind as u32
}

pub fn question_mark() -> Unit {
    unit('?'.into(), UnitKind::Sign)
}

fn stands_alone(character: char) -> bool {
    matches!(
        character,
        '\u{E00}'..='\u{EFF}' | '\u{1000}'..='\u{109F}' | '\u{1780}'..='\u{17FF}' | '\u{3040}'..='\u{30FF}'
            | '\u{3400}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{323AF}'
    )
}

fn is_sign(character: char) -> bool {
    let is_punctuation = matches!(character, '\u{80}'..='\u{BF}' | '\u{2000}'..='\u{206F}' | '\u{3000}'..='\u{303F}' | '\u{FE00}'..='\u{FF65}');
    matches!(character, '+' | '-' | '*' | '/' | '=' | '<' | '>' | '^' | '?') || !character.is_ascii() && !is_punctuation
}

/// Visits each unit with the bytes that it covers.
pub fn each_unit(text: &str, mut visit: impl FnMut(Unit, Range<usize>)) {
    let (mut word_start, mut hash, mut is_number) = (None, 0u64, true);
    for (at, written) in text.char_indices().chain([(text.len(), ' ')]) {
        // Chinese text may have Latin letters and digits in their full-width forms.
        let character = match written {
            '\u{FF01}'..='\u{FF5E}' => char::from((written as u32 - 0xFEE0) as u8),
            _ => written,
        };
        let is_alone = !character.is_ascii() && stands_alone(character);
        if !is_alone && character.is_alphanumeric() {
            let lower = if character.is_ascii() {
                character.to_ascii_lowercase()
            } else {
                character.to_lowercase().next().unwrap_or(character)
            };
            word_start.get_or_insert(at);
            hash = (hash.rotate_left(5) ^ u64::from(lower)).wrapping_mul(ODD);
            is_number &= character.is_ascii_digit();
            continue;
        }
        if let Some(start) = word_start.take() {
            visit(unit(hash, if is_number { UnitKind::Number } else { UnitKind::Word }), start..at);
            (hash, is_number) = (0, true);
        }
        if is_alone || is_sign(character) {
            visit(
                unit(character.into(), if is_alone { UnitKind::Character } else { UnitKind::Sign }),
                at..at + written.len_utf8(),
            );
        }
    }
}

pub fn hash_units(units: &[Unit]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytemuck::cast_slice(units))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(text: &str) -> Vec<(Unit, &str)> {
        let mut found = Vec::new();
        each_unit(text, |unit, bytes| found.push((unit, &text[bytes])));
        found
    }

    #[test]
    fn words_and_characters_are_units_whatever_their_case_or_width() {
        let (wide, plain) = (cut("ＧＰＵ有１２个，Été？"), cut("gpu 有 12 个 été?"));
        assert_eq!(wide.iter().map(|(_, text)| *text).collect::<Vec<_>>(), ["ＧＰＵ", "有", "１２", "个", "Été", "？"]);
        assert!(wide.iter().zip(&plain).all(|(a, b)| a.0 == b.0));
        assert_eq!((kind(wide[2].0), wide[5].0), (UnitKind::Number, question_mark()));
    }
}
