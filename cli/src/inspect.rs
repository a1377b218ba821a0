use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use recipe_core::config::{TokenizerKeys, is_in_bucket};
use recipe_core::manifest::Manifest;
use recipe_core::pipeline::ChatTokenizer;
use recipe_core::show::{self, grouped};
use serde_json::json;

use crate::args::InspectArgs;
use crate::terminal::{self, counted, line};

const TOKENS_SHOWN: usize = 1_000;

/// The manifest has the tokenizer's path as the recipe wrote it. The recipe lay in some folder above the output,
/// or in the current one, and the hash tells when the right tokenizer is found.
fn find_model(args: &InspectArgs, manifest: &Manifest) -> Result<Option<ChatTokenizer>> {
    if let Some(path) = &args.tokenizer {
        return crate::tokenizer::load(path, None, false).map(Some);
    }
    let Ok(keys) = serde_json::from_value::<TokenizerKeys>(manifest.identity.recipe["tokenizer"].clone()) else {
        return Ok(None);
    };
    let keys = TokenizerKeys { chat_template: None, ..keys };
    let output = if is_in_bucket(&args.output) { Path::new(".") } else { &args.output }.canonicalize()?;
    let mut bases: Vec<PathBuf> = output
        .ancestors()
        .chain([Path::new(".")])
        .filter(|base| base.join(&keys.path).exists())
        .map(PathBuf::from)
        .collect();
    bases.truncate(if Path::new(&keys.path).is_absolute() { 1 } else { usize::MAX });
    // It may be a hub id.
    bases.extend((bases.is_empty() && keys.path.matches('/').count() == 1).then_some(output));
    let mut models = bases.iter().filter_map(|base| ChatTokenizer::load(&keys, base, false).ok());
    Ok(models.find(|model| Some(&model.tokenizer_hash) == manifest.identity.fingerprints.tokenizer.as_ref()))
}

pub fn inspect(args: &InspectArgs) -> Result<()> {
    let manifest = Manifest::load(&args.output)?;
    let problems = if args.verify { manifest.verify(&args.output) } else { Vec::new() };
    ensure!(
        problems.is_empty(),
        "{} is damaged:\n  {}\n  help: run its recipe again with --overwrite",
        args.output.display(),
        problems.join("\n  ")
    );
    let model = (args.rows > 0).then(|| find_model(args, &manifest)).transpose()?.flatten();
    let (tokenizer, shown) =
        (model.as_ref().map(|model| &model.tokenizer), if args.json { usize::MAX } else { TOKENS_SHOWN });
    if let Some(row) = args.row {
        let found = show::inspect_row(&args.output, &manifest, (&args.split, row), tokenizer)?;
        if args.json {
            return terminal::json(&json!(found));
        }
        terminal::heading(format!("{}, row {row}", args.split))?;
        terminal::row(&found)?;
        if manifest.kept_columns().iter().all(|name| name != "$line") {
            line("\nIts origin was not kept. `keep: [$file, $line]` under `output` does so.")?;
        }
        return Ok(());
    }
    let splits = manifest
        .splits
        .keys()
        .map(|name| Ok((name, show::inspect(&args.output, &manifest, name, tokenizer, args.rows, shown)?)));
    let splits = splits.collect::<Result<std::collections::BTreeMap<_, _>>>()?;
    if args.json {
        let (rows, tokens) = (manifest.totals.rows, manifest.totals.tokens);
        return terminal::json(
            &json!({"rows": rows, "tokens": tokens, "verified": args.verify, "splits": splits, "manifest": manifest}),
        );
    }
    terminal::heading(format!("{} ({})", args.output.display(), recipe_core::config::spelled(&manifest.format)))?;
    line(crate::summary(&manifest, &args.output))?;
    if args.verify {
        line(format!("  verified {} against the manifest's hashes", counted(manifest.files.len() as u64, "file")))?;
    }
    for (name, split) in &splits {
        terminal::heading(format!("\n{name}: {}", counted(split.rows, "row")))?;
        for (column, lengths) in &split.lengths {
            let [total, shortest, median, longest] =
                [lengths.total, lengths.shortest, lengths.median, lengths.longest].map(grouped);
            line(format!("  {column}: {total} ids; shortest row {shortest}, median {median}, longest {longest}"))?;
        }
        for (index, row) in split.samples.iter().enumerate() {
            terminal::heading(format!("\n{name}, row {index}"))?;
            terminal::row(row)?;
        }
    }
    if args.rows > 0 && model.is_none() && manifest.totals.tokens > 0 {
        line("\nThe tokenizer was not found, so rows are shown as ids. Name it with --tokenizer.")?;
    }
    Ok(())
}

pub fn fetch(output: &Path, folder: &Path) -> Result<()> {
    let manifest = Manifest::load(output)?;
    manifest.fetch(output, folder)?;
    line(format!("{} holds {}, verified", folder.display(), counted(manifest.files.len() as u64, "file")))
}
