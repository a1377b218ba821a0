//! Every key is read or named, and one that could change what is trained stops the run.

use crate::support::*;

/// Each `fields: {...}` that an error's help offers.
fn offered(error: &str) -> Vec<&str> {
    error.split('`').filter(|piece| piece.starts_with("fields: {")).collect()
}

#[test]
fn harmless_keys_are_counted_by_path_wherever_the_run_is_told() {
    let message = json!({"role": "user", "content": [{"type": "text", "text": "Q", "cache": "yes"}], "created_at": 5, "toxic": false});
    let dir = Dir::with([
        json!({"id": 1, "messages": [message, {"role": "assistant", "content": "A", "created_at": 6}]}),
        json!({"id": 2, "prompt": "Q", "response": "A", "topic": "trees"}),
    ]);
    let unread = json!({"id": 2, "messages.*.content.*.cache": 1, "messages.*.created_at": 1, "messages.*.toxic": 1, "topic": 1});
    assert_eq!(dir.run("processor: sft")["unread"], unread);
    assert!(dir.call("run r.yaml").ok().contains("not read id (2), messages.*.content.*.cache (1)"));
    assert!(std::fs::read_to_string(dir.path("out/report.html")).unwrap().contains("messages.*.toxic"));
    let quiet = "input: {path: in.jsonl, fields: {id: null, messages.*.created_at: null, messages.*.toxic: null, messages.*.content.*.cache: null}}";
    assert_eq!(dir.run(&format!("{quiet}\nprocessor: sft"))["unread"], json!({"topic": 1}));
}

#[test]
fn a_key_that_could_change_the_training_stops_the_run_and_every_line_offered_settles_it() {
    let with_reply = |key: &str, value: Value| {
        let mut record = chat(&["user: Q", "assistant: A", "user: And?", "assistant: B"]);
        record["messages"][1][key] = value;
        record
    };
    let call = json!([{"function": {"name": "f", "arguments": {"a": 1}, "args": {"b": 2}}}]);
    let cases = [
        (with_reply("use_for_loss", json!(false)), "messages.*.use_for_loss"),
        (with_reply("function_calls", json!("tide(port=1)")), "messages.*.function_calls"),
        (with_reply("inner_thoughts", json!("First add them up.")), "messages.*.inner_thoughts"),
        (with_reply("tool_calls", call.clone()), "args"),
        (with_reply("additional_kwargs", json!({"tool_calls": call})), "messages.*.additional_kwargs.tool_calls"),
        (with_reply("actions", json!([{"name": "f", "arguments": {}}])), "messages.*.actions"),
        (with_reply("is_target", json!(false)), "messages.*.is_target"),
        (with_reply("mask", json!(true)), "messages.*.masked"),
        (json!({"prompt": "Q", "response": "A", "metadata": {"loss_mask": [0]}}), "metadata.loss_mask"),
        (json!({"prompt": "Q", "response": "A", "train_on_last_turn": true}), "train_on_last_turn"),
        (json!({"prompt": "Q", "response": "A", "chat_history": [["Hi", "Hello"]]}), "chat_history"),
        (json!({"prompt": "Q", "response": "A", "available_tools": [{"name": "f"}]}), "available_tools"),
        (json!({"prompt": "Q", "response": "A", "label": false}), "label"),
        (json!({"messages": [{"role": "user", "content": "Q"}], "chosen": "A", "rejected": "B"}), "chosen"),
    ];
    for (record, path) in cases {
        let dir = Dir::with([record, chat(&["user: Q", "assistant: A"])]);
        let stopped = dir.attempt("processor: sft");
        stopped.fails(1, &["in.jsonl:1", path]);
        assert!(!offered(&stopped.err).is_empty(), "{}", stopped.err);
        for line in offered(&stopped.err) {
            dir.attempt(&format!("input: {{path: in.jsonl, limit: 2, {line}}}\nprocessor: sft")).ok();
        }
    }
}

#[test]
fn sft_stops_when_most_of_the_text_would_go_unread_whatever_on_error_says() {
    let record = json!({"evidence": "The ferry leaves the harbour at six, and is back by noon.", "question": "When?", "answer": "Six."});
    let dir = Dir::with([record]);
    dir.attempt("processor: sft\non_error: skip").fails(1, &["would go unread", "`evidence`"]);
    dir.call("check r.yaml").fails(1, &["would go unread"]);
    assert!(
        dir.turns("input: {path: in.jsonl, fields: {context: evidence}}\nprocessor: sft")[0].contains("noon.\nWhen?")
    );
    dir.run("input: {path: in.jsonl, fields: {evidence: null}}\nprocessor: sft");
}

#[test]
fn steps_touch_and_count_only_what_is_trained_on_or_prompted_with() {
    let framed = json!({"instruction": "Hi", "output": "Yo", "text": "Below is a task, with an answer to it. Hi Yo"});
    let dir = Dir::with([framed, json!({"instruction": "Name a tree, please.", "output": "Elm."})]);
    for processor in ["sft", "text"] {
        assert_eq!(
            dir.run(&format!("processor: {processor}\nsteps: [filter: {{min_length: 20}}]"))["records"]["kept"],
            1
        );
    }
    let dir = Dir::with([json!({"question": "x²  is?", "answer": "x²  – 1", "tests": "f() == \"a  b…\"\n"})]);
    let row =
        &dir.rows("processor: {ppo: {keep: [answer, tests]}}\nsteps: [normalize: [nfkc, whitespace, typography]]")[0];
    assert_eq!(
        [&row["prompt"][0]["content"], &row["answer"], &row["tests"]],
        ["x2 is?", "x²  – 1", "f() == \"a  b…\"\n"]
    );
}

#[test]
fn text_splits_by_what_is_asked_and_not_by_a_shared_first_field() {
    let pages = (0..400).map(|number| json!({"source": "web", "body": format!("page {number}")}));
    let chats = (0..400).map(|number| chat(&["system: Be kind.", &format!("user: {number}?"), "assistant: Yes."]));
    for dir in [Dir::with(pages), Dir::with(chats)] {
        let held_out = dir.run("processor: text\nsplit: {validation: 0.25}")["splits"]["validation"]["rows"].as_u64();
        assert!((70..130).contains(&held_out.unwrap()));
    }
}

#[test]
fn the_printed_lines_use_a_validation_split() {
    let dir = Dir::with((0..40).map(|number| json!({"question": number, "answer": "7"})));
    let lines = |keys: &str| dir.run(&format!("split: {{validation: 0.3}}\n{keys}"))["load"].to_string();
    assert!(lines("processor: sft").contains("eval_dataset=held_out"));
    assert!(lines("processor: ppo\noutput: {path: out, target: verl}").contains("val_files: ["));
}
