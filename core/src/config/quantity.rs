//! Numbers with a unit: `512MiB`, `10B`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

fn either(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": ["number", "string"]})
}

#[derive(Deserialize, JsonSchema)]
#[schemars(inline)]
struct Written(#[schemars(schema_with = "either")] Value);

impl Written {
    fn times(&self, units: &[(&str, f64)]) -> Option<u64> {
        let text = self.0.as_str().map_or_else(|| self.0.to_string(), str::to_lowercase).replace('_', "");
        let number = text.trim_end_matches(char::is_alphabetic);
        let (_, factor) = [("", 1.0)].iter().chain(units).find(|(unit, _)| *unit == &text[number.len()..])?;
        Some(number.trim().parse::<f64>().ok()? * factor)
            .filter(|total| (1.0..1e18).contains(total))
            .map(|total| total.round() as u64)
    }
}

/// Bytes.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Written")]
pub struct Size(pub u64);

impl TryFrom<Written> for Size {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let [kib, mib, gib] = [10, 20, 30].map(|bits| f64::from(1 << bits));
        let units =
            [("b", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("tb", 1e12), ("kib", kib), ("mib", mib), ("gib", gib)];
        written.times(&units).map(Self).ok_or(format!("{} is not a size such as 512MiB or 2GB", written.0))
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "Written")]
pub struct Count(pub u64);

impl TryFrom<Written> for Count {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let units = [("k", 1e3), ("m", 1e6), ("b", 1e9), ("t", 1e12)];
        written.times(&units).map(Self).ok_or(format!("{} is not a count such as 50000, 200M or 10B", written.0))
    }
}
