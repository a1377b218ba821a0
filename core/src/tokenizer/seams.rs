//! Where a long text can be cut, so that several threads encode it and none holds all of its words.
//!
//! A seam lies after a letter and before a space or a mark. The text around it is encoded whole and in two halves, and it
//! holds only if both give the same ids.

/// A text of this many bytes is worth sharing.
pub const LONG: usize = 256 << 10;
const STRETCH: usize = 64 << 10;
const REACH: usize = 256;
const PLACES_TRIED: usize = 8;

pub struct Seam {
    pub at: usize,
    /// The tokens on either side. The long stretches must end and start with them too.
    pub before: u32,
    pub after: u32,
}

fn boundary_from(text: &str, at: usize) -> usize {
    (at..text.len()).find(|at| text.is_char_boundary(*at)).unwrap_or(text.len())
}

/// `may_follow` tells the characters that may come after a seam. `encode` gives the ids of a stretch from the middle.
pub fn find(
    text: &str,
    may_follow: impl Fn(char) -> bool,
    mut encode: impl FnMut(&str) -> Option<Vec<u32>>,
) -> Vec<Seam> {
    let mut try_at = |at: usize| {
        let (start, end) = (boundary_from(text, at - REACH), boundary_from(text, at + REACH));
        let (left, right) = (encode(&text[start..at])?, encode(&text[at..end])?);
        let seam = Seam { at, before: *left.last()?, after: *right.first()? };
        (encode(&text[start..end])? == [left, right].concat()).then_some(seam)
    };
    let first_in = |stretch: usize| {
        let start = boundary_from(text, stretch * STRETCH);
        let characters = text[start..boundary_from(text, start + STRETCH / 2)].char_indices();
        let pairs = characters.clone().zip(characters.skip(1));
        let places = pairs.filter(|((_, left), (_, right))| left.is_alphabetic() && may_follow(*right));
        places.take(PLACES_TRIED).find_map(|(_, (at, _))| try_at(start + at))
    };
    (1..text.len() / STRETCH).filter_map(first_in).collect()
}
