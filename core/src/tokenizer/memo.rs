//! Remembers the ids of short pieces of text, in one table that all threads share.
//!
//! A slot is written once and never changed, so readers take no lock. A full table is replaced: by a larger
//! copy or, at the limit, by an empty one, which lets it follow a corpus whose language changes.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};

/// The longest piece that is its own key. A longer one is known by a 120-bit hash.
pub const INLINE: usize = 15;
const ID_BITS: u32 = 20;
/// Ids must lie below this.
pub const ID_LIMIT: u32 = 1 << ID_BITS;
pub const MOST_IDS: usize = 6;
const FEWEST_SLOTS: usize = 1 << 17;
const MOST_SLOTS: usize = 1 << 20;
const PROBES: usize = 8;
/// No key has this as its second half, whose top byte holds a length and a flag.
const BEING_WRITTEN: u64 = u64::MAX;

#[derive(Clone, Copy, Default)]
pub struct Key {
    low: u64,
    high: u64,
    hash: u32,
}

/// For each length, the bits of 16 bytes that belong to the piece.
const MASKS: [u128; 16] = {
    let (mut masks, mut length) = ([0; 16], 0);
    while length < 16 {
        masks[length] = (1 << (8 * length)) - 1;
        length += 1;
    }
    masks
};

fn word<const BYTES: usize>(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..BYTES].copy_from_slice(&bytes[..BYTES]);
    u64::from_le_bytes(word)
}

impl Key {
    /// The key of `text[start..end]`. Equal pieces that differ in `flag` have different keys.
    #[inline(always)]
    pub fn new(text: &[u8], start: usize, end: usize, flag: bool) -> Self {
        let length = end - start;
        let (bytes, tag) = match text.get(start..).and_then(<[u8]>::first_chunk::<16>) {
            Some(window) if length <= INLINE => (u128::from_le_bytes(*window) & MASKS[length], length),
            _ => Self::spell(&text[start..end]),
        };
        Self::of(bytes as u64, (bytes >> 64) as u64 | (tag as u64 | u64::from(flag) << 5) << 56)
    }

    pub fn has_flag(&self) -> bool {
        self.high >> 61 & 1 != 0
    }

    pub fn is_ascii(&self) -> bool {
        (self.low | self.high) & 0x8080_8080_8080_8080 == 0
    }

    #[inline(never)]
    fn spell(piece: &[u8]) -> (u128, usize) {
        match piece.len() {
            // Two overlapping reads cover a piece without a loop.
            length @ 8..=INLINE => (
                u128::from(word::<8>(piece)) | u128::from(word::<8>(&piece[length - 8..])) << (8 * (length - 8)),
                length,
            ),
            length @ 4..8 => {
                ((word::<4>(piece) | word::<4>(&piece[length - 4..]) << (8 * (length - 4))).into(), length)
            }
            length @ ..4 => (piece.iter().rev().fold(0, |bytes, &byte| bytes << 8 | u128::from(byte)), length),
            _ => (xxhash_rust::xxh3::xxh3_128(piece) & MASKS[INLINE], INLINE + 1),
        }
    }

    #[inline(always)]
    fn of(low: u64, high: u64) -> Self {
        let product = u128::from(low ^ 0x9E37_79B9_7F4A_7C15) * u128::from(high ^ 0xD6E8_FEB8_6659_FD93);
        Self { low, high, hash: ((product >> 64) as u64 ^ product as u64).rotate_right(24) as u32 }
    }
}

#[derive(Default)]
#[repr(align(32))]
struct Slot {
    low: AtomicU64,
    /// Written last, so whoever sees it sees the rest.
    high: AtomicU64,
    /// Three ids each. The first also holds the count, in its top four bits.
    ids: [AtomicU64; 2],
}

pub struct Table {
    slots: Box<[Slot]>,
    filled: AtomicUsize,
}

impl Table {
    fn new(slots: usize) -> Self {
        Self { slots: (0..slots).map(|_| Slot::default()).collect(), filled: AtomicUsize::new(0) }
    }

    pub fn slots(&self) -> Slots<'_> {
        Slots(&self.slots)
    }
}

/// A table's slots by value, which a hot loop can keep in registers.
#[derive(Clone, Copy)]
pub struct Slots<'t>(&'t [Slot]);

impl Slots<'_> {
    #[inline(always)]
    fn place(self, key: &Key, probe: usize) -> usize {
        // XOR keeps the second try in the cache line that was prefetched.
        (key.hash as usize ^ probe) & (self.0.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(self, key: &Key) {
        prefetch_index::prefetch_index(self.0, self.place(key, 0));
    }

    /// Writes the piece's ids, and perhaps rubbish after them, and returns their count.
    #[inline(always)]
    pub fn get(self, key: &Key, out: &mut [u32; MOST_IDS]) -> Option<usize> {
        for probe in 0..PROBES {
            let slot = &self.0[self.place(key, probe)];
            let high = slot.high.load(Acquire);
            if (high == key.high) & (slot.low.load(Relaxed) == key.low) {
                let unpack = |ids: u64| [0, 1, 2].map(|place| (ids >> (place * ID_BITS)) as u32 % ID_LIMIT);
                let first = slot.ids[0].load(Relaxed);
                let count = (first >> 60) as usize;
                out[..3].copy_from_slice(&unpack(first));
                if count > 3 {
                    out[3..].copy_from_slice(&unpack(slot.ids[1].load(Relaxed)));
                }
                return Some(count);
            }
            if high == 0 {
                break;
            }
        }
        None
    }
}

impl Table {
    /// Returns whether the piece took a slot.
    pub fn insert(&self, key: &Key, ids: &[u32]) -> bool {
        if ids.len() > MOST_IDS {
            return false;
        }
        let mut packed = [(ids.len() as u64) << 60, 0];
        for (place, &id) in ids.iter().enumerate() {
            packed[place / 3] |= u64::from(id) << (place as u32 % 3 * ID_BITS);
        }
        self.store(key, packed)
    }

    fn store(&self, key: &Key, packed: [u64; 2]) -> bool {
        let claim = |slot: &&Slot| {
            slot.high.load(Relaxed) == 0 && slot.high.compare_exchange(0, BEING_WRITTEN, Relaxed, Relaxed).is_ok()
        };
        let Some(slot) = (0..PROBES).map(|probe| &self.slots[self.slots().place(key, probe)]).find(claim) else {
            return false;
        };
        slot.low.store(key.low, Relaxed);
        slot.ids.iter().zip(packed).for_each(|(ids, packed)| ids.store(packed, Relaxed));
        slot.high.store(key.high, Release);
        true
    }

    fn successor(&self) -> Self {
        if self.slots.len() >= MOST_SLOTS {
            return Self::new(MOST_SLOTS);
        }
        let mut larger = Self::new((self.slots.len() * 4).min(MOST_SLOTS));
        for slot in &self.slots {
            let high = slot.high.load(Acquire);
            if high != 0 && high != BEING_WRITTEN {
                let stored = larger
                    .store(&Key::of(slot.low.load(Relaxed), high), [0, 1].map(|half| slot.ids[half].load(Relaxed)));
                *larger.filled.get_mut() += usize::from(stored);
            }
        }
        larger
    }
}

pub struct Memo {
    current: Mutex<Arc<Table>>,
}

impl Memo {
    /// The first table is made while the tokenizer loads, so a larger file leaves time for a larger one.
    pub fn new(file_bytes: usize) -> Self {
        let slots = (file_bytes / 8).next_power_of_two().clamp(FEWEST_SLOTS, MOST_SLOTS / 2);
        Self { current: Mutex::new(Arc::new(Table::new(slots))) }
    }

    pub fn table(&self) -> Arc<Table> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Counts a thread's new entries, and moves it on to the newest table.
    pub fn settle(&self, table: &mut Arc<Table>, added: usize) {
        let limit = table.slots.len() / 8 * if table.slots.len() < MOST_SLOTS { 5 } else { 6 };
        let before = table.filled.fetch_add(added, Relaxed);
        // One thread crosses the limit. The others go on with the old table while it builds the new.
        if before < limit && before + added >= limit {
            let successor = Arc::new(table.successor());
            *self.current.lock().unwrap_or_else(PoisonError::into_inner) = successor;
        }
        if before + added >= limit {
            *table = self.table();
        }
    }
}
