//! How the scores that steps judge by are spread.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::step::{Gauge, Measure};

const BARS: usize = 30;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bar {
    passed: u64,
    failed: u64,
}

/// The bars of each gauge that has been used, by its number.
#[derive(Default, Serialize, Deserialize)]
pub struct Scores(BTreeMap<u32, [Bar; BARS]>);

/// One gauge, as the report draws it.
#[derive(Serialize)]
pub struct Spread {
    name: String,
    scale: f64,
    min: Option<f64>,
    max: Option<f64>,
    bars: [Bar; BARS],
    tallest: u64,
    judged: u64,
    failed: u64,
}

impl Scores {
    pub fn count(&mut self, gauges: &[Gauge], measures: &[Measure]) {
        for Measure { gauge, score, passes } in measures {
            // A plugin in C can pass any number.
            let Some(Gauge { scale, .. }) = gauges.get(gauge.0 as usize) else { continue };
            let place = ((score / scale * BARS as f64) as usize).min(BARS - 1);
            let bar = &mut self.0.entry(gauge.0).or_default()[place];
            *if *passes { &mut bar.passed } else { &mut bar.failed } += 1;
        }
    }

    pub fn add(&mut self, more: &Self) {
        for (gauge, more) in &more.0 {
            for (bar, more) in self.0.entry(*gauge).or_default().iter_mut().zip(more) {
                bar.passed += more.passed;
                bar.failed += more.failed;
            }
        }
    }

    pub fn spreads(&self, gauges: &[Gauge]) -> Vec<Spread> {
        let mut spreads = Vec::new();
        for (number, Gauge { name, scale, min, max }) in (0..).zip(gauges.iter().cloned()) {
            let Some(&bars) = self.0.get(&number) else { continue };
            let heights = bars.map(|bar| bar.passed + bar.failed);
            let (tallest, judged) = (heights.into_iter().fold(1, u64::max), heights.iter().sum());
            let failed = bars.iter().map(|bar| bar.failed).sum();
            spreads.push(Spread { name, scale, min, max, bars, tallest, judged, failed });
        }
        spreads
    }
}
