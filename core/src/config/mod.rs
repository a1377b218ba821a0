//! YAML to [`Recipe`]. The only user of `serde_yaml`.

mod card;
mod errors;
mod input_keys;
mod keys;
mod quantity;
mod short;
mod yaml;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use card::{Subset, front_matter, subsets};
pub use errors::{RecipeError, nearest};
pub use input_keys::*;
pub use keys::*;
pub use quantity::{Count, Portion, Size};
pub(crate) use short::{expand_step_options, schema, widen_step_options};

use crate::decode::read_text;
use crate::registry::is_script;
use crate::store::path_from;
pub use crate::store::{check_address, is_in_bucket};

/// Where a recipe came from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    name: String,
    text: String,
    /// The folder that its paths are relative to.
    pub base: PathBuf,
    /// The keys that flags have set, which have no line to show.
    overridden: Vec<String>,
    /// Names such as `<DataFrame>` that an input or the tokenizer has for its `path`, each with the file or folder that
    /// holds it this time. The output depends on the name and the content alone.
    pub stand_ins: BTreeMap<String, PathBuf>,
    /// On a worker, the files that were sent along, by the recipe's names for them.
    pub(crate) sent: BTreeMap<String, SentFile>,
    /// The name of the parcel that they came in.
    pub(crate) parcel: Option<String>,
    /// In place of Parquet, where neither the recipe nor its target names a format.
    pub usual_format: Option<OutputFormat>,
    /// Records come one by one from the caller, so there is no input to look for images in.
    pub(crate) has_no_input: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SentFile {
    pub copy: PathBuf,
    /// The folder that it was sent from.
    pub home: PathBuf,
}

impl Origin {
    pub(crate) fn name(&self) -> &str {
        &self.name
    }
}

/// How often an input can be repeated.
pub const MOST_EPOCHS: u64 = 10_000;

/// A dotted key and its new value.
pub type Override = (String, Value);

/// Reads `key=value`, where the value is YAML.
pub fn parse_override(text: &str) -> Result<Override, String> {
    let (key, value) = text.split_once('=').ok_or("write it as key=value")?;
    Ok((key.trim().to_owned(), yaml::parse(value).unwrap_or_else(|_| value.into())))
}

/// Another program's settings, in YAML or JSON.
pub fn read_settings(file: &Path) -> anyhow::Result<Value> {
    yaml::parse(&read_text(file)?).map_err(|(_, problem)| anyhow::anyhow!("{}: {problem}", file.display()))
}

/// The text of a recipe with these keys.
pub fn recipe_text(keys: &Value) -> anyhow::Result<String> {
    Ok(serde_yaml::to_string(keys)?)
}

/// Before any error that would show the line, which may hold keys.
fn check_addresses(value: &Value) -> Result<(), RecipeError> {
    match value {
        Value::String(text) => check_address(text).map_err(|error| RecipeError(error.to_string())),
        Value::Array(items) => items.iter().try_for_each(check_addresses),
        Value::Object(keys) => {
            const WITH_PATHS: [&str; 9] =
                ["input", "output", "tokenizer", "path", "decontaminate", "dedup", "exact", "near", "against"];
            WITH_PATHS.iter().filter_map(|key| keys.get(*key)).try_for_each(check_addresses)
        }
        _ => Ok(()),
    }
}

impl Recipe {
    pub fn load(file: &Path, overrides: &[Override]) -> Result<Self, RecipeError> {
        if is_in_bucket(file) {
            return Err(RecipeError("a recipe must be on disk; only `run` takes what `submit` has sent".into()));
        }
        if file.metadata().is_ok_and(|file| file.len() > yaml::LARGEST as u64) {
            return Err(RecipeError(format!("{}: {}", file.display(), yaml::too_large())));
        }
        let text = read_text(file).map_err(|error| RecipeError(format!("{error:#}")))?;
        let base = file.parent().unwrap_or(Path::new("")).to_owned();
        Self::build(Origin { name: file.display().to_string(), text, base, ..Origin::default() }, overrides)
    }

    /// A recipe from its text, with paths relative to `base`.
    pub fn parse(text: &str, base: &Path) -> Result<Self, RecipeError> {
        Self::build(Origin { name: "recipe".into(), text: text.into(), base: base.into(), ..Origin::default() }, &[])
    }

    /// A recipe that has no text, with paths relative to the current folder.
    pub fn from_keys(keys: &[Override]) -> Result<Self, RecipeError> {
        Self::of_value(Origin { name: "recipe".into(), ..Origin::default() }, Value::Object(Default::default()), keys)
    }

    fn build(origin: Origin, overrides: &[Override]) -> Result<Self, RecipeError> {
        let value = yaml::parse(&origin.text).map_err(|(at, problem)| origin.error_at(at, &problem))?;
        Self::of_value(origin, value, overrides)
    }

    fn of_value(mut origin: Origin, mut value: Value, overrides: &[Override]) -> Result<Self, RecipeError> {
        if !value.is_object() {
            return Err(origin.error("", "a recipe is a map with the keys input, tokenizer, processor and output"));
        }
        short::expand(&mut value);
        for (key, new) in overrides {
            origin.overridden.push(key.clone());
            short::set(&mut value, key, new).map_err(|problem| origin.error(key, problem))?;
            short::expand(&mut value);
        }
        check_addresses(&value)?;
        let mut recipe: Recipe = serde_path_to_error::deserialize(&value)
            .map_err(|error| origin.error(&error.path().to_string(), error.inner()))?;
        recipe.origin = origin;
        // A split of 1 is the whole, since shares add up to that.
        for whole in recipe.split.values_mut().filter(|portion| **portion == Portion::Count(1)) {
            *whole = Portion::Share(1.0);
        }
        recipe.check_values()?;
        Ok(recipe)
    }

    /// An error that shows the line of `key`, such as `output.format` or `input[1].path`.
    pub fn error(&self, key: &str, problem: impl std::fmt::Display) -> RecipeError {
        self.origin.error(key, problem)
    }

    /// A path in the recipe, as the current folder sees it.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        match path.as_ref().to_str().and_then(|name| self.origin.sent.get(name)) {
            Some(sent) => sent.copy.clone(),
            None => path_from(&self.origin.base, path),
        }
    }

    /// Each path takes the place of one input and keeps its settings; further paths share the last one's.
    pub fn replace_inputs(&mut self, paths: &[String]) {
        let Some(last) = self.input.last().filter(|_| !paths.is_empty()).cloned() else { return };
        self.input.resize(paths.len(), last);
        for (input, path) in self.input.iter_mut().zip(paths) {
            input.path.clone_from(path);
            if self.origin.base.join(path).is_file() {
                (input.revision, input.subset, input.split) = (None, None, None);
            }
        }
    }

    /// The plugins that are written in Python.
    pub fn scripts(&self) -> Vec<PathBuf> {
        self.plugins.iter().map(|name| self.resolve(name)).filter(|file| is_script(file)).collect()
    }

    fn check_values(&self) -> Result<(), RecipeError> {
        let require =
            |holds: bool, key: &str, problem: &str| if holds { Ok(()) } else { Err(self.error(key, problem)) };
        require(!self.input.is_empty(), "input", "there is no input")?;
        require(!self.output.path.is_empty(), "output", "the output needs a path")?;
        require(
            !self.output.path.starts_with("hf://"),
            "output",
            "an output is on disk or in a bucket, not on the hub",
        )?;
        for (index, input) in self.input.iter().enumerate() {
            let key = |name: &str| format!("input[{index}].{name}");
            require(input.processor.is_some() || self.processor.is_some(), "", "missing key `processor`")?;
            require(input.weight.is_none_or(|weight| weight > 0.0), &key("weight"), "a weight must be above 0")?;
            require(
                input.weight.is_some() || !self.mixes(),
                &key("path"),
                "to be mixed, every input needs a `weight`",
            )?;
            require(
                input.repeat.is_none() || !self.mixes(),
                &key("repeat"),
                "the weights decide how often an input is repeated\n  help: leave out either `repeat` or the weights",
            )?;
            require(
                input.repeat.is_none_or(|times| times.get() <= MOST_EPOCHS),
                &key("repeat"),
                "`repeat` can be 10,000 at most",
            )?;
        }
        let must_be_on_disk = self.plugins.iter().map(|name| ("plugins", name));
        for (key, name) in must_be_on_disk.chain(self.tokenizer.iter().map(|keys| ("tokenizer", &keys.path))) {
            require(
                !is_in_bucket(name),
                key,
                "this is not read from a bucket\n  help: copy it to a disk; `submit` sends it along",
            )?;
        }
        let has_length = self.max_length.is_some();
        require(has_length || self.pack.is_none(), "pack", "`pack` needs `max_length`")?;
        require(has_length || self.overflow.is_none(), "overflow", "`overflow` needs `max_length`")?;
        require(
            self.turns.is_none() || self.overflow == Some(Overflow::Turns),
            "turns",
            "`turns` needs `overflow: turns`",
        )?;
        require(
            self.max_length.is_none_or(|length| length.get() <= 1 << 24),
            "max_length",
            "`max_length` can be 16,777,216 at most",
        )?;
        if let Some(pad) = &self.pad {
            require(has_length || pad.to == PadTo::Longest, "pad", "padding to `max_length` needs `max_length`")?;
            require(
                pad.batch.get().max(pad.multiple_of.get()) <= 1 << 16,
                "pad",
                "`batch` and `multiple_of` can be 65,536 at most",
            )?;
        }
        for (name, portion) in &self.split {
            let is_name = !name.is_empty()
                && name != "all"
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
            require(
                is_name,
                &format!("split.{name}"),
                "a split's name is made of letters, digits and `_`, and is not `all`",
            )?;
            require(
                name != TRAIN || matches!(portion, Portion::Share(_)),
                "split.train",
                "`train` takes the rest\n  help: to train on so many records, give the input a `sample`",
            )?;
        }
        let total: f64 = self.split.values().filter_map(|portion| portion.share()).sum();
        let adds_up = if self.split.contains_key(TRAIN) { (total - 1.0).abs() < 1e-6 } else { total < 1.0 + 1e-6 };
        require(adds_up, "split", "the shares must add up to 1, where `train` takes the rest if it is left out")?;
        if let Some(Dedup::Near(near)) = &self.dedup {
            require(
                (0.3..=1.0).contains(&near.threshold),
                "dedup.near.threshold",
                "the threshold lies between 0.3 and 1",
            )?;
        }
        Ok(())
    }

    /// Whether it renders chats otherwise than the tokenizer's own files would.
    pub(crate) fn changes_template(&self) -> bool {
        self.tokenizer.as_ref().is_some_and(|keys| keys.chat_template.is_some() || !keys.template_args.is_empty())
    }

    pub fn mixes(&self) -> bool {
        self.mix.is_some() || self.input.iter().any(|input| input.weight.is_some())
    }
}
