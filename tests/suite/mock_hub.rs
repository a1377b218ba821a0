//! A loopback server that follows the hub's documented API, and misbehaves on request.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use ring::digest::{Algorithm, SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::support::*;

pub const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    pub target: String,
    pub has_token: bool,
    pub from_byte: usize,
}

impl Request {
    pub fn downloads(&self, file: &str) -> bool {
        self.method == "GET" && self.target.ends_with(file)
    }
}

pub struct Answer {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: b"An error page".to_vec() }
    }

    pub fn of(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }
}

pub fn hex(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    digest(algorithm, bytes).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn git_id(bytes: &[u8]) -> String {
    hex(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())
}

type Hook = Arc<dyn Fn(&Request) -> Option<Answer> + Send + Sync>;

#[derive(Default)]
pub struct Hub {
    /// By repository id, then by path.
    repos: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    hook: Mutex<Option<Hook>>,
    pub log: Mutex<Vec<Request>>,
}

impl Hub {
    pub fn with(mut self, repo: &str, files: impl IntoIterator<Item = (&'static str, Vec<u8>)>) -> Self {
        self.repos.insert(repo.into(), files.into_iter().map(|(path, bytes)| (path.into(), bytes)).collect());
        self
    }

    /// From now on `hook` may answer first.
    pub fn hook(&self, hook: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) {
        *self.hook.lock().unwrap() = Some(Arc::new(hook));
    }

    fn answer(&self, request: &Request) -> Answer {
        let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
        let parts: Vec<&str> =
            path.split('/').skip_while(|part| ["", "api", "datasets", "models"].contains(part)).collect();
        let id = parts[..2].join("/");
        let Some(files) = self.repos.get(&id) else { return Answer::status(404) };
        match parts[2..] {
            [_, revision, ..] if !["main", "v1", "refs%2Fconvert%2Fparquet", COMMIT].contains(&revision) => {
                Answer::status(404)
            }
            ["revision", _] => Answer::of(json!({"id": id, "sha": COMMIT}).to_string()),
            ["tree", ..] => {
                let page: usize = query.split("cursor=").nth(1).map_or(0, |page| page.parse().unwrap());
                let entry =
                    |(path, bytes): (&String, &Vec<u8>)| json!({"type": "file", "oid": git_id(bytes), "path": path});
                let answer = Answer::of(files.iter().skip(2 * page).take(2).map(entry).collect::<Value>().to_string());
                // As a mirror does, it names another host than itself, where nothing listens.
                let next = format!("<http://127.0.0.1:1{path}?recursive=true&cursor={}>; rel=\"next\"", page + 1);
                if files.len() > 2 * page + 2 { answer.with("Link", next) } else { answer }
            }
            _ if id.ends_with("gated") && !request.has_token => Answer::status(401),
            _ => match (files.get(&parts[4..].join("/")), request.from_byte) {
                (Some(bytes), 0) => Answer::of(&bytes[..]).with("ETag", format!("\"{}\"", git_id(bytes))),
                (Some(bytes), from) => {
                    let range = format!("bytes {from}-{}/{}", bytes.len() - 1, bytes.len());
                    Answer { status: 206, ..Answer::of(&bytes[from..]).with("Content-Range", range) }
                }
                (None, _) => Answer::status(404),
            },
        }
    }

    fn reply(&self, mut stream: TcpStream) {
        let head: Vec<String> =
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, target, _] = head.first().map_or(Vec::new(), |line| line.split(' ').collect())[..] else { return };
        let from_byte = head.iter().find_map(|line| line.split_once("bytes=")?.1.trim_end_matches('-').parse().ok());
        let has_token = head.iter().any(|line| line.ends_with("Bearer secret"));
        let request =
            Request { method: method.into(), target: target.into(), has_token, from_byte: from_byte.unwrap_or(0) };
        self.log.lock().unwrap().push(request.clone());
        let hook = self.hook.lock().unwrap().clone();
        let mut answer = hook.and_then(|hook| hook(&request)).unwrap_or_else(|| self.answer(&request));
        if answer.headers.iter().all(|(name, _)| *name != "Content-Length") {
            answer.headers.push(("Content-Length", answer.body.len().to_string()));
        }
        let headers: String = answer.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("HTTP/1.1 {} X\r\n{headers}Connection: close\r\n\r\n", answer.status);
        // A client that has timed out is gone.
        let _ = stream.write_all(&[head.as_bytes(), if method == "HEAD" { &[] } else { &answer.body }].concat());
    }

    pub fn serve(self) -> (String, Arc<Self>) {
        let (listener, hub) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(self));
        let served = (format!("http://{}", listener.local_addr().unwrap()), hub.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let hub = hub.clone();
                std::thread::spawn(move || hub.reply(stream.unwrap()));
            }
        });
        served
    }
}

pub fn online(dir: &Dir, endpoint: &str, arguments: &str) -> std::process::Command {
    let mut command = dir.command(arguments);
    command
        .env_remove("HF_HUB_OFFLINE")
        .env_remove("HF_TOKEN")
        .env("HF_ENDPOINT", endpoint)
        .env("NO_PROXY", "127.0.0.1");
    command
}

pub fn says(word: &str) -> Vec<u8> {
    jsonl([json!({"text": word})]).into()
}

pub fn bundled_model() -> [(&'static str, Vec<u8>); 3] {
    ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
        .map(|name| (name, std::fs::read(sample("tokenizer").join(name)).unwrap()))
}
