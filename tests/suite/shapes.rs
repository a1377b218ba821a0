use crate::support::*;

fn short(keys: &str, records: impl IntoIterator<Item = Value>) -> Vec<String> {
    let shorten =
        |row: String| row.replace("<|im_start|>", "").replace("<|im_end|>", ".").replace('\n', " ").trim().to_owned();
    Dir::with(records).marked(keys).into_iter().map(shorten).collect()
}

#[test]
fn every_shape_of_one_conversation_gives_the_same_row() {
    let messages = chat(&["system: S", "user: a", "assistant: b", "user: c", "assistant: d"])["messages"].clone();
    let from = |pairs: [(&str, &str); 4]| pairs.map(|(from, value)| json!({"from": from, "value": value}));
    let records = [
        json!({"messages": messages}),
        messages.clone(),
        json!({"messages": messages.to_string()}),
        json!({"prompt": "a", "Messages": messages, "system": "S"}),
        json!({"system": "S", "conversations": from([("human", "a"), ("gpt", "b"), ("Human", "c"), ("assistant", "d")])}),
        json!({"system": "S", "instruction": "c", "input": "", "output": "d", "history": [["a", "b"]]}),
        json!({"system_prompt": "S", "query": "c", "response": "d", "history": [{"user": "a", "bot": "b"}]}),
        json!({"system": "S", "question": "c", "answer": "d", "history": list(&messages)[1..3]}),
        json!({"system": "S", "history": [{"user": "a", "bot": "b"}, {"user": "c", "bot": "d"}]}),
        json!({"conversation": [{"system": "S", "input": "a", "output": "b"}, {"input": "c", "output": "d"}]}),
        json!({"System Prompt": "S", "conversations": ["a", "b", "c", "d"]}),
        json!({"system": "S", "text": "\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant: d"}),
    ];
    assert_eq!(
        short("processor: sft", records.clone()),
        vec!["system S. user a. assistant ⟦b.⟧ user c. assistant ⟦d.⟧"; records.len()]
    );
}

#[test]
fn no_part_of_a_prompt_is_passed_over() {
    let cases = [
        (json!({"instruction": "i", "context": "c", "response": "r"}), "user i c. assistant ⟦r.⟧"),
        (json!({"prompt": "p", "query": "q", "response": 1.5}), "user p q. assistant ⟦1.5.⟧"),
        (json!({"question": "q", "A": "x", "B": "y", "answer": "B"}), "user q A. x B. y. assistant ⟦B.⟧"),
        (json!({"question": "q", "choices": ["x", "y"], "answer": "A"}), "user q A. x B. y. assistant ⟦A.⟧"),
        (
            json!({"prompt": chat(&["user: a", "assistant: b", "user: c"])["messages"], "completion": "d"}),
            "user a. assistant b. user c. assistant ⟦d.⟧",
        ),
        (json!({"context": "c", "messages": chat(&["user: a", "assistant: b"])["messages"]}), "rejected: unused_field"),
        (
            json!({"system": "T", "messages": chat(&["system: S", "user: a", "assistant: b"])["messages"]}),
            "rejected: unused_field",
        ),
        (json!({"prompt": "p", "response": "r", "images": ["x.png"]}), "rejected: not_text"),
        (json!({"prompt": "p", "output": ["x", "y"]}), "rejected: wrong_type"),
        (json!({"messages": [{"role": "user", "body": "a"}]}), "rejected: bad_message"),
        (json!({"prompt": "p"}), "rejected: missing_field"),
        (json!({"passage": "p", "question": "q", "answer": "r"}), "user p q. assistant ⟦r.⟧"),
        (json!({"question": "q", "Option A": "x", "option_b": "y", "answer": "B"}), "user q A. x B. y. assistant ⟦B.⟧"),
        (json!({"question": "q", "choices": ["3", "4"], "answer": 1}), "user q A. 3 B. 4. assistant ⟦B.⟧"),
        (json!({"question": "q", "choices": ["3", "4"], "answer": 2}), "rejected: wrong_type"),
        (json!({"conversation": [{"instruction": "i", "input": "x", "output": "r"}]}), "user i x. assistant ⟦r.⟧"),
        (json!({"conversation": [{"instruction": "i", "input": "", "output": "r"}]}), "user i. assistant ⟦r.⟧"),
        (json!({"conversation": [{"passage": "p", "question": "q", "answer": "r"}]}), "user p q. assistant ⟦r.⟧"),
        (json!([{"role": "user", "content": "a", "Image URL": "x.png"}]), "rejected: not_text"),
        (json!({"question": "q", "reasoning": "on", "answer": "r"}), "user q. assistant ⟦r.⟧"),
        (
            json!({"response": "c", "messages": chat(&["user: a", "assistant: b"])["messages"]}),
            "rejected: unused_field",
        ),
        (json!([{"role": "user", "content": "a", "images": ["x.png"]}]), "rejected: not_text"),
        (json!({"text": "<|im_start|>user"}), "rejected: already_rendered"),
    ];
    let (records, expected): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    assert_eq!(short("processor: sft", records), expected);
}

#[test]
fn reasoning_beside_an_answer_is_trained_under_any_of_its_names() {
    let records =
        ["reasoning_content", "thinking", "reasoning"].map(|name| json!({"question": "q", name: "hm", "answer": "r"}));
    let rows = short("processor: sft", records);
    assert!(rows[0].split_once('⟦').unwrap().1.contains("hm") && rows.iter().all(|row| *row == rows[0]), "{rows:?}");
}

#[test]
fn a_mapping_is_never_overruled() {
    let record =
        json!({"q": "Q", "a": "A", "text": "old", "messages": chat(&["user: Q", "assistant: old"])["messages"]});
    let with = |processor: &str, fields: &str| {
        short(&format!("processor: {processor}\ninput: {{path: in.jsonl, fields: {fields}}}"), [record.clone()])
            .concat()
    };
    assert_eq!(with("sft", "{prompt: q, response: a}"), "user Q. assistant ⟦A.⟧");
    assert!(with("pt", "{content: a}").contains('A'));
}

#[test]
fn seq2seq_asks_when_two_fields_could_be_the_input() {
    let unclear = [
        json!({"source": "bbc", "document": "d", "summary": "s"}),
        json!({"instruction": "i", "document": "d", "summary": "s"}),
    ];
    assert_eq!(short("processor: seq2seq", unclear), ["rejected: unused_field"; 2]);
    let clear = ["source", "article", "text", "input"].map(|name| json!({name: "d", "target": "s"}));
    let rows = Dir::with(clear).rows("processor: seq2seq");
    assert_eq!(rows, vec![rows[0].clone(); 4]);
}

#[test]
fn every_shape_of_a_tool_call_gives_the_same_row() {
    let (function, call) = (json!({"name": "f", "parameters": {}}), json!({"name": "f", "arguments": {"x": 1}}));
    let spelled = json!({"name": "f", "arguments": "{\"x\":1}"});
    let around =
        |reply: Value, result: &str| json!([{"role": "user", "content": "q"}, reply, {"role": result, "content": "r"}]);
    let records = [
        json!({"tools": [{"type": "function", "function": function}], "messages": around(json!({"role": "assistant", "tool_calls": [{"type": "function", "function": call}]}), "tool")}),
        json!({"functions": [function], "messages": around(json!({"role": "assistant", "content": null, "function_call": spelled}), "function")}),
        json!({"tools": json!([function]).to_string(), "conversations": around(json!({"from": "function_call", "value": call.to_string()}), "observation")}),
        json!({"tools": [function], "messages": around(json!({"role": "assistant", "content": [{"type": "tool_call", "value": call.to_string()}]}), "tool")}),
    ];
    let expected = r#"tools {"type": "function", "function": {"name": "f", "parameters": {}}}. user q. assistant ⟦<call>{"name": "f", "arguments": {"x": 1}}</call>.⟧ tool r."#;
    assert_eq!(short("processor: sft", records), [expected; 4]);
}

#[test]
fn every_shape_of_a_pair_gives_the_same_row() {
    let side = |answer: &str| chat(&["user: q", &format!("assistant: {answer}")])["messages"].clone();
    let records = [
        json!({"prompt": "q", "chosen": "Yes", "rejected": "Yet"}),
        json!({"instruction": "q", "output": ["Yes", "Yet"]}),
        json!({"chosen": side("Yes"), "rejected": side("Yet")}),
        json!({"prompt": "q", "chosen": side("Yes"), "rejected": side("Yet"), "messages": side("Yes")}),
        json!({"chosen_messages": side("Yes"), "rejected_messages": side("Yet")}),
        json!({"conversations": [{"from": "human", "value": "q"}], "chosen": {"from": "gpt", "value": "Yes"}, "rejected": {"from": "gpt", "value": "Yet"}}),
        json!({"prompt": "\n\nHuman: q\n\nAssistant:", "chosen": " Yes", "rejected": " Yet"}),
        json!({"chosen": "\n\nHuman: q\n\nAssistant: Yes", "rejected": "\n\nHuman: q\n\nAssistant: Yet"}),
    ];
    let row = json!({"prompt": "<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n", "chosen": "Yes<|im_end|>", "rejected": "Yet<|im_end|>"});
    assert_eq!(Dir::with(records).rows("processor: dpo"), vec![row; 8]);

    let other = chat(&["user: another", "assistant: No"])["messages"].clone();
    let unusable =
        [json!({"chosen": side("Yes"), "rejected": other}), json!({"chosen": side("Yes"), "rejected": [side("")[0]]})];
    assert_eq!(short("processor: rm", unusable), ["rejected: no_shared_prompt", "rejected: no_reply"]);
}

#[test]
fn ppo_keeps_typed_fields_and_writes_verl_rows() {
    let dir = Dir::with([
        json!({"prompt": [{"role": "user", "content": "q"}], "data_source": "sums", "reward_model": {"ground_truth": 7}, "level": "3"}),
    ]);
    let rows =
        dir.rows("processor: {ppo: {keep: [answer, level: int]}}\noutput: {path: out, target: verl, format: jsonl}");
    let expected = json!({"prompt": [{"role": "user", "content": "q"}], "data_source": "sums", "level": "3",
        "reward_model": {"style": "rule", "ground_truth": 7}, "extra_info": {"index": 0, "level": 3}});
    assert_eq!(rows, [expected]);
    dir.attempt("processor: {ppo: {keep: [levle]}}").fails(1, &["no value for `levle`"]);
}

#[test]
fn fields_take_paths_and_jinja_and_use_up_what_they_read() {
    let record =
        json!({"title": "T", "context": "C", "answers": [{"text": "x"}, {"text": "y"}], "output": "no", "note": null});
    let with = |fields: &str| {
        short(&format!("processor: sft\ninput: {{path: in.jsonl, fields: {fields}}}"), [record.clone()]).concat()
    };
    assert_eq!(
        with("{prompt: '{{ context }}/{{ title }}{{ note }}', response: answers.-1.text}"),
        "user C/T. assistant ⟦y.⟧"
    );
    assert_eq!(with("{prompt: title, context: null, system: persona?}"), "user T. assistant ⟦no.⟧");
    assert_eq!(with("{prompt: '{{ titel }}'}"), "rejected: missing_field");
    assert_eq!(with("{system: persona}"), "rejected: missing_field");
}
