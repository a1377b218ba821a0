//! The files and splits that `datasets` finds in a repository. The conformance suite compares the two.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use itertools::Itertools;
use regex::Regex;

/// The words that put a file in each of the usual splits.
pub const SPLIT_WORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "dev", "val"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
const IGNORED: [&str; 6] =
    ["README.md", "config.json", "dataset_info.json", "dataset_infos.json", "dummy_data.zip", "dataset_dict.json"];
/// Each ending with its loader. Of equally common endings, the earlier decides.
const READABLE: [(&str, &str); 8] = [
    ("parquet", "parquet"),
    ("arrow", "arrow"),
    ("jsonl", "json"),
    ("json", "json"),
    ("csv", "csv"),
    ("txt", "text"),
    ("tsv", "csv"),
    ("ndjson", "json"),
];
/// Endings for which `datasets` has a loader, and we have none.
#[rustfmt::skip]
const UNREADABLE: [&str; 24] = [
    "zip", "tar", "xml", "h5", "hdf5", "lance", "vortex", "conll", "conllu", "md", "toml", "pdf", "jpg", "jpeg", "png", "webp",
    "gif", "tiff", "wav", "mp3", "flac", "ogg", "mp4", "mkv",
];

/// Each split's files, in the order of reading.
pub type Splits = BTreeMap<String, Vec<String>>;

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Hidden files, folders like `__pycache__` and the repository's own files count only where the pattern names them.
pub fn is_passed_over(path: &str, pattern: &str) -> bool {
    let special = |path: &str| {
        let folders = path.rsplit('/').skip(1).filter(|part| part.starts_with("__")).count();
        (folders, path.split('/').filter(|part| part.starts_with('.') && *part != ".").count())
    };
    special(path) != special(pattern) || IGNORED.contains(&file_name(path)) && file_name(path) != file_name(pattern)
}

fn ending(path: &str) -> Option<&'static str> {
    let known = || READABLE.iter().map(|(ending, _)| *ending).chain(UNREADABLE);
    file_name(path).split('.').skip(1).find_map(|own| known().find(|ending| *ending == own))
}

fn loader(ending: &str) -> Option<&'static str> {
    READABLE.iter().find(|(known, _)| *known == ending).map(|(_, loader)| *loader)
}

/// The splits that the names of files and folders tell.
pub fn splits_by_name(paths: &[String]) -> Result<Splits> {
    let paths: Vec<&String> = paths.iter().filter(|path| !is_passed_over(path, "")).sorted().collect();
    let sharded = Regex::new(r"^data/([^/]*)-\d{5}-of-\d{5}[^/]*\.[^/]*$")?;
    let mut splits = Splits::new();
    for found in paths.iter().filter_map(|path| sharded.captures(path)) {
        splits.entry(found[1].to_owned()).or_default().push(found[0].to_owned());
    }
    // WORD stands alone, or is set off by a sign or a digit.
    let in_folder = ["(^|/)WORD/", "(^|/)WORD[-._ 0-9][^/]*/", "[-._ 0-9]WORD/", "[-._ 0-9]WORD[-._ 0-9][^/]*/"];
    let in_file_name = ["(^|/)WORD[-._ 0-9][^/]*$", "[-._ 0-9]WORD[-._ 0-9][^/]*$"];
    for patterns in [&in_folder[..], &in_file_name] {
        if !splits.is_empty() {
            return Ok(splits);
        }
        for (split, words) in SPLIT_WORDS {
            for (word, pattern) in words.iter().cartesian_product(patterns) {
                let pattern = Regex::new(&pattern.replace("WORD", word))?;
                for path in paths.iter().filter(|path| pattern.is_match(path)) {
                    splits.entry(split.to_owned()).or_default().push(path.to_string());
                }
            }
        }
    }
    if splits.is_empty() {
        splits.insert(SPLIT_WORDS[0].0.to_owned(), paths.into_iter().cloned().collect());
    }
    Ok(splits)
}

/// The files of a split that are read: those of its commonest format, so that a table in two formats is read once.
/// A card's subset has no such rule, and `may_choose` is false for it.
pub fn of_one_format(files: &[String], may_choose: bool) -> Result<Vec<String>> {
    let typed: Vec<(&String, &str)> = files.iter().unique().filter_map(|path| Some((path, ending(path)?))).collect();
    let is_data = |(path, _): &&(&String, &str)| !file_name(path).starts_with("metadata.");
    let counts = typed.iter().filter(is_data).counts_by(|(_, ending)| *ending);
    let rank = |ending: &str| READABLE.iter().position(|(known, _)| *known == ending).unwrap_or(READABLE.len());
    let commonest =
        typed.iter().min_by_key(|(_, ending)| (std::cmp::Reverse(counts.get(ending).copied()), rank(ending)));
    let Some((example, commonest)) = commonest else { bail!("it has no file in a format that `datasets` knows") };
    let Some(chosen) = loader(commonest) else {
        bail!("most of its files are like {example}, whose format cannot be read")
    };
    let mut read = Vec::new();
    for (path, ending) in &typed {
        if loader(ending) == Some(chosen) {
            read.push(path.to_string());
        } else {
            ensure!(may_choose && *ending != "zip", "{path} lies among files like {example}, and may be data too");
        }
    }
    Ok(read)
}
