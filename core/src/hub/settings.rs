//! The environment variables that every client of the hub obeys.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use url::{Origin, Url};

pub struct Settings {
    /// Without a slash at its end.
    pub endpoint: String,
    pub origin: Origin,
    pub token: Option<String>,
    pub cache: PathBuf,
    pub is_offline: bool,
    /// How long a question to the hub, and a download, may go without a byte.
    pub answer_timeout: Duration,
    pub download_timeout: Duration,
}

fn text(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn path(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    Some(path.strip_prefix("~").ok().and_then(|rest| Some(env::home_dir()?.join(rest))).unwrap_or(path))
}

fn is_set(name: &str) -> bool {
    text(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

fn seconds(name: &str, default: u64) -> Duration {
    const A_DAY: u64 = 86_400;
    Duration::from_secs(text(name).and_then(|value| value.parse().ok()).unwrap_or(default).clamp(1, A_DAY))
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let caches = path("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| caches.join("huggingface"));
        let saved_token = || std::fs::read_to_string(path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"))).ok();
        let token = text("HF_TOKEN").or_else(|| text("HUGGING_FACE_HUB_TOKEN")).or_else(saved_token);
        let endpoint = text("HF_ENDPOINT").unwrap_or("https://huggingface.co".into()).trim_end_matches('/').to_owned();
        Ok(Self {
            origin: Url::parse(&endpoint).context("HF_ENDPOINT is no URL")?.origin(),
            endpoint,
            token: token
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty() && !is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            cache: path("HF_HUB_CACHE").or_else(|| path("HUGGINGFACE_HUB_CACHE")).unwrap_or_else(|| home.join("hub")),
            is_offline: is_set("HF_HUB_OFFLINE"),
            answer_timeout: seconds("HF_HUB_ETAG_TIMEOUT", 10),
            download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT", 60),
        })
    }
}
