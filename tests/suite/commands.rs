use crate::support::*;

const HOSTILE: &str = "\u{1B}]0;title\u{7}\u{9B}31m<script>alert(1)</script>";

#[test]
fn preview_marks_rows_plainly_when_piped_and_in_colour_on_request() {
    let dir = Dir::with([chat(&["user: 鹅？", "assistant: 🦢 鹅"]), chat(&["user: alone"])]);
    let shown = dir.recipe("processor: sft").call("preview r.yaml").ok();
    assert!(
        shown.contains("‹<|im_start|>›user\n鹅？‹<|im_end|>›\n‹<|im_start|>›assistant\n⟦🦢 鹅‹<|im_end|>›⟧"),
        "{shown}"
    );
    assert!(shown.contains("in.jsonl:2 is dropped: no_reply") && !shown.contains('\u{1B}'));
    let coloured = Done::of(dir.command("preview r.yaml").env("CLICOLOR_FORCE", "1")).ok();
    assert!(coloured.contains("\u{1B}[32m🦢 鹅") && !coloured.contains('⟦'), "{coloured:?}");
    assert!(!dir.path("out").exists());
}

#[test]
fn data_steers_neither_the_terminal_nor_the_report() {
    let dir = Dir::with([chat(&[&format!("user: {HOSTILE}"), "assistant: ok"]), json!({HOSTILE: HOSTILE})]);
    let failed = dir.attempt("processor: sft");
    failed.fails(1, &["\\u{1b}]0;title"]);
    dir.run("processor: sft\non_error: skip");
    let shown = ["preview r.yaml", "preview r.yaml --json", "inspect out"]
        .map(|command| Done::of(dir.command(command).env("CLICOLOR_FORCE", "1")).ok());
    for text in shown.iter().chain([&failed.err]) {
        assert!(text.contains("title") && !text.contains("\u{1B}]") && !text.contains(['\u{7}', '\u{9B}']), "{text:?}");
    }
    let report = std::fs::read_to_string(dir.path("out/report.html")).unwrap();
    assert!(
        report.contains("&lt;script&gt;")
            && !report.contains("<script")
            && !report.contains("http:")
            && !report.contains("https:")
    );
    assert!(report.contains("<span class=\"trained\">ok</span>") && report.contains("rejected: missing_field"));
}

#[test]
fn encode_decode_and_render() {
    let dir = Dir::new();
    let call = |command: &str, text: &str| {
        Done::of(dir.command(&format!("tokenizer {command} -t")).arg(sample("tokenizer")).arg(text))
    };
    let written = " 天气\t不错 <eos>\n\n";
    assert_eq!(call("decode", &call("encode", written).ok()).ok(), written);
    assert_eq!(call("encode --parse", "<eos>").ok(), "[1]\n");
    call("decode", "5 99999").fails(1, &["99999 is not in the vocabulary"]);
    assert_eq!(
        call("render --generation-prompt", r#"{"prompt": "Hi"}"#).ok(),
        "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"
    );
}

#[test]
fn the_bundled_tokenizer_is_what_its_command_makes() {
    let dir = Dir::new();
    let special = "<bos> <eos> <pad> <|im_start|> <|im_end|> <mask> <fim_prefix> <fim_suffix> <fim_middle>";
    Done::of(
        dir.command(&format!("tokenizer train --output t --vocab-size 1000 --special-tokens {special} --input"))
            .arg(sample("*.jsonl")),
    )
    .ok();
    assert_eq!(dir.files("t").len(), 3);
    assert!(
        dir.files("t").iter().all(|(name, bytes)| std::fs::read(sample("tokenizer").join(name)).unwrap() == *bytes)
    );
}

#[test]
fn training_honours_its_limits() {
    let dir = Dir::with(Dice(18).documents(500, 50));
    dir.call("tokenizer train --input in.jsonl --output t --vocab-size 600 --max-token-length 4 --reserved 3").ok();
    let file = dir.lines("t/tokenizer.json").remove(0);
    let vocab = file["model"]["vocab"].as_object().unwrap();
    assert_eq!((vocab.len(), &vocab["<|reserved_2|>"]), (600, &json!(7)));
    assert_eq!(vocab.keys().skip(8).map(|token| token.chars().count()).max(), Some(4));
    dir.call("tokenizer train --input in.jsonl --output t").fails(1, &["holds a tokenizer already"]);
    dir.call("tokenizer train --input in.jsonl --output u --vocab-size 99").fails(1, &["between 261"]);
}

#[test]
fn flags_take_paths_from_the_current_folder() {
    let dir = Dir::with([json!({"prompt": "a", "response": "b"})]);
    dir.write("more.csv", "prompt,response\nc,d\ne,f\n");
    let manifest = Done::of(
        dir.command("run --json --input in.jsonl --input more.csv --limit 1 --output here")
            .arg(root().join("recipes/sft_belle.yaml")),
    )
    .json();
    assert!(manifest["rows"] == 2 && dir.path("here/manifest.json").exists());
    assert!(dir.call("completions bash").ok().contains("--overwrite"));
}

#[test]
fn nothing_that_is_meant_for_a_bucket_goes_to_a_folder() {
    let dir = Dir::with([json!({"text": "tide"})]);
    dir.recipe("processor: pt");
    for output in ["s3a://bucket/out", "S3://bucket/out", "s3:/bucket/out", "oss://bucket/out"] {
        dir.call(&format!("run r.yaml --output {output}")).fails(2, &["s3://BUCKET/KEY"]);
        dir.attempt(&format!("processor: pt\noutput: {output}")).fails(2, &["s3://BUCKET/KEY"]);
    }
    for arguments in ["tokenizer train --input in.jsonl --output s3://bucket/out", "check s3://bucket/r.yaml"] {
        // Should one make a request after all, it goes to this port.
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].map(|name| (name, "dummy"));
        Done::of(dir.command(arguments).envs(keys).env("AWS_ENDPOINT_URL", format!("http://{port}")))
            .fails(2, &["on disk"]);
    }
    assert!(dir.path("").read_dir().unwrap().all(|entry| !entry.unwrap().path().to_string_lossy().ends_with(':')));
}
