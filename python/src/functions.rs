//! The user's functions and classes, as entries of a registry.

use std::os::fd::{AsRawFd, IntoRawFd, RawFd};
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use recipe_core::Registry;
use recipe_core::config::RecipeError;
use recipe_core::prelude::BadOption;
use recipe_core::registry::Added;
use serde::Deserialize;
use serde_json::Value;

use crate::errors::Outcome;
use crate::line::{Lines, Remote, nothing_to_lend};
use crate::processor::PythonProcessor;
use crate::step::PythonStep;

#[derive(Deserialize)]
struct Definition {
    kind: String,
    name: String,
    about: String,
    options: Value,
    file: Option<PathBuf>,
    batch_size: Option<usize>,
    fingerprint: Option<String>,
}

#[pyclass]
pub struct Functions {
    pub registry: Registry,
    lines: Arc<Lines>,
    count: usize,
    /// A worker that is forked gets these too, and closes them.
    #[pyo3(get)]
    our_ends: Vec<RawFd>,
}

#[pymethods]
impl Functions {
    #[new]
    fn new() -> Self {
        Self { registry: Registry::linked(), lines: Arc::default(), count: 0, our_ends: Vec::new() }
    }

    /// Returns the worker's end of a new line, which is the caller's to close.
    fn connect(&mut self) -> PyResult<RawFd> {
        let (ours, theirs) = self.lines.connect()?;
        self.our_ends.push(ours.as_raw_fd());
        Ok(theirs.into_raw_fd())
    }

    /// Workers know each by the order in which it was added.
    fn add(&mut self, definition: &str) -> Outcome<()> {
        let Definition { kind, name, about, options, file, batch_size, fingerprint } =
            serde_json::from_str(definition)?;
        let added = Added { name: name.clone(), about, options, file, fingerprint };
        let (lines, function) = (self.lines.clone(), self.count);
        self.count += 1;
        let remote = move |options: &Value| Remote { lines: lines.clone(), function, options: options.clone() };
        let outcome = if kind == "step" {
            self.registry.add_step(added, move |options, _| {
                let remote = remote(options);
                remote.call("make_step", "", &mut nothing_to_lend).map_err(|reject| BadOption::new("", reject))?;
                Ok(Box::new(PythonStep { remote, name: name.clone(), batch_size }))
            })
        } else {
            self.registry.add_processor(added, move |options, _| Ok(Box::new(PythonProcessor::new(remote(options))?)))
        };
        Ok(outcome.map_err(|error| RecipeError(error.to_string()))?)
    }

    /// The exceptions that workers have reported, as JSON.
    fn failures(&self) -> Vec<String> {
        self.lines.failures()
    }

    fn hang_up(&self) {
        self.lines.hang_up();
    }
}
