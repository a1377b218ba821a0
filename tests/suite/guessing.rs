//! `recipe new` is right, or says that it cannot tell.

use crate::support::*;

#[test]
fn new_writes_a_recipe_that_runs() {
    let starter = Dir::new();
    starter.call("new").ok();
    assert_eq!(starter.call("run recipe.yaml --json").json()["rows"], 8);
    let samples = [
        ("jobs/steps", "prm"),
        ("belle", "sft"),
        ("tools", "sft"),
        ("preferences", "dpo"),
        ("documents", "pt"),
        ("translations", "seq2seq"),
    ];
    let mut files = samples
        .map(|(name, processor)| (std::fs::read_to_string(sample(&format!("{name}.jsonl"))).unwrap(), processor))
        .to_vec();
    let odd = [
        (json!({"prompt": "a"}), "ppo"),
        (json!({"id": "x", "问题": "a", "回答": "b"}), "sft"),
        (json!({"body": "a"}), "pt"),
    ];
    files.extend(odd.map(|(record, processor)| (jsonl([record]), processor)));
    for (content, processor) in files {
        let dir = Dir::new();
        dir.write("#data.jsonl", &content);
        dir.call("new #data.jsonl").ok();
        let manifest = dir.call("run recipe.yaml --json").json();
        assert_eq!(
            (&manifest["recipe"]["processor"][processor], &manifest["records"]["kept"]),
            (&json!({}), &json!(content.lines().count())),
            "{content}"
        );
        dir.call("new").fails(2, &["recipe.yaml exists already"]);
    }
}

#[test]
fn new_neither_trains_on_bad_replies_nor_skips_what_a_template_lacks() {
    let dir =
        Dir::with([true, false].map(|label| json!({"prompt": "a", "completion": "b", "label": label, "hint": "c"})));
    assert!(dir.call("new in.jsonl").ok().contains("does not read: hint"));
    assert_eq!(dir.call("run recipe.yaml --json").json()["records"]["kept"], 1);

    dir.write("tokenizer/chat_template.jinja", recipe_core::tokenizer::CHATML);
    let written =
        Done::of(dir.command("new --tokenizer tokenizer --output tools.yaml").arg(sample("tools.jsonl"))).ok();
    assert!(written.contains("chat template cannot take") && !written.contains("on_error"), "{written}");
}

/// What `recipe new` makes of a file, as the turns of each kept record.
fn guessed(name: &str, content: &str) -> Vec<String> {
    let dir = Dir::new();
    dir.write(name, content);
    dir.call(&format!("new {name}")).ok();
    let tried = dir.call("preview recipe.yaml --json").json();
    list(&tried).iter().flat_map(|record| list(&record["rows"])).map(|row| turns(&marked_row(row))).collect()
}

#[test]
fn fields_are_mapped_by_name_or_content_and_never_by_order() {
    let cases = [
        json!({"回答": "Elm.", "问题": "A tree?"}),
        json!({"question": "A tree?", "response_rejected": "Cod.", "response_chosen": "Elm."}),
        json!({"q": "A tree?", "loser": "Cod.", "winner": "Elm."}),
        json!({"question": "A tree?", "answers": {"text": ["Elm."], "answer_start": [0]}}),
        json!({"eval_logs": "All went well in the end.", "trajectory": [{"role": "user", "text": "A tree?"}, {"role": "ai", "text": "Elm."}]}),
        json!({"version": "v2.0", "data": [{"prompt": "A tree?", "response": "Elm."}]}),
        json!({"prompt": "A tree?", "response_0": "Cod.", "response_1": "Elm.", "better_response_id": 1, "safer_response_id": 0}),
        json!({"prompt": "\n\nHuman: A tree?\n\nAssistant: ", "answers": [{"answer": "Cod.", "rank": 2}, {"answer": "Elm.", "rank": 1}]}),
        json!({"instruction": "A tree?", "completions": [{"response": "Cod.", "overall_score": 1}, {"response": "Elm.", "overall_score": 9}]}),
        json!({"prompt": "A tree?", "responses": ["Cod.", "Elm.", "Ink."], "rewards": [0.1, 0.9, 0.2]}),
    ];
    for record in cases {
        assert_eq!(guessed("in.json", &record.to_string()), ["user: A tree? | assistant: ⟦Elm.⟧"], "{record}");
    }
}

#[test]
fn bad_replies_are_left_out_however_the_label_is_spelled() {
    let numbers = jsonl(
        [(1, "Elm."), (0, "Cod.")]
            .map(|(label, reply)| json!({"prompt": "A tree?", "completion": reply, "label": label})),
    );
    for (name, content) in
        [("in.jsonl", &*numbers), ("in.csv", "prompt,completion,label\nA tree?,Elm.,True\nA tree?,Cod.,False\n")]
    {
        assert_eq!(guessed(name, content), ["user: A tree? | assistant: ⟦Elm.⟧"], "{name}");
    }
}

#[test]
fn where_it_cannot_tell_it_writes_no_recipe() {
    let long = "The ferry leaves the harbour at six, and is back by noon.";
    let cases = [
        (json!({"question": "How many?", "sql": "SELECT 1", "db_id": "a"}), "`sql`"),
        (json!({"question": "How many?", "query": "SELECT 1"}), "`query`"),
        (json!({"article": long, "highlights": "Six."}), "`highlights`"),
        (json!({"left": "A tree?", "right": "Elm."}), "left, right"),
        (json!({"type": "user", "timestamp": "2026-03-01", "cwd": "/app"}), "known meaning"),
        (json!({"meta_instruction": long, "chat": {"turn_1": {"Human": "A tree?", "Bot": "Elm."}}}), "chat"),
        (json!({"version": "v2.0", "data": [{"title": "Ferries", "pages": [{"context": long}]}]}), "records: \"data\""),
        (json!({"text": "Ferries", "sections": [{"body": long}]}), "`sections`"),
        (
            json!({"prompt": "A tree?", "answers": [{"answer": "Elm.", "votes": 1}, {"answer": "Cod.", "votes": 2}]}),
            "replies",
        ),
    ];
    for (record, word) in cases {
        let dir = Dir::with([record]);
        dir.call("new in.jsonl").fails(1, &["cannot tell", word]);
        assert!(!dir.path("recipe.yaml").exists());
    }
}
