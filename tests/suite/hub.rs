//! Against a loopback server that follows the hub's documented API.

use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::mock_hub::*;
use crate::reading::parquet;
use crate::support::*;

#[test]
fn subsets_splits_globs_retries_and_the_cache() {
    let card = "---\nconfigs:\n- config_name: zh\n  default: true\n  data_files:\n  - {split: train, path: zh/train-*}\n  - {split: test, path: [zh/test.jsonl]}\n- config_name: en\n  data_files: en/*\n---\nText";
    let files = [
        ("README.md", card.into()),
        ("zh/train-0.jsonl", says("a")),
        ("zh/train-1.jsonl", says("b")),
        ("zh/test.jsonl", says("c")),
        ("en/x.jsonl", says("d")),
    ];
    let plain = [("data/train-00000-of-00001.jsonl", says("e")), ("data/test-00000-of-00001.jsonl", says("f"))];
    let (endpoint, hub) =
        Hub::default().with("o/carded", files).with("o/plain", plain).with("o/model", bundled_model()).serve();
    let dir = Dir::new();
    let texts = |input: &str| {
        let manifest = Done::of(&mut online(
            dir.recipe(&format!("processor: text\ntokenizer: o/model\ninput: {input}")),
            &endpoint,
            "run r.yaml --json --overwrite",
        ))
        .json();
        assert_eq!(manifest["fingerprints"]["inputs"][0]["commit"], COMMIT);
        dir.split(&manifest, "train").iter().map(|row| text(&row["text"])).collect::<String>()
    };
    let asked = AtomicUsize::new(0);
    hub.hook(move |_| (asked.fetch_add(1, Ordering::Relaxed) < 2).then(|| Answer::status(503)));
    assert_eq!(texts("hf://datasets/o/carded"), "ab");
    assert_eq!(texts("{path: hf://datasets/o/carded@v1, split: test}"), "c");
    assert_eq!(texts("{path: hf://datasets/o/carded, subset: en}"), "d");
    assert_eq!(texts("hf://datasets/o/carded/zh/*-1.jsonl"), "b");
    assert_eq!(texts("hf://datasets/o/plain"), "e");
    assert!(
        dir.path(&format!("hf/hub/datasets--o--plain/snapshots/{COMMIT}/data/train-00000-of-00001.jsonl")).exists()
    );
    assert!(dir.call("run r.yaml").ok().contains("up to date"));
    dir.call("run r.yaml --set input.split=test").fails(1, &["not in the cache"]);
}

#[test]
fn gated_missing_and_unreachable_sets() {
    let (endpoint, _hub) = Hub::default().with("o/gated", [("train.jsonl", says("a"))]).serve();
    let dir = Dir::new();
    let command = |input: &str, endpoint: &str| {
        online(dir.recipe(&format!("processor: text\ninput: {input}")), endpoint, "run r.yaml")
    };
    Done::of(&mut command("hf://datasets/o/gated", &endpoint)).fails(1, &["gated", "HF_TOKEN"]);
    Done::of(&mut command("hf://datasets/o/none", &endpoint)).fails(1, &["o/none was not found"]);
    Done::of(&mut command("hf://datasets/o/gated@v9", &endpoint)).fails(1, &["v9"]);
    Done::of(&mut command("{path: hf://datasets/o/gated, split: tset}", &endpoint)).fails(1, &["no split `tset`"]);
    dir.attempt("processor: text\ninput: hf://datasets/o/other").fails(1, &["HF_HUB_OFFLINE"]);
    let closed = format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    Done::of(&mut command("hf://datasets/o/other", &closed)).fails(1, &["cannot reach the hub", "HF_ENDPOINT"]);
    Done::of(command("hf://datasets/o/gated", &endpoint).env("HF_TOKEN", "secret")).ok();
    assert!(dir.files("out").values().all(|bytes| !String::from_utf8_lossy(bytes).contains("secret")));
}

#[test]
fn the_hub_recipes_run_on_stand_ins_of_the_same_shape() {
    let (document, turns) = (
        json!({"text": "一段文字", "url": "u"}),
        json!([{"from": "human", "value": "问"}, {"from": "gpt", "value": "答"}]),
    );
    let messages = chat(&["user: 问", "assistant: 答"])["messages"].clone();
    let (table, lines) = (|record: Value| parquet(&[record]), |record: Value| Vec::from(jsonl([record])));
    let card = |configs: &str| ("README.md", Vec::from(format!("---\nconfigs: {configs}\n---\n")));
    let exchange =
        || Vec::from(jsonl([json!({"prompt": "问", "response": "答"}), json!({"prompt": "问", "response": null})]));
    let hub = Hub::default()
        .with("Qwen/Qwen2.5-7B-Instruct", bundled_model().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap().replace("<eos>", "<|endoftext|>").into())))
        .with("shjwudp/chinese-c4", [("data/chinese-c4-0000-of-0096.jsonl.zst", zstd::encode_all(&lines(document.clone())[..], 1).unwrap())])
        .with("opencsg/chinese-cosmopedia", [("data/00000.parquet", table(document.clone()))])
        .with("HuggingFaceFW/fineweb", [card("[{config_name: default, data_files: data/*/*}, {config_name: sample-10BT, data_files: [{split: train, path: sample/10BT/*}]}]"), ("sample/10BT/000_00000.parquet", table(document.clone()))])
        .with("Blaze7451/enwiki_structured_content", [("data/train-00000-of-00001.parquet", table(document))])
        .with("BelleGroup/train_3.5M_CN", [("train_3.5M_CN.json", lines(json!({"conversations": turns, "id": "1"})))])
        .with("HuggingFaceTB/Magpie-Pro-300K-Filtered-H4", [("data/train_sft-00000-of-00001.parquet", table(json!({"uuid": "1", "conversations": turns, "messages": messages}))), ("data/test_sft-00000-of-00001.parquet", Vec::new())])
        .with("Mxode/Chinese-Instruct", [card("[{config_name: a, data_files: a/*}, {config_name: b, data_files: b/*}]"), ("a/train.jsonl", exchange()), ("b/train.jsonl", exchange())])
        .with("inclusionAI/Ling-Coder-SFT", [("data/train-00000-of-00001.parquet", table(json!({"mid": "1", "messages": [{"role": "HUMAN", "content": "问"}, {"role": "ASSISTANT", "content": "答"}]})))])
        .with("Mxode/Firefly-1.1M-Rephrased", [("firefly.jsonl", lines(json!({"instruction": "问", "output": "答"})))])
        .with("wenbopan/Chinese-dpo-pairs", [("train.jsonl", lines(json!({"prompt": "问", "system": "", "chosen": "好", "rejected": "差", "source": "s"})))]);
    let ((endpoint, _hub), dir) = (hub.serve(), Dir::new());
    let recipes = Dir::new();
    for entry in root().join("recipes/hub").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(entry.path(), recipes.path(entry.file_name().to_str().unwrap())).unwrap();
    }
    let results = Done::of(online(&dir, &endpoint, "run --json").arg(recipes.path(""))).ok();
    let kept: Vec<Value> =
        results.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["records"]["kept"].clone()).collect();
    assert_eq!(kept, [1, 1, 1, 1, 1, 1, 2, 1, 1, 1]);
}
