//! `recipe_rs._native`: the engine, for the Python package beside it. `recipe_rs/_native.pyi` has the signatures.

mod chats;
mod errors;
mod functions;
mod job;
mod line;
mod processor;
mod step;

use pyo3::prelude::*;

// Records are many small allocations on every thread.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;
    use std::path::PathBuf;

    use pyo3::prelude::*;
    use recipe_cli::Embedding;
    use recipe_core::Registry;
    use recipe_core::config::{RecipeError, read_settings};
    use recipe_core::manifest::Manifest;
    use serde_json::json;

    #[pymodule_export]
    use crate::chats::Chats;
    use crate::errors::Outcome;
    #[pymodule_export]
    use crate::functions::Functions;
    #[pymodule_export]
    use crate::job::Job;

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }

    /// The command. `load` starts so many processes for some Python files, and returns their `Functions`.
    #[pyfunction]
    fn main(py: Python, arguments: Vec<OsString>, command: Vec<String>, load: Py<PyAny>) -> u8 {
        let load_scripts = move |files: &[PathBuf], processes: usize| {
            Python::attach(|py| {
                let files: Vec<_> = files.iter().map(|file| file.as_os_str()).collect();
                let functions = load.bind(py).call1((files, processes));
                let registry =
                    functions.and_then(|functions| Ok(functions.cast::<Functions>()?.borrow().registry.clone()));
                registry.map_err(|error| RecipeError(error.value(py).to_string()).into())
            })
        };
        py.detach(|| recipe_cli::main(arguments, Some(Embedding { command, load_scripts: Box::new(load_scripts) })))
    }

    /// Those that this process may use, which a container can limit.
    #[pyfunction]
    fn cores() -> usize {
        recipe_core::pipeline::cores()
    }

    /// What a recipe's file says. If it cannot be read, loading the recipe says why.
    #[pyfunction]
    fn settings(file: PathBuf) -> String {
        read_settings(&file).unwrap_or_default().to_string()
    }

    #[pyfunction]
    fn input_keys() -> Vec<String> {
        let keys = json!(recipe_core::config::Input::default());
        keys.as_object().into_iter().flat_map(|keys| keys.keys().cloned()).collect()
    }

    #[pyfunction]
    fn built_in_names() -> Vec<String> {
        Registry::linked().entries().iter().map(|entry| entry.name.clone()).collect()
    }

    #[pyfunction]
    fn manifest(py: Python, folder: PathBuf) -> Outcome<String> {
        Ok(json!(py.detach(|| Manifest::load(&folder))?).to_string())
    }

    #[pyfunction]
    fn report(py: Python, folder: PathBuf) -> Outcome<String> {
        Ok(py.detach(|| Manifest::report_in(&folder))?)
    }

    #[pyfunction]
    fn is_in_bucket(path: PathBuf) -> bool {
        recipe_core::config::is_in_bucket(path)
    }

    #[pyfunction]
    fn fetch(py: Python, manifest: &str, output: PathBuf, folder: PathBuf) -> Outcome<()> {
        let manifest: Manifest = serde_json::from_str(manifest)?;
        Ok(py.detach(|| recipe_core::pipeline::on_threads(0, || manifest.fetch(&output, &folder)))?)
    }

    #[pyfunction]
    fn summary(manifest: &str, folder: PathBuf) -> Outcome<String> {
        let lines = recipe_cli::summary(&serde_json::from_str(manifest)?, &folder);
        Ok(printable(&format!("{}\n{lines}", folder.display())))
    }

    #[pyfunction]
    fn printable(text: &str) -> String {
        recipe_core::show::printable(text).into_owned()
    }
}
