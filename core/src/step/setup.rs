use std::path::PathBuf;

/// An option that cannot be used, and why. The error shows its line in the recipe.
#[derive(Debug, PartialEq)]
pub struct BadOption {
    /// Such as `model` or `words[1]`; empty for the step as a whole.
    pub key: String,
    pub problem: String,
}

impl BadOption {
    pub fn new(key: impl Into<String>, problem: impl ToString) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }
}

/// A score that a step judges by. The report shows its spread against the limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Gauge {
    pub name: String,
    /// The axis runs from 0 to this. Higher scores count in its last bar.
    pub scale: f64,
    pub min: Option<f64>,
    pub max: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GaugeId(pub u32);

/// What the engine lends to a step while it is made. Every file that is asked for goes into the output's fingerprint.
pub trait Setup {
    /// The step's name with its place in the recipe, as in `filter_2`.
    fn label(&self) -> String;

    /// Where a file is that the recipe names.
    fn file(&mut self, name: &str) -> Result<PathBuf, String>;

    /// What such a file says, however an editor saved it.
    fn text(&mut self, name: &str) -> Result<String, String>;

    /// As [`Setup::file`], but it may be on the hub: `OWNER/NAME/FILE`, or `OWNER/NAME` if one file has one of the `endings`.
    fn model(&mut self, name: &str, endings: &[&str]) -> Result<PathBuf, String>;

    fn gauge(&mut self, gauge: Gauge) -> GaugeId;
}
