//! Files as people save them. Those that only other software can write are in `tests/conformance/test_files.py`.

use crate::support::*;

fn read(name: &str, content: impl AsRef<[u8]>, keys: &str) -> Vec<Value> {
    let dir = Dir::new();
    dir.write(name, content);
    dir.rows(&format!("input: {{path: {name}, {keys}}}\nprocessor: text"))
}

#[test]
fn tables_need_no_quoting_and_may_name_their_separator() {
    let spoken =
        [json!({"prompt": "\"Stop,\" she said.", "response": "Halt."}), json!({"prompt": "b", "response": "c"})];
    assert_eq!(read("a.tsv", "prompt\tresponse\n\"Stop,\" she said.\tHalt.\nb\tc\n", ""), spoken);
    assert_eq!(read("a.tsv", "text\tn\n\"Stop\"\t1\n", "quoting: false")[0]["text"], "\"Stop\"");
    assert_eq!(read("a.csv", "sep=;\r\nprompt;response\r\nb,d;c\r\n", ""), [json!({"prompt": "b,d", "response": "c"})]);
}

#[test]
fn a_python_list_in_a_cell_is_read_or_refused_and_never_trained_as_text() {
    let dir = Dir::new();
    let whole = r#"[{'role': 'user', 'content': ""It's?""}, {'role': 'assistant', 'content': 'A\nB', 'name': None}]"#;
    dir.write("a.csv", format!("prompt\n\"{whole}\"\n\"[{{'role': 'user', 'content': 'cut short\"\n"));
    let turns = dir.turns("input: a.csv\nprocessor: sft");
    assert!(turns[0] == "user: It's? | assistant: ⟦A\nB⟧" && turns[1].starts_with("rejected"), "{turns:?}");
    dir.write("a.csv", "context,question,answer\n\"['p', 'q']\",Why?,So.\np,Why?,\"['a', 'b']\"\n");
    let turns = dir.turns("input: a.csv\nprocessor: sft");
    assert!(turns[0] == "user: p\nq\nWhy? | assistant: ⟦So.⟧" && turns[1].starts_with("rejected"), "{turns:?}");
}

#[test]
fn records_are_read_from_inside_one_object() {
    let file = "{\n \"version\": \"[2\",\n \"set\": {\"data\": [\n  {\"text\": \"a\"},\n  {\"text\": \"b\"}\n ]},\n \"more\": [1]\n}";
    assert_eq!(read("a.json", file, "records: set.data"), [json!({"text": "a"}), json!({"text": "b"})]);
    let dir = Dir::new();
    dir.write("a.json", file);
    dir.attempt("input: {path: a.json, records: rows}\nprocessor: text").fails(1, &["`rows`", "version"]);
}

#[test]
fn zstd_with_a_long_window_is_read() {
    // A frame with a window of 2 GiB and one stored block, as RFC 8878 lays it out.
    let line = b"{\"text\":\"a\"}\n";
    let frame = [&[0x28, 0xB5, 0x2F, 0xFD, 0, 21 << 3, (line.len() as u8) << 3 | 1, 0, 0][..], line].concat();
    assert_eq!(read("a.jsonl.zst", frame, ""), [json!({"text": "a"})]);
}

#[test]
fn files_that_hold_no_records_are_named_as_such() {
    let dir = Dir::new();
    dir.write("d/chats.jsonl", jsonl([json!({"prompt": "a", "response": "b"})]));
    dir.write("d/filter_report.json", "{\"kept\": 1, \"seen\": 2}");
    dir.attempt("input: d\nprocessor: sft").fails(1, &["filter_report.json", "no record of this file", "glob"]);
    dir.write("pages.warc.wet", "WARC/1.0\r\nWARC-Type: conversion\r\n\r\nA page.\r\n");
    dir.attempt("input: pages.warc.wet\nprocessor: pt").fails(1, &["pages.warc.wet:1", "no Content-Length"]);
    dir.attempt("input: {path: pages.warc.wet, format: lines}\nprocessor: pt").fails(1, &["format: warc"]);
}

#[test]
fn files_outside_the_chosen_split_are_named() {
    let dir = Dir::new();
    for name in ["train", "test", "gardens"] {
        dir.write(&format!("d/{name}.txt"), name);
    }
    assert!(dir.run("input: {path: d, split: train}\nprocessor: pt")["notices"].to_string().contains("gardens.txt"));
}

#[cfg(target_os = "linux")]
#[test]
fn file_names_need_not_be_utf8() {
    use std::os::unix::ffi::OsStrExt;

    let dir = Dir::new();
    dir.write("d/a\\b.jsonl", "{\"text\": \"a\"}");
    for name in [&b"\xcb\xb5.docx"[..], b"\xcb\xb5.jsonl", b"\xcb\xb6.jsonl"] {
        std::fs::write(dir.path("d").join(std::ffi::OsStr::from_bytes(name)), "{\"text\": \"b\"}").unwrap();
    }
    for input in ["d", "d/*.jsonl"] {
        assert_eq!(dir.run(&format!("input: {input}\nprocessor: pt"))["rows"], 3);
    }
}

#[cfg(unix)]
#[test]
fn no_file_is_read_twice_and_no_output_unless_it_is_named() {
    let dir = Dir::new();
    dir.write("d/v1/a.jsonl", "{\"text\": \"a\"}");
    std::os::unix::fs::symlink("v1", dir.path("d/latest")).unwrap();
    for (input, output) in [("d", "d/clean"), ("d", "d/again"), ("d/**/*.jsonl", "out"), ("d/clean", "out")] {
        assert_eq!(
            dir.run(&format!("input: {input}\nprocessor: text\noutput: {output}"))["records"]["read"],
            1,
            "{input}"
        );
    }
}
