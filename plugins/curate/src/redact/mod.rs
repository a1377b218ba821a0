//! Replaces what identifies a person. It errs towards keeping numbers that only look alike.

mod folded;
mod patterns;

use std::collections::BTreeMap;

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use folded::Folded;
use patterns::Secret;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// What to replace: all four unless set
    #[serde(default)]
    kinds: Vec<Secret>,
    /// For a kind, what stands in its place: [EMAIL], [IP], [PHONE] and [ID] unless set
    #[serde(default)]
    with: BTreeMap<Secret, String>,
}

struct Replacement {
    secret: Secret,
    with: String,
    /// What it is counted as.
    note: String,
}

pub struct Redact(Vec<Replacement>);

impl Step for Redact {
    const NAME: &str = "redact";
    const ABOUT: &str = "Replaces emails, public IP addresses, telephone numbers and Chinese identity numbers";
    const MAIN: Option<&str> = Some("kinds");
    const CONCEALS: bool = true;
    type Options = Options;

    fn new(mut options: Options, _: &mut dyn Setup) -> Result<Self, BadOption> {
        let mut replacements = Vec::new();
        for secret in
            Secret::ALL.into_iter().filter(|secret| options.kinds.is_empty() || options.kinds.contains(secret))
        {
            let name = format!("{secret:?}");
            let with = options.with.remove(&secret).unwrap_or(format!("[{}]", name.to_uppercase()));
            replacements.push(Replacement { secret, with, note: format!("redacted_{}", name.to_lowercase()) });
        }
        Ok(Self(replacements))
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let mut is_used = vec![false; self.0.len()];
        candidate.rewrite(Reach::Everything, &mut |text| self.redacted(text, &mut is_used));
        for (replacement, _) in self.0.iter().zip(is_used).filter(|(_, is_used)| *is_used) {
            candidate.note(&replacement.note);
        }
        Ok(())
    }
}

impl Redact {
    fn redacted(&self, text: &str, is_used: &mut [bool]) -> Option<String> {
        let (folded, mut found) = (Folded::new(text), Vec::new());
        for (index, replacement) in self.0.iter().enumerate() {
            found.extend(replacement.secret.find_all(&folded.text).map(|range| (folded.in_original(range), index)));
        }
        // An email may start with a telephone number.
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let (mut editor, mut end) = (Editor::new(text), 0);
        for (range, index) in found {
            if range.end > end {
                editor.replace(range.start.max(end)..range.end, &self.0[index].with);
                (end, is_used[index]) = (range.end, true);
            }
        }
        editor.finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redacted(text: &str) -> String {
        let step =
            Redact::new(Options { kinds: Vec::new(), with: BTreeMap::new() }, &mut TestSetup::default()).unwrap();
        step.redacted(text, &mut [false; 4]).unwrap_or(text.to_owned())
    }

    #[test]
    fn each_kind_is_found_as_people_write_it() {
        let cases = [
            ("邮箱li.wei+x@mail.example.cn，或 <o'neil@example.org>.", "邮箱[EMAIL]，或 <[EMAIL]>."),
            ("13912345678@example.com, 'müller＠example.de'", "[EMAIL], '[EMAIL]'"),
            ("电话13912345678/139-1234-5678，VX１３９１２３４５６７８", "电话[PHONE]/[PHONE]，VX[PHONE]"),
            ("+86 139 1234 5678 2024年, (010) 6552-9988, 0571-87654321", "[PHONE] 2024年, [PHONE], [PHONE]"),
            ("Call (415) 555-0132, 1-415-555-0132 or +44 20 7946 0958.", "Call [PHONE], [PHONE] or [PHONE]."),
            ("+49 30/1234567, +49 (0) 30 / 123 456 78, user@münchen.de", "[PHONE], [PHONE], [EMAIL]"),
            ("connection 8.8.8.8", "connection [IP]"),
            ("from 8.8.8.8:53 and [2606:4700::1111].", "from [IP]:53 and [[IP]]."),
            // The example of GB 11643-1999.
            ("身份证11010519491231002X号, 110105 19491231 002x", "身份证[ID]号, [ID]"),
            (
                r#"{"to": "x\nli@example.com", "tel": "\u7535\u8bdd13912345678"}"#,
                r#"{"to": "x\n[EMAIL]", "tel": "\u7535\u8bdd[PHONE]"}"#,
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(redacted(text), expected);
        }
    }

    #[test]
    fn numbers_that_only_look_alike_stay() {
        let texts = [
            "192.168.0.1 10.0.0.7 127.0.0.1 203.0.113.9 255.255.255.0 2001:db8::1 fe80::1 999.1.1.1",
            "version 1.2.3.4, v2.0.1.7, 1.3.6.1.4.1, 版本：3.1.0.2, 2024:10:05, Chrome/120.0.0.0, see section 3.2.1.4",
            "110105194912310021 1700000000000 0.13912345678 139123456789 9f13912345678ab",
            "2024-01-15 12:30, 1998-2004, 100 200 3000, +37.7749295, 5+1234567890, +12345678",
            "logo@2x.png, react@18.2.0, @name, git@github.com:a/b.git",
        ];
        for text in texts {
            assert_eq!(redacted(text), text);
        }
    }
}
