use regex_automata::meta::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::prelude::{BadOption, Candidate, Editor, Reach, Reject, Setup, Step};

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Literal text to find.
    from: Option<String>,
    /// Or a regular expression, whose groups `to` may use as `${1}`.
    regex: Option<String>,
    to: String,
}

pub struct Replace {
    patterns: Regex,
    /// For each pattern: its replacement, and whether that refers to groups.
    replacements: Vec<(String, bool)>,
}

impl Step for Replace {
    const NAME: &str = "replace";
    const ABOUT: &str = "Your own rules, applied in one pass; where two match at one place, the earlier wins";
    type Options = Vec<Rule>;

    fn new(rules: Vec<Rule>, _: &mut dyn Setup) -> Result<Self, BadOption> {
        let pattern = |(index, rule): (usize, &Rule)| match (&rule.from, &rule.regex) {
            (Some(literal), None) if !literal.is_empty() => Ok(regex::escape(literal)),
            (None, Some(pattern)) => {
                super::filter::compile(&format!("[{index}].regex"), pattern).map(|_| pattern.clone())
            }
            _ => Err(BadOption::new(format!("[{index}]"), "a rule needs either `from`, with some text, or `regex`")),
        };
        let patterns = rules.iter().enumerate().map(pattern).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            patterns: Regex::new_many(&patterns).map_err(|error| BadOption::new("", error))?,
            replacements: rules
                .iter()
                .map(|rule| (rule.to.clone(), rule.regex.is_some() && rule.to.contains('$')))
                .collect(),
        })
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        candidate.rewrite(Reach::Prose, &mut |text| self.replaced(text));
        Ok(())
    }
}

impl Replace {
    fn replaced(&self, text: &str) -> Option<String> {
        let mut editor = Editor::new(text);
        for found in self.patterns.find_iter(text) {
            match &self.replacements[found.pattern()] {
                (replacement, false) => editor.replace(found.range(), replacement),
                (replacement, true) => {
                    let mut groups = self.patterns.create_captures();
                    self.patterns.search_captures(&regex_automata::Input::new(text).range(found.range()), &mut groups);
                    editor.replace(found.range(), &groups.interpolate_string(text, replacement));
                }
            }
        }
        editor.finish()
    }
}
