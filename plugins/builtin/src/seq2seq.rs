use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

const SOURCES: &[&str] = &["source", "src", "document", "article"];
const TARGETS: &[&str] = &["target", "tgt", "summary"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Seq2Seq {
    /// Put before each source, such as "summarize: "
    prefix: String,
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
        let (source, target) = if record.first_of(TARGETS).is_some() {
            let source = match shapes::prompt(record) {
                Ok(mut prompt) if prompt.plain && record.first_of(SOURCES).is_none() => {
                    prompt.messages.remove(0).content
                }
                _ => record.text_of(&[SOURCES, &["text"]].concat())?,
            };
            (source, record.text_of(TARGETS)?)
        } else {
            let exchange =
                shapes::conversation(record).ok().and_then(|found| <[Message; 2]>::try_from(found.messages).ok());
            let exchange = exchange.filter(|[question, answer]| question.role == Role::User && answer.is_reply());
            let [question, answer] = exchange.ok_or_else(|| record.lacks(&["source", "target"]))?;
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
