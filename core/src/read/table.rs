//! Rows of text cells under a header, as records. CSV, TSV and workbooks all come through here.

use std::sync::Arc;

use anyhow::Result;
use csv::ByteRecord;
use itertools::Itertools;

use super::batch::{AtLine, BATCH_BYTES, Batch, Batches, Item};
use super::stream;
use super::text::unix_lines;
use crate::jinja::python_literal;
use crate::processor::{Reject, Value, object};
use crate::shapes::may_hold_messages;

pub struct Row {
    pub line: u64,
    pub cells: ByteRecord,
}

fn filled_cells(row: &Row) -> usize {
    row.cells.iter().filter(|cell| !cell.trim_ascii().is_empty()).count()
}

fn column_names(header: &Row, is_decoded: bool) -> Result<Arc<[String]>> {
    let mut names = Vec::new();
    for cell in &header.cells {
        let name = stream::utf8(cell, is_decoded).map_err(|reject| AtLine::error(header.line, reject))?;
        names.push(name.trim().to_owned());
    }
    if let Some(name) = names.iter().filter(|name| !name.is_empty()).duplicates_by(|name| name.to_lowercase()).next() {
        let help = "the first line must give each column its own name";
        return Err(AtLine::error(header.line, format!("the header names `{name}` twice\n  help: {help}")));
    }
    Ok(names.into())
}

/// The first of `rows` is the header. None of them is empty.
pub fn batches(rows: impl Iterator<Item = Result<Row>> + Send + 'static, is_decoded: bool) -> Result<Batches> {
    let mut rows = rows.peekable();
    let Some(header) = rows.next().transpose()? else { return Ok(Box::new(std::iter::empty())) };
    let names = column_names(&header, is_decoded)?;
    // pandas leaves its index column without a name.
    if let Some(Ok(first)) = rows.peek()
        && filled_cells(&header) == 1
        && filled_cells(first) > 1 + usize::from(names[0].is_empty())
    {
        let problem = format!("the header names one column, but line {} has {}", first.line, filled_cells(first));
        let help = "remove a title above the header; a cell with a delimiter in it needs quotes";
        return Err(AtLine::error(header.line, format!("{problem}\n  help: {help}")));
    }
    let mut next_batch = move || {
        let mut batch = TableBatch { names: names.clone(), rows: Vec::new(), size: 0, is_decoded };
        while batch.size < BATCH_BYTES
            && let Some(row) = rows.next().transpose()?
        {
            batch.size += row.cells.as_slice().len() + size_of::<usize>() * row.cells.len() + 64;
            batch.rows.push(row);
        }
        Ok((!batch.rows.is_empty()).then(|| Box::new(batch) as _))
    };
    Ok(Box::new(std::iter::from_fn(move || next_batch().transpose())))
}

/// The list or dict of texts in a cell of a prompt or a reply. JSON may be meant as text there, but Python's spelling is what
/// `to_csv` makes of a list.
fn printed_by_pandas(column: &str, cell: &str) -> Option<Value<'static>> {
    let is_printed = ["['", "{'", "[{'", "[['"].iter().any(|opening| cell.starts_with(opening));
    if is_printed && may_hold_messages(column) { python_literal(cell) } else { None }
}

struct TableBatch {
    names: Arc<[String]>,
    rows: Vec<Row>,
    size: usize,
    is_decoded: bool,
}

impl TableBatch {
    fn record<'a>(&'a self, cells: &'a ByteRecord) -> Result<Value<'a>, Reject> {
        let expected = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < expected || cells.iter().skip(expected).any(|cell| !cell.trim_ascii().is_empty()) {
            let names = self.names[..expected].join(", ");
            let problem = format!("the row has {} cells, and the header has {expected}: {names}", cells.len());
            let help =
                "a cell with a delimiter or a line break in it needs quotes, and the header must be the first line";
            return Err(Reject::malformed("ragged_row", problem).help(help));
        }
        let mut entries = Vec::new();
        for (index, (name, cell)) in self.names.iter().zip(cells).enumerate() {
            let text = unix_lines(stream::utf8(cell, self.is_decoded)?);
            let text = printed_by_pandas(name, &text).unwrap_or(Value::Str(text));
            let is_row_number = index == 0 && cell.iter().all(u8::is_ascii_digit);
            if !name.is_empty() {
                entries.push((name.into(), text));
            } else if !is_row_number && !cell.trim_ascii().is_empty() {
                entries.push((std::borrow::Cow::from(format!("column_{}", index + 1)), text));
            }
        }
        Ok(object(entries))
    }
}

impl Batch for TableBatch {
    fn count(&self) -> usize {
        self.rows.len()
    }

    fn size(&self) -> usize {
        self.size
    }

    fn item(&self, index: usize) -> Item<'_> {
        Item::new(self.rows[index].line, self.record(&self.rows[index].cells))
    }
}
