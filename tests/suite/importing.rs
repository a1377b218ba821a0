//! `recipe new --from`.

use crate::support::*;

fn previewed(dir: &Dir) -> Vec<String> {
    let tried = dir.call("preview recipe.yaml --json").json();
    list(&tried).iter().flat_map(|record| list(&record["rows"])).map(|row| turns(&marked_row(row))).collect()
}

#[test]
fn llamafactorys_columns_and_tags_are_carried_over() {
    let dir = Dir::new();
    dir.write(
        "data/a.json",
        json!([{"q": "Add.", "more": "1 + 1", "a": "2", "system": "unread", "context": "unread"}]).to_string(),
    );
    dir.write("data/b.jsonl", jsonl([json!({"log": [{"who": "me", "says": "Hi"}, {"who": "it", "says": "Hello"}]})]));
    let info = json!({
        "sums": {"file_name": "a.json", "columns": {"prompt": "q", "query": "more", "response": "a"}, "num_samples": 1},
        "logs": {"file_name": "b.jsonl", "formatting": "sharegpt", "columns": {"messages": "log", "videos": "clips"},
            "tags": {"role_tag": "who", "content_tag": "says", "user_tag": "me", "assistant_tag": "it"}},
        "pairs": {"hf_hub_url": "owner/name", "subset": "zh", "ranking": true, "columns": {"prompt": "q", "chosen": "c", "rejected": "r"}},
        "scripted": {"script_url": "x"},
    });
    dir.write("data/dataset_info.json", info.to_string());
    let new = |names: &str| dir.call(&format!("new --from data/dataset_info.json {names}"));
    new("").fails(2, &["sums, logs, pairs"]);
    new("sum").fails(2, &["did you mean `sums`"]);
    new("sums pairs").fails(2, &["different stages"]);
    new("scripted").fails(2, &["file_name"]);
    assert!(new("sums,logs").ok().contains("logs.columns.videos"));
    assert_eq!(previewed(&dir), ["user: Add.\n1 + 1 | assistant: ⟦2⟧", "user: Hi | assistant: ⟦Hello⟧"]);
    let said = |who: &str, says: &str| json!({"who": who, "says": says});
    dir.write(
        "data/c.jsonl",
        jsonl([json!({"log": [said("me", "Hi")], "w": said("it", "Hello"), "l": said("it", "Go")})]),
    );
    let ranked = json!({"only": {"file_name": "c.jsonl", "formatting": "sharegpt", "ranking": true, "tags": info["logs"]["tags"],
        "columns": {"messages": "log", "chosen": "w", "rejected": "l"}}});
    dir.write("data/ranked.json", ranked.to_string());
    dir.call("new --from data/ranked.json --output ranked.yaml").ok();
    let tried = dir.call("preview ranked.yaml --json").json();
    assert_eq!(turns(&marked_row(&tried[0]["rows"][0])), "user: Hi | assistant: ⟦Hello⟧");
    let written = new("pairs --output pairs.yaml").ok();
    assert!(
        ["hf://datasets/owner/name", "subset: zh", "processor: dpo", "chosen: c"]
            .iter()
            .all(|line| written.contains(line)),
        "{written}"
    );
}

#[test]
fn an_axolotl_config_is_carried_over_and_the_rest_is_named() {
    let turns = |n: usize| json!({"talk": [{"by": "me", "said": format!("q{n}")}, {"by": "assistant", "said": "a"}]});
    let dir = Dir::with((0..10).map(turns));
    dir.write("alpaca.jsonl", jsonl([json!({"instruction": "i", "output": "o", "history": [["not", "read"]]})]));
    let config = format!(
        "base_model: {}\nchat_template: tokenizer_default\nsequence_len: 256\nsample_packing: true\nval_set_size: 2\n\
         learning_rate: 0.0002\nwandb_name:\nspecial_tokens: {{pad_token: <eos>, unk_token: <unk>}}\ndatasets:\n\
         - {{path: in.jsonl, type: chat_template, field_messages: talk, message_property_mappings: {{role: by, content: said}}, roles: {{user: [me]}}, train_on_eos: last}}\n\
         - {{path: json, data_files: [alpaca.jsonl], type: alpaca}}\n",
        sample("tokenizer").display()
    );
    dir.write("axolotl.yml", config);
    let written = dir.call("new --from axolotl.yml").ok();
    let named: Vec<&str> = written.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    assert_eq!(named, ["datasets[0].train_on_eos", "datasets[1].type", "special_tokens.unk_token", "learning_rate"]);
    assert_eq!(previewed(&dir)[2..], ["user: q2 | assistant: ⟦a⟧", "user: i | assistant: ⟦o⟧"]);
    let manifest = dir.call("run recipe.yaml --json").json();
    assert_eq!(
        (&manifest["splits"]["validation"]["samples"], &manifest["splits"]["train"]["rows"]),
        (&json!(2), &json!(1))
    );
}

#[test]
fn one_record_to_hold_out_does_not_become_all_of_them() {
    let dir = Dir::with([chat(&["user: a", "assistant: b"])]);
    dir.write("axolotl.yml", "datasets: [{path: in.jsonl, type: chat_template}]\nval_set_size: 1\n");
    let written = dir.call("new --from axolotl.yml").ok();
    assert!(written.contains("#   val_set_size") && !written.contains("split:"), "{written}");
}
