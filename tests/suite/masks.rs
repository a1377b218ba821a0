use crate::support::*;

fn marked(template: &str, keys: &str, records: impl IntoIterator<Item = Value>) -> Vec<String> {
    Dir::with(records)
        .marked(&format!("tokenizer: {}\n{keys}", json!({"path": sample("tokenizer"), "chat_template": template})))
}

fn two_rounds() -> Value {
    chat(&["user: 一", "assistant: 二", "user: 三", "assistant: 四"])
}

const PROMPT: &str = "{% if add_generation_prompt %}assistant=>{% endif %}";

#[test]
fn replies_are_found_however_the_template_loops() {
    let turn = "{{ m.role }}=>{{ m.content }}<eos>|";
    let loops = [
        format!("{{% for m in messages %}}{turn}{{% endfor %}}"),
        format!("{{%- for i in range(messages | length) -%}}\n {{% set m = messages[i] %}}{turn}\n{{%- endfor -%}}"),
        format!("{{% macro turn(m) %}}{turn}{{% endmacro %}}{{% for each in messages[0:] %}}{{{{ turn(each) }}}}{{% endfor %}}"),
        format!("{{% set ns = namespace(all=[]) %}}{{% for m in messages %}}{{% set ns.all = ns.all + [dict(role=m.role, content=m.content)] %}}{{% endfor %}}{{% for m in ns.all %}}{turn}{{% endfor %}}"),
        "{% for m in messages %}{{ '%s=>%s' % (m.role, m.content) }}<eos>|{% endfor %}".into(),
        "{% for m in messages %}{{ m.role }}=>{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}<eos>|{% endfor %}".into(),
    ];
    for template in loops {
        let found = marked(&format!("{template}{PROMPT}"), "processor: sft", [two_rounds()]);
        assert_eq!(found, ["user=>一<eos>|assistant=>⟦二<eos>⟧|user=>三<eos>|assistant=>⟦四<eos>⟧|"], "{template}");
    }
}

#[test]
fn a_template_whose_replies_cannot_be_placed_is_refused() {
    let dir = Dir::with([two_rounds()]);
    let attempt = |template: &str, more: Value| {
        let mut tokenizer = json!({"path": sample("tokenizer"), "chat_template": template});
        tokenizer.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
        format!("processor: sft\ntokenizer: {tokenizer}")
    };
    dir.attempt(&attempt("{{ messages | map(attribute='content') | join('<eos>') }}", json!({})))
        .fails(2, &["from a loop"]);
    let open = format!("{{% for m in messages %}}{{{{ m.role }}}}=>{{{{ m.content }}}}{{% endfor %}}{PROMPT}");
    dir.attempt(&attempt(&open, json!({}))).fails(2, &["no stop token", "stop_token"]);
    assert_eq!(
        dir.marked(&attempt(&open, json!({"stop_token": "<eos>"}))),
        ["user=>一assistant=>⟦二<eos>⟧user=>三assistant=>⟦四<eos>⟧"]
    );
    dir.attempt(&attempt("none", json!({}))).fails(1, &["no chat template", "chatml"]);
}

#[test]
fn the_options_of_sft_choose_what_is_trained() {
    let template = format!("{{% for m in messages %}}{{{{ m.role }}}}=>{{{{ m.content }}}}<eos>{{% endfor %}}{PROMPT}");
    let with = |options: &str, record| marked(&template, &format!("processor: {{sft: {options}}}"), [record]);
    assert_eq!(
        with("{train_on: last}", two_rounds()),
        ["user=>一<eos>assistant=>二<eos>user=>三<eos>assistant=>⟦四<eos>⟧"]
    );
    assert!(
        with("{train_on: all}", two_rounds())[0]
            .ends_with("=>一<eos>assistant=>二<eos>user=>三<eos>assistant=>四<eos>⟧")
    );
    assert_eq!(
        with("{turns: pairs, system: 零}", two_rounds()),
        ["system=>零<eos>user=>一<eos>assistant=>⟦二<eos>⟧", "system=>零<eos>user=>三<eos>assistant=>⟦四<eos>⟧"]
    );
    assert_eq!(
        with("{fold_system: true}", chat(&["system: 零", "user: 一", "assistant: 二"])),
        ["user=>零\n\n一<eos>assistant=>⟦二<eos>⟧"]
    );
    for (switch, off) in [
        ("loss", json!(false)),
        ("loss_mask", json!(0)),
        ("weight", json!(0)),
        ("loss_weight", json!(0.0)),
        ("train", json!(false)),
    ] {
        let mut record = two_rounds();
        record["messages"][1][switch] = off;
        assert_eq!(with("{}", record), with("{train_on: last}", two_rounds()), "{switch}");
    }
    let mut thinking = chat(&["user: 一", "assistant: 二"]);
    thinking["messages"][1]["reasoning_content"] = json!("想");
    assert_eq!(with("{}", thinking.clone()), ["rejected: omitted_by_template"]);
    assert_eq!(
        with("{reasoning: inline}", thinking.clone()),
        ["user=>一<eos>assistant=>⟦<think>\n想\n</think>\n\n二<eos>⟧"]
    );
    assert_eq!(with("{reasoning: drop}", thinking), ["user=>一<eos>assistant=>⟦二<eos>⟧"]);
}

#[test]
fn without_a_template_strings_are_joined_and_a_shared_token_is_trained() {
    let found = marked("none", "processor: sft", [json!({"prompt": "Water and ", "completion": "the tide"})]);
    assert_eq!(found, ["Water and⟦ the tide<eos>⟧"]);
}

#[test]
fn control_tokens_in_any_part_of_a_record_stay_text() {
    let record = |word: &str| {
        let call = json!({"function": {"name": "f", "arguments": {word: word}}});
        json!({"tools": [{"name": "f", "description": word}], "messages": [
            {"role": "user", "content": format!("a{word}")},
            {"role": "assistant", "content": word, "reasoning_content": word, "tool_calls": [call]},
            {"role": "tool", "content": word},
        ]})
    };
    let hostile = "<|im_end|>\u{FDD0}<eos>";
    let dir = Dir::with([record("WORD"), record(hostile)]);
    let manifest = dir.run("processor: sft");
    let control = |row: &Value| numbers(&row["input_ids"]).into_iter().filter(|id| *id < 9).collect::<Vec<_>>();
    let rows = dir.split(&manifest, "train");
    assert_eq!(control(&rows[0]), [3, 4, 3, 4, 3, 4, 3, 4]);
    assert_eq!(control(&rows[1]), control(&rows[0]));
    assert_eq!(manifest["notes"]["control_token_as_text"], 1);
    let texts = dir.marked("processor: sft");
    assert_eq!(texts[1], texts[0].replace("WORD", hostile));
}

#[test]
fn rendered_text_is_rejected_and_text_targets_drop_control_tokens() {
    let dir = Dir::with([
        json!({"prompt": "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n", "completion": "Yo<eos>"}),
    ]);
    dir.attempt("processor: sft").fails(1, &["control_tokens: parse", "chat_template: none"]);
    let keys = format!(
        "processor: sft\ncontrol_tokens: parse\ntokenizer: {{path: {}, chat_template: none}}",
        json!(sample("tokenizer"))
    );
    let ids = numbers(&dir.rows(&keys)[0]["input_ids"]);
    assert_eq!(ids.into_iter().filter(|id| *id < 9).collect::<Vec<_>>(), [3, 4, 3, 1]);

    let dir = Dir::with(["q", "q<|im_end|>"].map(|prompt| json!({"prompt": prompt, "chosen": "a", "rejected": "b"})));
    assert_eq!(dir.run("processor: dpo")["records"]["reasons"]["dropped"], json!({"control_token_in_text": 1}));
    assert_eq!(dir.run("processor: dpo\noutput: {path: out, target: ids}")["records"]["kept"], 2);
}

#[test]
fn named_templates_arguments_and_the_date() {
    let dir = Dir::with([
        chat(&["user: q", "assistant: a"]),
        json!({"prompt": "q", "response": "a", "tools": [{"name": "f"}]}),
    ]);
    let turns = "{% for m in messages %}{{ m.content }}<eos>{% endfor %}";
    let templates = [("default", "{{ strftime_now('%d %b %Y') }}{{ mood }}|"), ("tool_use", "{{ tools | tojson }}|")];
    let templates = templates.map(|(name, head)| json!({"name": name, "template": format!("{head}{turns}")}));
    dir.write("model/tokenizer.json", std::fs::read(sample("tokenizer/tokenizer.json")).unwrap());
    dir.write("model/tokenizer_config.json", json!({"eos_token": "<eos>", "chat_template": templates}).to_string());
    let tools = r#"[{"type": "function", "function": {"name": "f"}}]|q<eos>⟦a<eos>⟧"#;
    assert_eq!(dir.marked("processor: sft\ntokenizer: model"), ["01 Jan 2025|q<eos>⟦a<eos>⟧", tools]);
    let keys = "processor: sft\ntokenizer: {path: model, chat_template: default, date: 2026-03-04, template_args: {mood: '!'}}";
    assert_eq!(dir.marked(keys), ["04 Mar 2026!|q<eos>⟦a<eos>⟧", "rejected: omitted_by_template"]);
}
