//! What an output was made from, and how that differs from what another was.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::FileHash;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFingerprint {
    /// With a `limit`, only the records that are read count.
    pub files: Vec<FileHash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fingerprints {
    pub inputs: Vec<InputFingerprint>,
    pub evaluation: Vec<InputFingerprint>,
    pub tokenizer: Option<String>,
    pub template: Option<String>,
    pub plugins: Vec<FileHash>,
    /// These two are for a run with images: the settings of the model's processor, and all the images that records name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_processor: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub images: Option<String>,
    /// Models and word lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub step_files: Vec<FileHash>,
    /// The indexes of the outputs that dedup is against.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<FileHash>,
    /// The steps and processors that the caller has added, such as Python's. None is one that cannot be told from another.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub functions: BTreeMap<String, Option<String>>,
}

/// All that the output's bytes depend on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// Of the program.
    pub version: String,
    #[serde(default = "first_results")]
    pub results_version: u32,
    /// With every default filled in, and without the output's path.
    pub recipe: Value,
    pub fingerprints: Fingerprints,
}

fn first_results() -> u32 {
    1
}

fn differences(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let join = |key: &dyn std::fmt::Display| format!("{path}{}{key}", if path.is_empty() { "" } else { "." });
    match (old, new) {
        (Value::Object(a), Value::Object(b)) if a.keys().eq(b.keys()) => {
            a.keys().for_each(|key| differences(&join(key), &old[key], &new[key], found))
        }
        (Value::Array(a), Value::Array(b)) if a.len() == b.len() => {
            (0..a.len()).for_each(|index| differences(&join(&index), &old[index], &new[index], found))
        }
        _ if old != new => found.push(format!("the recipe's `{path}` changed from {old} to {new}")),
        _ => {}
    }
}

impl Identity {
    /// As a run knows it before it has read its inputs: with the names and sizes of their files, but no hashes.
    pub(crate) fn before_reading(&self) -> Self {
        let mut identity = self.clone();
        identity.fingerprints.images = None;
        for file in identity.fingerprints.inputs.iter_mut().flat_map(|input| &mut input.files) {
            // With a `limit` a file has no size here, and its first records are hashed by the plan.
            if file.bytes > 0 {
                file.hash.clear();
            }
        }
        identity
    }

    pub(crate) fn has_opaque_function(&self) -> bool {
        self.fingerprints.functions.values().any(Option::is_none)
    }

    /// Whether all is the same but the code of functions. Whoever edits one and runs again wants the new rows.
    pub(crate) fn is_but_for_functions(&self, other: &Self) -> bool {
        let mut other = other.clone();
        other.fingerprints.functions.clone_from(&self.fingerprints.functions);
        *self == other
    }

    /// What differs from `old`, in words.
    pub fn changes_since(&self, old: &Self) -> Vec<String> {
        if (&self.version, self.results_version) != (&old.version, old.results_version) {
            return vec![format!(
                "it was made by version {} with results version {}, and this one may give other rows",
                old.version, old.results_version
            )];
        }
        let mut changes = Vec::new();
        differences("", &old.recipe, &self.recipe, &mut changes);
        let (now, before) = (&self.fingerprints, &old.fingerprints);
        let files = |of: &Fingerprints| -> BTreeMap<String, (u64, String)> {
            let inputs =
                of.inputs.iter().chain(&of.evaluation).flat_map(|input| &input.files).map(|file| ("input", file));
            inputs
                .chain(of.plugins.iter().map(|file| ("plugin", file)))
                .chain(of.step_files.iter().map(|file| ("step's file", file)))
                .chain(of.earlier.iter().map(|file| ("earlier output", file)))
                .map(|(kind, file)| (format!("the {kind} {}", file.path), (file.bytes, file.hash.clone())))
                .collect()
        };
        let (files_now, files_before) = (files(now), files(before));
        let changed = files_now.iter().filter(|(name, hash)| files_before.get(*name) != Some(hash));
        changes.extend(
            changed.map(|(name, _)| {
                format!("{name} {}", if files_before.contains_key(name) { "changed" } else { "is new" })
            }),
        );
        changes.extend(
            files_before.keys().filter(|name| !files_now.contains_key(*name)).map(|name| format!("{name} is gone")),
        );
        for (name, code) in &now.functions {
            changes.extend((before.functions.get(name) != Some(code)).then(|| format!("the {name} changed")));
        }
        changes.extend((now.tokenizer != before.tokenizer).then(|| "the tokenizer changed".into()));
        changes.extend((now.image_processor != before.image_processor).then(|| "the image processor changed".into()));
        changes.extend((now.images != before.images).then(|| "the images changed, or have moved".into()));
        changes.extend((now.template != before.template).then(|| "the chat template changed".into()));
        changes.extend((changes.is_empty() && self != old).then(|| "an input's commit on the hub changed".into()));
        changes
    }
}
