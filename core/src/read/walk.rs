//! The files under a folder that match a pattern. Each is found once, however many links lead to it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::{MatchOptions, Pattern};
use walkdir::{DirEntry, WalkDir};

use crate::manifest::{MANIFEST, Manifest};
use crate::store::{Object, Version, at_once, is_in_bucket};

const OPTIONS: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

#[derive(Clone)]
pub struct FoundFile {
    /// From the folder, with `/` between its parts.
    pub name: String,
    pub path: PathBuf,
    /// Of an object that was listed.
    pub version: Option<Version>,
}

#[derive(Default)]
pub struct Walked {
    /// In the order of their names.
    pub files: Vec<FoundFile>,
    /// Earlier outputs, and further links to a file, each with the reason.
    pub passed_over: Vec<String>,
}

/// A name as text. Bytes that are not UTF-8 are spelled out, so that two such names stay apart.
fn spelled(name: &OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        text += chunk.valid();
        text.extend(chunk.invalid().iter().map(|byte| format!("%{byte:02X}")));
    }
    text
}

fn name_from(folder: &Path, path: &Path) -> String {
    path.strip_prefix(folder).unwrap_or(path).iter().map(spelled).collect::<Vec<_>>().join("/")
}

/// The one path that all ways to a file have in common. None if there is no such file on disk.
pub fn canonical(path: &Path) -> Option<PathBuf> {
    if is_in_bucket(path) { Some(path.to_owned()) } else { path.canonicalize().ok() }
}

/// `output` is canonical.
pub fn is_in(output: Option<&Path>, path: &Path) -> bool {
    output.is_some_and(|output| canonical(path).is_some_and(|path| path.starts_with(output)))
}

/// Nothing under `output`, or under another output of ours below `folder`, is found.
pub fn walk(folder: &Path, pattern: &str, output: Option<&Path>) -> Result<Walked> {
    if is_in_bucket(folder) { in_bucket(folder, pattern, output) } else { on_disk(folder, pattern, output) }
}

fn in_bucket(folder: &Path, pattern: &str, output: Option<&Path>) -> Result<Walked> {
    let whole = Pattern::new(pattern)?;
    let listed = Object::at(folder).and_then(|prefix| prefix.list(pattern.contains('/') || pattern.contains("**")));
    let mut listed = listed.with_context(|| format!("cannot list {}", folder.display()))?;
    listed.retain(|file| !is_in(output, &folder.join(&file.name)));

    let with_manifest = listed.iter().filter_map(|file| file.name.strip_suffix(MANIFEST)?.strip_suffix('/'));
    let with_manifest: Vec<String> = with_manifest.map(String::from).collect();
    let is_output = at_once(true, &with_manifest, |name| Manifest::is_in(&folder.join(name)))?;
    let outputs = with_manifest.iter().zip(is_output).filter_map(|(name, is_output)| is_output.then_some(name));
    let outputs: HashSet<&Path> = outputs.map(Path::new).collect();

    let mut walked = Walked::default();
    for file in listed.into_iter().filter(|file| whole.matches_with(&file.name, OPTIONS)) {
        match Path::new(&file.name).ancestors().find(|above| outputs.contains(above)) {
            Some(earlier) => walked.passed_over.push(format!("{} (an earlier output)", earlier.display())),
            None => {
                let path = folder.join(&file.name);
                walked.files.push(FoundFile { name: file.name, path, version: Some(file.version) });
            }
        }
    }
    walked.passed_over.dedup();
    Ok(walked)
}

fn on_disk(folder: &Path, pattern: &str, output: Option<&Path>) -> Result<Walked> {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let whole = Pattern::new(pattern)?;
    // Up to a `**`, each part of the pattern is for one depth.
    let parts: Vec<&str> = pattern.split('/').collect();
    let by_depth =
        parts.iter().take_while(|part| **part != "**").map(|part| Pattern::new(part)).collect::<Result<Vec<_>, _>>()?;
    let deepest = if by_depth.len() == parts.len() { parts.len() } else { usize::MAX };

    let mut outputs = Vec::new();
    let is_wanted = |entry: &DirEntry| {
        let name = spelled(entry.file_name());
        let fits = match by_depth.get(entry.depth() - 1) {
            Some(part) => part.matches_with(&name, OPTIONS),
            None => !name.starts_with('.') || pattern.contains("/."),
        };
        if !fits || is_in(output, entry.path()) {
            return false;
        }
        if entry.depth() < deepest && entry.file_type().is_dir() && Manifest::is_in(entry.path()).unwrap_or(false) {
            outputs.push(format!("{} (an earlier output)", name_from(folder, entry.path())));
            return false;
        }
        true
    };
    let mut walked = Walked::default();
    if !folder.is_dir() {
        return Ok(walked);
    }
    let entries = WalkDir::new(folder).min_depth(1).max_depth(deepest).follow_links(true).sort_by_file_name();
    for entry in entries.into_iter().filter_entry(is_wanted) {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            Err(error) if error.loop_ancestor().is_some() => continue,
            // A broken link is an error only if it turns out to be data.
            Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
                Some(link) => link.to_owned(),
                None => return Err(error).with_context(|| format!("cannot list {}", folder.display())),
            },
        };
        let name = name_from(folder, &path);
        if whole.matches_with(&name, OPTIONS) {
            walked.files.push(FoundFile {
                name,
                path: path.strip_prefix(".").unwrap_or(&path).to_owned(),
                version: None,
            });
        }
    }
    keep_each_file_once(folder, &mut walked)?;
    walked.passed_over.append(&mut outputs);
    Ok(walked)
}

/// A file goes by its own name if that was found, and else by the first link to it.
fn keep_each_file_once(folder: &Path, walked: &mut Walked) -> Result<()> {
    let root = folder.canonicalize()?;
    let real_paths: Vec<PathBuf> =
        walked.files.iter().map(|file| file.path.canonicalize().unwrap_or(file.path.clone())).collect();
    let is_own_name = |file: &FoundFile, real: &Path| real.starts_with(&root) && name_from(&root, real) == file.name;
    let mut seen: HashSet<&Path> = HashSet::new();
    for (file, real) in walked.files.iter().zip(&real_paths) {
        if is_own_name(file, real) {
            seen.insert(real);
        }
    }
    for (file, real) in std::mem::take(&mut walked.files).into_iter().zip(&real_paths) {
        if is_own_name(&file, real) || seen.insert(real) {
            walked.files.push(file);
        } else {
            walked.passed_over.push(format!("{} (a link to a file that is read)", file.name));
        }
    }
    Ok(())
}
