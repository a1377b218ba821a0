//! For chat templates that take one tool call at a time.

use recipe_core::prelude::*;
use recipe_core::processor::{Part, parse_json};

/// Gives each of a reply's calls a reply of its own, followed by its result. The first keeps the text.
pub fn one_at_a_time(messages: Vec<Message>) -> Result<Vec<Message>, Reject> {
    let (mut sequence, mut rest) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut reply) = rest.next() {
        if reply.tool_calls.len() < 2 {
            sequence.push(reply);
            continue;
        }
        let mut results: Vec<Message> = std::iter::from_fn(|| rest.next_if(|next| next.role == Role::Tool)).collect();
        let (calls, weights) = (std::mem::take(&mut reply.tool_calls), std::mem::take(&mut reply.weights));
        let unmatched = |problem: String| Reject::dropped("calls_without_results").because(problem);
        if let [only] = &results[..]
            && let Some(each) = listed_results(only).filter(|each| each.len() == calls.len())
        {
            results = each;
        }
        if results.len() != calls.len() {
            return Err(unmatched(format!("{} calls made at once have {} results", calls.len(), results.len())));
        }
        for (index, call) in calls.into_iter().enumerate() {
            let result = results.iter().position(|result| may_answer(result, &call));
            let result =
                result.ok_or_else(|| unmatched(format!("no result has the id or name of {}", json_text(&call))))?;
            let mut single = if index == 0 { reply.clone() } else { Message::new(Role::Assistant, "") };
            single.train = reply.train;
            single.tool_calls = vec![call];
            for weight in &weights {
                match &weight.part {
                    Part::Call(weighed) if *weighed == index => single.weigh(Part::Call(0), weight.weight),
                    Part::Whole => single.weigh(Part::Whole, weight.weight),
                    Part::Content(_) | Part::Reasoning(_) if index == 0 => single.weights.push(weight.clone()),
                    _ => {}
                }
            }
            sequence.extend([single, results.remove(result)]);
        }
    }
    Ok(sequence)
}

/// ShareGPT has one observation for all the calls of a turn, which lists their results in JSON.
fn listed_results(observation: &Message) -> Option<Vec<Message<'static>>> {
    let Value::Array(items) = parse_json(&observation.content).ok().filter(|_| observation.extra.is_empty())? else {
        return None;
    };
    let text = |item: &Value| if let Value::Str(text) = item { text.to_string() } else { json_text(item) };
    Some(items.iter().map(|item| Message::new(Role::Tool, text(item))).collect())
}

/// By their ids or else their names, where both have one.
fn may_answer(result: &Message, call: &Value) -> bool {
    let own = |key: &str| result.extra.iter().find(|(name, _)| name == key).and_then(|(_, value)| as_text(value));
    let name = field(call, "function").and_then(|function| field(function, "name"));
    match (own("tool_call_id").zip(field(call, "id").and_then(as_text)), own("name").zip(name.and_then(as_text))) {
        (Some((answered, id)), _) => answered == id,
        (None, Some((answered, name))) => answered == name,
        (None, None) => true,
    }
}
