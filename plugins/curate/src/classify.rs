use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::fasttext::{LABEL_PREFIX, Model};
use crate::rule::{Rule, check_share};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A .bin or .ftz file, or on the hub OWNER/NAME[@REVISION][/FILE]
    model: String,
    /// The score is this label's, or the highest of several; without any, that of the likeliest
    #[serde(default)]
    label: Vec<String>,
    /// Without it, every record is kept
    min_score: Option<f64>,
    /// The field that gets the likeliest label, and with `_score` the score: `class` unless set
    field: Option<String>,
}

pub struct Classify {
    model: Model,
    /// By their numbers.
    wanted: Vec<usize>,
    score: Rule,
    label_field: String,
    score_field: String,
}

impl Step for Classify {
    const NAME: &str = "classify";
    const ABOUT: &str = "Scores texts with a fastText model, and adds `class` and `class_score`";
    const MAIN: Option<&str> = Some("model");
    type Options = Options;

    fn new(options: Options, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        check_share("min_score", options.min_score)?;
        let path =
            setup.model(&options.model, &[".bin", ".ftz"]).map_err(|problem| BadOption::new("model", problem))?;
        let model = Model::load(&path).map_err(|error| {
            let help = "it must be a supervised fastText model, and whole; if it was downloaded, fetch it again";
            BadOption::new("model", format!("cannot use {}: {error}\n  help: {help}", path.display()))
        })?;
        let mut wanted = Vec::new();
        for (index, label) in options.label.iter().enumerate() {
            let bare = label.strip_prefix(LABEL_PREFIX).unwrap_or(label);
            let Some(number) = model.labels().iter().position(|known| known == bare) else {
                let known = model.labels()[..model.labels().len().min(200)].join(", ");
                let problem = format!("the model has no label `{bare}`\n  help: the choices are: {known}");
                return Err(BadOption::new(format!("label[{index}]"), problem));
            };
            wanted.push(number);
        }
        let reason = format!("{}.min_score", options.field.as_deref().unwrap_or(Self::NAME));
        let label_field = options.field.unwrap_or("class".into());
        let score = Rule::new(setup, reason, options.min_score.or(Some(0.0)), 1.0);
        Ok(Self { model, wanted, score, score_field: format!("{label_field}_score"), label_field })
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let scores = self.model.scores(&candidate.text());
        if scores.iter().any(|score| score.is_nan()) {
            return Err(Reject::failed("the model gives a score that is no number").help("its file may be damaged"));
        }
        // Of equal scores the last wins, as in fastText.
        let likeliest = (0..scores.len()).max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0);
        let score = self.wanted.iter().map(|label| scores[*label]).reduce(f32::max).unwrap_or(scores[likeliest]);
        let (label, score) = (&self.model.labels()[likeliest], (f64::from(score) * 1e6).round() / 1e6);
        self.score.check(candidate, || score).map_err(|reject| {
            let message = format!("{}; the likeliest label is `{label}`", reject.message);
            reject.because(message)
        })?;
        candidate.set(&self.label_field, Value::Str(label.clone().into()));
        candidate.set(&self.score_field, Value::Float(score));
        Ok(())
    }
}
