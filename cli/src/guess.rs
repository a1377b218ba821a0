//! Finds the processor and the fields that suit a data file by trying them, or says that it cannot tell.
//!
//! A mapping follows from a field's name or from what it holds, never from its place in the record.

use std::path::Path;

use anyhow::{Error, Result, anyhow};
use recipe_core::Recipe;
use recipe_core::config::parse_override;
use recipe_core::pipeline::{Job, TextUse, TriedRecord, on_threads};
use recipe_core::processor::names::{Topics, among};
use recipe_core::processor::{Record, Value, as_text, field, parse_json};
use recipe_core::shapes::{self, Scalar};
use serde_json::json;

use crate::check::unread_fields;
use crate::scored::{self, only_one};

const RECORDS_TRIED: u64 = 200;
/// Richest first, since a pair also has a prompt.
const PROCESSORS: [&str; 5] = ["dpo", "token_classification", "sft", "seq2seq", "pt"];
/// Reasons for which a record is understood, and the template is at fault.
const TEMPLATE_FAULTS: [&str; 2] = ["omitted_by_template", "template_refused"];

/// What a recipe must say about its input, beside the path.
#[derive(Clone, Default)]
pub struct InputKeys {
    pub records: Option<String>,
    /// Each wanted field, and the path that it comes from.
    pub fields: Vec<(&'static str, String)>,
}

pub struct Guess {
    pub input: InputKeys,
    /// The recipe's lines from the processor's name on.
    pub settings: String,
    pub is_for_verl: bool,
}

struct Attempt {
    tried: Vec<TriedRecord>,
    text: TextUse,
}

fn blames_template(record: &TriedRecord) -> bool {
    TEMPLATE_FAULTS.contains(&&*record.reason)
}

/// Such a record would be set aside for what it says, not for being broken, so the user must decide.
fn needs_decision(record: &TriedRecord) -> bool {
    record.reason.starts_with("unread_") || record.reason == shapes::FALSE_LABEL
}

impl Attempt {
    fn understands_most(&self) -> bool {
        let usable = self.tried.iter().filter(|record| !record.rows.is_empty() || blames_template(record)).count();
        let set_aside = |record: &&TriedRecord| {
            record.reason == "not_text" || record.reason.starts_with("filter") || needs_decision(record)
        };
        let has_usable = usable > 0 || self.tried.iter().any(needs_decision);
        has_usable && 2 * (usable + self.tried.iter().filter(set_aside).count()) > self.tried.len()
    }

    fn settings(&self, processor: &str) -> String {
        let mut lines = processor.to_owned();
        if let Some(names) = unread_fields(self.tried.iter().flat_map(|record| &record.unread)) {
            lines += &format!("  # a guess; it does not read: {names}");
        }
        let share = |count: usize| format!("{count} of the first {} records", self.tried.len());
        let rejected = || self.tried.iter().filter(|record| record.verdict == "rejected");
        if let Some(first) = rejected().find(|record| blames_template(record)) {
            lines += &format!(
                "\n# The chat template cannot take {}, such as line {}. Name one that can:\n\
                 # tokenizer: {{path: MODEL, chat_template: FILE}}",
                share(rejected().filter(|record| blames_template(record)).count()),
                first.line
            );
        } else if let Some(TriedRecord { line, reason, .. }) = rejected().next() {
            lines += &format!(
                "\non_error: skip  # sets aside {}, such as line {line} ({reason})",
                share(rejected().count())
            );
        }
        lines
    }

    fn take_error(&mut self, is_wanted: impl Fn(&TriedRecord) -> bool) -> Option<Error> {
        self.tried.iter_mut().filter(|record| is_wanted(record)).find_map(|record| record.error.take())
    }
}

pub struct Guesser<'a> {
    pub data: &'a str,
    pub tokenizer: &'a serde_json::Value,
    pub scratch: &'a Path,
}

impl Guesser<'_> {
    /// `processor` is as a recipe writes it, with any options.
    fn attempt(&self, processor: &str, input: &InputKeys, filter: Option<&str>) -> Result<Attempt> {
        let fields: serde_json::Value = input.fields.iter().map(|(wanted, from)| (*wanted, json!(from))).collect();
        let recipe = json!({
            "input": {"path": self.data, "records": input.records, "fields": fields},
            "steps": Vec::from_iter(filter.map(|when| json!({"filter": {"when": when}}))),
            "tokenizer": self.tokenizer,
            "processor": parse_override(&format!("={processor}")).map_err(Error::msg)?.1,
            "output": self.scratch.join("out"),
        });
        let recipe = Recipe::parse(&format!("{recipe:#}"), Path::new(""))?;
        on_threads(0, || {
            let job = Job::new(&recipe)?;
            let shown = if processor == "text" { usize::MAX } else { 0 };
            Ok(Attempt { tried: job.try_records(RECORDS_TRIED, shown)?, text: job.survey(0)? })
        })
    }

    /// The first records, as they are.
    pub fn records(&self, input: &InputKeys) -> Result<Vec<Record<'static>>> {
        let mut attempt = self.attempt("text", input, None)?;
        let rows = attempt.tried.iter().flat_map(|record| &record.rows);
        let records: Vec<_> = rows.filter_map(|row| parse_json(&row.columns.first()?.text).ok()).map(Record).collect();
        match attempt.take_error(|record| record.reason != "not_text") {
            Some(error) if records.is_empty() => Err(error),
            _ => Ok(records),
        }
    }

    fn cannot_tell(&self, why: &str, help: &str) -> Error {
        anyhow!("cannot tell what to train on in {}: {why}\n  help: {help}", self.data)
    }

    pub fn guess(&self) -> Result<Guess> {
        let mut input = InputKeys::default();
        let mut records = self.records(&input)?;
        if let [only] = &records[..]
            && let Some(key) = list_of_records(only)
        {
            input.records = Some(key);
            records = self.records(&input)?;
        }
        // These are made for a reward function, and pass on whole.
        let is_verls = |record: &Record| record.get("reward_model").is_some() && record.get("prompt").is_some();
        if !records.is_empty() && records.iter().all(is_verls) {
            return Ok(Guess { input, settings: "ppo".into(), is_for_verl: true });
        }
        if let Some(processor) = records.iter().find_map(scored_processor) {
            let attempt = self.attempt(&processor, &input, None)?;
            if attempt.understands_most() {
                return self.accept(&processor, input, None, attempt);
            }
        }
        let label = bad_reply_label(&records);
        let mut telling_error = None;
        let mut mappings = vec![Vec::new()];
        mappings.extend(records.first().map(likely_mappings).unwrap_or_default());
        // A mapping that makes a pair or a conversation outranks a `text` that needs none.
        for processor in PROCESSORS {
            for fields in &mappings {
                let (input, filter) =
                    (InputKeys { fields: fields.clone(), ..input.clone() }, label.filter(|_| processor == "sft"));
                let mut attempt = match self.attempt(processor, &input, filter) {
                    Ok(attempt) => attempt,
                    // A tokenizer without an EOS suits the other processors.
                    Err(_) if processor == "pt" => continue,
                    Err(error) => return Err(error),
                };
                if attempt.understands_most() {
                    return self.accept(processor, input, filter, attempt);
                }
                telling_error = telling_error.or(attempt.take_error(|record| record.reason != "missing_field"));
            }
        }
        let attempt = self.attempt("ppo", &input, None)?;
        if attempt.understands_most() {
            let Some(path) = possible_replies(&records) else {
                return self.accept("ppo", input, None, attempt);
            };
            return Err(self.cannot_tell(
                &format!("it has prompts, and `{path}` may hold replies in a layout that is not known"),
                "write the recipe with `fields:` in its input: `response` for sft, `chosen` and `rejected` for dpo",
            ));
        }
        let names: Vec<&str> =
            records.iter().take(1).flat_map(Record::entries).map(|(name, _)| &**name).take(40).collect();
        let inside = input.records.map(|key| format!("`records: {}` and ", json!(key))).unwrap_or_default();
        Err(telling_error.unwrap_or_else(|| {
            self.cannot_tell(
                &format!("none of these fields has a known meaning: {}", names.join(", ")),
                &format!("write the recipe with {inside}`fields:` in its input, to map `text`, `messages`, or `prompt` and `response`"),
            )
        }))
    }

    fn accept(&self, processor: &str, input: InputKeys, filter: Option<&str>, mut attempt: Attempt) -> Result<Guess> {
        if let Some(error) = attempt.take_error(needs_decision) {
            return Err(error);
        }
        // Beside a list of messages or a pair, long text is a judge's or a log's.
        let is_doubtful = processor == "pt" || processor == "ppo" || attempt.text.has_questions;
        if let Some(path) = attempt.text.mostly_unread().filter(|_| is_doubtful && processor != "dpo") {
            return Err(self.cannot_tell(
                &format!("{processor} could take it, but most of its text is in `{path}`, which would go unread"),
                &format!(
                    "write the recipe with `fields:` in its input, to map that or to leave it out with {}",
                    shapes::null_line(path)
                ),
            ));
        }
        let mut settings = attempt.settings(processor);
        if let Some(name) = filter {
            settings += &format!(
                "\nsteps:\n  - filter: {{when: {name}}}  # leaves out bad replies; `processor: kto` uses both kinds"
            );
        }
        Ok(Guess { input, settings, is_for_verl: false })
    }
}

/// The processor for a record whose replies or steps are judged.
fn scored_processor(record: &Record) -> Option<String> {
    let Some(options) = scored::ranking(record) else {
        return scored::has_labelled_steps(record).then(|| "prm".into());
    };
    let options: Vec<String> = options.as_object()?.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    Some(format!("{{dpo: {{{}}}}}", options.join(", ")))
}

/// The key of a lone object's one list of records.
fn list_of_records(only: &Record) -> Option<String> {
    if shapes::recognise(only, recipe_core::example::Shape::Any, &[], &mut Default::default()).is_ok() {
        return None;
    }
    let holds_records = |value: &Value| match value {
        Value::Array(items) => matches!(items.first(), Some(Value::Object(_))) && !is_chat(value),
        _ => false,
    };
    only_one(only.entries().iter().filter(|(_, value)| holds_records(value))).map(|(name, _)| name.to_string())
}

fn is_chat(value: &Value) -> bool {
    matches!(value, Value::Array(items) if matches!(items.first(), Some(Value::Object(_))))
        && shapes::messages(value).is_ok_and(|messages| messages.iter().any(|message| message.is_reply()))
}

/// Mappings that the names or the contents of a record's fields point to.
fn likely_mappings(record: &Record) -> Vec<Vec<(&'static str, String)>> {
    let mut mappings = Vec::new();
    let known = shapes::fields();
    let chats = record.entries().iter().filter(|(name, value)| is_chat(value) && !among(&known, name));
    if let Some((name, _)) = only_one(chats) {
        mappings.push(vec![("messages", name.to_string())]);
    }
    let named = |wanted: &'static str| Some((wanted, record.field_named_like(wanted)?.to_owned()));
    let has_question = shapes::prompt(record).is_ok();
    let question = Vec::from_iter(named("prompt").filter(|_| !has_question));
    if let (Some(chosen), Some(rejected)) = (named("chosen"), named("rejected")) {
        mappings.push([question.clone(), vec![chosen, rejected]].concat());
    }
    // SQuAD's rows list answers that are all right.
    let has_answers = record
        .get("answers")
        .is_some_and(|answers| field(answers, "text").is_some() && field(answers, "answer_start").is_some());
    let reply = named("response").or(has_answers.then(|| ("response", "answers.text.0".into())));
    // Distilled sets keep the two parts of a model's message under its own names.
    let is_distilled = has_question && record.get("reasoning_content").is_some() && record.get("content").is_some();
    let reply = reply.or(is_distilled.then(|| ("response", "content".into())));
    mappings.push([question, Vec::from_iter(reply)].concat());
    if !has_question {
        mappings.push(Vec::from_iter(named("text")));
    }
    mappings.retain(|fields| {
        !fields.is_empty() && fields.iter().all(|(_, path)| !path.contains("{{") && !path.contains("{%"))
    });
    mappings
}

/// Unpaired preference data also holds replies that are marked as bad. A label that is no truth value means something else.
fn bad_reply_label(records: &[Record]) -> Option<&'static str> {
    ["label", "kto_tag"].into_iter().find(|name| {
        let mut has_bad = false;
        for text in records.iter().filter_map(|record| record.get(name)).map(|label| as_text(label).unwrap_or_default())
        {
            match shapes::spelled_scalar(&text) {
                Some(Scalar::Bool(false) | Scalar::Number(0.0)) => has_bad = true,
                Some(Scalar::Bool(true) | Scalar::Number(1.0)) => {}
                _ => return false,
            }
        }
        has_bad
    })
}

/// A field that may hold replies: one with text and no known meaning, or a second question, as an SQL `query` is.
fn possible_replies<'a>(records: &'a [Record]) -> Option<&'a str> {
    fn has_text(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.iter().any(has_text),
            Value::Object(entries) => {
                entries.iter().any(|(key, item)| !Topics::of(key).is_metadata() && has_text(item))
            }
            Value::Str(text) => !text.is_empty() && shapes::spelled_scalar(text).is_none(),
            _ => false,
        }
    }
    let known = shapes::fields();
    for record in records {
        if record.get("question").is_some() && record.get("query").is_some() {
            return Some("query");
        }
        let is_unknown = |name: &str| !among(&known, name) && !Topics::of(name).is_metadata() && name != "ground_truth";
        if let Some((name, _)) = record.entries().iter().find(|(name, value)| is_unknown(name) && has_text(value)) {
            return Some(name);
        }
    }
    None
}
