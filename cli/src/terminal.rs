//! All printing. Text from data passes through `printable`, so it cannot steer the terminal.

use std::fmt::Write as _;
use std::io::{IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use recipe_core::show::{RowView, grouped, printable};

const TRAINED: Style = AnsiColor::Green.on_default();
const CONTROL: Style = AnsiColor::Magenta.on_default();
const TRAINED_CONTROL: Style = TRAINED.bold().underline();
const HEADING: Style = Style::new().bold();
const FAINT: Style = Style::new().dimmed();

pub fn line(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", printable(text.as_ref()))?)
}

pub fn heading(text: impl AsRef<str>) -> Result<()> {
    Ok(writeln!(anstream::stdout(), "{HEADING}{}{HEADING:#}", printable(text.as_ref()))?)
}

/// Exactly `text` for a pipe or a file, and its printable form for a terminal.
pub fn raw(text: &str) -> Result<()> {
    if std::io::stdout().is_terminal() { line(text) } else { Ok(std::io::stdout().write_all(text.as_bytes())?) }
}

pub fn json(value: &serde_json::Value) -> Result<()> {
    // JSON escapes the controls below U+0020 itself, but not these.
    let escape = |character: char| {
        if character.is_control() { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
    };
    let text = value.to_string();
    let text = if text.contains(char::is_control) { text.chars().map(escape).collect() } else { text };
    Ok(writeln!(std::io::stdout(), "{text}")?)
}

pub fn error(error: &anyhow::Error) {
    let red = AnsiColor::Red.on_default().bold();
    // There is nowhere left to report a failure to print.
    let _ = writeln!(anstream::stderr(), "{red}error{red:#}: {}", printable(&format!("{error:#}")));
}

/// `3 rows`, `1 row`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(count), if count == 1 { "" } else { "s" })
}

pub fn percent(part: u64, whole: u64) -> String {
    format!("{:.1}%", 100.0 * part as f64 / whole.max(1) as f64)
}

fn has_colour() -> bool {
    AutoStream::choice(&std::io::stdout()) != ColorChoice::Never
}

pub fn legend() -> Result<()> {
    if !has_colour() {
        return line("⟦trained⟧ not trained ‹control token›");
    }
    Ok(writeln!(
        anstream::stdout(),
        "{TRAINED}trained{TRAINED:#}  not trained  {CONTROL}control token{CONTROL:#}  {TRAINED_CONTROL}trained control token{TRAINED_CONTROL:#}"
    )?)
}

pub fn row(row: &RowView) -> Result<()> {
    let (mut out, colour) = (String::new(), has_colour());
    for column in &row.columns {
        if column.tokens == 0 {
            writeln!(
                out,
                "{FAINT}{}:{FAINT:#} {}",
                printable(&column.name),
                printable(&column.text).replace('\n', "\\n")
            )?;
            continue;
        }
        writeln!(
            out,
            "{FAINT}{}: {}, {} trained{FAINT:#}",
            printable(&column.name),
            counted(column.tokens as u64, "token"),
            grouped(column.trained_tokens as u64)
        )?;
        for run in column.pieces.chunk_by(|a, b| a.trained == b.trained) {
            let bracket = |mark| if run[0].trained && !colour { mark } else { "" };
            out += bracket("⟦");
            for piece in run {
                let style = [[Style::new(), CONTROL], [TRAINED, TRAINED_CONTROL]][usize::from(piece.trained)]
                    [usize::from(piece.control)];
                let (open, close) = if piece.control && !colour { ("‹", "›") } else { ("", "") };
                write!(out, "{style}{open}{}{close}{style:#}", printable(&piece.text))?;
            }
            out += bracket("⟧");
        }
        out += if column.ids.len() < column.tokens { " …" } else { "" };
        out += if out.ends_with('\n') { "" } else { "\n" };
    }
    Ok(anstream::stdout().write_all(out.as_bytes())?)
}
