use std::path::PathBuf;

use crate::example::Shape;
use crate::mapping::Ranking;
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
    /// It takes pairs, and the engine's options for making them of scored replies stand among its own.
    pub(crate) takes_ranking: bool,
    pub(crate) replaces_built_in: bool,
    pub(super) create: Box<Create>,
}

impl Entry {
    pub(super) fn new(
        (name, about): (&str, &str),
        mut options: serde_json::Value,
        tokenizes: bool,
        takes: Shape,
        create: Box<Create>,
    ) -> Self {
        let takes_ranking = takes == Shape::Pair && Ranking::add_to_schema(&mut options);
        let (name, about) = (name.to_owned(), about.to_owned());
        Self { name, about, library: None, options, tokenizes, takes_ranking, replaces_built_in: false, create }
    }

    pub fn origin(&self) -> String {
        self.library.as_ref().map_or("built in".into(), |path| path.display().to_string())
    }

    /// How errors name it.
    pub fn label(&self) -> String {
        let from = self.library.as_ref().map(|path| format!(" from {}", path.display())).unwrap_or_default();
        format!("the processor `{}`{from}", self.name)
    }
}
