//! An output is never destroyed before its successor is whole, and never called current when it is not.

use std::fs;

use crate::support::*;

fn with_output() -> Dir {
    let dir = Dir::with(Dice(1).documents(30, 9));
    dir.recipe("processor: pt\nsplit: 0.3\noutput: {path: out, shard_rows: 12}").call("run r.yaml").ok();
    dir
}

#[cfg(target_os = "linux")]
mod with_failing_calls {
    use std::collections::BTreeMap;

    use super::*;

    /// A library under which the Nth change to the disk fails or kills the program, and `flock` fails on request.
    fn library(dir: &Dir) -> std::path::PathBuf {
        crate::plugins::compile_against(&root(), dir, "failing", include_str!("failing.c"));
        dir.path("libfailing.so")
    }

    fn visible(dir: &Dir, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let mut files = dir.files(folder);
        files.retain(|name, _| !name.starts_with('.') && !name.contains("/."));
        files
    }

    #[test]
    fn a_failure_or_a_kill_at_every_file_operation_leaves_the_old_output_or_the_new() {
        let dir = with_output();
        let (library, replace) =
            (library(&dir), "run r.yaml --overwrite --threads 1 --set output.shard_rows=20 --set split=null");
        dir.call(&format!("{replace} --output new")).ok();
        let (old, new) = (dir.files("out"), dir.files("new"));
        for (how, other_disk) in [("FAIL_AT", false), ("FAIL_AT", true), ("KILL_AT", false), ("KILL_AT", true)] {
            let mut outcomes = Vec::new();
            for call in 1.. {
                let mut command = dir.command(replace);
                command
                    .env("LD_PRELOAD", &library)
                    .env(how, call.to_string())
                    .envs(other_disk.then_some(("OTHER_DISK", "/data/")));
                if !Done::of(&mut command).err.contains("injected") {
                    break;
                }
                if how == "KILL_AT" {
                    // Any run settles what a kill has left, even one that is then refused.
                    dir.call("run r.yaml --set seed=9").fails(1, &["--overwrite"]);
                }
                let left = visible(&dir, "out");
                assert!(left == old || left == new, "{how}={call}: {:?}", left.keys());
                outcomes.push(left == new);
                dir.call(replace).ok();
                assert!(dir.files("out") == new, "{how}={call}: {:?}", dir.files("out").keys());
                dir.call("run r.yaml --overwrite").ok();
            }
            assert!(outcomes.len() > 30 && outcomes.contains(&true) && outcomes.contains(&false));
            dir.call("run r.yaml --overwrite").ok();
        }
    }

    #[test]
    fn a_first_run_that_is_killed_at_any_file_operation_is_resumed() {
        let dir = with_output();
        let library = library(&dir);
        let is_killed = |call: &usize| {
            let mut command = dir.command(&format!("run r.yaml --threads 1 --output out{call}"));
            Done::of(command.env("LD_PRELOAD", &library).env("KILL_AT", call.to_string())).code.is_none()
        };
        let killed: Vec<usize> = (1..).take_while(is_killed).collect();
        assert!(killed.len() > 30);
        for call in killed {
            dir.call(&format!("run r.yaml --output out{call}")).ok();
            assert!(dir.files(&format!("out{call}")) == dir.files("out"), "{call}");
        }
    }

    #[test]
    fn one_machine_needs_no_flock() {
        let dir = with_output();
        let without =
            |arguments| Done::of(dir.command(arguments).env("LD_PRELOAD", library(&dir)).env("NO_FLOCK", "1"));
        without("run r.yaml --output again").ok();
        assert!(dir.files("again") == dir.files("out"));
        without("run r.yaml --output shared --worker 0/2").fails(1, &["workers need `flock`"]);
    }
}

#[test]
fn a_damaged_manifest_does_not_block_overwriting_but_a_strangers_does() {
    let dir = with_output();
    dir.write("out/notes.txt", "mine");
    dir.call("run r.yaml --set output.shard_rows=99 --output expected").ok();
    dir.write("expected/notes.txt", "mine");
    dir.write("out/manifest.json", "{\"format_ver");
    dir.call("run r.yaml").fails(1, &["damaged", "--overwrite"]);
    dir.call("run r.yaml --set output.shard_rows=99 --overwrite").ok();
    assert!(dir.files("out") == dir.files("expected"));
    let manifest = fs::read_to_string(dir.path("out/manifest.json")).unwrap();
    dir.write("out/manifest.json", manifest.replace("train-00000", "train-00090"));
    dir.call("run r.yaml --overwrite").ok();
    assert!(!dir.path("out/data/train-00000-of-00001.parquet").exists());
    dir.write("app/manifest.json", "{\"name\": \"an app\"}");
    dir.call("run r.yaml --output app --overwrite").fails(1, &["not a manifest of ours"]);
}

#[test]
fn work_of_another_results_version_verifies_but_is_neither_current_nor_resumed() {
    let dir = with_output();
    let age = |file: &str, pointer: &str| {
        let mut json: Value = serde_json::from_slice(&fs::read(dir.path(file)).unwrap()).unwrap();
        json.pointer_mut(pointer).unwrap().as_object_mut().unwrap().remove("results_version").unwrap();
        dir.write(file, json.to_string());
    };
    age("out/manifest.json", "");
    dir.call("inspect out --verify").ok();
    dir.call("run r.yaml").fails(1, &["results version 1"]);
    dir.call("run r.yaml --output half --stage encode").ok();
    age("half/.work/claim.json", "/identity");
    dir.call("run r.yaml --output half").fails(1, &["unfinished work", "results version 1"]);
    assert_eq!(dir.call("run r.yaml --output half --overwrite --json").json()["tasks_skipped"], 0);
}

#[test]
fn a_change_to_any_key_makes_an_output_stale() {
    let dir = Dir::with((0..9).map(|number| json!({"prompt": number, "response": "Yes.", "text": "One."})));
    dir.write("eval.jsonl", "{\"text\": \"six five four three two one\"}");
    let inputs = "input: [{path: in.jsonl, weight: 1}, {path: in.jsonl, processor: pt, weight: 1}]";
    dir.recipe(&format!("{inputs}\nprocessor: sft\nmax_length: 64")).call("run r.yaml").ok();
    let changes = [
        "processor.sft.train_on=last",
        "steps=[normalize]",
        "control_tokens=parse",
        "max_length=65",
        "overflow=drop",
        "pack=best_fit",
        "pad=max_length",
        "dedup=exact",
        "decontaminate=eval.jsonl",
        "split=0.1",
        "shuffle=true",
        "seed=1",
        "mix=99",
        "on_error=skip",
        "unit_size=1MB",
        "input.1.format=json",
        "input.1.encoding=gbk",
        "input.1.fields.a=null",
        "input.1.roles.a=user",
        "input.1.limit=8",
        "input.1.name=a",
        "input.1.weight=2",
        "input.1.processor=sft",
        "input.1.path=./in.jsonl",
        "tokenizer.chat_template=chatml",
        "tokenizer.template_args.a=1",
        "tokenizer.date=2026-01-01",
        "tokenizer.bos_token=<eos>",
        "tokenizer.eos_token=<pad>",
        "tokenizer.pad_token=<eos>",
        "tokenizer.mask_token=<eos>",
        "tokenizer.stop_token=<|im_end|>",
        "output.target=ids",
        "output.format=arrow",
        "output.columns=[input_ids]",
        "output.shard_size=1MB",
        "output.shard_rows=5",
    ];
    for change in changes {
        let name = change.split(['=', '.']).next().unwrap();
        dir.call(&format!("run r.yaml --set {change}")).fails(1, &["another output", name]);
    }
    // The other keys need other files to be valid, so here it is enough that the identity holds every key of the schema.
    let (schema, recipe) = (dir.call("schema").json(), dir.call("run r.yaml --json").json()["recipe"].clone());
    for (keys, held) in [
        ("", ""),
        ("/input/anyOf/1/items/anyOf/1", "/input/0"),
        ("/tokenizer/anyOf/1", "/tokenizer"),
        ("/output/anyOf/1", "/output"),
    ] {
        let keys = if keys.is_empty() { &schema } else { schema["properties"].pointer(keys).unwrap() };
        for key in
            keys["properties"].as_object().unwrap().keys().filter(|key| (held, key.as_str()) != ("/output", "path"))
        {
            assert!(recipe.pointer(held).unwrap().get(key).is_some(), "{held}/{key}");
        }
    }
}
