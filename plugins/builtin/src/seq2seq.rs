use std::borrow::Cow;

use recipe_core::prelude::*;
use recipe_core::shapes::{SOURCES, TARGETS};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Seq2Seq {
    /// Put before each source, such as "summarize: "
    prefix: String,
}

/// The one text that can be the input. `source` often names where a record came from, so no name outranks another.
fn source<'r>(record: &'r Record<'r>) -> Result<Cow<'r, str>, Reject> {
    let named = SOURCES.iter().filter_map(|name| Some((format!("`{name}`"), as_text(record.get(name)?)?)));
    let mut found: Vec<(String, Cow<str>)> = named.collect();
    match shapes::prompt(record) {
        Ok(prompt) => found
            .extend(prompt.messages.into_iter().map(|part| (format!("its {} prompt", part.role.name()), part.content))),
        Err(reject) if reject.reason != "missing_field" => return Err(reject),
        Err(_) => {}
    }
    let is_missing = found.is_empty();
    found.retain(|(_, text)| !text.trim().is_empty());
    found.dedup_by(|a, b| a.1 == b.1);
    match &found[..] {
        _ if is_missing => Err(record.lacks(&["source"])),
        [(one, _), (other, _), ..] => {
            Err(Reject::malformed("unused_field", format!("{one} and {other} could each be the input")).help(
                "build `source` from what belongs in it under `fields:`, and leave the rest out with `null` there",
            ))
        }
        _ => Ok(found.pop().map(|(_, text)| text).unwrap_or_default()),
    }
}

impl Processor for Seq2Seq {
    const NAME: &str = "seq2seq";
    const ABOUT: &str = "Encoder-decoder models: `source` as the input, `target` as the labels";
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Framed), Column::new("labels", Kind::Target)]
    }

    fn fields(&self) -> Vec<String> {
        SOURCES.iter().chain(TARGETS).map(|name| name.to_string()).chain(shapes::fields()).collect()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        shapes::check_is_trained_whole(record)?;
        let (source, target) = if record.first_of(TARGETS).is_some() {
            (source(record)?, record.text_of(TARGETS)?)
        } else {
            let exchange =
                shapes::conversation(record).ok().and_then(|found| <[Message; 2]>::try_from(found.messages).ok());
            let exchange = exchange.filter(|[question, answer]| question.role == Role::User && answer.is_reply());
            let [question, answer] = exchange.ok_or_else(|| record.lacks(&["source", "target"]))?;
            if !answer.is_trained() {
                return Err(Reject::dropped("no_trained_token"));
            }
            if answer.is_weighted() {
                return Err(Reject::malformed(
                    "weights_not_carried",
                    "its reply has loss switches or weights, and a target is trained whole",
                )
                .help("map `source` and `target` under `fields:` to train all of it"));
            }
            (question.content, answer.content)
        };
        if source.trim().is_empty() || target.trim().is_empty() {
            return Err(Reject::dropped("empty"));
        }
        let source = host.encode_framed(&format!("{}{source}", self.prefix))?;
        out.push(&[Cell::Tokens(&source), Cell::Tokens(&host.encode_framed(&target)?)]);
        Ok(())
    }
}
