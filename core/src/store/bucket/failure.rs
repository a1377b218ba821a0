//! What a failed request says. A server's answer can repeat keys and tokens, so only its code and message are kept.

use std::io::{self, ErrorKind};
use std::sync::LazyLock;

use object_store::Error;
use regex::Regex;

/// The reply's body, a user's part of a URL, and its query, where signatures and tokens go.
static PRIVATE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)[<{].*|(?<start>://)[^/\s]*@|\?[^\s)]*").expect("it is valid"));

fn element<'t>(text: &'t str, name: &str) -> Option<&'t str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

fn without_secrets(text: &str) -> String {
    let mut shown = PRIVATE.replace_all(text, "$start").trim_end_matches([' ', ':', '\u{FEFF}']).to_owned();
    for part in ["Code", "Message"].into_iter().filter_map(|name| element(text, name)) {
        shown += &format!(": {}", part.lines().next().unwrap_or_default());
    }
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy();
        if ["KEY", "TOKEN", "SECRET"].iter().any(|word| name.contains(word)) && value.len() >= 8 {
            shown = shown.replace(&*value.to_string_lossy(), &format!("${name}"));
        }
    }
    shown
}

/// The path at which a machine is asked for its role.
const ROLE: &str = "/latest/api/token";

/// Whether the same request may yet succeed. The library tells these cases apart in its messages alone.
pub fn may_pass(error: &Error) -> bool {
    let text = error.to_string();
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_final = has(&["status code: 3", "status code: 4", "status code: 501", "redirect", ROLE]);
    matches!(error, Error::Generic { .. })
        && (!is_final || has(&["status code: 408", "status code: 429", "RequestTimeout"]))
}

pub fn in_words(error: Error) -> io::Error {
    let text = error.to_string();
    let cause = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
    let cause = cause.map(ToString::to_string).filter(|cause| !text.contains(cause));
    let shown = without_secrets(&format!("{text}{}", cause.map(|cause| format!(" ({cause})")).unwrap_or_default()));
    let (kind, problem, help) = match error {
        _ if text.contains("NoSuchBucket") => {
            (ErrorKind::Other, "there is no such bucket".into(), "make it first, or check its name and the endpoint")
        }
        Error::NotFound { .. } => return io::Error::new(ErrorKind::NotFound, "there is no such object"),
        Error::Precondition { .. } => return changed(),
        Error::AlreadyExists { .. } => return ErrorKind::AlreadyExists.into(),
        Error::InvalidPath { .. } => {
            (ErrorKind::InvalidData, shown, "rename that object, or name a prefix that does not hold it")
        }
        _ if text.contains(ROLE) => (
            ErrorKind::PermissionDenied,
            "there are no keys, and the machine has no role".into(),
            "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or, for a public bucket, AWS_SKIP_SIGNATURE=true",
        ),
        _ if may_pass(&error) => {
            (ErrorKind::Other, shown, "check the endpoint and the network; the same command goes on from what is done")
        }
        _ => (ErrorKind::PermissionDenied, shown, "check the keys, what they may do, the region and the endpoint"),
    };
    io::Error::new(kind, format!("{problem}\n  help: {help}"))
}

pub fn changed() -> io::Error {
    io::Error::other("it changed during the run\n  help: run again once it is at rest")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_code_and_the_message_of_a_reply_are_shown() {
        let text = "GET https://me:hush@host/b/k?sig=hush in 1ms - status code: 403 Forbidden: <?xml?><Error>\
            <Code>SignatureDoesNotMatch</Code><Message>Check it.</Message>\n<AWSAccessKeyId>hush</AWSAccessKeyId></Error>";
        assert_eq!(
            without_secrets(text),
            "GET https://host/b/k in 1ms - status code: 403 Forbidden: SignatureDoesNotMatch: Check it."
        );
    }
}
