//! The keys that `aws configure` saves. `object_store` reads variables alone.

use std::env;
use std::io;
use std::path::PathBuf;

use configparser::ini::Ini;
use object_store::aws::AmazonS3ConfigKey as Setting;

/// `variable` can name another file. One that is not there is empty.
fn load(variable: &str, name: &str) -> io::Result<Ini> {
    let path = env::var_os(variable).map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".aws").join(name)));
    let mut file = Ini::new_cs();
    // A secret may hold `#` or `;`.
    file.set_inline_comment_symbols(Some(&[]));
    if let Some(path) = path.filter(|path| path.is_file()) {
        // The parser's message may quote a key.
        file.load(&path).map_err(|_| io::Error::other(format!("cannot read the settings in {}", path.display())))?;
    }
    Ok(file)
}

/// The settings of the profile in use. Its keys come only if the caller `wants_keys`.
pub fn settings(wants_keys: bool) -> io::Result<Vec<(Setting, String)>> {
    let chosen = env::var("AWS_PROFILE").ok().filter(|name| !name.is_empty());
    let name = chosen.as_deref().unwrap_or("default");
    let section = if name == "default" { name.to_owned() } else { format!("profile {name}") };
    let (credentials, config) =
        (load("AWS_SHARED_CREDENTIALS_FILE", "credentials")?, load("AWS_CONFIG_FILE", "config")?);
    let get = |key: &str| credentials.get(name, key).or_else(|| config.get(&section, key));

    let mut keys = vec![("region", Setting::Region), ("endpoint_url", Setting::Endpoint)];
    if wants_keys {
        // Or the run would go on under the machine's own role.
        if chosen.is_some() && get("aws_access_key_id").is_none() {
            return Err(io::Error::other(format!(
                "the profile `{name}` has no keys of its own\n  \
                 help: for a role or single sign-on, run eval \"$(aws configure export-credentials --format env)\""
            )));
        }
        keys.extend([
            ("aws_access_key_id", Setting::AccessKeyId),
            ("aws_secret_access_key", Setting::SecretAccessKey),
            ("aws_session_token", Setting::Token),
        ]);
    }
    Ok(keys.into_iter().filter_map(|(key, setting)| Some((setting, get(key)?))).collect())
}
