//! One repository's folder in the cache that Python shares.
//!
//! ```text
//! refs/main                     a commit
//! blobs/CHECKSUM                a file's bytes
//! snapshots/COMMIT/PATH         a link to its blob
//! .no_exist/COMMIT/PATH         Python found no such file
//! trees/COMMIT.json             Python's list of the files
//! recipe-listings/COMMIT        ours
//! recipe-checked/CHECKSUM       the size and time of the blob when it was last hashed
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::checksum::Checksum;

pub enum Cached {
    Sound(PathBuf),
    Spoiled,
    Absent,
}

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

/// Writes a note whole, for later runs. A read-only cache does without.
fn remember(path: &Path, content: &[u8]) {
    let folder = path.with_file_name("");
    let _ = fs::create_dir_all(&folder).and_then(|()| {
        let mut draft = tempfile::Builder::new().make_in(&folder, |draft| File::create_new(draft))?;
        draft.write_all(content)?;
        Ok(draft.persist(path)?)
    });
}

fn stamp(blob: &Path) -> io::Result<String> {
    let file = blob.metadata()?;
    Ok(format!("{} {:?}", file.len(), file.modified()?))
}

impl Cache {
    pub fn new(root: &Path, repository: &str) -> Self {
        Self { folder: root.join(repository), locks: root.join(".locks").join(repository) }
    }

    pub fn commit_of(&self, revision: &str) -> Option<String> {
        Some(fs::read_to_string(self.folder.join("refs").join(revision)).ok()?.trim().to_owned())
    }

    pub fn set_commit_of(&self, revision: &str, commit: &str) {
        if self.commit_of(revision).as_deref() != Some(commit) {
            remember(&self.folder.join("refs").join(revision), commit.as_bytes());
        }
    }

    /// The cache may hold only some of a commit's files, so what it holds is no listing.
    pub fn listing(&self, commit: &str) -> Option<Vec<String>> {
        let json =
            |path: String| serde_json::from_slice::<serde_json::Value>(&fs::read(self.folder.join(path)).ok()?).ok();
        match json(format!("recipe-listings/{commit}")) {
            Some(paths) => serde_json::from_value(paths).ok(),
            None => Some(json(format!("trees/{commit}.json"))?["files"].as_object()?.keys().cloned().collect()),
        }
    }

    pub fn set_listing(&self, commit: &str, paths: &[String]) {
        remember(&self.folder.join("recipe-listings").join(commit), serde_json::json!(paths).to_string().as_bytes());
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub fn files(&self, commit: &str) -> Vec<String> {
        let snapshot = self.snapshot(commit);
        let entries = walkdir::WalkDir::new(&snapshot).into_iter().flatten().filter(|entry| entry.path().is_file());
        entries
            .filter_map(|entry| Some(entry.path().strip_prefix(&snapshot).ok()?.to_str()?.replace('\\', "/")))
            .collect()
    }

    pub fn is_known_to_be_absent(&self, commit: &str, file: &str) -> bool {
        self.folder.join(".no_exist").join(commit).join(file).exists()
    }

    pub fn blob(&self, checksum: &Checksum) -> PathBuf {
        self.folder.join("blobs").join(checksum.as_str())
    }

    /// Whether a blob is there, and holds what its name says. It is hashed once, and again if it changes.
    pub fn has_sound(&self, checksum: &Checksum) -> bool {
        let Ok(now) = stamp(&self.blob(checksum)) else { return false };
        if fs::read_to_string(self.checked(checksum)).is_ok_and(|then| then == now) {
            return true;
        }
        let is_sound = checksum.matches(&self.blob(checksum)).unwrap_or(false);
        if is_sound {
            remember(&self.checked(checksum), now.as_bytes());
        }
        is_sound
    }

    fn checked(&self, checksum: &Checksum) -> PathBuf {
        self.folder.join("recipe-checked").join(checksum.as_str())
    }

    /// Takes in a download that has been checked.
    pub fn add(&self, checksum: &Checksum, download: &Path) -> io::Result<()> {
        fs::rename(download, self.blob(checksum))?;
        remember(&self.checked(checksum), stamp(&self.blob(checksum))?.as_bytes());
        Ok(())
    }

    pub fn look_up(&self, commit: &str, file: &str) -> Cached {
        let path = self.snapshot(commit).join(file);
        // Where there are no links, a file has no checksum in its name.
        let checksum = path.read_link().ok().and_then(|blob| Checksum::parse(blob.file_name()?.to_str()?));
        match checksum {
            _ if !path.is_file() => Cached::Absent,
            Some(checksum) if !self.has_sound(&checksum) => Cached::Spoiled,
            _ => Cached::Sound(path),
        }
    }

    /// Waits for any other process that is fetching this blob, Python's too.
    pub fn lock(&self, checksum: &Checksum) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        fs::create_dir_all(self.folder.join("blobs"))?;
        let file =
            File::options().create(true).append(true).open(self.locks.join(format!("{}.lock", checksum.as_str())))?;
        // Without locks two downloads may spoil each other, which their checksum then shows.
        let _ = file.lock();
        Ok(file)
    }

    pub fn link(&self, commit: &str, file: &str, checksum: &Checksum) -> io::Result<PathBuf> {
        let path = self.snapshot(commit).join(file);
        let folder = path.with_file_name("");
        fs::create_dir_all(&folder)?;
        let make = |draft: &Path| {
            #[cfg(unix)]
            if std::os::unix::fs::symlink(
                format!("{}blobs/{}", "../".repeat(file.split('/').count() + 1), checksum.as_str()),
                draft,
            )
            .is_ok()
            {
                return Ok(());
            }
            fs::copy(self.blob(checksum), draft).map(drop)
        };
        tempfile::Builder::new().make_in(&folder, make)?.persist(&path)?;
        Ok(path)
    }
}
