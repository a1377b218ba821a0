//! Finds where the weighted pieces of a reply lie in the rendered text.
//!
//! The conversation is rendered again with a mark at the end of each piece. From its mark, a text is followed backwards,
//! since templates trim it and space its `<think>` tags anew:
//!
//! ```text
//! <think>\nhm\n</think>\n\nIt is 48. No: 42.MARK\n<tool_call>{"name": "fMARK", ...}</tool_call><|im_end|>
//! |------- the reply's ---|-- 0 ---|-- 1 --|    |------------------ the call's ------------------------|
//! ```

use std::collections::HashMap;
use std::ops::Range;

use super::render::{Rendered, replace_at};
use crate::jinja::ESCAPE;
use crate::processor::{Conversation, Message, Part, Reject, THINK_CLOSES, THINK_OPENS, Value, as_text};

const MARK: &str = "zq7mark";

/// Text of a reply, and the weight of its loss. 0 is switched off.
#[derive(Clone, Debug, PartialEq)]
pub struct WeightedSpan {
    pub range: Range<usize>,
    pub weight: f32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Piece {
    Content,
    Reasoning,
    Call(usize),
}

type Render<'r> = &'r dyn Fn(&Conversation) -> Result<Rendered, Reject>;

fn has_weighted_pieces(message: &Message) -> bool {
    message.is_trained() && message.weights.iter().any(|weight| weight.part != Part::Whole && weight.weight != 1.0)
}

fn cannot_place(message: usize) -> Reject {
    let problem =
        format!("the template rewrites message {}, so the loss on its parts cannot be set rightly", message + 1);
    Reject::malformed("unclear_mask", problem).help("use another template, or switch the whole message on or off")
}

/// The spans of all trained replies, in rising order. `rendered` is what `render` makes of the conversation.
pub fn spans(conversation: &Conversation, rendered: &Rendered, render: Render) -> Result<Vec<WeightedSpan>, Reject> {
    let placer = Placer { conversation, rendered, render, marks: find_marks(conversation, rendered, render)? };
    let mut spans = Vec::new();
    for own in rendered.stretches.chunk_by(|a, b| a.message == b.message) {
        let (index, whole) = (own[0].message, own[0].range.start..own[own.len() - 1].range.end);
        if conversation.messages[index].train {
            let pieces = placer.pieces(index, whole)?;
            for stretch in own {
                paint(&rendered.text, stretch.range.clone(), &pieces, &mut spans);
            }
        }
    }
    Ok(spans)
}

/// The spans of a reply whose content opens `reply` just as it is.
pub fn spans_of_plain_reply(message: &Message, text: &str, reply: Range<usize>) -> Vec<WeightedSpan> {
    let mut pieces = Vec::new();
    for weight in &message.weights {
        let range = match &weight.part {
            Part::Content(range) => reply.start + range.start..reply.start + range.end,
            Part::Whole => reply.clone(),
            Part::Reasoning(_) | Part::Call(_) => continue,
        };
        pieces.push(WeightedSpan { range, weight: weight.weight });
    }
    let mut spans = Vec::new();
    paint(text, reply, &pieces, &mut spans);
    spans
}

/// Cuts `stretch` wherever its weight changes. Where pieces overlap, their weights multiply.
fn paint(text: &str, stretch: Range<usize>, pieces: &[WeightedSpan], spans: &mut Vec<WeightedSpan>) {
    let inside = |at: usize| at.clamp(stretch.start, stretch.end);
    let mut cuts = vec![stretch.start, stretch.end];
    cuts.extend(pieces.iter().flat_map(|piece| [inside(piece.range.start), inside(piece.range.end)]));
    cuts.sort_unstable();
    cuts.dedup();
    let mut weights = vec![1.0; cuts.len() - 1];
    for piece in pieces {
        let index_of = |at: usize| cuts.partition_point(|cut| *cut < inside(at));
        for weight in &mut weights[index_of(piece.range.start)..index_of(piece.range.end)] {
            *weight *= piece.weight;
        }
    }
    let first = spans.len();
    for (edges, weight) in cuts.windows(2).zip(weights) {
        let mut range = edges[0]..edges[1];
        if let Some(last) = spans[first..].last_mut() {
            if last.weight == weight {
                last.range.end = range.end;
                continue;
            }
            // A word's token holds the space before it, which must not bring the weight of the part before.
            if last.weight > 0.0 && weight > 0.0 && last.range.len() > 1 && text[last.range.clone()].ends_with(' ') {
                last.range.end -= 1;
                range.start -= 1;
            }
        }
        spans.push(WeightedSpan { range, weight });
    }
}

/// For each piece of a weighted reply that is printed, the offsets in the text at which it ends. For a call, its name does.
fn find_marks(
    conversation: &Conversation,
    rendered: &Rendered,
    render: Render,
) -> Result<HashMap<(usize, Piece), Vec<usize>>, Reject> {
    let mut offsets: HashMap<_, Vec<usize>> = HashMap::new();
    let Some(first_weighted) = conversation.messages.iter().position(has_weighted_pieces) else { return Ok(offsets) };
    let mut marked = conversation.clone();
    let mut pieces = Vec::new();
    for (index, message) in marked.messages.iter_mut().enumerate().filter(|(_, message)| has_weighted_pieces(message)) {
        let mut mark = |piece| {
            pieces.push((index, piece));
            format!("{MARK}{}q", pieces.len() - 1)
        };
        for (text, piece) in [(&mut message.content, Piece::Content), (&mut message.reasoning, Piece::Reasoning)] {
            let end = text.trim_end().len();
            if end > 0 {
                text.to_mut().insert_str(end, &mark(piece));
            }
        }
        for (number, call) in message.tool_calls.iter_mut().enumerate() {
            let mark = mark(Piece::Call(number));
            let with_mark = |name: &Value| Value::Str(format!("{}{mark}", as_text(name).unwrap_or_default()).into());
            *call = replace_at(call, &["function", "name"], &with_mark);
        }
    }
    let marked = render(&marked)?.text;
    let mut stretches = marked.split(MARK);
    let mut unmarked = stretches.next().unwrap_or_default().to_owned();
    for stretch in stretches {
        let found =
            stretch.split_once('q').and_then(|(number, rest)| Some((pieces.get(number.parse::<usize>().ok()?)?, rest)));
        let (piece, rest) = found.ok_or_else(|| cannot_place(first_weighted))?;
        offsets.entry(*piece).or_default().push(unmarked.len());
        unmarked.push_str(rest);
    }
    if unmarked == rendered.text { Ok(offsets) } else { Err(cannot_place(first_weighted)) }
}

struct Placer<'p, 'a> {
    conversation: &'p Conversation<'a>,
    rendered: &'p Rendered,
    render: Render<'p>,
    marks: HashMap<(usize, Piece), Vec<usize>>,
}

impl Placer<'_, '_> {
    fn mark(&self, index: usize, piece: Piece, reply: &Range<usize>) -> Option<usize> {
        self.marks.get(&(index, piece))?.iter().copied().find(|at| reply.start < *at && *at <= reply.end)
    }

    /// The weights of the message numbered `index`, which has printed `reply`, as ranges of the text.
    fn pieces(&self, index: usize, reply: Range<usize>) -> Result<Vec<WeightedSpan>, Reject> {
        let message = &self.conversation.messages[index];
        let place = |piece, source| match self.mark(index, piece, &reply) {
            Some(end) => {
                align(source, &self.rendered.text[reply.clone()], end - reply.start).ok_or_else(|| cannot_place(index))
            }
            // The audit has judged what the template leaves out.
            None => Ok(Vec::new()),
        };
        let (content, reasoning) =
            (place(Piece::Content, &message.content)?, place(Piece::Reasoning, &message.reasoning)?);
        let in_text = |places: &[usize], range: &Range<usize>| {
            Some(reply.start + places.get(range.start)?..reply.start + places.get(range.end)?)
        };
        let texts =
            [in_text(&content, &(0..message.content.len())), in_text(&reasoning, &(0..message.reasoning.len()))];
        let mut pieces = Vec::new();
        for weight in message.weights.iter().filter(|weight| weight.weight != 1.0) {
            let range = match &weight.part {
                Part::Whole => Some(reply.clone()),
                Part::Content(range) => in_text(&content, range),
                Part::Reasoning(range) => in_text(&reasoning, range),
                Part::Call(number) => Some(self.call(index, *number, &reply, &texts)?),
            };
            if let Some(range) = range {
                pieces.push(WeightedSpan { range, weight: weight.weight });
            }
        }
        Ok(pieces)
    }

    /// A call reaches to the next call or text. The last takes the stop token.
    fn call(
        &self,
        index: usize,
        number: usize,
        reply: &Range<usize>,
        texts: &[Option<Range<usize>>],
    ) -> Result<Range<usize>, Reject> {
        let name = self.mark(index, Piece::Call(number), reply).ok_or_else(|| cannot_place(index))?;
        let texts = || texts.iter().flatten();
        let earliest = texts().map(|text| text.end).filter(|end| *end < name).max().unwrap_or(reply.start);
        let start = match number {
            0 if earliest == reply.start => earliest,
            0 => {
                self.parting(index, 0).map_or(earliest, |at| if (earliest..name).contains(&at) { at } else { earliest })
            }
            _ => self.start_of_later_call(index, number, reply)?,
        };
        let end = if number + 1 < self.conversation.messages[index].tool_calls.len() {
            self.start_of_later_call(index, number + 1, reply)?
        } else {
            texts().map(|text| text.start).filter(|start| *start >= name).min().unwrap_or(reply.end)
        };
        Ok(start..end)
    }

    fn start_of_later_call(&self, index: usize, number: usize, reply: &Range<usize>) -> Result<usize, Reject> {
        let [before, own] = [number - 1, number].map(|number| self.mark(index, Piece::Call(number), reply));
        match (before, self.parting(index, number), own) {
            (Some(before), Some(start), Some(own)) if before < start && start < own => Ok(start),
            _ => Err(cannot_place(index)),
        }
    }

    /// Where the text parts from that of the same conversation with only the first `calls` of a message.
    fn parting(&self, index: usize, calls: usize) -> Option<usize> {
        let mut shorter = self.conversation.clone();
        shorter.messages[index].tool_calls.truncate(calls);
        let (text, other) = (&self.rendered.text, (self.render)(&shorter).ok()?.text);
        let (at, _) = text.char_indices().zip(other.chars()).find(|((_, ours), theirs)| ours != theirs)?.0;
        // The tag that opens a call and the stop token may begin alike.
        Some(text[..at].trim_end_matches(['<', '|', '[', '｜']).len())
    }
}

/// For each byte offset in `source`, its offset in `text`, where the last character of `source` that is no space ends at `end`.
fn align(source: &str, text: &str, end: usize) -> Option<Vec<usize>> {
    let mut places = vec![end; source.len() + 1];
    let (mut from, mut at) = (source.trim_end().len(), end);
    let spaces_kept = source[from..].chars().zip(text[at..].chars()).take_while(|(ours, theirs)| ours == theirs);
    let spaces_kept: usize = spaces_kept.map(|(space, _)| space.len_utf8()).sum();
    for (count, place) in places[from..].iter_mut().enumerate() {
        *place = end + count.min(spaces_kept);
    }
    while let Some(ours) = source[..from].chars().next_back() {
        match text[..at].chars().next_back() {
            Some(theirs) if theirs == ours => at -= theirs.len_utf8(),
            _ if ours.is_whitespace() => {}
            Some(theirs) if theirs.is_whitespace() || theirs == ESCAPE => {
                at -= theirs.len_utf8();
                continue;
            }
            _ => break,
        }
        from -= ours.len_utf8();
        places[from] = at;
    }
    places[..from].fill(at);
    // Only reasoning may be missing, or the opening tag that the template's header has written.
    let missing = source[..from].trim().trim_start_matches(THINK_OPENS);
    let is_left_out = missing
        .strip_suffix(THINK_CLOSES)
        .is_some_and(|thought| thought.trim().is_empty() || !text[..at].contains(thought.trim()));
    (missing.is_empty() || is_left_out).then_some(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_followed_through_changes_of_spacing() {
        let (source, text) = (" <think>hm</think>对 yes ", "<think>\nhm\n</think>\n\n对 yes<eos>");
        let places = align(source, text, text.find("<eos>").unwrap()).unwrap();
        for word in ["hm", "对", "yes"] {
            assert_eq!(places[source.find(word).unwrap()], text.find(word).unwrap(), "{word}");
        }
        assert!(align("<think>hm</think> yes", "yes", 3).is_some());
        assert!(align("say \"yes\"", "say \\\"yes\\\"", 11).is_none());
    }

    #[test]
    fn overlapping_weights_multiply_and_a_space_goes_with_its_word() {
        let pieces = [(0..9, 2.0), (0..3, 0.25), (6..9, 0.0)].map(|(range, weight)| WeightedSpan { range, weight });
        let mut spans = Vec::new();
        paint("ab cd ef.", 0..9, &pieces, &mut spans);
        let found: Vec<_> = spans.into_iter().map(|span| (span.range, span.weight)).collect();
        assert_eq!(found, [(0..2, 0.5), (2..6, 2.0), (6..9, 0.0)]);
    }
}
