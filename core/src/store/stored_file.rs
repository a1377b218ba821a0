//! A file to read by ranges. An object is held to one version, so that no reader gets parts of two.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::bucket::{Download, Object, Pace, SMALL_BYTES, Version, is_in_bucket, small_object};

#[derive(Clone, Debug)]
pub struct StoredFile {
    pub path: PathBuf,
    /// None on disk.
    pub version: Option<Version>,
}

impl StoredFile {
    /// As it is now.
    pub fn at(path: &Path) -> io::Result<Self> {
        let version = if is_in_bucket(path) { Some(Object::at(path)?.version_and_note()?.0) } else { None };
        Ok(Self { path: path.to_owned(), version })
    }

    /// A file of a run's work, which is never written twice.
    pub fn of_work(path: PathBuf, bytes: u64) -> Self {
        Self { version: is_in_bucket(&path).then_some(Version { bytes, etag: None }), path }
    }

    pub fn bytes(&self) -> io::Result<u64> {
        match &self.version {
            Some(version) => Ok(version.bytes),
            None => Ok(self.path.metadata()?.len()),
        }
    }

    /// The range may reach past the end.
    pub fn open(&self, range: Range<u64>, pace: Pace) -> io::Result<Box<dyn Read + Send>> {
        if let Some(version) = &self.version {
            return Ok(Box::new(Download::start(Object::at(&self.path)?, version.clone(), range, pace)?));
        }
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end - range.start)))
    }

    pub fn open_whole(&self) -> io::Result<Box<dyn Read + Send>> {
        self.open(0..u64::MAX, Pace::Full)
    }

    /// Fewer bytes if the file ends before.
    pub fn read(&self, range: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((range.end - range.start).min(8 << 20) as usize);
        self.open(range, Pace::Full)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn is_small_object(&self) -> bool {
        self.version.as_ref().is_some_and(|version| version.bytes <= SMALL_BYTES)
    }

    /// Fetches a small object now, for a reader that comes soon.
    pub fn fetch_ahead(&self) -> io::Result<()> {
        match &self.version {
            Some(version) if self.is_small_object() => small_object(&Object::at(&self.path)?, version).map(drop),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::processor::random;
    use crate::store::{HashedFile, Mirror, bucket_for_test};

    fn write(path: &Path, bytes: &[u8]) -> StoredFile {
        let mut file = HashedFile::create(path).unwrap();
        file.write_all(bytes).unwrap();
        file.finish().unwrap();
        StoredFile::at(path).unwrap()
    }

    #[test]
    fn any_range_of_an_object_of_any_size_is_what_was_written() {
        let all: Vec<u64> = (0..2_200_000).map(|index| random(1, index)).collect();
        for size in [0, 9, SMALL_BYTES + 1, 8 << 20, 17_500_001] {
            let bytes = &bytemuck::cast_slice(&all)[..size as usize];
            let file = write(&bucket_for_test().join("file"), bytes);
            let mirror = Mirror::new(file.clone()).unwrap();
            for range in [size / 3..size / 2, size..size + 5, size / 2..u64::MAX, 0..size] {
                let expected: &[u8] = &bytes[range.start as usize..range.end.min(size) as usize];
                let (mut peeked, mut mirrored) = (Vec::new(), vec![0; expected.len()]);
                file.open(range.clone(), Pace::Peek).unwrap().read_to_end(&mut peeked).unwrap();
                mirror.read_exact_at(range.start, &mut mirrored).unwrap();
                assert!(file.read(range).unwrap() == expected && peeked == expected && mirrored == expected);
            }
        }
    }

    #[test]
    fn an_object_that_is_replaced_cannot_be_read_on() {
        let path = bucket_for_test().join("file");
        let mut reader = write(&path, &vec![1; 1 << 20]).open(0..u64::MAX, Pace::Peek).unwrap();
        reader.read_exact(&mut [0; 10]).unwrap();
        write(&path, &vec![2; 1 << 20]);
        assert!(reader.read_to_end(&mut Vec::new()).unwrap_err().to_string().contains("changed during the run"));
    }
}
