use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Faulty {
    #[serde(default)]
    panic_at_start: bool,
}

impl Processor for Faulty {
    const NAME: &str = "faulty";
    const ABOUT: &str = "Makes the mistake that a record's `text` names";
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        assert!(!options.panic_at_start, "no breakfast");
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("ids", Kind::Tokens), Column::new("score", Kind::Float)]
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        out.push(&[Cell::Tokens(&[7, 8]), Cell::Float(0.5)]);
        match &*record.text("text")? {
            "panic" => panic!("the kettle is on fire"),
            "sleep" => std::thread::sleep(std::time::Duration::from_millis(10)),
            "ragged" => out.columns[0].end(),
            "missing column" => drop(out.columns.pop()),
            "offsets" => out.columns[0].ends[0] = 99,
            "id" => out.columns[0].words[1] = host.specials().size,
            "cell" => (out.columns[1].bytes, out.columns[1].ends) = (vec![1], vec![1]),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Obeying {
    /// A file whose text it puts after each text that it is asked to sign
    signature: Option<String>,
    batch: Option<usize>,
}

impl Step for Obeying {
    const NAME: &str = "obeying";
    const ABOUT: &str = "Does what a record's `order` says, and notes the size of its batch";
    const MAIN: Option<&str> = Some("batch");
    type Options = Self;

    fn new(mut options: Self, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        assert_ne!(options.batch, Some(0), "no appetite");
        let text = options.signature.map(|name| setup.text(&name)).transpose();
        options.signature = text.map_err(|problem| BadOption::new("signature", problem))?;
        Ok(options)
    }

    fn batch_size(&self) -> usize {
        self.batch.unwrap_or(1)
    }

    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
        let (size, mut verdicts) = (candidates.len() as i64, Vec::new());
        for candidate in candidates {
            candidate.set("batch", Value::Int(size));
            let order = candidate.get("order").and_then(as_text).unwrap_or_default().into_owned();
            match &*order {
                "panic" => panic!("the toast is on fire"),
                "panic inside" => candidate.rewrite(Reach::Prose, &mut |_| panic!("the jam is on fire")),
                "say nothing" => continue,
                "sign" => candidate.rewrite(Reach::Prose, &mut |text| Some(text.to_owned() + self.signature.as_ref()?)),
                "copy" => candidate.set("messages", candidate.get("spare").unwrap().to_static()),
                _ => {}
            }
            candidate.remove("order");
            verdicts.push(if order == "drop" {
                Err(Reject::dropped("ordered").because(candidate.text()))
            } else {
                Ok(())
            });
        }
        verdicts
    }
}

recipe_core::export!(Faulty; steps: Obeying);
