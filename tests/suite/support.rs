use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use recipe_core::processor::random;
pub use serde_json::{Value, json};

pub const RECIPE: &str = env!("CARGO_BIN_EXE_recipe");

pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().to_owned()
}

pub fn sample(name: &str) -> PathBuf {
    root().join("recipes/samples").join(name)
}

pub struct Done {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Done {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }

    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        assert!(!self.err.contains("this is a bug"), "{}", self.err);
        words.iter().for_each(|word| assert!(self.err.contains(word), "no {word:?} in:\n{}", self.err));
    }
}

/// A temporary folder in which the program runs.
pub struct Dir(tempfile::TempDir);

pub fn jsonl(records: impl IntoIterator<Item = Value>) -> String {
    records.into_iter().map(|record| format!("{record}\n")).collect()
}

impl Dir {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With these records in `in.jsonl`.
    pub fn with(records: impl IntoIterator<Item = Value>) -> Self {
        let dir = Self::new();
        dir.write("in.jsonl", jsonl(records));
        dir
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn lines(&self, name: &str) -> Vec<Value> {
        fs::read_to_string(self.path(name))
            .unwrap()
            .split_terminator('\n')
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(RECIPE);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.path(""))
            .env("HF_HOME", self.path("hf"))
            .env("HF_HUB_OFFLINE", "1");
        command.env_remove("HF_HUB_CACHE").env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
        command
    }

    pub fn call(&self, arguments: &str) -> Done {
        Done::of(&mut self.command(arguments))
    }

    /// Writes `r.yaml`: these keys, and the usual input, tokenizer and output unless they are among them.
    pub fn recipe(&self, keys: &str) -> &Self {
        let usual = [
            ("input", "in.jsonl".into()),
            ("tokenizer", json!(sample("tokenizer")).to_string()),
            ("output", "{path: out, format: jsonl}".into()),
        ];
        let lacking = usual.iter().filter(|(key, _)| !keys.lines().any(|line| line.starts_with(&format!("{key}:"))));
        self.write(
            "r.yaml",
            format!("{keys}\n{}", lacking.map(|(key, value)| format!("{key}: {value}\n")).collect::<String>()),
        );
        self
    }

    pub fn attempt(&self, keys: &str) -> Done {
        self.recipe(keys).call("run r.yaml --json --overwrite")
    }

    /// The manifest.
    #[track_caller]
    pub fn run(&self, keys: &str) -> Value {
        self.attempt(keys).json()
    }

    pub fn split(&self, manifest: &Value, name: &str) -> Vec<Value> {
        manifest["splits"][name]["shards"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|shard| self.lines(&format!("out/{}", shard.as_str().unwrap())))
            .collect()
    }

    #[track_caller]
    pub fn rows(&self, keys: &str) -> Vec<Value> {
        self.split(&self.run(keys), "train")
    }

    /// Each row's first column as text, with its trained spans in ⟦ ⟧; or the reason why a record has none.
    #[track_caller]
    pub fn marked(&self, keys: &str) -> Vec<String> {
        let tried = self.recipe(&format!("on_error: skip\n{keys}")).call("preview r.yaml --json --limit 1000").json();
        let record = |record: &Value| match list(&record["rows"]) {
            [] => vec![format!("{}: {}", text(&record["verdict"]), text(&record["reason"]))],
            rows => rows.iter().map(marked_row).collect(),
        };
        list(&tried).iter().flat_map(record).collect()
    }

    /// [`Dir::marked`], with each chat in short.
    #[track_caller]
    pub fn turns(&self, keys: &str) -> Vec<String> {
        self.marked(keys).iter().map(|marked| turns(marked)).collect()
    }

    /// Every file under a folder.
    pub fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let inside = |entry: std::io::Result<fs::DirEntry>| {
            let name = entry.unwrap().file_name().into_string().unwrap();
            let path = format!("{folder}/{name}");
            match self.path(&path).is_dir() {
                true => {
                    self.files(&path).into_iter().map(|(inner, bytes)| (format!("{name}/{inner}"), bytes)).collect()
                }
                false => vec![(name, fs::read(self.path(&path)).unwrap())],
            }
        };
        fs::read_dir(self.path(folder)).unwrap().flat_map(inside).collect()
    }
}

/// The first column of a row that `preview` or `inspect` shows, with its trained spans in ⟦ ⟧.
pub fn marked_row(row: &Value) -> String {
    let mut marked = String::new();
    for piece in list(&row["columns"][0]["pieces"]) {
        let shown = text(&piece["text"]);
        marked += &if piece["trained"] == true { format!("⟦{shown}⟧") } else { shown.to_owned() };
    }
    marked.replace("⟧⟦", "")
}

/// A marked ChatML text in short: `user: Hi | assistant: ⟦Hello⟧`. A stop token that is trained by itself shows as `⟦⟧`.
pub fn turns(marked: &str) -> String {
    let turns = marked.split("<|im_start|>").filter(|turn| !turn.is_empty());
    let turns: Vec<String> =
        turns.map(|turn| turn.replacen('\n', ": ", 1).replace("<|im_end|>", "").trim_end().into()).collect();
    turns.join(" | ")
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn numbers(value: &Value) -> Vec<i64> {
    list(value).iter().map(|number| number.as_i64().unwrap()).collect()
}

/// A conversation from `role: text` lines.
pub fn chat(turns: &[&str]) -> Value {
    json!({"messages": turns.iter().map(|turn| turn.split_once(": ").unwrap()).map(|(role, content)| json!({"role": role, "content": content})).collect::<Vec<_>>()})
}

/// Seeded choices for property tests.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = random(self.0, 0);
        self.0 as usize % limit
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    /// Up to `most` of the parts, joined.
    pub fn join(&mut self, parts: &[&str], most: usize) -> String {
        (0..self.below(most + 1)).map(|_| self.pick(parts)).collect()
    }

    /// Made-up words, or Chinese characters, of which early ones are more common.
    pub fn words(&mut self, count: usize, chinese: bool) -> Vec<String> {
        let word = |dice: &mut Self| {
            let ceiling = 1 + dice.below(3_000);
            let rank = dice.below(ceiling) as u64;
            let letters =
                (0..2 + rank % 7).map(|place| char::from(b'a' + (random(rank, place) % 26) as u8)).chain([' ']);
            if chinese { char::from_u32(0x4E00 + rank as u32).unwrap().into() } else { letters.collect() }
        };
        (0..count).map(|_| word(self)).collect()
    }

    pub fn documents(&mut self, count: usize, most_words: usize) -> Vec<Value> {
        let document = |index: usize| {
            let length = 1 + self.below(most_words);
            json!({"text": format!("{index} {}", self.words(length, index.is_multiple_of(2)).concat())})
        };
        (0..count).map(document).collect()
    }
}
