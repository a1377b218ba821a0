//! The fingerprint of the images that the inputs name. To know it, their records must be read.

use anyhow::Result;
use rayon::prelude::*;

use super::plan::Plan;
use crate::processor::Record;
use crate::read::{Request, batches};
use crate::resolve::Job;

/// What a task's `Seen::images` would be now.
pub fn of_unit(job: &Job, plan: &Plan, unit: usize) -> Result<u64> {
    let mut sum = 0u64;
    for piece in &plan.units[unit] {
        let file = &plan.files[piece.file];
        let (pipeline, folder) = (&job.inputs[file.number.input], file.source.folder());
        let (Some(reader), Some(vision)) = (&pipeline.images, job.vision()) else { continue };
        let (part, loads_column) = (Some(file.parts[piece.part].clone()), Some(pipeline.loads_column.clone()));
        let request = Request { part, loads_column, ..Request::default() };
        for batch in batches(&file.source, &request, file.head.as_ref().map_or(u64::MAX, |head| head.records)) {
            let batch = batch?;
            let of_record = |index| {
                let mut mapped = pipeline.mapping.apply(Record(batch.item(index).value.ok()?)).ok()?;
                Some(reader.take(vision, folder, &mut mapped.record).fingerprint())
            };
            sum = sum
                .wrapping_add((0..batch.len()).into_par_iter().filter_map(of_record).reduce(|| 0, u64::wrapping_add));
        }
    }
    Ok(sum)
}

pub fn of_all(job: &Job, plan: &Plan) -> Result<Option<String>> {
    let sums = (0..plan.units.len()).into_par_iter().map(|unit| of_unit(job, plan, unit));
    Ok(in_manifest(job, sums.collect::<Result<Vec<_>>>()?))
}

pub fn in_manifest(job: &Job, of_units: impl IntoIterator<Item = u64>) -> Option<String> {
    job.vision().map(|_| format!("{:016x}", of_units.into_iter().fold(0, u64::wrapping_add)))
}
