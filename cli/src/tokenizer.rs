use std::path::Path;

use anyhow::{Context, Result};
use recipe_core::Recipe;
use recipe_core::config::{TokenizerKeys, parse_override};
use recipe_core::pipeline::{ChatTokenizer, EngineHost, each_text};
use recipe_core::prelude::*;
use recipe_core::show::ColumnView;
use recipe_core::tokenizer::{Training, train};
use serde_json::json;

use crate::args::{TokenizerCommand, TrainArgs};
use crate::changes::usage;
use crate::terminal::{self, line};

pub fn load(path: &str, chat_template: Option<String>, parse_control_tokens: bool) -> Result<ChatTokenizer> {
    let keys = TokenizerKeys { path: path.into(), chat_template, ..TokenizerKeys::default() };
    ChatTokenizer::load(&keys, Path::new(""), parse_control_tokens).map_err(|(_, error)| usage(error))
}

fn given_or_read(text: Option<String>) -> Result<String> {
    text.map_or_else(|| std::io::read_to_string(std::io::stdin()).context("cannot read standard input as UTF-8"), Ok)
}

pub fn tokenizer(command: &TokenizerCommand) -> Result<()> {
    match command {
        TokenizerCommand::Encode { with, text, parse } => {
            let model = load(&with.tokenizer, Some("none".into()), *parse)?;
            let ids = EngineHost::new(Some(&model)).encode_framed(&given_or_read(text.clone())?)?;
            let tokens: Vec<_> = ids.iter().map(|id| model.tokenizer.token_text(*id)).collect();
            if with.json { terminal::json(&json!({"ids": ids, "tokens": tokens})) } else { line(format!("{ids:?}")) }
        }
        TokenizerCommand::Decode { with, ids } => {
            let written = given_or_read((!ids.is_empty()).then(|| ids.join(" ")))?;
            let words = written
                .split(|character: char| character.is_whitespace() || ",[]".contains(character))
                .filter(|word| !word.is_empty());
            let id = |word: &str| {
                word.parse().ok().filter(|id| *id < TRAINED).ok_or_else(|| usage(format!("`{word}` is not a token id")))
            };
            let text =
                load(&with.tokenizer, None, false)?.tokenizer.decode(&words.map(id).collect::<Result<Vec<u32>>>()?)?;
            if with.json { terminal::json(&json!({"text": text})) } else { terminal::raw(&text) }
        }
        TokenizerCommand::Render { with, record, chat_template, generation_prompt } => {
            let (model, json) = (load(&with.tokenizer, chat_template.clone(), false)?, given_or_read(record.clone())?);
            let record = Record::parse(json.trim_start_matches('\u{FEFF}'))?;
            let conversation =
                if *generation_prompt { shapes::prompt(&record) } else { shapes::conversation(&record) }?;
            let chat = EngineHost::new(Some(&model)).encode_chat(&conversation, *generation_prompt)?;
            let view = ColumnView {
                text: chat.text,
                ..ColumnView::of_tokens("input_ids", &chat.tokens, Some(&model.tokenizer), usize::MAX)
            };
            if with.json { terminal::json(&json!(view)) } else { terminal::raw(&view.text) }
        }
        TokenizerCommand::Train(args) => train_from(args),
    }
}

fn train_from(args: &TrainArgs) -> Result<()> {
    let input = |text: &String| {
        if text.starts_with('{') {
            parse_override(&format!("={text}")).map(|(_, keys)| keys).map_err(usage)
        } else {
            Ok(json!(text))
        }
    };
    let inputs = args.input.iter().map(input).collect::<Result<Vec<_>>>()?;
    let recipe = json!({"input": inputs, "processor": "text", "output": args.output.to_string_lossy()});
    let recipe = Recipe::parse(&format!("{recipe:#}"), Path::new(""))?;
    let training = Training {
        vocab_size: args.vocab_size,
        min_frequency: args.min_frequency,
        max_token_length: args.max_token_length,
        special_tokens: args.special_tokens.clone().unwrap_or(Training::default().special_tokens),
        reserved: args.reserved,
    };
    let size = train(&training, &args.output, |visit| each_text(&recipe, visit))?;
    let short = if size < args.vocab_size { ": the input has no more pairs that are frequent enough" } else { "" };
    line(format!("Wrote {} with {size} tokens{short}", args.output.display()))
}
