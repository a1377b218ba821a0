//! Makes a template report where in its output each message starts.
//!
//! Tests that print nothing are put around and inside each loop, and in place of generation tags:
//!
//! ```text
//! {%- for m in messages -%}   ->   {%- if 0 is __open %}{% endif %}{% for m in messages %}{% if m is __turn %}{% endif -%}
//! ```
//!
//! The first tag keeps the opening `-` and the last keeps the closing one, so the text does not change.

use std::cell::RefCell;
use std::ops::Range;

use minijinja::machinery::{Span, Token, tokenize};
use minijinja::{Environment, Error, Value};

use crate::jinja::{self, Dict};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Message(usize),
    /// A message that the template built for itself, of which only the role is known.
    Rebuilt {
        is_reply: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    LoopOpens,
    Turn(Option<Owner>),
    LoopCloses,
    TagOpens,
    TagCloses,
}

#[derive(Default)]
struct Trace {
    text: Vec<u8>,
    events: Vec<(usize, Event)>,
    /// The last event is a turn of a loop over numbers: it belongs to the first message that the template reads.
    awaits_owner: bool,
}

thread_local! {
    static TRACE: RefCell<Trace> = RefCell::default();
}

fn record(event: Event, awaits_owner: bool) -> bool {
    TRACE.with_borrow_mut(|trace| {
        let first_read = Dict::take_first_read();
        if let Some((_, last)) = trace.events.last_mut().filter(|_| trace.awaits_owner) {
            *last = Event::Turn(first_read.map(Owner::Message));
        }
        trace.events.push((trace.text.len(), event));
        trace.awaits_owner = awaits_owner;
    });
    false
}

fn owner(item: &Value) -> Option<Owner> {
    if let Some(index) = item.downcast_object_ref::<Dict>().and_then(|dict| dict.message) {
        return Some(Owner::Message(index));
    }
    Some(Owner::Rebuilt { is_reply: item.get_attr("role").ok()?.as_str()? == "assistant" })
}

pub fn add_tests(env: &mut Environment) {
    env.add_test("__turn", |item: &Value| record(Event::Turn(owner(item)), item.is_number()));
    let plain = [
        ("__open", Event::LoopOpens),
        ("__close", Event::LoopCloses),
        ("__tag", Event::TagOpens),
        ("__untag", Event::TagCloses),
    ];
    for (name, event) in plain {
        env.add_test(name, move |_: &Value| record(event, false));
    }
}

struct TraceWriter;

impl std::io::Write for TraceWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        TRACE.with_borrow_mut(|trace| trace.text.extend_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Renders an instrumented template, and hands its text and events, each with its offset, to `read`.
pub fn trace<T>(
    template: &minijinja::Template,
    context: Value,
    read: impl FnOnce(&str, &[(usize, Event)]) -> T,
) -> Result<T, Error> {
    TRACE.with_borrow_mut(|trace| {
        trace.text.clear();
        trace.events.clear();
        trace.awaits_owner = false;
    });
    template.render_captured_to(context, TraceWriter)?;
    Ok(TRACE.with_borrow(|trace| {
        read(simdutf8::basic::from_utf8(&trace.text).expect("templates write text"), &trace.events)
    }))
}

fn report(subject: &str, test: &str) -> String {
    format!(" if {subject} is {test} %}}{{% endif ")
}

fn range(span: &Span) -> Range<usize> {
    span.start_offset as usize..span.end_offset as usize
}

pub fn instrument(source: &str) -> Result<String, Error> {
    // Jinja reads every line ending as `\n`.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let tokens: Vec<(Token, Span)> = tokenize(&source, false, jinja::syntax()).collect::<Result<_, _>>()?;
    let mut edits: Vec<(Range<usize>, String)> = Vec::new();
    // For each open loop: its edits, and how many tokens had printed before it.
    let mut loops = Vec::new();
    let mut printing = 0;
    for (index, (token, _)) in tokens.iter().enumerate() {
        let rest = &tokens[index + 1..];
        match (token, rest) {
            (Token::TemplateData(text), _) => printing += usize::from(!text.is_empty()),
            (Token::VariableStart, _) => printing += 1,
            (Token::Str(_) | Token::String(_), [(Token::Mod, operator), operand @ ..]) if !operand.is_empty() => {
                let end = range(&operand[operand_length(operand) - 1].1).end;
                edits.extend([(range(operator), "|__percent(".into()), (end..end, ")".into())]);
            }
            (Token::BlockStart, [(Token::Ident(keyword), name), arguments @ ..]) => {
                let Some(last) = rest.iter().take_while(|(token, _)| !matches!(token, Token::BlockEnd)).last() else {
                    continue;
                };
                let (start, end) = (range(name).start, range(&last.1).end);
                match *keyword {
                    "for" => {
                        let item = if let [(Token::Ident(item), _), (Token::Ident("in"), _), ..] = arguments {
                            item
                        } else {
                            "none"
                        };
                        let before = (start..start, format!("{}%}}{{% ", report("0", "__open")));
                        loops.push(([before, (end..end, format!(" %}}{{%{}", report(item, "__turn")))], printing));
                    }
                    // A loop that prints nothing has nothing to report.
                    "endfor" => {
                        if let Some((opening, _)) = loops.pop().filter(|(_, printed)| *printed < printing) {
                            edits.extend(opening);
                            edits.push((end..end, format!(" %}}{{%{}", report("0", "__close"))));
                        }
                    }
                    // The tag has a scope of its own, as `with` has.
                    "generation" => edits.push((start..end, format!("{}%}}{{% with ", report("0", "__tag")))),
                    "endgeneration" => edits.push((start..end, format!("endwith %}}{{%{}", report("0", "__untag")))),
                    "call" | "include" => printing += 1,
                    _ => {}
                }
            }
            _ => {}
        }
    }
    edits.sort_by_key(|(range, _)| range.start);
    let mut instrumented = source.clone();
    for (range, text) in edits.into_iter().rev() {
        instrumented.replace_range(range, &text);
    }
    Ok(instrumented)
}

/// How many tokens make up the value at the start: a name or brackets, with the attributes, calls and filters after it.
fn operand_length(tokens: &[(Token, Span)]) -> usize {
    let (mut depth, mut expects_value) = (0, true);
    let belongs = |(token, _): &&(Token, Span)| {
        let was_expected = std::mem::replace(&mut expects_value, matches!(token, Token::Dot | Token::Pipe));
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => depth += 1,
            Token::ParenClose | Token::BracketClose | Token::BraceClose if depth > 0 => depth -= 1,
            _ => return depth > 0 || was_expected || expects_value,
        }
        true
    };
    tokens.iter().take_while(belongs).count()
}
