//! One client for each bucket, and the threads that its requests run on.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::multipart::MultipartStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use tokio::runtime::Runtime;

use super::address::Address;
use super::{failure, profile};
use crate::threads::locked;

pub trait Client: ObjectStore + MultipartStore {}
impl<T: ObjectStore + MultipartStore> Client for T {}

pub struct Connection {
    pub client: Box<dyn Client>,
    pub runtime: &'static Runtime,
    /// The start of its objects' paths.
    pub root: String,
    /// Whether the server has refused a write for its condition.
    pub refuses_conditions: AtomicBool,
}

/// All that a client is made from. A notebook may change the variables between runs.
#[derive(PartialEq, Eq, Hash)]
struct Origin {
    root: String,
    variables: Vec<(std::ffi::OsString, std::ffi::OsString)>,
}

struct Connections {
    /// A process that was forked has none of the runtime's threads.
    process: u32,
    runtime: &'static Runtime,
    open: HashMap<Origin, Arc<Connection>>,
}

static CONNECTIONS: Mutex<Option<Connections>> = Mutex::new(None);

/// Whether a variable holds keys or settings for buckets.
fn is_for_buckets(name: &std::ffi::OsStr) -> bool {
    ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}

/// For hiccups. [`super::Object`] waits out longer trouble, and also what the library does not try again.
fn retries() -> RetryConfig {
    RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() }
}

/// The library takes an endpoint for that of one bucket, and would use it for any other as well.
fn with_bucket_in_host(endpoint: &str, bucket: &str) -> String {
    match endpoint.split_once("://") {
        Some((scheme, host)) if !host.starts_with(&format!("{bucket}.")) => format!("{scheme}://{bucket}.{host}"),
        _ => endpoint.to_owned(),
    }
}

fn s3(bucket: &str) -> io::Result<AmazonS3Builder> {
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries());
    let is_set = |builder: &AmazonS3Builder, setting| builder.get_config_value(&setting).is_some();
    let is_on = |builder: &AmazonS3Builder, setting| {
        let value = builder.get_config_value(&setting).unwrap_or_default().to_lowercase();
        ["1", "true", "on", "yes", "y"].contains(&&*value)
    };
    let is_anonymous = is_on(&builder, Setting::SkipSignature);
    let has_keys = is_set(&builder, Setting::AccessKeyId) || is_set(&builder, Setting::WebIdentityTokenFile);
    for (setting, value) in profile::settings(!has_keys && !is_anonymous)? {
        if !is_set(&builder, setting) {
            builder = builder.with_config(setting, value);
        }
    }
    let endpoint = builder.get_config_value(&Setting::S3Endpoint).or(builder.get_config_value(&Setting::Endpoint));
    let endpoint = endpoint.unwrap_or_default();
    // As other clients do: whoever writes http:// means it.
    if endpoint.starts_with("http://") {
        builder = builder.with_config(Setting::Client(ClientConfigKey::AllowHttp), "true");
    }
    // Alibaba's OSS takes no other kind of request.
    if endpoint.contains(".aliyuncs.com") || !endpoint.is_empty() && is_on(&builder, Setting::VirtualHostedStyleRequest)
    {
        let endpoint = with_bucket_in_host(endpoint.trim_end_matches('/'), bucket);
        builder = builder.with_virtual_hosted_style_request(true).with_config(Setting::S3Endpoint, endpoint);
    }
    // The library's 30 s are too few for the server to copy a large shard.
    if std::env::var_os("AWS_TIMEOUT").is_none() {
        builder = builder.with_config(Setting::Client(ClientConfigKey::Timeout), "90s");
    }
    Ok(builder)
}

fn client(Address { scheme, bucket, .. }: &Address) -> io::Result<Box<dyn Client>> {
    fn boxed(built: object_store::Result<impl Client>) -> io::Result<Box<dyn Client>> {
        Ok(Box::new(built.map_err(failure::in_words)?))
    }
    // It fails if the program has chosen already.
    let _ = crate::hub::cryptography().install_default();
    match *scheme {
        "gs" => boxed(GoogleCloudStorageBuilder::from_env().with_bucket_name(*bucket).with_retry(retries()).build()),
        "az" => boxed(MicrosoftAzureBuilder::from_env().with_container_name(*bucket).with_retry(retries()).build()),
        _ => boxed(s3(bucket)?.build()),
    }
}

pub fn connect(address: &Address) -> io::Result<Arc<Connection>> {
    connect_by(format!("{}://{}", address.scheme, address.bucket), || client(address))
}

fn connect_by(root: String, client: impl FnOnce() -> io::Result<Box<dyn Client>>) -> io::Result<Arc<Connection>> {
    let (mut all, process) = (locked(&CONNECTIONS), std::process::id());
    // Dropping them would wait for threads that this process does not have.
    std::mem::forget(all.take_if(|all| all.process != process));
    let all = match &mut *all {
        Some(all) => all,
        none => {
            let threads = crate::threads::cores().min(16);
            let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
            none.insert(Connections { process, runtime: Box::leak(runtime.into()), open: HashMap::new() })
        }
    };
    let variables = std::env::vars_os().filter(|(name, _)| is_for_buckets(name)).collect();
    let origin = Origin { root: root.clone(), variables };
    if let Some(connection) = all.open.get(&origin) {
        return Ok(connection.clone());
    }
    let connection =
        Arc::new(Connection { client: client()?, runtime: all.runtime, root, refuses_conditions: false.into() });
    all.open.insert(origin, connection.clone());
    Ok(connection)
}

#[cfg(test)]
pub fn in_memory() -> std::path::PathBuf {
    let root = format!("s3://{}", crate::store::unique_name());
    connect_by(root.clone(), || Ok(Box::new(object_store::memory::InMemory::new()))).unwrap();
    root.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_that_names_one_bucket_never_serves_another() {
        for endpoint in ["https://oss.example", "https://web.oss.example"] {
            assert_eq!(with_bucket_in_host(endpoint, "web"), "https://web.oss.example");
        }
        assert_eq!(with_bucket_in_host("https://web.oss.example", "code"), "https://code.web.oss.example");
    }
}
