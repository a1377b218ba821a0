use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::pt::document;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The share of tokens to predict; 0.15 by default
    probability: Option<f64>,
}

pub struct Mlm {
    probability: f64,
    mask: u32,
}

impl Processor for Mlm {
    const NAME: &str = "mlm";
    const ABOUT: &str = "Masked language models: of the tokens to predict, 80% masked, 10% random, 10% as they are";
    const TAKES: Shape = Shape::Document;
    type Options = Options;

    fn new(options: Options, vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        let probability = options.probability.unwrap_or(0.15);
        if !(probability > 0.0 && probability <= 1.0) {
            return Err("`probability` must be above 0 and at most 1".into());
        }
        let mask = vocabulary.specials().mask.ok_or("the tokenizer has no mask token: set `tokenizer.mask_token`")?;
        Ok(Self { probability, mask })
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Passage), Column::new("labels", Kind::Labels)]
    }

    fn process_example(&self, example: Example, _: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let mut ids = host.encode_framed(&document(example)?)?;
        let seed = host.seed();
        let specials = host.specials();
        let is_special = |id: &u32| specials.control.binary_search(id).is_ok();
        let mut labels = vec![IGNORED; ids.len()];
        for (position, (id, label)) in (0..).zip(ids.iter_mut().zip(&mut labels)) {
            let draw = random_fraction(seed, position) / self.probability;
            if draw >= 1.0 || is_special(id) {
                continue;
            }
            *label = *id as i32;
            if draw < 0.8 {
                *id = self.mask;
            } else if draw < 0.9 {
                let candidates =
                    (0..16).map(|attempt| (random(random(seed, position), attempt) % u64::from(specials.size)) as u32);
                *id = candidates.into_iter().find(|id| !is_special(id)).unwrap_or(*id);
            }
        }
        out.push(&[Cell::Tokens(&ids), Cell::Labels(&labels)]);
        Ok(())
    }
}
