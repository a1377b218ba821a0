//! Which files of a hub data set make up a subset and a split.

use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;
use regex::Regex;

use super::discover::data_files;
use super::walk::FoundFile;
use crate::config::{Input, Subset, TRAIN, nearest, subsets};
use crate::decode::read_text;
use crate::hub::{Repo, RepoKind};

const FORM: &str = "write it as hf://datasets/OWNER/NAME[@REVISION][/GLOB]";

fn matching(names: &[String], pattern: &str) -> Result<Vec<String>> {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    // The hub's patterns allow `**` inside a name, as in `data/**.parquet`.
    let glob = glob::Pattern::new(pattern).or_else(|_| glob::Pattern::new(&pattern.replace("**", "**/*")))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    Ok(names
        .iter()
        .filter(|name| glob.matches_with(name, options) || name.starts_with(&format!("{pattern}/")))
        .cloned()
        .collect())
}

/// The split that a file's name or folder says that it belongs to.
pub fn split_of(name: &str) -> Option<&str> {
    static NAMED: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            r"(?:^|/)(\w+)-\d{5}-of-\d{5}",
            r"(?:^|[-/._ 0-9])(train|validation|valid|dev|val|test|eval)(?:ing)?[-/._ 0-9]",
        ]
        .map(|pattern| Regex::new(pattern).expect("the pattern is valid"))
    });
    let usual = NAMED[1].captures(name).map(|found| found.extract::<1>().1[0]);
    let sharded = NAMED[0].captures(name).map(|found| found.extract::<1>().1[0]);
    sharded.filter(|sharded| usual.is_some_and(|usual| sharded.contains(usual))).or(usual)
}

pub fn by_split(names: Vec<String>, wanted: Option<&str>) -> Result<Vec<String>> {
    let splits: Vec<String> = names.iter().filter_map(|name| split_of(name)).unique().map(String::from).collect();
    let split = wanted.unwrap_or(TRAIN);
    let is_validation = |name: &str| ["validation", "valid", "dev", "val"].contains(&name);
    let belongs = |name: &String| match split_of(name) {
        Some(found) => found == split || (is_validation(found) && is_validation(split)),
        None => {
            (split == TRAIN && !splits.iter().any(|found| found == TRAIN))
                || name.split(['/', '-', '.']).any(|part| part == split)
        }
    };
    let files: Vec<String> = names.into_iter().filter(belongs).collect();
    ensure!(
        !files.is_empty(),
        "there is no split `{split}`\n  help: set `split`; {}",
        nearest(split, splits.iter().map(String::as_str))
    );
    Ok(files)
}

fn choose<'s>(subsets: &'s [Subset], wanted: Option<&str>) -> Result<&'s Subset> {
    let found = match (wanted, subsets) {
        (None, [only]) => Some(only),
        _ => subsets.iter().find(|subset| wanted.map_or(subset.is_default, |name| subset.name == name)),
    };
    let problem =
        wanted.map_or("the data set has several subsets".into(), |name| format!("there is no subset `{name}`"));
    found.ok_or_else(|| {
        anyhow!(
            "{problem}\n  help: set `subset`; {}",
            nearest(wanted.unwrap_or_default(), subsets.iter().map(|subset| &*subset.name))
        )
    })
}

fn by_card(names: Vec<String>, subsets: &[Subset], input: &Input) -> Result<Vec<String>> {
    if subsets.is_empty() {
        let Some(subset) = &input.subset else { return by_split(data_files(names, input)?, input.split.as_deref()) };
        let names: Vec<String> =
            names.into_iter().filter(|name| name.split(['/', '.']).any(|part| part == subset)).collect();
        ensure!(!names.is_empty(), "there is no subset `{subset}`");
        return by_split(data_files(names, input)?, input.split.as_deref());
    }
    let subset = choose(subsets, input.subset.as_deref())?;
    if subset.splits.is_empty() {
        let names = subset.folder.as_ref().map_or(Ok(names.clone()), |folder| matching(&names, folder))?;
        return by_split(data_files(names, input)?, input.split.as_deref());
    }
    let split = input.split.as_deref().unwrap_or(TRAIN);
    let patterns =
        subset.splits.iter().filter(|(name, _)| name == split).flat_map(|(_, patterns)| patterns).collect_vec();
    ensure!(
        !patterns.is_empty(),
        "there is no split `{split}`\n  help: set `split`; {}",
        nearest(split, subset.splits.iter().map(|(name, _)| &**name))
    );
    let files: Vec<String> =
        patterns.into_iter().map(|pattern| matching(&names, pattern)).flatten_ok().try_collect()?;
    data_files(files.into_iter().unique().collect(), input)
}

/// Each file's address and its path in the repository.
pub fn list(address: &str, input: &Input) -> Result<(Repo, Vec<FoundFile>)> {
    let (owner, rest) = address.strip_prefix("datasets/").and_then(|rest| rest.split_once('/')).context(FORM)?;
    let (name, pattern) = rest.split_once('/').unwrap_or((rest, ""));
    let (name, revision) = name
        .split_once('@')
        .map_or((name, input.revision.clone()), |(name, revision)| (name, Some(revision.replace("%2F", "/"))));
    let id = format!("{owner}/{name}");
    if !Repo::is_id(&id) {
        bail!(FORM);
    }
    let repo = Repo::open(RepoKind::Dataset, &id, revision.as_deref())?;
    let mut names = repo.list()?;
    names.sort();
    let has_card = names.iter().any(|name| name == "README.md");
    if !pattern.is_empty() {
        names = matching(&names, pattern)?;
    }
    let files = if pattern.is_empty() || input.subset.is_some() || input.split.is_some() {
        let card = if has_card { read_text(&repo.fetch("README.md")?)? } else { String::new() };
        let uses_card = pattern.is_empty() || input.subset.is_some();
        by_card(names, &subsets(if uses_card { &card } else { "" }), input)?
    } else {
        data_files(names, input)?
    };
    Ok((
        repo,
        files
            .into_iter()
            .map(|file| FoundFile { name: format!("hf://datasets/{id}/{file}"), path: file.into() })
            .collect(),
    ))
}
