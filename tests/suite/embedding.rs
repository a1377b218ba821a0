//! The engine as a library: a registry of the caller's own, cancelling, and errors that can be told apart.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use recipe_builtin as _;
use recipe_core::errors::{ErrorKind, place_of};
use recipe_core::pipeline::Progress;
use recipe_core::prelude::*;
use recipe_core::{Outcome, Recipe, Registry, RunOptions};
use serde_json::json;

use crate::support::Dir;

static CANCELLED: LazyLock<Arc<Progress>> = LazyLock::new(Arc::default);
static FIRSTS_SEEN: AtomicU64 = AtomicU64::new(0);

/// Does what a record's text says.
struct Obeys;

impl Step for Obeys {
    const NAME: &str = "obeys";
    const ABOUT: &str = "";
    type Options = serde_json::Value;

    fn new(_: serde_json::Value, _: &mut dyn Setup) -> Result<Self, BadOption> {
        Ok(Self)
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        match &*candidate.text() {
            "first" => drop(FIRSTS_SEEN.fetch_add(1, Relaxed)),
            "cancel" => CANCELLED.cancel(),
            "fail" => return Err(Reject::failed("as told")),
            _ => {}
        }
        Ok(())
    }
}

fn run(dir: &Dir, keys: &str, progress: Arc<Progress>) -> anyhow::Result<Outcome> {
    let mut registry = Registry::linked();
    registry.register_step::<Obeys>()?;
    let recipe = Recipe::parse(&format!("input: in.jsonl\nprocessor: text\nsteps: obeys\n{keys}"), &dir.path(""))?;
    recipe_core::run(&recipe, &RunOptions { threads: 1, registry: Some(registry), progress, ..RunOptions::default() })
}

#[test]
fn a_cancelled_run_goes_on_from_its_finished_tasks() {
    let texts = (0..3_000).map(|line| {
        if line == 0 {
            "first"
        } else if line == 2_000 {
            "cancel"
        } else {
            "plain"
        }
    });
    let (dir, keys) = (Dir::with(texts.map(|text| json!({"text": text}))), "unit_size: 5KB\noutput: out");
    assert_eq!(ErrorKind::of(&run(&dir, keys, CANCELLED.clone()).err().unwrap()), ErrorKind::Cancelled);
    assert!(!dir.path("out/manifest.json").exists());
    let Ok(Outcome::Whole { manifest, .. }) = run(&dir, keys, Arc::default()) else { panic!("it is not whole") };
    assert_eq!((manifest.records.kept, FIRSTS_SEEN.load(Relaxed)), (3_000, 1));
}

#[test]
fn errors_have_kinds_and_places() {
    let error = |records: &[serde_json::Value], keys: &str| {
        let error = run(&Dir::with(records.to_vec()), keys, Arc::default()).err().unwrap();
        (ErrorKind::of(&error), place_of(&error).map(|place| place.line))
    };
    let fine = [json!({"text": "plain"})];
    assert_eq!(error(&fine, "output: out\nmax_lenght: 5"), (ErrorKind::Recipe, None));
    assert_eq!(error(&[fine[0].clone(), json!({"text": "fail"})], "output: out"), (ErrorKind::Function, Some(2)));
    assert_eq!(error(&[fine[0].clone(), json!(7)], "output: out"), (ErrorKind::Data, Some(2)));

    let dir = Dir::with(fine);
    run(&dir, "output: out", Arc::default()).unwrap();
    let changed = run(&dir, "output: out\nshuffle: true", Arc::default());
    assert_eq!(ErrorKind::of(&changed.err().unwrap()), ErrorKind::OutputExists);
    // The step was that registry's alone.
    dir.attempt("processor: text\nsteps: obeys").fails(2, &["unknown step `obeys`"]);
}
