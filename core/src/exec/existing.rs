//! What an output folder holds already, and whether a run may replace it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, bail};
use itertools::Itertools;
use regex::Regex;

use super::bucket_commit::note_on_manifest;
use super::images;
use super::options::{RunOptions, Stage};
use super::plan::Plan;
use crate::errors::ErrorKind;
use crate::manifest::{Identity, MANIFEST, Manifest, REJECTS, REPORT};
use crate::resolve::Job;
use crate::store::{Listed, Object, exists, is_in_bucket, load, names};

pub fn stale(path: &Path, what: &str, changes: &[String]) -> Error {
    let shown: String = changes.iter().take(8).map(|change| format!("\n  - {change}")).collect();
    let help = "add --overwrite to replace it, or choose another output";
    ErrorKind::OutputExists.error(format!("{} holds {what}:{shown}\n  help: {help}", path.display()))
}

/// Whether a manifest that cannot be loaded was ours. Other programs have files of that name, and so have later versions.
fn is_damaged_output(path: &Path) -> bool {
    let is_of_later_version = match load::<serde_json::Value>(&path.join(MANIFEST)) {
        // A request has failed, which says nothing about it.
        Err(error) if is_in_bucket(path) && error.is::<io::Error>() => return false,
        json => json.is_ok_and(|json| Manifest::is_of_later_format(&json)),
    };
    !is_of_later_version && [REJECTS, REPORT].iter().all(|name| exists(&path.join(name)).unwrap_or(false))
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
    if !exists(&path.join(MANIFEST))? {
        // A commit that is cut short may leave a split's folder with nothing in it.
        let is_hidden = |name: &String| name.starts_with('.');
        let holds_nothing = |name: &String| {
            path.join(name).is_dir() && names(&path.join(name)).is_ok_and(|inside| inside.iter().all(is_hidden))
        };
        let Some(name) = names(path)?.into_iter().find(|name| !is_hidden(name) && !holds_nothing(name)) else {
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
    let is_vouched_for = is_in_bucket(path)
        && manifest.identity.before_reading().fingerprints.inputs == identity.fingerprints.inputs
        && note_on_manifest(path)?.is_some_and(|note| note.starts_with(&plan.hash_of_stamps()));
    identity.fingerprints.inputs = match is_vouched_for {
        true => manifest.identity.fingerprints.inputs.clone(),
        false => plan.fingerprints(|file| plan.files[file].read_hash())?,
    };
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
    if is_in_bucket(path) && is_untouched(path, &manifest)? {
        return Ok(Some(Box::new(manifest)));
    }
    match manifest.verify(path) {
        problems if problems.is_empty() => Ok(Some(Box::new(manifest))),
        _ if options.overwrite => Ok(None),
        problems => Err(stale(path, "a damaged output", &problems)),
    }
}

/// Whether each object of an output has its size, and none was written after the manifest.
fn is_untouched(path: &Path, manifest: &Manifest) -> io::Result<bool> {
    let listed = Object::at(path)?.list(true)?;
    let by_name: HashMap<&str, &Listed> = listed.iter().map(|file| (&*file.name, file)).collect();
    let published = by_name.get(MANIFEST).map(|file| file.modified);
    Ok(manifest.files.iter().all(|file| {
        by_name
            .get(&*file.path)
            .is_some_and(|found| found.version.bytes == file.bytes && Some(found.modified) <= published)
    }))
}

/// The files of the output in a folder: those that its manifest lists or, if that is damaged, those named as ours are.
pub fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !exists(&path.join(MANIFEST))? {
        return Ok(Vec::new());
    }
    let mut present = HashSet::new();
    for name in names(path)?.into_iter().filter(|name| !name.starts_with('.')) {
        present.extend(names(&path.join(&name))?.iter().map(|inner| Path::new(&name).join(inner)));
        present.insert(name.into());
    }
    let listed = Manifest::load(path)
        .map(|manifest| manifest.files.into_iter().map(|file| PathBuf::from(file.path)).collect::<Vec<_>>());
    let mut files = match listed {
        Ok(listed) if listed.iter().all(|file| present.contains(file)) => return Ok(listed),
        // A name in it may have been damaged, and the shard that it meant would be loaded with the new ones.
        Ok(listed) => listed,
        Err(_) if is_damaged_output(path) => {
            [REJECTS, REPORT, "README.md", "dataset_dict.json"].map(PathBuf::from).to_vec()
        }
        Err(error) if is_in_bucket(path) => return Err(error),
        Err(_) => return Ok(Vec::new()),
    };
    let in_split = Regex::new(r"^[^/]+/(\w+-\d{5,}-of-\d{5,}\.[\w.]+|state\.json|dataset_info\.json)$")?;
    files.extend(
        present.into_iter().filter(|file| in_split.is_match(&file.iter().map(|part| part.to_string_lossy()).join("/"))),
    );
    files.sort();
    files.dedup();
    Ok(files)
}
