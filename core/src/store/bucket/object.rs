//! The requests that are made about one key, or about the keys below it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt};
use object_store::path::Path as Key;
use object_store::{Attribute, GetOptions, ObjectMeta, ObjectStoreExt, PutMode, PutOptions};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;

use super::address::Address;
use super::connection::{Client, Connection, connect};
use super::failure;

/// A request is given up once it has had both.
const FEWEST_ATTEMPTS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(30);
const NOTE: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("recipe"));

/// One state of an object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub bytes: u64,
    /// None for an object whose name is never used twice.
    pub etag: Option<String>,
}

impl Version {
    fn of(meta: &ObjectMeta) -> Self {
        // Some servers leave the quotes out of a listing.
        Self { bytes: meta.size, etag: meta.e_tag.as_ref().map(|etag| format!("\"{}\"", etag.trim_matches('"'))) }
    }
}

pub struct Listed {
    /// From the folder that was listed.
    pub name: String,
    pub version: Version,
    /// In milliseconds.
    pub modified: i64,
}

pub type Reply<'r, T> = Pin<Box<dyn Future<Output = object_store::Result<T>> + Send + 'r>>;

/// A request that is under way.
pub struct Pending<T> {
    connection: Arc<Connection>,
    task: JoinHandle<io::Result<T>>,
}

impl<T> Pending<T> {
    pub fn wait(mut self) -> io::Result<T> {
        self.connection.runtime.block_on(&mut self.task)?
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone)]
pub struct Object {
    connection: Arc<Connection>,
    key: Key,
}

impl Object {
    pub fn at(path: &Path) -> io::Result<Self> {
        let address = Address::of(path)?;
        Ok(Self { connection: connect(&address)?, key: address.key })
    }

    pub fn path(&self) -> PathBuf {
        format!("{}/{}", self.connection.root, self.key).into()
    }

    /// Starts a request that can safely be made twice.
    pub(super) fn start<T: Send + 'static>(
        &self,
        request: impl for<'r> Fn(&'r dyn Client, &'r Key) -> Reply<'r, T> + Send + Sync + 'static,
    ) -> Pending<T> {
        let Self { connection, key } = self.clone();
        let attempts = async move {
            let (started, mut attempt) = (Instant::now(), 1);
            loop {
                match request(&*connection.client, &key).await {
                    Err(error)
                        if failure::may_pass(&error) && (attempt < FEWEST_ATTEMPTS || started.elapsed() < PATIENCE) => {
                    }
                    outcome => return outcome.map_err(failure::in_words),
                }
                tokio::time::sleep(Duration::from_millis(50 << attempt.min(6))).await;
                attempt += 1;
            }
        };
        Pending { connection: self.connection.clone(), task: self.connection.runtime.spawn(attempts) }
    }

    /// Also the note that it was put with.
    pub fn version_and_note(&self) -> io::Result<(Version, Option<String>)> {
        let head = GetOptions { head: true, ..GetOptions::default() };
        let found = self.start(move |client, key| client.get_opts(key, head.clone())).wait()?;
        Ok((Version::of(&found.meta), found.attributes.get(&NOTE).map(|note| note.to_string())))
    }

    pub fn get(&self) -> io::Result<Bytes> {
        self.start(|client, key| Box::pin(async { client.get(key).await?.bytes().await })).wait()
    }

    /// The bytes come in the pieces that the network has brought. It fails if the object has another `version`.
    pub(super) fn start_get(&self, version: &Version, range: Range<u64>) -> Pending<Vec<Bytes>> {
        let options = GetOptions { range: Some(range.into()), if_match: version.etag.clone(), ..GetOptions::default() };
        let version = version.clone();
        self.start(move |client, key| {
            let (options, version) = (options.clone(), version.clone());
            Box::pin(async move {
                let reply = client.get_opts(key, options).await?;
                // Not every server heeds the condition.
                let found = Version::of(&reply.meta);
                if found.bytes != version.bytes || version.etag.is_some() && found != version {
                    return Err(object_store::Error::Precondition { path: key.to_string(), source: "".into() });
                }
                reply.into_stream().try_collect().await
            })
        })
    }

    fn put_with(&self, bytes: Bytes, options: PutOptions) -> io::Result<()> {
        self.start(move |client, key| client.put_opts(key, bytes.clone().into(), options.clone())).wait().map(drop)
    }

    pub fn put(&self, bytes: Bytes, note: Option<String>) -> io::Result<()> {
        let attributes = note.into_iter().map(|note| (NOTE, note)).collect();
        self.put_with(bytes, PutOptions { attributes, ..PutOptions::default() })
    }

    /// An object that is there already stays. Returns whether these bytes are surely the object's.
    pub fn put_first(&self, bytes: Bytes) -> io::Result<bool> {
        if !self.connection.refuses_conditions.load(Ordering::Relaxed) {
            match self.put_with(bytes.clone(), PutMode::Create.into()) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.connection.refuses_conditions.store(true, Ordering::Relaxed);
                }
                outcome => return outcome.map(|()| true),
            }
        }
        // Of two that come within a moment, the second then stays. Their tasks have had the same input.
        match self.version_and_note() {
            Err(error) if error.kind() == ErrorKind::NotFound => self.put(bytes, None).map(|()| false),
            outcome => outcome.map(|_| false),
        }
    }

    /// The server makes the copy, of 5 GiB at most. Both are in one bucket.
    pub fn copy_from(&self, source: &Self) -> io::Result<()> {
        let source = source.key.clone();
        self.start(move |client, key| {
            let source = source.clone();
            Box::pin(async move { client.copy(&source, key).await })
        })
        .wait()
    }

    /// The objects below this key, in the order of their names' parts. Unless it `goes_deep`, those directly below.
    pub fn list(&self, goes_deep: bool) -> io::Result<Vec<Listed>> {
        let all: Vec<ObjectMeta> = self
            .start(move |client, key| match goes_deep {
                true => Box::pin(client.list(Some(key)).try_collect()),
                false => Box::pin(async { Ok(client.list_with_delimiter(Some(key)).await?.objects) }),
            })
            .wait()?;
        let mut listed = Vec::new();
        for meta in all {
            let name = meta.location.as_ref().strip_prefix(self.key.as_ref()).unwrap_or_default();
            let name = name.trim_start_matches('/').to_owned();
            if !name.is_empty() {
                listed.push(Listed {
                    name,
                    version: Version::of(&meta),
                    modified: meta.last_modified.timestamp_millis(),
                });
            }
        }
        listed.sort_by(|a, b| a.name.split('/').cmp(b.name.split('/')));
        // Consoles make an empty object to stand for a folder.
        let holds =
            |file: &Listed, next: &Listed| next.name.strip_prefix(&file.name).is_some_and(|rest| rest.starts_with('/'));
        let is_folder: Vec<bool> = listed.windows(2).map(|pair| holds(&pair[0], &pair[1])).collect();
        let mut is_folder = is_folder.into_iter();
        listed.retain(|file| !(is_folder.next() == Some(true) && file.version.bytes == 0));
        Ok(listed)
    }

    /// Whether each of these names below this key is an object of that many bytes.
    pub fn holds<'f>(&self, mut files: impl Iterator<Item = (&'f String, u64)>) -> io::Result<bool> {
        let sizes: HashMap<String, u64> =
            self.list(true)?.into_iter().map(|file| (file.name, file.version.bytes)).collect();
        Ok(files.all(|(name, bytes)| sizes.get(name) == Some(&bytes)))
    }

    /// Removes those of these names below this key that are there.
    pub fn remove_below(&self, names: &[String]) -> io::Result<()> {
        let keys = names.iter().map(|name| Ok(Address::of(&self.path().join(name))?.key));
        let keys: Vec<Key> = keys.collect::<io::Result<_>>()?;
        self.start(move |client, _| {
            let mut removed = client.delete_stream(futures_util::stream::iter(keys.clone()).map(Ok).boxed());
            Box::pin(async move {
                while let Some(outcome) = removed.next().await {
                    if !matches!(outcome, Err(object_store::Error::NotFound { .. })) {
                        outcome?;
                    }
                }
                Ok(())
            })
        })
        .wait()
    }
}
