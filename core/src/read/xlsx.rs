//! Excel workbooks. Each cell becomes the text that a CSV of its sheet would hold, with dates in ISO form.

use std::io::BufReader;
use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Context, Result, anyhow, bail};
use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::batch::{AtLine, Batches};
use super::source::{Request, Source};
use super::stream;
use super::table::{self, Row};
use crate::config::nearest;
use crate::processor::catch_panic;
use crate::store::Mirror;

type Workbook = Xlsx<BufReader<Mirror>>;

pub fn open(source: &Source, request: &Request) -> Result<Batches> {
    let mut workbook = Xlsx::new(BufReader::new(stream::seekable(source, request)?))
        .context("it is not an xlsx workbook, or it is cut short")?;
    let Some(sheet) = choose_sheet(&mut workbook, source.sheet.as_deref())? else {
        return Ok(Box::new(std::iter::empty()));
    };
    // The library's cell reader borrows its workbook, so a thread holds the two.
    let (sender, rows) = sync_channel(256);
    std::thread::Builder::new().spawn(move || {
        let outcome = catch_panic(|| send_rows(&mut workbook, &sheet, &sender));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("the file is damaged"))) {
            // Nobody listens if the reader has stopped.
            let _ = sender.send(Err(error));
        }
    })?;
    table::batches(rows.into_iter(), false)
}

fn choose_sheet(workbook: &mut Workbook, wanted: Option<&str>) -> Result<Option<String>> {
    let sheets = workbook.sheets_metadata().to_vec();
    if let Some(wanted) = wanted {
        if sheets.iter().all(|sheet| sheet.name != wanted) {
            bail!("there is no sheet `{wanted}`\n  help: {}", nearest(wanted, sheets.iter().map(|sheet| &*sheet.name)));
        }
        return Ok(Some(wanted.to_owned()));
    }
    let mut filled = Vec::new();
    for sheet in
        sheets.into_iter().filter(|sheet| sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible)
    {
        let mut cells = workbook.worksheet_cells_reader(&sheet.name)?;
        while let Some(cell) = cells.next_cell()? {
            if *cell.get_value() != DataRef::Empty {
                filled.push(sheet.name);
                break;
            }
        }
    }
    if filled.len() > 1 {
        bail!("it has the sheets {}\n  help: pick one with `sheet` in the input", filled.join(", "));
    }
    Ok(filled.pop())
}

fn send_rows(workbook: &mut Workbook, sheet: &str, sender: &SyncSender<Result<Row>>) -> Result<()> {
    const MOST_COLUMNS: u32 = 16_384;
    let mut cells = workbook.worksheet_cells_reader(sheet)?;
    let (mut texts, mut line, mut header_width) = (Vec::<String>::new(), 0, None);
    loop {
        let cell = cells.next_cell()?;
        let position = cell.as_ref().map(|cell| cell.get_position());
        let next_line = position.map(|(row, _)| u64::from(row) + 1);
        if next_line != Some(line) && !texts.is_empty() {
            // A workbook does not store the empty cells at the end of a row.
            let width = *header_width.get_or_insert(texts.len());
            texts.resize(texts.len().max(width), String::new());
            if sender.send(Ok(Row { line, cells: std::mem::take(&mut texts).into() })).is_err() {
                return Ok(());
            }
        }
        let (Some(cell), Some(next_line), Some((_, column))) = (cell, next_line, position) else { return Ok(()) };
        line = next_line;
        let text = cell_text(cell.get_value()).map_err(|problem| AtLine::error(line, problem))?;
        if !text.trim().is_empty() {
            anyhow::ensure!(column < MOST_COLUMNS, "the file is damaged");
            texts.resize(texts.len().max(column as usize + 1), String::new());
            texts[column as usize] = text;
        }
    }
}

fn cell_text(cell: &DataRef) -> Result<String, String> {
    Ok(match cell {
        DataRef::Empty => String::new(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => text.clone(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Float(number) => number_text(*number),
        DataRef::Bool(truth) => if *truth { "TRUE" } else { "FALSE" }.to_owned(),
        DataRef::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let seconds = (time.as_f64() * 86_400.0).round() as u64;
            format!("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        DataRef::DateTime(time) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            if time.as_f64().fract() == 0.0 { date } else { format!("{date} {hour:02}:{minute:02}:{second:02}") }
        }
        DataRef::Error(error) => {
            return Err(format!(
                "a cell holds the error {error}\n  help: mend its formula; text that starts with = needs a ' before it"
            ));
        }
    })
}

/// Excel shows 15 digits, so a formula's 0.30000000000000004 is 0.3.
fn number_text(number: f64) -> String {
    format!("{number:.14e}").parse().unwrap_or(number).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_excel_shows_them() {
        assert_eq!([42.0, 0.1 + 0.2, -1.5, 13800138000.0].map(number_text), ["42", "0.3", "-1.5", "13800138000"]);
    }
}
