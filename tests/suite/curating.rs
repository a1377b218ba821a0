//! The steps for web text. `tests/conformance/test_curation.py` holds their numbers to datatrove's and fastText's.

use crate::manual::checkout;
use crate::mock_hub::{Hub, online};
use crate::support::*;

fn reasons(dir: &Dir, output: &str) -> Vec<String> {
    let lines = dir.lines(&format!("{output}/rejects.jsonl"));
    lines.iter().map(|line| format!("{} {}", line["line"], text(&line["reason"]))).collect()
}

#[test]
fn the_sample_pages_become_clean_documents() {
    let dir = checkout();
    let documents = |language: &str| {
        dir.call(&format!("run recipes/web_{language}.yaml")).ok();
        let shown = dir.call(&format!("inspect recipes/out/web_{language} --rows 9 --json")).json();
        list(&shown["splits"]["train"]["samples"]).iter().map(marked_row).collect::<Vec<_>>()
    };
    let (english, chinese) = (documents("en"), documents("zh"));
    assert!(english[0].starts_with("A salt marsh") && english[0].ends_with("[EMAIL] before the end of February.<eos>"));
    assert!(chinese[0].starts_with("绿茶和红茶") && chinese[0].ends_with("拨打[PHONE]预约。<eos>"), "{chinese:?}");
    assert!(chinese[2].starts_with("榫卯是不用钉子的木作接法"), "{chinese:?}");
    let dropped = |first: &str, second: &str| [first, second, "7 language.keep", "4 near_duplicate"].map(String::from);
    assert_eq!(
        reasons(&dir, "recipes/out/web_en"),
        dropped("5 blocklist.domains", "6 gopher_repetition.max_duplicate_paragraphs")
    );
    assert_eq!(
        reasons(&dir, "recipes/out/web_zh"),
        dropped("5 blocklist.words", "6 gopher_repetition.max_duplicate_lines")
    );
}

#[test]
fn each_reason_has_examples_however_late_it_comes() {
    let texts = (0..5_000)
        .map(|index| if index == 900 || index == 4_999 { "x{".repeat(index) } else { "a".repeat(index % 2 * 9) });
    let dir = Dir::with(texts.map(|text| json!({"text": text})));
    dir.run("processor: text\nsteps: [filter: {min_length: 1, max_length: 5000, not_matches: x}]");
    assert!(std::fs::read_to_string(dir.path("out/report.html")).unwrap().contains("in.jsonl:5000"));
    let shown = dir.call("preview r.yaml --dropped").ok();
    let parts = ["500 of the first 1,000 records", "filter_1.min_length: 499 dropped", "in.jsonl:901\n    x{x{"];
    assert!(parts.iter().all(|part| shown.contains(part)) && !shown.contains("in.jsonl:7"), "{shown}");
}

#[test]
fn a_preset_takes_other_thresholds_and_leaves_chats_whole() {
    let lines = "Menu\nThe tide came in over the flats [1] and the birds moved up with it.\nShare this";
    let dir = Dir::with([json!({"text": lines}), chat(&[&format!("user: {lines}"), "assistant: Yes."])]);
    dir.attempt("processor: text\nsteps: [quality: fineweb]").fails(1, &["no row was kept"]);
    let loose = "gopher_repetition: {max_top_3gram: null, max_top_4gram: 1}, gopher_quality: {min_words: 5, min_alphabetic_words: 0.7}";
    let rows =
        dir.rows(&format!("processor: text\nsteps: [quality: {{preset: fineweb, {loose}, c4: {{min_sentences: 1}}}}]"));
    assert_eq!(rows[0]["text"], "The tide came in over the flats  and the birds moved up with it.");
    assert_eq!(rows[1]["messages"][0]["content"], lines);
    dir.attempt("processor: text\nsteps: [fineweb: {max_short_lines: 67}]")
        .fails(2, &["between 0 and 1", "r.yaml:2:19"]);
}

#[test]
fn languages_are_kept_and_their_fields_are_seen() {
    let texts = [
        "潮水退去以后，滩涂上到处是觅食的水鸟。",
        "The tide went out, and the flats were full of wading birds.",
        "12:30",
    ];
    let dir = Dir::with(texts.map(|text| json!({"text": text})));
    let rows = dir.rows("processor: pt\nsteps: [language, filter: \"language != 'en'\"]\noutput: {path: out, format: jsonl, keep: language}");
    assert_eq!([&rows[0]["language"], &rows[1]["language"]], ["zh", "und"]);
    assert_eq!(dir.run("processor: pt\nsteps: [language: [en, zh]]")["records"]["kept"], 2);
    dir.attempt("processor: pt\nsteps: [language: [zh, sw]]").fails(2, &["unknown language `sw`", "`classify`"]);
}

#[test]
fn a_score_does_not_hide_a_near_copy() {
    let words = Dice(4).words(300, false).concat();
    let dir = Dir::with([format!("{words}潮"), format!("{words}潮水")].map(|text| json!({"text": text})));
    assert_eq!(dir.run("processor: text\nsteps: language\ndedup: near")["records"]["kept"], 1);
}

#[test]
fn lists_are_read_as_people_save_them() {
    let records = [
        ("a 赌博 b", "ok.example"),
        ("Free spins! FREE SPINS", "ok.example"),
        ("fine", "https://x.bad.example/a"),
        ("fine", "ok.example"),
    ];
    let dir = Dir::with(records.map(|(text, url)| json!({"text": text, "url": url})));
    let utf16: Vec<u8> =
        "\u{FEFF}# 词表\r\n赌博\r\n\r\n free spins \r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    dir.write("words.txt", utf16);
    dir.write("sites.txt", "127.0.0.1 BAD.example\n");
    let keys =
        |more: &str| format!("processor: pt\nsteps: [blocklist: {{words: words.txt, domains: sites.txt{more}}}]");
    dir.run(&keys(""));
    assert_eq!(reasons(&dir, "out"), ["1 blocklist.words", "2 blocklist.words", "3 blocklist.domains"]);
    dir.run(&keys(", max_hits: 1"));
    assert_eq!(reasons(&dir, "out"), ["2 blocklist.words", "3 blocklist.domains"]);
    dir.attempt(&keys(", field: link")).fails(1, &["in.jsonl:1", "field: link?"]);
    assert_eq!(dir.run(&keys(", field: 'link?'"))["notes"]["no_address_to_check"], 4);
    dir.write("sites.txt", "bad.example\nok.example/forum\n");
    dir.attempt(&keys("")).fails(2, &["sites.txt:2", "has a path"]);
    dir.write("words.txt", encoding_rs::GBK.encode("赌博").0);
    dir.attempt(&keys("")).fails(2, &["words.txt", "UTF-8"]);
}

#[test]
fn nothing_that_is_redacted_reaches_any_file() {
    let call =
        json!({"name": "send", "arguments": r#"{"to": "li\u0040example.com", "phone": 13912345678, "copies": 2}"#});
    let messages = json!([
        {"role": "user", "content": "Write to li@example.com"},
        {"role": "assistant", "tool_calls": [{"type": "function", "function": call}]},
        {"role": "tool", "content": "sent from 8.8.4.4"},
        {"role": "assistant", "content": [{"type": "text", "text": "To li@example.com:", "weight": 0}, {"type": "text", "text": " done"}]},
    ]);
    let dir = Dir::with([
        json!({"id": "13800138000", "talk": messages, "owner": {"card": "11010519491231002X"}}),
        json!({"talk": chat(&["user: drop li@example.com", "assistant: 13912345678"])["messages"]}),
        json!({"talk": [{"role": "li@example.com", "content": "x"}]}),
    ]);
    let input = "input: {path: in.jsonl, fields: {messages: talk}}\nsteps: [filter: {not_matches: drop}, redact]\nprocessor: sft";
    let manifest = dir.run(&format!(
        "{input}\non_error: skip\noutput: {{path: out, format: jsonl, keep: [id, owner, talk: string]}}"
    ));
    assert_eq!(dir.split(&manifest, "train")[0]["id"], "13800138000");
    for kind in ["phone", "ip", "id"] {
        assert_eq!(manifest["notes"][format!("redacted_{kind}")], 1);
    }
    for (name, bytes) in dir.files("out") {
        let content = String::from_utf8(bytes).unwrap();
        assert!(
            ["example.com", "1391234", "8.8.4.4", "19491231"].iter().all(|secret| !content.contains(secret)),
            "{name}"
        );
    }
    let shown = &dir.turns(input)[0];
    assert!(shown.contains(r#"{"to": "[EMAIL]", "phone": "[PHONE]", "copies": 2}"#), "{shown}");
    assert!(shown.ends_with("To [EMAIL]:⟦ done⟧"), "{shown}");
}

#[test]
fn pages_that_are_too_deep_too_large_or_empty_are_counted() {
    let pages = [
        "<div>".repeat(100_000),
        "<table><td><b>".repeat(100_000),
        format!("<table><tr>{}", "<div>".repeat(100_000)),
        format!("<template>{}", "<div>".repeat(100_000)),
        "<p>a".repeat(200_000),
        "<script>let a = 1</script>".into(),
        "<p>Tides &amp; currents</p>".into(),
    ];
    let dir = Dir::with(pages.map(|html| json!({"html": html})));
    assert_eq!(dir.rows("processor: text\nsteps: extract"), [json!({"text": "Tides & currents"})]);
    let dropped = json!({"extract.no_text": 1, "extract.too_deep": 4, "extract.too_large": 1});
    assert_eq!(dir.run("processor: text\nsteps: extract")["records"]["reasons"]["dropped"], dropped);
    dir.attempt("processor: pt").fails(1, &["steps: [extract]"]);
}

/// Softmax over `wet` and `dry`, with one number for each word: 2 for "rain", -2 for "dust" and 0 for the end.
fn model() -> Vec<u8> {
    let settings = [793_712_314, 12, 1, 5, 5, 1, 5, 1, 3, 3, 0, 0, 0, 100, 0, 0, 5, 3, 2];
    let mut bytes: Vec<u8> = settings.into_iter().flat_map(i32::to_le_bytes).collect();
    bytes.extend([9, -1].into_iter().flat_map(i64::to_le_bytes));
    for word in ["</s>", "rain", "dust", "__label__wet", "__label__dry"] {
        bytes.extend([word.as_bytes(), &[0], &1i64.to_le_bytes(), &[u8::from(word.starts_with('_'))]].concat());
    }
    for matrix in [&[0.0f32, 2.0, -2.0][..], &[1.0, 0.0]] {
        bytes.push(0);
        bytes.extend([matrix.len() as i64, 1].into_iter().flat_map(i64::to_le_bytes));
        bytes.extend(matrix.iter().flat_map(|number| number.to_le_bytes()));
    }
    bytes
}

#[test]
fn a_classifier_comes_from_disk_or_the_hub() {
    let dir = Dir::with(["rain", "dust"].map(|text| json!({"text": text})));
    dir.write("m.bin", model());
    let keys =
        |model: &str| format!("processor: text\nsteps: [classify: {{model: {model}, label: wet, min_score: 0.5}}]");
    // The mean is 1, and 1 / (1 + e^-1) is 0.731059. fastText adds 0.00001.
    let expected = [json!({"text": "rain", "class": "wet", "class_score": 0.731069})];
    assert_eq!(dir.rows(&keys("m.bin")), expected);
    dir.attempt(&keys("m.bin").replace("wet", "damp")).fails(2, &["no label `damp`", "wet, dry"]);
    dir.attempt(&keys("./n.bin")).fails(2, &["n.bin"]);

    let hub =
        Hub::default().with("o/one", [("model.bin", model())]).with("o/two", [("a.bin", model()), ("b.ftz", vec![1])]);
    let (endpoint, _hub) = hub.serve();
    let run = |model| Done::of(&mut online(dir.recipe(&keys(model)), &endpoint, "run r.yaml --json --overwrite"));
    for model in ["o/one", "o/two/a.bin"] {
        assert_eq!(dir.split(&run(model).json(), "train"), expected);
    }
    run("o/two").fails(2, &["a.bin, b.ftz", "o/two/a.bin"]);
}

#[test]
fn a_broken_model_is_refused_or_used_but_never_panics() {
    let (dir, whole) = (Dir::with([json!({"text": "rain dust fog"})]), model());
    dir.recipe("processor: text\ntokenizer: null\nsteps: [classify: m.bin]");
    for length in (0..whole.len()).step_by(5) {
        dir.write("m.bin", &whole[..length]);
        dir.call("check r.yaml").fails(2, &["cannot use m.bin", "fastText"]);
    }
    for (place, byte) in (0..whole.len()).flat_map(|place| [(place, 0x7F), (place, 0xFF)]) {
        dir.write("m.bin", [&whole[..place], &[byte], &whole[place + 1..]].concat());
        let done = dir.call("check r.yaml");
        assert!(done.code.is_some() && !done.err.contains("panicked"), "{place}: {}", done.err);
    }
}
