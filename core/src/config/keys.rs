//! The keys of a recipe, in its long form. The doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::num::{NonZeroU64, NonZeroUsize};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::input_keys::Input;
use super::{Count, Origin, Portion, Size};
use crate::processor::KeptField;

pub const TRAIN: &str = "train";

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The data to read.
    pub input: Vec<Input>,
    /// A folder, a tokenizer.json or a hub id.
    pub tokenizer: Option<TokenizerKeys>,
    /// What to make of each record. `recipe list` shows the choices.
    pub processor: Option<Named>,
    /// Cleaning and filtering, applied in order before the processor. `recipe list` shows the choices.
    #[serde(default)]
    pub steps: Vec<Named>,
    /// What becomes of a control token that a record spells.
    #[serde(default)]
    pub control_tokens: ControlTokens,
    /// The most tokens in a row. Without it nothing is cut or dropped for length.
    pub max_length: Option<NonZeroUsize>,
    /// What becomes of a longer row: `split` for pt and mlm and `drop` for the rest, unless set.
    pub overflow: Option<Overflow>,
    /// Which rounds `overflow: turns` keeps.
    pub turns: Option<Turns>,
    /// Fill each row up to `max_length` with several samples.
    pub pack: Option<Pack>,
    /// Pad rows to a common length.
    pub pad: Option<Pad>,
    /// Drop later copies of a record.
    pub dedup: Option<Dedup>,
    /// Drop records that share a run of words with an evaluation set.
    pub decontaminate: Option<Decontaminate>,
    /// The share or the number of records of each further split, by name; `train` takes the rest.
    #[serde(default)]
    pub split: BTreeMap<String, Portion>,
    /// Shuffle the rows across the whole output.
    #[serde(default)]
    pub shuffle: bool,
    /// Decides every random choice.
    #[serde(default)]
    pub seed: u64,
    /// Sample or repeat the inputs so that their tokens stand in the ratio of their weights.
    pub mix: Option<Mix>,
    /// What a malformed record does to the run.
    #[serde(default)]
    pub on_error: OnError,
    /// Libraries with further processors and steps. They run with your rights.
    #[serde(default)]
    pub plugins: Vec<String>,
    /// How much input makes one task, which is what a worker takes and a rerun skips: 256MiB unless shards are smaller.
    pub unit_size: Option<Size>,
    /// The folder to write.
    pub output: Output,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenizerKeys {
    /// A folder, a tokenizer.json or a hub id.
    pub path: String,
    /// The commit, branch or tag of a hub id.
    pub revision: Option<String>,
    /// Instead of the model's own: a file, Jinja text, the name of one of its templates, `chatml` or `none`.
    pub chat_template: Option<String>,
    /// Further variables for the template, such as `enable_thinking`.
    #[serde(default)]
    pub template_args: Map<String, Value>,
    /// The day that the template takes for today; 2025-01-01 by default.
    pub date: Option<String>,
    pub bos_token: Option<String>,
    pub eos_token: Option<String>,
    pub pad_token: Option<String>,
    pub mask_token: Option<String>,
    /// Ends a reply where the template writes nothing to end it.
    pub stop_token: Option<String>,
    /// The range that Qwen's models scale an image into, instead of the model's own.
    pub min_pixels: Option<NonZeroUsize>,
    pub max_pixels: Option<NonZeroUsize>,
}

/// `name: {options}`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Map<String, Value>", into = "Map<String, Value>")]
pub struct Named {
    pub name: String,
    pub options: Value,
}

impl Named {
    pub(crate) const HOW_TO_WRITE: &str = "write a name, or `name: {option: value}`";
}

impl TryFrom<Map<String, Value>> for Named {
    type Error = &'static str;

    fn try_from(map: Map<String, Value>) -> Result<Self, Self::Error> {
        match <[_; 1]>::try_from(Vec::from_iter(map)) {
            Ok([(name, options)]) => Ok(Self { name, options }),
            Err(_) => Err(Self::HOW_TO_WRITE),
        }
    }
}

impl From<Named> for Map<String, Value> {
    fn from(named: Named) -> Self {
        Map::from_iter([(named.name, named.options)])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ControlTokens {
    #[default]
    Text,
    Parse,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    Split,
    Drop,
    Truncate,
    /// Keep as many whole rounds of a conversation as fit.
    Turns,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Turns {
    pub keep: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum End {
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Pack {
    /// Samples stay whole.
    BestFit {},
    /// Documents are joined and cut at `max_length`.
    Concat {
        /// Leave out a last row that is not full.
        #[serde(default)]
        drop_last: bool,
    },
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Pad {
    pub to: PadTo,
    /// The rows that share a length, with `to: longest`.
    pub batch: NonZeroUsize,
    /// Round the length up to a multiple of this.
    pub multiple_of: NonZeroUsize,
    pub side: Side,
}

impl Default for Pad {
    fn default() -> Self {
        Self {
            to: PadTo::MaxLength,
            batch: const { NonZeroUsize::new(8).unwrap() },
            multiple_of: NonZeroUsize::MIN,
            side: Side::Right,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PadTo {
    MaxLength,
    Longest,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Dedup {
    Exact(Exact),
    Near(Near),
}

impl Dedup {
    pub fn on(&self) -> &[String] {
        match self {
            Dedup::Exact(Exact { on, .. }) | Dedup::Near(Near { on, .. }) => on,
        }
    }

    pub fn against(&self) -> &[String] {
        match self {
            Dedup::Exact(Exact { against, .. }) | Dedup::Near(Near { against, .. }) => against,
        }
    }

    pub fn saves_index(&self) -> bool {
        matches!(self, Dedup::Exact(Exact { save_index: true, .. }) | Dedup::Near(Near { save_index: true, .. }))
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Exact {
    /// Compare only the `prompt`, or these fields.
    pub on: Vec<String>,
    /// Also drop copies of what these earlier outputs hold.
    pub against: Vec<String>,
    /// Write the index that a later run's `against` needs.
    pub save_index: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Near {
    /// The Jaccard similarity from which two records are copies, over runs of five words or Chinese characters.
    pub threshold: f64,
    /// Compare only the `prompt`, or these fields.
    pub on: Vec<String>,
    /// Also drop copies of what these earlier outputs hold.
    pub against: Vec<String>,
    /// Write the index that a later run's `against` needs.
    pub save_index: bool,
}

impl Default for Near {
    fn default() -> Self {
        Self { threshold: 0.8, on: Vec::new(), against: Vec::new(), save_index: false }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decontaminate {
    /// The evaluation files.
    pub against: Vec<Input>,
    /// How many words in a row make a match. Three Chinese characters count as two words.
    #[serde(default = "thirteen")]
    pub ngram: NonZeroUsize,
}

fn thirteen() -> NonZeroUsize {
    const { NonZeroUsize::new(13).unwrap() }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Mix {
    /// The size of the mixture, such as 10B. By default the most that repeats no input.
    pub tokens: Option<Count>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnError {
    #[default]
    Fail,
    Skip,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Output {
    pub path: String,
    /// The trainer to write for, which decides the columns.
    pub target: Option<Target>,
    /// By default, what the target reads.
    pub format: Option<OutputFormat>,
    /// Write only these columns.
    pub columns: Option<Vec<String>>,
    /// Fields of each record to write beside its rows, and `$input`, `$file` and `$line` for where it came from.
    #[serde(default)]
    pub keep: Vec<KeptField>,
    /// Write the paths of image files (the default), or their bytes.
    pub images: Option<ImageOutput>,
    /// Start a new file at about this size.
    #[serde(default = "half_a_gibibyte")]
    pub shard_size: Size,
    /// Start a new file after this many rows.
    pub shard_rows: Option<NonZeroU64>,
}

fn half_a_gibibyte() -> Size {
    Size(512 << 20)
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Trl,
    Classic,
    Ids,
    Llamafactory,
    Verl,
    Megatron,
    Khaosz,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OutputFormat {
    Parquet,
    Jsonl,
    #[serde(rename = "jsonl.gz")]
    JsonlGzip,
    #[serde(rename = "jsonl.zst")]
    JsonlZstd,
    Arrow,
    Hdf5,
    Megatron,
}

impl OutputFormat {
    pub fn is_jsonl(self) -> bool {
        matches!(self, OutputFormat::Jsonl | OutputFormat::JsonlGzip | OutputFormat::JsonlZstd)
    }
}

/// A choice as a recipe spells it.
pub fn spelled(choice: &impl Serialize) -> String {
    serde_json::to_value(choice).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageOutput {
    Paths,
    Bytes,
}
