//! Counts the lines of each unit. Where a record's line decides its rows, each worker would else read all before its own.

use std::sync::Arc;

use anyhow::Result;
use rayon::prelude::*;

use super::options::Stage;
use super::receipt::{Counted, Receipt};
use super::tasks::Tasks;
use super::work::{Draft, Finished, SUM};

pub fn run(tasks: &Tasks, units: &[usize]) -> Result<()> {
    units.par_iter().try_for_each(|&unit| {
        tasks.progress.go_on()?;
        let (piece, mut receipt) = (tasks.plan.units[unit][0], Receipt::default());
        let file = &tasks.plan.files[piece.file];
        // No part comes after a file's last.
        if piece.part + 1 < file.parts.len() {
            receipt.counted.push(Counted { piece, stamp: file.stamp.clone(), lines: file.lines_in(piece.part)? });
        }
        tasks.progress.add(tasks.plan.bytes_of(unit));
        tasks.draft(Stage::Count, unit)?.seal(receipt, Vec::new())
    })
}

pub fn sum(finished: &[Arc<Finished>], draft: &Draft) -> Result<()> {
    let counted = finished.iter().flat_map(|task| task.receipt.counted.clone()).collect();
    draft.seal(Receipt { counted, ..Receipt::default() }, Vec::new())
}

/// Tells the plan the counts of the files that have not changed, if the stage was run.
pub fn recall(tasks: &Tasks) -> Result<()> {
    let Some(sum) = tasks.work().if_finished(Stage::Count, SUM)? else { return Ok(()) };
    for Counted { piece, stamp, lines } in &sum.receipt.counted {
        if let Some(file) = tasks.plan.files.get(piece.file).filter(|file| file.stamp == *stamp) {
            file.know_lines(piece.part, *lines);
        }
    }
    Ok(())
}
