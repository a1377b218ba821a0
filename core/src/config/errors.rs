//! Errors that show the recipe's line and the nearest valid name.

use std::fmt::{self, Display};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::{Origin, yaml};

/// The recipe or the command line is wrong, as opposed to a run that failed.
#[derive(Debug)]
pub struct RecipeError(pub String);

impl Display for RecipeError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for RecipeError {}

/// Advice for a name that is not among `valid`.
pub fn nearest<'a>(name: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let valid: Vec<&str> = valid.into_iter().collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    let close = |other: &&&str| likeness(other) > 0.7 || strsim::damerau_levenshtein(name, other) <= 1;
    let best = valid.iter().filter(close).max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    match best {
        _ if valid.is_empty() => "there is nothing to choose here".into(),
        Some(best) => format!("did you mean `{best}`? The choices are: {}", valid.join(", ")),
        None => format!("the choices are: {}", valid.join(", ")),
    }
}

/// Puts serde's "unknown field `a`, expected one of `b`, `c`" in a user's words.
fn reword(problem: &str) -> String {
    for (serde_says, we_say) in [("unknown field `", "unknown key"), ("unknown variant `", "unknown value")] {
        if let Some((before, rest)) = problem.split_once(serde_says)
            && let Some((name, rest)) = rest.split_once('`')
        {
            return format!("{before}{we_say} `{name}`\n  help: {}", nearest(name, rest.split('`').skip(1).step_by(2)));
        }
    }
    let plain = [
        ("missing field", "missing key"),
        ("a nonzero usize", "a whole number above 0"),
        ("a nonzero u64", "a whole number above 0"),
        ("expected u64", "expected a whole number"),
        ("expected usize", "expected a whole number"),
        ("expected f64", "expected a number"),
        ("a sequence", "a list"),
    ];
    plain.iter().fold(problem.to_owned(), |problem, (theirs, ours)| problem.replace(theirs, ours))
}

impl Origin {
    pub(super) fn error(&self, key: &str, problem: impl Display) -> RecipeError {
        let problem = reword(&format!("{problem:#}"));
        let path: Vec<&str> = key.split(['.', '[', ']']).filter(|part| !part.is_empty()).collect();
        let names = |key: &str| {
            key.split(['.', '[', ']'])
                .filter(|part| part.starts_with(char::is_alphabetic))
                .map(|name| format!("{name}."))
                .collect::<String>()
        };
        match self.overridden.iter().find(|set| names(key).starts_with(&names(set))) {
            Some(set) => RecipeError(format!("{problem}\n  note: `{set}` was set on the command line")),
            None if self.text.is_empty() => self.error_at(None, &problem),
            None => self.error_at(yaml::locate(&self.text, &path), &problem),
        }
    }

    pub(super) fn error_at(&self, at: Option<usize>, problem: &str) -> RecipeError {
        let Some((at, rest)) = at.and_then(|at| Some((at, self.text.get(at..)?))) else {
            return RecipeError(format!("{}: {problem}", self.name));
        };
        let (title, help) = problem.split_at(problem.find('\n').unwrap_or(problem.len()));
        let word = rest.find([':', ',', '}', '\r', '\n']).unwrap_or(rest.len());
        let snippet =
            Snippet::source(&self.text).path(&self.name).annotation(AnnotationKind::Primary.span(at..at + word));
        let shown = Renderer::plain().render(&[Level::ERROR.primary_title(title).element(snippet)]);
        RecipeError(format!("{}{help}", shown.trim_start_matches("error: ")))
    }
}
