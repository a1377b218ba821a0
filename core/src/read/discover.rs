//! An input's `path` to the files that it means.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::hub_files::{self, HubFiles};
use super::kinds::{data_files, format_of, is_sidecar, is_unreadable, unreadable};
use super::source::Source;
use super::splits::{by_split, split_of};
use super::walk::{FoundFile, canonical, is_in, walk};
use crate::config::{Input, InputFormat, TRAIN, nearest, spelled};
use crate::decode::read_text;
use crate::hub::Repo;
use crate::store::{StoredFile, is_in_bucket, path_from};

/// An input's files, in the order in which they are read. Those on the hub are fetched when they are reached.
pub struct Listing {
    input: Input,
    /// With their paths on disk or in the repository.
    files: Vec<FoundFile>,
    repo: Option<Repo>,
    /// The files of a folder that are not read, sidecars aside.
    pub passed_over: Vec<String>,
}

impl Listing {
    /// The caller has written the file, so none of the input's keys about files apply.
    pub(crate) fn of_stand_in(name: &str, file: &Path) -> Self {
        let input = Input { format: format_of(&file.to_string_lossy()), ..Input::default() };
        let files = vec![FoundFile { name: name.to_owned(), path: file.to_owned(), version: None }];
        Self { input, files, repo: None, passed_over: Vec::new() }
    }

    pub fn commit(&self) -> Option<String> {
        self.repo.as_ref().map(|repo| repo.commit.clone())
    }

    pub fn sources(&self) -> impl Iterator<Item = Result<Source>> {
        self.files.iter().map(|FoundFile { name, path, version }| {
            let format = self.input.format.or_else(|| format_of(name)).context("the format was checked")?;
            let path = self.repo.as_ref().map_or(Ok(path.clone()), |repo| repo.fetch(&path.to_string_lossy()))?;
            let Input { encoding, records, quoting, sheet, .. } = self.input.clone();
            Ok(Source { path, version: version.clone(), name: name.clone(), format, encoding, records, quoting, sheet })
        })
    }
}

/// Lists an input's files. Nothing under `output` is among them.
pub fn discover(input: &Input, base: &Path, output: Option<&Path>) -> Result<Listing> {
    if let Some(label) = &input.encoding {
        let known = ["utf-8", "gbk", "gb18030", "big5", "shift_jis", "euc-kr", "utf-16le", "utf-16be", "windows-1252"];
        ensure!(
            encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).is_some(),
            "unknown encoding `{label}`\n  help: {}",
            nearest(label, known)
        );
    }
    let (output, mut passed_over) = (output.and_then(canonical), Vec::new());
    let mut as_read = input.clone();
    let (repo, files) = match input.path.strip_prefix("hf://") {
        Some(address) => {
            let HubFiles { repo, id, files, passed_over: unplaced } = hub_files::list(address, &mut as_read)?;
            passed_over = unplaced;
            let found = |file: String| FoundFile {
                name: format!("hf://datasets/{id}/{file}"),
                path: file.into(),
                version: None,
            };
            (Some(repo), files.into_iter().map(found).collect())
        }
        None => (None, stored(input, base, output.as_deref(), &mut passed_over)?),
    };
    ensure!(!files.is_empty(), "no data file matches {}", input.path);
    for FoundFile { name, .. } in &files {
        check_format(name, &as_read)?;
    }
    Ok(Listing { input: as_read, files, repo, passed_over })
}

fn check_format(name: &str, input: &Input) -> Result<()> {
    let format = match input.format.or_else(|| format_of(name)) {
        Some(format) => format,
        None if is_unreadable(name) => return Err(unreadable(name)),
        None => bail!(
            "the name of {name} does not tell its format\n  help: set `format` in the input: json, parquet, arrow, csv, tsv, xlsx or lines"
        ),
    };
    let keys = [
        ("records", input.records.is_some(), format == InputFormat::Json),
        ("quoting", input.quoting.is_some(), matches!(format, InputFormat::Csv | InputFormat::Tsv)),
        ("sheet", input.sheet.is_some(), format == InputFormat::Xlsx),
    ];
    for (key, is_set, suits) in keys {
        ensure!(!is_set || suits, "`{key}` does not apply to {name}, which is {}", spelled(&format));
    }
    Ok(())
}

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// On disk or in a bucket.
fn stored(input: &Input, base: &Path, output: Option<&Path>, passed_over: &mut Vec<String>) -> Result<Vec<FoundFile>> {
    ensure!(
        input.subset.is_none() && input.revision.is_none(),
        "`subset` and `revision` are for hf://datasets/ inputs"
    );
    let path = path_from(base, &input.path);
    ensure!(
        !is_in(output, &path),
        "{} lies in the output, which the run would replace\n  help: choose another output",
        input.path
    );
    let in_folder = |passed_over| {
        let files = folder(&path, input, output, passed_over)?;
        Ok(named_from(&format!("{}/", input.path.trim_end_matches('/')), files))
    };
    let is_prefix = is_in_bucket(&path) && (input.path.ends_with('/') || input.path.matches('/').count() == 2);
    if path.is_dir() || is_prefix {
        return in_folder(passed_over);
    }
    let files = match StoredFile::at(&path).and_then(|file| file.bytes().map(|_| file)) {
        Ok(StoredFile { version, .. }) if version.is_some() || path.is_file() => {
            vec![FoundFile { name: input.path.clone(), path, version }]
        }
        Ok(_) => {
            bail!(
                "{} is not a regular file\n  help: a run cuts its inputs and can go back to them, so save it to a file first",
                path.display()
            )
        }
        Err(_) if input.path.contains(WILDCARDS) => {
            let wildcard = input.path.find(WILDCARDS).unwrap_or_default();
            let (start, pattern) = input.path.split_at(input.path[..wildcard].rfind('/').map_or(0, |slash| slash + 1));
            let mut walked = walk(&path_from(base, start), pattern, output)?;
            passed_over.append(&mut walked.passed_over);
            named_from(start.trim_start_matches("./"), walked.files)
        }
        // A listing also says why a request is refused, which the answer about one object does not.
        Err(error) if is_in_bucket(&path) && error.kind() != ErrorKind::Other => return in_folder(passed_over),
        Err(error) => return Err(anyhow!("cannot read {}: {error}", path.display())),
    };
    ensure!(input.split.is_none(), "`split` in an input is for folders and hf://datasets/ inputs");
    Ok(files)
}

fn named_from(start: &str, files: Vec<FoundFile>) -> Vec<FoundFile> {
    files.into_iter().map(|file| FoundFile { name: format!("{start}{}", file.name), ..file }).collect()
}

fn folder(path: &Path, input: &Input, output: Option<&Path>, passed_over: &mut Vec<String>) -> Result<Vec<FoundFile>> {
    let mut walked = walk(path, "**/*", output)?;
    ensure!(!is_in_bucket(path) || !walked.files.is_empty(), "there is no object at or below {}", path.display());
    let listed = |name: &str| walked.files.iter().find(|file| file.name == name);
    let json = |name: &str| match listed(name).map(|file| read_text(&file.path)) {
        // A failed request must not change which files are read.
        Some(Err(error)) if is_in_bucket(path) => Err(error),
        Some(Ok(text)) => Ok(serde_json::from_str(&text).unwrap_or_default()),
        _ => Ok(serde_json::Value::Null),
    };
    if let Some(splits) = json("dataset_dict.json")?["splits"].as_array() {
        let split = input.split.as_deref().unwrap_or(TRAIN);
        ensure!(
            splits.contains(&split.into()),
            "there is no split `{split}`\n  help: {}",
            nearest(split, splits.iter().filter_map(|name| name.as_str()))
        );
        return Ok(named_from(&format!("{split}/"), folder(&path.join(split), input, output, passed_over)?));
    }
    // `save_to_disk` lists its files; other Arrow files there are caches.
    if let Some(files) = json("state.json")?["_data_files"].as_array() {
        let unlisted = |name: &str| FoundFile { name: name.to_owned(), path: path.join(name), version: None };
        let names = files.iter().filter_map(|file| file["filename"].as_str());
        return Ok(names.map(|name| listed(name).cloned().unwrap_or_else(|| unlisted(name))).collect());
    }
    let mut names = data_files(walked.files.iter().map(|file| file.name.clone()).collect(), input)?;
    if input.split.is_some() {
        names = by_split(names, input.split.as_deref())?;
    } else {
        let splits = names.iter().filter_map(|name| split_of(name)).unique().collect_vec();
        ensure!(
            splits.len() < 2 || !splits.contains(&TRAIN),
            "{} holds the splits {}\n  help: pick one with `split` in the input, or take every file with a glob such as `{}/**/*`",
            input.path,
            splits.join(", "),
            input.path.trim_end_matches('/')
        );
    }
    let read: HashSet<String> = names.into_iter().collect();
    let (files, mut others): (Vec<_>, Vec<_>) = walked.files.into_iter().partition(|file| read.contains(&file.name));
    // Those that belong to no split come first, since nobody meant to leave them out.
    others.sort_by_key(|file| split_of(&file.name).is_some());
    passed_over.extend(others.into_iter().map(|file| file.name).filter(|name| !is_sidecar(name)));
    passed_over.append(&mut walked.passed_over);
    Ok(files)
}
