//! The `configs:` block of a hub data set's card, which says which files make up each subset and split.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::{TRAIN, yaml};

pub struct Subset {
    pub name: String,
    pub is_default: bool,
    /// Each split's name and file patterns.
    pub splits: Vec<(String, Vec<String>)>,
    /// Where its files lie, with a slash at the end unless that is the root.
    pub folder: String,
    /// All of its keys, among which are options for reading.
    pub keys: Value,
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The YAML at the top of a README.
pub fn front_matter(card: &str) -> String {
    let mut lines = card.trim_start().lines();
    if lines.next().is_none_or(|first| first.trim_end() != "---") {
        return String::new();
    }
    lines.take_while(|line| line.trim_end() != "---").flat_map(|line| [line, "\n"]).collect()
}

/// The last `configs:` block alone. The rest of a card may be huge, or name a key twice, which Python allows.
fn configs_block(front: &str) -> Option<String> {
    let lines: Vec<&str> = front.lines().collect();
    let start = lines.iter().rposition(|line| line.starts_with("configs:"))?;
    let goes_on = |line: &&&str| line.is_empty() || line.starts_with([' ', '\t', '-', '#', ']']);
    Some(lines[start..=start + lines[start + 1..].iter().take_while(goes_on).count()].join("\n"))
}

/// None are found only where the YAML has none. What cannot be understood is an error.
pub fn subsets(front: &str) -> Result<Vec<Subset>> {
    if !front.contains("configs") {
        return Ok(Vec::new());
    }
    // The block may refer to an anchor outside it.
    let parsed = configs_block(front).and_then(|block| yaml::parse(&block).ok()).or_else(|| yaml::parse(front).ok());
    let parsed = parsed.ok_or_else(|| anyhow!("its card's YAML cannot be read"))?;
    let mut subsets = Vec::new();
    for config in list(&parsed["configs"]).iter().filter(|config| !config.is_null()) {
        ensure!(!config["config_name"].is_null(), "a subset in its card has no `config_name`");
        let name = config["config_name"].as_str().map_or_else(|| config["config_name"].to_string(), String::from);
        let folder = config["data_dir"].as_str().unwrap_or_default().trim_start_matches("./").trim_matches('/');
        let mut splits: Vec<(String, Vec<String>)> = Vec::new();
        for files in list(&config["data_files"]).iter().filter(|files| !files.is_null()) {
            let (split, paths) = match &files["split"] {
                Value::Null => (TRAIN.to_owned(), files),
                split => (split.as_str().map_or_else(|| split.to_string(), String::from), &files["path"]),
            };
            let patterns = list(paths).iter().map(|path| path.as_str().map(String::from)).collect::<Option<Vec<_>>>();
            let patterns = patterns.ok_or_else(|| anyhow!("the `data_files` of `{name}` in its card are no paths"))?;
            match splits.iter_mut().find(|(known, _)| *known == split) {
                Some((_, known)) => known.extend(patterns),
                None => splits.push((split, patterns)),
            }
        }
        let folder = if folder.is_empty() || folder == "." { String::new() } else { format!("{folder}/") };
        subsets.push(Subset {
            is_default: name == "default" || config["default"] == true,
            name,
            splits,
            folder,
            keys: config.clone(),
        });
    }
    Ok(subsets)
}
