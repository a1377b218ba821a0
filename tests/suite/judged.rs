//! Replies that come with scores, ranks or labels.

use crate::support::*;

/// Each pair as `chosen > rejected`, or the reason why a record has none.
fn pairs(record: Value, options: &str) -> Vec<String> {
    let dir = Dir::with([record]);
    let tried =
        dir.recipe(&format!("on_error: skip\nprocessor: {{dpo: {{{options}}}}}")).call("preview r.yaml --json").json();
    let side = |row: &Value, column: usize| text(&row["columns"][column]["text"]).replace("<|im_end|>", "");
    match list(&tried[0]["rows"]) {
        [] => vec![format!("{}: {}", text(&tried[0]["verdict"]), text(&tried[0]["reason"]))],
        rows => rows.iter().map(|row| format!("{} > {}", side(row, 3), side(row, 4))).collect(),
    }
}

fn scored(scores: Value) -> Value {
    let replies =
        ["a", "b", "c", "d"].iter().zip(list(&scores)).map(|(reply, score)| json!({"text": reply, "score": score}));
    json!({"prompt": "q", "replies": Vec::from_iter(replies)})
}

#[test]
fn pairs_follow_the_scores() {
    let of =
        |scores: Value, more: &str| pairs(scored(scores), &format!("from: replies, text: text, score: score, {more}"));
    assert_eq!(of(json!([3, 10, "9", -1]), ""), ["b > d"]);
    assert_eq!(of(json!([1, 2, 2]), "pairs: all"), ["b > a", "c > a"]);
    assert_eq!(of(json!([7.3, 8.3, 8.9]), "pairs: all, min_margin: 1"), ["c > a", "b > a"]);
    assert_eq!(of(json!([5, 5.0]), ""), ["dropped: tied_pair"]);
    assert_eq!(of(json!([5, 5.5]), "min_margin: 1"), ["dropped: small_margin"]);
    assert_eq!(of(json!([5]), ""), ["dropped: no_pair"]);
    let twice = json!({"prompt": "q", "replies": ["a", "a", "c"], "scores": [9, 1, 4]});
    assert_eq!(pairs(twice, "from: replies, score: scores, pairs: all"), ["a > c"]);
    for bad in [json!("N/A"), json!(null), json!("nan"), json!([1])] {
        assert_eq!(of(json!([5, bad]), ""), ["rejected: bad_score"]);
    }
}

#[test]
fn every_way_to_say_which_is_better_gives_the_same_pair() {
    let cases = [
        (json!({"replies": ["no", "yes", "so-so"], "marks": [1, 9, 5]}), "from: replies, score: marks"),
        (json!({"replies": "[\"no\", \"yes\"]", "marks": "[1, 9]"}), "from: replies, score: marks"),
        (json!({"replies": ["no", "yes", "so-so"], "places": [3, 1, 2]}), "from: replies, rank: places"),
        (json!({"output": ["yes", "so-so", "no"]}), "from: output"),
        (json!({"a": "no", "b": "yes", "best": 1}), "from: [a, b], better: best"),
        (json!({"a": "no", "b": "yes", "sa": 0, "sb": 1}), "from: [a, b], score: [sa, sb]"),
        (
            json!({"replies": [{"m": {"t": "yes"}, "r": 1}, {"m": {"t": "no"}, "r": 2}, {"m": {"t": ""}, "r": 3}]}),
            "from: replies, text: m.t, rank: r",
        ),
    ];
    for (mut record, options) in cases {
        record["prompt"] = json!("q");
        assert_eq!(pairs(record, options), ["yes > no"], "{options}");
    }
}

#[test]
fn what_leaves_the_order_in_doubt_is_refused() {
    assert_eq!(pairs(scored(json!([1, 2])), "from: replies, text: text"), ["rejected: unclear_pair"]);
    let record = json!({"prompt": "q", "replies": ["a", "b"], "scores": [1, 2, 3], "best": 2});
    assert_eq!(pairs(record.clone(), "from: replies"), ["rejected: unclear_pair"]);
    assert_eq!(pairs(record.clone(), "from: replies, score: scores"), ["rejected: bad_score"]);
    assert_eq!(pairs(record.clone(), "from: replies, better: best"), ["rejected: bad_score"]);
    let dir = Dir::with([record]);
    dir.attempt("processor: {rm: {score: scores}}").fails(2, &["missing key `from`"]);
    dir.attempt("processor: {rm: {from: replies, score: scores, rank: best}}").fails(2, &["only one of"]);
}

#[test]
fn a_records_pairs_are_cleaned_counted_and_traced() {
    let mut record = scored(json!([1, 2, 2, 4]));
    record["replies"][3] = json!({"text": "colour", "score": 4, "model": "m"});
    let dir = Dir::with([record]);
    let keys = "processor: {dpo: {from: replies, text: text, score: score, pairs: all}}\n\
                steps: [replace: {colour: color}, filter: score_chosen > 3]\n\
                output: {path: out, format: jsonl, keep: [score_rejected]}";
    let manifest = dir.run(keys);
    let rows = dir.split(&manifest, "train");
    assert!(rows.iter().all(|row| row["chosen"] == "color<|im_end|>"));
    assert_eq!(rows.iter().map(|row| &row["score_rejected"]).collect::<Vec<_>>(), [1.0, 2.0, 2.0]);
    assert_eq!(manifest["notes"], json!({"lost_a_row.filter_2.when": 1, "lost_a_row.tied_pair": 1}));
    assert_eq!((&manifest["records"]["kept"], &manifest["unread"]), (&json!(1), &json!({"replies.*.model": 1})));
}

#[test]
fn kto_writes_a_prompt_its_reply_and_the_label() {
    let dir = Dir::with(
        [json!("False"), json!(1), json!("maybe")]
            .map(|label| json!({"prompt": "a", "completion": "b", "label": label})),
    );
    let row = |label| json!({"prompt": "<|im_start|>user\na<|im_end|>\n<|im_start|>assistant\n", "completion": "b<|im_end|>", "label": label});
    assert_eq!(dir.rows("processor: kto\non_error: skip"), [row(false), row(true)]);
    dir.attempt("processor: kto").fails(1, &["in.jsonl:3", "maybe"]);
}

#[test]
fn prm_labels_the_end_of_each_step() {
    let dir = Dir::with(
        [json!([true, false]), json!([true])]
            .map(|labels| json!({"prompt": "q", "completions": ["a", "b"], "labels": labels})),
    );
    assert_eq!(dir.marked("processor: {prm: {separator: '!'}}"), ["<bos>qa⟦!⟧b⟦!⟧", "rejected: bad_label"]);
    assert_eq!(dir.rows("processor: prm\non_error: skip")[0]["labels"], json!([-100, -100, -100, 1, -100, 0]));
    let judged_twice = Dir::with(
        [true, false].map(|label| json!({"prompt": "Is it so?", "completions": ["It must be so."], "labels": [label]})),
    );
    assert_eq!(judged_twice.rows("processor: prm\ndedup: near").len(), 2);
    assert_eq!(dir.marked("processor: {prm: {last_step_only: true}}")[0], "<bos>qa\nb⟦\n⟧");
}
