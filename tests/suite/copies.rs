//! Near dedup, against exact Jaccard similarity.

use std::collections::{HashMap, HashSet};

use crate::support::*;

type Words = Vec<String>;

fn jaccard(a: &Words, b: &Words) -> f64 {
    let (a, b): (HashSet<_>, HashSet<_>) = (a.windows(5).collect(), b.windows(5).collect());
    a.intersection(&b).count() as f64 / a.union(&b).count() as f64
}

/// For each dropped record, the one that it is a copy of, both counted from 0.
fn dropped(records: impl IntoIterator<Item = Value>, keys: &str) -> HashMap<usize, usize> {
    let dir = Dir::with(records);
    dir.run(keys);
    let number = |line: &Value| line.as_u64().unwrap() as usize - 1;
    dir.lines("out/rejects.jsonl")
        .iter()
        .map(|drop| (number(&drop["line"]), number(&drop["duplicate_of"]["line"])))
        .collect()
}

/// Also checks that each was dropped for a kept record that is like it.
fn dropped_documents(documents: &[Words]) -> HashMap<usize, usize> {
    let found = dropped(
        documents.iter().map(|words| json!({"text": words.concat()})),
        "processor: text\ndedup: near\nunit_size: 500KB",
    );
    for (copy, original) in &found {
        assert!(
            !found.contains_key(original) && jaccard(&documents[*copy], &documents[*original]) >= 0.8,
            "{copy} for {original}"
        );
    }
    found
}

/// As many scattered edits as leave the similarity at 0.9 or above.
fn edited(original: &Words, dice: &mut Dice, chinese: bool) -> Words {
    let mut copy = original.clone();
    loop {
        let mut next = copy.clone();
        next[dice.below(original.len())] = dice.words(1, chinese).remove(0);
        if jaccard(original, &next) < 0.9 {
            return copy;
        }
        copy = next;
    }
}

/// Each differs from the one before by a word.
pub fn drifting(dice: &mut Dice, chinese: bool) -> Vec<Words> {
    let mut words = dice.words(300, chinese);
    let next = |_| {
        words[dice.below(300)] = dice.words(1, chinese).remove(0);
        words.clone()
    };
    (0..3_000).map(next).collect()
}

#[test]
fn copies_at_nine_tenths_are_found_even_among_records_from_one_template() {
    for (chinese, shared) in [(true, 0), (false, 0), (true, 160), (false, 160)] {
        let mut dice = Dice(12);
        let template = dice.words(shared, chinese);
        let own = |index: usize| if shared > 0 { 36 } else { 100 + index % 200 };
        let mut documents: Vec<Words> =
            (0..3_000).map(|index| [template.clone(), dice.words(own(index), chinese)].concat()).collect();
        for index in 0..1_000 {
            documents.push(edited(&documents[3 * index], &mut dice, chinese));
        }
        let found = dropped_documents(&documents);
        let recalled = (3_000..4_000).filter(|copy| found.contains_key(copy)).count();
        assert!(recalled >= 990 && found.len() == recalled, "{recalled} of 1,000, {} in all", found.len());
    }
}

#[test]
fn of_thousands_of_copies_one_is_kept_even_among_records_from_its_template() {
    let mut dice = Dice(13);
    let template = dice.words(48, false);
    let original = [template.clone(), dice.words(14, false)].concat();
    let mut documents: Vec<Words> = (0..2_000).map(|_| [template.clone(), dice.words(14, false)].concat()).collect();
    documents.extend((0..20_000).map(|_| [original.clone(), dice.words(2, false)].concat()));
    let found = dropped_documents(&documents);
    assert!(found.len() >= 19_980 && found.keys().all(|copy| *copy > 2_000), "{}", found.len());
}

#[test]
fn drifting_documents_are_dropped_only_for_kept_ones() {
    for chinese in [true, false] {
        let kept = 3_000 - dropped_documents(&drifting(&mut Dice(2), chinese)).len();
        // About seven edits take a document of 300 words below 0.8.
        assert!((350..500).contains(&kept), "{kept}");
    }
}

#[test]
fn long_files_of_numbers_do_not_look_alike() {
    let mut dice = Dice(3);
    let files: Vec<Words> =
        (0..4).map(|_| (0..150_000).map(|_| format!("{},", dice.below(1_000_000))).collect()).collect();
    assert!(dropped_documents(&files).is_empty());
}

#[test]
fn questions_behind_one_passage_are_kept_and_their_copies_are_not() {
    for chinese in [true, false] {
        let mut dice = Dice(4);
        let passage = dice.words(if chinese { 2_000 } else { 340 }, chinese).concat();
        let questions: Vec<String> = (0..2_000).map(|_| dice.words(8, chinese).concat()).collect();
        let layouts: [fn(&str, &str, &str) -> Value; 5] = [
            |passage, question, reply| json!({"context": passage, "question": question, "answer": reply}),
            |passage, question, reply| json!({"prompt": format!("{question}{passage}"), "chosen": reply, "rejected": "E"}),
            |passage, question, reply| {
                chat(&[&format!("system: {passage}"), &format!("user: {question}"), &format!("assistant: {reply}")])
            },
            |passage, question, reply| {
                chat(&[
                    &format!("user: {passage}"),
                    "assistant: Yes.",
                    &format!("user: {question}"),
                    &format!("assistant: {reply}"),
                ])
            },
            |passage, question, reply| json!({"evidence": passage, "claim": question, "verdict": reply}),
        ];
        for layout in layouts {
            let record = |index: usize| layout(&passage, &questions[index], ["A", "B", "C", "D"][index % 4]);
            let found = dropped((0..2_000).chain(1_000..1_010).map(record), "processor: text\ndedup: near");
            assert_eq!(found, (0..10).map(|copy| (2_000 + copy, 1_000 + copy)).collect(), "{}", record(0));
        }
    }
}

#[test]
fn conversations_with_a_few_slips_are_copies() {
    for chinese in [true, false] {
        let mut dice = Dice(5);
        let mut texts: Vec<Words> = (0..500).map(|_| dice.words(300, chinese)).collect();
        texts.extend(texts.clone().iter().map(|words| edited(words, &mut dice, chinese)));
        let records =
            texts.iter().map(|words| json!({"prompt": words[..80].concat(), "response": words[80..].concat()}));
        assert!(dropped(records, "processor: sft\ndedup: near").len() >= 495);
    }
}

#[test]
fn another_answer_or_image_makes_another_record() {
    let long = Dice(6).words(300, false).concat();
    let pairs = [["a", "b"], ["a", "c"], ["b", "a"]]
        .map(|[chosen, rejected]| json!({"prompt": long, "chosen": chosen, "rejected": rejected}));
    assert!(dropped(pairs, "processor: dpo\ndedup: near").is_empty());
    let swapped = [["yes", "no"], ["no", "yes"]]
        .map(|[a, b]| json!({"prompt": "Q", "chosen": format!("{long}{a}"), "rejected": format!("{long}{b}")}));
    assert!(dropped(swapped, "processor: dpo\ndedup: near").is_empty());
    for method in ["exact", "near"] {
        let images =
            ["a.jpg", "b.jpg", "a.jpg"].map(|name| json!({"image_url": name, "prompt": "A dog?", "response": "Yes"}));
        assert_eq!(dropped(images, &format!("processor: text\ndedup: {method}")), [(2, 0)].into());
    }
}

#[test]
fn prompts_or_named_fields_are_compared_on_request() {
    let records = [["Why?", "So.", "x"], ["Why?", "Thus.", "y"], ["How?", "So.", "y"]];
    let records =
        records.map(|[prompt, response, url]| json!({"prompt": prompt, "response": response, "about": {"url": url}}));
    for method in ["exact", "near"] {
        for (on, expected) in [("prompt", (1, 0)), ("response", (2, 0)), ("[about.url]", (2, 1))] {
            assert_eq!(
                dropped(records.clone(), &format!("processor: sft\ndedup: {{{method}: {{on: {on}}}}}")),
                [expected].into()
            );
        }
    }
    Dir::with(records).attempt("processor: sft\ndedup: {exact: {on: link}}").fails(1, &["in.jsonl:1", "`link`"]);
}
