//! Tells quickly that English, Chinese, Japanese or Russian text is in NFC already, as nearly all of it is.

use std::sync::LazyLock;

use icu_normalizer::ComposingNormalizerBorrowed;
use icu_normalizer::properties::CanonicalCombiningClassMapBorrowed;

/// Lead bytes of the blocks that mix common punctuation and kana with a few characters that NFC changes.
const MIXED: [u8; 3] = [0xE2, 0xE3, 0xEF];

/// For each character of those blocks, whether NFC leaves it alone wherever it stands.
static STABLE: LazyLock<Vec<bool>> = LazyLock::new(|| {
    let (nfc, classes) = (ComposingNormalizerBorrowed::new_nfc(), CanonicalCombiningClassMapBorrowed::new());
    let is_stable = |character: char| {
        MIXED.contains(&(0xE0 | (character as u32 >> 12) as u8))
            && classes.get_u8(character) == 0
            && nfc.is_normalized(character.encode_utf8(&mut [0; 4]))
    };
    (0..=0xFFFF).map(|code| char::from_u32(code).is_some_and(is_stable)).collect()
});

/// False only means that the normalizer has to look.
pub fn is_surely_nfc(text: &str) -> bool {
    let bytes = text.as_bytes();
    // Stable throughout: everything below U+0300, basic Cyrillic, and U+4000 to U+9FFF.
    let is_suspect = |byte: u8| (byte >= 0xCC) & (byte & 0xFE != 0xD0) & (byte.wrapping_sub(0xE2) > 7) & (byte != 0xEF);
    text.is_ascii()
        || (!bytes.iter().fold(false, |found, &byte| found | is_suspect(byte))
            && memchr::memchr3_iter(MIXED[0], MIXED[1], MIXED[2], bytes)
                .all(|at| text[at..].chars().next().is_some_and(|character| STABLE[character as usize])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_accepted_character_is_changed_reordered_or_composed() {
        let (nfc, nfd) =
            (ComposingNormalizerBorrowed::new_nfc(), icu_normalizer::DecomposingNormalizerBorrowed::new_nfd());
        let accepts = |character: char| is_surely_nfc(&character.to_string());
        assert!("a中，。“жのé".chars().all(accepts));
        for character in '\0'..=char::MAX {
            let text = character.to_string();
            if accepts(character) {
                assert!(nfc.is_normalized(&text), "{character:?}");
                assert_eq!(CanonicalCombiningClassMapBorrowed::new().get_u8(character), 0, "{character:?}");
            }
            // What composes with the character before it shows up after the first place of a decomposition.
            assert!(!nfd.normalize(&text).chars().skip(1).any(accepts) || !nfc.is_normalized(&text), "{character:?}");
        }
    }
}
