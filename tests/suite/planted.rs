//! Plants a word, or a false switch, at every place in records of every shape. Nothing may vanish without a word.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

/// Records with the processor that takes them. Each text that could be trained is a word that starts with `said`.
pub fn shapes() -> Vec<(&'static str, Value)> {
    let question = json!({"role": "user", "content": "Q"});
    let reply = |text: &str| json!({"role": "assistant", "content": text});
    let call = json!({"id": "c", "type": "function", "function": {"name": "saidname", "arguments": {"a": 1}}});
    let sft = [
        json!({"instruction": "Q", "input": "I", "output": "saidone", "history": [["H", "saidtwo"]]}),
        json!({"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "saidone"}]}),
        json!({"conversation": [{"input": "Q", "output": "saidone"}, {"input": "R", "output": "saidtwo"}]}),
        json!({"prompt": [question], "completion": [reply("saidone")]}),
        json!({"tools": [{"name": "f"}], "messages": [question, {"role": "assistant", "content": "saidone", "reasoning_content": "saidtwo", "tool_calls": [call]}, {"role": "tool", "content": "T"}, reply("saidthree")]}),
        json!({"messages": [question,
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "saidone"}, {"type": "text", "text": "saidtwo"}, {"type": "tool_use", "name": "saidname", "input": {"a": 1}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": [{"type": "text", "text": "T"}]}]}, reply("saidthree")]}),
        json!({"input": [question, {"type": "function_call", "name": "saidname", "arguments": "{}"}, {"type": "function_call_output", "output": "T"}],
            "output": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "saidtwo"}]}, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "saidone"}]}]}),
        json!({"contents": [{"role": "user", "parts": [{"text": "Q"}]}, {"role": "model", "parts": [{"text": "saidone"}, {"functionCall": {"name": "saidname", "args": {"a": 1}}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {"b": 2}}}]}, {"role": "model", "parts": [{"text": "saidtwo"}]}]}),
        json!({"conversations": {"from": ["human", "gpt"], "value": ["Q", "saidone"]}}),
        json!({"question": "Q", "choices": {"label": ["A", "B"], "text": ["x", "y"]}, "answer": "saidone"}),
    ];
    let pairs = [
        json!({"prompt": "Q", "chosen": "saidone", "rejected": "saidtwo"}),
        json!({"chosen": [question, reply("saidone")], "rejected": [question, reply("saidtwo")]}),
        json!({"input": {"messages": [question]}, "preferred_output": [reply("saidone")], "non_preferred_output": [reply("saidtwo")]}),
        json!({"messages": [question, reply("saidone")], "rejected_response": "saidtwo"}),
    ];
    let others = [
        ("pt", json!({"text": "A saidone"})),
        ("ppo", json!({"prompt": [question], "reward_model": {"ground_truth": "7"}})),
    ];
    sft.map(|record| ("sft", record)).into_iter().chain(pairs.map(|record| ("dpo", record))).chain(others).collect()
}

/// The JSON pointer of every object in a value.
fn places(value: &Value, pointer: &str) -> Vec<String> {
    let mut found = Vec::from_iter(value.is_object().then(|| pointer.to_owned()));
    for (key, member) in value.as_object().into_iter().flatten() {
        found.extend(places(member, &format!("{pointer}/{key}")));
    }
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        found.extend(places(item, &format!("{pointer}/{index}")));
    }
    found
}

struct Planted {
    pointer: String,
    record: Value,
    /// What `preview` says of it.
    tried: Value,
}

/// Each record with `key: value` added to one of its objects.
fn plant(key: &str, value: &Value) -> Vec<Planted> {
    let mut all = Vec::new();
    for processor in ["sft", "dpo", "pt", "ppo"] {
        let (mut plain, mut planted) = (Vec::new(), Vec::new());
        for (_, shape) in shapes().into_iter().filter(|(taker, _)| *taker == processor) {
            for pointer in
                places(&shape, "").into_iter().filter(|pointer| shape.pointer(pointer).unwrap().get(key).is_none())
            {
                let mut record = shape.clone();
                record.pointer_mut(&pointer).unwrap()[key] = value.clone();
                planted.push((pointer, record));
            }
            plain.push(shape);
        }
        let dir = Dir::with(plain.iter().chain(planted.iter().map(|(_, record)| record)).cloned());
        let tried = dir
            .recipe(&format!("processor: {processor}\non_error: skip"))
            .call("preview r.yaml --json --limit 999")
            .json();
        let (of_plain, of_planted) = list(&tried).split_at(plain.len());
        assert!(of_plain.iter().all(|tried| tried["verdict"] == "kept"), "{of_plain:?}");
        assert_eq!(of_planted.len(), planted.len());
        all.extend(planted.into_iter().zip(of_planted).map(|((pointer, record), tried)| Planted {
            pointer,
            record,
            tried: tried.clone(),
        }));
    }
    all
}

fn text_of(tried: &Value, only_trained: bool) -> String {
    let mut all = String::new();
    for column in list(&tried["rows"]).iter().flat_map(|row| list(&row["columns"])) {
        for piece in column["pieces"].as_array().into_iter().flatten() {
            all += if piece["trained"] == true || !only_trained { text(&piece["text"]) } else { " " };
        }
        all += if only_trained { "" } else { column["text"].as_str().unwrap_or_default() };
    }
    all
}

/// Whether the planted key, or something that holds it, is named as unread.
fn is_named(planted: &Planted, key: &str) -> bool {
    let steps = planted.pointer.split('/').skip(1).map(|step| if step.parse::<usize>().is_ok() { "*" } else { step });
    let path = format!("{}.", steps.chain([key]).collect::<Vec<_>>().join("."));
    list(&planted.tried["unread"]).iter().any(|named| path.starts_with(&format!("{}.", text(named))))
}

fn check_word(key: &str, word: &str) {
    for value in [json!(word), json!([word]), json!({"inner": word})] {
        for planted in plant(key, &value).iter().filter(|planted| planted.tried["verdict"] == "kept") {
            assert!(
                text_of(&planted.tried, false).contains(word) || is_named(planted, key),
                "{word} has vanished from {}",
                planted.record
            );
        }
    }
}

#[test]
fn a_word_under_a_key_that_some_shape_reads_is_printed_or_named() {
    for key in [
        "text",
        "content",
        "value",
        "name",
        "input",
        "output",
        "response",
        "arguments",
        "system",
        "thinking",
        "refusal",
        "parts",
    ] {
        check_word(key, "zqplanted");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4, rng_seed: RngSeed::Fixed(12), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_word_under_any_key_is_printed_or_named(key in "[a-z]{3,8}(_[a-z]{2,5})?", word in "zq[a-z]{6}") {
        check_word(&key, &word);
    }
}

#[test]
fn nothing_under_a_false_switch_is_trained() {
    let switches =
        [("train", json!(false)), ("loss_scale", json!(0)), ("masked", json!(true)), ("use_in_loss", json!(false))];
    for (key, value) in switches {
        for planted in plant(key, &value) {
            let holder = planted.record.pointer(&planted.pointer).unwrap().to_string();
            let trained = text_of(&planted.tried, true);
            for word in holder.split(|letter: char| !letter.is_alphabetic()).filter(|word| word.starts_with("said")) {
                assert!(!trained.contains(word), "{word} is trained in {}", planted.record);
            }
        }
    }
}
