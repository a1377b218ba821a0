//! However an input is cut into units, and however many threads take them, the result is that of one unit on one thread.

use std::io::Write;

use crate::support::*;

/// With blank lines, copies and records that are too short, so that lines and records differ in number.
fn untidy() -> Dir {
    let (dir, documents) = (Dir::new(), Dice(21).documents(900, 60));
    let mut lines = String::new();
    for (index, document) in documents.iter().chain(&documents[..50]).enumerate() {
        lines += &format!("{document}\n{}", ["", "\n", "{\"text\": \"\"}\n"][index % 7 % 3]);
    }
    dir.write("in.jsonl", lines);
    dir.write("eval.jsonl", jsonl(documents[700..720].iter().cloned()));
    dir.write("more.jsonl", jsonl(Dice(25).documents(100, 60)));
    dir
}

#[test]
fn rows_rejects_and_hashes_do_not_depend_on_units_or_threads() {
    let dir = untidy();
    for keys in [
        "processor: pt",
        "processor: mlm",
        "processor: pt\ndedup: exact\nshuffle: true\ndecontaminate: {against: eval.jsonl}",
        "processor: pt\ndedup: near\ninput: [{path: in.jsonl, weight: 1}, {path: more.jsonl, weight: 1}]\nmix: {tokens: 30k}",
        "processor: pt\npad: {to: longest, batch: 7}",
    ] {
        let result = |unit_size: &str, threads: usize| {
            dir.recipe(&format!("{keys}\non_error: skip\nunit_size: {unit_size}"));
            let manifest = dir.call(&format!("run r.yaml --json --overwrite --threads {threads}")).json();
            let shards = list(&manifest["splits"]["train"]["shards"]).len();
            let facts = ["fingerprints", "records", "notes", "mixture"].map(|key| manifest[key].clone());
            (shards, (dir.split(&manifest, "train"), dir.lines("out/rejects.jsonl"), facts))
        };
        let ((one, whole), (many, cut)) = (result("1GB", 1), result("20KB", 9));
        assert!(one == 1 && many > 3 && whole.1.len() > 100, "{keys}");
        assert!(whole == cut, "{keys}");
    }
}

#[test]
fn workers_mask_as_one_run_does_whether_or_not_the_lines_were_counted_first() {
    let dir = untidy();
    dir.recipe("processor: mlm\non_error: skip\nunit_size: 20KB").call("run r.yaml --output whole").ok();
    assert_eq!(dir.call("submit stages r.yaml").ok(), "plan\ncount\nencode\nwrite\n");
    for flags in ["plan", "count --worker 1/2", "count --worker 0/2"] {
        dir.call(&format!("run r.yaml --output planned --stage {flags}")).ok();
    }
    for output in ["planned", "unplanned"] {
        for worker in [2, 1, 0] {
            dir.call(&format!("run r.yaml --output {output} --worker {worker}/3")).ok();
        }
        assert!(dir.files(output) == dir.files("whole"), "{output}");
    }
}

#[test]
fn the_first_bad_line_is_named_though_later_units_fail_sooner() {
    let (dir, good) = (Dir::new(), jsonl(Dice(22).documents(600, 60)));
    dir.write("in.jsonl", format!("{good}{}", "{bad\n".repeat(20_000)));
    dir.write("in.txt", format!("{}one\rtwo", "a line\n".repeat(40_000)));
    dir.recipe("processor: pt\nunit_size: 30KB").call("run r.yaml --threads 8").fails(1, &["in.jsonl:601:"]);
    dir.attempt("input: in.txt\nprocessor: pt\nunit_size: 30KB").fails(1, &["in.txt:40001:", "carriage return"]);
}

#[test]
fn shards_of_a_set_length_are_written_by_several_tasks() {
    let dir = Dir::with(Dice(23).documents(1_000, 60));
    let expected = dir.rows("processor: pt");
    dir.recipe("processor: pt\nunit_size: 40KB\noutput: {path: out, format: jsonl, shard_rows: 90}");
    for stage in ["plan", "encode", "select"] {
        dir.call(&format!("run r.yaml --overwrite --stage {stage}")).ok();
    }
    assert!(dir.call("run r.yaml --overwrite --stage write --worker 0/2 --json").json()["tasks"].as_u64() > Some(2));
    let manifest = dir.call("run r.yaml --overwrite --json").json();
    let lengths: Vec<usize> = list(&manifest["splits"]["train"]["shards"])
        .iter()
        .map(|shard| dir.lines(&format!("out/{}", text(shard))).len())
        .collect();
    assert_eq!(lengths, [vec![90; 11], vec![10]].concat());
    assert!(dir.split(&manifest, "train") == expected);
}

#[test]
fn a_task_is_done_again_only_if_its_own_bytes_have_changed() {
    let mut documents = vec![json!({"text": "tide ".repeat(2_000)}); 300];
    let dir = Dir::with(documents.clone());
    dir.recipe("processor: pt\ndedup: exact\nunit_size: 1MB");
    let tasks = dir.call("run r.yaml --stage encode --json").json()["tasks"].as_u64().unwrap();
    dir.call("run r.yaml --stage select").ok();
    documents[299] = json!({"text": "wave ".repeat(2_000)});
    dir.write("in.jsonl", jsonl(documents));
    let resumed = dir.call("run r.yaml --json").json();
    assert_eq!((resumed["tasks_skipped"].as_u64(), resumed["rows"].as_u64()), (Some(tasks - 1), Some(2)));
    dir.call("run r.yaml --output fresh").ok();
    assert!(dir.files("out") == dir.files("fresh"));
}

#[test]
fn compressed_files_are_spread_over_units() {
    let (dir, mut dice) = (Dir::new(), Dice(24));
    for file in 0..4 {
        let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::none());
        packer.write_all(jsonl(dice.documents(10, 60)).as_bytes()).unwrap();
        packer.write_all(&vec![b'\n'; 2 << 20]).unwrap();
        dir.write(&format!("d/{file}.jsonl.gz"), packer.finish().unwrap());
    }
    assert_eq!(dir.recipe("input: d\nprocessor: pt").call("run r.yaml --stage plan --json").json()["tasks"], 2);
}

#[cfg(unix)]
#[test]
fn sixty_four_threads_do_with_256_open_files() {
    let dir = untidy();
    dir.recipe("processor: pt\non_error: skip\ndedup: near\ndecontaminate: {against: eval.jsonl}\nshuffle: true\nunit_size: 2KB");
    let script = "ulimit -n 256 && exec \"$0\" run r.yaml --threads 64";
    Done::of(std::process::Command::new("sh").args(["-c", script, RECIPE]).current_dir(dir.path(""))).ok();
}

#[test]
fn an_evaluation_set_is_loaded_only_when_there_are_records_to_check() {
    let dir = untidy();
    dir.write("eval.jsonl", jsonl([json!({"text": "too short"})]));
    dir.recipe("processor: pt\ndecontaminate: {against: eval.jsonl}").call("run r.yaml --stage plan").ok();
    dir.call("run r.yaml").fails(2, &["no text that is long enough"]);
}
