use foldhash::HashSet;

use super::classes::length;

/// As `split('\n')` gives them, only faster.
pub fn at_line_feeds(text: &str) -> Vec<&str> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
    ends.map(|end| &text[std::mem::replace(&mut start, end + 1)..end]).collect()
}

/// As Python's `splitlines` gives them.
pub fn lines(text: &str) -> Vec<&str> {
    let bytes = text.as_bytes();
    // `|` rather than `any`, which would stop the loop from being vectorised.
    let has_rare_byte = bytes.iter().fold(false, |found, byte| found | matches!(byte, 0x0B..=0x0D | 0x1C..=0x1E));
    if !has_rare_byte
        && !["\u{85}", "\u{2028}", "\u{2029}"].iter().any(|rare| memchr::memmem::find(bytes, rare.as_bytes()).is_some())
    {
        let mut lines = at_line_feeds(text);
        lines.pop_if(|last| last.is_empty());
        return lines;
    }
    let (mut lines, mut start) = (Vec::new(), 0);
    let is_break =
        |character| matches!(character, '\n'..='\r' | '\u{1C}'..='\u{1E}' | '\u{85}' | '\u{2028}' | '\u{2029}');
    for (at, ending) in text.match_indices(is_break) {
        if ending != "\n" || !text[..at].ends_with('\r') {
            lines.push(&text[start..at]);
        }
        start = at + ending.len();
    }
    lines.extend(Some(&text[start..]).filter(|rest| !rest.is_empty()));
    lines
}

/// The pieces between runs of at least that many line feeds. One at either end may be empty.
pub fn between_breaks(text: &str, least: usize) -> Vec<&str> {
    let (mut pieces, mut start, mut searched) = (Vec::new(), 0, 0);
    while let Some(found) = memchr::memchr(b'\n', &text.as_bytes()[searched..]) {
        let first = searched + found;
        searched = text.len() - text[first..].trim_start_matches('\n').len();
        if searched - first >= least {
            pieces.push(&text[start..first]);
            start = searched;
        }
    }
    pieces.push(&text[start..]);
    pieces
}

/// The pieces that equal an earlier one.
pub struct Repeats {
    pub count: usize,
    pub characters: usize,
}

impl Repeats {
    pub fn among(pieces: &[&str]) -> Self {
        let mut seen = HashSet::with_capacity_and_hasher(pieces.len(), Default::default());
        let mut repeats = Self { count: 0, characters: 0 };
        for piece in pieces {
            if pieces.len() > 1 && !seen.insert(*piece) {
                repeats.count += 1;
                repeats.characters += length(piece);
            }
        }
        repeats
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_and_pieces_end_where_pythons_do() {
        assert_eq!(lines("a\r\n\nb\u{2028}c\rd\n"), ["a", "", "b", "c", "d"]);
        assert_eq!(between_breaks("\na\n\n\nb\nc\n", 1), ["", "a", "b", "c", ""]);
        assert_eq!(between_breaks("\na\n\n\nb\nc\n", 2), ["\na", "b\nc\n"]);
    }
}
