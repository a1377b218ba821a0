//! One record of a crawl to `html` or `text`, with `url` and `date`. A crawl has every kind of junk, which is dropped.

use std::borrow::Cow;
use std::io::Read;
use std::sync::LazyLock;

use encoding_rs::Encoding;
use regex::bytes::Regex;

use super::batch::LARGEST_RECORD;
use crate::processor::{Reject, Value, object};

/// A page may name its encoding this far in.
const META_WITHIN: usize = 4 << 10;

/// A first line, and then lines of `Name: value`, as WARC and HTTP both have them.
#[derive(Clone, Copy)]
pub struct Head<'a>(pub &'a [u8]);

impl<'a> Head<'a> {
    pub fn get(self, name: &str) -> Option<Cow<'a, str>> {
        self.0.split(|byte| *byte == b'\n').find_map(|line| {
            let (found, rest) = line.split_at_checked(name.len())?;
            let value = rest.strip_prefix(b":").filter(|_| found.eq_ignore_ascii_case(name.as_bytes()))?;
            Some(String::from_utf8_lossy(value.trim_ascii()))
        })
    }

    fn lower(self, name: &str) -> String {
        self.get(name).unwrap_or_default().to_ascii_lowercase()
    }
}

fn dropped(reason: &str, what: impl Into<String>) -> Reject {
    Reject::dropped(format!("warc.{reason}")).because(what)
}

/// `usual` is the encoding of a page that names none.
pub fn record_of<'a>(head: Head<'a>, block: &[u8], usual: &'static Encoding) -> Result<Value<'a>, Reject> {
    // Some writers put the address between angle brackets.
    let url = head.get("warc-target-uri").unwrap_or_default().trim_start_matches('<').trim_end_matches('>').to_owned();
    let content = match &*head.lower("warc-type") {
        "conversion" => decoded(block, usual).map(|text| ("text", text)),
        "response" => response(block, usual).map(|html| ("html", html)),
        "resource" => page(head, block, usual).map(|html| ("html", html)),
        kind => Err(dropped("no_page", format!("its type is `{kind}`"))),
    };
    let (name, content) =
        content.map_err(|reject| Reject { message: format!("{}: {url}", reject.message), ..reject })?;
    let date = head.get("warc-date").map_or(Value::Null, Value::Str);
    Ok(object([(name, Value::Str(content.into())), ("url", Value::Str(url.into())), ("date", date)]))
}

fn response(block: &[u8], usual: &'static Encoding) -> Result<String, Reject> {
    static HEAD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s-u)^HTTP/\S+ +\d{3}.*?\n\r?\n").expect("the pattern is valid"));
    static INTERIM: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?s-u)^(?:HTTP/\S+ +1\d\d.*?\n\r?\n)+").expect("the pattern is valid"));
    let block = &block[INTERIM.find(block).map_or(0, |interim| interim.end())..];
    let head = HEAD.find(block).ok_or_else(|| dropped("no_page", "it is no HTTP response"))?;
    let (http, body) = (Head(head.as_bytes()), &block[head.end()..]);
    let status = http.0.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).nth(1).unwrap_or_default();
    if status != b"200" {
        return Err(dropped("status", format!("its status is {}", String::from_utf8_lossy(status))));
    }
    page(http, body, usual)
}

fn page(head: Head, body: &[u8], usual: &'static Encoding) -> Result<String, Reject> {
    static CHARSET: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?i-u)(?s:<!--.*?-->)|(?:(?:^text|^application|<meta\b)[^>]*?charset|<\?xml[^>]*?encoding)\s*=\s*["']?([\w:-]+)"#)
            .expect("the pattern is valid")
    });
    let content_type = head.lower("content-type");
    if !content_type.is_empty() && !content_type.contains("html") {
        return Err(dropped("not_html", format!("it is {content_type}")));
    }
    // Some crawlers undo these two and leave the headers, so the body has the last word.
    let joined = if head.lower("transfer-encoding").contains("chunked") { unchunked(body) } else { None };
    let body = joined.as_deref().unwrap_or(body);
    let body = unpacked(&head.lower("content-encoding"), body)?;

    let named_in =
        |text: &[u8]| Encoding::for_label(CHARSET.captures_iter(text).find_map(|found| found.get(1))?.as_bytes());
    // A page whose `<meta>` could be read is not in UTF-16, whatever that says.
    let in_page = || named_in(&body[..body.len().min(META_WITHIN)]).map(Encoding::output_encoding);
    decoded(&body, named_in(content_type.as_bytes()).or_else(in_page).unwrap_or(usual))
}

/// None if it does not start as chunks do. A crawler may have cut the last one short.
fn unchunked(mut body: &[u8]) -> Option<Vec<u8>> {
    let mut joined = None;
    while let Some(end) = memchr::memchr(b'\n', body) {
        let digits = body[..end].split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        let size = usize::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?;
        let (chunk, rest) = body[end + 1..].split_at(size.min(body.len() - end - 1));
        joined.get_or_insert_with(Vec::new).extend_from_slice(chunk);
        body = if size == 0 { &[] } else { rest.trim_ascii_start() };
    }
    joined
}

fn unpacked<'b>(method: &str, body: &'b [u8]) -> Result<Cow<'b, [u8]>, Reject> {
    let broken =
        |why: &dyn std::fmt::Display| dropped("bad_body", format!("its {method} body cannot be unpacked ({why})"));
    let reader: Box<dyn Read> = match method {
        _ if body.strip_prefix(super::stream::BOM).unwrap_or(body).trim_ascii_start().starts_with(b"<") => {
            return Ok(body.into());
        }
        "gzip" | "x-gzip" => Box::new(flate2::read::GzDecoder::new(body)),
        "deflate" => Box::new(flate2::read::ZlibDecoder::new(body)),
        "br" => Box::new(brotli_decompressor::Decompressor::new(body, 1 << 14)),
        "zstd" => Box::new(zstd::Decoder::new(body).map_err(|error| broken(&error))?),
        _ => return Ok(body.into()),
    };
    let mut whole = Vec::new();
    reader.take(LARGEST_RECORD as u64 + 1).read_to_end(&mut whole).map_err(|error| broken(&error))?;
    if whole.len() > LARGEST_RECORD {
        return Err(dropped("too_large", "it unpacks to over 128 MiB"));
    }
    Ok(whole.into())
}

fn decoded(bytes: &[u8], encoding: &'static Encoding) -> Result<String, Reject> {
    let mut decoder = encoding.new_decoder();
    let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
    // Not as the last piece, since crawlers cut long pages in the middle of a character.
    let (_, _, has_errors) = decoder.decode_to_string(bytes, &mut text, false);
    if has_errors { Err(dropped("bad_encoding", format!("it is not valid {}", encoding.name()))) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_is_found_past_interim_replies_and_comments() {
        for opening in ["<!--<meta charset=big5>--><meta charset=windows-1251>", "<?xml encoding='windows-1251'?>"] {
            let block =
                [b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n", opening.as_bytes(), b"\xE4\xE0"].concat();
            assert_eq!(response(&block, encoding_rs::UTF_8), Ok(format!("{opening}да")));
        }
    }
}
