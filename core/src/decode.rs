//! Bytes to text, by the library's rules: a byte order mark decides, else the given encoding, else UTF-8.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::store::StoredFile;

pub fn decoded<R: Read>(bytes: R, encoding: Option<&'static Encoding>) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new()
        .encoding(encoding)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// A small text file, however an editor saved it.
pub fn read_text(path: &Path) -> Result<String> {
    StoredFile::at(path)
        .and_then(|file| file.open_whole())
        .and_then(|file| io::read_to_string(decoded(file, None)))
        .with_context(|| format!("cannot read {}", path.display()))
}
