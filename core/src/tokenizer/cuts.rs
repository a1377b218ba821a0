//! Where a word can be cut without changing its ids.
//!
//! A Chinese pre-token is a whole clause, which never recurs. But if no token of the vocabulary spans the place
//! between two characters, no merge can cross it, and the parts can be encoded apart. Those are short, and recur:
//!
//! ```text
//! 今天天气真的很不错  ->  今天天气 | 真的很不错
//! ```
//!
//! A token of three or more characters spans a pair only where its third character stands there too, so the set
//! of spanned pairs keeps that neighbour. The set is hashed; a false hit only loses a cut.

use jiter::Jiter;

use super::alphabet::char_to_byte;

/// 256 KiB, which stays in a core's cache.
const WORD_BITS: u32 = 15;

pub struct Cuts {
    pairs: Box<[u64; 1 << WORD_BITS]>,
    /// By the bytes on either side: places that count as joined whatever the characters. That holds inside ASCII,
    /// whose words recur anyway, and where a token holds only part of a character. A bit stands for each next byte.
    joined_bytes: Box<[u64; 1 << 16]>,
    /// Which bytes have a token, if some have none. A word that holds one of those stays whole.
    known_bytes: Option<[bool; 256]>,
    pub byte_level: bool,
}

/// A script has few lead bytes, so in this order its entries lie together.
fn byte_pair(last: u8, lead: u8) -> usize {
    usize::from(lead) << 8 | usize::from(last)
}

fn is_inside_character(byte: u8) -> bool {
    byte & 0xC0 == 0x80
}

/// A pair's place in the set: one word, and the bits in it that say in what company a token spans the pair.
struct Pair(u64);

impl Pair {
    #[inline(always)]
    fn new(left: char, right: char) -> Self {
        Self((u64::from(left) << 21 | u64::from(right)).wrapping_mul(0x9E37_79B9_7F4A_7C15))
    }

    fn word(&self) -> usize {
        (self.0 >> (64 - WORD_BITS)) as usize
    }

    fn bit(&self, shift: u32, neighbour: char) -> u64 {
        1 << (((self.0 >> shift) + u64::from(neighbour)) % 64)
    }

    fn in_any_company(&self) -> u64 {
        self.bit(43, '\0')
    }

    fn alone(&self) -> u64 {
        self.bit(37, '\0')
    }

    fn after(&self, before: char) -> u64 {
        self.bit(31, before)
    }

    fn before(&self, after: char) -> u64 {
        self.bit(25, after)
    }
}

impl Cuts {
    /// Reads the vocabulary in a `tokenizer.json`. None if cutting cannot be proved exact for its model.
    pub fn new(json: &[u8]) -> Option<Self> {
        let byte_level = memchr::memmem::find(json, b"\"ByteLevel\"").is_some();
        let mut cuts = Self {
            pairs: vec![0; 1 << WORD_BITS].try_into().ok()?,
            joined_bytes: (0..1 << 16)
                .map(|bytes| if bytes & 0x8080 == 0 { u64::MAX } else { 0 })
                .collect::<Vec<_>>()
                .try_into()
                .ok()?,
            known_bytes: None,
            byte_level,
        };
        let mut alone = [false; 256];
        let (mut byte_tokens, mut byte_fallback, mut has_merges) = (0, false, false);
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
                        if let [byte] = bytes[..] {
                            alone[byte as usize] = true;
                        }
                        cuts.add(&bytes);
                        json.next_skip().ok()
                    })?,
                    "merges" => has_merges = json.next_skip().is_ok(),
                    "byte_fallback" => byte_fallback = json.next_bool().ok()?,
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
        let spots_unknown = byte_level || (byte_fallback && byte_tokens == 256);
        cuts.known_bytes = (byte_level && !(0..=0xBF).chain(0xC2..=0xF4).all(|byte| alone[byte])).then_some(alone);
        (has_merges && spots_unknown).then_some(cuts)
    }

    fn add(&mut self, token: &[u8]) {
        if token.is_ascii() {
            return;
        }
        let whole = |bytes: &&[u8]| std::str::from_utf8(bytes).ok().and_then(|text| text.chars().next());
        let parts: Vec<&[u8]> = token.chunk_by(|_, &next| is_inside_character(next)).collect();
        let characters: Vec<Option<char>> = parts.iter().map(whole).collect();
        let character = |index: usize| characters.get(index).copied().flatten();
        for right in 1..parts.len() {
            let Some(pair) = character(right - 1).zip(character(right)).map(|(left, right)| Pair::new(left, right))
            else {
                let last = parts[right - 1][parts[right - 1].len() - 1];
                self.joined_bytes[byte_pair(last, parts[right][0])] |=
                    parts[right].get(1).map_or(u64::MAX, |next| 1 << (next % 64));
                continue;
            };
            self.pairs[pair.word()] |= pair.in_any_company()
                | match (character(right.wrapping_sub(2)), character(right + 1)) {
                    (Some(before), _) => pair.after(before),
                    (_, Some(after)) => pair.before(after),
                    _ => pair.alone(),
                };
        }
    }

    /// Writes the end of each part of `word` at the start of `ends`, and returns how many there are.
    #[inline]
    pub fn cut(&self, word: &str, ends: &mut Vec<u32>) -> usize {
        if ends.len() < word.len() {
            ends.resize(word.len(), 0);
        }
        if self.known_bytes.as_ref().is_some_and(|known| word.bytes().any(|byte| !known[usize::from(byte)])) {
            ends[0] = word.len() as u32;
            return 1;
        }
        let (bytes, mut characters, mut count) = (word.as_bytes(), word.chars(), 0);
        let (mut before, mut left) = ('\0', characters.next().unwrap_or_default());
        let mut at = word.len() - characters.as_str().len();
        let mut right = characters.next().unwrap_or_default();
        while at < bytes.len() {
            let next_at = word.len() - characters.as_str().len();
            let (pair, after) = (Pair::new(left, right), characters.next().unwrap_or_default());
            let bits = self.pairs[pair.word()];
            let spanned = (bits & pair.in_any_company() != 0)
                & (bits & (pair.alone() | pair.after(before) | pair.before(after)) != 0);
            let by_bytes = self.joined_bytes[byte_pair(bytes[at - 1], bytes[at])];
            let joined = spanned | (by_bytes >> (bytes[(at + 1).min(bytes.len() - 1)] % 64) & 1 != 0);
            // No branch: whether there is a cut cannot be predicted.
            ends[count] = at as u32;
            count += usize::from(!joined);
            (before, left, right, at) = (left, right, after, next_at);
        }
        ends[count] = word.len() as u32;
        count + 1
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
