use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use recipe_core::abi::{self, RawCells, RawChat, RawHost, RawMessage, RawProcessor, RawReject, RawValue};
use recipe_core::abi::{RawConversation, RawDetails, RawGauge, RawStep, RawStepHost, RawWeight};
use recipe_core::prelude::{Kind, Role, TRAINED, Verdict};

use crate::support::*;

/// Builds the Rust plugins once, in debug mode whatever the host's. Returns a library's path without prefix and suffix.
pub fn built(name: &str) -> PathBuf {
    static BUILT: OnceLock<()> = OnceLock::new();
    let target = Path::new(RECIPE).ancestors().nth(2).unwrap();
    let packages = ["fim", "judge", "faulty", "exported-sft"].into_iter().flat_map(|name| ["-p", name]);
    BUILT.get_or_init(|| {
        drop(
            Done::of(
                Command::new(env!("CARGO"))
                    .arg("build")
                    .args(packages)
                    .arg("--target-dir")
                    .arg(target)
                    .current_dir(root()),
            )
            .ok(),
        )
    });
    target.join("debug").join(name)
}

pub fn compile(dir: &Dir, name: &str, source: &str) {
    compile_against(&root().join("core/include"), dir, name, source);
}

pub fn compile_against(headers: &Path, dir: &Dir, name: &str, source: &str) {
    dir.write("plugin.c", source);
    let flags = [
        "-shared",
        "-fPIC",
        "-Wall",
        "-Wextra",
        "-Werror",
        "plugin.c",
        "-o",
        &format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"),
        "-I",
    ];
    Done::of(Command::new("cc").args(flags).arg(headers).current_dir(dir.path(""))).ok();
}

fn c_example() -> String {
    std::fs::read_to_string(root().join("plugins/reverse-c/reverse.c")).unwrap()
}

#[test]
fn sft_through_the_abi_gives_the_same_bytes() {
    let dir = Dir::new();
    let odd = r#"{"messages": [{"role": "user", "content": "<eos>"}, {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"n": [1e-5, 123456789012345678901, true, null]}}]}]}"#;
    dir.write(
        "odd.jsonl",
        format!("{odd}\n{{\"messages\": [{{\"role\": \"bot2\"}}]}}\n{{\"prompt\": \"a\", \"response\": \"\"}}\n"),
    );
    let keys = format!(
        "input: {}\non_error: skip\nmax_length: 700\npack: best_fit\noutput: out",
        json!([sample("belle.jsonl"), sample("tools.jsonl"), "odd.jsonl"])
    );
    let outcome = |processor: &str| {
        let manifest = dir.run(&format!(
            "{keys}\nplugins: [{}]\nprocessor: {{{processor}: {{system: Be kind.}}}}",
            json!(built("exported-sft"))
        ));
        (
            dir.files("out/data"),
            dir.lines("out/rejects.jsonl"),
            manifest["notes"].clone(),
            manifest["records"]["kept"].clone(),
        )
    };
    assert!(outcome("exported_sft") == outcome("sft"));
    assert_eq!(outcome("sft").3, 11);
}

#[test]
fn the_rust_examples_run_and_are_listed() {
    let dir = Dir::new();
    let run = |name: &str, more: &str| {
        let mut command = dir.command(&format!(
            "run --json --overwrite --output out --set plugins=[] --set output.format=jsonl {more} --plugin"
        ));
        dir.split(
            &Done::of(command.arg(built(name)).arg(root().join(format!("plugins/{name}/recipe.yaml")))).json(),
            "train",
        )
    };
    assert!(run("fim", "") == run("fim", "--threads 3") && run("fim", "") != run("fim", "--set seed=2"));
    let judged = Done::of(
        dir.command("preview --json --set plugins=[] --plugin")
            .arg(built("judge"))
            .arg(root().join("plugins/judge/recipe.yaml")),
    )
    .json();
    let verdicts: Vec<String> = list(&judged[0]["rows"]).iter().map(|row| turns(&marked_row(row))).collect();
    assert!(verdicts[0].ends_with("assistant: ⟦A⟧") && verdicts[1].ends_with("assistant: ⟦B⟧"), "{verdicts:?}");
    let scored = format!(
        "--input {} --set processor={{\"judge\":{{\"from\":\"completions\",\"text\":\"response\",\"score\":\"overall_score\"}}}}",
        sample("jobs/scored.jsonl").display()
    );
    assert_eq!(run("judge", &scored).len(), 12);
    let listed = Done::of(dir.command("list --plugin").arg(built("fim"))).ok();
    assert!(
        ["sft (built in)", &format!("fim{DLL_SUFFIX})"), "rate: number", "The share of documents"]
            .iter()
            .all(|part| listed.contains(part)),
        "{listed}"
    );
}

#[test]
fn the_c_example_runs_and_its_bytes_are_part_of_the_fingerprint() {
    let dir = Dir::with(Dice(17).documents(20, 30));
    compile(&dir, "reverse", &c_example());
    let forward = dir.rows("processor: pt");
    for (row, forward) in dir.rows("plugins: [reverse]\nprocessor: reverse").iter().zip(&forward) {
        let mut ids = numbers(&row["input_ids"]);
        let end = ids.len() - 1;
        ids[..end].reverse();
        assert_eq!(ids, numbers(&forward["input_ids"]));
    }
    compile(&dir, "reverse", &c_example().replace("last first", "backwards"));
    dir.call("run r.yaml").fails(1, &["the plugin reverse changed"]);
}

#[test]
fn a_library_that_cannot_serve_is_named() {
    let dir = Dir::with([json!({"text": "a"})]);
    dir.write("words.txt", "not a library");
    compile(&dir, "bare", "int unrelated(void) { return 1; }");
    compile(&dir, "future", "unsigned recipe_abi_version(void) { return 99; }");
    compile(&dir, "rival", &c_example().replace("RECIPE_STR(\"reverse\")", "RECIPE_STR(\"pt\")"));
    let cases = [
        ("gone", "no plugin at"),
        ("words.txt", "not a dynamic library"),
        ("bare", "no symbol `recipe_abi_version`"),
        ("future", "ABI version 99"),
    ];
    for (library, problem) in cases {
        dir.attempt(&format!("plugins: [{library}]\nprocessor: pt")).fails(2, &[library, problem]);
    }
    assert!(!dir.path("out").exists());

    let notices = dir.run("plugins: [rival]\nprocessor: pt")["notices"].to_string();
    assert!(notices.contains("rival") && notices.contains("takes the place of the built-in"), "{notices}");
    let file = |name: &str| dir.path(&format!("{DLL_PREFIX}{name}{DLL_SUFFIX}"));
    std::fs::copy(file("rival"), file("twin")).unwrap();
    dir.attempt("plugins: [rival, twin]\nprocessor: pt").fails(2, &["twin", "name is taken"]);
}

#[test]
fn a_plugins_faults_stop_the_run_even_where_bad_records_are_skipped() {
    let library = format!("faulty{DLL_SUFFIX}");
    let keys = |options: &str| {
        format!("plugins: [{}]\nprocessor: {{faulty: {options}}}\non_error: skip", json!(built("faulty")))
    };
    let faults = [
        ("panic", "panicked: the kettle is on fire"),
        ("ragged", "ragged columns"),
        ("missing column", "ragged columns"),
        ("offsets", "bad offsets"),
        ("id", "outside the vocabulary"),
        ("cell", "does not fit the kind Float"),
    ];
    for (fault, problem) in faults {
        let dir = Dir::with(["fine", fault].map(|text| json!({"text": text})));
        dir.attempt(&keys("{}")).fails(1, &["in.jsonl:2", &library, problem]);
        assert!(!dir.path("out").exists());
    }
    let dir = Dir::with([json!({"text": "fine"})]);
    dir.attempt(&keys("{panic_at_strat: true}")).fails(2, &[&library, "did you mean `panic_at_start`"]);
    dir.attempt(&keys("{panic_at_start: true}")).fails(2, &[&library, "no breakfast"]);
    assert_eq!(dir.rows(&keys("{}")), [json!({"ids": [7, 8], "score": 0.5})]);
}

#[test]
fn the_header_matches_the_rust_tables() {
    let mut facts: Vec<(String, usize)> = Vec::new();
    macro_rules! layout {
        ($rust:ident is $c:ident: $($field:ident)+) => {
            // Stops compiling when the struct gains a field that is not listed.
            let _ = |$rust { $($field: _),+ }: $rust| ();
            facts.push((format!("sizeof({})", stringify!($c)), size_of::<$rust>()));
            $(facts.push((format!("offsetof({}, {})", stringify!($c), stringify!($field)), offset_of!($rust, $field)));)+
        };
    }
    layout!(RawValue is recipe_value: kind key text items integer number);
    layout!(RawMessage is recipe_message: role train content reasoning tool_calls extra);
    layout!(RawChat is recipe_chat: text trained tokens lost_reasoning);
    layout!(RawReject is recipe_reject: verdict reason message help);
    layout!(RawCells is recipe_cells: words bytes ends);
    layout!(RawProcessor is recipe_processor: size name about options_schema tokenizes create process destroy takes);
    layout!(RawHost is recipe_host: size context vocabulary_size bos eos pad mask prefix suffix control token_id token_text reject declare_column declare_field encode chat seed note emit conversation);
    layout!(RawWeight is recipe_weight: part weight start end);
    layout!(RawDetails is recipe_details: other_role weights);
    layout!(RawConversation is recipe_conversation: messages details tools template_args);
    layout!(RawGauge is recipe_gauge: name scale min max);
    layout!(RawStep is recipe_step: size name about options_schema conceals create apply destroy);
    layout!(RawStepHost is recipe_step_host: size label open gauge declare_field declare_batch_size refuse record texts rewrite set measure note reject);
    macro_rules! constants {
        ($($name:ident)+) => { [$((stringify!($name), abi::$name)),+] };
    }
    let constants = constants!(NO_TOKEN CHAT_GENERATION_PROMPT CHAT_TOKENS CHAT_PLAIN CHAT_CONTINUE PART_WHOLE PART_CONTENT PART_REASONING PART_CALL COLUMN_OPTIONAL COLUMN_HIDDEN VALUE_NULL VALUE_BOOL VALUE_INT VALUE_BIG_INT VALUE_FLOAT VALUE_TEXT VALUE_LIST VALUE_OBJECT OPEN_FILE OPEN_TEXT OPEN_MODEL REACH_PROSE REACH_EVERYTHING);
    let mut named: Vec<(String, u32)> = constants
        .into_iter()
        .chain([("ABI_VERSION", abi::VERSION), ("TRAINED", TRAINED)])
        .map(|(name, value)| (name.into(), value))
        .collect();
    named.extend(Kind::ALL.map(|kind| (format!("KIND_{kind:?}"), kind as u32)));
    named.extend(recipe_core::example::Shape::ALL.map(|shape| (format!("SHAPE_{shape:?}"), shape as u32)));
    named.extend(Role::ALL.map(|role| (format!("ROLE_{role:?}"), role as u32)));
    named.extend(
        [Verdict::Dropped, Verdict::Rejected, Verdict::Failed].map(|verdict| (format!("{verdict:?}"), verdict as u32)),
    );
    facts.extend(named.into_iter().map(|(name, value)| (format!("RECIPE_{}", name.to_uppercase()), value as usize)));
    let assertions: String =
        facts.iter().map(|(fact, value)| format!("_Static_assert({fact} == {value}, \"{fact}\");\n")).collect();
    compile(&Dir::new(), "layout", &format!("#include \"recipe.h\"\n{assertions}"));
}
