//! Mixing by records: `sample`, `repeat`, an input's own steps, and splits with a count.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::*;

const TRACED: &str = "processor: sft\noutput: {path: out, format: jsonl, keep: [$input, $line]}";

fn questions(name: &str, count: usize) -> Vec<Value> {
    (0..count).map(|number| json!({"prompt": format!("{name} {number}?"), "response": "Yes.", "n": number})).collect()
}

/// For each line of an input, the rows that came of it.
fn lines_of(rows: &[Value], input: &str) -> BTreeMap<u64, usize> {
    let mut lines = BTreeMap::new();
    for row in rows.iter().filter(|row| row["$input"] == input) {
        *lines.entry(row["$line"].as_u64().unwrap()).or_default() += 1;
    }
    lines
}

#[test]
fn samples_and_counts_are_exact_and_come_after_dedup_and_the_split() {
    let dir = Dir::new();
    dir.write("a.jsonl", jsonl([questions("a", 9_000), questions("a", 1_000)].concat()));
    dir.write("b.jsonl", jsonl(questions("b", 200)));
    let keys = format!(
        "input: [{{path: a.jsonl, sample: 2k}}, {{path: b.jsonl, repeat: 3, steps: [filter: n < 150]}}]\n\
         dedup: exact\nsplit: {{validation: 500, test: 10%}}\n{TRACED}"
    );
    let manifest = dir.run(&keys);
    let [train, validation, test] = ["train", "validation", "test"].map(|name| dir.split(&manifest, name));
    let held_out = [validation.clone(), test].concat();
    assert_eq!(validation.len(), 500);

    let sampled = lines_of(&train, "a.jsonl");
    assert!(sampled.len() == 2_000 && sampled.iter().all(|(line, rows)| *line <= 9_000 && *rows == 1));
    assert!((900..1_100).contains(&sampled.range(4_500..).count()));
    assert!(lines_of(&held_out, "a.jsonl").keys().all(|line| !sampled.contains_key(line)));
    let (repeated, once) = (lines_of(&train, "b.jsonl"), lines_of(&held_out, "b.jsonl"));
    assert!(repeated.values().all(|rows| *rows == 3) && once.values().all(|rows| *rows == 1));
    assert_eq!(repeated.len() + once.len(), 150);

    let [a, b] = list(&manifest["inputs"]) else { panic!() };
    let not_in_sample = 7_000 - lines_of(&held_out, "a.jsonl").len();
    assert_eq!(a["records"]["reasons"]["dropped"], json!({"duplicate": 1_000, "not_in_sample": not_in_sample}));
    assert_eq!(b["records"]["reasons"]["dropped"], json!({"input_filter_1.when": 50}));
    assert_eq!((&b["records"]["kept"], &b["samples"]), (&json!(150), &json!(3 * repeated.len() + once.len())));

    let cut_otherwise =
        dir.recipe(&format!("unit_size: 40KB\n{keys}")).call("run r.yaml --json --overwrite --threads 5").json();
    assert!(dir.split(&cut_otherwise, "train") == train && dir.split(&cut_otherwise, "validation") == validation);
    assert_ne!(lines_of(&dir.rows(&format!("seed: 1\n{keys}")), "a.jsonl"), sampled);
}

#[test]
fn a_sample_takes_records_whole_and_does_not_depend_on_other_inputs() {
    let dir = Dir::with((0..300).map(|n| chat(&[&format!("user: {n}"), "assistant: a", "user: b", "assistant: c"])));
    let sampled = |before: usize| {
        dir.write("first.jsonl", jsonl(questions("first", before)));
        let keys = "input: [first.jsonl, {path: in.jsonl, sample: 10%, processor: {sft: {turns: pairs}}}]";
        lines_of(&dir.rows(&format!("{keys}\n{TRACED}")), "in.jsonl")
    };
    assert!(sampled(3).len() == 30 && sampled(3).values().all(|rows| *rows == 2));
    assert_eq!(sampled(3), sampled(8));
}

#[test]
fn a_count_never_parts_records_that_share_a_prompt() {
    let dir = Dir::with((0..60).map(|n| json!({"prompt": format!("q{}", n / 3), "response": format!("{n}")})));
    let manifest = dir.run(&format!("split: 10\n{TRACED}"));
    let lines = lines_of(&dir.split(&manifest, "validation"), "in.jsonl");
    assert_eq!((lines.len(), lines.keys().map(|line| (line - 1) / 3).collect::<BTreeSet<_>>().len()), (9, 3));
    assert!(manifest["notices"].to_string().contains("short of 10"));
}

#[test]
fn an_inputs_steps_come_before_the_recipes() {
    let dir = Dir::with([json!({"prompt": "a", "response": "one"})]);
    let keys = "input: [{path: in.jsonl, steps: [replace: {one: two}]}, in.jsonl]\nsteps: [replace: {two: three}]";
    assert_eq!(
        dir.turns(&format!("{keys}\nprocessor: sft")),
        ["user: a | assistant: ⟦three⟧", "user: a | assistant: ⟦one⟧"]
    );
}

#[test]
fn amounts_that_cannot_be_met_are_errors_in_the_recipe() {
    let dir = Dir::with(questions("a", 20));
    let cases = [
        ("input: {path: in.jsonl, sample: 21}", "has 20 records left"),
        ("input: {path: in.jsonl, sample: 150%}", "neither a share"),
        ("input: {path: in.jsonl, repeat: 0}", "above 0"),
        ("input: {path: in.jsonl, repeat: 2, weight: 1}", "either `repeat` or the weights"),
        ("split: {validation: 20}", "leaves none to train on"),
        ("split: {train: 5}", "`sample`"),
        ("decontaminate: {against: {path: in.jsonl, sample: 2}}", "read whole"),
    ];
    for (keys, problem) in cases {
        dir.recipe(&format!("{keys}\nprocessor: sft")).call("run r.yaml").fails(2, &[problem]);
    }
    assert_eq!(
        dir.recipe("input: {path: in.jsonl, sample: 20}\nprocessor: sft").call("run r.yaml --json").json()["rows"],
        20
    );
}

#[test]
fn stats_say_what_runs_then_lose() {
    let mut dice = Dice(4);
    let mut said = |most: usize| {
        let count = 1 + dice.below(most);
        dice.words(count, false).concat()
    };
    let mut records: Vec<Value> = (0..200).map(|_| json!({"prompt": said(30), "response": said(300)})).collect();
    records.push(json!({"nothing": 1}));
    let dir = Dir::with(records);
    let stats = dir.recipe("processor: sft\nmax_length: 700").call("stats r.yaml --json").json();
    assert!(!dir.path("out").exists() && dir.call("stats r.yaml").ok().contains("1 missing_field"));
    let (found, run) =
        (&stats["inputs"][0]["lengths"], |keys: &str| dir.run(&format!("processor: sft\non_error: skip\n{keys}")));

    let whole = run("");
    let mut lengths: Vec<usize> = dir.split(&whole, "train").iter().map(|row| list(&row["input_ids"]).len()).collect();
    lengths.sort();
    let expected = [(0, 0), (25, 49), (50, 99), (75, 149), (90, 179), (99, 197), (100, 199)]
        .map(|(percent, at)| (percent, lengths[at]));
    assert_eq!((&found["percentiles"], &found["trained_tokens"]), (&json!(expected), &whole["trained_tokens"]));
    assert_eq!(
        list(&found["losses"]).iter().map(|loss| loss[0].as_u64().unwrap()).collect::<Vec<_>>(),
        [512, 700, 1_024, 2_048]
    );
    for loss in list(&found["losses"]) {
        let [dropped, cut] = ["drop", "truncate"].map(|way| run(&format!("max_length: {}\noverflow: {way}", loss[0])));
        let lost =
            |manifest: &Value| whole["trained_tokens"].as_u64().unwrap() - manifest["trained_tokens"].as_u64().unwrap();
        let expected = json!({"records": dropped["records"]["dropped"], "trained_tokens_if_dropped": lost(&dropped), "trained_tokens_if_cut": lost(&cut)});
        assert_eq!(loss[1], expected);
    }
    assert_eq!(run("max_length: 700")["inputs"][0]["lengths"], *found);
    assert!(std::fs::read_to_string(dir.path("out/report.html")).unwrap().contains("trained tokens lost to drop"));
}
