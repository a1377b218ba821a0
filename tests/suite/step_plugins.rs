//! Steps from libraries.

use crate::plugins::{built, compile};
use crate::support::*;

fn obeying(options: &str, more: &str) -> String {
    format!("plugins: [{}]\nsteps: [obeying: {options}{more}", json!(built("faulty")))
}

#[test]
fn a_step_drops_changes_and_adds_and_its_file_is_in_the_fingerprint() {
    let dir = Dir::with(["sign", "drop", "wait"].map(|order| json!({"body": "tide", "order": order})));
    dir.write("name.txt", "\u{FEFF}, 潮");
    let more = ", filter: batch == 1]\ninput: {path: in.jsonl, fields: {text: body}}\nprocessor: text";
    let keys = obeying("{signature: name.txt}", more);
    assert_eq!(dir.rows(&keys), [json!({"text": "tide, 潮", "batch": 1}), json!({"text": "tide", "batch": 1})]);
    let rejects = dir.lines("out/rejects.jsonl");
    assert_eq!(json!([rejects[0]["line"], rejects[0]["reason"], rejects[0]["message"]]), json!([2, "ordered", "tide"]));
    dir.write("name.txt", ", 汐");
    dir.call("run r.yaml").fails(1, &["name.txt changed"]);
    dir.attempt(&obeying("{signature: gone.txt}", more)).fails(2, &["gone.txt", "r.yaml:2"]);
}

#[test]
fn batches_are_the_same_on_any_number_of_threads_and_in_a_preview() {
    let dir = Dir::with(Dice(3).documents(5_000, 40));
    let keys = obeying("7", "]\nprocessor: pt\noutput: {path: out, format: jsonl, keep: [batch]}");
    let manifest = dir.run(&keys);
    assert_eq!(manifest["unread"], json!({}));
    let (rows, files) = (dir.split(&manifest, "train"), dir.files("out"));
    assert!(rows.iter().filter(|row| row["batch"] == 7).count() > 4_900);
    dir.call("run r.yaml --overwrite --threads 5").ok();
    assert!(files == dir.files("out"));
    let shown = dir.call("preview r.yaml --json --limit 9").json();
    let sizes: Vec<&str> = list(&shown).iter().map(|record| text(&record["rows"][0]["columns"][1]["text"])).collect();
    assert_eq!(sizes, ["7", "7", "7", "7", "7", "7", "7", "2", "2"]);
}

#[test]
fn what_a_step_puts_in_a_record_is_accounted_for() {
    let mut spare = chat(&["user: Hi", "assistant: Hello"])["messages"].clone();
    spare[1]["skip_loss_maybe"] = json!(true);
    let dir = Dir::with([
        json!({"messages": chat(&["user: a", "assistant: b"])["messages"], "spare": spare, "order": "copy"}),
    ]);
    dir.attempt(&obeying("{}", "]\nprocessor: sft")).fails(1, &["messages.*.skip_loss_maybe"]);
}

#[test]
fn a_steps_faults_stop_the_run_and_name_the_record() {
    let faults =
        [("panic", "the toast is on fire"), ("panic inside", "the jam is on fire"), ("say nothing", "0 verdicts")];
    let more = "]\nprocessor: pt\non_error: skip";
    for (order, problem) in faults {
        let dir = Dir::with([json!({"text": "fine"}), json!({"text": "a", "order": order})]);
        dir.attempt(&obeying("{}", more)).fails(1, &["in.jsonl:2", "the step `obeying` from", problem]);
        assert!(!dir.path("out").exists());
    }
    let dir = Dir::with([json!({"text": "fine"})]);
    dir.attempt(&obeying("0", more)).fails(2, &["the step `obeying`", "no appetite"]);
    dir.attempt(&obeying("{bacth: 2}", more)).fails(2, &["did you mean `batch`"]);
    dir.attempt("steps: [qualty]\nprocessor: pt").fails(2, &["unknown step", "did you mean `quality`"]);
}

#[test]
fn a_step_in_c_is_listed_runs_and_has_its_scores_drawn() {
    let dir = Dir::with(["ebb 潮", ""].map(|text| json!({"text": text})));
    compile(&dir, "shout", include_str!("step.c"));
    assert_eq!(dir.rows("plugins: [shout]\nsteps: shout\nprocessor: text"), [json!({"text": "EBB 潮"})]);
    let report = std::fs::read_to_string(dir.path("out/report.html")).unwrap();
    assert!(report.contains("&lt;bytes&gt;\n<small>min 1, 1 of 2 dropped"), "{report}");
    assert!(report.contains("from 7: 1 passed, 0 dropped") && report.contains("from 0: 0 passed, 1 dropped"));
    let listed = dir.call("list r.yaml --json").json();
    assert!(list(&listed).iter().any(|entry| entry["name"] == "shout" && entry["kind"] == "step"));
    assert!(dir.call("schema --plugin shout").ok().contains("\"shout\""));
}
