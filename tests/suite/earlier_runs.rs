//! Dedup against the outputs of earlier runs.

use crate::support::*;

fn documents(dice: &mut Dice, count: usize) -> Vec<String> {
    (0..count).map(|index| dice.words(150, index % 2 == 0).concat()).collect()
}

fn write(dir: &Dir, name: &str, texts: &[String]) {
    dir.write(name, jsonl(texts.iter().map(|text| json!({"text": text}))));
}

fn save(dir: &Dir, name: &str, kind: &str, more: &str) -> Value {
    dir.run(&format!("dedup: {{{kind}: {{save_index: true}}}}\noutput: {{path: {name}, format: jsonl, keep: [$line]}}\nunit_size: 64KiB\n{more}"))
}

#[test]
fn just_the_copies_of_what_earlier_runs_wrote_are_dropped() {
    for (kind, edit, reason) in [("exact", "", "earlier_duplicate"), ("near", " more", "earlier_near_duplicate")] {
        let (dir, all) = (Dir::new(), documents(&mut Dice(8), 900));
        write(&dir, "a.jsonl", &[&all[..400], &all[..50]].concat());
        write(&dir, "b.jsonl", &all[350..600]);
        // Records that are cut into rows, and a sample, of which the index must know.
        let first = save(&dir, "a", kind, "input: {path: a.jsonl, sample: 300}\nprocessor: pt\nmax_length: 100");
        let (index, shards) = (dir.files("a/dedup-index"), list(&first["splits"]["train"]["shards"]));
        dir.call("run r.yaml --overwrite --threads 5").ok();
        assert!(index.len() > 3 && index == dir.files("a/dedup-index"));
        dir.call("inspect a --verify").ok();
        save(&dir, "b", kind, "input: b.jsonl\nprocessor: text");
        let written = shards.iter().flat_map(|shard| dir.lines(&format!("a/{}", text(shard))));
        let known: Vec<usize> =
            written.map(|row| row["$line"].as_u64().unwrap() as usize - 1).chain(350..600).collect();

        let later: Vec<String> = all.iter().chain(&all[890..]).map(|text| format!("{text}{edit}")).collect();
        write(&dir, "in.jsonl", &later);
        let manifest = dir.run(&format!("processor: text\ndedup: {{{kind}: {{against: [a, b]}}}}"));
        let kept: Vec<Value> = (0..900).filter(|at| !known.contains(at)).map(|at| json!({"text": later[at]})).collect();
        assert!(dir.split(&manifest, "train") == kept, "{kind}");
        assert_eq!(manifest["records"]["reasons"]["dropped"], json!({"duplicate": 10, reason: 900 - kept.len()}));
        let rejects = dir.lines("out/rejects.jsonl");
        let original = |line: u64| &rejects.iter().find(|reject| reject["line"] == line).unwrap()["duplicate_of"];
        assert_eq!(
            [original(600), original(910)],
            [&json!({"output": "b"}), &json!({"file": "in.jsonl", "line": 900})]
        );
    }
}

#[test]
fn a_leak_stays_a_leak_beside_an_earlier_run() {
    let (dir, all) = (Dir::new(), documents(&mut Dice(9), 40));
    write(&dir, "a.jsonl", &all[..10]);
    write(&dir, "eval.jsonl", &all[20..21]);
    write(&dir, "in.jsonl", &[&all[5..], &all[20..21]].concat());
    for kind in ["exact", "near"] {
        save(&dir, "a", kind, "input: a.jsonl\nprocessor: text");
        let manifest =
            dir.run(&format!("processor: text\ndedup: {{{kind}: {{against: a}}}}\ndecontaminate: eval.jsonl"));
        assert_eq!(manifest["records"]["reasons"]["dropped"], json!({"contaminated": 2, "earlier_duplicate": 5}));
    }
}

#[test]
fn an_index_that_cannot_serve_is_refused_and_one_that_changes_is_noticed() {
    let (dir, all) = (Dir::new(), documents(&mut Dice(10), 9));
    write(&dir, "in.jsonl", &all);
    write(&dir, "a.jsonl", &all[..3]);
    dir.run("processor: text\ndedup: exact\noutput: bare");
    save(&dir, "a", "near", "input: a.jsonl\nprocessor: text");
    let attempt = |dedup: &str| dir.attempt(&format!("processor: text\ndedup: {dedup}"));
    attempt("{exact: {against: bare}}").fails(2, &["bare has no index", "save_index: true"]);
    attempt("{exact: {against: gone}}").fails(2, &["gone is no finished output"]);
    attempt("{exact: {against: a}}").fails(2, &["near at 0.8, not exact"]);
    attempt("{near: {against: a, on: prompt}}").fails(2, &["not near at 0.8 on prompt"]);
    attempt("{near: {against: a}}\noutput: ./a/").fails(2, &["own output"]);

    attempt("{near: {against: a}}").ok();
    save(&dir, "a", "near", "processor: text\ninput: {path: a.jsonl, limit: 2}");
    dir.recipe("processor: text\ndedup: {near: {against: a}}")
        .call("run r.yaml")
        .fails(1, &["the earlier output a changed"]);
    dir.write("a/dedup-index/part-00000-of-00001.keys", "");
    attempt("{near: {against: a}}").fails(1, &["the index of a is damaged"]);
}
