//! The layouts of other tools give what OpenAI's messages give.

use crate::support::*;

#[test]
fn a_tool_round_is_the_same_in_every_vendors_layout() {
    let schema = json!({"type": "object", "properties": {"port": {"type": "string"}}});
    let (arguments, result) = (json!({"port": "Cork"}), json!({"at": 6}));
    let openai = json!({
        "tools": [{"type": "function", "function": {"name": "tide", "parameters": schema}}],
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": "Tide?"},
            {"role": "assistant", "tool_calls": [{"function": {"name": "tide", "arguments": arguments}}]},
            {"role": "tool", "content": "{\"at\": 6}"},
            {"role": "assistant", "content": "At six."},
        ],
    });
    let anthropic = json!({
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "tide", "input_schema": schema}],
        "messages": [
            {"role": "user", "content": "Tide?"},
            {"role": "assistant", "content": [{"type": "tool_use", "id": "t", "name": "tide", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "{\"at\": 6}"}]},
            {"role": "assistant", "content": [{"type": "text", "text": "At six."}]},
        ],
    });
    let responses = json!({
        "instructions": "Be brief.",
        "tools": [{"type": "function", "name": "tide", "parameters": schema}],
        "input": [
            {"role": "user", "content": "Tide?"},
            {"type": "function_call", "call_id": "t", "name": "tide", "arguments": arguments.to_string()},
            {"type": "function_call_output", "call_id": "t", "output": "{\"at\": 6}"},
        ],
        "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "At six."}]}],
    });
    let gemini = json!({
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "tools": [{"functionDeclarations": [{"name": "tide", "parameters": schema}]}],
        "contents": [
            {"role": "user", "parts": [{"text": "Tide?"}]},
            {"role": "model", "parts": [{"functionCall": {"name": "tide", "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "tide", "response": result}}]},
            {"role": "model", "parts": [{"text": "At six."}]},
        ],
    });
    let turns = Dir::with([openai, anthropic, responses, gemini]).turns("processor: sft");
    let round =
        r#"⟦<call>{"name": "tide", "arguments": {"port": "Cork"}}</call>⟧ | tool: {"at": 6} | assistant: ⟦At six.⟧"#;
    assert!(turns[0].starts_with("tools: ") && turns[0].ends_with(round), "{}", turns[0]);
    assert_eq!(turns, vec![turns[0].clone(); 4]);
}

#[test]
fn a_pair_is_the_same_in_every_layout() {
    let question = json!({"role": "user", "content": "A prime?"});
    let reply = |text: &str| json!({"role": "assistant", "content": text});
    let records = [
        json!({"input": {"messages": [question]}, "preferred_output": [reply("23")], "non_preferred_output": [reply("21")]}),
        json!({"messages": [question, reply("23")], "rejected_response": "21"}),
        json!({"messages": [question, reply("23")], "rejected_messages": [question, reply("21")]}),
        json!({"query": "A prime?", "response": "23", "rejected_response": "21"}),
        json!({"prompt": "A prime?", "output": ["21", "23"], "scores": [1, 9]}),
    ];
    let prompt = "<|im_start|>user\nA prime?<|im_end|>\n<|im_start|>assistant\n";
    for row in Dir::with(records).rows("processor: dpo") {
        assert_eq!(row["prompt"], prompt);
        assert!(text(&row["chosen"]).starts_with("23") && text(&row["rejected"]).starts_with("21"), "{row}");
    }
    Dir::with([json!({"prompt": "A prime?", "output": ["21", "23"], "helpfulness": [1, 9]})])
        .attempt("processor: dpo")
        .fails(1, &["helpfulness"]);
    let ranked = Dir::with([json!({"instruction": "A prime?", "output": ["23", "21", "20"]})]);
    ranked.attempt("processor: dpo").fails(1, &["`from: output`"]);
    assert_eq!(
        ranked.rows("input: {path: in.jsonl, fields: {chosen: output.0, rejected: output.1}}\nprocessor: dpo").len(),
        1
    );
}

#[test]
fn passages_thoughts_options_and_dicts_of_lists_are_read() {
    let dir = Dir::with([
        json!({"Question": "Why?", "Complex_CoT": "Ice is light.", "Response": "So."}),
        json!({"question": "Why?", "rationale": "Ice is light.", "answer": "So."}),
        json!({"story": "Ice floats.", "question": "Why?", "answer": "So."}),
        json!({"question": "A metal?", "options": ["A) Oak", "B) Tin"], "answer": "B"}),
        json!({"conversations": {"from": ["human", "gpt"], "value": ["Why?", "So."]}}),
        json!({"messages": [{"role": "user", "content": "Why?"}, {"role": "assistant", "channel": "analysis", "content": "Hm."}, {"role": "assistant", "channel": "final", "content": "So."}]}),
        json!({"question": "A metal?", "opa": "Oak", "opb": null, "opc": "Tin", "answer": "C"}),
        json!({"prompt": "Why?", "response": "So.", "options": {"temperature": 0.1}}),
        json!({"question": "1 + 0?", "options": [1, 3], "answer": 1}),
    ]);
    assert_eq!(
        dir.turns("processor: sft"),
        [
            "user: Why? | assistant: ⟦<think>\nIce is light.\n</think>\n\nSo.⟧",
            "user: Why? | assistant: ⟦<think>\nIce is light.\n</think>\n\nSo.⟧",
            "user: Ice floats.\nWhy? | assistant: ⟦So.⟧",
            "user: A metal?\nA) Oak\nB) Tin | assistant: ⟦B⟧",
            "user: Why? | assistant: ⟦So.⟧",
            "user: Why? | assistant: ⟦<think>\nHm.\n</think>\n\nSo.⟧",
            "user: A metal?\nA. Oak\nC. Tin | assistant: ⟦C⟧",
            "user: Why? | assistant: ⟦So.⟧",
            "rejected: ambiguous_answer",
        ]
    );
}

#[test]
fn roles_are_mapped_or_printed_as_they_are() {
    let dir = Dir::with([chat(&["customer: Hi", "clerk: Hello"])]);
    dir.attempt("processor: sft").fails(1, &["roles: {\"customer\": ROLE}"]);
    let mapped = dir.turns("input: {path: in.jsonl, roles: {customer: user, clerk: assistant}}\nprocessor: sft");
    assert_eq!(mapped, ["user: Hi | assistant: ⟦Hello⟧"]);
    let slips = [["usr", "user"], ["user", "human."], ["user", ""]];
    let slips = slips
        .map(|[first, next]| chat(&[&format!("{first}: a"), "assistant: b", &format!("{next}: c"), "assistant: d"]));
    assert_eq!(Dir::with(slips).turns("processor: sft"), ["rejected: unknown_role"; 3]);
    let dir = Dir::with([chat(&["user: Go", "assistant: ls", "environment: a.txt", "assistant: One file."])]);
    assert_eq!(
        dir.turns("processor: sft"),
        ["user: Go | assistant: ⟦ls⟧ | environment: a.txt | assistant: ⟦One file.⟧"]
    );
}

#[test]
fn ppo_keeps_references_lists_and_begun_replies() {
    let dir = Dir::with([
        chat(&["user: 6 x 7?", "assistant: 42"]),
        json!({"instruction": "8 x 7?", "output": "56"}),
        json!({"problem": "9 x 7?", "solution": 63}),
        json!({"prompt": chat(&["user: 5 x 7?", "assistant: Step by step:"])["messages"], "answer": "35"}),
    ]);
    let rows = dir.rows("processor: ppo");
    assert_eq!(rows.iter().map(|row| text(&row["answer"])).collect::<Vec<_>>(), ["42", "56", "63", "35"]);
    assert!(text(&rows[3]["query"]).ends_with("assistant\n"));
    assert!(text(&dir.rows("processor: {ppo: {prefill: true}}")[3]["query"]).ends_with("assistant\nStep by step:"));

    let dir = Dir::with([json!({"prompt": "Add.", "tests": ["f(1)", "f(2)"], "about": {"lang": "py"}})]);
    let row = &dir.rows("processor: {ppo: {keep: [tests, about]}}")[0];
    assert_eq!([&row["tests"], &row["about"]], [&json!(["f(1)", "f(2)"]), &json!({"lang": "py"})]);
}
