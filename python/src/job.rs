//! A recipe that is loaded, and what can be done with it. The work is done without the interpreter's lock.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail};
use pyo3::prelude::*;
use recipe_core::config::Override;
use recipe_core::manifest::hash;
use recipe_core::pipeline::{self, Progress, TriedRecord, on_threads};
use recipe_core::read::Digest;
use recipe_core::{Outcome as Ending, Recipe, RunOptions};
use serde_json::{Map, Value, json};

use crate::errors::Outcome;
use crate::functions::Functions;

const TOKENS_PREVIEWED: usize = 4_000;

pub type StandIns = BTreeMap<String, PathBuf>;

/// `keys` is a JSON object, whose keys may be dotted.
pub fn load(file: Option<&Path>, keys: &str, stand_ins: StandIns) -> Result<Recipe> {
    let overrides: Vec<Override> = serde_json::from_str::<Map<String, Value>>(keys)?.into_iter().collect();
    let mut recipe = match file {
        Some(file) => Recipe::load(file, &overrides)?,
        None => Recipe::from_keys(&overrides)?,
    };
    if let Some((_, path)) = overrides.iter().find(|(key, _)| key == "input.path") {
        recipe.replace_inputs(&[path.as_str().unwrap_or_default().to_owned()]);
    }
    recipe.origin.stand_ins = stand_ins;
    Ok(recipe)
}

#[pyclass(frozen)]
pub struct Job {
    recipe: Mutex<Recipe>,
    progress: Arc<Progress>,
}

impl Job {
    fn recipe(&self) -> Recipe {
        self.recipe.lock().expect("nothing panics with it").clone()
    }

    fn options(&self, functions: &Bound<Functions>, threads: usize) -> RunOptions {
        let registry = Some(functions.borrow().registry.clone());
        RunOptions { threads, registry, progress: self.progress.clone(), ..RunOptions::default() }
    }

    fn trying<T: Send>(
        &self,
        functions: &Bound<Functions>,
        work: impl FnOnce(&pipeline::Job) -> Result<T> + Send,
    ) -> Result<T> {
        let (recipe, registry) = (self.recipe(), functions.borrow().registry.clone());
        functions.py().detach(|| on_threads(0, || work(&pipeline::Job::with_registry(&recipe, registry)?)))
    }
}

/// Of a file, or of the files in a folder.
fn content_hash(path: &Path) -> Result<String> {
    if path.is_file() {
        return Ok(Digest::of_file(&[Digest::of(path, 0..path.metadata()?.len())?]));
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.sort();
    files.iter().map(|file| content_hash(file)).collect()
}

#[pymethods]
impl Job {
    #[new]
    fn new(file: Option<PathBuf>, keys: &str, stand_ins: StandIns) -> Outcome<Self> {
        Ok(Self { recipe: load(file.as_deref(), keys, stand_ins)?.into(), progress: Arc::default() })
    }

    fn scripts(&self) -> Vec<OsString> {
        self.recipe().scripts().into_iter().map(PathBuf::into_os_string).collect()
    }

    /// Gives the output a folder that is named after the recipe, its stand-ins and its `functions`.
    fn write_under(&self, py: Python, cache: PathBuf, functions: &str) -> Outcome<()> {
        let mut recipe = self.recipe();
        let paths = recipe.origin.stand_ins.values();
        let contents =
            py.detach(|| on_threads(0, || paths.map(|path| content_hash(path)).collect::<Result<Vec<_>>>()))?;
        let base = std::path::absolute(recipe.resolve("."))?;
        let name = hash(json!([recipe, base.to_string_lossy(), contents, functions]).to_string());
        recipe.output.path = cache.join(name).to_string_lossy().into_owned();
        if recipe.output.format.is_none() {
            recipe.origin.usual_format = Some(recipe_core::config::OutputFormat::Arrow);
        }
        *self.recipe.lock().expect("nothing panics with it") = recipe;
        Ok(())
    }

    fn run(&self, functions: &Bound<Functions>, threads: usize, overwrite: bool) -> Outcome<String> {
        let (recipe, options) = (self.recipe(), RunOptions { overwrite, ..self.options(functions, threads) });
        let whole = |ending| match ending {
            Ending::Whole { folder, was_up_to_date, loading_lines, .. } => Ok(
                json!({"folder": folder.to_string_lossy(), "was_up_to_date": was_up_to_date, "loading_lines": loading_lines}),
            ),
            Ending::Partial { .. } => bail!("the run has left tasks undone"),
        };
        Ok(functions.py().detach(|| recipe_core::run(&recipe, &options)).and_then(whole)?.to_string())
    }

    fn stats(&self, functions: &Bound<Functions>, threads: usize) -> Outcome<String> {
        let (recipe, options) = (self.recipe(), self.options(functions, threads));
        let inputs = functions.py().detach(|| pipeline::stats(&recipe, &options))?;
        let inputs =
            inputs.iter().map(|input| json!({"name": input.name, "records": input.records, "lengths": input.lengths}));
        Ok(Value::from_iter(inputs).to_string())
    }

    fn check(&self, functions: &Bound<Functions>, records: u64) -> Outcome<String> {
        Ok(json!(self.trying(functions, |job| job.check(records))?).to_string())
    }

    fn preview(&self, functions: &Bound<Functions>, records: u64, dropped: bool) -> Outcome<String> {
        let mut tried = self.trying(functions, |job| {
            job.check_inputs()?;
            job.try_records(records, if dropped { 0 } else { TOKENS_PREVIEWED })
        })?;
        TriedRecord::first_error(&mut tried)?;
        if !dropped {
            return Ok(json!(tried).to_string());
        }
        let groups = TriedRecord::by_reason(&tried);
        Ok(json!(Vec::from_iter(groups.iter().flat_map(|records| records.iter().take(3)))).to_string())
    }

    fn progress(&self) -> (&'static str, u64, u64) {
        self.progress.now()
    }

    fn cancel(&self) {
        self.progress.cancel();
    }
}
