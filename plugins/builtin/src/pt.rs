use std::borrow::Cow;

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The token after each document; the tokenizer's EOS by default
    separator: Option<String>,
}

pub struct Pt {
    separator: u32,
}

/// A document's text, unless it is blank.
pub(crate) fn document(example: Example<'_>) -> Result<Cow<'_, str>, Reject> {
    let text = example.into_document()?;
    if text.trim_start().is_empty() { Err(Reject::dropped("empty")) } else { Ok(text) }
}

impl Processor for Pt {
    const NAME: &str = "pt";
    const ABOUT: &str = "Pretraining: each `text`, then a separator";
    const TAKES: Shape = Shape::Document;
    type Options = Options;

    fn new(options: Options, vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        let separator = match options.separator {
            Some(token) => {
                vocabulary.token_id(&token).ok_or(format!("the separator `{token}` is not in the vocabulary"))?
            }
            None => vocabulary.specials().eos.ok_or("the tokenizer has no EOS token: set `pt: {separator: TOKEN}`")?,
        };
        Ok(Self { separator })
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Document)]
    }

    fn process_example(&self, example: Example, _: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let text = document(example)?;
        let cells = &mut out.columns[0];
        let (start, prefix) = (cells.words.len(), host.specials().prefix.len());
        cells.words.extend(&host.specials().prefix);
        host.encode(&text, &mut cells.words)?;
        // Under `control_tokens: parse` the text may spell its own BOS and separator.
        if cells.words[start + prefix..].starts_with(&host.specials().prefix) {
            cells.words.drain(start..start + prefix);
        }
        let is_control = host.specials().control.binary_search(&self.separator).is_ok();
        if !(is_control && cells.words[start + prefix..].ends_with(&[self.separator])) {
            cells.words.push(self.separator);
        }
        cells.end();
        Ok(())
    }
}
