//! Fills the columns that the engine adds to a record's rows: the trainer's own record, and those of `output.keep`.

use std::sync::LazyLock;

use crate::processor::names::among;
use crate::processor::{Cells, Record, Reject, Rows, Value, json_text, object, set_member};
use crate::resolve::{InputPipeline, Job, Whence};
use crate::shapes;
use crate::targets::trainer;

fn push(cells: &mut Cells, value: &Value) {
    if *value != Value::Null {
        cells.bytes.extend_from_slice(json_text(value).as_bytes());
    }
    cells.end();
}

/// One of the trainer's own records, less the fields that would join its prompt here and that the trainer does not read.
pub fn read_by_trainer<'a>(pipeline: &InputPipeline, whole: &Record<'a>) -> Record<'a> {
    static OF_CHATS: LazyLock<Vec<String>> = LazyLock::new(shapes::fields);
    let is_read = |name: &str| {
        let is_asked_for = pipeline.mapping.gives(name) || among(&pipeline.own_fields, name);
        is_asked_for || among(&["prompt", "solution"], name) || among(shapes::MEDIA, name) || !among(&OF_CHATS, name)
    };
    Record(object(whole.entries().iter().filter(|(name, _)| is_read(name)).cloned()))
}

/// The whole record, with what the steps have made of the part that was read.
pub fn put_back<'a>(whole: &Record<'a>, read: &Record<'a>) -> Record<'a> {
    let mut entries = whole.entries().to_vec();
    for (name, value) in read.entries() {
        set_member(&mut entries, name.clone(), value.clone());
    }
    Record(object(entries))
}

/// For the rows of `out` from `first` on. `original` is the record before its `fields`.
pub fn pass_on(
    job: &Job,
    whence: Whence,
    (record, original): (&Record, Option<&Record>),
    out: &mut Rows,
    first: usize,
) -> Result<(), Reject> {
    let (table, rows) = (&job.table, first..out.len());
    let values = job.kept.values(&job.recipe, whence, record, original)?;
    if let (Some(make), Some(column)) = (trainer(table.target).record, table.record_column) {
        let (own, added) = out.columns.split_at_mut(column);
        let mapping = &job.inputs[whence.input].mapping;
        for row in rows.clone() {
            let made = Vec::from_iter(table.columns.iter().zip(own.iter().map(|cells| cells.value(row))));
            let (whole, index) = make(record, &made, mapping.gives("answer"));
            push(&mut added[0], &whole);
            added[1].bytes.extend(index.iter().flat_map(|index| index.to_ne_bytes()));
            added[1].end();
        }
    }
    if table.is_record() && !values.is_empty() {
        let mut lines = Vec::new();
        for row in rows {
            let mut entries = Record(out.columns[0].value(row)).entries().to_vec();
            for (name, value) in job.kept.names().zip(&values) {
                set_member(&mut entries, name, value.clone());
            }
            lines.push(object(entries).into_static());
        }
        out.truncate(first);
        lines.iter().for_each(|line| push(&mut out.columns[0], line));
        return Ok(());
    }
    for (cells, value) in out.columns[table.kept.clone()].iter_mut().zip(&values) {
        rows.clone().for_each(|_| push(cells, value));
    }
    Ok(())
}
