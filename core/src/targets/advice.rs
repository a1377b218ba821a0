//! The parts that the trainers' printed lines have in common.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::config::OutputFormat;
use crate::layout::Layout;
use crate::manifest::{MANIFEST, Manifest, hash};
use crate::store::is_in_bucket;
use crate::write::{Format, OutputSchema};

/// The first of these that an output has is what trainers evaluate on.
const HELD_OUT: [&str; 6] = ["validation", "valid", "val", "dev", "eval", "test"];
/// `datasets` and `fsspec` take these for patterns, or for parts of a URL.
const NOT_PLAIN: [char; 7] = ['*', '?', '[', ']', '#', '%', ':'];
const PACKING_CHECK: &str = include_str!("../../templates/packing_check.py.in");
const BUCKET_CACHE: &str = include_str!("../../templates/bucket_cache.py.in");
const JSONL_ROWS: &str = include_str!("../../templates/jsonl_rows.py.in");

/// JSON's strings are Python's and YAML's too, so a path stays a path.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// How the recipe renders chats.
pub struct Rendering<'r> {
    /// The token that ends replies, where that is not the EOS.
    pub other_stop: Option<&'r str>,
    /// It is not as the tokenizer's own files would.
    pub is_changed: bool,
    /// The recipe's own template.
    pub template: Option<&'r str>,
}

pub struct Advice<'a> {
    pub schema: &'a OutputSchema,
    pub manifest: &'a Manifest,
    /// On disk. For an output in a bucket, it is where a copy is to go.
    folder: PathBuf,
    /// Of an output in a bucket.
    address: Option<&'a Path>,
    /// Whether the lines have named `folder`.
    needs_copy: Cell<bool>,
    pub train: &'a str,
    pub held_out: Option<&'a str>,
    pub rendering: Rendering<'a>,
}

impl<'a> Advice<'a> {
    pub fn new(schema: &'a OutputSchema, manifest: &'a Manifest, folder: &'a Path, rendering: Rendering<'a>) -> Self {
        let names = || manifest.splits.keys().map(String::as_str);
        let train = names().find(|name| *name == "train").or(names().next()).unwrap_or_default();
        let has_rows = |name: &&str| manifest.splits.get(*name).is_some_and(|split| split.totals.rows > 0);
        let held_out = HELD_OUT.into_iter().filter(|name| *name != train).find(has_rows);
        let address = is_in_bucket(folder).then_some(folder);
        let name = address.and_then(Path::file_name).map(|name| name.to_string_lossy().replace(NOT_PLAIN, "_"));
        let folder = name.map_or(folder.to_owned(), PathBuf::from);
        Self { schema, manifest, folder, address, needs_copy: Cell::new(false), train, held_out, rendering }
    }

    fn folder(&self) -> &Path {
        self.needs_copy.set(true);
        &self.folder
    }

    /// Puts the command that copies the output before `lines`, if they read from disk what is in a bucket.
    pub fn after_fetching(&self, lines: String) -> String {
        let Some(address) = self.address.filter(|_| self.needs_copy.get()) else { return lines };
        let for_shell = |path: &Path| format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"));
        format!(
            "# first: recipe fetch {} {}\n{lines}",
            for_shell(address),
            for_shell(&Path::new(".").join(&self.folder))
        )
    }

    /// As `recipe_rs.open` takes it.
    pub fn place(&self) -> String {
        self.address.map_or_else(|| self.root(), |address| quoted(&address.to_string_lossy()))
    }

    /// Where `datasets` can read the output in its bucket.
    fn plain_address(&self) -> Option<&str> {
        let address = self.address?.to_str()?.trim_end_matches('/');
        address.split_once("://").is_some_and(|(_, rest)| !rest.contains(NOT_PLAIN)).then_some(address)
    }

    /// Python that loads each variable straight from the bucket.
    fn load_from_bucket(&self, address: &str) -> String {
        let mut lines = BUCKET_CACHE.replace("@MANIFEST@", &quoted(&format!("{address}/{MANIFEST}")));
        let format = Format::of(self.schema.format);
        let ending = format.extensions[0];
        let loader = if ending.starts_with("jsonl") { "json" } else { ending };
        for (variable, split) in self.variables() {
            let files = quoted(&format!("{address}/{}/{split}-*.{ending}", format.folder_of(split)));
            lines += &format!(
                "{variable} = datasets.load_dataset(\"{loader}\", data_files={{\"{split}\": {files}}}, split=\"{split}\", cache_dir=cache)\n"
            );
        }
        lines
    }

    fn load_from_folder(&self) -> String {
        let root = self.root();
        let mut lines = match self.schema.format {
            _ if self.manifest.has_date_like_text => JSONL_ROWS.to_owned(),
            OutputFormat::Arrow => "from datasets import load_from_disk\n".to_owned(),
            _ => "from datasets import load_dataset\n".to_owned(),
        };
        for (variable, split) in self.variables() {
            lines += &match self.schema.format {
                OutputFormat::Arrow => format!("{variable} = load_from_disk({root})[\"{split}\"]\n"),
                _ if self.manifest.has_date_like_text => {
                    let content = hash(self.manifest.files.iter().map(|file| &file.hash).join(""));
                    let files = self.shards(split);
                    format!(
                        "{variable} = Dataset.from_generator(rows, gen_kwargs={{\"files\": [{files}], \"content\": \"{content}\"}})\n"
                    )
                }
                _ => format!("{variable} = load_dataset({root}, split=\"{split}\")\n"),
            };
        }
        lines
    }

    pub fn path(&self, inside: &str) -> String {
        quoted(&self.folder().join(inside).to_string_lossy())
    }

    pub fn shards(&self, split: &str) -> String {
        self.manifest.shards(split).map(|file| self.path(file)).join(", ")
    }

    pub fn has(&self, column: &str) -> bool {
        self.manifest.columns.iter().any(|name| name == column)
    }

    /// The Python variables that hold data, each with its split.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        std::iter::once(("data", self.train)).chain(self.held_out.map(|split| ("held_out", split)))
    }

    /// The output's folder, quoted.
    pub fn root(&self) -> String {
        // `load_dataset("text")` would pick a built-in loader.
        let is_bare_name = self.folder().is_relative() && self.folder.components().count() == 1;
        quoted(&format!("{}{}", if is_bare_name { "./" } else { "" }, self.folder.to_string_lossy()))
    }

    /// Python that loads the data, and then makes a trainer with these lines, if there are any.
    pub fn python(&self, trainer: &str) -> String {
        if self.schema.format == OutputFormat::Hdf5 {
            let first = self.manifest.shards(self.train).next().map(|file| self.path(file)).unwrap_or_default();
            let (folder, column) = (self.path(self.train), quoted(&self.manifest.columns[0]));
            return format!(
                "import h5py  # KHAOSZ takes the folder {folder}\ndata = h5py.File({first})[{column}][\"data_0\"]"
            );
        }
        let mut lines = match self.plain_address().filter(|_| !self.manifest.has_date_like_text) {
            Some(address) => self.load_from_bucket(address),
            None => self.load_from_folder(),
        };
        // A reward function is handed every column. Other trainers would try to pad them, or take one for their own.
        let kept = self.schema.kept_names().map(quoted).join(", ");
        if !kept.is_empty() && trainer.contains("trainer = ") && self.schema.layout != Layout::Prompt {
            for (variable, _) in self.variables() {
                lines += &format!("{variable} = {variable}.remove_columns([{kept}])\n");
            }
        }
        lines += trainer;
        if trainer.contains("trainer = ") {
            if self.schema.packed {
                lines += if trainer.contains("import torch") { "\n" } else { "\nimport torch\n" };
                lines += PACKING_CHECK.trim_end();
            }
            lines += "\ntrainer.train()";
        }
        lines.trim_end().to_owned()
    }

    /// The line that makes a trainer of texts end replies as the template does.
    pub fn stop_line(&self) -> String {
        match self.rendering.other_stop.map(quoted) {
            Some(stop) => format!("tokenizer.eos_token = {stop}  # or the trainer adds a second stop token\n"),
            None => String::new(),
        }
    }

    pub fn arguments(&self, settings: &str) -> String {
        format!("\"run\"{settings}{}", if self.held_out.is_some() { ", eval_strategy=\"epoch\"" } else { "" })
    }

    pub fn data(&self) -> &str {
        if self.held_out.is_some() { "train_dataset=data, eval_dataset=held_out" } else { "train_dataset=data" }
    }
}
