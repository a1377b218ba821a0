//! Where a word can be cut without changing its ids.
//!
//! A Chinese pre-token is a whole clause, which never recurs. But if no token of the vocabulary spans the place
//! between two characters, no merge can cross it, and the parts can be encoded apart. Those are short, and recur:
//!
//! ```text
//! 今天天气真的很不错  ->  今天天气 | 真的很不错
//! ```
//!
//! The pairs that some token spans are kept in a hashed set. A false hit only loses a cut.

use jiter::Jiter;

use super::alphabet::char_to_byte;

const HASH_BITS: u32 = 22;

pub struct Cuts {
    pairs: Box<[u64; 1 << (HASH_BITS - 6)]>,
    /// By the bytes on either side: places that count as joined whatever the characters. That holds inside ASCII,
    /// whose words recur anyway, and where a token holds only part of a character.
    joined_bytes: Box<[bool; 1 << 16]>,
    pub byte_level: bool,
    /// With `ignore_merges`, a part that happens to be in the vocabulary must still be merged. Appending this
    /// character, which joins nothing, hides it from that look-up.
    pub guard: Option<char>,
}

fn is_inside_character(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

#[inline(always)]
fn place(left: char, right: char) -> usize {
    ((u64::from(left) << 21 | u64::from(right)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - HASH_BITS)) as usize
}

impl Cuts {
    /// Reads the vocabulary in a `tokenizer.json`. None if cutting cannot be proved exact for its model.
    pub fn new(json: &[u8]) -> Option<Self> {
        let byte_level = memchr::memmem::find(json, b"\"ByteLevel\"").is_some();
        let mut cuts = Self {
            pairs: vec![0; 1 << (HASH_BITS - 6)].try_into().ok()?,
            joined_bytes: (0..1 << 16).map(|bytes| bytes & 0x8080 == 0).collect::<Vec<_>>().try_into().ok()?,
            byte_level,
            guard: None,
        };
        let (mut alone, mut joins) = ([false; 256], [false; 256]);
        let (mut byte_tokens, mut byte_fallback, mut ignore_merges, mut has_merges) = (0, false, false, false);
        let mut bytes = Vec::new();
        each_key(&mut Jiter::new(json), |key, json| {
            if key != "model" {
                return json.next_skip().ok();
            }
            each_key(json, |key, json| {
                match key {
                    "vocab" => each_key(json, |token, json| {
                        bytes.clear();
                        match byte_level {
                            true => bytes.extend(token.chars().filter_map(char_to_byte)),
                            false if token.len() == 6 && token.starts_with("<0x") => byte_tokens += 1,
                            // A token built on a fallback byte would span characters that its spelling hides.
                            false if token.contains("<0x") => return None,
                            false => bytes.extend(token.as_bytes()),
                        }
                        match bytes[..] {
                            [byte] => alone[byte as usize] = true,
                            _ => bytes.iter().skip(1).for_each(|&byte| joins[byte as usize] = true),
                        }
                        cuts.add(&bytes);
                        json.next_skip().ok()
                    })?,
                    "merges" => has_merges = json.next_skip().is_ok(),
                    "byte_fallback" => byte_fallback = json.next_bool().ok()?,
                    "ignore_merges" => ignore_merges = json.next_bool().ok()?,
                    "dropout" | "continuing_subword_prefix" | "end_of_word_suffix" => match json.next_value().ok()? {
                        jiter::JsonValue::Null => {}
                        jiter::JsonValue::Str(affix) if affix.is_empty() => {}
                        _ => return None,
                    },
                    _ => json.next_skip().ok()?,
                }
                Some(())
            })
        })?;
        // An unknown character is skipped or fused with the next, so that its neighbours could merge.
        let knows_everything = match byte_level {
            true => (0..=0xBF).chain(0xC2..=0xF4).all(|byte| alone[byte]),
            false => byte_fallback && byte_tokens == 256,
        };
        if ignore_merges {
            cuts.guard = Some((0..0x80u8).find(|&byte| alone[byte as usize] && !joins[byte as usize])?.into());
        }
        (has_merges && knows_everything).then_some(cuts)
    }

    fn add(&mut self, token: &[u8]) {
        if token.is_ascii() {
            return;
        }
        let whole = |bytes: &[u8]| std::str::from_utf8(bytes).ok().and_then(|text| text.chars().next());
        let characters = token.chunk_by(|_, &next| is_inside_character(next));
        for (left, right) in characters.clone().zip(characters.skip(1)) {
            match whole(left).zip(whole(right)) {
                Some((left, right)) => self.pairs[place(left, right) / 64] |= 1 << (place(left, right) % 64),
                None => self.joined_bytes[usize::from(left[left.len() - 1]) << 8 | usize::from(right[0])] = true,
            }
        }
    }

    /// Appends the end of each part of `word`, counted from `offset`.
    #[inline]
    pub fn cut(&self, word: &str, offset: u32, ends: &mut Vec<u32>) {
        let mut count = ends.len();
        ends.resize(count + word.len(), 0);
        let mut characters = word.char_indices();
        let mut left = characters.next().map_or('\0', |(_, first)| first);
        for (at, right) in characters {
            let (pair, bytes) = (place(left, right), word.as_bytes());
            let joined = (self.pairs[pair / 64] >> (pair % 64) & 1 != 0)
                | self.joined_bytes[usize::from(bytes[at - 1]) << 8 | usize::from(bytes[at])];
            // No branch: whether there is a cut cannot be predicted.
            ends[count] = offset + at as u32;
            count += usize::from(!joined);
            left = right;
        }
        ends[count] = offset + word.len() as u32;
        ends.truncate(count + 1);
    }
}

/// Walks an object; `visit` must consume each value.
fn each_key<'j>(json: &mut Jiter<'j>, mut visit: impl FnMut(&str, &mut Jiter<'j>) -> Option<()>) -> Option<()> {
    let mut key = String::new();
    let mut next = json.next_object().ok()?;
    while let Some(name) = next {
        key.clear();
        key.push_str(name);
        visit(&key, json)?;
        next = json.next_key().ok()?;
    }
    Some(())
}
