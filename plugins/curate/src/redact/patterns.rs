//! What each kind of secret looks like. A pattern proposes, and a check of the match and its neighbours decides.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Secret {
    Email,
    Ip,
    Phone,
    Id,
}

const EMAIL: &str = r"[A-Za-z0-9À-ÖØ-öø-ɏ_][A-Za-z0-9À-ÖØ-öø-ɏ_.%+'-]*@(?:[A-Za-z0-9À-ÖØ-öø-ɏ-]+\.)+[A-Za-z]{2,}";
const IP: &str = r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}|[23][0-9a-fA-F]{3}(?::[0-9a-fA-F]{0,4}){1,6}:[0-9a-fA-F]{1,4}";
const PHONE: &str = r"(?x)
    (?: (?:\+|00)?86[-\ ]? | \(\+?86\)\ ? )? 1[3-9][0-9] [-\ ]? [0-9]{4} [-\ ]? [0-9]{4}             # a Chinese mobile
  | (?: \(0[1-9][0-9]{1,2}\)[-\ ]? | 0[1-9][0-9]{1,2}[-\ ] ) [2-9][0-9]{2,3} [-\ ]? [0-9]{4}         # with an area code
  | 0(?:10|2[0-9]|[3-9][0-9]{2}) [2-8][0-9]{7}                                                       # the same, in one run
  | 09[0-9]{2} [-\ ] [0-9]{3} [-\ ]? [0-9]{3} | 07[0-9]{3}\ [0-9]{6}                                 # Taiwanese and British mobiles
  | (?:\+?1[-.\ ])? (?: \([2-9][0-9]{2}\)[-\ ]?[0-9]{3}[-.\ ] | [2-9][0-9]{2}[-.\ ][0-9]{3}[-.] ) [0-9]{4}  # North American
  | \+[1-9] (?: (?:[-\ /]|\ /\ )?\(?[0-9]\)? ){6,13} [-\ ]?[0-9] (?-u:\b)                                       # international
";
const ID: &str = r"[1-8][0-9]{5}[- ]?(?:19|20)[0-9]{2}(?:0[1-9]|1[0-2])[0-3][0-9][- ]?[0-9]{3}[0-9Xx]";

/// In the order of [`Secret::ALL`].
static PATTERNS: LazyLock<[Regex; 4]> =
    LazyLock::new(|| [EMAIL, IP, PHONE, ID].map(|pattern| Regex::new(pattern).expect("the pattern is valid")));

/// A match with the text on both sides.
struct Found<'t> {
    before: &'t str,
    text: &'t str,
    after: &'t str,
}

impl Secret {
    pub const ALL: [Secret; 4] = [Secret::Email, Secret::Ip, Secret::Phone, Secret::Id];

    pub fn find_all(self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let mut from = 0;
        std::iter::from_fn(move || {
            loop {
                let range = PATTERNS[self as usize].find_at(text, from)?.range();
                let found =
                    Found { before: &text[..range.start], text: &text[range.clone()], after: &text[range.end..] };
                if self.is_real(&found) {
                    from = range.end;
                    return Some(range);
                }
                // A number may start later in what was proposed, but not inside a run of digits.
                let digits = text[range.start..].bytes().take_while(u8::is_ascii_digit).count();
                from = if self == Secret::Email { range.end } else { range.start + digits.max(1) };
            }
        })
    }

    fn is_real(self, found: &Found) -> bool {
        match self {
            Secret::Email => !is_file_or_repository(found),
            Secret::Ip => {
                stands_alone(found) && !is_version(found) && !is_numbered_thing(found) && is_public(found.text)
            }
            Secret::Phone => stands_alone(found) && !is_signed_number(found.text),
            Secret::Id => stands_alone(found) && has_check_digit(found.text),
        }
    }
}

/// A browser, as in `Chrome/120.0.0.0`, or a part of a document.
fn is_numbered_thing(Found { before, .. }: &Found) -> bool {
    const NAMES: [&str; 10] =
        ["Chrome/", "Edg/", "OPR/", "Safari/", "Firefox/", " section ", "Section ", "Clause ", "§", "§ "];
    NAMES.iter().any(|name| before.ends_with(name))
}

fn is_file_or_repository(Found { text, .. }: &Found) -> bool {
    const ENDINGS: [&str; 9] = ["png", "jpg", "jpeg", "gif", "svg", "webp", "avif", "js", "css"];
    text.starts_with("git@") || text.rsplit('.').next().is_some_and(|ending| ENDINGS.contains(&ending))
}

/// It is no part of a longer number or of a hash. A word may touch it, as in `tel139…`.
fn stands_alone(Found { before, after, .. }: &Found) -> bool {
    const LONGEST_WORD: usize = 12;
    let goes_on = |side: &mut dyn Iterator<Item = u8>| {
        let near: Vec<u8> = side.take(LONGEST_WORD).collect();
        let is_decimal = matches!(near[..], [b'.', digit, ..] if digit.is_ascii_digit());
        is_decimal || near.iter().take_while(|byte| byte.is_ascii_alphanumeric()).any(u8::is_ascii_digit)
    };
    !goes_on(&mut before.bytes().rev()) && !goes_on(&mut after.bytes())
}

fn is_version(Found { before, .. }: &Found) -> bool {
    let word = before.strip_suffix([' ', ':', '：', '=']).unwrap_or(before).trim_end_matches([':', '=']).as_bytes();
    let ends_with =
        |name: &str| word.len() >= name.len() && word[word.len() - name.len()..].eq_ignore_ascii_case(name.as_bytes());
    before.ends_with(['v', 'V']) || before.ends_with("==") || ["version", "版本", "版本号"].into_iter().any(ends_with)
}

fn is_public(address: &str) -> bool {
    if let Ok(address) = address.parse::<Ipv6Addr>() {
        return address.segments()[..2] != [0x2001, 0xDB8];
    }
    let Ok(address) = address.parse::<Ipv4Addr>() else { return false };
    let is_reserved =
        matches!(address.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [198, 18 | 19, ..] | [192, 0, 0, _]);
    !(is_reserved
        || address.is_private()
        || address.is_loopback()
        || address.is_link_local()
        || address.is_documentation())
}

/// A short run of digits after a plus is more often a sum than a call abroad.
fn is_signed_number(text: &str) -> bool {
    text.strip_prefix('+').is_some_and(|digits| digits.len() < 10 && digits.bytes().all(|byte| byte.is_ascii_digit()))
}

/// ISO 7064, MOD 11-2.
fn has_check_digit(text: &str) -> bool {
    let digits = text.chars().filter(char::is_ascii_alphanumeric).map(|digit| digit.to_digit(10).unwrap_or(10));
    digits.fold(0, |sum, digit| (2 * sum + digit) % 11) == 1
}
