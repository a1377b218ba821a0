//! A hub that fails, lies, stalls or is a mirror.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::mock_hub::*;
use crate::support::*;

struct Setup {
    dir: Dir,
    endpoint: String,
    hub: Arc<Hub>,
}

impl Setup {
    /// A data set of one file, which says `word`.
    fn new(word: &str) -> Self {
        let rag = ("additional_chat_templates/rag.jinja", recipe_core::tokenizer::CHATML.into());
        let (endpoint, hub) = Hub::default()
            .with("o/d", [("a.jsonl", says(word))])
            .with("o/m", bundled_model().into_iter().chain([rag]))
            .serve();
        let dir = Dir::with([chat(&["user: a", "assistant: b"])]);
        dir.recipe("processor: text\ninput: hf://datasets/o/d");
        Self { dir, endpoint, hub }
    }

    fn command(&self) -> Command {
        let mut command = online(&self.dir, &self.endpoint, "run r.yaml --json --overwrite");
        command.env("HF_TOKEN", "secret").env("HF_HUB_ETAG_TIMEOUT", "1").env("HF_HUB_DOWNLOAD_TIMEOUT", "2");
        command
    }

    fn run(&self) -> Done {
        Done::of(&mut self.command())
    }

    #[track_caller]
    fn word(&self) -> Value {
        self.dir.split(&self.run().json(), "train")[0]["text"].clone()
    }

    /// `answer` is given to the first download of the file only.
    fn once(&self, answer: impl Fn() -> Option<Answer> + Send + Sync + 'static) {
        let asked = AtomicUsize::new(0);
        self.hub.hook(move |request| {
            if request.downloads("a.jsonl") && asked.fetch_add(1, Ordering::Relaxed) == 0 { answer() } else { None }
        });
    }

    fn downloads(&self) -> Vec<usize> {
        self.hub
            .log
            .lock()
            .unwrap()
            .iter()
            .filter(|request| request.downloads("a.jsonl"))
            .map(|request| request.from_byte)
            .collect()
    }
}

#[test]
fn nothing_enters_the_cache_unless_its_status_size_and_hash_are_right() {
    let setup = Setup::new("real");
    type Wrong = fn() -> Answer;
    let wrong: [(Wrong, &str); 3] = [
        (|| Answer::status(403), "refuses"),
        (|| Answer::of(says("fake")), "checksum"),
        (|| Answer::of("<html>A longer login page"), "size"),
    ];
    for (answer, problem) in wrong {
        setup.hub.hook(move |request| request.downloads("a.jsonl").then(answer));
        setup.run().fails(1, &[problem]);
        assert!(setup.dir.files("hf/hub/datasets--o--d/blobs").is_empty());
    }
    setup.hub.hook(|_| None);
    assert_eq!(setup.word(), "real");
}

#[test]
fn a_spoiled_blob_is_noticed_and_fetched_again() {
    let setup = Setup::new("real");
    setup.word();
    let blob = format!("hf/hub/datasets--o--d/blobs/{}", git_id(&says("real")));
    setup.dir.write(&blob, says("an error page"));
    setup.dir.call("run r.yaml --overwrite").fails(1, &["a sound copy of a.jsonl"]);
    assert!(setup.word() == "real" && std::fs::read(setup.dir.path(&blob)).unwrap() == says("real"));
}

#[test]
fn a_rate_limit_is_waited_out() {
    for (name, value) in [("Retry-After", "1"), ("RateLimit", "\"resolvers\";r=0;t=1")] {
        let setup = Setup::new("real");
        setup.once(move || Some(Answer::status(429).with(name, value)));
        let done = setup.run();
        assert!(done.err.contains("a wait of 1 s"), "{}", done.err);
        done.ok();
    }
}

#[test]
fn a_full_cache_serves_when_the_hub_is_down_limited_or_silent() {
    let setup = Setup::new("real");
    setup.dir.recipe("processor: text\ninput: hf://datasets/o/d\ntokenizer: o/m");
    setup.word();
    let silent = || {
        std::thread::sleep(Duration::from_secs(600));
        Answer::status(200)
    };
    for answer in [(|| Answer::status(503)) as fn() -> Answer, || Answer::status(429).with("Retry-After", 300), silent]
    {
        setup.hub.hook(move |_| Some(answer()));
        assert_eq!(setup.word(), "real");
    }
}

#[test]
fn a_cut_download_resumes_and_a_stalled_one_is_tried_again() {
    let setup = Setup::new("real");
    setup.once(|| Some(Answer::of(&says("real")[..7]).with("Content-Length", says("real").len())));
    assert!(setup.word() == "real" && setup.downloads() == [0, 7]);

    let setup = Setup::new("real");
    setup.once(|| {
        std::thread::sleep(Duration::from_secs(600));
        None
    });
    assert!(setup.word() == "real" && setup.downloads() == [0, 0]);
}

#[test]
fn a_second_process_waits_for_the_first_ones_download() {
    let setup = Setup::new("real");
    setup.once(|| {
        std::thread::sleep(Duration::from_secs(1));
        None
    });
    let start = |output| {
        setup
            .command()
            .env("HF_HUB_DOWNLOAD_TIMEOUT", "99")
            .args(["--output", output])
            .stdout(Stdio::null())
            .spawn()
            .unwrap()
    };
    for mut child in ["one", "two"].map(start) {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(setup.downloads(), [0]);
}

#[test]
fn large_files_come_from_another_host_which_never_sees_the_token() {
    let (setup, (elsewhere, other)) = (Setup::new("unused"), Hub::default().serve());
    other.hook(|request| Some(Answer::of(if request.target == "/cdn" { says("large") } else { "[]".into() })));
    setup.hub.hook(move |request| match request.target.rsplit('/').nth(1)? {
        "tree" => Some(
            Answer::of(r#"[{"type": "file", "path": "a.jsonl"}]"#)
                .with("Link", format!("<{elsewhere}/page2>; rel=\"next\"")),
        ),
        COMMIT => {
            let moved =
                Answer::status(302).with("Location", format!("{elsewhere}/cdn")).with("X-Xet-Hash", "ab".repeat(32));
            Some(
                moved
                    .with("X-Linked-ETag", hex(&ring::digest::SHA256, &says("large")))
                    .with("X-Linked-Size", says("large").len()),
            )
        }
        _ => None,
    });
    assert_eq!(setup.word(), "large");
    assert!(setup.hub.log.lock().unwrap().iter().all(|request| request.has_token));
    assert_eq!(other.log.lock().unwrap().iter().map(|request| request.has_token).collect::<Vec<_>>(), [false, false]);
}

#[test]
fn a_mirror_with_tags_of_its_own_is_checked_against_the_listing() {
    let setup = Setup::new("real");
    setup.hub.hook(|request| {
        request.target.ends_with("a.jsonl").then(|| Answer::of(says("real")).with("ETag", "\"5f-1c\""))
    });
    assert_eq!(setup.word(), "real");
}

#[test]
fn offline_a_file_that_is_not_cached_is_not_taken_as_absent() {
    let setup = Setup::new("real");
    setup.dir.recipe("processor: sft\ntokenizer: o/m");
    setup.hub.hook(|request| request.target.ends_with("/chat_template.jinja").then(|| Answer::status(403)));
    setup.run().fails(2, &["refuses"]);
    setup.dir.call("run r.yaml").fails(2, &["chat_template.jinja of o/m is not in the cache"]);
    setup.hub.hook(|_| None);
    setup.run().ok();
    // As Python leaves it: with no listing, and a marker for each file that is absent.
    std::fs::remove_dir_all(setup.dir.path("hf/hub/models--o--m/recipe-listings")).unwrap();
    setup.dir.write(&format!("hf/hub/models--o--m/.no_exist/{COMMIT}/config.json"), "");
    setup.dir.call("run r.yaml").fails(2, &["special_tokens_map.json of o/m is not in the cache"]);
    setup.dir.write(&format!("hf/hub/models--o--m/.no_exist/{COMMIT}/special_tokens_map.json"), "");
    assert!(setup.dir.call("run r.yaml").ok().contains("up to date"));
}

#[test]
fn revisions_with_slashes_and_named_templates_are_found() {
    let setup = Setup::new("real");
    for address in ["@refs/convert/parquet", "@refs%2Fconvert%2Fparquet", "@refs/convert/parquet/*.jsonl"] {
        setup.dir.recipe(&format!("processor: text\ninput: hf://datasets/o/d{address}"));
        assert_eq!(setup.word(), "real");
    }
    setup.dir.recipe("processor: sft\ntokenizer: {path: o/m, chat_template: rag}");
    setup.run().ok();
}
