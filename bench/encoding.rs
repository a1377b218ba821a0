//! Times our encoder beside the library's plain encoding, on one thread, and checks that the ids are equal.
//!
//! `cargo bench --bench encoding -- TOKENIZER... -- FILE.jsonl...`, with absolute paths and rows of `{"text": ...}`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use recipe_core::prelude::Record;
use recipe_core::tokenizer::{Encoder, Reference, Spelled, Tokenizer, TokenizerFiles};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RUNS: usize = 3;

/// Seconds for the library and for us. They take turns by blocks, so that a slow moment of the machine hits both.
fn race(files: &TokenizerFiles, texts: &[String]) -> Result<[f64; 2]> {
    // Loaded afresh, so that neither remembers a word from an earlier run.
    let (theirs, ours) = (Reference::new(files)?, Tokenizer::new(files, &[])?);
    let (mut encoder, mut seconds) = (Encoder::new(&ours), [0.0; 2]);
    for block in texts.chunks(texts.len().div_ceil(8)) {
        let start = Instant::now();
        let expected = block.iter().map(|text| theirs.encode(text, false)).collect::<Result<Vec<_>>>()?;
        let middle = Instant::now();
        let encode = |text: &String| {
            let mut ids = Vec::new();
            encoder.encode(text, Spelled::Parsed, &[], &mut ids).map(|_| ids).map_err(|error| anyhow!(error))
        };
        let found = block.iter().map(encode).collect::<Result<Vec<_>>>()?;
        seconds = [seconds[0] + (middle - start).as_secs_f64(), seconds[1] + middle.elapsed().as_secs_f64()];
        ensure!(found == expected, "our ids differ from the library's");
    }
    Ok(seconds)
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let divide = arguments.iter().position(|argument| argument == "--").context("give TOKENIZER... -- FILE...")?;
    for name in &arguments[..divide] {
        let files = TokenizerFiles::read(name, None, Path::new(""))?;
        print!("| {name} |");
        for path in &arguments[divide + 1..] {
            let text = |line| Ok(Record::parse(line)?.text("text")?.into_owned());
            let texts = std::fs::read_to_string(path)?.lines().map(text).collect::<Result<Vec<_>>>()?;
            let mut races = (0..RUNS).map(|_| race(&files, &texts)).collect::<Result<Vec<_>>>()?;
            races.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
            let ([theirs, ours], bytes) = (races[RUNS / 2], texts.iter().map(String::len).sum::<usize>());
            print!(" {:.0} ({:.2}x) |", bytes as f64 / 1e6 / ours, theirs / ours);
        }
        println!();
    }
    Ok(())
}
