use std::process::Command;

use crate::support::*;

fn one_exchange() -> Dir {
    Dir::with([chat(&["user: Hi", "assistant: Hello"])])
}

#[test]
fn a_second_run_is_up_to_date_and_a_change_is_named() {
    let dir = one_exchange();
    dir.recipe("processor: sft").call("run r.yaml").ok();
    let before = dir.files("out");
    assert_eq!(
        before.keys().collect::<Vec<_>>(),
        ["data/train-00000-of-00001.jsonl", "manifest.json", "rejects.jsonl", "report.html"]
    );
    dir.write("in.jsonl", jsonl([chat(&["user: Hi", "assistant: Hello"])]));
    assert!(dir.call("run r.yaml").ok().contains("up to date"));
    dir.call("run r.yaml --set max_length=99").fails(1, &["`max_length` changed from null to 99", "--overwrite"]);
    dir.call("run r.yaml --set tokenizer.chat_template=chatml").fails(1, &["the chat template changed"]);
    dir.write("in.jsonl", jsonl([chat(&["user: Hi", "assistant: Howdy"])]));
    dir.call("run r.yaml").fails(1, &["the input in.jsonl changed"]);
    assert_eq!(dir.files("out"), before);
}

#[test]
fn overwrite_removes_only_what_we_wrote() {
    let dir = one_exchange();
    dir.run("processor: sft");
    dir.write("out/notes.txt", "mine");
    dir.run("processor: sft\noutput: out");
    let names: Vec<String> = dir.files("out").into_keys().collect();
    assert_eq!(
        names,
        ["data/train-00000-of-00001.parquet", "manifest.json", "notes.txt", "rejects.jsonl", "report.html"]
    );

    dir.write("theirs/thesis.tex", "mine");
    dir.attempt("processor: sft\noutput: theirs").fails(1, &["thesis.tex", "never cleared"]);
    assert_eq!(dir.files("theirs").len(), 1);
}

#[test]
fn a_damaged_output_is_not_up_to_date() {
    let dir = one_exchange();
    dir.run("processor: sft");
    dir.write("out/data/train-00000-of-00001.jsonl", "{}\n");
    dir.call("run r.yaml").fails(1, &["does not match its hash"]);
    dir.call("inspect out --verify").fails(1, &["train-00000-of-00001.jsonl does not match"]);
}

#[test]
fn failures_are_clear_and_leave_the_old_output_alone() {
    let dir = one_exchange();
    dir.run("processor: sft");
    let before = dir.files("out");
    dir.write("broken.jsonl", "{\"prompt\": \"a\", \"response\": \"b\"}\n\n{\"prompt\": \"a\n");
    dir.write("odd.jsonl", "{\"q\": \"a\", \"r\": \"b\"}\n");
    dir.write("empty.jsonl", "");
    let cases: [(&str, i32, &[&str]); 6] = [
        ("processor: sft\ninput: broken.jsonl", 1, &["broken.jsonl:3", "not valid JSON", "on_error: skip"]),
        ("processor: sft\ninput: odd.jsonl", 1, &["odd.jsonl:1", "fields are: q, r", "prompt: q", "response: r"]),
        ("processor: sft\ninput: gone.jsonl", 2, &["cannot read gone.jsonl", "r.yaml:2"]),
        ("processor: stf", 2, &["did you mean `sft`", "r.yaml:1"]),
        ("processor: sft\ninput: empty.jsonl", 1, &["no row was kept"]),
        ("processor: sft\nmax_length: 3", 1, &["no row was kept", "1 too_long"]),
    ];
    for (keys, code, words) in cases {
        dir.attempt(keys).fails(code, words);
        assert_eq!(dir.files("out"), before, "{keys}");
        dir.call("run r.yaml --output new/deep").fails(code, words);
        assert!(!dir.path("new").exists(), "{keys}");
    }
}

#[test]
fn a_disk_that_fills_gives_an_error_in_every_format() {
    let dir = Dir::with(Dice(1).documents(600, 200));
    dir.run("processor: pt\ninput: {path: in.jsonl, limit: 1}");
    let before = dir.files("out");
    for format in ["parquet", "jsonl", "arrow", "hdf5", "megatron"] {
        dir.recipe(&format!("processor: pt\noutput: {{path: out, format: {format}}}"));
        // A limit on file size makes writes fail as a full disk does.
        let script = "trap '' XFSZ; ulimit -f 64; exec \"$0\" run r.yaml --overwrite";
        Done::of(Command::new("sh").args(["-c", script, RECIPE]).current_dir(dir.path("")))
            .fails(1, &["cannot write in out", "make room"]);
        assert_eq!(dir.files("out"), before, "{format}");
    }
}

#[test]
fn recipe_errors_show_the_line_and_the_nearest_name() {
    let dir = one_exchange();
    let cases: [(&str, &[&str]); 13] = [
        ("processor: sft\nmax_lenght: 5", &["r.yaml:2:1", "did you mean `max_length`", "2 | max_lenght: 5"]),
        ("processor:\n  sft:\n    trian_on: last", &["r.yaml:3:5", "did you mean `train_on`"]),
        ("processor:\n  sft:\n    system: a\n    train_on: lats", &["r.yaml:4:5", "did you mean `last`"]),
        ("processor: sft\noutput:\n  path: out\n  format: parket", &["r.yaml:4:3", "did you mean `parquet`"]),
        ("processor: sft\ninput:\n  - in.jsonl\n  - {path: in.jsonl, limt: 1}", &["r.yaml:4:", "did you mean `limit`"]),
        (
            "processor: sft\nsteps:\n  - normalize: nfc\n  - filter: {matches: '('}",
            &["r.yaml:4:", "regular expression"],
        ),
        ("processor: sft\npack: best_fit", &["r.yaml:2", "needs `max_length`"]),
        ("processor: dpo\nmax_length: 9\npack: best_fit", &["r.yaml:3", "cannot be packed"]),
        ("processor: sft\noutput: {path: out, target: megatron}", &["loss mask would be lost"]),
        ("processor: {pt: {separator: <none>}}", &["`<none>` is not in the vocabulary"]),
        ("processor: sft\nseed: 1\nseed: 2", &["`seed` is given twice"]),
        ("processor:\n\tsft: {}", &["r.yaml:2", "not tabs"]),
        ("processor: sft\nmax_length: -1", &["r.yaml:2", "a whole number above 0"]),
    ];
    for (keys, words) in cases {
        dir.recipe(keys).call("check r.yaml").fails(2, words);
    }
    assert!(!dir.path("out").exists());
}

#[test]
fn oversized_recipes_and_templates_are_refused() {
    let dir = one_exchange();
    let levels: String =
        (1..12).map(|level| format!("k{level}: &k{level} [{}]\n", format!("*k{},", level - 1).repeat(9))).collect();
    dir.recipe(&format!("k0: &k0 [{}]\n{levels}", "x".repeat(5_000)))
        .call("check r.yaml")
        .fails(2, &["not valid YAML"]);
    dir.recipe(&format!("seed: {}", "[".repeat(100_000))).call("check r.yaml").fails(2, &["nested too deeply"]);
    dir.recipe(&"# padding\n".repeat(200_000)).call("check r.yaml").fails(2, &["1 MiB"]);
    dir.write("spin.jinja", "{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}");
    dir.recipe("processor: sft")
        .call("check r.yaml --set tokenizer.chat_template=spin.jinja")
        .fails(2, &["more work than a template may"]);
}

#[test]
fn a_list_that_is_empty_for_100_000_rows_and_then_filled() {
    let record = |index: usize| {
        let history = if index < 100_000 { json!([]) } else { json!([["a", "b"]]) };
        json!({"instruction": index.to_string(), "output": "y", "history": history})
    };
    let keys = format!(
        "processor: sft\noutput: {{path: out, format: jsonl, columns: [labels]}}\ntokenizer: {{path: {}, chat_template: chatml}}",
        json!(sample("tokenizer"))
    );
    let rows = Dir::with((0..100_002).map(record)).rows(&keys);
    let mut reversed = Dir::with((0..100_002).rev().map(record)).rows(&keys);
    reversed.reverse();
    assert_eq!(rows.len(), 100_002);
    assert!(rows == reversed);
    let trained = |row: &Value| numbers(&row["labels"]).iter().filter(|label| **label >= 0).count();
    assert_eq!((trained(&rows[0]), trained(&rows[100_001])), (2, 4));
}

#[test]
fn optional_columns_follow_the_whole_input() {
    let pair = |margin: Value| json!({"prompt": "q", "chosen": "a", "rejected": "b", "margin": margin});
    assert_eq!(Dir::with([pair(json!(null))]).run("processor: rm")["columns"], json!(["chosen_ids", "rejected_ids"]));
    let rows = Dir::with((0..3_000).map(|_| pair(json!(null))).chain([pair(json!(1.5))])).rows("processor: rm");
    assert_eq!((&rows[0]["margin"], &rows[3_000]["margin"]), (&json!(0.0), &json!(1.5)));
}

#[test]
fn every_format_reads_back_the_same_rows_from_several_shards() {
    let dir = Dir::with(Dice(2).documents(300, 100));
    let expected: Vec<Value> = dir.rows("processor: pt").iter().map(|row| row["input_ids"].clone()).collect();
    for format in ["parquet", "jsonl", "arrow", "hdf5", "megatron"] {
        let manifest = dir.run(&format!("processor: pt\noutput: {{path: out, format: {format}, shard_size: 64KiB}}"));
        assert!(list(&manifest["splits"]["train"]["shards"]).len() > 1, "{format}");
        let found = dir.call("inspect out --verify --json --rows 300").json();
        let ids: Vec<Value> =
            list(&found["splits"]["train"]["samples"]).iter().map(|row| row["columns"][0]["ids"].clone()).collect();
        assert!(ids == expected, "{format}");
        assert!(text(&found["splits"]["train"]["samples"][7]["columns"][0]["text"]).starts_with("7 "), "{format}");
    }
}
