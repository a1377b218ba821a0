//! WARC and WET.

use std::io::Write;

use crate::support::*;

fn record(kind: &str, block: &[u8]) -> Vec<u8> {
    let head = format!(
        "WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: <https://a.example/>\r\nWARC-Date: 2024-05-18T01:58:10Z\r\ncontent-length: {}\r\n\r\n",
        block.len()
    );
    [head.as_bytes(), block, b"\r\n\r\n"].concat()
}

fn response(status_and_headers: &str, body: &[u8]) -> Vec<u8> {
    record("response", &[format!("HTTP/1.1 {status_and_headers}\r\n\r\n").as_bytes(), body].concat())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

const PAGE: &str = "<p>潮水\r\n\r\nWARC/1.1</p>";
const HTML: &str = "200 OK\r\nContent-Type: text/html";

#[test]
fn pages_are_decoded_however_they_were_sent_and_the_rest_is_counted() {
    let (packed, gbk) = (gzip(PAGE.as_bytes()), |text: &str| encoding_rs::GBK.encode(text).0.into_owned());
    let chunks = [
        b"a;x=1\r\n",
        &packed[..10],
        format!("\r\n{:X}\r\n", packed.len() - 10).as_bytes(),
        &packed[10..],
        b"\r\n0\r\n\r\n",
    ]
    .concat();
    let both = format!("{HTML}\r\nTransfer-Encoding: chunked\r\nContent-Encoding: gzip");
    let meta = "<meta http-equiv=content-type content='text/html; charset=GB2312'>";
    let records = [
        record("warcinfo", b"software: a test"),
        record("request", b"GET / HTTP/1.1\r\n\r\n"),
        response(HTML, PAGE.as_bytes()),
        response(&both, &chunks),
        response(&both, PAGE.as_bytes()),
        response(&format!("{HTML}; charset=\"gbk\""), &gbk(PAGE)),
        response(HTML, &[PAGE.as_bytes(), &"汐".as_bytes()[..2]].concat()),
        response(HTML, &gbk(&format!("{meta}{PAGE}"))),
        response(HTML, &gbk(PAGE)),
        response("301 Moved", b""),
        response("200 OK\r\nContent-Type: image/png", b"\x89PNG"),
        response(&format!("{HTML}\r\nContent-Encoding: gzip"), &packed[..15]),
        record("revisit", b""),
    ];
    let dir = Dir::new();
    dir.write("crawl/a.warc.gz", records.iter().flat_map(|record| gzip(record)).collect::<Vec<u8>>());
    let manifest = dir.run("input: crawl\nprocessor: text");
    let rows = dir.split(&manifest, "train");
    assert_eq!(rows[0], json!({"html": PAGE, "url": "https://a.example/", "date": "2024-05-18T01:58:10Z"}));
    assert_eq!(rows.iter().map(|row| text(&row["html"]).trim_start_matches(meta)).collect::<Vec<_>>(), [PAGE; 6]);
    let dropped = ["bad_body", "bad_encoding", "no_page", "not_html", "status"]
        .map(|reason| (format!("warc.{reason}"), json!(1)));
    assert_eq!(manifest["records"]["reasons"]["dropped"], Value::from_iter(dropped));
    let lines_before = records[..8].concat().iter().filter(|byte| **byte == b'\n').count();
    assert_eq!(dir.lines("out/rejects.jsonl")[0]["line"], lines_before + 1);
}

#[test]
fn a_crawl_that_is_cut_anywhere_in_a_record_is_an_error() {
    let (first, second) = (record("conversion", "第一页".as_bytes()), record("conversion", b"Page two."));
    let (dir, whole) = (Dir::new(), [&first[..], &second].concat());
    dir.write("a.warc.wet", &whole);
    let keys = "input: a.warc.wet\nprocessor: text\non_error: skip";
    assert_eq!(dir.rows(keys).iter().map(|row| text(&row["text"])).collect::<Vec<_>>(), ["第一页", "Page two."]);
    for length in (first.len() + 1..whole.len() - 4).step_by(7) {
        dir.write("a.warc.wet", &whole[..length]);
        dir.attempt(keys).fails(1, &["a.warc.wet:9:", "WARC record", "fetch the file again"]);
    }
    dir.write("a.warc.wet", String::from_utf8(whole.clone()).unwrap().replace("length: 9", "length: 8"));
    dir.attempt(keys).fails(1, &["a.warc.wet:1:", "Content-Length"]);
    let packed = gzip(&whole);
    dir.write("a.wet.gz", &packed[..packed.len() - 20]);
    dir.attempt("input: a.wet.gz\nprocessor: text").fails(1, &["a.wet.gz", "cut short"]);
}
