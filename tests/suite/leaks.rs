//! Decontamination drops leaks, and passes over stock wording.

use crate::support::*;

/// The number, from 0, and the message of each dropped record.
fn dropped(training: Vec<Value>, evaluation: Vec<Value>) -> Vec<(usize, String)> {
    let dir = Dir::with(training);
    dir.write("eval.jsonl", jsonl(evaluation));
    dir.run("processor: sft\ndecontaminate: eval.jsonl\ndedup: exact");
    let leaks = dir.lines("out/rejects.jsonl").into_iter().filter(|drop| drop["reason"] == "contaminated");
    let mut found: Vec<_> =
        leaks.map(|drop| (drop["line"].as_u64().unwrap() as usize - 1, text(&drop["message"]).to_owned())).collect();
    found.sort();
    found
}

fn numbers_of(found: &[(usize, String)]) -> Vec<usize> {
    found.iter().map(|(number, _)| *number).collect()
}

fn asked(prompt: String) -> Value {
    json!({"prompt": prompt, "response": "Yes."})
}

#[test]
fn planted_leaks_are_all_found_where_both_sets_share_a_preamble() {
    for (chinese, evaluated) in [(false, 1), (true, 1), (false, 200), (true, 200)] {
        let mut dice = Dice(7);
        let preamble = dice.words(40, chinese).concat();
        let questions: Vec<Vec<String>> = (0..evaluated).map(|_| dice.words(40, chinese)).collect();
        let mut training: Vec<Value> =
            (0..2_000).map(|_| asked(preamble.clone() + &dice.words(30, chinese).concat())).collect();
        for question in questions.iter().take(50) {
            let around = dice.words(9, chinese).concat();
            let leaks = [
                preamble.clone() + &question.concat(),
                question.concat().to_uppercase(),
                format!("{around}{}{around}", question[9..31].concat()),
            ];
            training.extend(leaks.map(asked));
        }
        let planted: Vec<usize> = (2_000..training.len()).collect();
        let evaluation =
            questions.iter().map(|question| json!({"prompt": preamble.clone() + &question.concat()})).collect();
        let found = dropped(training, evaluation);
        assert_eq!(numbers_of(&found), planted);
        assert_eq!(found[2].1, format!("it overlaps eval.jsonl:1: \"{}\"", questions[0][9..31].concat().trim()));
    }
}

#[test]
fn an_instruction_is_stock_in_a_small_set_and_in_a_field_of_its_own() {
    let stock = "Think it over step by step, and then put your final answer on a line of its own.";
    let training = ["What is 2+2?", "Name a tree.", "A train covers 60 km in two hours. How fast is it?"]
        .map(|question| asked(format!("{question} {stock}")));
    let question = "A train covers 60 km in two hours. How fast is it?";
    for evaluation in
        [json!({"prompt": format!("{question} {stock}")}), json!({"instruction": question, "input": stock})]
    {
        assert_eq!(numbers_of(&dropped(training.to_vec(), vec![evaluation])), [2]);
    }
}

#[test]
fn a_short_question_is_found_inside_any_message_however_often_it_comes() {
    for (question, option) in [
        ("When was the capital of Australia founded?", "None of the above is right"),
        ("澳大利亚的首都是哪年建立的？", "以上选项都不是正确的"),
    ] {
        let mut training: Vec<Value> =
            (0..30).map(|number| asked(format!("Quiz {number}. {question} Be brief."))).collect();
        training.push(chat(&[&format!("system: Answer this: {question}"), "user: Go.", "assistant: 1913."]));
        training.push(asked(format!("Pick one. {option}, or all.")));
        let found = dropped(training, vec![json!({"question": question, "answer": option})]);
        assert_eq!(numbers_of(&found), Vec::from_iter(0..31));
    }
}

#[test]
fn thirteen_words_weigh_as_twenty_chinese_characters() {
    for (chinese, enough) in [(false, 13), (true, 20)] {
        let mut dice = Dice(8);
        let question = dice.words(80, chinese);
        let training = [&question[5..4 + enough], &question[40..40 + enough]].map(|part| asked(part.concat()));
        assert_eq!(numbers_of(&dropped(training.to_vec(), vec![json!({"question": question.concat()})])), [1]);
    }
}

#[test]
fn a_generic_question_about_a_passage_is_stock_and_the_passage_is_not() {
    let mut dice = Dice(9);
    let (passage, generic) = (dice.words(60, false).concat(), "What is the main idea of the passage?");
    let mut evaluation: Vec<Value> =
        (0..12).map(|_| json!({"context": passage, "question": dice.words(9, false).concat()})).collect();
    evaluation.push(json!({"context": dice.words(60, false).concat(), "question": generic}));
    let mut training: Vec<Value> = (0..40).map(|_| asked(dice.words(60, false).concat() + generic)).collect();
    training.push(asked(passage));
    assert_eq!(numbers_of(&dropped(training, evaluation)), [40]);
}

#[test]
fn many_variants_of_a_question_and_short_ones_behind_a_preamble_are_leaks() {
    let mut dice = Dice(10);
    let (preamble, long) = (dice.words(30, false).concat(), dice.words(40, false));
    let mut questions: Vec<String> = (0..12).map(|number| format!("What are the cures for illness{number}?")).collect();
    let mut training: Vec<Value> = (0..100)
        .map(|_| asked(format!("{preamble}. What are the cures for {}?", dice.words(2, false).concat())))
        .collect();
    training.extend(questions.iter().cloned().map(asked));
    training.extend((0..15).map(|_| asked(long[..36].concat() + &dice.words(5, false).concat())));
    questions.push(long.concat());
    let evaluation = questions.iter().map(|question| json!({"prompt": format!("{preamble}. {question}")})).collect();
    assert_eq!(numbers_of(&dropped(training, evaluation)), Vec::from_iter(100..127));
}
