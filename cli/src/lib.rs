//! The `recipe` command. Results go to standard output; progress and errors go to standard error.

mod args;
mod changes;
mod check;
mod embedding;
mod guess;
mod import;
mod inspect;
mod list;
mod new;
mod run;
mod scored;
mod stats;
mod submit;
mod summary;
mod terminal;
mod tokenizer;

use std::ffi::OsString;
use std::io::ErrorKind;

use anyhow::{Result, anyhow};
use clap::{CommandFactory, Parser};
use recipe_builtin as _;
use recipe_core::config::RecipeError;
use recipe_core::processor::catch_panic;
use recipe_curate as _;

use args::{Cli, Command};
pub use embedding::Embedding;
pub use summary::summary;

fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Run(args) => run::run(&args),
        Command::Check(args) => check::check(&args),
        Command::Preview(args) => check::preview(&args),
        Command::Stats(args) => stats::stats(&args),
        Command::Inspect(args) => inspect::inspect(&args),
        Command::Fetch { output, folder } => inspect::fetch(&output, &folder),
        Command::List(args) => list::list(&args),
        Command::Schema(args) => terminal::json(&args.registry(None)?.schema()),
        Command::New(args) => new::new(&args),
        Command::Tokenizer(command) => tokenizer::tokenizer(&command),
        Command::Submit(scheduler) => submit::submit(&scheduler),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "recipe", &mut script);
            terminal::raw(&String::from_utf8(script)?)
        }
    }
}

/// Runs the command, once in a process, and returns its exit code. The first argument is the program's name.
pub fn main(arguments: impl IntoIterator<Item = OsString>, embedding: Option<Embedding>) -> u8 {
    if let Some(embedding) = embedding {
        embedding::EMBEDDING.get_or_init(|| embedding);
    }
    let command = Cli::parse_from(arguments).command;
    // A panic is caught and reported as an error, with its record if it has one.
    if std::env::var_os("RUST_BACKTRACE").is_none() {
        std::panic::set_hook(Box::new(|_| {}));
    }
    match catch_panic(|| dispatch(command))
        .unwrap_or_else(|panic| Err(anyhow!("recipe {panic}\n  help: this is a bug; please report it")))
    {
        Ok(()) => 0,
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => 0,
        Err(error) => {
            terminal::error(&error);
            if error.is::<RecipeError>() { 2 } else { 1 }
        }
    }
}
