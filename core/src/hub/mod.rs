//! Files from the Hugging Face hub, through its standard cache, token and endpoint settings.

mod cache;
mod checksum;
mod download;
mod http;
mod settings;

pub(crate) use checksum::digest;
pub(crate) use http::cryptography;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::http::Method;

use crate::manifest::is_inside;
use cache::{Cache, Cached};
use checksum::Checksum;
use download::RemoteFile;
use http::{Client, Failure, Patience, header};
use settings::Settings;

const IN_A_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_A_PATH: &AsciiSet = &IN_A_SEGMENT.remove(b'/');

#[derive(Clone, Copy, PartialEq)]
pub enum RepoKind {
    Model,
    Dataset,
}

impl RepoKind {
    fn plural(self) -> &'static str {
        if self == RepoKind::Model { "models" } else { "datasets" }
    }
}

/// A repository at one commit.
pub struct Repo {
    client: Client,
    cache: Cache,
    kind: RepoKind,
    id: String,
    pub commit: String,
    /// The hub did not answer, and the commit is the one that the cache has.
    is_hub_down: bool,
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl Repo {
    pub fn is_id(name: &str) -> bool {
        let is_name = |part: &str| {
            part.starts_with(char::is_alphanumeric)
                && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        name.split('/').count() <= 2 && name.split('/').all(is_name) && !name.ends_with(".json")
    }

    pub fn open(kind: RepoKind, id: &str, revision: Option<&str>) -> Result<Self> {
        let (settings, revision) = (Settings::from_environment()?, revision.unwrap_or("main"));
        anyhow::ensure!(is_inside(revision), "`{revision}` is no revision");
        let cache = Cache::new(&settings.cache, &format!("{}--{}", kind.plural(), id.replace('/', "--")));
        let mut repo = Self {
            client: Client::new(settings),
            cache,
            kind,
            id: id.to_owned(),
            commit: revision.to_owned(),
            is_hub_down: false,
        };
        if !is_commit(revision) {
            repo.commit = repo.resolve(revision)?;
        }
        Ok(repo)
    }

    fn is_offline(&self) -> bool {
        self.client.settings.is_offline
    }

    fn api(&self, rest: &str) -> String {
        format!("{}/api/{}/{}/{rest}", self.client.settings.endpoint, self.kind.plural(), self.id)
    }

    fn resolve(&mut self, revision: &str) -> Result<String> {
        let cached = self.cache.commit_of(revision).filter(|commit| is_commit(commit));
        if self.is_offline() {
            return cached.ok_or_else(|| {
                anyhow!("{} is not in the cache, and HF_HUB_OFFLINE is set\n  help: run once without it", self.id)
            });
        }
        let url = self.api(&format!("revision/{}", utf8_percent_encode(revision, IN_A_SEGMENT)));
        let patience = if cached.is_some() { Patience::Little } else { Patience::Full };
        match (self.client.json(&url, patience), cached) {
            (Ok((info, _)), _) => {
                let Some(commit) = info["sha"].as_str().filter(|commit| is_commit(commit)) else {
                    bail!("the hub gave no commit for {}", self.id)
                };
                self.cache.set_commit_of(revision, commit);
                Ok(commit.to_owned())
            }
            (Err(failure), Some(commit)) if failure.may_pass() => {
                eprintln!(
                    "note: the hub does not answer for {} ({failure}), so the cached commit {} is used",
                    self.id,
                    &commit[..8]
                );
                self.is_hub_down = true;
                Ok(commit)
            }
            (Err(failure), _) => Err(self.explain(failure)),
        }
    }

    fn explain(&self, failure: Failure) -> anyhow::Error {
        let id = &self.id;
        match failure {
            Failure::Status { code: 401 | 403, .. } => anyhow!(
                "the hub refuses access to {id} ({failure}): it is gated, private or misspelt\n  help: accept its terms on the hub, and set HF_TOKEN"
            ),
            Failure::Status { code: 404, .. } => anyhow!(
                "{id} was not found on the hub at `{}`\n  help: check the name and revision; a private one needs HF_TOKEN",
                self.commit
            ),
            Failure::Status { code: 429, .. } => anyhow!(
                "the hub limits the rate of requests for {id}\n  help: try again later, or set HF_TOKEN for a higher limit"
            ),
            Failure::Disk(error) => {
                anyhow!("cannot write in the hub's cache for {id}: {error}\n  help: make room, or set HF_HOME")
            }
            _ => anyhow!(
                "cannot reach the hub for {id}: {failure}\n  help: check the network, or set HF_ENDPOINT to a mirror"
            ),
        }
    }

    fn not_cached(&self, what: &str) -> anyhow::Error {
        anyhow!("{what} of {} is not in the cache, and the hub is offline\n  help: run once with a network", self.id)
    }

    /// Each file with its checksum, from the hub itself.
    fn tree(&self) -> Result<BTreeMap<String, Option<Checksum>>, Failure> {
        let (mut files, mut seen) = (BTreeMap::new(), HashSet::new());
        let mut next = Some(self.api(&format!("tree/{}?recursive=true&expand=false", self.commit)));
        while let Some(url) = next.take() {
            let (Value::Array(entries), link) = self.client.json(&url, Patience::Full)? else {
                return Err(Failure::Garbled("its list of files is no list".into()));
            };
            for entry in entries.iter().filter(|entry| entry["type"] == "file") {
                if let Some(path) = entry["path"].as_str().filter(|path| is_inside(path)) {
                    let checksum = entry["lfs"]["oid"].as_str().or(entry["oid"].as_str()).and_then(Checksum::parse);
                    files.insert(path.to_owned(), checksum);
                }
            }
            // A mirror's links point at the hub itself.
            next = link.map(|link| match link.split_once("/api/") {
                Some((_, rest)) => format!("{}/api/{rest}", self.client.settings.endpoint),
                None => link,
            });
            if !seen.insert(url) {
                return Err(Failure::Garbled("its list of files goes round in a circle".into()));
            }
        }
        Ok(files)
    }

    /// The path of every file.
    pub fn list(&self) -> Result<Vec<String>> {
        if let Some(mut paths) = self.cache.listing(&self.commit) {
            paths.retain(|path| is_inside(path));
            return Ok(paths);
        }
        if self.is_offline() {
            return Err(self.not_cached("the list of files"));
        }
        let paths: Vec<String> = self.tree().map_err(|failure| self.explain(failure))?.into_keys().collect();
        self.cache.set_listing(&self.commit, &paths);
        Ok(paths)
    }

    /// The path of every file or, where the hub cannot be asked, of the cached ones and those `needed` that are not known
    /// to be absent. Python loads a tokenizer without a listing.
    pub fn list_as_far_as_known(&self, needed: &[&str]) -> Result<Vec<String>> {
        if !self.is_offline() && !self.is_hub_down || self.cache.listing(&self.commit).is_some() {
            return self.list();
        }
        let unsettled = needed.iter().filter(|file| !self.cache.is_known_to_be_absent(&self.commit, file));
        Ok(self.cache.files(&self.commit).into_iter().chain(unsettled.map(|file| file.to_string())).collect())
    }

    /// The place of a file in the cache, fetched if need be.
    pub fn fetch(&self, file: &str) -> Result<PathBuf> {
        match self.cache.look_up(&self.commit, file) {
            Cached::Sound(path) => return Ok(path),
            Cached::Spoiled if self.is_offline() => return Err(self.not_cached(&format!("a sound copy of {file}"))),
            Cached::Absent if self.is_offline() => return Err(self.not_cached(file)),
            Cached::Spoiled | Cached::Absent => {}
        }
        let fetched = self.describe(file).and_then(|remote| {
            download::into_cache(&self.client, &remote, &self.cache)?;
            Ok(self.cache.link(&self.commit, file, &remote.checksum)?)
        });
        fetched.map_err(|failure| match failure {
            Failure::Status { code: 404, .. } => anyhow!("{} has no {file} at `{}`", self.id, self.commit),
            Failure::Garbled(how) => anyhow!(
                "the hub's answer for {file} of {} is wrong: {how}\n  help: try again; check any proxy or HF_ENDPOINT",
                self.id
            ),
            failure => self.explain(failure),
        })
    }

    fn describe(&self, file: &str) -> Result<RemoteFile, Failure> {
        let kind = if self.kind == RepoKind::Dataset { "datasets/" } else { "" };
        let (endpoint, path) = (&self.client.settings.endpoint, utf8_percent_encode(file, IN_A_PATH));
        let url = format!("{endpoint}/{kind}{}/resolve/{}/{path}", self.id, self.commit);
        let head = http::retrying(Patience::Full, || self.client.send(Method::HEAD, &url, 0))?;
        let own_size = header(&head, "content-length").filter(|_| head.status().is_success());
        let size =
            header(&head, "x-linked-size").or(own_size).and_then(|size| size.parse().ok()).filter(|size| *size > 0);
        // Some mirrors make up tags of their own.
        let checksum = match header(&head, "x-linked-etag").or(header(&head, "etag")).and_then(Checksum::parse) {
            Some(checksum) => checksum,
            None => self.tree()?.remove(file).flatten().ok_or_else(|| Failure::Garbled("it has no checksum".into()))?,
        };
        Ok(RemoteFile { url, size, checksum })
    }
}
