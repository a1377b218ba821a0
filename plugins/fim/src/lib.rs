//! Fill in the middle (Bavarian et al., 2022): a stretch of a document moves to its end, so that a left-to-right
//! model learns to write between a prefix and a suffix.

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The share of documents to rearrange; 0.5 by default
    rate: Option<f64>,
    /// The tokens before the prefix, the suffix and the middle; <fim_prefix> or <|fim_prefix|> and so on by default
    tokens: Option<[String; 3]>,
}

pub struct Fim {
    rate: f64,
    markers: Vec<u32>,
    eos: u32,
}

impl Processor for Fim {
    const NAME: &str = "fim";
    const ABOUT: &str = "Fill-in-the-middle pretraining: prefix, suffix, then the middle";
    type Options = Options;

    fn new(options: Options, vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        let rate = Some(options.rate.unwrap_or(0.5))
            .filter(|rate| (0.0..=1.0).contains(rate))
            .ok_or("`rate` lies between 0 and 1")?;
        let bar = if vocabulary.token_id("<|fim_prefix|>").is_some() { "|" } else { "" };
        let tokens =
            options.tokens.unwrap_or(["prefix", "suffix", "middle"].map(|part| format!("<{bar}fim_{part}{bar}>")));
        let markers = tokens
            .iter()
            .map(|token| vocabulary.token_id(token).ok_or(format!("`tokens`: {token} is not in the vocabulary")));
        Ok(Self {
            rate,
            markers: markers.collect::<Result<_, _>>()?,
            eos: vocabulary.specials().eos.ok_or("the tokenizer has no EOS token")?,
        })
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Document)]
    }

    fn fields(&self) -> Vec<String> {
        vec!["text".into()]
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let text = record.text("text")?;
        if text.trim().is_empty() {
            return Err(Reject::dropped("empty"));
        }
        let (seed, mut ids) = (host.seed(), host.specials().prefix.clone());
        if random_fraction(seed, 0) < self.rate {
            let cut = |draw| {
                (0..=random(seed, draw) as usize % (text.len() + 1)).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0)
            };
            let (start, end) = (cut(1).min(cut(2)), cut(1).max(cut(2)));
            for (marker, part) in self.markers.iter().zip([&text[..start], &text[end..], &text[start..end]]) {
                ids.push(*marker);
                host.encode(part, &mut ids)?;
            }
            host.note("rearranged");
        } else {
            host.encode(&text, &mut ids)?;
        }
        ids.push(self.eos);
        out.push(&[Cell::Tokens(&ids)]);
        Ok(())
    }
}

recipe_core::export!(Fim);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_make_up_the_document() {
        let mut host = TestHost::new(&["<fim_prefix>", "<fim_suffix>", "<fim_middle>"]);
        let mut different = std::collections::BTreeSet::new();
        for seed in 0..50 {
            host.seed = seed;
            let rows = host.run::<Fim>(r#"{"rate": 1}"#, r#"{"text": "潮水 comes in"}"#).unwrap();
            let text = host.decode(rows.columns[0].words(0));
            let (prefix, rest) = text.strip_prefix("<fim_prefix>").unwrap().split_once("<fim_suffix>").unwrap();
            let (suffix, middle) = rest.strip_suffix("<eos>").unwrap().split_once("<fim_middle>").unwrap();
            assert_eq!([prefix, middle, suffix].concat(), "潮水 comes in");
            different.insert(text);
        }
        assert!(different.len() > 20);
    }
}
