//! What has been released goes on working. `tests/released/README.md` says what is pinned.

use std::fs;

use crate::manual::checkout;
use crate::plugins::compile_against;
use crate::support::*;

fn released(name: &str) -> std::path::PathBuf {
    root().join("tests/released").join(name)
}

#[test]
fn outputs_of_format_version_1_verify_and_load() {
    let chats = [
        "<|im_start|>user\n潮水为什么会涨？<|im_end|>\n<|im_start|>assistant\n⟦月亮在拉它。<|im_end|>⟧\n",
        "<|im_start|>user\nName a tree.<|im_end|>\n<|im_start|>assistant\n⟦Oak.<|im_end|>⟧\n",
    ];
    let documents = ["河流从山里出发。<eos>", "A tide is the sea rising and falling.<eos>"];
    for format in ["parquet", "jsonl", "arrow", "hdf5", "megatron"] {
        let found = Done::of(Dir::new().command("inspect --verify --json").arg(released("v1").join(format))).json();
        let rows: Vec<String> = list(&found["splits"]["train"]["samples"]).iter().map(marked_row).collect();
        assert_eq!(rows, if format == "megatron" { documents } else { chats }, "{format}");
        assert_eq!(found["manifest"]["records"]["kept"], 2);
    }
}

#[test]
fn the_sample_recipes_give_the_released_bytes() {
    let pinned: Value = serde_json::from_slice(&fs::read(released("hashes.json")).unwrap()).unwrap();
    let results = checkout().call("run recipes --json").ok();
    let manifests: Vec<Value> = results.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    for (output, hashes) in pinned.as_object().unwrap() {
        let manifest = manifests.iter().find(|manifest| manifest["output"] == *output).unwrap();
        let mut found = serde_json::Map::new();
        for file in list(&manifest["files"]).iter().filter(|file| text(&file["path"]).starts_with("data/")) {
            found.insert(text(&file["path"]).into(), file["hash"].clone());
        }
        assert_eq!(json!(found), *hashes, "{output}");
    }
}

#[test]
fn a_plugin_built_against_the_released_header_loads() {
    let dir = Dir::with([json!({"text": "tide"})]);
    compile_against(&released(""), &dir, "reverse", &fs::read_to_string(released("reverse.c")).unwrap());
    let mut expected = numbers(&dir.rows("processor: pt")[0]["input_ids"]);
    let separator = expected.len() - 1;
    expected[..separator].reverse();
    assert_eq!(numbers(&dir.rows("plugins: [reverse]\nprocessor: reverse")[0]["input_ids"]), expected);
}

#[test]
fn the_results_version_goes_up_whenever_a_pinned_output_changes() {
    let dir = checkout();
    let mut results = dir.call("run recipes --json").ok();
    dir.write(
        "copies.jsonl",
        jsonl(crate::copies::drifting(&mut Dice(1), false).iter().map(|words| json!({"text": words.concat()}))),
    );
    dir.write("in.jsonl", jsonl(crate::planted::shapes().into_iter().map(|(_, record)| record)));
    for keys in [
        "processor: sft",
        "processor: dpo",
        "processor: ppo",
        "input: copies.jsonl\nprocessor: mlm\ndedup: near\nshuffle: true\nsplit: 0.2",
    ] {
        results += &dir.attempt(&format!("on_error: skip\n{keys}")).ok();
    }
    let (mut digest, mut version) = (0, Value::Null);
    for manifest in results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        for file in list(&manifest["files"]).iter().filter(|file| text(&file["path"]).contains("-of-")) {
            digest =
                recipe_core::processor::random(digest, u64::from_str_radix(&text(&file["hash"])[..16], 16).unwrap());
        }
        version = manifest["results_version"].clone();
    }
    let history = fs::read_to_string(released("results.txt")).unwrap();
    let help = "add a line to tests/released/results.txt, and raise RESULTS_VERSION to its number";
    assert_eq!(history.lines().last(), Some(&*format!("{} {digest:016x}", history.lines().count())), "{help}");
    assert_eq!(version, history.lines().count(), "{help}");
}
