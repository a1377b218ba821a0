//! A Python class as a processor.

use recipe_core::prelude::*;
use recipe_core::processor::{Instance, Specials, parse_json};
use serde_json::json;
use serde_json::value::RawValue;

use crate::line::{Remote, garbled, nothing_to_lend};
use crate::step::as_dict;

pub struct PythonProcessor {
    remote: Remote,
    columns: Vec<Column>,
    fields: Vec<String>,
}

fn kind_named(name: &str) -> Result<Kind, String> {
    let spelled = |kind: &Kind| format!("{kind:?}").to_lowercase();
    Kind::ALL.into_iter().find(|kind| spelled(kind) == name).ok_or_else(|| {
        format!(
            "no column is of the kind `{name}`\n  help: the kinds are {}",
            Kind::ALL.map(|kind| spelled(&kind)).join(", ")
        )
    })
}

impl PythonProcessor {
    pub fn new(remote: Remote) -> Result<Self, String> {
        let declared = remote.call("make_processor", "", &mut nothing_to_lend).map_err(|reject| reject.to_string())?;
        let (named, fields): (Vec<(String, String)>, _) =
            serde_json::from_str(&declared).map_err(|error| error.to_string())?;
        let mut columns = Vec::new();
        for (name, kind) in named {
            columns.push(Column::new(name, kind_named(&kind)?));
        }
        Ok(Self { remote, columns, fields })
    }
}

/// Serves a call of a method of `recipe_rs.Host`: its name, and then its arguments.
fn lend(host: &mut dyn Host, question: &str) -> Result<serde_json::Value, Reject> {
    let question = parse_json(question).map_err(garbled)?;
    let Value::Array(question) = question else { return Err(garbled("no list")) };
    let method = question.first().and_then(as_text).unwrap_or_default();
    Ok(match (&*method, &question[1..]) {
        ("specials", []) => {
            let Specials { size, bos, eos, pad, mask, prefix, suffix, control } = host.specials();
            json!({"size": size, "bos": bos, "eos": eos, "pad": pad, "mask": mask, "prefix": prefix, "suffix": suffix, "control": control})
        }
        ("encode", [Value::Str(text)]) => {
            let mut ids = Vec::new();
            host.encode(text, &mut ids)?;
            json!(ids)
        }
        ("render" | "encode_chat", [chat, Value::Bool(generation_prompt)]) => {
            let record = Record(chat.clone());
            let conversation =
                if *generation_prompt { shapes::prompt(&record) } else { shapes::conversation(&record) }?;
            let chat = if method == "render" {
                host.render(&conversation, *generation_prompt)?
            } else {
                host.encode_chat(&conversation, *generation_prompt)?
            };
            json!([chat.text, chat.tokens, chat.weights, chat.lost_reasoning])
        }
        ("token_id", [Value::Str(token)]) => json!(host.token_id(token)),
        ("token_text", [Value::Int(id)]) => json!(u32::try_from(*id).ok().and_then(|id| host.token_text(id))),
        ("seed", []) => json!(host.seed()),
        ("note", [Value::Str(event)]) => {
            host.note(event);
            json!(null)
        }
        _ => return Err(Reject::failed(format!("gave `host.{method}` an argument of the wrong type"))),
    })
}

fn push(json: &str, column: &Column, out: &mut Rows) -> serde_json::Result<()> {
    use serde_json::from_str;
    match column.kind {
        _ if json == "null" => out.push(&[Cell::Null]),
        Kind::Labels => out.push(&[Cell::Labels(&from_str::<Vec<_>>(json)?)]),
        Kind::Weights => out.push(&[Cell::Weights(&from_str::<Vec<_>>(json)?)]),
        Kind::Text => out.push(&[Cell::Text(&from_str::<String>(json)?)]),
        Kind::Messages | Kind::Json | Kind::Nested => out.push(&[Cell::Text(json)]),
        Kind::Int => out.push(&[Cell::Int(from_str(json)?)]),
        Kind::Float => out.push(&[Cell::Float(from_str(json)?)]),
        Kind::Bool => out.push(&[Cell::Bool(from_str(json)?)]),
        _ => out.push(&[Cell::Tokens(&from_str::<Vec<_>>(json)?)]),
    }
    Ok(())
}

impl Instance for PythonProcessor {
    fn columns(&self) -> Vec<Column> {
        self.columns.clone()
    }

    fn fields(&self) -> Vec<String> {
        self.fields.clone()
    }

    fn takes(&self) -> Shape {
        Shape::Raw
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let made = self.remote.call("process", &json_text(&as_dict(record)), &mut |question| lend(host, question))?;
        let rows: Vec<Vec<&RawValue>> = serde_json::from_str(&made).map_err(garbled)?;
        for (index, column) in self.columns.iter().enumerate() {
            let mut alone = Rows::new(std::slice::from_ref(column));
            for row in &rows {
                push(row[index].get(), column, &mut alone).map_err(|error| {
                    let problem = error.to_string();
                    garbled(format!("in `{}`, {}", column.name, problem.split(" at line").next().unwrap_or_default()))
                })?;
            }
            out.columns[index].copy_rows(&alone.columns[0], 0..rows.len());
        }
        Ok(())
    }
}
