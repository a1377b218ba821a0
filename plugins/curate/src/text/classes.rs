//! Classes of characters. The published filters are in Python, so its notions of a space and a letter hold here.

use icu_properties::props::{GeneralCategory, GeneralCategoryGroup, Script, SentenceTerminal};
use icu_properties::{CodePointMapData, CodePointSetData};

/// In characters.
pub fn length(text: &str) -> usize {
    text.chars().count()
}

pub fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{1C}'..='\u{1F}')
}

/// How many characters are white space.
pub fn spaces(text: &str) -> usize {
    let bytes = text.as_bytes();
    let in_block =
        |block: &[u8]| block.iter().map(|byte| u8::from(matches!(byte, 0x09..=0x0D | 0x1C..=0x20))).sum::<u8>();
    let ascii: usize = bytes.chunks(128).map(|block| usize::from(in_block(block))).sum();
    // Every other space starts with one of these bytes.
    let starts = memchr::memchr2_iter(0xC2, 0xE1, bytes).chain(memchr::memchr2_iter(0xE2, 0xE3, bytes));
    ascii + starts.filter(|start| text[*start..].starts_with(is_space)).count()
}

pub fn category(character: char) -> GeneralCategory {
    CodePointMapData::<GeneralCategory>::new().get(character)
}

pub fn is_letter(character: char) -> bool {
    character.is_ascii_alphabetic()
        || !character.is_ascii() && GeneralCategoryGroup::Letter.contains(category(character))
}

pub fn is_punctuation(character: char) -> bool {
    GeneralCategoryGroup::Punctuation.contains(category(character))
}

/// Unicode's sentence terminals, as of the version from which FineWeb drew them.
pub fn ends_sentence(character: char) -> bool {
    match character {
        '\u{17D6}' | '\u{17D9}' | '\u{17DA}' => true,
        '\u{1B4E}' | '\u{1B4F}' | '\u{1B7F}' | '\u{2024}' | '\u{2CF9}'..='\u{2CFB}' | '\u{2E60}' | '\u{2E61}' => false,
        '\u{FE12}' | '\u{FE15}' | '\u{FE16}' | '\u{113D4}' | '\u{113D5}' | '\u{16D6E}' | '\u{16D6F}' => false,
        '\0'..='\u{7F}' => matches!(character, '.' | '!' | '?'),
        '\u{4E00}'..='\u{9FFF}' => false,
        _ => CodePointSetData::new::<SentenceTerminal>().contains(character),
    }
}

/// What does not make a word, for Gopher's word count. The full-width `１` is among them in datatrove.
pub fn is_symbol(character: char) -> bool {
    match character {
        '\0'..='\u{9F}' => character.is_ascii_punctuation() || character.is_control(),
        '«' | '´' | '»' | '–' | '—' | '’' | '“' | '”' | '„' | '…' | '∶' | '━' | '►' => true,
        '、' | '〈'..='」' | '【' | '】' | '％' | '（' | '）' | '，' | '１' | '：' | '；' | '～' => true,
        _ => ends_sentence(character),
    }
}

/// Whether its script is written without spaces between words.
pub fn is_unspaced(character: char) -> bool {
    const UNSPACED: [Script; 7] =
        [Script::Han, Script::Hiragana, Script::Katakana, Script::Thai, Script::Lao, Script::Khmer, Script::Myanmar];
    !character.is_ascii() && UNSPACED.contains(&CodePointMapData::<Script>::new().get(character))
}
