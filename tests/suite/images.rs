//! Conversations with images. The sample model has a token for each square of 28 pixels.

use std::fs::{self, File};

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::support::{Dir, chat, jsonl, list, sample, text};

/// Black, but for the `shade` in the middle.
fn bitmap(width: u32, height: u32, shade: u8) -> Vec<u8> {
    let mut pixels = vec![0; ((3 * width).next_multiple_of(4) * height) as usize];
    let middle = pixels.len() / 2;
    pixels[middle] = shade;
    let header = [54 + pixels.len() as u32, 0, 54, 40, width, height, 24 << 16 | 1, 0, 0, 0, 0, 0, 0];
    [b"BM".to_vec(), header.into_iter().flat_map(u32::to_le_bytes).collect(), pixels].concat()
}

fn asking(images: Value, turns: &[&str]) -> Value {
    json!({"images": images, "messages": chat(turns)["messages"]})
}

fn about(image: &str) -> Value {
    asking(json!([image]), &["user: <image>What?", "assistant: That."])
}

fn with_model(keys: &str) -> String {
    let output = if keys.contains("output:") { "" } else { "output: out" };
    format!("tokenizer: {}\n{keys}\n{output}", json!(sample("images/model")))
}

fn sft(keys: &str) -> String {
    with_model(&format!("processor: sft\n{keys}"))
}

#[derive(Debug, PartialEq)]
struct Row {
    image_tokens: usize,
    trained_image_tokens: usize,
    files: Vec<String>,
}

fn row(image_tokens: usize, files: &[&str]) -> Row {
    Row { image_tokens, trained_image_tokens: 0, files: files.iter().map(|name| name.to_string()).collect() }
}

fn rows(dir: &Dir, keys: &str) -> Vec<Row> {
    let (manifest, mut rows) = (dir.run(&sft(keys)), Vec::new());
    let image_id = manifest["images"]["image_token_id"].as_i64().unwrap() as i32;
    let file = File::open(dir.path("out").join(text(&manifest["splits"]["train"]["shards"][0]))).unwrap();
    for batch in ParquetRecordBatchReaderBuilder::try_new(file).unwrap().build().unwrap().map(Result::unwrap) {
        for index in 0..batch.num_rows() {
            let cell = |name: &str| batch[name].as_list::<i32>().value(index);
            let count = |name| cell(name).as_primitive::<Int32Type>().iter().filter(|id| *id == Some(image_id)).count();
            let images = cell("images");
            let paths = images.as_struct()["path"].as_string::<i32>().iter().flatten();
            let files = paths.map(|path| path.rsplit('/').next().unwrap().to_owned()).collect();
            rows.push(Row { image_tokens: count("input_ids"), trained_image_tokens: count("labels"), files });
        }
    }
    rows
}

fn two_rounds() -> Dir {
    let dir = Dir::with([asking(
        json!(["a.bmp", "b.bmp"]),
        &["user: <image>", "assistant: A", "user: <image>", "assistant: B"],
    )]);
    dir.write("a.bmp", bitmap(84, 56, 0));
    dir.write("b.bmp", bitmap(280, 280, 0));
    dir
}

#[test]
fn each_row_has_the_images_that_its_tokens_show() {
    let dir = two_rounds();
    assert_eq!(rows(&dir, ""), [row(106, &["a.bmp", "b.bmp"])]);
    assert_eq!(rows(&dir, "max_length: 80\noverflow: truncate"), [row(6, &["a.bmp"])]);
    assert_eq!(rows(&dir, "max_length: 80\noverflow: turns"), [row(6, &["a.bmp"])]);
    assert_eq!(rows(&dir, "max_length: 125\noverflow: turns\nturns: {keep: last}"), [row(100, &["b.bmp"])]);
    let in_pairs = "input: {path: in.jsonl, processor: {sft: {turns: pairs, train_on: all}}}";
    assert_eq!(rows(&dir, in_pairs), [row(6, &["a.bmp"]), row(100, &["b.bmp"])]);
    assert_eq!(rows(&dir, &format!("{in_pairs}\nmax_length: 200\npack: best_fit")), [row(106, &["a.bmp", "b.bmp"])]);
    assert!(dir.call("preview r.yaml").ok().contains("[image 280×280, 102 tokens]"));
}

#[test]
fn a_record_whose_images_cannot_be_trained_is_rejected_with_its_line() {
    let cases = [
        (about("absent.png"), "image_missing"),
        (about("in.jsonl"), "image_unreadable"),
        (about("."), "image_unreadable"),
        (about("cut.jpg"), "image_unreadable"),
        (about("cut.png"), "image_unreadable"),
        (about("cut.bmp"), "image_unreadable"),
        (about("data:image/png;base64,*"), "image_unreadable"),
        (about("thin.bmp"), "image_shape"),
        (asking(json!(vec!["a.bmp"; 1_001]), &["user: Which?", "assistant: A"]), "too_large"),
        (about("https://example.invalid/a.png"), "image_is_remote"),
        (asking(json!(["a.bmp", "a.bmp"]), &["user: <image>", "assistant: A"]), "image_count"),
        (asking(json!(null), &["user: See <image> here", "assistant: A"]), "image_count"),
        (chat(&["user: <image>\nWhat?", "assistant: A"]), "image_count"),
        (json!({"images": ["a.bmp"], "image": "thin.bmp", "prompt": "Q", "response": "A"}), "unread_field"),
        (json!({"image": "a.bmp", "objects": {"bbox": [1]}, "prompt": "Q", "response": "<bbox>"}), "unread_field"),
        (json!({"image": "a.bmp", "video": "a.mp4", "prompt": "<image>", "response": "A"}), "not_text"),
    ];
    let sound = [about("trailed.jpg"), chat(&["user: Is <image> in SVG, or <|image_pad|>?", "assistant: The first."])];
    let dir = Dir::with(cases.iter().map(|(record, _)| record.clone()).chain(sound));
    let (jpeg, png) = (fs::read(sample("images/bars.jpg")).unwrap(), fs::read(sample("images/circle.png")).unwrap());
    dir.write("cut.jpg", &jpeg[..jpeg.len() - 40]);
    dir.write("cut.png", &png[..png.len() - 40]);
    dir.write("cut.bmp", &bitmap(56, 56, 0)[..500]);
    dir.write("trailed.jpg", [&jpeg[..], &[7; 500]].concat());
    dir.write("thin.bmp", bitmap(402, 2, 0));
    dir.write("a.bmp", bitmap(56, 56, 0));
    dir.attempt(&sft("")).fails(1, &["in.jsonl:1", "absent.png", "image_root"]);
    assert_eq!(rows(&dir, "on_error: skip"), [row(24, &["trailed.jpg"]), row(0, &[])]);
    let reasons: Vec<Value> = dir.lines("out/rejects.jsonl").iter().map(|line| line["reason"].clone()).collect();
    assert_eq!(reasons, cases.map(|(_, reason)| json!(reason)));
}

#[test]
fn no_image_is_moved_or_parted_from_its_question() {
    let (dir, reply) = (two_rounds(), json!({"role": "assistant", "content": "A"}));
    dir.attempt(&sft("steps: [replace: [{regex: '<[^>]+>', to: ''}]]")).fails(1, &["no step may change"]);

    let parts = [1, 0].map(|index| json!({"type": "image", "index": index, "text": null}));
    let records = [
        json!({"images": ["a.bmp", "b.bmp"], "messages": [{"role": "user", "content": parts}, reply]}),
        json!({"messages": [{"role": "user", "content": "Which?", "images": ["b.bmp", "a.bmp"]}, reply]}),
        json!({"images": "['b.bmp', 'a.bmp']", "prompt": "Which?", "response": "A"}),
    ];
    dir.write("in.jsonl", jsonl(records));
    assert_eq!(rows(&dir, ""), [(); 3].map(|()| row(106, &["b.bmp", "a.bmp"])));

    let turns =
        ["user: Hi", "assistant: Hello", "user: <image>", "assistant: A", "user: Its colour?", "assistant: Black"];
    dir.write("in.jsonl", jsonl([asking(json!(["a.bmp"]), &turns)]));
    let in_pairs = "input: {path: in.jsonl, processor: {sft: {turns: pairs}}}";
    assert_eq!(rows(&dir, in_pairs), [row(0, &[]), row(6, &["a.bmp"])]);

    dir.write("in.jsonl", jsonl([json!({"file_name": "a.bmp", "prompt": "<image>\nWhat?", "response": "A"})]));
    dir.attempt(&sft("")).fails(1, &["in.jsonl:1", "fields: {images: NAME}"]);
    assert_eq!(rows(&dir, "input: {path: in.jsonl, fields: {images: file_name}}"), [row(6, &["a.bmp"])]);
}

#[test]
fn pairs_and_prompts_are_written_as_messages() {
    let dir = two_rounds();
    assert_eq!(dir.run(&with_model("processor: ppo"))["columns"], json!(["prompt", "answer", "images"]));
    dir.write("in.jsonl", jsonl([json!({"image": "b.bmp", "prompt": "Which?", "chosen": "This", "rejected": "That"})]));
    assert_eq!(dir.run(&with_model("processor: dpo"))["columns"], json!(["prompt", "chosen", "rejected", "images"]));
    dir.attempt(&with_model("processor: dpo\nmax_length: 100")).fails(1, &["1 too_long"]);
}

#[test]
fn verify_finds_damage_in_the_middle() {
    let (dir, mut png) = (Dir::with([about("a.png")]), fs::read(sample("images/circle.png")).unwrap());
    let place = png.len() - 100;
    png[place..place + 20].fill(0xFF);
    dir.write("photos/a.png", png);
    assert_eq!(rows(&dir, "input: {path: in.jsonl, image_root: photos}"), [row(48, &["a.png"])]);
    dir.attempt(&sft("input: {path: in.jsonl, image_root: photos, images: {verify: true}}"))
        .fails(1, &["in.jsonl:1", "cannot be decoded"]);
}

#[test]
fn images_count_in_dedup_in_splits_and_in_the_fingerprint() {
    let dir = Dir::with(["a.bmp", "copy.bmp", "other.bmp"].map(about));
    for (name, shade) in [("a.bmp", 0), ("copy.bmp", 0), ("other.bmp", 1)] {
        dir.write(name, bitmap(560, 560, shade));
    }
    for method in ["exact", "near", "{exact: {on: prompt}}"] {
        assert_eq!(rows(&dir, &format!("dedup: {method}")), [row(400, &["a.bmp"]), row(400, &["other.bmp"])]);
    }
    rows(&dir, "");
    assert!(dir.call("run r.yaml").ok().contains("is up to date"));
    dir.write("other.bmp", bitmap(56, 56, 0));
    dir.call("run r.yaml").fails(1, &["the images changed"]);

    let names: Vec<String> = (0..40).map(|shade| format!("{shade}.bmp")).collect();
    names.iter().zip(0..).for_each(|(name, shade)| dir.write(name, bitmap(56, 56, shade)));
    dir.write("in.jsonl", jsonl(names.iter().map(|name| about(name))));
    assert_eq!(dir.run(&sft("split: {test: 10}"))["splits"]["test"]["rows"], 10);
}

#[test]
fn a_resumed_run_sees_that_an_image_has_changed() {
    let dir = two_rounds();
    dir.recipe(&sft("")).call("run r.yaml --stage encode").ok();
    dir.write("b.bmp", bitmap(56, 56, 0));
    let resumed = dir.call("run r.yaml --json").json();
    assert_eq!(resumed["tokens"], dir.run(&sft("seed: 1"))["tokens"]);
}

#[test]
fn steps_see_sizes_and_leave_paths_alone() {
    let dir = Dir::with(["貓13912345678.bmp", "small.bmp"].map(about));
    dir.write("貓13912345678.bmp", bitmap(84, 56, 0));
    dir.write("small.bmp", bitmap(8, 8, 0));
    let steps = "steps: [chinese: simplified, redact, filter: {when: 'image_info[0].width > 50'}]";
    assert_eq!(rows(&dir, steps), [row(6, &["貓13912345678.bmp"])]);
}

#[test]
fn text_alone_gets_no_column_and_what_cannot_hold_images_is_refused() {
    let plain = Dir::with([chat(&["user: Hi", "assistant: Hello"])]);
    assert!(!list(&plain.run(&sft(""))["columns"]).contains(&json!("images")));
    let dir = two_rounds();
    dir.attempt(&sft("output: {path: out, format: jsonl}")).fails(2, &["parquet or arrow"]);
    dir.attempt(&sft("output: {path: out, columns: [input_ids, labels]}")).fails(2, &["`images`"]);
    assert_eq!(dir.run(&with_model("processor: text"))["records"]["kept"], 1);
    assert!(dir.call(&format!("new in.jsonl --tokenizer {}", sample("images/model").display())).ok().contains("sft"));
    dir.attempt("processor: sft").fails(1, &["in.jsonl:1", "model's processor"]);
    dir.write("model/tokenizer.json", fs::read(sample("tokenizer/tokenizer.json")).unwrap());
    dir.write("model/preprocessor_config.json", r#"{"processor_class": "FuyuProcessor"}"#);
    dir.attempt("processor: sft\ntokenizer: model").fails(2, &["no rule", "FuyuProcessor"]);
}
