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

recipe_core::export!(Faulty);
