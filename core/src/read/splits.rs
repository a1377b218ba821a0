//! The splits among the files of a folder or a glob.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use itertools::Itertools;
use regex::Regex;

use crate::config::{TRAIN, nearest};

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
