//! The hub names a file's content by its hash: SHA-256 for a large file, and git's SHA-1 for a small one.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use ring::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY as SHA1, SHA256};

/// In hexadecimal.
pub struct Checksum(String);

/// In hexadecimal, of `prefix` and then all that `content` gives.
pub fn digest(content: impl Read, algorithm: &'static Algorithm, prefix: &str) -> io::Result<String> {
    let (mut reader, mut context) = (BufReader::with_capacity(1 << 17, content), Context::new(algorithm));
    context.update(prefix.as_bytes());
    loop {
        let bytes = reader.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Ok(context.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect());
        }
        context.update(bytes);
        reader.consume(count);
    }
}

impl Checksum {
    /// From an ETag, or the name of a blob.
    pub fn parse(tag: &str) -> Option<Self> {
        let hex = tag.trim_start_matches("W/").trim_matches('"');
        (matches!(hex.len(), 40 | 64) && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
            .then(|| Self(hex.to_lowercase()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, file: &Path) -> io::Result<bool> {
        if self.0.len() == 64 {
            return Ok(digest(File::open(file)?, &SHA256, "")? == self.0);
        }
        // Artifact stores that stand in for the hub give the SHA-1 of the bytes alone.
        Ok(digest(File::open(file)?, &SHA1, &format!("blob {}\0", file.metadata()?.len()))? == self.0
            || digest(File::open(file)?, &SHA1, "")? == self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_are_those_of_git_and_sha256sum() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for tag in [
            "W/\"e69de29bb2d1d6434b8b29ae775ad8c2e48c5391\"",
            "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        ] {
            for (content, matches) in [("", true), ("Too Many Requests", false)] {
                std::fs::write(&file, content).unwrap();
                assert_eq!(Checksum::parse(tag).unwrap().matches(file.path()).unwrap(), matches);
            }
        }
    }
}
