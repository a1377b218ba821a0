use std::io::{Cursor, Write};
use std::sync::Arc;

use arrow_array::RecordBatch;

use crate::support::*;

fn read(name: &str, bytes: impl AsRef<[u8]>, keys: &str) -> Result<Vec<Value>, String> {
    let dir = Dir::new();
    dir.write(name, bytes);
    dir.write("r.yaml", format!("{{input: {{path: {name}, {keys}}}, processor: text, output: out}}"));
    let done = dir.call("run r.yaml --json");
    assert!(matches!(done.code, Some(0 | 1)) && !done.err.contains("this is a bug"), "{}", done.err);
    if done.code == Some(0) { Ok(dir.split(&done.json(), "train")) } else { Err(done.err) }
}

#[track_caller]
fn refused(name: &str, bytes: impl AsRef<[u8]>, words: &[&str]) {
    let error = read(name, bytes, "").unwrap_err();
    words.iter().for_each(|word| assert!(error.contains(word), "no {word:?} in {error}"));
}

fn batch(records: &[Value]) -> RecordBatch {
    let lines = || Cursor::new(jsonl(records.to_vec()));
    let schema = Arc::new(arrow_json::reader::infer_json_schema(lines(), None).unwrap().0);
    arrow_json::ReaderBuilder::new(schema)
        .with_batch_size(records.len())
        .build(lines())
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
}

pub fn parquet(records: &[Value]) -> Vec<u8> {
    let batch = batch(records);
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    for start in (0..records.len()).step_by(50) {
        writer.write(&batch.slice(start, 50.min(records.len() - start))).and_then(|()| writer.flush()).unwrap();
    }
    writer.into_inner().unwrap()
}

fn arrow(records: &[Value]) -> Vec<u8> {
    let batch = batch(records);
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

fn csv(records: &[Value], delimiter: &str, ending: &str) -> String {
    let cell = |cell: &str| {
        if cell.contains(['"', '\n', ',', ';', '\t']) {
            format!("\"{}\"", cell.replace('"', "\"\""))
        } else {
            cell.into()
        }
    };
    let rows =
        records.iter().map(|record| [cell(text(&record["prompt"])), cell(text(&record["response"]))].join(delimiter));
    [format!("prompt{delimiter}response")].into_iter().chain(rows).map(|row| row + ending).collect()
}

/// Enough for several batches, of the characters that end records and strings.
fn awkward(seed: u64) -> Vec<Value> {
    let (mut dice, parts) = (
        Dice(seed),
        [
            "\"",
            "\\",
            "\\\"",
            "}",
            "]",
            "{",
            "[",
            ",",
            ";",
            "\t",
            "\n",
            "中",
            "🍂",
            "\u{2028}",
            "a long enough stretch of text ",
        ],
    );
    (0..3_000)
        .map(|_| json!({"prompt": format!("q{}", dice.join(&parts, 30)), "response": dice.join(&parts, 30)}))
        .collect()
}

#[test]
fn every_format_gives_back_the_records_that_went_in() {
    for seed in 0..2 {
        let records = awkward(seed);
        let lines = jsonl(records.clone());
        let files: [(&str, Vec<u8>); 12] = [
            ("a.jsonl", lines.clone().into()),
            ("a.json", format!("\u{FEFF}\r\n{}", lines.replace('\n', " \r\n\r\n")).into()),
            ("a.jsonl", format!("\u{FEFF}{lines}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("a.jsonl", json!(records).to_string().into()),
            ("a.json", format!("{:#}\n", json!(records)).into()),
            ("a.JSON", records.iter().map(|record| format!("{record:#}\n")).collect::<String>().into()),
            ("a.csv", csv(&records, ",", "\n").into()),
            ("a.csv", format!("\u{FEFF}{}", csv(&records, ";", "\r\n;\r\n\r\n")).into()),
            ("a.tsv", csv(&records, "\t", "\n").into()),
            ("a.parquet", parquet(&records)),
            ("a.arrow", arrow(&records)),
            ("a.jsonl.gz", [gzip(&lines.as_bytes()[..999]), gzip(&lines.as_bytes()[999..])].concat()),
        ];
        for (index, (name, bytes)) in files.iter().enumerate() {
            assert!(read(name, bytes, "").unwrap() == records, "file {index}, {name}");
            if seed == 0 && !name.ends_with("gz") {
                assert!(
                    read(&format!("{name}.zst"), zstd::encode_all(&bytes[..], 1).unwrap(), "").unwrap() == records,
                    "file {index}, packed"
                );
            }
        }
    }
}

#[test]
fn a_file_that_is_cut_short_is_never_a_success() {
    let (records, mut dice) = (&awkward(4)[..200], Dice(4));
    let lines = jsonl(records.to_vec());
    let files = [
        ("a.jsonl.gz", gzip(lines.as_bytes())),
        ("a.jsonl.zst", zstd::encode_all(lines.as_bytes(), 1).unwrap()),
        ("a.json", format!("{:#}", json!(records)).into()),
        ("a.parquet", parquet(records)),
        ("a.arrow", arrow(records)),
    ];
    for (name, bytes) in files {
        for length in [1, bytes.len() - 1, bytes.len() - 2, bytes.len() - 8]
            .into_iter()
            .chain((0..6).map(|_| 1 + dice.below(bytes.len() - 1)))
        {
            assert!(read(name, &bytes[..length], "").is_err(), "{name} cut to {length} of {}", bytes.len());
        }
    }
    let mut corrupt = gzip(lines.as_bytes());
    let checksum = corrupt.len() - 6;
    corrupt[checksum] ^= 1;
    refused("a.jsonl.gz", corrupt, &["cut short or corrupt"]);
}

#[test]
fn encodings_are_named_not_guessed() {
    for (name, file) in
        [("a.jsonl", "{\"text\": \"天气不错\"}\n"), ("a.csv", "text\n天气不错\n"), ("a.txt", "天气不错\n")]
    {
        let gbk = encoding_rs::GBK.encode(file).0;
        assert_eq!(read(name, &gbk, "encoding: gbk").unwrap(), [json!({"text": "天气不错"})]);
        refused(name, &gbk, &["not valid UTF-8", "encoding: gbk"]);
        assert!(
            read(name, [&gbk[..], b"\xFF\xFF\n"].concat(), "encoding: gbk")
                .unwrap_err()
                .contains("not valid in the given")
        );
        refused(
            name,
            file.replace("天气不错", "fine").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>(),
            &["UTF-16"],
        );
    }
}

#[test]
fn tables_as_people_save_them() {
    assert_eq!(read("a.csv", ",id, Text \n0,007,NA\n", "").unwrap(), [json!({"id": "007", "Text": "NA"})]);
    assert_eq!(read("a.csv", "text\r\n\"a\r\nb\"\r\n", "").unwrap(), [json!({"text": "a\nb"})]);
    let listed = read("a.tsv", "messages\n[{\"role\": \"user\", \"content\": \"a\"}]\n", "").unwrap();
    assert_eq!(listed, [chat(&["user: a"])]);
    refused("a.csv", "My data\nprompt,response\na,b\n", &["a.csv:1", "title"]);
    refused("a.csv", "My data,\nprompt,response\na,b\n", &["a.csv:1", "title"]);
    refused("a.csv", "prompt,response\n\"a\nb\",c\nd,e,f\n", &["a.csv:4", "3 cells"]);
    refused("a.csv", "prompt,response\na,\"open\nc,d\n", &["a.csv:2", "quote is not closed"]);
    refused("a.csv", "prompt,response\n\"Hi\" she said,b\n", &["a.csv:2", "follows a closing quote"]);
    assert_eq!(read("a.csv", "x, y\na, b\n", "").unwrap(), [json!({"x": "a", "y": "b"})]);
    refused("a.csv", "x, y\na, \"b\"\n", &["a.csv:2", "space stands before"]);
    refused("a.csv", "text,Text\na,b\n", &["twice"]);
}

#[test]
fn plain_text_by_line_paragraph_or_file() {
    let texts = |format: &str| {
        read("a.txt", "\u{FEFF}a\r\nb\r\n \r\n\r\nc\r\n", format)
            .unwrap()
            .iter()
            .map(|row| text(&row["text"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(texts(""), ["a", "b", "c"]);
    assert_eq!(texts("format: paragraphs"), ["a\nb", "c"]);
    assert_eq!(texts("format: files"), ["a\nb\n \n\nc"]);
    refused("a.txt", "a\rb\r", &["bare carriage return"]);
    let paragraphs: Vec<String> = (0..9_000).map(|index| format!("paragraph {index}\nand its second line")).collect();
    let expected: Vec<Value> = paragraphs.iter().map(|paragraph| json!({"text": paragraph})).collect();
    assert!(read("a.txt", paragraphs.join("\n\n"), "format: paragraphs").unwrap() == expected);
}

#[test]
fn json_oddities_and_limits() {
    assert_eq!(read("a.json", "{\n \"text\": \"a\",\n \"x\": NaN\n}", "").unwrap(), [json!({"text": "a", "x": null})]);
    assert_eq!(read("a.json", format!("{:#}", chat(&["user: a"])["messages"]), "").unwrap(), [chat(&["user: a"])]);
    refused("a.json", "[\n{\"text\": \"a\"},\n\n{\"text\": oops}\n]", &["a.json:4"]);
    refused("a.jsonl", "{'text': 'a'}\n", &["double quotes"]);
    refused("a.jsonl", format!("{{\"text\": {}", "[".repeat(50_000)), &["limit of 200"]);
    let endless = zstd::encode_all(std::io::Read::take(std::io::repeat(b'a'), 140 << 20), 1).unwrap();
    refused("a.jsonl.zst", endless, &["a.jsonl.zst:1", "128 MiB"]);
}

#[test]
fn folders_globs_lists_and_limits() {
    let dir = Dir::new();
    for (name, content) in [
        ("d/b.jsonl", "{\"text\": \"2\"}\n{\"text\": \"3\"}"),
        ("d/a/x.csv", "text\n1"),
        ("d/README.md", "no"),
        ("d/.hidden.jsonl", "no"),
    ] {
        dir.write(name, content);
    }
    dir.write("saved/dataset_dict.json", r#"{"splits": ["train", "test"]}"#);
    dir.write("saved/test/state.json", r#"{"_data_files": [{"filename": "data.arrow"}]}"#);
    dir.write("saved/test/data.arrow", arrow(&[json!({"text": "4"})]));
    dir.write("saved/test/cache-1.arrow", arrow(&[json!({"text": "no"})]));
    let texts = |input: &str| {
        dir.rows(&format!("processor: text\ninput: {input}")).iter().map(|row| text(&row["text"])).collect::<String>()
    };
    assert_eq!(texts("d"), "123");
    assert_eq!(texts("'d/*.jsonl'"), "23");
    assert_eq!(texts("[{path: d, limit: 2}, {path: saved, split: test}, d/a]"), "1241");
    dir.write("d/notes.txt", "plain");
    dir.attempt("processor: text\ninput: d").fails(2, &["notes.txt", "glob"]);
}

#[test]
fn no_file_of_a_folder_is_lost_or_mixed_in_without_a_word() {
    let dir = Dir::new();
    for name in ["d/state.jsonl", "d/__b.jsonl", "d/license.2023.jsonl", "d/part-00001", "d/train.jsonl"] {
        dir.write(name, "{\"text\": \"a\"}");
    }
    let manifest = dir.run("processor: text\ninput: d");
    assert_eq!(
        (&manifest["records"]["kept"], &manifest["notices"]),
        (&json!(4), &json!(["these files were not read: part-00001"]))
    );
    dir.attempt("processor: text\ninput: out/data/train-00000-of-00001.jsonl").fails(2, &["lies in the output"]);
    dir.write("d/test.jsonl", "{\"text\": \"b\"}");
    dir.attempt("processor: text\ninput: d").fails(2, &["holds the splits test, train"]);
}

#[test]
fn lines_are_counted_across_units() {
    let mut records = Dice(5).documents(2_000, 40);
    records[1_777] = json!({"body": "x"});
    let dir = Dir::with(records.clone());
    dir.write("in.parquet", parquet(&records));
    for input in ["in.jsonl", "in.parquet"] {
        let manifest = dir.run(&format!("processor: pt\ninput: {input}\nunit_size: 30KB\non_error: skip"));
        assert!(list(&manifest["splits"]["train"]["shards"]).len() > 3);
        assert_eq!(
            (&manifest["records"]["kept"], &dir.lines("out/rejects.jsonl")[0]["line"]),
            (&json!(1_999), &json!(1_778))
        );
    }
}
