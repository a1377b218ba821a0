//! Joins the tasks' lists of the records that they have left out.

use std::collections::BTreeMap;
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use super::tasks::Done;
use crate::manifest::{FileHash, REJECTS, Records};
use crate::store::{HashedFile, StoredFile, at_once, is_in_bucket, scratch_file};
use crate::stream::rejects::{SHOWN, first_of_each_reason, renumber};

const PREPARED_TOGETHER: usize = 32;

fn list_of(task: &Done) -> Option<StoredFile> {
    let file = task.finished.files.iter().find(|file| file.path == REJECTS && file.bytes > 0)?;
    Some(StoredFile::of_work(task.folder.join(REJECTS), file.bytes))
}

/// A task's list, with lines that count from the start of their file.
fn numbered(task: &Done, scratch: &Path) -> io::Result<Box<dyn Read + Send>> {
    let Some(list) = list_of(task) else { return Ok(Box::new(io::empty())) };
    if task.lines_before == 0 {
        return list.open_whole();
    }
    let mut file = BufWriter::new(scratch_file(scratch)?);
    renumber(BufReader::new(list.open_whole()?), &mut file, task.lines_before)?;
    let mut file = file.into_inner()?;
    file.rewind()?;
    Ok(Box::new(file))
}

/// Writes `rejects.jsonl` in `scratch`.
pub fn join(done: &[Done], scratch: &Path) -> Result<FileHash> {
    let with_lists: Vec<&Done> = done.iter().filter(|task| list_of(task).is_some()).collect();
    let mut all = HashedFile::create(&scratch.join(REJECTS))?;
    for tasks in with_lists.chunks(PREPARED_TOGETHER) {
        for list in at_once(is_in_bucket(scratch), tasks, |task| numbered(task, scratch))? {
            io::copy(&mut BufReader::with_capacity(1 << 18, list), &mut all)?;
        }
    }
    Ok(all.finish()?)
}

/// The first few for each reason, from the few lists that have them.
pub fn examples(done: &[Done], scratch: &Path, records: &Records) -> Result<Vec<Value>> {
    let (mut found, mut lists) = (BTreeMap::<&String, u64>::new(), Box::new(io::empty()) as Box<dyn Read>);
    for task in done {
        let mut is_needed = false;
        for reasons in task.finished.receipt.seen.inputs.values().map(|input| &input.records.reasons) {
            for (reason, count) in reasons.dropped.iter().chain(&reasons.rejected) {
                let so_far = found.entry(reason).or_default();
                is_needed |= *so_far < SHOWN;
                *so_far += count;
            }
        }
        if is_needed {
            lists = Box::new(lists.chain(numbered(task, scratch)?));
        }
    }
    Ok(first_of_each_reason(BufReader::new(lists), records)?)
}
