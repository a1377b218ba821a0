//! Requests to the hub: the token goes to its origin alone, and what may pass is tried again.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde_json::Value;
use ureq::http::{Method, Request, Response};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};
use url::Url;

use super::settings::Settings;

const MOST_REDIRECTS: usize = 10;
/// The hub counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);

#[derive(Debug)]
pub enum Failure {
    Status {
        code: u16,
        wait: Option<Duration>,
    },
    Timeout,
    Network(String),
    /// A download that has got further, and then stopped.
    Cut,
    /// An answer that is not what was asked for.
    Garbled(String),
    Disk(io::Error),
}

impl Failure {
    pub fn may_pass(&self) -> bool {
        match self {
            Failure::Status { code, .. } => matches!(code, 408 | 429 | 500..),
            Failure::Disk(_) => false,
            _ => true,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Failure::Status { code, .. } => write!(f, "status {code}"),
            Failure::Timeout => f.write_str("it timed out"),
            Failure::Cut => f.write_str("the download was cut"),
            Failure::Network(what) | Failure::Garbled(what) => f.write_str(what),
            Failure::Disk(error) => error.fmt(f),
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Failure::Disk(error)
    }
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        if matches!(error, ureq::Error::Timeout(_)) { Failure::Timeout } else { Failure::Network(error.to_string()) }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Patience {
    Full,
    /// The cache can answer too.
    Little,
}

pub fn retrying<T>(patience: Patience, mut attempt: impl FnMut() -> Result<T, Failure>) -> Result<T, Failure> {
    let (mut failures, mut waited) = (0, Duration::ZERO);
    loop {
        let failure = match attempt() {
            Err(failure) if failure.may_pass() => failure,
            outcome => return outcome,
        };
        match failure {
            Failure::Cut => failures = 0,
            Failure::Timeout | Failure::Status { wait: Some(_), .. } if patience == Patience::Little => {
                return Err(failure);
            }
            Failure::Status { wait: Some(wait), .. } if waited + wait <= LONGEST_WAIT => {
                eprintln!("note: the hub asks for a wait of {} s", wait.as_secs());
                std::thread::sleep(wait);
                waited += wait;
            }
            _ if failures == if patience == Patience::Full { 4 } else { 2 } => return Err(failure),
            _ => {
                std::thread::sleep(Duration::from_millis(200 << failures));
                failures += 1;
            }
        }
    }
}

#[expect(deprecated, reason = "the other provider adds minutes to the build")]
pub fn cryptography() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn header<'r>(response: &'r Response<Body>, name: &str) -> Option<&'r str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Retry-After: 15`, or `RateLimit: "api";r=0;t=15`.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let reset = limit.and_then(|limit| limit.split(';').find_map(|part| part.trim().strip_prefix("t=")));
    let seconds: u32 =
        [header(response, "retry-after"), reset].into_iter().flatten().filter_map(|text| text.parse().ok()).max()?;
    Some(Duration::from_secs(seconds.max(1).into()))
}

pub struct Client {
    agent: Agent,
    pub settings: Settings,
}

impl Client {
    pub fn new(settings: Settings) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(cryptography()));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("recipe/", env!("CARGO_PKG_VERSION")))
            .timeout_resolve(Some(settings.answer_timeout))
            .timeout_connect(Some(settings.answer_timeout));
        Self { agent: config.build().into(), settings }
    }

    /// Asks for the bytes from `offset` on, through any redirects. A HEAD stops at one that describes the file.
    pub fn send(&self, method: Method, url: &str, offset: u64) -> Result<Response<Body>, Failure> {
        let garbled = |error: &dyn fmt::Display| Failure::Garbled(format!("it gives a bad address: {error}"));
        let is_download = method == Method::GET && url.contains("/resolve/");
        let timeout = if is_download { self.settings.download_timeout } else { self.settings.answer_timeout };
        let mut url = Url::parse(url).map_err(|error| garbled(&error))?;
        for _ in 0..MOST_REDIRECTS {
            let mut request =
                Request::builder().method(&method).uri(url.as_str()).header("accept-encoding", "identity");
            if let Some(token) = self.settings.token.as_ref().filter(|_| url.origin() == self.settings.origin) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            if offset > 0 {
                request = request.header("range", format!("bytes={offset}-"));
            }
            let request = self.agent.configure_request(request.body(()).map_err(|error| garbled(&error))?);
            let response = self.agent.run(request.timeout_per_read(Some(timeout)).build())?;
            let (status, describes_file) =
                (response.status(), method == Method::HEAD && header(&response, "x-linked-etag").is_some());
            match header(&response, "location") {
                Some(_) if status.is_redirection() && describes_file => return Ok(response),
                Some(location) if status.is_redirection() => {
                    url = url.join(location).map_err(|error| garbled(&error))?
                }
                _ if status.is_success() => return Ok(response),
                _ => return Err(Failure::Status { code: status.as_u16(), wait: asked_wait(&response) }),
            }
        }
        Err(Failure::Garbled("it redirects without end".into()))
    }

    /// An answer of the API, and the address of its next page.
    pub fn json(&self, url: &str, patience: Patience) -> Result<(Value, Option<String>), Failure> {
        retrying(patience, || {
            let mut response = self.send(Method::GET, url, 0)?;
            let next =
                header(&response, "link").and_then(|links| links.split('<').find(|link| link.contains("rel=\"next\"")));
            let next =
                next.and_then(|link| link.split('>').next()).and_then(|link| Url::parse(url).ok()?.join(link).ok());
            let body = response.body_mut().with_config().limit(256 << 20).read_to_vec()?;
            let json = serde_json::from_slice(&body).map_err(|_| Failure::Garbled("its answer is not JSON".into()))?;
            Ok((json, next.map(String::from)))
        })
    }
}
