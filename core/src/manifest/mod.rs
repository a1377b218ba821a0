//! `manifest.json`: what an output was made from, and what it holds. It has no clock time and no host name.

mod files;
mod identity;

use std::collections::BTreeMap;
use std::io;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

use crate::config::{OutputFormat, Target};
use crate::lengths::LengthSummary;
use crate::processor::{KeptField, Reject, Verdict};
use crate::store;
pub use crate::store::FileHash;
pub use identity::{Fingerprints, Identity, InputFingerprint};

pub const FORMAT_VERSION: u32 = 1;
/// Goes up whenever some recipe gives other bytes than before. `tests/released/results.txt` holds it to that.
pub const RESULTS_VERSION: u32 = 5;
pub const MANIFEST: &str = "manifest.json";
pub const REJECTS: &str = "rejects.jsonl";
pub const REPORT: &str = "report.html";

pub type Counts = BTreeMap<String, u64>;

pub(crate) fn add_counts<K: Ord + Clone>(to: &mut BTreeMap<K, u64>, more: &BTreeMap<K, u64>) {
    for (key, count) in more {
        *to.entry(key.clone()).or_default() += count;
    }
}

/// As [`add_counts`], for paths of keys. Data may have ids for keys, so past a limit the last in the alphabet are counted
/// together. The sum does not depend on how the counts were grouped.
pub(crate) fn add_paths(to: &mut Counts, more: &Counts) {
    const MOST_PATHS: usize = 500;
    const FURTHER: &str = "(further keys)";
    add_counts(to, more);
    let mut further = to.remove(FURTHER).unwrap_or(0);
    while to.len() > MOST_PATHS
        && let Some((_, count)) = to.pop_last()
    {
        further += count;
    }
    if further > 0 {
        to.insert(FURTHER.into(), further);
    }
}

/// Whether a relative path stays inside the folder that it starts from.
pub(crate) fn is_inside(path: impl AsRef<Path>) -> bool {
    path.as_ref().components().all(|part| matches!(part, Component::Normal(_)))
}

/// Hashes are XXH3-128, in hexadecimal.
pub fn hash(bytes: impl AsRef<[u8]>) -> String {
    format!("{:032x}", xxh3_128(bytes.as_ref()))
}

/// `read` = `kept` + `dropped` + `rejected`. Each is counted where it happens, `kept` as rows are written.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records {
    pub read: u64,
    pub kept: u64,
    pub dropped: u64,
    pub rejected: u64,
    pub reasons: Reasons,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reasons {
    pub dropped: Counts,
    pub rejected: Counts,
}

impl Records {
    /// Those that have not been lost.
    pub(crate) fn left(&self) -> u64 {
        self.read - self.dropped - self.rejected
    }

    pub(crate) fn count_lost(&mut self, reject: &Reject) {
        let (total, reasons) = match reject.verdict {
            Verdict::Dropped => (&mut self.dropped, &mut self.reasons.dropped),
            Verdict::Rejected | Verdict::Failed => (&mut self.rejected, &mut self.reasons.rejected),
        };
        *total += 1;
        *reasons.entry(reject.reason.to_string()).or_default() += 1;
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.read += more.read;
        self.kept += more.kept;
        self.dropped += more.dropped;
        self.rejected += more.rejected;
        add_counts(&mut self.reasons.dropped, &more.reasons.dropped);
        add_counts(&mut self.reasons.rejected, &more.reasons.rejected);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Totals {
    pub rows: u64,
    /// Rows before packing.
    pub samples: u64,
    /// Without padding.
    pub tokens: u64,
    pub trained_tokens: u64,
    pub padding_tokens: u64,
    /// Left out by `drop_last`.
    pub dropped_tokens: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, more: &Self) {
        self.rows += more.rows;
        self.samples += more.samples;
        self.tokens += more.tokens;
        self.trained_tokens += more.trained_tokens;
        self.padding_tokens += more.padding_tokens;
        self.dropped_tokens += more.dropped_tokens;
    }
}

pub(crate) type Histogram = BTreeMap<u64, u64>;

pub(crate) fn histogram_bucket(length: u64) -> u64 {
    let spare_bits = length.max(4).ilog2() - 2;
    length >> spare_bits << spare_bits
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Split {
    #[serde(flatten)]
    pub totals: Totals,
    /// Each shard's main file.
    pub shards: Vec<String>,
    /// The rows of each.
    #[serde(default)]
    pub shard_rows: Vec<u64>,
}

/// What became of one input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InputSummary {
    pub name: String,
    pub records: Records,
    /// Written, in all splits and with repeats, before packing.
    pub samples: u64,
    pub tokens: u64,
    pub lengths: Option<LengthSummary>,
}

/// One input's part of a mixture.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Share {
    pub name: String,
    pub asked: f64,
    pub share: f64,
    pub tokens: u64,
    pub epochs: f64,
}

/// What a collator needs to know of an output with images.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ImageSettings {
    pub processor_class: String,
    /// The folder or hub id to load the processor from. None if the run was handed one.
    pub model: Option<String>,
    pub placeholder: String,
    pub image_token_id: u32,
    /// The model's argument that marks image tokens, if it has one.
    pub type_ids: Option<String>,
    /// The least and the most.
    pub pixel_range: Option<[usize; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    #[serde(flatten)]
    pub identity: Identity,
    pub target: Target,
    pub format: OutputFormat,
    pub columns: Vec<String>,
    /// These three are for a collator and a trainer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pad_token_id: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_causal: Option<bool>,
    /// Python without which a trainer would render the rows otherwise than the recipe does.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub before_training: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<ImageSettings>,
    pub records: Records,
    #[serde(default)]
    pub inputs: Vec<InputSummary>,
    /// For each event, the records that it happened to.
    pub notes: Counts,
    /// For each path of a key that nothing read, the records that have it.
    #[serde(default)]
    pub unread: Counts,
    /// Some JSONL holds text that `datasets` would take for a date.
    #[serde(default)]
    pub has_date_like_text: bool,
    /// What the user should know about this output.
    pub notices: Vec<String>,
    #[serde(flatten)]
    pub totals: Totals,
    pub splits: BTreeMap<String, Split>,
    pub mixture: Vec<Share>,
    /// For each length, rounded down to a quarter of an octave, the samples that have it.
    pub lengths: Vec<(u64, u64)>,
    /// Of the index for later runs, if one is saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dedup_index_version: Option<u32>,
    /// Every file but the manifest.
    pub files: Vec<FileHash>,
}

impl Manifest {
    pub fn load(folder: &Path) -> Result<Self> {
        store::check_address(&folder.to_string_lossy())?;
        let path = folder.join(MANIFEST);
        let text = match store::read(&path) {
            Err(error) if store::is_in_bucket(folder) && error.kind() != io::ErrorKind::NotFound => {
                return Err(error).with_context(|| format!("cannot read {}", path.display()));
            }
            text => {
                text.with_context(|| format!("{} is no finished output: cannot read its {MANIFEST}", folder.display()))?
            }
        };
        let not_ours = || format!("{} is not a manifest of ours", path.display());
        let json: Value = serde_json::from_slice(&text).with_context(not_ours)?;
        if Self::is_of_later_format(&json) {
            bail!("{} has format version {}\n  help: upgrade recipe", path.display(), json["format_version"]);
        }
        let manifest: Self = serde_json::from_slice(&text).with_context(not_ours)?;
        let mut paths = manifest
            .files
            .iter()
            .map(|file| &file.path)
            .chain(manifest.splits.values().flat_map(|split| &split.shards));
        ensure!(paths.all(is_inside), "{} names a file outside its folder", path.display());
        Ok(manifest)
    }

    pub(crate) fn is_of_later_format(json: &Value) -> bool {
        json["format_version"].as_u64().is_some_and(|version| version > FORMAT_VERSION.into())
    }

    /// Whether a folder is an output of ours, of any version.
    pub fn is_in(folder: &Path) -> io::Result<bool> {
        let json: Value = serde_json::from_slice(&store::read(&folder.join(MANIFEST))?).unwrap_or_default();
        Ok(json["format_version"].is_u64() && json["fingerprints"].is_object())
    }

    pub fn shards(&self, split: &str) -> impl Iterator<Item = &str> {
        self.splits.get(split).into_iter().flat_map(|split| &split.shards).map(String::as_str)
    }

    /// The names in `output.keep`.
    pub fn kept_columns(&self) -> Vec<String> {
        let kept = Vec::<KeptField>::deserialize(&self.identity.recipe["output"]["keep"]).unwrap_or_default();
        kept.iter().flat_map(KeptField::columns).map(|column| column.name).collect()
    }

    /// How full packed rows are.
    pub fn fill(&self) -> Option<f64> {
        let length = self.identity.recipe["max_length"].as_f64().filter(|_| !self.identity.recipe["pack"].is_null())?;
        Some(self.totals.tokens as f64 / (self.totals.rows as f64 * length))
    }
}
