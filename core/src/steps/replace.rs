use regex_automata::meta::Regex;

use super::bad_key::BadKey;
use super::editor::Editor;
use crate::config::Rule;

pub struct Rules {
    patterns: Regex,
    /// For each pattern: its replacement, and whether that refers to groups.
    replacements: Vec<(String, bool)>,
}

impl Rules {
    pub fn new(rules: &[Rule]) -> Result<Self, BadKey> {
        let pattern = |(index, rule): (usize, &Rule)| match (&rule.from, &rule.regex) {
            (Some(literal), None) if !literal.is_empty() => Ok(regex::escape(literal)),
            (None, Some(pattern)) => {
                super::filter::compile(&format!("replace[{index}].regex"), pattern).map(|_| pattern.clone())
            }
            _ => {
                Err(BadKey::new(format!("replace[{index}]"), "a rule needs either `from`, with some text, or `regex`"))
            }
        };
        let patterns = rules.iter().enumerate().map(pattern).collect::<Result<Vec<_>, _>>()?;
        Ok(Self {
            patterns: Regex::new_many(&patterns).map_err(|error| BadKey::new("replace", error))?,
            replacements: rules
                .iter()
                .map(|rule| (rule.to.clone(), rule.regex.is_some() && rule.to.contains('$')))
                .collect(),
        })
    }

    pub fn apply(&self, text: &str) -> Option<String> {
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
