use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Text {
    /// The fields to write; all of them by default
    keep: Vec<String>,
}

impl Processor for Text {
    const NAME: &str = "text";
    const ABOUT: &str = "No tokens: the mapped and cleaned records, as JSONL";
    const TOKENIZES: bool = false;
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("record", Kind::Json)]
    }

    fn fields(&self) -> Vec<String> {
        self.keep.clone()
    }

    fn process(&self, record: &Record, _: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let kept = self
            .keep
            .iter()
            .map(|name| Ok((name.as_str(), record.get(name).ok_or_else(|| record.lacks(&[name]))?.clone())));
        let value = match &record.0 {
            Value::Object(_) if self.keep.is_empty() => record.0.clone(),
            Value::Object(_) => object(kept.collect::<Result<Vec<_>, Reject>>()?),
            list @ Value::Array(_) if shapes::messages(list).is_ok() => object([("messages", list.clone())]),
            _ => return Err(record.lacks(&["text"])),
        };
        out.push(&[Cell::Text(&json_text(&value))]);
        Ok(())
    }
}
