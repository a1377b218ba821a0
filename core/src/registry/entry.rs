use std::path::PathBuf;

use crate::processor::{Instance, Vocabulary};

type Create = dyn Fn(&serde_json::Value, &dyn Vocabulary) -> Result<Box<dyn Instance>, String> + Send + Sync;

pub struct Entry {
    pub name: String,
    pub about: String,
    /// The library that it came from; none if it is linked in.
    pub library: Option<PathBuf>,
    /// The JSON Schema of its options.
    pub options: serde_json::Value,
    pub tokenizes: bool,
    pub(super) create: Box<Create>,
}

impl Entry {
    pub fn origin(&self) -> String {
        self.library.as_ref().map_or("built in".into(), |path| path.display().to_string())
    }

    /// How errors name it.
    pub fn label(&self) -> String {
        let from = self.library.as_ref().map(|path| format!(" from {}", path.display())).unwrap_or_default();
        format!("the processor `{}`{from}", self.name)
    }
}
