//! Files from the Hugging Face hub, through its standard cache, token and endpoint settings.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use hf_hub::repository::RepoTreeEntry;
use hf_hub::{HFClient, HFClientSync, HFError};

#[derive(Clone, Copy, PartialEq)]
pub enum RepoKind {
    Model,
    Dataset,
}

/// A repository at one commit.
pub struct Repo {
    client: HFClientSync,
    kind: RepoKind,
    id: String,
    pub commit: String,
    /// Only the cache is used.
    offline: bool,
}

/// The library has a type for each kind of repository.
macro_rules! on_repo {
    ($this:expr, $repo:ident => $call:expr) => {{
        let (owner, name) = hf_hub::split_id(&$this.id);
        match $this.kind {
            RepoKind::Model => {
                let $repo = $this.client.model(owner, name);
                $call
            }
            RepoKind::Dataset => {
                let $repo = $this.client.dataset(owner, name);
                $call
            }
        }
    }};
}

fn is_commit(revision: &str) -> bool {
    revision.len() == 40 && revision.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn is_inside(path: &str) -> bool {
    std::path::Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_)))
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
        let client =
            HFClient::builder().retry_max_attempts(4).retry_base_delay(Duration::from_millis(200)).build_sync()?;
        let offline = std::env::var("HF_HUB_OFFLINE")
            .is_ok_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
        let revision = revision.unwrap_or("main");
        let mut repo = Self { client, kind, id: id.to_owned(), commit: revision.to_owned(), offline };
        let reference = repo.folder().join("refs").join(revision);
        let cached =
            if is_commit(revision) { Some(revision.to_owned()) } else { std::fs::read_to_string(&reference).ok() };
        let asked =
            (!offline).then(|| on_repo!(repo, remote => remote.info().revision(revision).send().map(|info| info.sha)));
        repo.commit = match (asked, cached) {
            (Some(Ok(Some(commit))), _) if is_commit(&commit) => {
                // What lets a later offline run, ours or Python's, find this commit. A read-only cache does without.
                if let Some(refs) = reference.parent().filter(|_| commit != revision && is_inside(revision)) {
                    let _ = std::fs::create_dir_all(refs).and_then(|()| std::fs::write(&reference, &commit));
                }
                commit
            }
            (Some(Ok(_)), _) => return Err(anyhow!("the hub gave no commit for {id}")),
            (None | Some(Err(HFError::Request { .. })), Some(commit)) => {
                repo.offline = true;
                commit.trim().to_owned()
            }
            (None, None) => {
                return Err(anyhow!(
                    "{id} is not in the cache, and HF_HUB_OFFLINE is set\n  help: run once without it"
                ));
            }
            (Some(Err(error)), _) => return Err(repo.explain(error)),
        };
        Ok(repo)
    }

    fn folder(&self) -> PathBuf {
        let kind = if self.kind == RepoKind::Model { "models" } else { "datasets" };
        hf_hub::resolve_cache_dir().join(format!("{kind}--{}", self.id.replace('/', "--")))
    }

    fn explain(&self, error: HFError) -> anyhow::Error {
        let id = &self.id;
        match error {
            HFError::AuthRequired { .. } | HFError::Forbidden { .. } => anyhow!(
                "the hub refuses access to {id}: it is gated, private or misspelt\n  help: accept its terms on the hub, and set HF_TOKEN"
            ),
            HFError::RepoNotFound { .. } | HFError::RevisionNotFound { .. } => anyhow!(
                "{id} was not found on the hub at `{}`\n  help: check the name and revision; a private one needs HF_TOKEN",
                self.commit
            ),
            HFError::LocalEntryNotFound { path } => {
                anyhow!("{path} of {id} is not in the cache, and the hub is offline\n  help: run once with a network")
            }
            HFError::Request { source, .. } => {
                anyhow!(
                    "cannot reach the hub for {id}: {:#}\n  help: check the network, or set HF_ENDPOINT to a mirror",
                    anyhow!(source.without_url())
                )
            }
            other => anyhow!("the hub failed for {id}: {other}"),
        }
    }

    /// The path of every file.
    pub fn list(&self) -> Result<Vec<String>> {
        // The cache may hold only some of a commit's files, so what it holds is no listing.
        let saved = self.folder().join("recipe-listings").join(&self.commit);
        if let Some(paths) = std::fs::read(&saved).ok().and_then(|json| serde_json::from_slice(&json).ok()) {
            return Ok(paths);
        }
        if self.offline {
            return Err(self.explain(HFError::LocalEntryNotFound { path: "the list of files".into() }));
        }
        let entries = on_repo!(self, remote => remote.list_tree().revision(&self.commit).recursive(true).send());
        let files = entries.map_err(|error| self.explain(error))?.into_iter().filter_map(|entry| match entry {
            RepoTreeEntry::File { path, .. } if is_inside(&path) => Some(path),
            _ => None,
        });
        let paths: Vec<String> = files.collect();
        let _ = std::fs::create_dir_all(saved.with_file_name(""))
            .and_then(|()| std::fs::write(&saved, serde_json::to_vec(&paths)?));
        Ok(paths)
    }

    fn download(&self, file: &str) -> Result<PathBuf, HFError> {
        on_repo!(self, remote => remote.download_file().filename(file).revision(&self.commit).local_files_only(self.offline).send())
    }

    pub fn fetch(&self, file: &str) -> Result<PathBuf> {
        self.download(file).map_err(|error| self.explain(error))
    }

    pub fn fetch_if_there(&self, file: &str) -> Result<Option<PathBuf>> {
        match self.download(file) {
            Err(HFError::EntryNotFound { .. } | HFError::LocalEntryNotFound { .. }) => Ok(None),
            found => found.map(Some).map_err(|error| self.explain(error)),
        }
    }
}
