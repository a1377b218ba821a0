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
    const ABOUT: &str = "No tokens: the mapped and cleaned records, as JSONL or a table";
    const TOKENIZES: bool = false;
    const TAKES: Shape = Shape::Any;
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

    fn process_example(&self, _: Example, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        self.process(record, host, out)
    }

    fn process(&self, record: &Record, _: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let value = match &record.0 {
            Value::Object(_) if self.keep.is_empty() => record.0.clone(),
            Value::Object(_) => {
                let mut kept = Vec::new();
                for name in &self.keep {
                    let value = record.get(name).ok_or_else(|| record.lacks(&[name]))?;
                    kept.push((name.as_str(), value.clone()));
                }
                object(kept)
            }
            list @ Value::Array(_) if shapes::messages(list).is_ok() => object([("messages", list.clone())]),
            _ => return Err(record.lacks(&["text"])),
        };
        out.push(&[Cell::Text(&json_text(&value))]);
        Ok(())
    }
}
