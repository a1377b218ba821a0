//! `recipe new`: a recipe for a data file, a starter, or a plugin's crate. No file is ever overwritten.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use recipe_core::registry::EntryKind;
use recipe_core::scaffold;
use serde_json::json;

use crate::args::{NewArgs, NewPlugin};
use crate::changes::{from_here, if_on_disk, usage};
use crate::guess::{Guess, Guesser, InputKeys};
use crate::import;
use crate::terminal::line;

const SAMPLE: &str = include_str!("../starter/belle.jsonl");
const TOKENIZER: [(&str, &str); 4] = [
    ("tokenizer/tokenizer.json", include_str!("../starter/tokenizer/tokenizer.json")),
    ("tokenizer/tokenizer_config.json", include_str!("../starter/tokenizer/tokenizer_config.json")),
    ("tokenizer/generation_config.json", include_str!("../starter/tokenizer/generation_config.json")),
    ("tokenizer/chat_template.jinja", include_str!("../starter/tokenizer/chat_template.jinja")),
];

type Files = Vec<(PathBuf, String)>;

fn bundled_tokenizer(folder: &Path) -> Files {
    TOKENIZER.iter().map(|(name, text)| (folder.join(name), text.to_string())).collect()
}

fn write_all(files: &Files) -> Result<()> {
    if let Some((path, _)) =
        files.iter().find(|(path, text)| path.exists() && fs::read(path).ok().as_deref() != Some(text.as_bytes()))
    {
        bail!(usage(format!("{} exists already\n  help: move it, or use another folder", path.display())));
    }
    let write = |(path, text): &(PathBuf, String)| {
        fs::create_dir_all(path.with_file_name(""))
            .and_then(|()| fs::write(path, text))
            .with_context(|| format!("cannot write {}", path.display()))
    };
    files.iter().try_for_each(write)
}

/// Text as a YAML scalar, in quotes unless it is plainly safe without.
fn scalar(text: &str) -> String {
    let is_plain = text.contains(['.', '/', '_'])
        && text.contains(char::is_alphabetic)
        && text.starts_with(|first: char| first.is_alphabetic() || first == '/');
    if is_plain && text.chars().all(|character| character.is_alphanumeric() || "./_-".contains(character)) {
        text.into()
    } else {
        json!(text).to_string()
    }
}

/// What follows `input:`.
fn input_lines(path: &str, keys: &InputKeys) -> String {
    if keys.records.is_none() && keys.fields.is_empty() {
        return format!(" {path}");
    }
    let mut lines = format!("\n  path: {path}");
    if let Some(records) = &keys.records {
        lines += &format!("\n  records: {}", scalar(records));
    }
    if !keys.fields.is_empty() {
        lines += "\n  fields:  # a guess: check it with `recipe preview`";
    }
    for (wanted, from) in &keys.fields {
        lines += &format!("\n    {wanted}: {}", scalar(from));
    }
    lines
}

pub fn new(args: &NewArgs) -> Result<()> {
    if let Some(NewPlugin::Plugin { name, step }) = &args.plugin {
        return plugin(name, if *step { EntryKind::Step } else { EntryKind::Processor });
    }
    let folder = args.output.with_file_name("");
    let is_here = folder.as_os_str().is_empty();
    let mut files = if args.tokenizer.is_none() { bundled_tokenizer(&folder) } else { Vec::new() };
    let tokenizer = match &args.tokenizer {
        Some(path) => scalar(&if is_here { path.clone() } else { if_on_disk(path)? }),
        None => "tokenizer  # a small stand-in: put your model's folder or hub id here".into(),
    };
    let scratch = tempfile::tempdir()?;
    write_all(&bundled_tokenizer(scratch.path()))?;
    let stand_in = json!(scratch.path().join("tokenizer"));
    if let Some(source) = &args.from {
        let peek =
            |data: &str| Guesser { data, tokenizer: &stand_in, scratch: scratch.path() }.records(&InputKeys::default());
        let mut imported = import::import(source, &args.data, is_here, &peek)?;
        let tokenizer = &mut imported.recipe["tokenizer"]["path"];
        match &args.tokenizer {
            Some(path) => *tokenizer = json!(if is_here { path.clone() } else { if_on_disk(path)? }),
            None if tokenizer.is_string() => files.clear(),
            None => {
                *tokenizer = json!("tokenizer");
                imported.not_carried.push("the model: `tokenizer` is a small stand-in for its folder or hub id".into());
            }
        }
        return write_recipe(args, files, imported.text()?);
    }
    ensure!(args.data.len() < 2, usage("name one file, folder or glob, and put a glob in quotes"));
    let (input, processor, output) = match args.data.first() {
        Some(data) => {
            let tokenizer = args.tokenizer.as_deref().map_or(stand_in, Into::into);
            let Guess { input, settings, is_for_verl } =
                Guesser { data, tokenizer: &tokenizer, scratch: scratch.path() }.guess()?;
            let path = scalar(&if is_here { data.clone() } else { from_here(data)? });
            let name = data
                .trim_end_matches('/')
                .rsplit(['/', '\\'])
                .next()
                .and_then(|name| name.split(['.', '*', '@']).next());
            let folder = scalar(&format!("out/{}", name.filter(|name| !name.is_empty()).unwrap_or("data")));
            let output = if is_for_verl { format!("{{path: {folder}, target: verl}}") } else { folder };
            (input_lines(&path, &input), settings, output)
        }
        None => {
            files.push((folder.join("sample.jsonl"), SAMPLE.into()));
            (" sample.jsonl".into(), "sft".into(), "out/sample".into())
        }
    };
    write_recipe(
        args,
        files,
        format!("input:{input}\ntokenizer: {tokenizer}\nprocessor: {processor}\noutput: {output}\n"),
    )
}

fn write_recipe(args: &NewArgs, mut files: Files, recipe: String) -> Result<()> {
    files.push((args.output.clone(), recipe.clone()));
    write_all(&files)?;
    line(format!("Wrote {0}:\n\n{recipe}\nNext: recipe preview {0}, then recipe run {0}", args.output.display()))
}

fn plugin(folder: &Path, kind: EntryKind) -> Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    let is_name = name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_".contains(&byte));
    ensure!(is_name, usage("a plugin's name starts with a letter, and has only lower-case letters, digits, - and _"));
    ensure!(
        recipe_core::Registry::linked().find(kind, &name).is_err(),
        usage(format!("`{name}` is the name of a built-in {kind}"))
    );
    ensure!(
        folder.read_dir().map_or(true, |mut entries| entries.next().is_none()),
        usage(format!("{} exists already", folder.display()))
    );
    let [source, recipe, sample] = match kind {
        EntryKind::Processor => [
            include_str!("../templates/plugin/lib.rs.in"),
            include_str!("../templates/plugin/recipe.yaml.in"),
            include_str!("../templates/plugin/sample.jsonl"),
        ],
        EntryKind::Step => [
            include_str!("../templates/step/lib.rs.in"),
            include_str!("../templates/step/recipe.yaml.in"),
            include_str!("../templates/step/sample.jsonl"),
        ],
    };
    let own = [
        ("Cargo.toml", include_str!("../templates/plugin/Cargo.toml.in")),
        ("src/lib.rs", source),
        ("recipe.yaml", recipe),
        ("sample.jsonl", sample),
        (".gitignore", "/target\n/out\n"),
    ];
    let mut files = bundled_tokenizer(folder);
    files.extend(own.map(|(path, text)| {
        (folder.join(path), text.replace("@NAME@", &name).replace("@LIBRARY@", &name.replace('-', "_")))
    }));
    files.extend(scaffold::light_crate().map(|(path, text)| (folder.join("recipe-core").join(path), text.to_owned())));
    write_all(&files)?;
    line(format!(
        "Wrote {0}. Its {kind} is in src/lib.rs. Next:\n\n  cd {0}\n  cargo test\n  cargo build --release\n  recipe run recipe.yaml",
        folder.display()
    ))
}
