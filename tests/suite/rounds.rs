//! Long conversations and agents' traces: `overflow: turns`, `parallel_calls` and `train_on: last_round`.

use crate::support::*;

fn call(id: &str) -> Value {
    json!({"id": id, "type": "function", "function": {"name": format!("find_{id}"), "arguments": {}}})
}

fn result(id: &str) -> Value {
    json!({"role": "tool", "tool_call_id": id, "content": format!("found {id}")})
}

fn random_round(dice: &mut Dice) -> Vec<Value> {
    let mut said = |role: &str| {
        let (count, chinese) = (1 + dice.below(25), dice.below(2) == 0);
        json!({"role": role, "content": dice.words(count, chinese).concat()})
    };
    let mut round = vec![said("user"), said("assistant")];
    if dice.below(3) == 0 {
        round.splice(1..1, [json!({"role": "assistant", "content": "", "tool_calls": [call("a")]}), result("a")]);
    }
    round
}

#[test]
fn the_ids_are_those_of_the_longest_shorter_conversation_that_fits() {
    let mut dice = Dice(11);
    let chats: Vec<Vec<Vec<Value>>> =
        (0..40).map(|_| (0..1 + dice.below(14)).map(|_| random_round(&mut dice)).collect()).collect();
    let record = |id: usize, rounds: &[Vec<Value>]| {
        let messages = [vec![json!({"role": "system", "content": "Be brief."})], rounds.concat()].concat();
        json!({"id": id, "messages": messages})
    };
    let traced = "processor: sft\noutput: {path: out, format: jsonl, keep: id}";
    for end in ["first", "last"] {
        let mut shorter = Vec::new();
        for (id, rounds) in chats.iter().enumerate() {
            let part = |kept: usize| if end == "first" { &rounds[..kept] } else { &rounds[rounds.len() - kept..] };
            shorter.extend((1..=rounds.len()).map(|kept| record(id, part(kept))));
        }
        let all = Dir::with(shorter).rows(traced);
        let dir = Dir::with(chats.iter().enumerate().map(|(id, rounds)| record(id, rounds)));
        for limit in [150, 600] {
            let fits = |id: usize| all.iter().rfind(|row| row["id"] == id && list(&row["input_ids"]).len() <= limit);
            let expected: Vec<Value> = (0..chats.len()).filter_map(fits).cloned().collect();
            let manifest = dir.run(&format!("{traced}\nmax_length: {limit}\noverflow: turns\nturns: {{keep: {end}}}"));
            assert!(dir.split(&manifest, "train") == expected, "{end} {limit}");
            assert_eq!(manifest["records"]["dropped"], chats.len() - expected.len());
            assert!(manifest["notes"]["rounds_left_out"].as_u64().unwrap() > 10);
        }
    }
}

#[test]
fn pairs_and_prompts_keep_their_last_rounds() {
    let long = format!("assistant: {}", "word ".repeat(200));
    let asked = chat(&["system: s", "user: a", &long, "user: b", "assistant: c", "user: d"])["messages"].clone();
    let keys = "max_length: 80\noverflow: turns";
    let pair = Dir::with([json!({"prompt": asked, "chosen": "yes", "rejected": "no"})]);
    assert_eq!(
        pair.turns(&format!("processor: rm\n{keys}")),
        ["system: s | user: b | assistant: c | user: d | assistant: ⟦yes⟧"]
    );
    pair.attempt(&format!("processor: dpo\n{keys}\nturns: first")).fails(2, &["needs the last round"]);
    let prompt = &Dir::with([json!({"prompt": asked})]).rows(&format!("processor: ppo\n{keys}"))[0]["prompt"];
    assert_eq!(*prompt, chat(&["system: s", "user: b", "assistant: c", "user: d"])["messages"]);
    pair.attempt(&format!("processor: pt\n{keys}")).fails(2, &["takes no conversations"]);
}

#[test]
fn a_result_in_the_users_turn_stays_with_its_call() {
    let long = format!("user: <tool_response>{}</tool_response>", "word ".repeat(200));
    let dir = Dir::with([chat(&[
        "user: a",
        "assistant: b",
        "user: c",
        "assistant: <tool_call>f</tool_call>",
        &long,
        "assistant: d",
    ])]);
    assert_eq!(dir.turns("processor: sft\nmax_length: 150\noverflow: turns"), ["user: a | assistant: ⟦b⟧"]);
}

#[test]
fn calls_made_at_once_are_put_one_after_another_with_their_own_results() {
    let trace = |middle: Vec<Value>| {
        let ends = chat(&["user: q", "assistant: done"])["messages"].clone();
        let messages = [vec![ends[0].clone()], middle, vec![ends[1].clone()]].concat();
        json!({"messages": messages})
    };
    let calling =
        |content: &str, calls: Vec<Value>| json!({"role": "assistant", "content": content, "tool_calls": calls});
    let mut switched_off = call("b");
    switched_off["loss"] = json!(false);
    let together = calling("Looking.", vec![call("a"), switched_off.clone()]);
    let one_by_one =
        vec![calling("Looking.", vec![call("a")]), result("a"), calling("", vec![switched_off]), result("b")];
    let dir = Dir::with(
        [
            vec![together.clone(), result("b"), result("a")],
            vec![together.clone(), json!({"role": "tool", "content": r#"["found a", "found b"]"#})],
            vec![together, result("a")],
        ]
        .map(trace),
    );
    let expected = Dir::with([trace(one_by_one)]).marked("processor: sft").remove(0);
    assert_eq!(
        dir.marked("processor: {sft: {parallel_calls: sequential}}"),
        [&*expected, &*expected, "dropped: calls_without_results"]
    );
}

#[test]
fn the_last_round_is_trained_with_its_calls() {
    let mut record = chat(&["user: a", "assistant: b", "user: c", "assistant: d", "tool: e", "assistant: f"]);
    record["messages"][3]["tool_calls"] = json!([call("x")]);
    let marked = Dir::with([record]).marked("processor: {sft: {train_on: last_round}}").remove(0);
    let trained: Vec<&str> = marked.split('⟦').skip(1).map(|rest| rest.split('⟧').next().unwrap()).collect();
    assert!(
        trained.len() == 2
            && trained[0].starts_with('d')
            && trained[0].contains("find_x")
            && trained[1] == "f<|im_end|>",
        "{marked}"
    );
}

#[test]
fn an_earlier_reply_is_never_trained_in_place_of_the_last() {
    let long = format!("user: {}", "word ".repeat(100));
    let dir = Dir::with([
        chat(&["user: a", "assistant: early", &long, "assistant: late"]),
        chat(&[&long, "assistant: early", "user: b", "assistant: late"]),
    ]);
    for train_on in ["last", "last_round"] {
        let keys = format!("processor: {{sft: {{train_on: {train_on}}}}}\nmax_length: 60\noverflow: turns");
        assert_eq!(dir.turns(&keys), ["dropped: too_long", "user: b | assistant: ⟦late⟧"]);
        dir.attempt(&format!("{keys}\nturns: first")).fails(2, &["needs the last round"]);
    }
}
