//! Words as spaCy's rules for English give them, since FineWeb's thresholds were tuned on those.
//!
//! Marks are peeled off both ends of what stands between spaces. The rest is cut at some inner marks, unless it is an
//! address or an exception.

use std::sync::LazyLock;

use icu_properties::props::GeneralCategory;
use regex::Regex;

use super::classes::{category, is_letter, is_space};
use super::english_exceptions::{EXCEPTIONS, Exceptions};

const UNITS: [&str; 38] = [
    "km", "m", "dm", "cm", "mm", "µm", "nm", "km²", "m²", "m³", "cm²", "cm³", "ha", "yd", "in", "ft", "kg", "g", "mg",
    "µg", "t", "lb", "oz", "m/s", "km/h", "kmh", "mph", "hPa", "Pa", "mbar", "mb", "MB", "kb", "KB", "gb", "GB", "tb",
    "TB",
];

pub fn words(text: &str) -> Vec<&str> {
    let (bytes, exceptions) = (text.as_bytes(), &*EXCEPTIONS);
    let (mut words, mut start) = (Vec::with_capacity(text.len() / 4), 0);
    while start < text.len() {
        let letters = start + leading_letters(&bytes[start..]);
        // Four words in five are nothing but letters.
        if matches!(bytes.get(letters), Some(b' ' | b'\n')) {
            push(&text[start..letters], exceptions, &mut words);
            start = letters + 1;
            continue;
        }
        // Most of the rest end in one of these.
        if let [b',' | b'.', b' ' | b'\n', ..] = bytes[letters..]
            && letters > start + 1
            && bytes[letters - 1].is_ascii_lowercase()
            && exceptions.cut(&text[start..=letters]).is_none()
        {
            push(&text[start..letters], exceptions, &mut words);
            words.push(&text[letters..=letters]);
            start = letters + 2;
            continue;
        }
        let space = text[letters..].char_indices().find(|(_, character)| is_space(*character));
        let (end, gap) = space.map_or((text.len(), 0), |(at, space)| (letters + at, space.len_utf8()));
        peel(&text[start..end], exceptions, &mut words);
        start = end + gap;
    }
    words
}

/// Up to 16 ASCII letters, found without a loop whose end the processor would have to guess.
fn leading_letters(bytes: &[u8]) -> usize {
    const EACH: u128 = u128::MAX / 0xFF;
    let Some(block) = bytes.first_chunk().copied().map(u128::from_le_bytes) else { return 0 };
    let lower = (block | (EACH * 0x20)) & (EACH * 0x7F);
    // Each sum carries into a byte's top bit from that letter on.
    let (from_a, past_z) = (lower + EACH * (0x80 - b'a' as u128), lower + EACH * (0x7F - b'z' as u128));
    let others = (block | !from_a | past_z) & (EACH * 0x80);
    others.trailing_zeros() as usize / 8
}

#[inline]
fn push<'t>(word: &'t str, exceptions: &Exceptions, words: &mut Vec<&'t str>) {
    match exceptions.cut(word) {
        Some(cut) if cut < word.len() => words.extend([&word[..cut], &word[cut..]]),
        _ if word.is_empty() => {}
        _ => words.push(word),
    }
}

fn peel<'t>(mut rest: &'t str, exceptions: &Exceptions, words: &mut Vec<&'t str>) {
    let is_exception = |word| exceptions.cut(word).is_some();
    // Last to first.
    let mut suffixes = Vec::new();
    while !rest.is_empty() && !is_exception(rest) {
        let mut before = prefix_length(rest);
        let after = if before > 0 && is_exception(&rest[before..]) { 0 } else { suffix_length(&rest[before..]) };
        if after > 0 && is_exception(&rest[..rest.len() - after]) {
            before = 0;
        }
        if before + after == 0 {
            break;
        }
        words.extend((before > 0).then(|| &rest[..before]));
        suffixes.extend((after > 0).then(|| &rest[rest.len() - after..]));
        rest = &rest[before..rest.len() - after];
    }
    if is_exception(rest) || rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
        push(rest, exceptions, words);
    } else {
        cut_inside(rest, words);
    }
    words.extend(suffixes.into_iter().rev());
}

fn is_quote(character: char) -> bool {
    matches!(character, '\'' | '"' | '`' | ',' | '´' | '«' | '»' | '‘' | '’' | '‚' | '“' | '”' | '„')
        || matches!(character, '〈'..='】' | '〔' | '〕' | '（' | '）' | '\u{2329}' | '\u{232A}' | '⟦' | '⟧')
}

fn is_mark(character: char) -> bool {
    is_quote(character)
        || matches!(
            character,
            ':' | ';' | '!' | '?' | '(' | ')' | '[' | ']' | '{' | '}' | '<' | '>' | '_' | '#' | '*' | '&'
        )
        || !character.is_ascii() && "…¿¡·。？！，、；：～؟،۔؛٪।".contains(character)
}

fn is_icon(character: char) -> bool {
    !character.is_ascii() && category(character) == GeneralCategory::OtherSymbol
}

fn is_currency(character: char) -> bool {
    matches!(character, '$' | '£' | '¥' | '฿' | '﷼' | '₠'..='₿')
}

/// A letter of a script without cases counts as both.
fn is_lower(character: char) -> bool {
    is_letter(character) && !character.is_uppercase()
}

fn is_upper(character: char) -> bool {
    is_letter(character) && !character.is_lowercase()
}

fn leading_dots(text: &str) -> usize {
    text.len() - text.trim_start_matches('.').len()
}

/// In bytes; 0 if there is none.
fn prefix_length(word: &str) -> usize {
    let Some(first) = word.chars().next() else { return 0 };
    match first {
        'U' if word.starts_with("US$") => 3,
        'A' | 'C' if word[1..].starts_with('$') => 2,
        _ if first.is_ascii_alphanumeric() => 0,
        '.' if word.starts_with("..") => leading_dots(word),
        '+' => usize::from(!word[1..].starts_with(|next: char| next.is_ascii_digit())),
        '§' | '%' | '=' | '—' | '–' => first.len_utf8(),
        _ if is_mark(first) || is_currency(first) || is_icon(first) => first.len_utf8(),
        _ => 0,
    }
}

fn suffix_length(word: &str) -> usize {
    let mut backwards = word.chars().rev();
    let (Some(last), second_last) = (backwards.next(), backwards.next().unwrap_or(' ')) else { return 0 };
    match last {
        '.' if second_last == '.' => word.len() - word.trim_end_matches('.').len(),
        '.' => {
            let third_last = backwards.next().unwrap_or(' ');
            let ends_word = second_last.is_ascii_digit() || is_lower(second_last) || is_mark(second_last);
            let ends_capitals = is_upper(second_last) && (is_upper(third_last) || third_last == '°');
            usize::from(ends_word || ends_capitals || "%²-+|".contains(second_last))
        }
        '…' if second_last == '…' => "……".len(),
        's' | 'S' if matches!(second_last, '\'' | '’') => 1 + second_last.len_utf8(),
        _ if matches!(last, '—' | '–') || is_mark(last) || is_icon(last) => last.len_utf8(),
        _ => unit_length(word),
    }
}

/// Of a unit that follows a number.
fn unit_length(word: &str) -> usize {
    const LONGEST_UNIT: usize = 4;
    let Some(length) = word.bytes().rev().take(LONGEST_UNIT + 1).position(|byte| byte.is_ascii_digit()) else {
        return 0;
    };
    let unit = &word[word.len() - length..];
    let is_sign = unit.chars().count() == 1 && unit.starts_with(|sign| "+%KMGT".contains(sign) || is_currency(sign));
    if is_sign || UNITS.contains(&unit) { length } else { 0 }
}

/// Of the mark at the start of `rest`, if it parts two words.
fn infix_length(before: char, rest: &str) -> usize {
    let Some(mark) = rest.chars().next() else { return 0 };
    let after = |length: usize| rest[length..].chars().next().unwrap_or(' ');
    let ends_word = || is_letter(before) || before.is_ascii_digit();
    let parts_words = match mark {
        '.' if rest.starts_with("..") => return leading_dots(rest),
        '.' => (is_lower(before) || is_quote(before)) && (is_upper(after(1)) || is_quote(after(1))),
        '+' | '-' | '*' | '^' if before.is_ascii_digit() && (after(1).is_ascii_digit() || after(1) == '-') => true,
        '-' | '–' | '—' | '~' if ends_word() => {
            let dash = ["-", "--", "---", "–", "—", "——", "~"]
                .into_iter()
                .find(|dash| rest.starts_with(dash) && is_letter(after(dash.len())));
            return dash.map_or(0, str::len);
        }
        ',' => is_letter(before) && is_letter(after(1)),
        ':' | '<' | '>' | '=' | '/' => ends_word() && is_letter(after(1)),
        _ => mark == '…' || is_icon(mark),
    };
    if parts_words { mark.len_utf8() } else { 0 }
}

fn is_address(word: &str) -> bool {
    const LABEL: &str = r"[A-Za-z0-9¡-\x{FFFF}](?:[A-Za-z0-9¡-\x{FFFF}_-]*[A-Za-z0-9¡-\x{FFFF}])?";
    static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
        let host = format!(r"(?:[0-9]{{1,3}}(?:\.[0-9]{{1,3}}){{3}}|(?:{LABEL}\.)+[a-zß-ÿа-я一-龥]{{2,}})");
        let whole = format!(r"^(?:[A-Za-z0-9_+.-]{{2,}}://)?(?:.+@)?{host}(?::[0-9]{{2,5}})?(?:[/?#].*)?$");
        Regex::new(&whole).expect("the pattern is valid")
    });
    word.contains('.') && ADDRESS.is_match(word)
}

fn cut_inside<'t>(word: &'t str, words: &mut Vec<&'t str>) {
    let (mut start, mut before) = (0, ' ');
    for (at, character) in word.char_indices() {
        if at > 0 && at >= start && !character.is_ascii_alphanumeric() {
            let length = infix_length(before, &word[at..]);
            if length > 0 && start == 0 && is_address(word) {
                break;
            }
            if length > 0 {
                words.extend((at > start).then(|| &word[start..at]));
                words.push(&word[at..at + length]);
                start = at + length;
            }
        }
        before = character;
    }
    words.extend((start < word.len()).then(|| &word[start..]));
}

#[cfg(test)]
mod tests {
    #[test]
    fn marks_contractions_and_addresses() {
        let text = "(Dr. Wu's) \"can't\" run 5km... well-known U.S. sites, e.g. https://a-b.org/x-y, cost $3.50!";
        assert_eq!(
            super::words(text).join("|"),
            "(|Dr.|Wu|'s|)|\"|ca|n't|\"|run|5|km|...|well|-|known|U.S.|sites|,|e.g.|https://a-b.org/x-y|,|cost|$|3.50|!"
        );
    }
}
