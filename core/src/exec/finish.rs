//! Adds up the receipts, names the shards, and publishes them with the rejects, the report and the manifest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use itertools::Itertools;
use rayon::prelude::*;

use super::images;
use super::notices::notices;
use super::options::Stage;
use super::receipt::{Receipt, Seen, Written, add_inputs};
use super::tasks::Tasks;
use crate::errors::ErrorKind;
use crate::layout::Layout;
use crate::lengths::limits;
use crate::manifest::{
    FORMAT_VERSION, FileHash, Histogram, Identity, MANIFEST, Manifest, REJECTS, REPORT, Records, add_counts, hash,
};
use crate::processor::Kind;
use crate::read::Digest;
use crate::resolve::{Job, image_settings};
use crate::select::{INDEX_FOLDER, INDEX_VERSION};
use crate::show::report;
use crate::steps::Scores;
use crate::store::HashedFile;
use crate::stream::rejects::{first_of_each_reason, renumber};
use crate::targets::before_training;
use crate::write::{Format, OutputSchema, SplitFiles};

/// A finished task.
struct Done {
    folder: PathBuf,
    receipt: Receipt,
    /// What is to be added to the lines of its rejects.
    lines_before: u64,
}

pub fn finish(tasks: &mut Tasks) -> Result<Box<Manifest>> {
    if let Some(published) = tasks.folder.wait_for_other_workers()? {
        return Ok(published);
    }
    tasks.check_all()?;
    let (job, table, scratch) = (tasks.job, tasks.final_schema()?, tasks.folder.scratch()?);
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
        mixture: Vec::new(),
        lengths: Vec::new(),
        dedup_index_version: job.recipe.dedup.as_ref().filter(|dedup| dedup.saves_index()).map(|_| INDEX_VERSION),
        files: Vec::new(),
    });
    let rejects = join_rejects(&done, scratch.path())?;
    let index = index_files(&done);
    let mut scores = Scores::default();
    let written = add_up_receipts(job, done, &mut manifest, &mut scores)?;
    let mut moves = name_shards(&mut manifest, &written);
    let shown_rejects =
        first_of_each_reason(BufReader::new(File::open(scratch.path().join(REJECTS))?), &manifest.records)?;
    if let Err(error) = check_books(&manifest).and_then(|()| check_usable(&manifest, &table, &shown_rejects)) {
        drop(scratch);
        tasks.folder.abandon()?;
        return Err(error);
    }
    manifest.before_training = job.advise(&manifest, before_training);
    manifest.notices = notices(job, &table, &manifest, &tasks.plan.passed_over);

    let samples = written.iter().flat_map(|(_, task)| &task.samples).collect_vec();
    let mut texts = (Format::of(table.format).sidecars)(&split_files(&manifest));
    texts.push((REPORT.into(), report(&manifest, &samples, &shown_rejects, &scores.spreads(&job.declared.gauges))?));
    for (path, file) in index {
        moves.push((path, file.path.clone()));
        manifest.files.push(file);
    }
    manifest.files.push(rejects);
    moves.push((scratch.path().join(REJECTS), REJECTS.to_owned()));
    for (index, (name, text)) in texts.into_iter().enumerate() {
        let path = scratch.path().join(index.to_string());
        fs::write(&path, text)?;
        manifest.files.push(FileHash::of(&path, &name)?);
        moves.push((path, name));
    }
    fs::write(scratch.path().join(MANIFEST), serde_json::to_string_pretty(&manifest)? + "\n")?;
    moves.push((scratch.keep().join(MANIFEST), MANIFEST.to_owned()));
    tasks.folder.publish(moves)?;
    Ok(manifest)
}

/// The tasks that the output is made of. Those that have read the units come first.
fn done_tasks(tasks: &Tasks) -> Result<Vec<Done>> {
    let stages: &[Stage] =
        if tasks.encodes_again()? { &[Stage::Write] } else { &[Stage::Encode, Stage::Select, Stage::Write] };
    let mut done = Vec::new();
    for &stage in stages {
        let receipts = tasks.receipts(stage)?;
        let lines_before = if stage == stages[0] { tasks.lines_before(&receipts) } else { vec![0; receipts.len()] };
        for (task, (receipt, lines_before)) in receipts.into_iter().zip(lines_before).enumerate() {
            done.push(Done { folder: tasks.folder.task(stage, task), receipt, lines_before });
        }
    }
    Ok(done)
}

/// With the hashes that the tasks took of their inputs.
fn identity(tasks: &Tasks, done: &[Done]) -> Result<Identity> {
    let mut digests = vec![Vec::new(); tasks.plan.files.len()];
    for (pieces, task) in tasks.plan.units.iter().zip(done) {
        for (piece, read) in pieces.iter().zip(&task.receipt.parts) {
            digests[piece.file].extend(read.digest);
        }
    }
    let inputs = tasks.plan.fingerprints(|file| Ok(Digest::of_file(&digests[file])))?;
    let mut identity = tasks.job.identity(inputs, tasks.plan.evaluation.clone())?;
    identity.fingerprints.images = images::in_manifest(tasks.job, done.iter().map(|task| task.receipt.seen.images));
    Ok(identity)
}

/// Where each file of the dedup index is, and what it is to be called.
fn index_files(done: &[Done]) -> Vec<(PathBuf, FileHash)> {
    let mut files = Vec::new();
    for Done { folder, receipt, .. } in done {
        for file in &receipt.selection.index {
            files.push((
                folder.join(&file.path),
                FileHash { path: format!("{INDEX_FOLDER}/{}", file.path), ..file.clone() },
            ));
        }
    }
    files
}

fn join_rejects(done: &[Done], scratch: &Path) -> Result<FileHash> {
    let lists: Vec<(&Done, &String)> =
        done.iter().flat_map(|task| task.receipt.rejects.iter().map(move |name| (task, name))).collect();
    let numbered = |(index, (task, name)): (usize, &(&Done, &String))| {
        let (own, renumbered) = (task.folder.join(name), scratch.join(format!("rejects-{index}")));
        if task.lines_before == 0 {
            return Ok(own);
        }
        let mut file = BufWriter::new(File::create(&renumbered)?);
        renumber(BufReader::new(File::open(own)?), &mut file, task.lines_before)?;
        file.flush().map(|()| renumbered)
    };
    let mut all = HashedFile::create(&scratch.join(REJECTS))?;
    for path in lists.par_iter().enumerate().map(numbered).collect::<io::Result<Vec<_>>>()? {
        io::copy(&mut BufReader::with_capacity(1 << 18, File::open(path)?), &mut all)?;
    }
    Ok(all.finish()?)
}

/// Returns what each task wrote, with its folder.
fn add_up_receipts(
    job: &Job,
    done: Vec<Done>,
    manifest: &mut Manifest,
    scores: &mut Scores,
) -> Result<Vec<(PathBuf, Written)>> {
    let (mut written, mut seen) = (Vec::new(), Seen::default());
    let mut has_samples = false;
    for Done { folder, receipt, .. } in done {
        seen.add(&receipt.seen, &job.table.columns)?;
        manifest.mixture.extend(receipt.selection.mixture);
        if let Some(mut task) = receipt.written {
            add_inputs(&mut seen.inputs, &task.taken);
            manifest.has_date_like_text |= task.has_date_like_text;
            // The report shows those of one task.
            if has_samples {
                task.samples.clear();
            }
            has_samples |= !task.samples.is_empty();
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
        split.shard_rows.extend(&task.shard_rows);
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
