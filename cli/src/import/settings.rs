//! What the two importers share.

use std::path::{Path, PathBuf};

use anyhow::Result;
use recipe_core::config::recipe_text;
use recipe_core::processor::Record;
use recipe_core::processor::names::among;
use recipe_core::shapes;
use recipe_core::show::printable;
use serde_json::{Map, Value, json};

use crate::changes::from_here;

/// Reads the first records of a local file.
pub type Peek<'p> = &'p dyn Fn(&str) -> Result<Vec<Record<'static>>>;

pub struct Source<'s> {
    /// That of the settings file.
    pub folder: PathBuf,
    pub is_here: bool,
    pub peek: Peek<'s>,
}

impl Source<'_> {
    /// A local path, as the recipe must write it.
    pub fn path(&self, path: &Path) -> Result<String> {
        let path = path.to_string_lossy();
        if self.is_here { Ok(path.into()) } else { from_here(&path) }
    }

    /// We would read fields that the other program passes over, so they are set to null. `read` are those it does not.
    pub fn leave_out_the_rest(&self, input: &mut Value, read: &[String]) {
        let path = input["path"].as_str().unwrap_or_default();
        let records = if path.starts_with("hf://") { None } else { (self.peek)(path).ok() };
        let present: Vec<String> = match &records {
            Some(records) => records.iter().flat_map(Record::entries).map(|(name, _)| name.to_string()).collect(),
            None => ["system", "history", "tools"].map(String::from).to_vec(),
        };
        let known = shapes::fields();
        for name in present.iter().filter(|name| among(&known, name) && !among(read, name)) {
            // A picture is not to be left out without a word.
            if input["fields"].get(name).is_none() && !among(shapes::MEDIA, name) {
                input["fields"][name] = Value::Null;
            }
        }
    }
}

/// A map of settings that remembers which have not been taken.
pub struct Settings {
    /// How messages name it.
    pub place: String,
    left: Map<String, Value>,
}

impl Settings {
    pub fn new(place: impl Into<String>, settings: Value) -> Self {
        let mut left = if let Value::Object(map) = settings { map } else { Map::new() };
        left.retain(|_, value| !value.is_null());
        Self { place: place.into(), left }
    }

    pub fn take(&mut self, key: &str) -> Option<Value> {
        self.left.shift_remove(key)
    }

    /// What does not pass the test stays among those not carried over.
    pub fn take_if(&mut self, key: &str, can_carry: impl Fn(&Value) -> bool) -> Option<Value> {
        self.left.get(key).filter(|value| can_carry(value))?;
        self.take(key)
    }

    pub fn text(&mut self, key: &str) -> Option<String> {
        self.take_if(key, Value::is_string)?.as_str().map(String::from)
    }

    pub fn is_on(&mut self, key: &str) -> bool {
        self.take_if(key, Value::is_boolean) == Some(json!(true))
    }

    pub fn inner(&mut self, key: &str) -> Settings {
        Settings::new(format!("{}{key}.", self.place), self.take_if(key, Value::is_object).unwrap_or_default())
    }

    pub fn peek(&self, key: &str) -> Option<&str> {
        self.left.get(key)?.as_str()
    }

    pub fn is_empty(&self) -> bool {
        self.left.is_empty()
    }
}

#[derive(Default)]
pub struct Imported {
    pub recipe: Value,
    pub not_carried: Vec<String>,
}

impl Imported {
    /// By name alone, since a value may be a key to some service.
    pub fn note_rest(&mut self, settings: Settings) {
        self.not_carried.extend(settings.left.keys().map(|key| format!("{}{key}", settings.place)));
    }

    /// Makes a processor that all inputs have the recipe's own.
    pub fn set_inputs(&mut self, mut inputs: Vec<Value>) {
        let shared = inputs[0]["processor"].clone();
        let is_shared = inputs.iter().all(|input| input["processor"] == shared);
        for input in inputs.iter_mut().filter_map(Value::as_object_mut) {
            input.retain(|key, value| !(value.is_null() || is_shared && key == "processor"));
        }
        self.recipe["input"] = inputs.into();
        self.recipe["tokenizer"] = json!({});
        if is_shared {
            self.recipe["processor"] = shared;
        }
    }

    pub fn text(&self) -> Result<String> {
        let mut text = recipe_text(&self.recipe)?;
        if !self.not_carried.is_empty() {
            text += "# Not carried over:\n";
        }
        for setting in &self.not_carried {
            text += &format!("#   {}\n", printable(setting).replace(['\n', '\u{2028}', '\u{2029}'], " "));
        }
        Ok(text)
    }
}

/// Maps a field, unless it has that name already, and notes that it is read.
pub fn map_field(input: &mut Value, read: &mut Vec<String>, wanted: &str, from: &str) {
    if from != wanted {
        input["fields"][wanted] = json!(from);
    }
    read.push(from.to_owned());
}

/// Renames the keys of each message, unless they are ones that we know.
pub fn map_message_keys(input: &mut Value, role: Option<&str>, content: Option<&str>) {
    for (wanted, from, known) in [("role", role, ["role", "from"]), ("content", content, ["content", "value"])] {
        if let Some(from) = from.filter(|from| !known.contains(from)) {
            rename_message_key(input, wanted, from);
        }
    }
}

pub fn rename_message_key(input: &mut Value, wanted: &str, from: &str) {
    input["fields"][format!("messages.*.{wanted}")] = json!(format!("messages.*.{from}"));
}

/// Maps a role, unless it has a usual name for it.
pub fn map_role(input: &mut Value, name: &str, role: &str) {
    if name != role && ![("human", "user"), ("gpt", "assistant"), ("observation", "tool")].contains(&(name, role)) {
        input["roles"][name] = json!(role);
    }
}
