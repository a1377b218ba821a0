//! A large file that is written from start to end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use xxhash_rust::xxh3::Xxh3Default;

use crate::manifest::FileHash;

const FLUSH_BYTES: u64 = 8 << 20;

/// Its bytes are hashed and sent to the disk as they come, so that little is left to wait for at the end.
pub struct HashedFile {
    name: String,
    file: BufWriter<Arc<File>>,
    hasher: Box<Xxh3Default>,
    bytes: u64,
    flush: Option<JoinHandle<io::Result<()>>>,
}

impl HashedFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        Ok(Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            file: BufWriter::with_capacity(128 << 10, Arc::new(File::create(path)?)),
            hasher: Box::default(),
            bytes: 0,
            flush: None,
        })
    }

    fn join_flush(&mut self) -> io::Result<()> {
        match self.flush.take() {
            Some(flush) => flush.join().unwrap_or_else(|_| Err(io::Error::other("a flush failed"))),
            None => Ok(()),
        }
    }

    /// Waits until all is on the disk.
    pub fn finish(mut self) -> io::Result<FileHash> {
        self.file.flush()?;
        self.join_flush()?;
        self.file.get_ref().sync_all()?;
        Ok(FileHash { path: self.name, bytes: self.bytes, hash: format!("{:032x}", self.hasher.digest128()) })
    }
}

impl Write for HashedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.file.write(bytes)?;
        self.hasher.update(&bytes[..count]);
        self.bytes += count as u64;
        if self.bytes % FLUSH_BYTES < count as u64 && self.flush.as_ref().is_none_or(JoinHandle::is_finished) {
            self.join_flush()?;
            let file = self.file.get_ref().clone();
            self.flush = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}
