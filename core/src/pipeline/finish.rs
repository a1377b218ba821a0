//! Adds up the receipts, names the shards, and publishes them with the rejects, the report and the manifest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;

use super::sink::Written;
use super::stages::{Receipt, Run};
use super::{Job, Stage};
use crate::manifest::{
    FORMAT_VERSION, FileHash, Histogram, MANIFEST, Manifest, REJECTS, REPORT, Records, add_counts, add_paths, hash,
};
use crate::processor::{Kind, Vocabulary};
use crate::show::report;
use crate::write::{Format, OutputSchema, SplitFiles};

pub fn finish(run: &mut Run) -> Result<Box<Manifest>> {
    if let Some(published) = run.folder.wait_for_other_workers()? {
        return Ok(published);
    }
    run.check_all_tasks()?;
    let (job, table, scratch) = (run.job, run.final_schema()?, run.folder.scratch()?);
    let mut manifest = Box::new(Manifest {
        format_version: FORMAT_VERSION,
        identity: job.identity(run.plan)?,
        target: table.target,
        format: table.format,
        columns: table.outputs.iter().map(|output| output.name.clone()).collect(),
        records: Default::default(),
        notes: Default::default(),
        unread: Default::default(),
        has_date_like_text: false,
        notices: Vec::new(),
        totals: Default::default(),
        splits: BTreeMap::new(),
        mixture: Vec::new(),
        lengths: Vec::new(),
        files: Vec::new(),
    });
    let written = add_up_receipts(run, &mut manifest, &mut File::create(scratch.path().join(REJECTS))?)?;
    let mut moves = name_shards(&mut manifest, &written);
    let shown_rejects = first_rejects(&scratch.path().join(REJECTS))?;
    if let Err(error) = check_books(&manifest, &written).and_then(|()| check_usable(&manifest, &table, &shown_rejects))
    {
        drop(scratch);
        run.folder.abandon()?;
        return Err(error);
    }
    manifest.notices = notices(job, &manifest, &run.plan.passed_over);

    let samples = written.iter().flat_map(|(_, task)| &task.samples).collect_vec();
    let mut texts = (Format::of(table.format).sidecars)(&split_files(&manifest));
    texts.push((REPORT.into(), report(&manifest, &samples, &shown_rejects)?));
    let mut own = vec![(scratch.path().join(REJECTS), REJECTS.to_owned())];
    for (index, (name, text)) in texts.into_iter().enumerate() {
        own.push((scratch.path().join(index.to_string()), name));
        fs::write(&own[index + 1].0, text)?;
    }
    manifest.files.extend(own.iter().map(|(path, name)| FileHash::of(path, name)).collect::<Result<Vec<_>>>()?);
    fs::write(scratch.path().join(MANIFEST), serde_json::to_string_pretty(&manifest)? + "\n")?;
    moves.extend(own.into_iter().chain([(scratch.keep().join(MANIFEST), MANIFEST.to_owned())]));
    run.folder.publish(moves)?;
    Ok(manifest)
}

/// Returns what each task wrote, with its folder.
fn add_up_receipts(run: &Run, manifest: &mut Manifest, rejects: &mut File) -> Result<Vec<(PathBuf, Written)>> {
    let stages: &[Stage] =
        if run.encodes_again()? { &[Stage::Write] } else { &[Stage::Encode, Stage::Select, Stage::Write] };
    let mut written = Vec::new();
    let mut has_samples = false;
    for &stage in stages {
        for task in 0..run.tasks(stage)?.len() {
            let (receipt, folder): (Receipt, _) = (run.folder.receipt(stage, task)?, run.folder.task(stage, task));
            manifest.records.add(&receipt.records);
            add_counts(&mut manifest.notes, &receipt.notes);
            add_paths(&mut manifest.unread, &receipt.unread);
            manifest.mixture.extend(receipt.selection.mixture);
            if receipt.records.dropped + receipt.records.rejected > 0 {
                io::copy(&mut File::open(folder.join(REJECTS))?, rejects)?;
            }
            if let Some(mut task) = receipt.written {
                manifest.records.kept += task.records;
                manifest.has_date_like_text |= task.has_date_like_text;
                // The report shows those of one task.
                if has_samples {
                    task.samples.clear();
                }
                has_samples |= !task.samples.is_empty();
                written.push((folder, task));
            }
        }
    }
    Ok(written)
}

/// Every record and token that went in must have come out somewhere.
fn check_books(manifest: &Manifest, written: &[(PathBuf, Written)]) -> Result<()> {
    let Records { read, kept, dropped, rejected, .. } = manifest.records;
    let help = "its work files may have been damaged; they are cleared, so run it again";
    if read != kept + dropped + rejected {
        bail!(
            "the books do not balance: {read} records were read, but {kept} written, {dropped} dropped and {rejected} rejected\n  help: {help}"
        );
    }
    let taken: u64 = written.iter().map(|(_, task)| task.tokens_taken).sum();
    let placed = manifest.totals.tokens + manifest.totals.dropped_tokens;
    if taken != placed {
        bail!("the books do not balance: the kept records have {taken} tokens, but the rows {placed}\n  help: {help}");
    }
    Ok(())
}

/// Enters every shard in the manifest, and returns where each file is and what it is to be called.
fn name_shards(manifest: &mut Manifest, written: &[(PathBuf, Written)]) -> Vec<(PathBuf, String)> {
    let (format, mut moves, mut lengths) = (Format::of(manifest.format), Vec::new(), Histogram::new());
    let counts = written.iter().map(|(_, task)| (&task.split, task.shards.len())).into_grouping_map().sum();
    for (folder, task) in written {
        manifest.totals.add(&task.totals);
        add_counts(&mut lengths, &task.lengths);
        if counts[&task.split] == 0 {
            continue;
        }
        let (name, split) = (&task.split, manifest.splits.entry(task.split.clone()).or_default());
        split.totals.add(&task.totals);
        for files in &task.shards {
            let stem = format!(
                "{}/{name}-{:05}-of-{:05}",
                if format.folder_per_split { name } else { "data" },
                split.shards.len(),
                counts[name]
            );
            split.shards.push(format!("{stem}.{}", format.extensions[0]));
            for (file, extension) in files.iter().zip(format.extensions) {
                moves.push((folder.join(&file.path), format!("{stem}.{extension}")));
                manifest.files.push(FileHash { path: format!("{stem}.{extension}"), ..file.clone() });
            }
        }
    }
    manifest.lengths = lengths.into_iter().collect();
    moves
}

fn split_files(manifest: &Manifest) -> Vec<SplitFiles> {
    let content: String = manifest.files.iter().map(|file| &*file.hash).collect();
    let describe = |name: &String| {
        let shards = manifest.shards(name).map(|path| path.rsplit('/').next().unwrap_or(path).to_owned());
        (name.clone(), shards.collect(), hash(format!("{name}{content}")))
    };
    manifest.splits.keys().map(describe).collect()
}

/// A few records for each reason, from near the start of the file.
fn first_rejects(path: &Path) -> Result<Vec<serde_json::Value>> {
    let mut shown: Vec<serde_json::Value> = Vec::new();
    for line in BufReader::new(File::open(path)?).lines().take(2_000) {
        let reject: serde_json::Value = serde_json::from_str(&line?)?;
        if shown.iter().filter(|earlier| earlier["reason"] == reject["reason"]).count() < 3 {
            shown.push(reject);
        }
    }
    Ok(shown)
}

fn check_usable(manifest: &Manifest, table: &OutputSchema, rejects: &[serde_json::Value]) -> Result<()> {
    let (records, totals) = (&manifest.records, &manifest.totals);
    if totals.rows == 0 {
        let reasons = records
            .reasons
            .dropped
            .iter()
            .chain(&records.reasons.rejected)
            .map(|(reason, count)| format!(", {count} {reason}"))
            .join("");
        let text = |value: &serde_json::Value| value.as_str().unwrap_or_default().to_owned();
        let first = rejects.iter().find(|reject| reject["message"] != "");
        let first = first
            .map(|first| format!("\n  note: {}:{}: {}", text(&first["file"]), first["line"], text(&first["message"])));
        let cut = if totals.dropped_tokens > 0 { ", and `drop_last` left out the only row" } else { "" };
        bail!("no row was kept: {} records read{reasons}{cut}{}", records.read, first.unwrap_or_default());
    }
    let has_loss = table
        .columns
        .iter()
        .any(|column| column.kind.is_causal() || matches!(column.kind, Kind::Labels | Kind::Target));
    if has_loss && totals.trained_tokens == 0 {
        bail!("no token would be trained, in {} rows\n  help: look at them with `recipe preview`", totals.rows);
    }
    Ok(())
}

fn notices(job: &Job, manifest: &Manifest, passed_over: &[String]) -> Vec<String> {
    let (recipe, mut notices) = (&job.recipe, Vec::new());
    if let Some(model) = &job.model {
        let (tokenizer, stops) = (&model.tokenizer, job.stops());
        for (input, _) in
            recipe.input.iter().zip(&job.inputs).filter(|(_, pipeline)| pipeline.columns[0].kind == Kind::Document)
        {
            let chosen = input.processor.as_ref().or(recipe.processor.as_ref()).filter(|named| named.name == "pt");
            let eos = tokenizer.named_tokens.get("eos_token").map(String::as_str);
            let separator = chosen.and_then(|named| named.options["separator"].as_str().or(eos));
            notices.extend(separator.map(|token| format!("each document ends with the separator {token}")));
        }
        notices.extend(stops.first().map(|stop| match tokenizer.token_id(stop) {
            Some(id) if tokenizer.stop_ids.contains(&id) => format!("replies end with {stop}"),
            Some(_) => {
                format!("replies end with {stop}, which is not among the model's stop ids: add it when you generate")
            }
            None => format!(
                "replies end with {stop}, which is not one token of this tokenizer: is the template another model's?"
            ),
        }));
        if !stops.is_empty() && job.changes_template() {
            notices.push("the recipe sets the chat template or its arguments: use the same when you generate".into());
        }
        notices.extend(tokenizer.adjustment.notice.clone());
        let settings = &model.templates.settings;
        if !stops.is_empty() && settings.sources.values().any(|source| source.contains("strftime_now")) {
            notices.push(format!("the template's date is {}; `tokenizer.date` sets it", settings.date));
        }
    }
    if !passed_over.is_empty() {
        let more = if passed_over.len() > 5 { ", and more" } else { "" };
        notices.push(format!("these files were not read: {}{more}", passed_over.iter().take(5).join(", ")));
    }
    let empty = recipe.split.keys().filter(|name| !manifest.splits.contains_key(*name));
    notices.extend(empty.map(|name| format!("the split `{name}` got no rows, so it has no file")));
    notices.extend(
        (recipe.mixes() && !recipe.shuffle)
            .then(|| "the inputs follow one another; `shuffle: true` interleaves them".into()),
    );
    notices.into_iter().unique().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_or_a_token_that_came_out_nowhere_fails_the_run() {
        let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/v1/jsonl");
        let mut manifest = Manifest::load(&released).unwrap();
        let taken = |tokens_taken| [(PathBuf::new(), Written { tokens_taken, ..Written::default() })];
        let tokens = manifest.totals.tokens;
        assert!(check_books(&manifest, &taken(tokens)).is_ok());
        assert!(check_books(&manifest, &taken(tokens + 1)).is_err());
        manifest.records.kept -= 1;
        assert!(check_books(&manifest, &taken(tokens)).is_err());
    }
}
