//! Loss switches and weights.

use crate::support::*;

/// Two exchanges, with `keys` on the first reply.
fn corrected(keys: Value) -> Value {
    let mut record = chat(&["user: Q", "assistant: 48", "user: No", "assistant: 42"]);
    record["messages"][1].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    record
}

fn replying(reply: Value) -> Value {
    let mut message = json!({"role": "assistant"});
    message.as_object_mut().unwrap().extend(reply.as_object().unwrap().clone());
    json!({"messages": [{"role": "user", "content": "Q"}, message]})
}

#[test]
fn a_reply_is_switched_off_in_any_usual_spelling_and_place() {
    let on_message = [
        json!({"trainable": false}),
        json!({"training": "False"}),
        json!({"loss_scale": 0}),
        json!({"masked": true}),
        json!({"weight": 0.0}),
        json!({"do_not_train": 1}),
    ];
    let mut records = on_message.map(corrected).to_vec();
    for (key, switches) in
        [("loss_mask", json!([0, 0, 0, 1])), ("weights", json!([0, 1])), ("train", json!([false, true]))]
    {
        records.push(corrected(json!({})));
        records.last_mut().unwrap()[key] = switches;
    }
    records.push(
        json!({"conversation": [{"input": "Q", "output": "48", "loss": false}, {"input": "No", "output": "42"}]}),
    );
    let expected = vec!["user: Q | assistant: 48 | user: No | assistant: ⟦42⟧"; records.len()];
    assert_eq!(Dir::with(records).turns("processor: sft"), expected);
}

#[test]
fn parts_and_ranges_of_a_reply_have_their_own_switches() {
    let parts = |key: &str, off: Value| json!({"content": [{"type": "text", "text": "是48。", key: off}, {"type": "text", "text": "No: 42."}]});
    let ranges = json!([{"begin_offset": 0, "end_offset": 3, "train": false}, {"begin_offset": 4, "end_offset": 10, "train": true}]);
    let replies = [
        parts("train", json!(false)),
        parts("weight", json!(0)),
        json!({"content": "是48。No: 42.", "train_detail": ranges}),
    ];
    let dir = Dir::with(replies.map(replying));
    assert_eq!(dir.turns("processor: sft"), ["user: Q | assistant: 是48。⟦No: 42.⟧"; 3]);
    let longer = dir.turns("processor: sft\nsteps: [replace: {是: 答案是}]");
    assert_eq!(longer, ["user: Q | assistant: 答案是48。⟦No: 42.⟧"; 3]);
}

#[test]
fn a_call_that_joins_a_reply_keeps_its_own_switch() {
    let record = |text: bool, call: bool| {
        json!({"messages": [
            {"role": "user", "content": "Q"},
            {"role": "assistant", "content": "Wait.", "loss": text},
            {"role": "tool_call", "content": r#"{"name": "f", "arguments": {}}"#, "loss": call},
        ]})
    };
    assert_eq!(
        Dir::with([record(true, false), record(false, true)]).turns("processor: sft"),
        [
            r#"user: Q | assistant: ⟦Wait.⟧<call>{"name": "f", "arguments": {}}</call>"#,
            r#"user: Q | assistant: Wait.⟦<call>{"name": "f", "arguments": {}}</call>⟧"#
        ]
    );
}

#[test]
fn weights_are_cut_packed_and_padded_with_their_tokens() {
    let dir = Dir::with([corrected(json!({})), corrected(json!({"weight": 0.5}))]);
    let whole = dir.rows("processor: sft");
    let labels = numbers(&whole[0]["labels"]);
    let first_reply_ends = (1..labels.len()).find(|at| labels[at - 1] != -100 && labels[*at] == -100).unwrap();
    let expected = |first: f64| -> Vec<f64> {
        let weight = |at: usize| if at < first_reply_ends { first } else { 1.0 };
        (0..labels.len()).map(|at| if labels[at] == -100 { 0.0 } else { weight(at) }).collect()
    };
    assert_eq!([&whole[0]["loss_weights"], &whole[1]["loss_weights"]], [&json!(expected(1.0)), &json!(expected(0.5))]);

    let cut = dir.rows(&format!("processor: sft\nmax_length: {first_reply_ends}\noverflow: truncate"));
    assert_eq!(cut[1]["loss_weights"], json!(expected(0.5)[..first_reply_ends]));

    let packed =
        dir.rows(&format!("processor: sft\nmax_length: {}\npack: best_fit\npad: max_length", 2 * labels.len() + 3));
    let orders = [[1.0, 0.5], [0.5, 1.0]].map(|[a, b]| json!([expected(a), expected(b), vec![0.0; 3]].concat()));
    assert!(orders.contains(&packed[0]["loss_weights"]), "{}", packed[0]);
}

#[test]
fn the_column_is_written_only_if_some_record_has_weights_however_late() {
    let mut records: Vec<Value> = (0..3_000).map(|number| json!({"prompt": number, "response": "a"})).collect();
    let keys = "processor: sft\nunit_size: 20KB";
    assert_eq!(Dir::with(records.clone()).run(keys)["columns"], json!(["input_ids", "attention_mask", "labels"]));
    records.push(corrected(json!({"loss_scale": 2})));
    let rows = Dir::with(records).rows(keys);
    assert!(
        rows.len() == 3_001 && rows.iter().all(|row| list(&row["loss_weights"]).len() == list(&row["labels"]).len())
    );
}

#[test]
fn what_cannot_carry_weights_or_switches_refuses() {
    let dir = Dir::with([corrected(json!({"weight": 0.5}))]);
    for output in ["target: llamafactory", "target: khaosz", "columns: [input_ids, labels]"] {
        dir.attempt(&format!("processor: sft\noutput: {{path: out, {output}}}"))
            .fails(1, &["in.jsonl:1", "cannot carry"]);
    }
    dir.attempt("processor: {sft: {train_on: all}}").fails(1, &["message 2", "train_on: all"]);
    let half_off = json!([{"role": "assistant", "content": [{"type": "text", "text": "a", "train": false}, {"type": "text", "text": " b"}]}]);
    let pair = Dir::with([json!({"prompt": "Q", "chosen": half_off, "rejected": "c"})]);
    pair.attempt("processor: dpo").fails(1, &["switched off"]);
}

#[test]
fn a_user_turn_that_is_switched_on_needs_a_decision() {
    let mut record = chat(&["user: Q", "assistant: A"]);
    record["messages"][0]["train"] = json!(true);
    let dir = Dir::with([record]);
    dir.attempt("processor: sft").fails(1, &["message 1", "train_on: assistant"]);
    assert_eq!(dir.turns("processor: {sft: {train_on: assistant}}"), ["user: Q | assistant: ⟦A⟧"]);
}

#[test]
fn an_empty_reply_among_good_ones_is_not_trained() {
    let dir = Dir::with([chat(&["user: Q", "assistant: ", "user: Well?", "assistant: A"])]);
    assert_eq!(dir.turns("processor: sft"), ["user: Q | assistant: | user: Well? | assistant: ⟦A⟧"]);
}

#[test]
fn processors_without_masks_drop_what_is_off_and_refuse_weights() {
    let record =
        |weight: f64| json!({"source": "a", "target": "b", "words": ["a"], "tags": [0], "loss_weight": weight});
    for processor in ["seq2seq", "token_classification"] {
        let found = Dir::with([0.0, 0.5].map(record)).marked(&format!("processor: {processor}"));
        assert_eq!(found, ["dropped: no_trained_token", "rejected: weights_not_carried"]);
    }
    Dir::with([json!({"text": "a", "loss_weight": 0.5})]).attempt("processor: pt").fails(1, &["loss_weight"]);
}
