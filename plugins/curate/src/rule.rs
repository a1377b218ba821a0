//! A threshold on a score, with the gauge that shows it and the reason under which its drops are counted.

use std::borrow::Cow;

use recipe_core::prelude::*;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use crate::text::Splitter;

/// What a recipe says of a threshold.
#[derive(Clone, Copy, Default)]
pub enum Threshold {
    #[default]
    Usual,
    Off,
    At(f64),
}

impl<'de> Deserialize<'de> for Threshold {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Option::<f64>::deserialize(deserializer)?.map_or(Threshold::Off, Threshold::At))
    }
}

impl JsonSchema for Threshold {
    fn schema_name() -> Cow<'static, str> {
        "Threshold".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["number", "null"], "minimum": 0})
    }
}

/// A threshold's usual value.
#[derive(Clone, Copy)]
pub struct Usual {
    pub english: Option<f64>,
    pub chinese: Option<f64>,
}

impl Usual {
    pub const fn always(value: f64) -> Self {
        Self::each(value, value)
    }

    pub const fn each(english: f64, chinese: f64) -> Self {
        Self { english: Some(english), chinese: Some(chinese) }
    }

    pub const fn in_english(value: f64) -> Self {
        Self { english: Some(value), chinese: None }
    }
}

/// Makes the rules of one family.
pub struct Rules<'s> {
    pub family: &'static str,
    pub splitter: Splitter,
    pub setup: &'s mut dyn Setup,
}

impl Rules<'_> {
    pub fn value(&self, option: &str, given: Threshold, usual: Usual) -> Result<Option<f64>, BadOption> {
        match given {
            Threshold::Usual => Ok(if self.splitter == Splitter::Chinese { usual.chinese } else { usual.english }),
            Threshold::Off => Ok(None),
            Threshold::At(value) if value >= 0.0 => Ok(Some(value)),
            Threshold::At(_) => Err(BadOption::new(option, "it cannot be below 0\n  help: `null` switches a rule off")),
        }
    }

    /// On a count or a mean. The option's name starts with `min_` or `max_`.
    pub fn number(&mut self, option: &str, given: Threshold, usual: Usual, scale: f64) -> Result<Rule, BadOption> {
        let limit = self.value(option, given, usual)?;
        Ok(Rule::new(self.setup, format!("{}.{option}", self.family), limit, scale))
    }

    pub fn share(&mut self, option: &str, given: Threshold, usual: Usual) -> Result<Rule, BadOption> {
        let limit = self.value(option, given, usual)?;
        check_share(option, limit)?;
        let scale = limit.filter(|limit| *limit > 0.0).map_or(1.0, |limit| ((300.0 * limit).ceil() / 100.0).min(1.0));
        Ok(Rule::new(self.setup, format!("{}.{option}", self.family), limit, scale))
    }
}

pub fn check_share(option: &str, share: Option<f64>) -> Result<(), BadOption> {
    match share {
        Some(share) if !(0.0..=1.0).contains(&share) => Err(BadOption::new(option, "it lies between 0 and 1")),
        _ => Ok(()),
    }
}

struct Limit {
    reason: String,
    value: f64,
    is_least: bool,
    gauge: GaugeId,
}

/// None if it is switched off.
pub struct Rule(Option<Limit>);

impl Rule {
    pub fn new(setup: &mut dyn Setup, reason: String, limit: Option<f64>, scale: f64) -> Self {
        Self(limit.map(|value| {
            let is_least = reason.contains(".min_");
            let (min, max) = if is_least { (limit, None) } else { (None, limit) };
            Limit { gauge: setup.gauge(Gauge { name: reason.clone(), scale, min, max }), reason, value, is_least }
        }))
    }

    pub fn limit(&self) -> Option<f64> {
        self.0.as_ref().map(|limit| limit.value)
    }

    /// A score that is no number, as a share of nothing is, passes.
    pub fn check(&self, candidate: &dyn Candidate, score: impl FnOnce() -> f64) -> Result<(), Reject> {
        let Some(Limit { reason, value, is_least, gauge }) = &self.0 else { return Ok(()) };
        let score = score();
        let fails = if *is_least { score < *value } else { score > *value };
        candidate.measure(*gauge, score, !fails);
        if !fails {
            return Ok(());
        }
        let (shown, side) = ((score * 1e4).round() / 1e4, if *is_least { "under" } else { "over" });
        Err(Reject::dropped(reason.clone()).because(format!("{shown} is {side} {value}")))
    }
}

pub fn ratio(part: usize, whole: usize) -> f64 {
    part as f64 / whole as f64
}

/// The share of the items that are so.
pub fn share(items: &[&str], is_so: impl Fn(&str) -> bool) -> f64 {
    ratio(items.iter().filter(|item| is_so(item)).count(), items.len())
}
