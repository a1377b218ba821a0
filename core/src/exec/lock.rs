//! Who may write in an output folder: one run alone, or the workers of one run together.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

pub const LOCK: &str = "lock";

#[derive(Clone, Copy, PartialEq)]
pub enum Holder {
    /// A whole run. It goes on even where the file system has no locks.
    Run,
    /// A worker that needs the folder to itself for a moment.
    LoneWorker,
    Worker,
}

pub struct Lock {
    file: File,
    path: PathBuf,
    /// False on a file system without locks.
    is_real: bool,
}

impl Lock {
    /// None if another holds it.
    pub fn try_take(work: &Path, holder: Holder) -> io::Result<Option<Self>> {
        let path = work.join(LOCK);
        loop {
            let opened = fs::create_dir_all(work)
                .and_then(|()| File::options().create(true).read(true).append(true).open(&path));
            let file = match opened {
                // A run that has just ended removed the folder.
                Err(error)
                    if error.kind() == ErrorKind::NotFound
                        && !work.exists()
                        && work.parent().is_some_and(Path::exists) =>
                {
                    continue;
                }
                opened => opened?,
            };
            match if holder == Holder::Worker { file.try_lock_shared() } else { file.try_lock() } {
                // Whoever removes the file then writes to it, which tells those who waited on it to open a new one.
                Ok(()) if file.metadata()?.len() > 0 => {}
                Ok(()) => return Ok(Some(Self { file, path, is_real: true })),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(_)) if holder == Holder::Run => {
                    return Ok(Some(Self { file, path, is_real: false }));
                }
                Err(TryLockError::Error(error)) => {
                    let help =
                        "workers need `flock`: mount the file system with it, or run without --stage and --worker";
                    return Err(io::Error::other(format!("cannot lock it: {error}\n  help: {help}")));
                }
            }
        }
    }

    pub fn wait_until_alone(&self) -> io::Result<()> {
        if self.is_real && self.file.try_lock().is_err() {
            self.file.unlock()?;
            self.file.lock()?;
        }
        Ok(())
    }

    pub fn try_to_be_alone(&self) -> bool {
        !self.is_real
            || self.file.unlock().is_ok()
                && self.file.try_lock().is_ok()
                && self.file.metadata().is_ok_and(|file| file.len() == 0)
    }

    /// Removes the lock, and its folder if that is empty.
    pub fn release(&self) -> io::Result<()> {
        fs::remove_file(&self.path)?;
        // These fail only if the disk is full, or another run has come in meanwhile.
        let _ = self.file.set_len(1).or_else(|_| (&self.file).write_all(b"x"));
        let _ = fs::remove_dir(self.path.with_file_name(""));
        Ok(())
    }
}
