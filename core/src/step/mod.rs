//! What a step's author works with. Nothing here needs the engine.

mod candidate;
mod editor;
mod setup;
mod subject;
pub mod testing;

pub use candidate::Candidate;
pub use editor::Editor;
pub use setup::{BadOption, Gauge, GaugeId, Setup};
pub use subject::{AnyShape, Measure, ProseFinder, Subject};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::processor::{ALL_FIELDS, Reject, options_schema};

/// In the JSON Schema of a step's options, the key that names [`Step::MAIN`].
pub const MAIN_OPTION: &str = "x-main";

/// Keeps, drops or changes a record before the processor gets it. `register!` links it in; `export!` makes it a plugin.
pub trait Step: Sized + Send + Sync + 'static {
    /// The name that recipes use.
    const NAME: &'static str;
    /// One line for `recipe list`.
    const ABOUT: &'static str;
    /// The option that a bare value sets, as `zh` sets `keep` in `language: zh`.
    const MAIN: Option<&'static str> = None;
    /// It hides what must not be seen, so it is also applied to what `rejects.jsonl` and the report quote.
    const CONCEALS: bool = false;
    /// What the recipe may set under the name. Doc comments on the fields show in `recipe list`.
    type Options: DeserializeOwned + JsonSchema;

    /// Checks the options and loads files, before any record is read.
    fn new(options: Self::Options, setup: &mut dyn Setup) -> Result<Self, BadOption>;

    /// The top-level fields that it reads beside the prose. Naming them lets other columns stay on disk.
    fn fields(&self) -> Vec<String> {
        vec![ALL_FIELDS.to_owned()]
    }

    /// `Ok` keeps the record. It runs on many threads at once, and must depend on the record alone.
    fn apply(&self, _candidate: &mut dyn Candidate) -> Result<(), Reject> {
        Err(Reject::failed("implements neither `apply` nor `apply_batch`"))
    }

    /// The most records that [`Step::apply_batch`] gets at once.
    fn batch_size(&self) -> usize {
        1
    }

    /// One verdict for each candidate. Write this in place of `apply` where a model is faster on many.
    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
        candidates.iter_mut().map(|candidate| self.apply(*candidate)).collect()
    }
}

/// A step with its options applied, whether it is linked in or loaded.
pub trait StepInstance: Send + Sync {
    fn fields(&self) -> Vec<String>;
    fn batch_size(&self) -> usize;
    fn conceals(&self) -> bool;
    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>>;
}

struct Configured<S>(S);

impl<S: Step> StepInstance for Configured<S> {
    fn fields(&self) -> Vec<String> {
        self.0.fields()
    }

    fn batch_size(&self) -> usize {
        self.0.batch_size()
    }

    fn conceals(&self) -> bool {
        S::CONCEALS
    }

    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
        self.0.apply_batch(candidates)
    }
}

/// The verdicts of a batch. A panic, or a wrong number of them, is a failure that the first candidate gets.
pub fn verdicts(step: &dyn StepInstance, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
    let count = candidates.len();
    let problem = match crate::processor::catch_panic(|| step.apply_batch(candidates)) {
        Ok(verdicts) if verdicts.len() == count => return verdicts,
        Ok(verdicts) => format!("gave {} verdicts for {count} records", verdicts.len()),
        Err(panic) if count > 1 => format!("{panic}, in the batch of {count} records that starts here"),
        Err(panic) => panic,
    };
    vec![Err(Reject::failed(problem)); count]
}

type Create = fn(&serde_json::Value, &mut dyn Setup) -> Result<Box<dyn StepInstance>, BadOption>;

/// Describes a step and makes instances of it.
#[derive(Clone, Copy)]
pub struct StepFactory {
    pub name: &'static str,
    pub about: &'static str,
    pub conceals: bool,
    /// The JSON Schema of the options.
    pub schema: fn() -> serde_json::Value,
    pub create: Create,
}

fn schema_of<S: Step>() -> serde_json::Value {
    let mut schema = options_schema::<S::Options>();
    if let Some(main) = S::MAIN {
        schema[MAIN_OPTION] = main.into();
    }
    schema
}

fn create<S: Step>(options: &serde_json::Value, setup: &mut dyn Setup) -> Result<Box<dyn StepInstance>, BadOption> {
    let options = serde_path_to_error::deserialize(options)
        .map_err(|error| BadOption::new(error.path().to_string(), error.inner()))?;
    Ok(Box::new(Configured(S::new(options, setup)?)))
}

impl StepFactory {
    pub const fn of<S: Step>() -> Self {
        Self { name: S::NAME, about: S::ABOUT, conceals: S::CONCEALS, schema: schema_of::<S>, create: create::<S> }
    }
}

inventory::collect!(StepFactory);
