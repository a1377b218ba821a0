use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Even out Unicode forms, white space and typography.
    Normalize(Normalize),
    /// Your own rules, applied in one pass. Where two match at one place, the earlier wins.
    Replace(Vec<Rule>),
    /// Keep only the records that meet every condition.
    Filter(Filter),
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Normalize {
    pub unicode: Option<UnicodeForm>,
    /// Trim the ends, and shorten runs of spaces and of blank lines. Indentation and code stay.
    pub whitespace: bool,
    /// Plain quotes, dashes, spaces and ellipses, and `$` around mathematics. Code stays.
    pub typography: bool,
    /// Apply `typography` to punctuation beside Chinese characters too.
    pub beside_chinese: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum UnicodeForm {
    #[serde(alias = "NFC")]
    Nfc,
    #[serde(alias = "NFKC")]
    Nfkc,
    #[serde(alias = "NFD")]
    Nfd,
    #[serde(alias = "NFKD")]
    Nfkd,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Literal text to find.
    pub from: Option<String>,
    /// Or a regular expression, whose groups `to` may use as `${1}`.
    pub regex: Option<String>,
    pub to: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// What its drops are counted as.
    pub name: Option<String>,
    /// In characters.
    pub min_length: Option<usize>,
    /// In characters.
    pub max_length: Option<usize>,
    /// A regular expression that must be found.
    pub matches: Option<String>,
    /// A regular expression that must not be found.
    pub not_matches: Option<String>,
    /// A Jinja condition on the record's fields.
    pub when: Option<String>,
    /// For a script such as han or latin, the least share of the letters that it must have.
    pub script: BTreeMap<String, f64>,
    /// The largest share of the text that may repeat what came earlier in it.
    pub max_repetition: Option<f64>,
}
