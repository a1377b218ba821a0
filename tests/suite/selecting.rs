use std::collections::{HashMap, HashSet};

use crate::support::*;

fn texts(rows: &[Value]) -> Vec<&str> {
    rows.iter().map(|row| text(&row["text"])).collect()
}

#[test]
fn exact_dedup_keeps_the_earliest_copy_whatever_its_shape() {
    let dir = Dir::with([
        json!({"id": 1, "prompt": "a", "response": "b"}),
        json!({"prompt": "a", "response": "c"}),
        chat(&["user: a", "assistant: b"]),
    ]);
    assert_eq!(dir.run("processor: sft\ndedup: exact\nunit_size: 10")["records"]["kept"], 2);
    let reject = dir.lines("out/rejects.jsonl").remove(0);
    assert_eq!((&reject["line"], &reject["duplicate_of"]), (&json!(3), &json!({"file": "in.jsonl", "line": 1})));
    // Random masks make equal records differ.
    assert_eq!(
        Dir::with(vec![Dice(1).documents(1, 400).remove(0); 3]).run("processor: mlm\ndedup: exact")["records"]["kept"],
        1
    );
}

#[test]
fn decontamination_matches_runs_of_words_and_of_characters() {
    let records = [
        "Q: How MANY legs, has a spider got?!",
        "How many legs has a table got",
        "请问一只蜘蛛，有几条腿呢",
        "一只猫有几条腿",
        "B",
    ];
    let dir = Dir::with(records.map(|text| json!({"text": text})));
    dir.write("eval.csv", "question,answer\nhow many legs has a spider,B\n一只蜘蛛有几条腿,B\n");
    let rows = dir.rows("processor: text\ndecontaminate: {against: eval.csv, ngram: 6}");
    assert_eq!(texts(&rows), [records[1], records[3], records[4]]);
    assert_eq!(dir.lines("out/rejects.jsonl")[1]["message"], "it overlaps eval.csv:3: \"一只蜘蛛，有几条腿\"");
}

#[test]
fn records_are_told_apart_by_all_that_is_trained_on() {
    let kept = |keys: &str, records: &[Value]| Dir::with(records.to_vec()).run(keys)["records"]["kept"].clone();
    let texts = ["mice like cheese", "the tide comes in twice a day", "mice like cheese"];
    let bodies = texts.map(|text| json!({"body": text, "target": "all"}));
    assert_eq!(kept("processor: text\ndedup: near", &bodies), 2);
    assert_eq!(kept("processor: text\nsteps: [filter: {not_matches: mice}]", &bodies), 1);
    assert_eq!(kept("processor: text\ndedup: near", &[json!({"x": 1}), json!({"x": 20456})]), 2);
    let retrieved = texts.map(|text| json!({"system": text, "prompt": "Is it so?", "response": "Yes"}));
    assert_eq!(kept("processor: sft\ndedup: near", &retrieved), 2);
}

#[test]
fn decontamination_and_splits_see_texts_that_are_put_together() {
    let question = |text: &str| json!({"question": text, "choices": ["red", "blue"], "answer": "A"});
    let dir = Dir::with(["Which colour is the sky?", "Which colour is a rose?"].map(question));
    dir.write("eval.jsonl", jsonl([question("Which colour is the sky?")]));
    assert_eq!(dir.run("processor: sft\ndecontaminate: {against: eval.jsonl}")["records"]["kept"], 1);

    let sentence =
        |index: usize| json!({"words": ["The", "tide", "came", "at", index.to_string()], "tags": [0, 0, 0, 0, 1]});
    let dir = Dir::with((0..100).map(sentence));
    dir.write("eval.jsonl", jsonl([sentence(3), json!({"text": "The tide came at 4."})]));
    let manifest = dir.run("processor: token_classification\ndecontaminate: {against: eval.jsonl}");
    assert_eq!(manifest["records"]["dropped"], 2);
    let manifest = dir.run("processor: token_classification\nsplit: {validation: 0.5}");
    assert!((30..70).contains(&manifest["splits"]["validation"]["rows"].as_u64().unwrap()));
}

#[test]
fn equal_prompts_and_parts_of_one_conversation_share_a_split() {
    let record = |index: usize| {
        chat(&[
            &format!("user: #{}#", index % 400),
            &format!("assistant: {index}"),
            &format!("user: #{}#{index}", index % 400),
            "assistant: ok",
        ])
    };
    let dir = Dir::with((0..1_200).map(record));
    let manifest = dir.run("processor: {sft: {turns: pairs}}\nsplit: {validation: 0.2, test: 0.1}");
    let found = dir.call("inspect out --json --rows 9999").json();
    let mut homes = HashMap::new();
    for (name, share) in [("train", 0.7), ("validation", 0.2), ("test", 0.1)] {
        assert!((manifest["splits"][name]["rows"].as_f64().unwrap() / 2_400.0 - share).abs() < 0.06, "{name}");
        for row in list(&found["splits"][name]["samples"]) {
            let prompt = text(&row["columns"][0]["text"]).split('#').nth(1).unwrap();
            assert_eq!(*homes.entry(prompt).or_insert(name), name);
        }
    }
    assert_eq!(homes.len(), 400);
}

#[test]
fn a_mixture_has_the_token_shares_asked_for() {
    let dir = Dir::with(Dice(13).documents(3_000, 40));
    dir.write(
        "chats.jsonl",
        jsonl((0..300).map(|index| json!({"q": format!("question {index}"), "response": "an answer"}))),
    );
    let inputs = "input:\n- {path: in.jsonl, processor: pt, weight: 7}\n- {path: chats.jsonl, processor: sft, weight: 3, fields: {prompt: q}}";
    for (mix, total) in [("mix: {tokens: 100k}", Some(100_000.0)), ("", None)] {
        let manifest = dir.run(&format!("{inputs}\nshuffle: true\n{mix}"));
        let rows: Vec<Vec<i64>> = dir.split(&manifest, "train").iter().map(|row| numbers(&row["input_ids"])).collect();
        let tokens =
            |is_chat: bool| rows.iter().filter(|ids| (ids[0] == 3) == is_chat).map(Vec::len).sum::<usize>() as f64;
        let (chats, all) = (tokens(true), tokens(true) + tokens(false));
        assert!(
            (chats / all / 0.3 - 1.0).abs() < 0.01 && total.is_none_or(|total| (all / total - 1.0).abs() < 0.01),
            "{chats} of {all}"
        );
        assert_eq!(manifest["mixture"][1]["tokens"].as_f64(), Some(chats));
        let epochs = manifest["mixture"][1]["epochs"].as_f64().unwrap();
        assert!(if total.is_some() { epochs > 2.0 } else { epochs == 1.0 }, "{epochs}");
        assert_eq!(manifest["records"]["dropped"], dir.lines("out/rejects.jsonl").len());
    }
}

#[test]
fn no_size_setting_changes_which_rows_are_sampled_or_masked() {
    let dir = Dir::with(Dice(17).documents(2_000, 30));
    dir.write("few.jsonl", jsonl(Dice(18).documents(200, 30)));
    let keys = "input: [{path: in.jsonl, weight: 1}, {path: few.jsonl, weight: 1}]\nprocessor: mlm\nshuffle: true";
    assert!(dir.rows(keys) == dir.rows(&format!("{keys}\nunit_size: 20KB")));
    let written = dir.rows("processor: mlm\nunit_size: 20KB");
    let shown = dir.call("inspect out --json --rows 2000").json()["splits"]["train"]["samples"].clone();
    let previewed = dir.call("preview r.yaml --json --limit 2000").json();
    assert!(
        written.len() == 2_000
            && list(&previewed)
                .iter()
                .map(|record| marked_row(&record["rows"][0]))
                .eq(list(&shown).iter().map(marked_row))
    );
}

#[test]
fn the_shuffle_is_global_and_follows_the_seed() {
    const COUNT: usize = 20_000;
    let dir = Dir::with((0..COUNT).map(|index| json!({"text": index.to_string()})));
    let order = |seed: u64| {
        let manifest = dir.run(&format!("processor: text\nshuffle: true\nseed: {seed}\nunit_size: 40KB"));
        assert!(list(&manifest["splits"]["train"]["shards"]).len() > 5);
        texts(&dir.split(&manifest, "train")).iter().map(|text| text.parse().unwrap()).collect::<Vec<f64>>()
    };
    let spearman = |pairs: &mut dyn Iterator<Item = (f64, f64)>| {
        1.0 - 6.0 * pairs.map(|(a, b)| (a - b).powi(2)).sum::<f64>() / (COUNT as f64).powi(3)
    };
    let shuffled = order(1);
    // Four standard deviations.
    let limit = 4.0 / (COUNT as f64).sqrt();
    assert!(spearman(&mut (0..).map(f64::from).zip(shuffled.clone())).abs() < limit);
    assert!(spearman(&mut shuffled.windows(2).map(|pair| (pair[0], pair[1]))).abs() < limit);
    assert!(spearman(&mut order(2).into_iter().zip(shuffled.clone())).abs() < limit);
    assert_eq!(shuffled.iter().map(|number| *number as usize).collect::<HashSet<_>>().len(), COUNT);
}
