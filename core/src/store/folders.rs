//! What a folder or a prefix holds.

use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;

use super::bucket::{Object, is_in_bucket};

const REQUESTS_AT_ONCE: usize = 32;

/// A path that counts from `base`, unless it is absolute or in a bucket.
pub fn path_from(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    if is_in_bucket(&path) { path.as_ref().to_owned() } else { base.join(path) }
}

/// In a bucket, only an object exists.
pub fn exists(path: &Path) -> io::Result<bool> {
    if !is_in_bucket(path) {
        return Ok(path.exists());
    }
    match Object::at(path)?.version_and_note() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

/// What a folder holds, in order. One on disk that cannot be read holds nothing.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names: Vec<String> = if is_in_bucket(folder) {
        let listed = Object::at(folder)?.list(true)?;
        listed.iter().filter_map(|file| file.name.split('/').next()).map(String::from).collect()
    } else {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
    };
    names.sort();
    names.dedup();
    Ok(names)
}

/// Removes the files and folders in `folder` whose names are `chosen`.
pub fn remove_below(folder: &Path, chosen: impl Fn(&str) -> bool) -> io::Result<()> {
    if is_in_bucket(folder) {
        let prefix = Object::at(folder)?;
        let mut names: Vec<String> = prefix.list(true)?.into_iter().map(|file| file.name).collect();
        names.retain(|name| name.split('/').next().is_some_and(&chosen));
        return prefix.remove_below(&names);
    }
    let paths: Vec<_> = names(folder)?.iter().filter(|name| chosen(name)).map(|name| folder.join(name)).collect();
    paths.par_iter().try_for_each(|path| if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) })
}

/// A file with no name: in `folder`, whose disk has room for a run, or for a bucket in the system's temporary one.
pub fn scratch_file(folder: &Path) -> io::Result<File> {
    if !is_in_bucket(folder) {
        return tempfile::tempfile_in(folder);
    }
    tempfile::tempfile().map_err(|error| {
        let (folder, help) = (std::env::temp_dir(), "set TMPDIR to a folder with room");
        io::Error::new(error.kind(), format!("cannot write in {}: {error}\n  help: {help}", folder.display()))
    })
}

/// No other process comes to the same, not even a fork of this one.
pub fn unique_name() -> String {
    format!("{:016x}", RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now())))
}

/// Does `work` for each item side by side. Work that `waits` for a server takes more threads than there are cores.
pub fn at_once<I: Sync, T: Send, E: Send>(
    waits: bool,
    items: &[I],
    work: impl Fn(&I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    if !waits || items.len() < 2 {
        return items.par_iter().map(&work).collect::<Vec<_>>().into_iter().collect();
    }
    waiting_together(REQUESTS_AT_ONCE, items, work)
}

/// As [`at_once`], with so many `threads` that wait. After a failure, no further item is begun.
pub fn waiting_together<I: Sync, T: Send, E: Send>(
    threads: usize,
    items: &[I],
    work: impl Fn(&I) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            let outcome = work(item);
            if outcome.is_err() {
                next.store(items.len(), Ordering::Relaxed);
            }
            done.push((index, outcome));
        }
    };
    let mut done = Vec::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..threads.min(items.len())).map(|_| scope.spawn(take_turns)).collect();
        for thread in threads {
            done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, outcome)| outcome).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{bucket_for_test, store};

    #[test]
    fn a_prefix_is_listed_and_cleared_as_a_folder_is() {
        let disk = tempfile::tempdir().unwrap();
        for root in [disk.path().to_owned(), bucket_for_test()] {
            fs::create_dir_all(disk.path().join("out/a")).unwrap();
            for name in ["out/a/1", "out/a/2", "out/b", "out-too"] {
                store(&root.join(name), &0).unwrap();
            }
            assert_eq!(names(&root.join("out")).unwrap(), ["a", "b"]);
            remove_below(&root.join("out"), |name| name != "b").unwrap();
            assert_eq!(names(&root.join("out")).unwrap(), ["b"]);
            assert!(exists(&root.join("out-too")).unwrap() && !exists(&root.join("out/a/1")).unwrap());
        }
    }

    #[test]
    fn results_keep_their_order_and_the_first_error_wins() {
        let numbers: Vec<usize> = (0..500).collect();
        for waits in [false, true] {
            assert_eq!(at_once(waits, &numbers, |number| Ok::<_, ()>(*number)), Ok(numbers.clone()));
            assert_eq!(at_once(waits, &numbers, |number| if *number < 70 { Ok(()) } else { Err(*number) }), Err(70));
        }
    }
}
