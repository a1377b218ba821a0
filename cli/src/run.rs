use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use recipe_core::manifest::{Counts, Manifest, Records};
use recipe_core::pipeline::Progress;
use recipe_core::show::grouped;
use recipe_core::{Outcome, RunOptions};
use serde_json::json;

use crate::args::RunArgs;
use crate::changes::{recipe_files, usage};
use crate::terminal::{self, counted, line, percent};

/// Shows a bar on standard error, if that is a terminal, while `work` runs.
pub fn with_bar<T>(progress: &Progress, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let measured = ProgressStyle::with_template(
        "{msg:7} {wide_bar} {decimal_bytes}/{decimal_total_bytes}  {decimal_bytes_per_sec}  {eta} left",
    )?;
    let unmeasured = ProgressStyle::with_template("{spinner} {msg}  {elapsed}")?;
    let (running, finished) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let (bar, mut shown) = (ProgressBar::new(0), "");
            while finished.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
                let (activity, done, total) = progress.now();
                if std::mem::replace(&mut shown, activity) != activity {
                    bar.set_style(if total > 0 { measured.clone() } else { unmeasured.clone() });
                    bar.reset();
                }
                bar.set_length(total);
                bar.set_position(done);
                bar.set_message(activity);
            }
            bar.finish_and_clear();
        });
        let _running = running;
        work()
    })
}

/// The allocator keeps half-empty room for each thread, and huge pages make all of it resident: 5 MB more a thread.
#[cfg(target_os = "linux")]
fn save_memory_on_many_threads(threads: usize) {
    let threads = if threads == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { threads };
    if threads > 16 {
        // Where it is refused, the run only takes more memory.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
}

pub fn run(args: &RunArgs) -> Result<()> {
    let files = recipe_files(&args.recipes)?;
    ensure!(files.len() == 1 || args.changes.output.is_none(), usage("several recipes cannot share one --output"));
    let recipes = files.iter().map(|file| args.changes.load(file)).collect::<Result<Vec<_>>>()?;
    let threads = args.threads.map_or(0, usize::from);
    #[cfg(target_os = "linux")]
    save_memory_on_many_threads(threads);
    for (index, recipe) in recipes.iter().enumerate() {
        let options = RunOptions {
            threads,
            overwrite: args.overwrite,
            stage: args.stage,
            worker: args.worker,
            ..RunOptions::default()
        };
        let started = Instant::now();
        let outcome = with_bar(&options.progress, || recipe_core::run(recipe, &options))?;
        if index > 0 && !args.json {
            line("")?;
        }
        report(outcome, started.elapsed(), args.json)?;
    }
    Ok(())
}

fn report(outcome: Outcome, took: Duration, as_json: bool) -> Result<()> {
    match outcome {
        Outcome::Partial { stage, tasks, done } if as_json => {
            terminal::json(&json!({"status": "partial", "stage": stage.name(), "tasks": tasks, "done": done}))
        }
        Outcome::Partial { stage, tasks, done } => line(format!(
            "{}: did {done} of {}; the output is not whole yet",
            stage.name(),
            counted(tasks as u64, "task")
        )),
        Outcome::Whole { folder, manifest, was_up_to_date, loading_lines, tasks_skipped } if as_json => {
            let status = if was_up_to_date { "up_to_date" } else { "written" };
            let mut result = json!({"status": status, "output": folder.to_string_lossy(), "load": loading_lines, "tasks_skipped": tasks_skipped});
            for (key, value) in json!(manifest).as_object().into_iter().flatten() {
                result[key] = value.clone();
            }
            terminal::json(&result)
        }
        Outcome::Whole { folder, manifest, was_up_to_date, loading_lines, tasks_skipped } => {
            let resumed = if tasks_skipped > 0 {
                format!(", with {} done before", counted(tasks_skipped as u64, "task"))
            } else {
                String::new()
            };
            terminal::heading(match was_up_to_date {
                true => format!("{} is up to date", folder.display()),
                false => format!("Wrote {} in {:.2} s{resumed}", folder.display(), took.as_secs_f64()),
            })?;
            summary(&manifest, &folder)?;
            line(format!("\n{loading_lines}"))
        }
    }
}

/// The commonest paths, each with the number of records that have it.
fn unread_paths(unread: &Counts) -> String {
    const SHOWN: usize = 20;
    let mut paths: Vec<(&String, &u64)> = unread.iter().collect();
    paths.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let mut shown: Vec<String> = paths
        .iter()
        .take(SHOWN)
        .map(|(path, count)| format!("{} ({})", path.escape_debug(), grouped(**count)))
        .collect();
    if paths.len() > SHOWN {
        shown.push(format!("and {} more in the manifest", paths.len() - SHOWN));
    }
    shown.join(", ")
}

fn listed(counts: &Counts) -> String {
    counts.iter().map(|(reason, count)| format!("{} {reason}", grouped(*count))).collect::<Vec<_>>().join(", ")
}

/// What became of an input's records, in one line.
pub fn fate(records: &Records) -> String {
    let mut text = format!("{} read, {} kept", grouped(records.read), grouped(records.kept));
    for (verdict, reasons) in [("dropped", &records.reasons.dropped), ("rejected", &records.reasons.rejected)] {
        if !reasons.is_empty() {
            text += &format!("; {verdict} {}", listed(reasons));
        }
    }
    text
}

pub fn summary(manifest: &Manifest, folder: &Path) -> Result<()> {
    let entry = |label: &str, text: String| line(format!("  {label:9}{text}"));
    let (records, totals) = (&manifest.records, &manifest.totals);
    let [read, kept, dropped, rejected] = [records.read, records.kept, records.dropped, records.rejected].map(grouped);
    entry("records", format!("{read} read, {kept} kept, {dropped} dropped, {rejected} rejected"))?;
    for (label, reasons) in
        [("dropped", &records.reasons.dropped), ("rejected", &records.reasons.rejected), ("noted", &manifest.notes)]
    {
        if !reasons.is_empty() {
            entry(label, listed(reasons))?;
        }
    }
    if !manifest.unread.is_empty() {
        entry("not read", unread_paths(&manifest.unread))?;
    }
    let splits: Vec<String> =
        manifest.splits.iter().map(|(name, split)| format!("{} {name}", grouped(split.totals.rows))).collect();
    let packed = manifest
        .fill()
        .map(|fill| format!(", packed from {} and {:.2}% full", counted(totals.samples, "sample"), 100.0 * fill));
    entry("rows", format!("{}{}: {}", splits.join(", "), packed.unwrap_or_default(), manifest.columns.join(", ")))?;
    if totals.tokens > 0 {
        let trained = format!("trained ({})", percent(totals.trained_tokens, totals.tokens));
        let more = [
            (totals.trained_tokens, &*trained),
            (totals.padding_tokens, "more of padding"),
            (totals.dropped_tokens, "more left out by drop_last"),
        ];
        let more: String = more
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!(", {} {what}", grouped(*count)))
            .collect();
        entry("tokens", format!("{}{more}", grouped(totals.tokens)))?;
    }
    for input in manifest.inputs.iter().filter(|_| manifest.inputs.len() > 1) {
        let written = format!("{}, {}", counted(input.samples, "sample"), counted(input.tokens, "token"));
        entry("input", format!("{}: {}; wrote {written}", input.name, fate(&input.records)))?;
    }
    for part in &manifest.mixture {
        entry(
            "mixture",
            format!(
                "{}: {:.1}% ({:.1}% asked), {:.2} epochs",
                part.name,
                100.0 * part.share,
                100.0 * part.asked,
                part.epochs
            ),
        )?;
    }
    for notice in &manifest.notices {
        entry("note", notice.clone())?;
    }
    entry("report", folder.join(recipe_core::manifest::REPORT).display().to_string())
}
