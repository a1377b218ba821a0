//! Processors and steps by name: those linked in, and those from the libraries that a recipe or a flag names.

mod callbacks;
mod checks;
mod entry;
mod library;
mod loaded_step;
mod step_callbacks;
mod table;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

pub(crate) use checks::check_rows;
use entry::Create;
pub use entry::{Added, Entry, EntryKind};

use crate::config::{expand_step_options, nearest, widen_step_options};
use crate::example::Shape;
use crate::processor::{Factory, Instance, Processor, Vocabulary, catch_panic};
use crate::step::{BadOption, Setup, Step, StepFactory, StepInstance};

/// Whether a plugin is written in Python.
pub fn is_script(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "py")
}

#[derive(Clone)]
pub struct Registry {
    entries: Vec<Entry>,
}

fn processor_entry(factory: &Factory) -> Entry {
    let Factory { name, about, tokenizes, takes, schema, create } = *factory;
    Entry::of_processor((name, about), schema(), tokenizes, takes, Box::new(create))
}

fn step_entry(StepFactory { name, about, schema, create, .. }: &StepFactory) -> Entry {
    Entry::of_step((name, about), schema(), Box::new(*create))
}

impl Registry {
    pub fn empty() -> Self {
        Self { entries: Vec::new() }
    }

    /// The processors and steps that `register!` linked into this program.
    pub fn linked() -> Self {
        let mut entries: Vec<Entry> = inventory::iter::<Factory>.into_iter().map(processor_entry).collect();
        entries.extend(inventory::iter::<StepFactory>.into_iter().map(step_entry));
        entries.sort_by(|a, b| (a.kind(), &a.name).cmp(&(b.kind(), &b.name)));
        Self { entries }
    }

    /// Adds a processor to this registry alone. Like any that is added, it takes the place of a linked one of its name.
    pub fn register<P: Processor>(&mut self) -> Result<()> {
        self.add(processor_entry(&Factory::of::<P>()))
    }

    pub fn register_step<S: Step>(&mut self) -> Result<()> {
        self.add(step_entry(&StepFactory::of::<S>()))
    }

    /// Adds a processor of raw records that `create` makes from the recipe's options.
    pub fn add_processor(
        &mut self,
        added: Added,
        create: impl Fn(&serde_json::Value, &dyn Vocabulary) -> Result<Box<dyn Instance>, String> + Send + Sync + 'static,
    ) -> Result<()> {
        let entry =
            Entry::of_processor((&added.name, &added.about), added.options, false, Shape::Raw, Box::new(create));
        self.add(Entry { library: added.file, fingerprint: Some(added.fingerprint), ..entry })
    }

    pub fn add_step(
        &mut self,
        added: Added,
        create: impl Fn(&serde_json::Value, &mut dyn Setup) -> Result<Box<dyn StepInstance>, BadOption>
        + Send
        + Sync
        + 'static,
    ) -> Result<()> {
        let entry = Entry::of_step((&added.name, &added.about), added.options, Box::new(create));
        self.add(Entry { library: added.file, fingerprint: Some(added.fingerprint), ..entry })
    }

    fn add(&mut self, entry: Entry) -> Result<()> {
        let (kind, name) = (entry.kind(), &entry.name);
        let replaces_built_in = self.find(kind, name).is_ok_and(|taken| taken.library.is_none());
        if replaces_built_in {
            self.entries.retain(|known| known.kind() != kind || known.name != *name);
        }
        if let Ok(taken) = self.find(kind, name) {
            let holder =
                entry.library.as_ref().map_or("the program".into(), |file| format!("the plugin {}", file.display()));
            bail!("{holder} has a {kind} `{name}`, but that name is taken ({})", taken.origin());
        }
        self.entries.push(Entry { replaces_built_in, ..entry });
        Ok(())
    }

    /// Adds a plugin's processors and steps, and returns the file that `path` led to. Loading runs the library's code.
    /// Each takes the place of a linked one of the same name.
    pub fn load(&mut self, path: &Path) -> Result<PathBuf> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let decorated = [
            path.with_file_name(format!("{DLL_PREFIX}{}{DLL_SUFFIX}", name.replace('-', "_"))),
            path.with_file_name(format!("{DLL_PREFIX}{name}{DLL_SUFFIX}")),
            path.with_file_name(format!("{name}{DLL_SUFFIX}")),
        ];
        let Some(file) = decorated.iter().map(PathBuf::as_path).chain([path]).find(|file| file.is_file()) else {
            bail!("no plugin at {} or {}\n  help: build it first", path.display(), decorated[0].display())
        };
        let real = file.canonicalize()?;
        if self
            .entries
            .iter()
            .any(|entry| entry.library.as_ref().and_then(|known| known.canonicalize().ok()) == Some(real.clone()))
        {
            return Ok(file.to_owned());
        }
        if is_script(file) {
            let help = "install the wheel with `pip install recipe-rs`, and use the `recipe` that comes with it";
            bail!("{} is written in Python, which this build cannot run\n  help: {help}", file.display());
        }
        for entry in library::load(&real).with_context(|| format!("cannot load the plugin {}", file.display()))? {
            self.add(Entry { library: Some(file.to_owned()), ..entry })?;
        }
        Ok(file.to_owned())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The JSON Schema of recipes that use these processors and steps.
    pub fn schema(&self) -> serde_json::Value {
        let (mut processors, mut steps) = (serde_json::Map::new(), serde_json::Map::new());
        for entry in &self.entries {
            let mut options = entry.options.as_object().cloned().unwrap_or_default();
            options.retain(|key, _| key != "$schema" && key != "title");
            options.insert("description".into(), entry.about.clone().into());
            match entry.kind() {
                EntryKind::Processor => processors.insert(entry.name.clone(), options.into()),
                EntryKind::Step => steps.insert(entry.name.clone(), widen_step_options(&options.into())),
            };
        }
        crate::config::schema(&processors, &steps)
    }

    /// A processor.
    pub fn get(&self, name: &str) -> Result<&Entry> {
        self.find(EntryKind::Processor, name)
    }

    pub fn find(&self, kind: EntryKind, name: &str) -> Result<&Entry> {
        let of_kind = || self.entries.iter().filter(|entry| entry.kind() == kind);
        match of_kind().filter(|entry| entry.name == name).collect::<Vec<_>>()[..] {
            [entry] => Ok(entry),
            [] => bail!("unknown {kind} `{name}`\n  help: {}", nearest(name, of_kind().map(|entry| &*entry.name))),
            _ => bail!("two {kind}s named `{name}` are linked into this program"),
        }
    }

    /// The options may be in a short form.
    pub fn create_step(
        &self,
        name: &str,
        options: &serde_json::Value,
        setup: &mut dyn Setup,
    ) -> Result<Box<dyn StepInstance>, BadOption> {
        let entry = self.find(EntryKind::Step, name).map_err(|error| BadOption::new("", error))?;
        let Create::Step(create) = &entry.create else { unreachable!("it was found among the steps") };
        let options = expand_step_options(options.clone(), &entry.options);
        let created = catch_panic(|| create(&options, setup)).unwrap_or_else(|panic| Err(BadOption::new("", panic)));
        created.map_err(|bad| match entry.library {
            Some(_) => BadOption::new(bad.key, format!("{}: {}", entry.label(), bad.problem)),
            None => bad,
        })
    }

    pub fn create(
        &self,
        name: &str,
        options: &serde_json::Value,
        vocabulary: &dyn Vocabulary,
    ) -> Result<Box<dyn Instance>> {
        let entry = self.get(name)?;
        let Create::Processor(create) = &entry.create else { unreachable!("it was found among the processors") };
        let created = catch_panic(|| create(options, vocabulary)).flatten();
        let checked = created.and_then(|instance| checks::check_columns(&instance.columns()).map(|()| instance));
        checked.map_err(|problem| anyhow!("{}: {problem}", entry.label()))
    }
}
