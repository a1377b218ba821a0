//! `recipe new --from`: another program's data settings as a recipe, with a list of what could not be carried over.

mod axolotl;
mod llamafactory;
mod settings;

use std::path::Path;

use anyhow::{Result, ensure};
use recipe_core::config::read_settings;
use serde_json::json;

use crate::changes::usage;
use settings::{Imported, Peek, Source};

/// `is_here` says that the recipe will lie in the current folder, so that relative paths can stay so.
pub fn import(file: &Path, names: &[String], is_here: bool, peek: Peek) -> Result<Imported> {
    let settings = read_settings(file).map_err(usage)?;
    ensure!(settings.is_object(), usage(format!("{} is no dataset_info.json and no Axolotl config", file.display())));
    let source = Source { folder: file.with_file_name(""), is_here, peek };
    let mut imported = if ["datasets", "pretraining_dataset"]
        .iter()
        .any(|key| settings[key].is_array() || settings[key].is_string())
    {
        ensure!(names.is_empty(), usage("an Axolotl config lists its data sets itself, so name none"));
        axolotl::import(settings, &source)?
    } else {
        let names: Vec<&str> = names.iter().flat_map(|list| list.split(',')).map(str::trim).collect();
        llamafactory::import(&settings, &names, &source)?
    };
    imported.recipe["output"] = json!("out/data");
    Ok(imported)
}
