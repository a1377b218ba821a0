//! A quicker way through the normalizers of SentencePiece and BERT, which look each character up in large tables.
//!
//! Most characters become the same text wherever they stand, so the library is asked once for each. A character that can
//! join its neighbours, such as a combining mark, goes to the library with them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use icu_properties::CodePointMapData;
use icu_properties::props::{CanonicalCombiningClass, GeneralCategory, GraphemeClusterBreak};
use tokenizers::Result;
use tokenizers::pipeline::{Normalize, Normalizer};

/// An entry holds up to seven bytes, and their count in its top byte. These two are no counts.
const NOT_ASKED: u64 = u64::MAX;
const DEPENDS: u64 = u64::MAX - 1;

/// For each character of the basic plane.
pub struct CharacterTable(Box<[AtomicU64]>);

fn stands_by_itself(character: char) -> bool {
    use GraphemeClusterBreak as Break;
    let is_whole = [Break::Other, Break::LV, Break::LVT].contains(&CodePointMapData::<Break>::new().get(character));
    let is_known = CodePointMapData::<GeneralCategory>::new().get(character) != GeneralCategory::Unassigned;
    let keeps_order =
        CodePointMapData::<CanonicalCombiningClass>::new().get(character) == CanonicalCombiningClass::NotReordered;
    is_whole && is_known && keeps_order || matches!(character, '\n' | '\t')
}

impl CharacterTable {
    pub fn new(normalizer: &Normalizer) -> Option<Self> {
        let goes_by_characters = matches!(normalizer, Normalizer::Precompiled(_) | Normalizer::Bert(_));
        goes_by_characters.then(|| Self((0..=0xFFFF).map(|_| AtomicU64::new(NOT_ASKED)).collect()))
    }

    #[inline]
    fn entry(&self, normalizer: &Normalizer, character: char) -> u64 {
        match self.0.get(character as usize).map_or(DEPENDS, |entry| entry.load(Relaxed)) {
            NOT_ASKED => self.ask(normalizer, character),
            entry => entry,
        }
    }

    #[cold]
    fn ask(&self, normalizer: &Normalizer, character: char) -> u64 {
        let entry = match normalizer.normalize(character.encode_utf8(&mut [0; 4])) {
            // A character that is removed lets its neighbours meet.
            Ok(text) if (1..8).contains(&text.len()) && stands_by_itself(character) => {
                let mut bytes = [text.len() as u8; 8];
                bytes[..text.len()].copy_from_slice(text.as_bytes());
                u64::from_le_bytes(bytes)
            }
            _ => DEPENDS,
        };
        self.0[character as usize].store(entry, Relaxed);
        entry
    }

    pub fn normalize(&self, normalizer: &Normalizer, text: &str) -> Result<String> {
        let mut out = Vec::with_capacity(text.len() + text.len() / 8 + 8);
        // Where the last character starts in `text`, and what it has become in `out`.
        let (mut last, mut last_out) = (0, 0);
        let mut characters = text.char_indices();
        while let Some((at, character)) = characters.next() {
            let entry = self.entry(normalizer, character);
            if entry != DEPENDS {
                (last, last_out) = (at, out.len());
                out.extend_from_slice(&entry.to_le_bytes());
                out.truncate(last_out + (entry >> 56) as usize);
                continue;
            }
            // The stretch starts with the character before, and ends between two that stand by themselves.
            let (mut end, mut was_plain) = (text.len(), false);
            for (at, character) in characters.clone() {
                let is_plain = self.entry(normalizer, character) != DEPENDS;
                if is_plain && was_plain {
                    end = at;
                    break;
                }
                was_plain = is_plain;
                characters.next();
            }
            out.truncate(last_out);
            out.extend_from_slice(normalizer.normalize(&text[last..end])?.as_bytes());
        }
        Ok(simdutf8::basic::from_utf8(&out)?.to_owned())
    }
}
