//! Adds up the receipts, names the shards, and publishes them with the rejects, the report and the manifest.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use itertools::Itertools;

use super::notices::notices;
use super::options::Stage;
use super::receipt::{Seen, Written, add_inputs};
use super::tasks::{Done, Tasks, stages_of};
use super::{images, rejects};
use crate::errors::ErrorKind;
use crate::layout::Layout;
use crate::lengths::limits;
use crate::manifest::{
    FORMAT_VERSION, FileHash, Histogram, Identity, Manifest, REJECTS, REPORT, Records, add_counts, hash,
};
use crate::processor::Kind;
use crate::read::Digest;
use crate::resolve::{Job, image_settings};
use crate::select::{INDEX_FOLDER, INDEX_VERSION, Round};
use crate::show::report;
use crate::steps::Scores;
use crate::store::HashedFile;
use crate::targets::before_training;
use crate::write::{Format, OutputSchema, SplitFiles};

pub fn finish(tasks: &mut Tasks) -> Result<Box<Manifest>> {
    if let Some(published) = tasks.folder.wait_for_other_workers()? {
        return Ok(published);
    }
    tasks.check_before(None)?;
    let (job, table, scratch) = (tasks.job, tasks.final_schema()?, tasks.work().scratch()?);
    let done = done_tasks(tasks)?;
    let mut manifest = Box::new(Manifest {
        format_version: FORMAT_VERSION,
        identity: identity(tasks, &done)?,
        target: table.target,
        format: table.format,
        columns: table.outputs.iter().map(|output| output.name.clone()).collect(),
        pad_token_id: job.model.as_ref().map(|_| table.pad_id),
        is_causal: Some(table.layout == Layout::Causal),
        before_training: String::new(),
        images: job.vision().map(|vision| image_settings(&job.recipe, vision)),
        records: Default::default(),
        inputs: Vec::new(),
        notes: Default::default(),
        unread: Default::default(),
        has_date_like_text: false,
        notices: Vec::new(),
        totals: Default::default(),
        splits: BTreeMap::new(),
        mixture: if job.spools() { tasks.selection()?.mixture } else { Vec::new() },
        lengths: Vec::new(),
        dedup_index_version: job.recipe.dedup.as_ref().filter(|dedup| dedup.saves_index()).map(|_| INDEX_VERSION),
        files: Vec::new(),
    });
    let mut scores = Scores::default();
    let written = add_up_receipts(job, &done, &mut manifest, &mut scores)?;
    let mut moves = name_shards(&mut manifest, &written);
    let shown_rejects = rejects::examples(&done, &scratch.path, &manifest.records)?;
    if let Err(error) = check_books(&manifest).and_then(|()| check_usable(&manifest, &table, &shown_rejects)) {
        drop(scratch);
        tasks.folder.abandon()?;
        return Err(error);
    }
    manifest.before_training = job.advise(&manifest, before_training);
    manifest.notices = notices(job, &table, &manifest, &tasks.plan.passed_over);

    // The report shows those of one task.
    let samples = written.iter().map(|(_, task)| &task.samples).find(|samples| !samples.is_empty());
    let samples = samples.into_iter().flatten().collect_vec();
    let mut texts = (Format::of(table.format).sidecars)(&split_files(&manifest));
    texts.push((REPORT.into(), report(&manifest, &samples, &shown_rejects, &scores.spreads(&job.declared.gauges))?));
    for (path, file) in index_files(&done) {
        moves.push((path, file.path.clone()));
        manifest.files.push(file);
    }
    manifest.files.push(rejects::join(&done, &scratch.path)?);
    moves.push((scratch.path.join(REJECTS), REJECTS.to_owned()));
    for (index, (name, text)) in texts.into_iter().enumerate() {
        let path = scratch.path.join(index.to_string());
        manifest.files.push(FileHash { path: name.clone(), ..HashedFile::write_whole(&path, text.as_bytes())? });
        moves.push((path, name));
    }
    tasks.folder.publish(moves, &manifest, tasks.plan, scratch)?;
    Ok(manifest)
}

/// The tasks that the output is made of. Those that have read the units come first.
fn done_tasks(tasks: &Tasks) -> Result<Vec<Done>> {
    let adds_to_output = |stage: &Stage| match stage {
        Stage::Round(round) => [Round::Sift, Round::Pick, Round::Index].contains(round),
        _ => true,
    };
    let mut stages: Vec<Stage> = stages_of(tasks.job).into_iter().filter(adds_to_output).collect();
    if tasks.encodes_again()? {
        stages = vec![Stage::Write];
    }
    let mut done = Vec::new();
    for &stage in &stages {
        let all = tasks.finished(stage)?;
        let lines_before = if stage == stages[0] { tasks.lines_before(&all) } else { vec![0; all.len()] };
        for (finished, lines_before) in all.into_iter().zip(lines_before) {
            done.push(Done { folder: tasks.work().path.join(&finished.folder), finished, lines_before });
        }
    }
    Ok(done)
}

/// With the hashes that the tasks took of their inputs.
fn identity(tasks: &Tasks, done: &[Done]) -> Result<Identity> {
    let mut digests = vec![Vec::new(); tasks.plan.files.len()];
    for (pieces, task) in tasks.plan.units.iter().zip(done) {
        for (piece, read) in pieces.iter().zip(&task.finished.receipt.parts) {
            digests[piece.file].extend(read.digest);
        }
    }
    let inputs = tasks.plan.fingerprints(|file| Ok(Digest::of_file(&digests[file])))?;
    let mut identity = tasks.job.identity(inputs, tasks.plan.evaluation.clone())?;
    identity.fingerprints.images =
        images::in_manifest(tasks.job, done.iter().map(|task| task.finished.receipt.seen.images));
    Ok(identity)
}

/// Where each file of the dedup index is, and what it is to be called.
fn index_files(done: &[Done]) -> Vec<(PathBuf, FileHash)> {
    let mut files = Vec::new();
    for Done { folder, finished, .. } in done {
        for file in &finished.receipt.handed.index {
            files.push((
                folder.join(&file.path),
                FileHash { path: format!("{INDEX_FOLDER}/{}", file.path), ..file.clone() },
            ));
        }
    }
    files
}

/// Returns what each task wrote, with its folder.
fn add_up_receipts<'d>(
    job: &Job,
    done: &'d [Done],
    manifest: &mut Manifest,
    scores: &mut Scores,
) -> Result<Vec<(&'d PathBuf, &'d Written)>> {
    let (mut written, mut seen) = (Vec::new(), Seen::default());
    for Done { folder, finished, .. } in done {
        seen.add(&finished.receipt.seen, &job.table.columns)?;
        if let Some(task) = &finished.receipt.written {
            add_inputs(&mut seen.inputs, &task.taken);
            manifest.has_date_like_text |= task.has_date_like_text;
            written.push((folder, task));
        }
    }
    manifest.inputs = seen.summaries(job, &limits(job.recipe.max_length.map(usize::from)));
    for input in &manifest.inputs {
        manifest.records.add(&input.records);
    }
    seen.inputs.values().for_each(|input| scores.add(&input.scores));
    (manifest.notes, manifest.unread) = (seen.notes, seen.unread);
    Ok(written)
}

/// Every record and token that went in must have come out somewhere.
fn check_books(manifest: &Manifest) -> Result<()> {
    let help = "its work files may have been damaged; they are cleared, so run it again";
    for input in &manifest.inputs {
        let (name, Records { read, kept, dropped, rejected, .. }) = (&input.name, &input.records);
        if *read != kept + dropped + rejected {
            bail!(
                "the books do not balance: {read} records of {name} were read, but {kept} written, {dropped} dropped and {rejected} rejected\n  help: {help}"
            );
        }
    }
    let taken: u64 = manifest.inputs.iter().map(|input| input.tokens).sum();
    let placed = manifest.totals.tokens + manifest.totals.dropped_tokens;
    if taken != placed {
        bail!("the books do not balance: the kept records have {taken} tokens, but the rows {placed}\n  help: {help}");
    }
    Ok(())
}

/// Enters every shard in the manifest, and returns where each file is and what it is to be called.
fn name_shards(manifest: &mut Manifest, written: &[(&PathBuf, &Written)]) -> Vec<(PathBuf, String)> {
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
        split.shard_rows.extend(&task.shard_rows);
        for files in &task.shards {
            let stem = format!("{}/{name}-{:05}-of-{:05}", format.folder_of(name), split.shards.len(), counts[name]);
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
        let problem =
            format!("no row was kept: {} records read{reasons}{cut}{}", records.read, first.unwrap_or_default());
        return Err(ErrorKind::Data.error(problem));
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

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::manifest::InputSummary;

    #[test]
    fn a_record_or_a_token_that_came_out_nowhere_fails_the_run() {
        let released = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/v1/jsonl");
        let mut manifest = Manifest::load(&released).unwrap();
        let (records, tokens) = (manifest.records.clone(), manifest.totals.tokens);
        manifest.inputs = vec![InputSummary { records, tokens, ..InputSummary::default() }];
        assert!(check_books(&manifest).is_ok());
        manifest.inputs[0].tokens += 1;
        assert!(check_books(&manifest).is_err());
        manifest.inputs[0].tokens -= 1;
        manifest.inputs[0].records.kept -= 1;
        assert!(check_books(&manifest).is_err());
    }
}
