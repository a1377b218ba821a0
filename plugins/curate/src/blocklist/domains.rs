use std::borrow::Cow;
use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use recipe_core::prelude::Reject;
use url::Url;

/// The limit of DNS. It bounds the work on a made-up address.
const LONGEST_DOMAIN: usize = 253;

#[derive(Default)]
pub struct Domains(HashSet<u64>);

fn hash(domain: &str) -> u64 {
    FixedState::default().hash_one(domain.trim_end_matches('.'))
}

/// With or without a scheme.
fn parsed(address: &str) -> Option<Url> {
    let with_scheme = Url::parse(address).ok().filter(Url::has_host);
    with_scheme.or_else(|| Url::parse(&format!("http://{}", address.trim_start_matches('/'))).ok())
}

impl Domains {
    /// Also takes `*.name`, `https://name/` and the lines of a hosts file.
    pub fn add(&mut self, entry: &str) -> Result<(), String> {
        let is_plain =
            |name: &str| name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_'));
        let mut names: Vec<&str> = entry.split_whitespace().take_while(|name| !name.starts_with('#')).collect();
        if names.len() > 1 && names.remove(0).split('%').next().unwrap_or_default().parse::<IpAddr>().is_err() {
            return Err(format!("`{entry}` is no domain\n  help: write one on each line"));
        }
        for name in names.iter().map(|name| name.trim_start_matches(['*', '.'])) {
            let domain: Cow<str> = match name {
                _ if is_plain(name) => name.into(),
                _ => match parsed(name).filter(|_| !name.contains([',', ';', '"', '*'])) {
                    Some(url) if url.path() == "/" && url.query().is_none() => {
                        url.host_str().unwrap_or_default().to_owned().into()
                    }
                    Some(_) => {
                        return Err(format!("`{name}` has a path\n  help: name the domain alone, or use a `filter`"));
                    }
                    None => return Err(format!("`{name}` is no domain")),
                },
            };
            self.0.insert(hash(&domain));
        }
        Ok(())
    }

    pub fn check(&self, address: &str) -> Result<(), Reject> {
        let url = parsed(address.trim());
        let Some(host) = url.as_ref().and_then(Url::host_str).filter(|host| host.len() <= LONGEST_DOMAIN) else {
            return Err(Reject::dropped("blocklist.bad_url").because("its address names no site"));
        };
        let mut domains = std::iter::successors(Some(host), |domain| Some(domain.split_once('.')?.1));
        match domains.find(|domain| self.0.contains(&hash(domain))) {
            Some(domain) => Err(Reject::dropped("blocklist.domains").because(format!("it is from {domain}"))),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_domain_covers_its_subdomains_and_nothing_else() {
        let mut domains = Domains::default();
        for entry in [
            "spam.test",
            "0.0.0.0 Ads.example # tracker",
            "*.例子.test",
            "https://whole.example/",
            "fe80::1%lo0 localhost",
        ] {
            domains.add(entry).unwrap();
        }
        for blocked in [
            "https://A.SPAM.test.:8080/x",
            "spam.test/x",
            "http://u:p@ads.example",
            "http://www.例子.test",
            "//whole.example",
        ] {
            assert_eq!(domains.check(blocked).unwrap_err().reason, "blocklist.domains", "{blocked}");
        }
        for fine in [
            "https://notspam.test",
            "https://spam.test.example/",
            "https://ok.example/?to=spam.test",
            "http://spam.test@ok.example",
        ] {
            assert_eq!(domains.check(fine), Ok(()), "{fine}");
        }
        assert!(domains.add("site.example/forum").is_err() && domains.add("a.example, b.example").is_err());
    }
}
