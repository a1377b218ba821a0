//! Unit-tests a step without the engine.

use std::path::PathBuf;

use super::{AnyShape, Gauge, GaugeId, Setup, Step, StepFactory, Subject, verdicts};
use crate::processor::{Record, Reject, json_text};

/// Makes steps and gives them records. Files are looked for from the current folder, and never on the hub.
#[derive(Default)]
pub struct TestSetup {
    pub gauges: Vec<Gauge>,
    /// Of the last record.
    pub notes: Vec<String>,
}

impl TestSetup {
    /// Makes the step from `options`, in their long form, and returns `record` as the step leaves it. All three are JSON.
    pub fn run<S: Step>(&mut self, options: &str, record: &str) -> Result<String, Reject> {
        let options = serde_json::from_str(options).map_err(|error| Reject::failed(error.to_string()))?;
        let step = (StepFactory::of::<S>().create)(&options, self).map_err(|bad| Reject::failed(bad.problem))?;
        let mut subject = Subject::new(Record::parse(record)?, &AnyShape);
        let verdict = verdicts(&*step, &mut [&mut subject]).remove(0);
        self.notes = subject.notes.take();
        verdict.map(|()| json_text(&subject.record.0))
    }
}

impl Setup for TestSetup {
    fn label(&self) -> String {
        "step_1".into()
    }

    fn file(&mut self, name: &str) -> Result<PathBuf, String> {
        Ok(name.into())
    }

    fn text(&mut self, name: &str) -> Result<String, String> {
        std::fs::read_to_string(name).map_err(|error| format!("cannot read {name}: {error}"))
    }

    fn model(&mut self, name: &str, _: &[&str]) -> Result<PathBuf, String> {
        self.file(name)
    }

    fn gauge(&mut self, gauge: Gauge) -> GaugeId {
        self.gauges.push(gauge);
        GaugeId(self.gauges.len() as u32 - 1)
    }
}
