//! Paths such as `s3://bucket/key`. They are joined and shown as any other path is.

use std::io;
use std::path::Path;

use object_store::path::Path as Key;

const SCHEMES: [&str; 3] = ["s3://", "gs://", "az://"];

pub fn is_in_bucket(path: impl AsRef<Path>) -> bool {
    SCHEMES.iter().any(|scheme| path.as_ref().as_os_str().as_encoded_bytes().starts_with(scheme.as_bytes()))
}

pub struct Address<'a> {
    pub scheme: &'a str,
    pub bucket: &'a str,
    pub key: Key,
}

impl<'a> Address<'a> {
    pub fn of(path: &'a Path) -> io::Result<Self> {
        let invalid = |problem: String| io::Error::new(io::ErrorKind::InvalidInput, problem);
        let parts = path.to_str().and_then(|text| text.split_once("://"));
        let (scheme, rest) = parts.ok_or_else(|| invalid("an address in a bucket must be UTF-8".into()))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        // This message must not repeat the address.
        if bucket.is_empty() || !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            return Err(invalid(format!(
                "an address is {scheme}://BUCKET/KEY, with no keys, host or port\n  \
                 help: give those in variables, such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL"
            )));
        }
        let key = Key::parse(key).map_err(|_| {
            invalid(format!("{} has an empty part, `.`, `..` or a control character, which no key may", path.display()))
        })?;
        Ok(Self { scheme, bucket, key })
    }
}

/// A path on disk or on the hub passes, unless it is meant for a bucket and would make a folder such as `s3:`.
pub fn check_address(path: &str) -> io::Result<()> {
    if is_in_bucket(path) {
        return Address::of(Path::new(path)).map(drop);
    }
    match path.split_once(":/") {
        // One letter is a drive on Windows.
        Some((scheme, _)) if scheme != "hf" && scheme.len() > 1 && scheme.chars().all(char::is_alphanumeric) => {
            let help = "write s3://BUCKET/KEY, also for OSS, R2 and MinIO; download a file on the web first";
            Err(io::Error::other(format!(
                "a path cannot start with `{scheme}:/`, but for s3://, gs://, az:// and hf://\n  help: {help}"
            )))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_taken_as_it_is_written() {
        let address = Address::of(Path::new("s3://my.bucket/语料 a%20b/#1?/")).unwrap();
        assert_eq!((address.bucket, address.key.as_ref()), ("my.bucket", "语料 a%20b/#1?"));
        assert!(check_address("s3://bucket/a//b").is_err() && check_address("a//b").is_ok());
        assert!(["C:/data", "hf://datasets/a/b", "day 1:/a"].iter().all(|path| check_address(path).is_ok()));
    }

    #[test]
    fn keys_in_an_address_are_refused_and_not_repeated() {
        for address in ["s3://id:hush@bucket/a", "s3://id:hush/more@bucket/a", "az://bucket?sig=hush"] {
            assert!(!check_address(address).unwrap_err().to_string().contains("hush"));
        }
    }
}
