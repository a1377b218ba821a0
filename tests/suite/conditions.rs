//! `when` and `fields` compare what a text spells.

use crate::support::*;

fn kept(when: &str) -> Vec<String> {
    let dir = Dir::new();
    dir.write("in.csv", "text,score,good\na,2,False\nb,9,True\nc,10,true\nd,8.0,0\n");
    let rows = dir.rows(&format!("input: in.csv\nprocessor: text\nsteps: [filter: {{when: \"{when}\"}}]"));
    rows.iter().map(|row| text(&row["text"]).to_owned()).collect()
}

#[test]
fn cells_compare_as_the_numbers_and_truth_values_that_they_spell() {
    assert_eq!(kept("score >= 8"), ["b", "c", "d"]);
    assert_eq!(kept("score == 8"), ["d"]);
    assert_eq!(kept("2 < score < 10"), ["b", "d"]);
    assert_eq!(kept("score in [2, 10]"), ["a", "c"]);
    assert_eq!(kept("good"), ["b", "c"]);
    assert_eq!(kept("not good and score > 5"), ["d"]);
}

#[test]
fn fields_made_by_jinja_compare_as_numbers() {
    let dir = Dir::with([[9, 2], [5, 5], [10, 9]].map(|marks| json!({"text": "a", "marks": marks})));
    let input = "input: {path: in.jsonl, fields: {gap: '{{ marks[0] - marks[1] }}'}}";
    assert_eq!(dir.run(&format!("{input}\nprocessor: text\nsteps: [filter: {{when: gap > 0}}]"))["records"]["kept"], 2);
}

#[test]
fn any_other_comparison_across_types_is_an_error() {
    let dir = Dir::with([json!({"text": "a", "score": "high"})]);
    dir.attempt("processor: text\nsteps: [filter: {when: score >= 8}]").fails(1, &["in.jsonl:1", "high"]);
}

#[test]
fn an_if_without_else_prints_nothing() {
    let dir = Dir::with(["", "Tall."].map(|hint| json!({"q": "A tree?", "hint": hint, "response": "Elm."})));
    let turns =
        dir.turns("input: {path: in.jsonl, fields: {prompt: \"{{ q }}{{ ' ' ~ hint if hint }}\"}}\nprocessor: sft");
    assert_eq!(turns, ["user: A tree? | assistant: ⟦Elm.⟧", "user: A tree? Tall. | assistant: ⟦Elm.⟧"]);
}
