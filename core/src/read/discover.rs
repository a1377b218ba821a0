//! An input's `path` to the files that it means.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use itertools::Itertools;

use super::hub_files::{self, by_split, split_of};
use super::{Source, stream};
use crate::config::{Input, InputFormat, TRAIN, nearest, spelled};
use crate::decode::read_text;
use crate::hub::Repo;

/// Whether a file is one of those that lie beside data and are not data.
fn is_sidecar(path: &str) -> bool {
    const RECORDS: [&str; 6] = [
        "dataset_info.json",
        "dataset_infos.json",
        "dataset_dict.json",
        "state.json",
        "manifest.json",
        "rejects.jsonl",
    ];
    let file = path.rsplit('/').next().unwrap_or_default().to_lowercase();
    let (stem, ending) = file.split_once('.').unwrap_or((&file, "txt"));
    path.split('/').any(|part| part.starts_with('.') || ["__MACOSX", "__pycache__"].contains(&part))
        || RECORDS.contains(&&*file)
        || (["readme", "license", "licence"].contains(&stem) && (ending.ends_with("md") || ending.ends_with("txt")))
}

pub(super) fn format_of(name: &str) -> Option<InputFormat> {
    Some(match stream::compression(name).1.rsplit_once('.')?.1 {
        "json" | "jsonl" | "ndjson" => InputFormat::Json,
        "parquet" | "pq" => InputFormat::Parquet,
        "arrow" | "feather" | "ipc" => InputFormat::Arrow,
        "csv" => InputFormat::Csv,
        "tsv" => InputFormat::Tsv,
        "txt" | "text" => InputFormat::Lines,
        "md" => InputFormat::Files,
        _ => return None,
    })
}

/// Picks the data among the files of a folder or repository, given by relative paths.
pub(super) fn data_files(names: Vec<String>, input: &Input) -> Result<Vec<String>> {
    let is_text = |format| matches!(format, InputFormat::Lines | InputFormat::Paragraphs | InputFormat::Files);
    let names: Vec<String> = names.into_iter().filter(|name| !is_sidecar(name)).collect();
    let fits = |name: &&String| {
        format_of(name)
            .is_some_and(|found| input.format.is_none_or(|given| given == found || (is_text(given) && is_text(found))))
    };
    let data: Vec<String> = names.iter().filter(fits).cloned().collect();
    let formats = data
        .iter()
        .filter_map(|name| Some((format_of(name)?, name)))
        .unique_by(|(format, _)| is_text(*format))
        .collect_vec();
    if let [(_, one), (_, other)] = formats[..] {
        bail!(
            "there is plain text beside other data ({one}, {other})\n  help: say which to read with a glob, or with `format`"
        );
    }
    let unreadable = ["xlsx", "xls", "zip", "tar", "bz2", "xz", "7z", "lz4", "br"];
    if let Some(name) = names
        .iter()
        .find(|name| input.format.is_none() && unreadable.iter().any(|ending| name.ends_with(&format!(".{ending}"))))
    {
        bail!(
            "{name} may be data, but its format cannot be read\n  help: unpack or convert it, or leave it out with a glob"
        );
    }
    Ok(if data.is_empty() && input.format.is_some() { names } else { data })
}

/// An input's files, in the order in which they are read. Those on the hub are fetched when they are reached.
pub struct Listing {
    input: Input,
    /// Each file's name, and its path on disk or in the repository.
    files: Vec<(String, PathBuf)>,
    repo: Option<Repo>,
    /// The files of a folder that are not read, sidecars aside.
    pub passed_over: Vec<String>,
}

impl Listing {
    pub fn commit(&self) -> Option<String> {
        self.repo.as_ref().map(|repo| repo.commit.clone())
    }

    pub fn sources(&self) -> impl Iterator<Item = Result<Source>> {
        self.files.iter().map(|(name, path)| {
            let format = self.input.format.or_else(|| format_of(name)).context("the format was checked")?;
            let path = self.repo.as_ref().map_or(Ok(path.clone()), |repo| repo.fetch(&path.to_string_lossy()))?;
            Ok(Source { path, name: name.clone(), format, encoding: self.input.encoding.clone() })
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
    let (output, mut passed_over) = (output.and_then(|output| output.canonicalize().ok()), Vec::new());
    let (repo, files) = match input.path.strip_prefix("hf://") {
        Some(address) => hub_files::list(address, input).map(|(repo, files)| (Some(repo), files))?,
        None => (None, local(input, base, output.as_deref(), &mut passed_over)?),
    };
    ensure!(!files.is_empty(), "no data file matches {}", input.path);
    if let Some((name, _)) = files.iter().find(|(name, _)| input.format.or_else(|| format_of(name)).is_none()) {
        let formats = [
            InputFormat::Json,
            InputFormat::Parquet,
            InputFormat::Arrow,
            InputFormat::Csv,
            InputFormat::Tsv,
            InputFormat::Lines,
        ];
        bail!(
            "the name of {name} does not tell its format\n  help: set `format` in the input: {}",
            formats.iter().map(spelled).join(", ")
        );
    }
    Ok(Listing { input: input.clone(), files, repo, passed_over })
}

/// `output` is canonical.
fn is_in(output: Option<&Path>, path: &Path) -> bool {
    output.is_some_and(|output| path.canonicalize().is_ok_and(|path| path.starts_with(output)))
}

fn walk(folder: &Path, pattern: &str, output: Option<&Path>) -> Result<Vec<PathBuf>> {
    let escaped = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
    let paths =
        glob::glob_with(&escaped.to_string_lossy(), options)?.filter_ok(|path| !path.is_dir() && !is_in(output, path));
    Ok(paths.collect::<Result<_, _>>()?)
}

fn relative(path: &Path, to: &Path) -> String {
    let tidy =
        |path: &Path| path.components().filter(|part| *part != std::path::Component::CurDir).collect::<PathBuf>();
    tidy(path).strip_prefix(tidy(to)).unwrap_or(path).to_string_lossy().replace('\\', "/")
}

fn local(
    input: &Input,
    base: &Path,
    output: Option<&Path>,
    passed_over: &mut Vec<String>,
) -> Result<Vec<(String, PathBuf)>> {
    ensure!(
        input.subset.is_none() && input.revision.is_none(),
        "`subset` and `revision` are for hf://datasets/ inputs"
    );
    let path = base.join(&input.path);
    ensure!(
        !is_in(output, &path),
        "{} lies in the output, which the run would replace\n  help: choose another output",
        input.path
    );
    if path.is_dir() {
        let inside = |name: String| (format!("{}/{name}", input.path.trim_end_matches('/')), path.join(name));
        return Ok(folder(&path, input, output, passed_over)?.into_iter().map(inside).collect());
    }
    ensure!(input.split.is_none(), "`split` in an input is for folders and hf://datasets/ inputs");
    match path.metadata() {
        Ok(file) if file.is_file() => Ok(vec![(input.path.clone(), path)]),
        Ok(_) => {
            bail!("{} is not a regular file\n  help: inputs are read twice, so save it to a file first", path.display())
        }
        Err(_) if input.path.contains(['*', '?', '[']) => {
            let name = |path: &Path| {
                if Path::new(&input.path).is_absolute() { path.display().to_string() } else { relative(path, base) }
            };
            Ok(walk(base, &input.path, output)?.into_iter().map(|path| (name(&path), path)).collect())
        }
        Err(error) => Err(anyhow!("cannot read {}: {error}", path.display())),
    }
}

fn folder(path: &Path, input: &Input, output: Option<&Path>, passed_over: &mut Vec<String>) -> Result<Vec<String>> {
    let json = |name: &str| {
        read_text(&path.join(name))
            .ok()
            .and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok())
            .unwrap_or_default()
    };
    if let Some(splits) = json("dataset_dict.json")["splits"].as_array() {
        let split = input.split.as_deref().unwrap_or(TRAIN);
        ensure!(
            splits.contains(&split.into()),
            "there is no split `{split}`\n  help: {}",
            nearest(split, splits.iter().filter_map(|name| name.as_str()))
        );
        return Ok(folder(&path.join(split), input, output, passed_over)?
            .into_iter()
            .map(|name| format!("{split}/{name}"))
            .collect());
    }
    // `save_to_disk` lists its files; other Arrow files there are caches.
    if let Some(files) = json("state.json")["_data_files"].as_array() {
        return Ok(files.iter().filter_map(|file| file["filename"].as_str().map(String::from)).collect());
    }
    let all = walk(path, "**/*", output)?.iter().map(|file| relative(file, path)).collect_vec();
    let names = data_files(all.clone(), input)?;
    let read: HashSet<&String> = names.iter().collect();
    passed_over.extend(all.into_iter().filter(|name| !is_sidecar(name) && !read.contains(name)));
    if input.split.is_some() {
        return by_split(names, input.split.as_deref());
    }
    let splits = names.iter().filter_map(|name| split_of(name)).unique().collect_vec();
    ensure!(
        splits.len() < 2 || !splits.contains(&TRAIN),
        "{} holds the splits {}\n  help: pick one with `split` in the input, or take every file with a glob such as `**/*.jsonl`",
        input.path,
        splits.join(", ")
    );
    Ok(names)
}
