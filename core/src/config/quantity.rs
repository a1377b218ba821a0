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

/// Some of an input's records.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, try_from = "Written")]
pub enum Portion {
    Share(f64),
    Count(u64),
}

impl Portion {
    pub fn share(self) -> Option<f64> {
        if let Portion::Share(share) = self { Some(share) } else { None }
    }
}

impl TryFrom<Written> for Portion {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        let problem =
            format!("{} is neither a share between 0 and 1, such as 0.1 or 10%, nor a count such as 20k", written.0);
        let share = match written.0.as_str().and_then(|text| text.trim().strip_suffix('%')) {
            Some(percent) => percent.trim().parse::<f64>().ok().map(|percent| percent / 100.0),
            None if written.0.is_f64() => written.0.as_f64(),
            None => return Count::try_from(written).map(|count| Portion::Count(count.0)).or(Err(problem)),
        };
        share.filter(|share| *share > 0.0 && *share <= 1.0).map(Portion::Share).ok_or(problem)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_portion_is_a_share_or_a_count() {
        let portion = |written| Portion::try_from(Written(written)).ok();
        assert_eq!(portion(json!("12.5%")), Some(Portion::Share(0.125)));
        assert_eq!(portion(json!(1.0)), Some(Portion::Share(1.0)));
        assert_eq!(portion(json!("1.5k")), Some(Portion::Count(1_500)));
        for bad in [json!(0), json!(-3), json!(1.5), json!("101%"), json!("nan%"), json!("some"), json!([1])] {
            assert_eq!(portion(bad), None);
        }
    }
}
