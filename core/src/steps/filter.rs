use std::collections::HashSet;

use icu_properties::props::Script;
use icu_properties::{CodePointMapData, PropertyParser};
use minijinja::Environment;
use regex::Regex;

use super::fields::{environment, variables};
use crate::config::{Filter, nearest};
use crate::jinja;
use crate::processor::{Record, Reject};

const WHEN: &str = "when";
/// A run of this many bytes (a few words, or eight Chinese characters) counts as a repeat when it comes again.
const REPEAT_BYTES: usize = 24;

pub struct Conditions {
    keys: Filter,
    name: String,
    matches: Option<Regex>,
    not_matches: Option<Regex>,
    scripts: Vec<(Script, f64)>,
    when: Environment<'static>,
    /// The fields that `when` reads.
    pub fields: Vec<String>,
}

pub fn compile(key: &str, pattern: &str) -> Result<Regex, (String, String)> {
    let cause = |error: regex::Error| {
        error.to_string().lines().last().unwrap_or_default().trim_start_matches("error: ").to_owned()
    };
    Regex::new(pattern).map_err(|error| (key.to_owned(), format!("not a valid regular expression: {}", cause(error))))
}

impl Conditions {
    /// The error names the key.
    pub fn new(keys: &Filter, step: usize) -> Result<Self, (String, String)> {
        let script = |(name, share): (&String, &f64)| {
            let script = PropertyParser::<Script>::new().get_loose(if name == "chinese" { "han" } else { name });
            let unknown = || {
                format!(
                    "unknown script `{name}`\n  help: {}",
                    nearest(name, ["han", "latin", "cyrillic", "arabic", "hangul", "hiragana"])
                )
            };
            script.map(|script| (script, *share)).ok_or_else(|| (format!("filter.script.{name}"), unknown()))
        };
        if keys.script.values().chain(&keys.max_repetition).any(|share| !(0.0..=1.0).contains(share)) {
            return Err(("filter".into(), "a share lies between 0 and 1".into()));
        }
        let (mut when, mut fields) = (environment(), Vec::new());
        if let Some(condition) = &keys.when {
            let condition =
                condition.trim().strip_prefix("{{").and_then(|inner| inner.strip_suffix("}}")).unwrap_or(condition);
            when.set_undefined_behavior(minijinja::UndefinedBehavior::Strict);
            let added = when.add_template_owned(WHEN, format!("{{% if {condition} %}}1{{% endif %}}"));
            let template = added
                .and_then(|()| when.get_template(WHEN))
                .map_err(|error| ("filter.when".into(), jinja::explain(&error)))?;
            fields.extend(template.undeclared_variables(false));
        }
        Ok(Self {
            keys: keys.clone(),
            name: keys.name.clone().unwrap_or(format!("filter_{step}")),
            matches: keys.matches.as_deref().map(|pattern| compile("filter.matches", pattern)).transpose()?,
            not_matches: keys
                .not_matches
                .as_deref()
                .map(|pattern| compile("filter.not_matches", pattern))
                .transpose()?,
            scripts: keys.script.iter().map(script).collect::<Result<_, _>>()?,
            when,
            fields,
        })
    }

    pub fn check(&self, record: &Record, unmapped: Option<&Record>, texts: &[&str]) -> Result<(), Reject> {
        let require = |holds: bool, condition: &str| {
            if holds { Ok(()) } else { Err(Reject::dropped(format!("{}.{condition}", self.name))) }
        };
        let length = || texts.iter().map(|text| text.chars().count()).sum::<usize>();
        let is_found = |pattern: &Regex| texts.iter().any(|text| pattern.is_match(text));
        require(self.keys.min_length.is_none_or(|least| length() >= least), "min_length")?;
        require(self.keys.max_length.is_none_or(|most| length() <= most), "max_length")?;
        require(self.matches.as_ref().is_none_or(is_found), "matches")?;
        require(!self.not_matches.as_ref().is_some_and(is_found), "not_matches")?;
        if self.keys.when.is_some() {
            let (variables, bytes) = variables(&[Some(record), unmapped], &self.fields);
            let answer = jinja::fuelled(&self.when, bytes).get_template(WHEN).and_then(|template| template.render(variables)).map_err(|error| {
                Reject::malformed("condition_failed", format!("the condition of {} fails: {}", self.name, jinja::explain(&error)))
                    .help("for a field that some records lack, write `field is defined and ...`; for a number in a text cell, `field | float`")
            })?;
            require(!answer.is_empty(), WHEN)?;
        }
        require(self.scripts.iter().all(|(script, least)| script_share(texts, *script) >= *least), "script")?;
        require(self.keys.max_repetition.is_none_or(|most| repetition(texts) <= most), "max_repetition")
    }
}

fn script_share(texts: &[&str], script: Script) -> f64 {
    let scripts = CodePointMapData::<Script>::new();
    let (mut found, mut letters) = (0u64, 0u64);
    for character in texts.iter().flat_map(|text| text.chars()) {
        let its = scripts.get(character);
        letters += u64::from(![Script::Common, Script::Inherited, Script::Unknown].contains(&its));
        found += u64::from(its == script);
    }
    found as f64 / letters.max(1) as f64
}

/// The share of runs that came before in the same text. A long text is judged by a sample chosen by content.
fn repetition(texts: &[&str]) -> f64 {
    let (mut repeats, mut runs) = (0u64, 0u64);
    let sample = (texts.iter().map(|text| text.len()).sum::<usize>() as u64 / 2048 + 1).next_power_of_two();
    for text in texts {
        let mut seen = HashSet::new();
        for hash in text
            .as_bytes()
            .windows(REPEAT_BYTES)
            .map(xxhash_rust::xxh3::xxh3_64)
            .filter(|hash| hash & (sample - 1) == 0)
        {
            runs += 1;
            repeats += u64::from(!seen.insert(hash));
        }
    }
    // A long text with nothing in the sample has very few different runs.
    if runs == 0 && sample > 4 { 1.0 } else { repeats as f64 / runs.max(1) as f64 }
}
