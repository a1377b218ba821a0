//! The engine's errors as the package's exceptions.

use pyo3::prelude::*;
use recipe_core::errors::{ErrorKind, place_of};

pub struct Failure(anyhow::Error);

pub type Outcome<T> = Result<T, Failure>;

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl From<Failure> for PyErr {
    fn from(Failure(error): Failure) -> Self {
        let kind = format!("{:?}", ErrorKind::of(&error));
        let message = recipe_core::show::printable(&format!("{error:#}")).into_owned();
        let place = place_of(&error).map(|place| (place.file, place.line, place.reason));
        Python::attach(|py| {
            let errors = py.import("recipe_rs._errors");
            let exception = errors.and_then(|errors| errors.call_method1("from_engine", (kind, message, place)));
            exception.map_or_else(|broken| broken, PyErr::from_value)
        })
    }
}
