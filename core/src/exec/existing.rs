//! What an output folder holds already, and whether a run may replace it.

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use regex::Regex;

use super::images;
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use crate::errors::ErrorKind;
use crate::manifest::{Identity, MANIFEST, Manifest, REJECTS, REPORT};
use crate::resolve::Job;
use crate::store::{load, names};

pub fn stale(path: &Path, what: &str, changes: &[String]) -> Error {
    let shown: String = changes.iter().take(8).map(|change| format!("\n  - {change}")).collect();
    let help = "add --overwrite to replace it, or choose another output";
    ErrorKind::OutputExists.error(format!("{} holds {what}:{shown}\n  help: {help}", path.display()))
}

/// Whether a manifest that cannot be loaded was ours. Other programs have files of that name, and so have later versions.
fn is_damaged_output(path: &Path) -> bool {
    let is_of_later_version =
        load::<serde_json::Value>(&path.join(MANIFEST)).is_ok_and(|json| Manifest::is_of_later_format(&json));
    !is_of_later_version && [REJECTS, REPORT].iter().all(|name| path.join(name).is_file())
}

/// The manifest, if the folder holds this very output. An error if it holds something that may not be replaced.
/// `identity` has no hashes of the inputs yet.
pub fn up_to_date(
    path: &Path,
    identity: &Identity,
    (job, plan): (&Job, &Plan),
    options: &RunOptions,
) -> Result<Option<Box<Manifest>>> {
    if let Some(link) = [path.to_owned(), path.join("data")].iter().find(|link| link.is_symlink() && !link.exists()) {
        bail!("{} is a link to nothing\n  help: remove it, or make the folder that it names", link.display());
    }
    if !path.join(MANIFEST).exists() {
        // A commit that is cut short may leave a split's folder with nothing in it.
        let is_hidden = |name: &String| name.starts_with('.');
        let holds_nothing = |name: &String| path.join(name).is_dir() && names(&path.join(name)).iter().all(is_hidden);
        let Some(name) = names(path).into_iter().find(|name| !is_hidden(name) && !holds_nothing(name)) else {
            return Ok(None);
        };
        let help = "choose a new or empty folder; this one is never cleared";
        let problem = format!("{} holds {name}, which no finished run wrote\n  help: {help}", path.display());
        return Err(ErrorKind::OutputExists.error(problem));
    }
    let manifest = match Manifest::load(path) {
        Ok(manifest) => manifest,
        Err(error) if !is_damaged_output(path) => return Err(error),
        Err(_) if options.overwrite => return Ok(None),
        Err(_) => return Err(stale(path, "a damaged output", &[format!("{MANIFEST} cannot be read")])),
    };
    // Workers all carry the flag, and a late one must not start the run over. Only `plan` does that.
    let may_be_late = options.joins() && manifest.identity.before_reading() == *identity;
    if options.overwrite && !may_be_late {
        return Ok(None);
    }
    let mut identity = identity.clone();
    identity.fingerprints.inputs = plan.fingerprints(|file| plan.files[file].read_hash())?;
    identity.fingerprints.images = images::of_all(job, plan)?;
    // Only a worker of the last stage can come after the run that it belongs to.
    let is_unsure = identity.has_opaque_function() && options.stage != Some(Stage::Write);
    if identity.is_but_for_functions(&manifest.identity) && (is_unsure || manifest.identity != identity) {
        return Ok(None);
    }
    if manifest.identity != identity {
        let changes = identity.changes_since(&manifest.identity);
        return if options.overwrite { Ok(None) } else { Err(stale(path, "another output", &changes)) };
    }
    match manifest.verify(path) {
        problems if problems.is_empty() => Ok(Some(Box::new(manifest))),
        _ if options.overwrite => Ok(None),
        problems => Err(stale(path, "a damaged output", &problems)),
    }
}

/// The files of the output in a folder: those that its manifest lists or, if that is damaged, those named as ours are.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    let listed = Manifest::load(path)
        .map(|manifest| manifest.files.into_iter().map(|file| PathBuf::from(file.path)).collect::<Vec<_>>());
    let mut files = match listed {
        Ok(listed) if listed.iter().all(|file| path.join(file).exists()) => return Ok(listed),
        // A name in it may have been damaged, and the shard that it meant would be loaded with the new ones.
        Ok(listed) => listed,
        Err(_) if path.join(MANIFEST).exists() && is_damaged_output(path) => {
            [REJECTS, REPORT, "README.md", "dataset_dict.json"].map(PathBuf::from).to_vec()
        }
        Err(_) => return Ok(Vec::new()),
    };
    let in_split = Regex::new(r"^(\w+-\d{5,}-of-\d{5,}\.[\w.]+|state\.json|dataset_info\.json)$")?;
    for name in names(path).iter().filter(|name| !name.starts_with('.')) {
        let inside = names(&path.join(name)).into_iter().filter(|inner| in_split.is_match(inner));
        files.extend(inside.map(|inner| Path::new(name).join(inner)));
    }
    files.sort();
    files.dedup();
    Ok(files)
}
