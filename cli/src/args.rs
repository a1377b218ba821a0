//! What the user can type.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use recipe_core::pipeline::Stage;

use crate::changes::{Changes, Plugins};

/// Turns raw data sets into the tensors that LLM trainers consume.
#[derive(Parser)]
#[command(
    name = "recipe",
    version,
    after_help = "\
Examples:
  recipe new chats.jsonl --tokenizer Qwen/Qwen2.5-7B-Instruct   write recipe.yaml for a data file
  recipe preview recipe.yaml                                    see what would be trained
  recipe run recipe.yaml                                        make the data set

Exit status: 0 done, 1 the run failed, 2 bad recipe or usage."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run recipes, or resume them
    #[command(after_help = "\
Examples:
  recipe run sft.yaml
  recipe run sft.yaml --input belle.jsonl --set max_length=4096 --set pack=best_fit --overwrite
  recipe run big.yaml --stage encode --worker 3/16")]
    Run(RunArgs),
    /// Validate recipes and try their first records; writes nothing
    #[command(after_help = "Example:\n  recipe check sft.yaml --limit 10000")]
    Check(CheckArgs),
    /// Show rows as the model sees them, with the trained tokens marked
    #[command(after_help = "Examples:\n  recipe preview sft.yaml --limit 10\n  recipe preview web.yaml --dropped")]
    Preview(PreviewArgs),
    /// Show each input's lengths, and what each usual max_length would lose; writes nothing
    #[command(after_help = "Example:\n  recipe stats sft.yaml")]
    Stats(StatsArgs),
    /// Show the counts, lengths and decoded rows of an output
    #[command(after_help = "Examples:\n  recipe inspect out/belle --verify\n  recipe inspect out/belle --row 41207")]
    Inspect(InspectArgs),
    /// Copy an output from a bucket to a folder, and check each file's hash
    #[command(after_help = "Example:\n  recipe fetch s3://corpora/web out/web")]
    Fetch { output: PathBuf, folder: PathBuf },
    /// List the processors and steps, their options and where each came from
    List(ListArgs),
    /// Write a recipe for a data file, a starter, or a plugin's crate
    #[command(
        after_help = "Examples:\n  recipe new\n  recipe new chats.csv --tokenizer path/to/model\n  recipe new --from data/dataset_info.json identity,alpaca_zh_demo\n  recipe new --from axolotl.yml\n  recipe new plugin my-processor\n  recipe new plugin my-filter --step"
    )]
    New(NewArgs),
    /// Encode, decode, render or train
    #[command(subcommand)]
    Tokenizer(TokenizerCommand),
    /// Run a recipe's stages on a cluster that shares a bucket or a file system
    #[command(subcommand)]
    Submit(Scheduler),
    /// Print the JSON Schema of recipes, for an editor
    Schema(Plugins),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn worker(text: &str) -> Result<(usize, usize), &'static str> {
    let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
    numbers.filter(|(index, count)| index < count).ok_or("write I/N, with I from 0 to N - 1")
}

fn on_disk(text: &str) -> Result<PathBuf, String> {
    if text.contains("://") { Err("this must be on disk".into()) } else { Ok(text.into()) }
}

fn stages() -> impl TypedValueParser<Value = Stage> {
    PossibleValuesParser::new(Stage::each().map(Stage::name))
        .try_map(|name| Stage::each().find(|stage| stage.name() == name).ok_or("no such stage"))
}

#[derive(Args)]
pub struct RunArgs {
    /// Recipe files, or folders of them
    #[arg(required = true, value_name = "RECIPE")]
    pub recipes: Vec<PathBuf>,
    #[command(flatten)]
    pub changes: Changes,
    /// One for each core by default
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Replace an earlier output, once the new one is whole
    #[arg(long)]
    pub overwrite: bool,
    /// Do only this stage: plan, encode, select, write, or another that `recipe submit stages` names
    #[arg(long, value_parser = stages(), hide_possible_values = true)]
    pub stage: Option<Stage>,
    /// Do only this worker's share of the stage
    #[arg(long, value_name = "I/N", value_parser = worker)]
    pub worker: Option<(usize, usize)>,
    /// Print one line of JSON for each recipe
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct CheckArgs {
    /// Recipe files, or folders of them
    #[arg(required = true, value_name = "RECIPE")]
    pub recipes: Vec<PathBuf>,
    #[command(flatten)]
    pub changes: Changes,
    /// Print one line of JSON for each recipe
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct PreviewArgs {
    pub recipe: PathBuf,
    #[command(flatten)]
    pub changes: Changes,
    /// Show a few records for each reason why some of the first 1,000 are left out
    #[arg(long)]
    pub dropped: bool,
    /// Print the records as JSON, with every id
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct StatsArgs {
    pub recipe: PathBuf,
    #[command(flatten)]
    pub changes: Changes,
    /// One for each core by default
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct InspectArgs {
    /// The folder that a run wrote
    pub output: PathBuf,
    /// Check every file against its hash in the manifest
    #[arg(long)]
    pub verify: bool,
    /// How many rows of each split to decode
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub rows: usize,
    /// Show only this row, counted from 0 as a trainer does, with its origin if that was kept
    #[arg(long, value_name = "N", conflicts_with = "rows")]
    pub row: Option<u64>,
    /// The split that --row counts in
    #[arg(long, value_name = "NAME", default_value = "train", requires = "row")]
    pub split: String,
    /// Where the tokenizer is, if it has moved
    #[arg(long, value_name = "PATH")]
    pub tokenizer: Option<String>,
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ListArgs {
    /// Also list what is in this recipe's plugins
    pub recipe: Option<PathBuf>,
    #[command(flatten)]
    pub plugins: Plugins,
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct NewArgs {
    #[command(subcommand)]
    pub plugin: Option<NewPlugin>,
    /// The data, or with --from the names of LLaMA-Factory's data sets; without either, a sample is written too
    pub data: Vec<String>,
    /// Carry over LLaMA-Factory's dataset_info.json, or an Axolotl config
    #[arg(long, value_name = "FILE")]
    pub from: Option<PathBuf>,
    /// Your model's folder or hub id; without it, a small stand-in is written
    #[arg(long, value_name = "PATH")]
    pub tokenizer: Option<String>,
    /// The recipe file to write
    #[arg(long, value_name = "FILE", default_value = "recipe.yaml", value_parser = on_disk)]
    pub output: PathBuf,
}

#[derive(Subcommand)]
pub enum NewPlugin {
    /// Write a crate with a processor, a unit test and a recipe
    Plugin {
        name: PathBuf,
        /// Write a step in place of a processor
        #[arg(long)]
        step: bool,
    },
}

#[derive(Args)]
pub struct TokenizerArgs {
    /// A folder, a tokenizer.json or a hub id
    #[arg(long, short, value_name = "PATH")]
    pub tokenizer: String,
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum TokenizerCommand {
    /// Print the ids of a text
    #[command(after_help = "Example:\n  recipe tokenizer encode --tokenizer openai-community/gpt2 \"This is a test\"")]
    Encode {
        #[command(flatten)]
        with: TokenizerArgs,
        /// Read from standard input if left out
        text: Option<String>,
        /// Take control tokens in the text for tokens
        #[arg(long)]
        parse: bool,
    },
    /// Print the text of ids
    Decode {
        #[command(flatten)]
        with: TokenizerArgs,
        /// Read from standard input if left out
        ids: Vec<String>,
    },
    /// Print a record as the chat template renders it
    Render {
        #[command(flatten)]
        with: TokenizerArgs,
        /// JSON in any shape that sft takes; read from standard input if left out
        record: Option<String>,
        /// Instead of the model's own: a file, Jinja text or `chatml`
        #[arg(long, value_name = "TEMPLATE")]
        chat_template: Option<String>,
        /// End where the model is to answer
        #[arg(long, alias = "add-generation-prompt")]
        generation_prompt: bool,
    },
    /// Train a byte-level BPE tokenizer
    #[command(
        after_help = "Example:\n  recipe tokenizer train --input 'corpus/*.jsonl.zst' --output my-tokenizer --vocab-size 32000"
    )]
    Train(TrainArgs),
}

#[derive(Args)]
pub struct TrainArgs {
    /// Anything that a recipe's `input` takes, a map in YAML too; give it again for more
    #[arg(long, required = true, value_name = "PATH")]
    pub input: Vec<String>,
    #[arg(long, value_name = "FOLDER", value_parser = on_disk)]
    pub output: PathBuf,
    /// In all, special and reserved tokens included
    #[arg(long, value_name = "N", default_value_t = 32_000)]
    pub vocab_size: usize,
    /// Merge no pair that is rarer than this
    #[arg(long, value_name = "N", default_value_t = 2)]
    pub min_frequency: u64,
    /// In bytes
    #[arg(long, value_name = "N", default_value_t = 32)]
    pub max_token_length: usize,
    /// Instead of <bos> <eos> <pad> <|im_start|> <|im_end|>
    #[arg(long, value_name = "TOKEN", num_args = 1..)]
    pub special_tokens: Option<Vec<String>>,
    /// How many spare special tokens to add
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub reserved: usize,
}

#[derive(Args)]
pub struct SubmitArgs {
    pub recipe: PathBuf,
    #[command(flatten)]
    pub changes: Changes,
    /// How many workers share each stage
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    pub workers: u32,
    /// The cores that each worker asks for and uses
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: u16,
    /// Replace an earlier output, once the new one is whole
    #[arg(long)]
    pub overwrite: bool,
}

#[derive(Subcommand)]
pub enum Scheduler {
    /// Run the stages as Ray tasks, with retries, and wait for them
    #[command(after_help = "Example:\n  recipe submit ray big.yaml --workers 64 --threads 8")]
    Ray {
        #[command(flatten)]
        job: SubmitArgs,
        /// The running cluster to use
        #[arg(long, env = "RAY_ADDRESS", default_value = "auto")]
        address: String,
        /// A Python that has Ray
        #[arg(long, default_value = "python3")]
        python: PathBuf,
    },
    /// Name the stages in order, for a scheduler of your own
    Stages {
        recipe: PathBuf,
        #[command(flatten)]
        changes: Changes,
    },
    /// Send a recipe and its files to the output's bucket, and print what workers take in its place
    Files {
        recipe: PathBuf,
        #[command(flatten)]
        changes: Changes,
        /// Fail unless that is this address
        #[arg(long, value_name = "ADDRESS")]
        expect: Option<String>,
    },
    /// Submit the stages as Slurm job arrays, each waiting for the one before
    #[command(
        after_help = "Example:\n  recipe submit slurm big.yaml --workers 64 --threads 8 -- --partition=cpu --time=2:00:00"
    )]
    Slurm {
        #[command(flatten)]
        job: SubmitArgs,
        /// Print a script that submits them, and submit nothing
        #[arg(long)]
        dry_run: bool,
        /// Passed on to sbatch
        #[arg(last = true)]
        sbatch: Vec<String>,
    },
}
