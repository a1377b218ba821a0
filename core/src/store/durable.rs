//! Small files that must survive a crash.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::bucket::{Object, is_in_bucket};

pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    if is_in_bucket(path) { Ok(Object::at(path)?.get()?.into()) } else { fs::read(path) }
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_slice(&read(path)?).with_context(|| format!("{} is damaged", path.display()))
}

/// Writes a file whole or not at all.
pub fn store(path: &Path, value: &impl Serialize) -> Result<()> {
    if is_in_bucket(path) {
        return Ok(Object::at(path)?.put(serde_json::to_vec(value)?.into(), None)?);
    }
    let draft = path.with_extension("draft");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    sync(&draft)?;
    Ok(fs::rename(&draft, path)?)
}

pub fn sync(path: &Path) -> io::Result<()> {
    if cfg!(unix) || path.is_file() {
        File::options().read(true).append(!cfg!(unix)).open(path)?.sync_all()
    } else {
        Ok(())
    }
}

pub fn remove_if_there(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
