//! The families together, as FineWeb (Penedo et al., 2024) and FineWeb-2 (2025) ran them.

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::family::{Family, Panel};
use crate::text::Splitter;
use crate::{c4, fineweb, gopher_quality, gopher_repetition};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Preset {
    Fineweb,
    Fineweb2Zh,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    preset: Preset,
    /// Options of that step, in place of the preset's
    gopher_repetition: Option<gopher_repetition::Options>,
    gopher_quality: Option<gopher_quality::Options>,
    c4: Option<c4::Options>,
    fineweb: Option<fineweb::Options>,
}

pub struct Quality(Panel);

fn add<F: Family>(panel: &mut Panel, options: Option<F::Options>, setup: &mut dyn Setup) -> Result<(), BadOption> {
    let added = panel.add::<F>(options.unwrap_or_default(), setup);
    added.map_err(|bad| BadOption::new(format!("{}.{}", F::NAME, bad.key), bad.problem))
}

impl Step for Quality {
    const NAME: &str = "quality";
    const ABOUT: &str = "Drops poor web text by the rules of FineWeb, or of FineWeb-2 for Chinese";
    const MAIN: Option<&str> = Some("preset");
    type Options = Options;

    fn new(options: Options, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        let is_english = options.preset == Preset::Fineweb;
        let mut panel = Panel::new(if is_english { Splitter::English } else { Splitter::Chinese });
        add::<gopher_repetition::GopherRepetition>(&mut panel, options.gopher_repetition, setup)?;
        if is_english {
            add::<gopher_quality::GopherQuality>(&mut panel, options.gopher_quality, setup)?;
            add::<c4::C4>(&mut panel, options.c4, setup)?;
            add::<fineweb::Fineweb>(&mut panel, options.fineweb, setup)?;
        } else if options.c4.is_some() {
            return Err(BadOption::new(
                "c4",
                "FineWeb-2 has no C4 rules\n  help: write `c4: chinese` as a step of its own",
            ));
        } else {
            add::<fineweb::Fineweb>(&mut panel, options.fineweb, setup)?;
            add::<gopher_quality::GopherQuality>(&mut panel, options.gopher_quality, setup)?;
        }
        Ok(Self(panel))
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        self.0.apply(candidate)
    }
}
