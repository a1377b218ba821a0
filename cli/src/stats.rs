//! `recipe stats`: what is needed to choose a `max_length`.

use anyhow::Result;
use recipe_core::lengths::LengthSummary;
use recipe_core::show::grouped;
use serde_json::json;

use crate::args::StatsArgs;
use crate::run::{options_for, with_bar};
use crate::summary::fate;
use crate::terminal::{self, line, percent};

pub fn stats(args: &StatsArgs) -> Result<()> {
    let recipe = args.changes.load(&args.recipe)?;
    let options = options_for(&recipe, args.threads)?;
    let inputs = with_bar(&options.progress, || recipe_core::pipeline::stats(&recipe, &options))?;
    if args.json {
        let inputs =
            inputs.iter().map(|input| json!({"name": input.name, "records": input.records, "lengths": input.lengths}));
        return terminal::json(&json!({"inputs": Vec::from_iter(inputs)}));
    }
    for input in &inputs {
        terminal::heading(&input.name)?;
        line(format!("  records  {}", fate(&input.records)))?;
        match &input.lengths {
            Some(lengths) => table(lengths)?,
            None => line("  it makes no tokens\n")?,
        }
    }
    line("Counted before dedup, decontamination, the split and any sample.")
}

fn table(lengths: &LengthSummary) -> Result<()> {
    let shown = |(percent, length): &(u64, u64)| match percent {
        0 => format!("shortest {}", grouped(*length)),
        100 => format!("longest {}", grouped(*length)),
        _ => format!("p{percent} {}", grouped(*length)),
    };
    line(format!("  tokens   {}", lengths.percentiles.iter().map(shown).collect::<Vec<_>>().join(", ")))?;
    let row = |cells: [&str; 4]| line(format!("  {:>10}{:>22}{:>32}{:>26}", cells[0], cells[1], cells[2], cells[3]));
    row(["max_length", "longer records", "trained tokens lost to drop", "lost to truncate"])?;
    let part = |count: u64, all: u64| format!("{} {:>8}", grouped(count), format!("({})", percent(count, all)));
    for (limit, loss) in &lengths.losses {
        row([
            &grouped(*limit),
            &part(loss.records, lengths.records),
            &part(loss.trained_tokens_if_dropped, lengths.trained_tokens),
            &part(loss.trained_tokens_if_cut, lengths.trained_tokens),
        ])?;
    }
    line("")
}
