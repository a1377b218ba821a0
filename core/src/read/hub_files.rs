//! Which files of a hub data set make up a subset and a split.

use std::collections::HashSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use super::hub_layout::{SPLIT_WORDS, Splits, is_passed_over, of_one_format, splits_by_name};
use super::kinds::{data_files, format_of, is_sidecar};
use super::splits::by_split;
use crate::config::{Input, InputFormat, Subset, TRAIN, front_matter, nearest, subsets};
use crate::decode::read_text;
use crate::hub::{Repo, RepoKind};

const FORM: &str = "write it as hf://datasets/OWNER/NAME[@REVISION][/GLOB]";

pub struct HubFiles {
    pub repo: Repo,
    pub id: String,
    /// Paths in the repository.
    pub files: Vec<String>,
    /// Data files that belong to no split.
    pub passed_over: Vec<String>,
}

fn matching(names: &[String], pattern: &str) -> Result<Vec<String>> {
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    // The hub's patterns allow `**` inside a name, as in `data/**.parquet`.
    let glob = glob::Pattern::new(pattern).or_else(|_| glob::Pattern::new(&pattern.replace("**", "**/*")))?;
    let options = glob::MatchOptions { require_literal_separator: true, ..Default::default() };
    let folder = format!("{pattern}/");
    Ok(names.iter().filter(|name| glob.matches_with(name, options) || name.starts_with(&folder)).cloned().collect())
}

fn choose<'s>(subsets: &'s [Subset], wanted: Option<&str>) -> Result<&'s Subset> {
    let found = match (wanted, subsets) {
        (None, [only]) => Some(only),
        _ => subsets.iter().find(|subset| wanted.map_or(subset.is_default, |name| subset.name == name)),
    };
    let problem =
        wanted.map_or("the data set has several subsets".into(), |name| format!("there is no subset `{name}`"));
    let names = subsets.iter().map(|subset| &*subset.name);
    found.ok_or_else(|| anyhow!("{problem}\n  help: set `subset`; {}", nearest(wanted.unwrap_or_default(), names)))
}

fn splits_of_subset(subset: &Subset, names: &[String], wanted: &str) -> Result<Splits> {
    let inside: Vec<String> =
        names.iter().filter_map(|name| name.strip_prefix(&subset.folder)).map(String::from).collect();
    let mut splits = if subset.splits.is_empty() { splits_by_name(&inside)? } else { Splits::new() };
    for (split, patterns) in &subset.splits {
        let files = splits.entry(split.clone()).or_default();
        for pattern in patterns {
            let found = matching(&inside, pattern)?;
            ensure!(
                !found.is_empty() || pattern.contains(['*', '?', '[']) || split != wanted,
                "its card names {pattern}, which is not there"
            );
            files.extend(found.into_iter().filter(|path| !is_passed_over(path, pattern)));
        }
    }
    for path in splits.values_mut().flatten() {
        path.insert_str(0, &subset.folder);
    }
    Ok(splits)
}

/// Takes the card's options for reading, where the recipe has none of its own.
fn apply_options(subset: &Subset, input: &mut Input) -> Result<()> {
    const UNSUPPORTED: [&str; 10] = [
        "names",
        "column_names",
        "header",
        "skiprows",
        "nrows",
        "usecols",
        "filters",
        "quotechar",
        "escapechar",
        "comment",
    ];
    for (key, value) in subset.keys.as_object().into_iter().flatten() {
        match (key.as_str(), value) {
            ("field", Value::String(field)) => input.records = input.records.take().or(Some(field.clone())),
            ("encoding", Value::String(encoding)) if !encoding.starts_with("utf-8") => {
                input.encoding = input.encoding.take().or(Some(encoding.clone()));
            }
            ("sample_by", _) if value == "document" => input.format = input.format.or(Some(InputFormat::Files)),
            ("sample_by", _) if value == "paragraph" => input.format = input.format.or(Some(InputFormat::Paragraphs)),
            ("quoting", _) => input.quoting = input.quoting.or(Some(value != 3)),
            ("sep" | "delimiter", Value::String(sign)) => {
                ensure!([",", "\t", ";"].contains(&&**sign), "its card parts cells at {value}")
            }
            _ => ensure!(!UNSUPPORTED.contains(&&**key), "its card sets `{key}`, which changes how its files are read"),
        }
    }
    Ok(())
}

/// The outer error is the hub's, and the inner the card's.
fn card_subsets(repo: &Repo, names: &[String]) -> Result<Result<Vec<Subset>>> {
    let text = |file: &str| {
        if names.iter().any(|name| name == file) { read_text(&repo.fetch(file)?) } else { Ok(String::new()) }
    };
    let standalone = text(".huggingface.yaml")?;
    Ok(subsets(&if standalone.contains("configs") { standalone } else { front_matter(&text("README.md")?) }))
}

/// The data set's id, its revision and its glob.
fn parse(address: &str) -> Result<(String, Option<String>, &str)> {
    let (owner, rest) = address.strip_prefix("datasets/").and_then(|rest| rest.split_once('/')).context(FORM)?;
    // `refs/convert/parquet` and `refs/pr/7` have slashes of their own.
    let slashes = if rest.split('/').next().is_some_and(|name| name.ends_with("@refs")) { 3 } else { 1 };
    let end = rest.match_indices('/').nth(slashes - 1).map_or(rest.len(), |(at, _)| at);
    let (name, revision) = match rest[..end].split_once('@') {
        Some((name, "~parquet")) => (name, Some("refs/convert/parquet".to_owned())),
        Some((name, revision)) => (name, Some(revision.replace("%2F", "/"))),
        None => (&rest[..end], None),
    };
    let id = format!("{owner}/{name}");
    ensure!(Repo::is_id(&id), FORM);
    Ok((id, revision, rest[end..].trim_start_matches('/')))
}

/// `input` gets the card's options for reading.
pub fn list(address: &str, input: &mut Input) -> Result<HubFiles> {
    let (id, revision, pattern) = parse(address)?;
    let repo = Repo::open(RepoKind::Dataset, &id, revision.or(input.revision.clone()).as_deref())?;
    let mut all = repo.list()?;
    all.sort();
    let mut names = if pattern.is_empty() { all.clone() } else { matching(&all, pattern)? };
    if !pattern.is_empty() && input.subset.is_none() {
        let files = data_files(names, input)?;
        let files = if input.split.is_some() { by_split(files, input.split.as_deref())? } else { files };
        return Ok(HubFiles { repo, id, files, passed_over: Vec::new() });
    }
    let cannot_tell = |why: anyhow::Error| {
        anyhow!(
            "cannot tell which files make up {id}: {why}\n  help: name them with a glob, as in hf://datasets/{id}/data/*.jsonl"
        )
    };
    let subsets = card_subsets(&repo, &all)?.map_err(cannot_tell)?;
    let script = format!("{}.py", id.rsplit('/').next().unwrap_or_default());
    if subsets.is_empty() && pattern.is_empty() && names.contains(&script) {
        return Err(cannot_tell(anyhow!(
            "it is made by the script {script}; `@refs/convert/parquet` may hold what that makes"
        )));
    }
    let wanted = input.split.clone().unwrap_or(TRAIN.into());
    let splits = if subsets.is_empty() {
        // Without a card, a subset is the name of a folder or a file.
        if let Some(subset) = &input.subset {
            names.retain(|name| name.split(['/', '.']).any(|part| part == subset));
            ensure!(!names.is_empty(), "there is no subset `{subset}`");
        }
        splits_by_name(&names)?
    } else {
        let subset = choose(&subsets, input.subset.as_deref())?;
        apply_options(subset, input).and_then(|()| splits_of_subset(subset, &names, &wanted)).map_err(cannot_tell)?
    };
    let usual = SPLIT_WORDS.iter().find(|(_, words)| words.contains(&&*wanted) && subsets.is_empty());
    let Some(in_split) = splits.get(&wanted).or_else(|| splits.get(usual?.0)) else {
        bail!(
            "there is no split `{wanted}`\n  help: set `split`, or name the files with a glob; {}",
            nearest(&wanted, splits.keys().map(String::as_str))
        );
    };
    // The recipe's own `format` settles which of several is meant.
    let chosen = match input.format.filter(|_| subsets.is_empty()) {
        Some(_) => data_files(in_split.clone(), input),
        None => of_one_format(in_split, subsets.is_empty()),
    };
    let files = chosen.map_err(cannot_tell)?;
    let others = splits.iter().filter(|(_, paths)| *paths != in_split).flat_map(|(_, paths)| paths);
    let placed: HashSet<&String> = files.iter().chain(others).collect();
    let is_unplaced =
        |name: &&String| subsets.is_empty() && !placed.contains(name) && format_of(name).is_some() && !is_sidecar(name);
    let passed_over = names.iter().filter(is_unplaced).cloned().collect();
    Ok(HubFiles { repo, id, files, passed_over })
}
