use ferrous_opencc::OpenCC;
use ferrous_opencc::config::BuiltinConfig;
use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Script {
    Simplified,
    Traditional,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    to: Script,
}

pub struct Chinese(OpenCC);

impl Step for Chinese {
    const NAME: &str = "chinese";
    const ABOUT: &str = "Converts between simplified and traditional characters, by OpenCC's phrases";
    const MAIN: Option<&str> = Some("to");
    type Options = Options;

    fn new(options: Options, _: &mut dyn Setup) -> Result<Self, BadOption> {
        let config = match options.to {
            Script::Simplified => BuiltinConfig::T2s,
            Script::Traditional => BuiltinConfig::S2t,
        };
        OpenCC::from_config(config).map(Self).map_err(|error| BadOption::new("to", error))
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let mut has_changed = false;
        candidate.rewrite(Reach::Prose, &mut |text| {
            let converted = (!text.is_ascii()).then(|| self.0.convert(text)).filter(|converted| converted != text);
            has_changed |= converted.is_some();
            converted
        });
        if has_changed {
            candidate.note("chinese_converted");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_phrase_decides_between_characters() {
        let run = |options, record| TestSetup::default().run::<Chinese>(options, record).unwrap();
        assert_eq!(run(r#"{"to": "traditional"}"#, r#"{"text": "头发发展"}"#), r#"{"text": "頭髮發展"}"#);
        assert_eq!(run(r#"{"to": "simplified"}"#, r#"{"text": "乾隆的乾燥"}"#), r#"{"text": "乾隆的干燥"}"#);
    }
}
