//! Fields that pass from records to rows: `output.keep`, ppo's `keep: all`, and verl's records.

use crate::support::*;

fn keeping(names: &str) -> String {
    format!("output: {{path: out, format: jsonl, keep: [{names}]}}")
}

#[test]
fn every_processor_keeps_fields_with_their_types() {
    let records = [
        ("pt", json!({"text": "a b"})),
        ("mlm", json!({"text": "a b c d e f g h i j k l m n o p q r s t u v w x y z"})),
        ("sft", json!({"prompt": "a", "response": "b"})),
        ("kto", json!({"prompt": "a", "response": "b", "label": true})),
        ("dpo", json!({"prompt": "a", "chosen": "b", "rejected": "c"})),
        ("rm", json!({"prompt": "a", "chosen": "b", "rejected": "c"})),
        ("ppo", json!({"prompt": "a"})),
        ("prm", json!({"prompt": "a", "completions": ["b"], "labels": [true]})),
        ("seq2seq", json!({"source": "a", "target": "b"})),
        ("text", json!({"text": "a"})),
    ];
    for (processor, mut record) in records {
        (record["id"], record["meta"], record["year"]) = (json!(7), json!({"tags": ["x"], "odds": 0.5}), json!("1999"));
        let dir = Dir::new();
        dir.write("in.jsonl", format!("\n{record}\n"));
        let keys = keeping("id, meta, meta.tags.0, year: int, $input, $file, $line");
        let manifest = dir.run(&format!("input: {{path: in.jsonl, name: own}}\nprocessor: {processor}\n{keys}"));
        let row = &dir.split(&manifest, "train")[0];
        let found = ["id", "meta", "meta.tags.0", "year", "$input", "$file", "$line"].map(|name| &row[name]);
        assert_eq!(json!(found), json!([7, record["meta"], "x", 1999, "own", "in.jsonl", 2]), "{processor}");
        assert_eq!(manifest["unread"], json!({}), "{processor}");
    }
}

#[test]
fn a_packed_row_lists_its_samples_origins_and_inspect_finds_it() {
    let record = |n: usize| {
        let reply = json!({"role": "assistant", "content": "ha ".repeat(1 + n % 40), "weight": if n == 700 { 0.5 } else { 1.0 }});
        json!({"messages": [{"role": "user", "content": format!("{n}")}, reply], "id": if n.is_multiple_of(7) { json!(null) } else { json!(n) }})
    };
    let dir = Dir::with((1..=900).map(record));
    let alone = dir.rows("processor: sft");
    for names in ["id, $line", "id: int, $line"] {
        let manifest =
            dir.run(&format!("processor: sft\nmax_length: 400\npack: best_fit\nunit_size: 20KB\n{}", keeping(names)));
        let (rows, mut seen) = (dir.split(&manifest, "train"), 0);
        for row in &rows {
            let lines = numbers(&row["$line"]);
            for column in ["input_ids", "loss_weights"] {
                let joined: Vec<&Value> =
                    lines.iter().flat_map(|line| list(&alone[*line as usize - 1][column])).collect();
                assert_eq!(json!(joined), row[column]);
            }
            assert_eq!(row["id"], lines.iter().map(|line| record(*line as usize)["id"].clone()).collect::<Value>());
            seen += lines.len();
        }
        assert_eq!(seen, 900);
        for number in [0, rows.len() / 2, rows.len() - 1] {
            let shown = dir.call(&format!("inspect out --row {number} --json")).json();
            let origin = list(&shown["columns"]).iter().find(|column| column["name"] == "$line").unwrap();
            assert_eq!(serde_json::from_str::<Value>(text(&origin["text"])).unwrap(), rows[number]["$line"]);
            assert_eq!(shown["columns"][0]["ids"], rows[number]["input_ids"]);
        }
        dir.call(&format!("inspect out --row {}", rows.len())).fails(1, &["count from 0"]);
    }
}

#[test]
fn what_is_kept_neither_hides_a_copy_nor_a_loss_switch() {
    let dir = Dir::with([1, 2].map(|id| json!({"prompt": "a", "response": "b", "id": id})));
    let manifest = dir.run(&format!("processor: sft\ndedup: exact\n{}", keeping("id, $line, idd")));
    assert_eq!(manifest["records"]["reasons"]["dropped"], json!({"duplicate": 1}));
    assert!(manifest["notices"].to_string().contains("no record has a value for `idd`"));
    let bad_reply = Dir::with([json!({"prompt": "a", "response": "b", "label": false})]);
    bad_reply.attempt(&format!("processor: sft\n{}", keeping("label"))).fails(1, &["may mark the reply as a bad one"]);
}

#[test]
fn types_come_from_all_records_and_a_clash_is_named() {
    let record = |id: Value| json!({"text": "a", "id": id});
    let dir = Dir::with((0..5_000).map(|_| record(json!(1))).chain([record(json!(1.5))]));
    assert_eq!(dir.rows(&format!("processor: pt\n{}", keeping("id")))[5_000]["id"], 1.5);
    dir.write("late.jsonl", jsonl((0..3_000).map(|n| record(if n < 2_500 { json!(n) } else { json!("x") }))));
    let in_units = format!("input: late.jsonl\nunit_size: 2KB\nprocessor: pt\n{}", keeping("id"));
    dir.attempt(&in_units).fails(1, &["late.jsonl:2501:"]);
    let dir = Dir::with([record(json!(1)), record(json!("x"))]);
    dir.attempt(&format!("processor: pt\n{}", keeping("id"))).fails(1, &["in.jsonl:2", "keep: [id: string]"]);
    dir.attempt(&format!("processor: pt\n{}", keeping("id: int"))).fails(1, &["in.jsonl:2", "no Int"]);
    assert_eq!(dir.rows(&format!("processor: pt\n{}", keeping("id: string")))[0]["id"], "1");
    dir.attempt(&format!("processor: pt\n{}", keeping("labels"))).fails(2, &["two columns", "old_labels"]);
    dir.attempt(&format!("processor: pt\n{}", keeping("$lines"))).fails(2, &["did you mean `$line`"]);
    dir.attempt("processor: pt\noutput: {path: out, format: megatron, keep: id}").fails(2, &["numbers alone"]);
}

#[test]
fn ppo_keeps_all_fields_even_those_that_only_a_late_record_has() {
    let early = (0..3_000).map(|n| json!({"question": format!("{n}?"), "solution": "4", "tests": [], "level": n}));
    let dir =
        Dir::with(early.chain([json!({"question": "z?", "solution": "5", "tests": [{"in": [1]}], "hard": true})]));
    let manifest = dir.run("processor: {ppo: {keep: all}}\nunit_size: 50KB");
    let last = dir.split(&manifest, "train").pop().unwrap();
    let found = ["answer", "tests", "hard", "level"].map(|name| last.get(name).unwrap());
    assert_eq!((json!(found), &manifest["unread"]), (json!(["5", [{"in": [1]}], true, null]), &json!({})));
}

const TO_VERL: &str = "output: {path: out, target: verl, format: jsonl}";

#[test]
fn from_verl_to_verl_nothing_changes() {
    let dir = Dir::new();
    dir.write("in.jsonl", std::fs::read(sample("jobs/agent_tasks.jsonl")).unwrap());
    for processor in ["ppo", "{ppo: {keep: all}}", "{ppo: {keep: [answer, extra_info, agent_name]}}"] {
        let manifest = dir.run(&format!("processor: {processor}\n{TO_VERL}"));
        assert_eq!(jsonl(dir.split(&manifest, "train")), jsonl(dir.lines("in.jsonl")), "{processor}");
        assert_eq!(manifest["unread"], json!({}));
    }
}

#[test]
fn verls_records_are_copies_if_they_differ_in_their_index_alone() {
    let task = |index: u64, env: &str| json!({"prompt": [{"role": "user", "content": "Fix it."}], "extra_info": {"index": index, "tools_kwargs": {"env": env}}});
    let dir = Dir::with([task(1, "a"), task(2, "a"), task(3, "b")]);
    for method in ["exact", "near"] {
        let rows = dir.rows(&format!("processor: ppo\ndedup: {method}\n{TO_VERL}"));
        assert_eq!(rows.iter().map(|row| &row["extra_info"]["index"]).collect::<Vec<_>>(), [1, 3]);
    }
}

#[test]
fn indexes_that_are_made_meet_no_other() {
    let own = json!({"prompt": [{"role": "user", "content": "a"}], "reward_model": {"ground_truth": "1"}, "extra_info": {"index": 2}});
    let plain =
        (0..50).map(|n| json!({"question": format!("{n}?"), "answer": n, "agent_name": "tool_agent", "hint": "h"}));
    let dir = Dir::with(plain.chain([own]));
    let manifest = dir.run(&format!("processor: {{ppo: {{keep: all}}}}\nsplit: 10\nunit_size: 1KB\n{TO_VERL}"));
    let rows = [dir.split(&manifest, "train"), dir.split(&manifest, "validation")].concat();
    let indexes: std::collections::BTreeSet<u64> =
        rows.iter().map(|row| row["extra_info"]["index"].as_u64().unwrap()).collect();
    assert_eq!((indexes.len(), indexes.first()), (51, Some(&2)));
    assert_eq!((&rows[0]["agent_name"], &rows[0]["extra_info"]["hint"]), (&json!("tool_agent"), &json!("h")));
}

#[test]
fn a_truth_that_is_text_here_and_a_struct_there_is_never_turned_into_text_unasked() {
    let task =
        |truth: Value| json!({"prompt": [{"role": "user", "content": "a"}], "reward_model": {"ground_truth": truth}});
    let dir = Dir::with([task(json!("2")), task(json!({"target": ["x"]}))]);
    dir.attempt(&format!("processor: ppo\n{TO_VERL}")).fails(1, &["in.jsonl:2", "keep: [answer: string]"]);
    let rows = dir.rows(&format!("processor: {{ppo: {{keep: [answer: string]}}}}\n{TO_VERL}"));
    assert_eq!(rows[1]["reward_model"]["ground_truth"], r#"{"target": ["x"]}"#);
}

#[test]
fn a_begun_reply_is_part_of_the_prompt_for_steps_and_dedup() {
    let dir = Dir::with(["assistant: The colour", "assistant: Well"].map(|begun| chat(&["user: Which?", begun])));
    let rows = dir.rows("processor: {ppo: {prefill: true}}\nsteps: [replace: {colour: color}]\ndedup: near");
    assert!(rows.len() == 2 && text(&rows[0]["query"]).ends_with("assistant\nThe color"), "{rows:?}");
}

#[test]
fn verls_records_pass_with_fields_and_turns_that_are_not_ours_to_judge() {
    let call = json!({"type": "function", "function": {"name": "f", "arguments": "{}"}});
    let prompt = json!([
        {"role": "user", "content": "Answer. Question: what is x?", "tool_calls": null},
        {"role": "assistant", "content": null, "tool_calls": [call]},
        {"role": "tool", "content": "7", "tool_calls": null},
        {"role": "assistant", "content": "Let me think", "tool_calls": null},
    ]);
    let task = json!({"question": "What is x", "system": "unread", "tools": ["f"], "weight": 0.5, "prompt": prompt, "data_source": "nq",
        "reward_model": {"style": "rule", "ground_truth": "7"}, "extra_info": {"index": "uuid-1"}});
    let dir = Dir::with([task.clone()]);
    assert_eq!(
        dir.rows(&format!("processor: {{ppo: {{prefill: true}}}}\nsteps: [filter: question]\n{TO_VERL}")),
        [task]
    );
    assert_eq!(dir.call("stats r.yaml --json").json()["inputs"][0]["records"]["kept"], 1);
    assert!(dir.call("new in.jsonl").ok().contains("target: verl"));
}
