use std::path::PathBuf;
use std::sync::Arc;

use crate::example::Shape;
use crate::mapping::Ranking;
use crate::processor::{Instance, Vocabulary};
use crate::step::{BadOption, Setup, StepInstance};

type CreateProcessor = dyn Fn(&serde_json::Value, &dyn Vocabulary) -> Result<Box<dyn Instance>, String> + Send + Sync;
type CreateStep = dyn Fn(&serde_json::Value, &mut dyn Setup) -> Result<Box<dyn StepInstance>, BadOption> + Send + Sync;

#[derive(Clone)]
pub(super) enum Create {
    Processor(Arc<CreateProcessor>),
    Step(Arc<CreateStep>),
}

/// Each has its own names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntryKind {
    Processor,
    Step,
}

impl std::fmt::Display for EntryKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(if *self == EntryKind::Step { "step" } else { "processor" })
    }
}

/// Describes a step or a processor that a program makes while it runs.
pub struct Added {
    pub name: String,
    pub about: String,
    /// The JSON Schema of its options.
    pub options: serde_json::Value,
    /// The script that holds it, if a recipe names one under `plugins`.
    pub file: Option<PathBuf>,
    /// Changes whenever its results may. With none, no earlier work is reused.
    pub fingerprint: Option<String>,
}

#[derive(Clone)]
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
    /// That of [`Added`], if it was.
    pub(crate) fingerprint: Option<Option<String>>,
    pub(super) create: Create,
}

impl Entry {
    fn new((name, about): (&str, &str), options: serde_json::Value, create: Create) -> Self {
        let (name, about) = (name.to_owned(), about.to_owned());
        Self {
            name,
            about,
            library: None,
            options,
            tokenizes: false,
            takes_ranking: false,
            replaces_built_in: false,
            fingerprint: None,
            create,
        }
    }

    pub(super) fn of_processor(
        name_and_about: (&str, &str),
        mut options: serde_json::Value,
        tokenizes: bool,
        takes: Shape,
        create: Box<CreateProcessor>,
    ) -> Self {
        let takes_ranking = takes == Shape::Pair && Ranking::add_to_schema(&mut options);
        Self { tokenizes, takes_ranking, ..Self::new(name_and_about, options, Create::Processor(create.into())) }
    }

    pub(super) fn of_step(name_and_about: (&str, &str), options: serde_json::Value, create: Box<CreateStep>) -> Self {
        Self::new(name_and_about, options, Create::Step(create.into()))
    }

    pub fn kind(&self) -> EntryKind {
        match self.create {
            Create::Processor(_) => EntryKind::Processor,
            Create::Step(_) => EntryKind::Step,
        }
    }

    pub fn origin(&self) -> String {
        self.library.as_ref().map_or("built in".into(), |path| path.display().to_string())
    }

    /// How errors name it.
    pub fn label(&self) -> String {
        let from = self.library.as_ref().map(|path| format!(" from {}", path.display())).unwrap_or_default();
        format!("the {} `{}`{from}", self.kind(), self.name)
    }

    /// A notice, if it takes the place of a built-in one.
    pub(crate) fn replacement(&self) -> Option<String> {
        self.replaces_built_in.then(|| format!("{} takes the place of the built-in one", self.label()))
    }
}
