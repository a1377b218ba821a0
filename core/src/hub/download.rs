//! Fetches one blob. It enters the cache only if its status, its size and its hash are right.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use ureq::http::Method;

use super::cache::Cache;
use super::checksum::Checksum;
use super::http::{Client, Failure, Patience, header, retrying};

pub struct RemoteFile {
    pub url: String,
    pub size: Option<u64>,
    pub checksum: Checksum,
}

pub fn into_cache(client: &Client, remote: &RemoteFile, cache: &Cache) -> Result<(), Failure> {
    let (_lock, blob) = (cache.lock(&remote.checksum)?, cache.blob(&remote.checksum));
    if cache.has_sound(&remote.checksum) {
        return Ok(());
    }
    // Python would go on reading a spoiled blob if this download failed.
    if blob.exists() {
        fs::remove_file(&blob)?;
    }
    let partial = blob.with_extension("incomplete");
    let mut furthest = 0;
    retrying(Patience::Full, || {
        let outcome = append_rest(client, remote, &partial);
        let size = partial.metadata().map_or(0, |file| file.len());
        match outcome {
            Err(Failure::Network(_) | Failure::Timeout) if size > furthest => {
                furthest = size;
                Err(Failure::Cut)
            }
            Ok(()) if remote.size.is_some_and(|whole| size != whole) || !remote.checksum.matches(&partial)? => {
                fs::remove_file(&partial)?;
                Err(Failure::Garbled("what it sends does not match its size or its checksum".into()))
            }
            outcome => outcome,
        }
    })?;
    Ok(cache.add(&remote.checksum, &partial)?)
}

fn append_rest(client: &Client, remote: &RemoteFile, partial: &Path) -> Result<(), Failure> {
    let mut size = partial.metadata().map_or(0, |file| file.len());
    if remote.size.is_some_and(|whole| size >= whole) {
        return Ok(());
    }
    let response = match client.send(Method::GET, &remote.url, size) {
        // It has no bytes past those that we have.
        Err(Failure::Status { code: 416, .. }) if size > 0 => return Ok(()),
        response => response?,
    };
    let mut file = File::options().create(true).append(true).open(partial)?;
    if !header(&response, "content-range").is_some_and(|range| range.starts_with(&format!("bytes {size}-"))) {
        size = 0;
        file.set_len(0)?;
    }
    // One byte too many is enough to refuse it.
    let mut body = response.into_body().into_reader().take(remote.size.map_or(u64::MAX, |whole| whole - size + 1));
    let mut buffer = vec![0; 1 << 17];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return Ok(file.sync_all()?),
            Ok(count) => file.write_all(&buffer[..count])?,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(Failure::Network(error.to_string())),
        }
    }
}
