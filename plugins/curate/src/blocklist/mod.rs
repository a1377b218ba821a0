//! Drops records by the words in them or the site that they are from. Lists are held as hashes of 8 bytes.

mod domains;
mod phrases;

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::rule::Rule;
use domains::Domains;
use phrases::Phrases;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Files with a word or a phrase on each line
    words: Vec<String>,
    /// How often a record may have one: never unless set
    max_hits: u32,
    /// Files with a domain on each line, which covers its subdomains
    domains: Vec<String>,
    /// The field that holds a record's address: `url` unless set. With a final `?`, records may lack it
    field: Option<String>,
}

pub struct Blocklist {
    phrases: Option<(Phrases, Rule)>,
    domains: Option<(Domains, String)>,
}

/// Hands over each line of some files that is neither blank nor a comment.
fn read_lists(
    option: &str,
    files: &[String],
    setup: &mut dyn Setup,
    mut add: impl FnMut(&str) -> Result<(), String>,
) -> Result<(), BadOption> {
    for (index, file) in files.iter().enumerate() {
        let bad = |problem| BadOption::new(format!("{option}[{index}]"), problem);
        let (text, mut has_entries) = (setup.text(file).map_err(bad)?, false);
        for (number, line) in (1..).zip(text.lines()) {
            // Joined files have byte order marks inside, and some have lines that end in a bare carriage return.
            for entry in line.split('\r').map(|entry| entry.trim_start_matches('\u{FEFF}').trim()) {
                if !entry.is_empty() && entry != "#" && !entry.starts_with("# ") && !entry.starts_with("##") {
                    add(entry).map_err(|problem| bad(format!("{file}:{number}: {problem}")))?;
                    has_entries = true;
                }
            }
        }
        if !has_entries {
            return Err(bad(format!("{file} has no entry\n  help: write one on each line")));
        }
    }
    Ok(())
}

impl Step for Blocklist {
    const NAME: &str = "blocklist";
    const ABOUT: &str = "Drops records that have a word from your lists, or come from a domain in them";
    type Options = Options;

    fn new(options: Options, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        if options.words.is_empty() && options.domains.is_empty() {
            return Err(BadOption::new("", "it needs a list\n  help: name a file under `words` or `domains`"));
        }
        let mut blocklist = Self { phrases: None, domains: None };
        if !options.words.is_empty() {
            let (mut phrases, most) = (Phrases::default(), f64::from(options.max_hits));
            read_lists("words", &options.words, setup, |entry| phrases.add(entry))?;
            blocklist.phrases =
                Some((phrases, Rule::new(setup, "blocklist.words".into(), Some(most), 30f64.max(2.0 * most))));
        }
        if !options.domains.is_empty() {
            let mut domains = Domains::default();
            read_lists("domains", &options.domains, setup, |entry| domains.add(entry))?;
            blocklist.domains = Some((domains, options.field.unwrap_or("url".into())));
        }
        Ok(blocklist)
    }

    fn fields(&self) -> Vec<String> {
        self.domains.iter().map(|(_, field)| field.trim_end_matches('?').to_owned()).collect()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        if let Some((domains, field)) = &self.domains {
            let name = field.trim_end_matches('?');
            match candidate.get(name).and_then(as_text).filter(|address| !address.trim().is_empty()) {
                Some(address) => domains.check(&address)?,
                None if name != field => candidate.note("no_address_to_check"),
                None => {
                    let problem = format!("it has no `{name}`, which `blocklist` checks");
                    let help = format!(
                        "name the address with the step's `field`; to keep records without one, write `field: {name}?`"
                    );
                    return Err(Reject::malformed("missing_field", problem).help(help));
                }
            }
        }
        if let Some((phrases, hits)) = &self.phrases {
            let found = phrases.find_in(&candidate.text());
            hits.check(candidate, || found.count as f64).map_err(|reject| match found.count {
                1 => reject.because(format!("it has `{}`", found.first)),
                count => reject.because(format!("it has `{}`, the first of {count} hits", found.first)),
            })?;
        }
        Ok(())
    }
}
