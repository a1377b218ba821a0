//! Processors by name: those linked in, and those from the libraries that a recipe or a flag names.

mod callbacks;
mod checks;
mod entry;
mod library;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};

pub(crate) use checks::check_rows;
pub use entry::Entry;

use crate::config::nearest;
use crate::processor::{Factory, Instance, Vocabulary, catch_panic};

pub struct Registry {
    entries: Vec<Entry>,
}

impl Registry {
    /// The processors that `register!` linked into this program.
    pub fn linked() -> Self {
        let entry = |factory: &Factory| {
            let Factory { name, about, tokenizes, takes, schema, create } = *factory;
            Entry::new((name, about), schema(), tokenizes, takes, Box::new(create))
        };
        let mut entries: Vec<Entry> = inventory::iter::<Factory>.into_iter().map(entry).collect();
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Self { entries }
    }

    /// Adds a plugin's processors, and returns the file that `path` led to. Loading runs the library's code.
    /// A processor takes the place of a linked one of the same name.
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
        for entry in library::load(&real).with_context(|| format!("cannot load the plugin {}", file.display()))? {
            let replaces_built_in = self.get(&entry.name).is_ok_and(|taken| taken.library.is_none());
            if replaces_built_in {
                self.entries.retain(|known| known.name != entry.name);
            }
            if let Ok(taken) = self.get(&entry.name) {
                bail!(
                    "the plugin {} has a processor `{}`, but that name is taken ({})",
                    file.display(),
                    entry.name,
                    taken.origin()
                );
            }
            self.entries.push(Entry { library: Some(file.to_owned()), replaces_built_in, ..entry });
        }
        Ok(file.to_owned())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// The JSON Schema of recipes that use these processors.
    pub fn schema(&self) -> serde_json::Value {
        let options = self.entries.iter().map(|entry| {
            let mut options = entry.options.as_object().cloned().unwrap_or_default();
            options.retain(|key, _| key != "$schema" && key != "title");
            options.insert("description".into(), entry.about.clone().into());
            (entry.name.clone(), options.into())
        });
        crate::config::schema(&options.collect())
    }

    pub fn get(&self, name: &str) -> Result<&Entry> {
        match self.entries.iter().filter(|entry| entry.name == name).collect::<Vec<_>>()[..] {
            [entry] => Ok(entry),
            [] => {
                let names = self.entries.iter().map(|entry| entry.name.as_str());
                Err(anyhow!("unknown processor `{name}`\n  help: {}", nearest(name, names)))
            }
            _ => bail!("two processors named `{name}` are linked into this program"),
        }
    }

    pub fn create(
        &self,
        name: &str,
        options: &serde_json::Value,
        vocabulary: &dyn Vocabulary,
    ) -> Result<Box<dyn Instance>> {
        let entry = self.get(name)?;
        let created = catch_panic(|| (entry.create)(options, vocabulary)).flatten();
        let checked = created.and_then(|instance| checks::check_columns(&instance.columns()).map(|()| instance));
        checked.map_err(|problem| anyhow!("{}: {problem}", entry.label()))
    }
}
