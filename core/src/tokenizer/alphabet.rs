//! How a byte-level vocabulary spells bytes: those that print as themselves, the rest from U+0100 on.

use std::sync::LazyLock;

fn prints(byte: &u8) -> bool {
    matches!(byte, b'!'..=b'~' | 0xA1..=0xAC | 0xAE..=0xFF)
}

static MOVED: LazyLock<Vec<u8>> = LazyLock::new(|| (0..=255).filter(|byte| !prints(byte)).collect());

pub fn byte_to_char(byte: u8) -> char {
    MOVED.binary_search(&byte).ok().and_then(|place| char::from_u32(0x100 + place as u32)).unwrap_or(byte.into())
}

pub fn char_to_byte(character: char) -> Option<u8> {
    u8::try_from(character)
        .map_or_else(|_| MOVED.get(character as usize - 0x100).copied(), |byte| Some(byte).filter(prints))
}
