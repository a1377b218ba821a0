use std::collections::{BTreeMap, HashSet};

use icu_properties::props::Script;
use icu_properties::{CodePointMapData, PropertyParser};
use minijinja::UndefinedBehavior;
use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::nearest;
use crate::jinja::{self, RecipeTemplate};
use crate::mapping::variables;
use crate::prelude::{BadOption, Candidate, Reject, Setup, Step};

/// A run of this many bytes (a few words, or eight Chinese characters) counts as a repeat when it comes again.
const REPEAT_BYTES: usize = 24;

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Conditions {
    /// What its drops are counted as.
    name: Option<String>,
    /// In characters.
    min_length: Option<usize>,
    /// In characters.
    max_length: Option<usize>,
    /// A regular expression that must be found.
    matches: Option<String>,
    /// A regular expression that must not be found.
    not_matches: Option<String>,
    /// A Jinja condition on the record's fields.
    when: Option<String>,
    /// For a script such as han or latin, the least share of the letters that it must have.
    script: BTreeMap<String, f64>,
    /// The largest share of the text that may repeat what came earlier in it.
    max_repetition: Option<f64>,
}

pub struct Filter {
    keys: Conditions,
    name: String,
    matches: Option<Regex>,
    not_matches: Option<Regex>,
    scripts: Vec<(Script, f64)>,
    when: Option<RecipeTemplate>,
}

pub fn compile(key: &str, pattern: &str) -> Result<Regex, BadOption> {
    Regex::new(pattern).map_err(|error| {
        let explanation = error.to_string();
        let cause = explanation.lines().last().unwrap_or_default().trim_start_matches("error: ");
        BadOption::new(key, format!("not a valid regular expression: {cause}"))
    })
}

fn script_named(name: &str) -> Result<Script, BadOption> {
    PropertyParser::<Script>::new().get_loose(if name == "chinese" { "han" } else { name }).ok_or_else(|| {
        let help = nearest(name, ["han", "latin", "cyrillic", "arabic", "hangul", "hiragana"]);
        BadOption::new(format!("script.{name}"), format!("unknown script `{name}`\n  help: {help}"))
    })
}

fn condition(written: &str) -> Result<RecipeTemplate, BadOption> {
    let bare = written.trim().strip_prefix("{{").and_then(|inner| inner.strip_suffix("}}")).unwrap_or(written);
    RecipeTemplate::new(&format!("{{% if {bare} %}}1{{% endif %}}"), UndefinedBehavior::Strict)
        .map_err(|error| BadOption::new("when", jinja::explain(&error)))
}

impl Step for Filter {
    const NAME: &str = "filter";
    const ABOUT: &str = "Keeps only the records that meet every condition";
    type Options = Conditions;

    fn new(keys: Conditions, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        if keys.script.values().chain(&keys.max_repetition).any(|share| !(0.0..=1.0).contains(share)) {
            return Err(BadOption::new("", "a share lies between 0 and 1"));
        }
        let pattern =
            |key, pattern: &Option<String>| pattern.as_deref().map(|pattern| compile(key, pattern)).transpose();
        Ok(Self {
            keys: keys.clone(),
            name: keys.name.clone().unwrap_or(setup.label()),
            matches: pattern("matches", &keys.matches)?,
            not_matches: pattern("not_matches", &keys.not_matches)?,
            scripts: keys
                .script
                .iter()
                .map(|(name, share)| Ok((script_named(name)?, *share)))
                .collect::<Result<_, _>>()?,
            when: keys.when.as_deref().map(condition).transpose()?,
        })
    }

    fn fields(&self) -> Vec<String> {
        self.when.as_ref().map_or(Vec::new(), |when| when.variables.clone())
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let texts = candidate.texts();
        let texts = &Vec::from_iter(texts.iter().map(|text| &**text));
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
            let (variables, bytes) = variables(&[Some(candidate.record()), candidate.original()], &when.variables);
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
