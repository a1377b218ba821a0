//! The `configs:` block of a hub data set's card, which says which files make up each subset and split.

use serde_json::Value;

use super::{TRAIN, yaml};

pub struct Subset {
    pub name: String,
    pub is_default: bool,
    /// Each split's name and file patterns.
    pub splits: Vec<(String, Vec<String>)>,
    /// Where its files lie, if it has no patterns.
    pub folder: Option<String>,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub fn subsets(card: &str) -> Vec<Subset> {
    let front = card.trim_start().strip_prefix("---").and_then(|rest| rest.split("\n---").next());
    let front = front.and_then(|front| yaml::parse(front).ok()).unwrap_or_default();
    let subset = |config: &Value| {
        let folder = config["data_dir"].as_str().map(|folder| format!("{}/", folder.trim_matches('/')));
        let patterns = |paths: &Value| {
            list(paths)
                .iter()
                .filter_map(Value::as_str)
                .map(|path| format!("{}{path}", folder.as_deref().unwrap_or_default()))
                .collect()
        };
        let split = |files: &Value| match files["split"].as_str() {
            Some(name) => (name.to_owned(), patterns(&files["path"])),
            None => (TRAIN.to_owned(), patterns(files)),
        };
        let name = config["config_name"].as_str().map_or_else(|| config["config_name"].to_string(), String::from);
        let splits = list(&config["data_files"]).iter().filter(|files| !files.is_null()).map(split).collect();
        Subset { is_default: name == "default" || config["default"] == true, name, splits, folder }
    };
    front["configs"].as_array().into_iter().flatten().map(subset).collect()
}
