use std::collections::HashSet;

use icu_properties::props::Script;
use icu_properties::{CodePointMapData, PropertyParser};
use minijinja::UndefinedBehavior;
use regex::Regex;

use super::bad_key::BadKey;
use crate::config::{Filter, nearest};
use crate::jinja::{self, RecipeTemplate};
use crate::mapping::variables;
use crate::processor::{Record, Reject};

/// A run of this many bytes (a few words, or eight Chinese characters) counts as a repeat when it comes again.
const REPEAT_BYTES: usize = 24;

pub struct Conditions {
    keys: Filter,
    name: String,
    matches: Option<Regex>,
    not_matches: Option<Regex>,
    scripts: Vec<(Script, f64)>,
    when: Option<RecipeTemplate>,
}

pub fn compile(key: &str, pattern: &str) -> Result<Regex, BadKey> {
    Regex::new(pattern).map_err(|error| {
        let explanation = error.to_string();
        let cause = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ");
        BadKey::new(key, format!("not a valid regular expression: {cause}"))
    })
}

fn script_named(name: &str) -> Result<Script, BadKey> {
    PropertyParser::<Script>::new().get_loose(if name == "chinese" { "han" } else { name }).ok_or_else(|| {
        let help = nearest(name, ["han", "latin", "cyrillic", "arabic", "hangul", "hiragana"]);
        BadKey::new(format!("filter.script.{name}"), format!("unknown script `{name}`\n  help: {help}"))
    })
}

fn condition(written: &str) -> Result<RecipeTemplate, BadKey> {
    let bare = written.trim().strip_prefix("{{").and_then(|inner| inner.strip_suffix("}}")).unwrap_or(written);
    RecipeTemplate::new(&format!("{{% if {bare} %}}1{{% endif %}}"), UndefinedBehavior::Strict)
        .map_err(|error| BadKey::new("filter.when", jinja::explain(&error)))
}

impl Conditions {
    pub fn new(keys: &Filter, default_name: String) -> Result<Self, BadKey> {
        if keys.script.values().chain(&keys.max_repetition).any(|share| !(0.0..=1.0).contains(share)) {
            return Err(BadKey::new("filter", "a share lies between 0 and 1"));
        }
        let pattern =
            |key, pattern: &Option<String>| pattern.as_deref().map(|pattern| compile(key, pattern)).transpose();
        Ok(Self {
            keys: keys.clone(),
            name: keys.name.clone().unwrap_or(default_name),
            matches: pattern("filter.matches", &keys.matches)?,
            not_matches: pattern("filter.not_matches", &keys.not_matches)?,
            scripts: keys
                .script
                .iter()
                .map(|(name, share)| Ok((script_named(name)?, *share)))
                .collect::<Result<_, _>>()?,
            when: keys.when.as_deref().map(condition).transpose()?,
        })
    }

    /// The fields that `when` reads.
    pub fn fields(&self) -> &[String] {
        self.when.as_ref().map_or(&[], |when| &when.variables)
    }

    pub fn check(&self, record: &Record, original: Option<&Record>, texts: &[&str]) -> Result<(), Reject> {
        let require = |holds: bool, condition: &str| {
            if holds { Ok(()) } else { Err(Reject::dropped(format!("{}.{condition}", self.name))) }
        };
        let length = || texts.iter().map(|text| text.chars().count()).sum::<usize>();
        let is_found = |pattern: &Regex| texts.iter().any(|text| pattern.is_match(text));
        require(self.keys.min_length.is_none_or(|least| length() >= least), "min_length")?;
        require(self.keys.max_length.is_none_or(|most| length() <= most), "max_length")?;
        require(self.matches.as_ref().is_none_or(is_found), "matches")?;
        require(!self.not_matches.as_ref().is_some_and(is_found), "not_matches")?;
        if let Some(when) = &self.when {
            let (variables, bytes) = variables(&[Some(record), original], &when.variables);
            let answer = when.render(variables, bytes).map_err(|error| {
                let help = match error.kind() {
                    minijinja::ErrorKind::UndefinedError => {
                        "for a field that some records lack, write `field is defined and ...`"
                    }
                    _ => "to drop records whose field is empty or null, write `field not in ['', none] and ...`",
                };
                let problem = format!("the condition of {} fails: {}", self.name, jinja::explain(&error));
                Reject::malformed("condition_failed", problem).help(help)
            })?;
            require(!answer.is_empty(), "when")?;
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
