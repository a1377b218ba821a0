//! Makes the steps that a recipe names, and notes what they declare.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::chain::{Chain, Made};
use crate::config::{Named, Recipe, RecipeError};
use crate::decode::read_text;
use crate::hub::{Repo, RepoKind};
use crate::manifest::FileHash;
use crate::registry::{Entry, EntryKind, Registry};
use crate::step::{Gauge, GaugeId, Setup};

/// By all the steps of a recipe.
#[derive(Default)]
pub struct Declared {
    pub files: Vec<FileHash>,
    pub gauges: Vec<Gauge>,
    pub notices: Vec<String>,
    pub functions: BTreeMap<String, Option<String>>,
}

impl Declared {
    pub fn note_use(&mut self, entry: &Entry) {
        self.notices.extend(entry.replacement());
        if let Some(fingerprint) = &entry.fingerprint {
            self.functions.insert(format!("{} `{}`", entry.kind(), entry.name), fingerprint.clone());
        }
    }
}

struct RecipeSetup<'a> {
    recipe: &'a Recipe,
    label: String,
    declared: &'a mut Declared,
}

/// The steps of an input or, without one, the recipe's own.
pub fn make_all(
    recipe: &Recipe,
    input: Option<usize>,
    registry: &Registry,
    declared: &mut Declared,
) -> Result<Chain, RecipeError> {
    let (list, list_key, prefix) = match input {
        Some(input) => (&recipe.input[input].steps, format!("input[{input}].steps"), "input_"),
        None => (&recipe.steps, "steps".to_owned(), ""),
    };
    let mut chain = Chain::default();
    for (index, Named { name, options }) in list.iter().enumerate() {
        let key = format!("{list_key}[{index}].{name}");
        let entry = registry.find(EntryKind::Step, name).map_err(|error| recipe.error(&key, error))?;
        declared.note_use(entry);
        let mut setup = RecipeSetup { recipe, label: format!("{prefix}{name}_{}", index + 1), declared };
        let instance = registry
            .create_step(name, options, &mut setup)
            .map_err(|bad| recipe.error(&format!("{key}.{}", bad.key), bad.problem))?;
        chain.0.push(Arc::new(Made { instance, label: entry.label() }));
    }
    Ok(chain)
}

/// `name` is `OWNER/NAME`, with the file's path after it unless only one has such an ending.
fn from_hub(name: &str, endings: &[&str]) -> Result<PathBuf> {
    let end_of_id = name.match_indices('/').nth(1).map_or(name.len(), |(slash, _)| slash);
    let (id, revision) =
        name[..end_of_id].split_once('@').map_or((&name[..end_of_id], None), |(id, at)| (id, Some(at)));
    if !id.contains('/') || !Repo::is_id(id) {
        bail!("it is no hub id either, which reads OWNER/NAME");
    }
    let repo = Repo::open(RepoKind::Model, id, revision)?;
    if let Some(file) = name[end_of_id..].strip_prefix('/') {
        anyhow::ensure!(crate::manifest::is_inside(file), "`{file}` is no path inside {id}");
        return repo.fetch(file);
    }
    let mut files = repo.list_as_far_as_known(&[])?;
    files.retain(|file| endings.iter().any(|ending| file.ends_with(ending)));
    match &files[..] {
        [only] => repo.fetch(only),
        [] => bail!("{id} has no file that ends in {}", endings.join(" or ")),
        [first, ..] => bail!("{id} has {}\n  help: name one, as in {id}/{first}", files.join(", ")),
    }
}

impl RecipeSetup<'_> {
    fn declare(&mut self, name: &str, path: PathBuf) -> Result<PathBuf> {
        self.declared.files.push(FileHash::of(&path, name)?);
        Ok(path)
    }
}

fn in_words(error: anyhow::Error) -> String {
    format!("{error:#}")
}

impl Setup for RecipeSetup<'_> {
    fn label(&self) -> String {
        self.label.clone()
    }

    fn file(&mut self, name: &str) -> Result<PathBuf, String> {
        self.declare(name, self.recipe.resolve(name)).map_err(in_words)
    }

    fn text(&mut self, name: &str) -> Result<String, String> {
        read_text(&self.file(name)?).map_err(|error| format!("{error:#}\n  help: save it as UTF-8"))
    }

    fn model(&mut self, name: &str, endings: &[&str]) -> Result<PathBuf, String> {
        let path = self.recipe.resolve(name);
        // A name in a folder that exists is a misspelt file, and the hub need not hear of it.
        if path.exists() || path.parent().is_some_and(|folder| folder.is_dir()) {
            return self.file(name);
        }
        let fetched = from_hub(name.trim_start_matches("hf://"), endings);
        let fetched = fetched.with_context(|| format!("there is no file {}", path.display()));
        fetched.and_then(|path| self.declare(name, path)).map_err(in_words)
    }

    fn gauge(&mut self, gauge: Gauge) -> GaugeId {
        self.declared.gauges.push(gauge);
        GaugeId(self.declared.gauges.len() as u32 - 1)
    }
}
