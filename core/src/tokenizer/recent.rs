//! One thread's table of the short words that it has met last.
//!
//! It is small enough to stay in the core's cache, where the shared memo is not, and nine in ten words of English or of code
//! are found in it. A word has one place, which the latest takes, so a look-up has no branch to mispredict.

use tokenizers::pipeline::Span;

const SLOT_BITS: u32 = 14;
const LONGEST: usize = 15;

/// Up to three ids, and then their count.
pub type Ids = [u32; 4];

#[derive(Clone, Copy, Default)]
#[repr(align(32))]
struct Slot {
    key: u128,
    ids: Ids,
}

/// For each length, the bits of 16 bytes that belong to the word. A longer word has none, and so a key that is in no slot.
static MASKS: [u128; LONGEST + 2] = {
    let (mut masks, mut length) = ([0; LONGEST + 2], 0);
    while length <= LONGEST {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

#[cold]
fn last_bytes(text: &[u8], start: usize) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..text.len() - start].copy_from_slice(&text[start..]);
    bytes
}

/// A word's bytes, and its length in the top one.
#[inline(always)]
fn key(text: &[u8], word: &Span) -> u128 {
    let (start, length) = (word.start as usize, ((word.end - word.start) as usize).min(LONGEST + 1));
    let bytes = match text.get(start..start + 16) {
        Some(bytes) => u128::from_le_bytes(bytes.try_into().unwrap_or_default()),
        None => u128::from_le_bytes(last_bytes(text, start)),
    };
    bytes & MASKS[length] | (length as u128) << 120
}

#[inline(always)]
fn place(key: u128) -> usize {
    ((key as u64 ^ ((key >> 64) as u64).rotate_right(29)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - SLOT_BITS))
        as usize
}

pub struct Recent(Box<[Slot; 1 << SLOT_BITS]>);

impl Recent {
    pub fn new() -> Self {
        let slots = vec![Slot::default(); 1 << SLOT_BITS].into_boxed_slice();
        Self(slots.try_into().unwrap_or_else(|_| unreachable!("it has that length")))
    }

    /// Writes each word's ids, or rubbish, into `found`, and the numbers of the words that it lacks at the start of `missed`.
    /// Returns how many those are.
    #[inline(never)]
    pub fn look_up(&self, text: &[u8], words: &[Span], found: &mut [Ids; 256], missed: &mut [u8; 256]) -> usize {
        let mut count = 0;
        for (number, (word, found)) in words.iter().zip(found).enumerate() {
            let key = key(text, word);
            let slot = &self.0[place(key)];
            *found = slot.ids;
            missed[count % 256] = number as u8;
            count += usize::from(slot.key != key);
        }
        count
    }

    #[inline(always)]
    pub fn remember(&mut self, text: &[u8], word: &Span, ids: Ids) {
        if ids[3] <= 3 && (word.end - word.start) as usize <= LONGEST {
            let key = key(text, word);
            self.0[place(key)] = Slot { key, ids };
        }
    }
}
