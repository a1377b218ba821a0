//! The flags that say which recipes are meant, and change them.

use std::path::{Path, PathBuf, absolute};

use anyhow::Result;
use clap::Args;
use recipe_core::config::{Override, RecipeError, check_address, is_in_bucket, parse_override};
use recipe_core::registry::is_script;
use recipe_core::{Recipe, Registry};
use serde_json::json;

use crate::embedding::registry_with;

#[derive(Args)]
pub struct Plugins {
    /// Also load this plugin: a library or a Python file
    #[arg(long = "plugin", value_name = "LIBRARY")]
    pub libraries: Vec<PathBuf>,
}

impl Plugins {
    /// With these plugins, and those of a recipe.
    pub fn registry(&self, recipe: Option<&Recipe>) -> Result<Registry> {
        let named = recipe.iter().flat_map(|recipe| recipe.plugins.iter().map(|name| recipe.resolve(name)));
        let files: Vec<PathBuf> = self.libraries.iter().cloned().chain(named).collect();
        let mut registry = registry_with(&Vec::from_iter(files.iter().filter(|file| is_script(file)).cloned()), 0)?;
        files.iter().try_for_each(|path| registry.load(path).map(drop)).map_err(usage)?;
        Ok(registry)
    }
}

pub fn usage(error: impl std::fmt::Display) -> anyhow::Error {
    RecipeError(format!("{error:#}")).into()
}

/// Flags that change a recipe. Their paths are relative to the current folder.
#[derive(Args)]
pub struct Changes {
    /// Read this instead; give it again for further inputs
    #[arg(long, value_name = "PATH")]
    pub input: Vec<String>,
    /// Use this folder, tokenizer.json or hub id instead
    #[arg(long, value_name = "PATH")]
    pub tokenizer: Option<String>,
    /// Write to this folder instead
    #[arg(long, value_name = "FOLDER")]
    pub output: Option<String>,
    /// Set any key, as in output.format=jsonl
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_override)]
    pub set: Vec<Override>,
    /// Read only the first N records of each input
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    pub limit: Option<u64>,
    #[command(flatten)]
    pub plugins: Plugins,
}

/// A path that means the same from the recipe's folder.
pub fn from_here(path: &str) -> Result<String> {
    check_address(path).map_err(usage)?;
    if path.starts_with("hf://") || is_in_bucket(path) {
        return Ok(path.into());
    }
    let whole = absolute(path).map_err(usage)?;
    let unnamable =
        || usage(format!("a recipe cannot name {}, which is not UTF-8\n  help: rename that folder", whole.display()));
    Ok(whole.to_str().ok_or_else(unnamable)?.to_owned())
}

/// As [`from_here`], but a name that is nothing on disk stays as it is: a hub id, or a template's name or text.
pub fn if_on_disk(name: &str) -> Result<String> {
    if Path::new(name).exists() { from_here(name) } else { Ok(name.into()) }
}

impl Changes {
    pub fn load(&self, file: &Path) -> Result<Recipe> {
        let mut overrides: Vec<Override> = Vec::new();
        if let Some(first) = self.input.first() {
            overrides.push(("input.path".into(), from_here(first)?.into()));
        }
        if let Some(tokenizer) = &self.tokenizer {
            overrides.push(("tokenizer.path".into(), if_on_disk(tokenizer)?.into()));
        }
        if let Some(output) = &self.output {
            overrides.push(("output.path".into(), from_here(output)?.into()));
        }
        for (key, value) in &self.set {
            let is_path = ["input", "tokenizer", "output", "path", "chat_template", "against"]
                .contains(&key.rsplit('.').next().unwrap_or(key));
            let moved = |path| if key.starts_with("output") { from_here(path) } else { if_on_disk(path) };
            overrides.push((
                key.clone(),
                value.as_str().filter(|_| is_path).map(moved).transpose()?.map_or(value.clone(), Into::into),
            ));
        }
        overrides.extend(self.limit.map(|limit| ("input.limit".into(), json!(limit))));
        let mut recipe = Recipe::load(file, &overrides)?;
        recipe.replace_inputs(&self.input.iter().map(|path| from_here(path)).collect::<Result<Vec<_>>>()?);
        self.plugins
            .libraries
            .iter()
            .try_for_each(|path| from_here(&path.to_string_lossy()).map(|path| recipe.plugins.push(path)))?;
        Ok(recipe)
    }

    /// These flags again, for another process in the same folder.
    pub fn to_arguments(&self) -> Vec<String> {
        let mut arguments: Vec<String> = self.input.iter().map(|path| format!("--input={path}")).collect();
        arguments.extend(self.tokenizer.iter().map(|path| format!("--tokenizer={path}")));
        arguments.extend(self.output.iter().map(|path| format!("--output={path}")));
        arguments.extend(self.set.iter().map(|(key, value)| format!("--set={key}={value}")));
        arguments.extend(self.limit.iter().map(|limit| format!("--limit={limit}")));
        arguments.extend(self.plugins.libraries.iter().map(|path| format!("--plugin={}", path.display())));
        arguments
    }
}

/// Each file, and each recipe directly in a folder.
pub fn recipe_files(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let mut inside = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
        inside.retain(|file| {
            file.is_file() && file.extension().is_some_and(|ending| ending == "yaml" || ending == "yml")
        });
        inside.sort();
        anyhow::ensure!(!inside.is_empty(), usage(format!("{} holds no .yaml file", path.display())));
        files.extend(inside);
    }
    Ok(files)
}
