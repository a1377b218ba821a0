//! What a file is, by its name.

use anyhow::{Result, anyhow, bail};
use itertools::Itertools;

use super::stream;
use crate::config::{Input, InputFormat};

/// Whether a file is one of those that lie beside data and are not data.
pub fn is_sidecar(path: &str) -> bool {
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
    path.split('/')
        .any(|part| part.starts_with('.') || part.starts_with("~$") || ["__MACOSX", "__pycache__"].contains(&part))
        || RECORDS.contains(&&*file)
        || (["readme", "license", "licence"].contains(&stem) && (ending.ends_with("md") || ending.ends_with("txt")))
}

pub fn format_of(name: &str) -> Option<InputFormat> {
    Some(match stream::compression(name).1.rsplit_once('.')?.1 {
        "json" | "jsonl" | "ndjson" => InputFormat::Json,
        "parquet" | "pq" => InputFormat::Parquet,
        "arrow" | "feather" | "ipc" => InputFormat::Arrow,
        "csv" => InputFormat::Csv,
        "tsv" => InputFormat::Tsv,
        "xlsx" | "xlsm" => InputFormat::Xlsx,
        "warc" | "wet" => InputFormat::Warc,
        "txt" | "text" => InputFormat::Lines,
        "md" => InputFormat::Files,
        _ => return None,
    })
}

/// Whether a file may well be data, in a format that cannot be read.
pub fn is_unreadable(name: &str) -> bool {
    const ENDINGS: [&str; 12] = ["xls", "xlsb", "ods", "zip", "tar", "tgz", "rar", "7z", "lz4", "br", "avro", "orc"];
    stream::compression(name).1.rsplit_once('.').is_some_and(|(_, ending)| ENDINGS.contains(&ending))
}

pub fn unreadable(name: &str) -> anyhow::Error {
    anyhow!(
        "{name} may be data, but its format cannot be read\n  help: unpack it, or convert it to JSONL, CSV, xlsx or Parquet"
    )
}

/// Picks the data among the files of a folder or repository, given by relative paths.
pub fn data_files(names: Vec<String>, input: &Input) -> Result<Vec<String>> {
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
    // A packed file with no further ending does not say what it holds.
    let is_packed = |name: &str| format_of(name).is_none() && name.ends_with(".xz") | name.ends_with(".bz2");
    if let Some(name) = names.iter().find(|name| input.format.is_none() && (is_unreadable(name) || is_packed(name))) {
        bail!("{:#}, or leave it out with a glob", unreadable(name));
    }
    Ok(if data.is_empty() && input.format.is_some() { names } else { data })
}
