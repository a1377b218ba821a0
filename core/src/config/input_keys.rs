//! The keys of one input. Their doc comments are the schema's descriptions.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::keys::Named;
use super::quantity::Portion;

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Input {
    /// A file, a folder or a glob, on disk or at s3://, gs:// or az://; or hf://datasets/OWNER/NAME[@REV][/GLOB].
    pub path: String,
    /// By default, what the file's name says.
    pub format: Option<InputFormat>,
    /// Such as gbk. By default UTF-8, or UTF-16 with a byte order mark.
    pub encoding: Option<String>,
    /// For each wanted name: a path, a Jinja string, or null to leave the field out.
    #[serde(default)]
    pub fields: BTreeMap<String, Option<String>>,
    /// For each role in the data, the one that it stands for.
    #[serde(default)]
    pub roles: BTreeMap<String, RoleName>,
    /// The key of the list of records, where a JSON file is one object; `a.b` for one inside another.
    pub records: Option<String>,
    /// Whether the cells of a table are quoted. By default CSV's are, and TSV's unless its first rows show otherwise.
    pub quoting: Option<bool>,
    /// The sheet of a workbook that has several.
    pub sheet: Option<String>,
    /// The folder that the paths of images count from. By default, that of the data file.
    pub image_root: Option<String>,
    pub images: Option<ImageKeys>,
    /// Read only the first records.
    pub limit: Option<u64>,
    /// What the summary calls this input.
    pub name: Option<String>,
    /// Its part of the mixture's tokens.
    pub weight: Option<f64>,
    /// Train on so many of its records, such as 20k or 10%, drawn by lot after dedup and the split.
    pub sample: Option<Portion>,
    /// Write each of its training records this many times.
    pub repeat: Option<NonZeroU64>,
    /// Its own cleaning, applied before the recipe's.
    #[serde(default)]
    pub steps: Vec<Named>,
    /// Instead of the recipe's processor.
    pub processor: Option<Named>,
    /// The commit, branch or tag of a hub data set.
    pub revision: Option<String>,
    /// The subset of a hub data set.
    pub subset: Option<String>,
    /// The split of a hub data set or a folder.
    pub split: Option<String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageKeys {
    /// Decode each image whole, which finds damage that its start and end do not show.
    #[serde(default)]
    pub verify: bool,
}

impl Input {
    /// What the summary calls it.
    pub fn title(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.path)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RoleName {
    System,
    Developer,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum InputFormat {
    /// JSON Lines, an array, or objects one after another.
    #[serde(alias = "jsonl")]
    Json,
    Parquet,
    Arrow,
    Csv,
    Tsv,
    /// An Excel workbook.
    Xlsx,
    /// A web crawl: pages, or their text.
    #[serde(alias = "wet")]
    Warc,
    /// Plain text, a record for each line.
    #[serde(alias = "text", alias = "line")]
    Lines,
    /// Plain text, a record for each run of lines between blank ones.
    #[serde(alias = "paragraph")]
    Paragraphs,
    /// Plain text, a record for each file.
    #[serde(alias = "file")]
    Files,
}
