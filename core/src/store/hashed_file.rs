//! A large file that is written from start to end.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::bucket::{Object, Upload, is_in_bucket};

const FLUSH_BYTES: u64 = 8 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileHash {
    pub path: String,
    pub bytes: u64,
    pub hash: String,
}

struct DiskFile {
    file: BufWriter<Arc<File>>,
    flush: Option<JoinHandle<io::Result<()>>>,
}

impl DiskFile {
    fn join_flush(&mut self) -> io::Result<()> {
        match self.flush.take() {
            Some(flush) => flush.join().unwrap_or_else(|_| Err(io::Error::other("a flush failed"))),
            None => Ok(()),
        }
    }

    fn start_flush(&mut self) -> io::Result<()> {
        if self.flush.as_ref().is_none_or(JoinHandle::is_finished) {
            self.join_flush()?;
            let file = self.file.get_ref().clone();
            self.flush = Some(std::thread::Builder::new().spawn(move || file.sync_data())?);
        }
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        self.file.flush()?;
        self.join_flush()?;
        self.file.get_ref().sync_all()
    }
}

enum Destination {
    Disk(DiskFile),
    Bucket(Upload),
}

/// Its bytes are hashed and sent to the disk or the bucket as they come, so that little is left to wait for at the end.
pub struct HashedFile {
    name: String,
    destination: Destination,
    hasher: Box<Xxh3Default>,
    bytes: u64,
}

impl HashedFile {
    pub fn create(path: &Path) -> io::Result<Self> {
        let destination = if is_in_bucket(path) {
            Destination::Bucket(Upload::new(Object::at(path)?))
        } else {
            let file = BufWriter::with_capacity(128 << 10, Arc::new(File::create(path)?));
            Destination::Disk(DiskFile { file, flush: None })
        };
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, destination, hasher: Box::default(), bytes: 0 })
    }

    /// Makes a whole file of what `content` gives.
    pub fn write_whole(path: &Path, content: impl Read) -> io::Result<FileHash> {
        let mut file = Self::create(path)?;
        io::copy(&mut BufReader::with_capacity(1 << 18, content), &mut file)?;
        file.finish()
    }

    /// So far.
    pub fn size(&self) -> u64 {
        self.bytes
    }

    /// Waits until all is stored.
    pub fn finish(self) -> io::Result<FileHash> {
        match self.destination {
            Destination::Disk(file) => file.finish()?,
            Destination::Bucket(upload) => upload.finish()?,
        }
        Ok(FileHash { path: self.name, bytes: self.bytes, hash: format!("{:032x}", self.hasher.digest128()) })
    }
}

impl Write for HashedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &mut self.destination {
            Destination::Disk(disk) => disk.file.write(bytes)?,
            Destination::Bucket(upload) => upload.write(bytes)?,
        };
        self.hasher.update(&bytes[..count]);
        self.bytes += count as u64;
        if let Destination::Disk(disk) = &mut self.destination
            && self.bytes % FLUSH_BYTES < count as u64
        {
            disk.start_flush()?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.destination {
            Destination::Disk(disk) => disk.file.flush(),
            Destination::Bucket(upload) => upload.flush(),
        }
    }
}
