//! The command inside another program. The Python package runs it so, and lends it plugins written in Python.

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use recipe_core::Registry;

type LoadScripts = dyn Fn(&[PathBuf], usize) -> Result<Registry> + Send + Sync;

pub struct Embedding {
    /// What starts this command again, as on another node.
    pub command: Vec<String>,
    /// The linked processors and steps with those of some scripts, served by so many processes or, with 0, by this one.
    /// The registry serves until the next call.
    pub load_scripts: Box<LoadScripts>,
}

pub static EMBEDDING: OnceLock<Embedding> = OnceLock::new();

/// Without an embedding the scripts stay unloaded, and the engine says what to install.
pub fn registry_with(scripts: &[PathBuf], processes: usize) -> Result<Registry> {
    match EMBEDDING.get() {
        Some(embedding) if !scripts.is_empty() => (embedding.load_scripts)(scripts, processes),
        _ => Ok(Registry::linked()),
    }
}
