//! Tells the engine's errors apart. Each is an [`anyhow::Error`], whose message says what to do.

use std::fmt;

use crate::config::RecipeError;
use crate::read::AtLine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key, an option or a file that the recipe names is wrong.
    Recipe,
    /// The output folder holds something else.
    OutputExists,
    /// A record is malformed, or none is kept.
    Data,
    /// A step or a processor has failed on a record.
    Function,
    Cancelled,
    /// Such as a full disk or a damaged file.
    Other,
}

/// The record that an error is about.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    pub file: String,
    /// Or row, counted from 1.
    pub line: u64,
    /// What such records are counted as.
    pub reason: String,
}

#[derive(Debug)]
struct KindedError {
    kind: ErrorKind,
    place: Option<Place>,
    message: String,
}

impl fmt::Display for KindedError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for KindedError {}

impl ErrorKind {
    pub fn of(error: &anyhow::Error) -> Self {
        match error.downcast_ref::<KindedError>() {
            Some(error) => error.kind,
            None if error.is::<RecipeError>() => Self::Recipe,
            None if error.is::<AtLine>() => Self::Data,
            None => Self::Other,
        }
    }

    pub(crate) fn error(self, message: impl Into<String>) -> anyhow::Error {
        KindedError { kind: self, place: None, message: message.into() }.into()
    }

    pub(crate) fn error_at(self, place: Place, message: String) -> anyhow::Error {
        KindedError { kind: self, place: Some(place), message }.into()
    }
}

pub fn place_of(error: &anyhow::Error) -> Option<Place> {
    if let Some(AtLine { file, line, .. }) = error.downcast_ref() {
        return Some(Place { file: file.display().to_string(), line: *line, reason: "unreadable".into() });
    }
    error.downcast_ref::<KindedError>()?.place.clone()
}
