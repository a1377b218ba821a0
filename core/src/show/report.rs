//! `report.html`: one page that needs no network and runs no script.

use anyhow::Result;
use minijinja::value::Serde;
use minijinja::{Environment, Value};
use serde_json::json;

use super::{RowView, grouped, printable};
use crate::manifest::{Manifest, histogram_bucket};
use crate::steps::Spread;

/// Every bucket from the shortest sample to the longest or to `max_length`, so that the axis is evenly logarithmic.
fn bars(manifest: &Manifest) -> Vec<serde_json::Value> {
    let limit = manifest.identity.recipe["max_length"].as_u64();
    let Some(((first, _), (last, _))) = manifest.lengths.first().zip(manifest.lengths.last()) else {
        return Vec::new();
    };
    let tallest = manifest.lengths.iter().map(|(_, count)| *count).max().unwrap_or(1) as f64;
    let next = |start: &u64| histogram_bucket(start + (start / 4).max(1));
    let starts =
        std::iter::successors(Some(histogram_bucket(limit.unwrap_or(*first).min(*first))), |start| Some(next(start)));
    let bar = |start: u64| {
        let count = manifest.lengths.iter().find(|(length, _)| *length == start).map_or(0, |(_, count)| *count);
        let is_limit = limit.is_some_and(|limit| histogram_bucket(limit) == start);
        json!({"from": start, "to": next(&start) - 1, "count": count, "height": count as f64 / tallest, "labelled": start.is_power_of_two(), "is_limit": is_limit})
    };
    starts.take_while(|start| *start <= limit.unwrap_or(0).max(*last)).map(bar).collect()
}

pub fn report(
    manifest: &Manifest,
    samples: &[&RowView],
    rejects: &[serde_json::Value],
    spreads: &[Spread],
) -> Result<String> {
    let mut env = Environment::new();
    env.add_filter("count", grouped);
    env.add_filter("percent", |share: f64| format!("{:.1}%", 100.0 * share));
    env.add_filter("number", |number: f64| number.to_string());
    env.add_filter("text", |text: &str| printable(text).into_owned());
    // The name's ending turns escaping on.
    env.add_template("report.html", include_str!("../../templates/report.html"))?;
    let context = json!({"m": manifest, "fill": manifest.fill(), "bars": bars(manifest), "samples": samples, "rejects": rejects, "spreads": spreads});
    Ok(env.get_template("report.html")?.render(Value::from(Serde(context)))?)
}
