//! Makes preference pairs of a record whose replies have scores or ranks.

use std::borrow::Cow;
use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::cells::spelled_structure;
use super::paths::follow;
use crate::example::{Ledger, Place};
use crate::processor::names::{Topic, Topics, among};
use crate::processor::{Record, Reject, Value, as_text, json_text, object, options_schema};
use crate::shapes::is_message;

/// With `pairs: all`, whose rows grow with the square of it.
const MOST_REPLIES: usize = 64;

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`from`, `score` and `rank` take a field's name, or a list of names")]
enum Paths {
    One(String),
    Many(Vec<String>),
}

impl Paths {
    fn all(&self) -> &[String] {
        match self {
            Paths::One(path) => std::slice::from_ref(path),
            Paths::Many(paths) => paths,
        }
    }
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Pairs {
    #[default]
    BestWorst,
    All,
}

#[derive(Deserialize, JsonSchema)]
pub struct Ranking {
    /// Make pairs of the replies in this list, or in these fields; with no score, rank or better, the best comes first
    from: Paths,
    /// The key of a reply's text, where each is an object
    text: Option<String>,
    /// The key of a reply's score, or the field or fields with the scores; higher is better
    score: Option<Paths>,
    /// As `score`, where lower is better
    rank: Option<Paths>,
    /// The field with the index of the best reply, from 0
    better: Option<String>,
    /// The best reply against the worst (the default), or every two that differ
    #[serde(default)]
    pairs: Pairs,
    /// Leave out pairs whose scores differ by less
    #[serde(default)]
    min_margin: f64,
}

struct Reply<'a> {
    text: Value<'a>,
    /// As the record has it.
    score: f64,
}

/// A record's pairs, the best against the worst first.
pub struct Paired<'a> {
    /// Each has `chosen` and `rejected` in place of the replies.
    pub records: Vec<Record<'a>>,
    /// Why some pair was left out, if one was.
    pub lost: Option<&'static str>,
    /// The paths of what stood beside the replies and their scores.
    pub unread: Vec<String>,
}

fn option_schemas() -> serde_json::Map<String, serde_json::Value> {
    options_schema::<Ranking>()["properties"].as_object().cloned().unwrap_or_default()
}

fn bad_score(problem: String) -> Reject {
    Reject::malformed("bad_score", problem)
}

fn number(path: &str, value: &Value) -> Result<f64, Reject> {
    let number = match value {
        Value::Bool(truth) => Some(f64::from(*truth)),
        _ => as_text(value).and_then(|text| text.trim().parse::<f64>().ok()),
    };
    number.filter(|number| number.is_finite()).ok_or_else(|| {
        bad_score(format!("`{path}` is {}, which is no number", json_text(value).chars().take(60).collect::<String>()))
    })
}

/// One value for each path or, for a lone path, the items of its list.
fn values<'a>(record: &Record<'a>, paths: &Paths, ledger: &mut Ledger) -> Result<Vec<Value<'a>>, Reject> {
    let mut found = Vec::new();
    for path in paths.all() {
        found.push(follow(&record.0, path, ledger).ok_or_else(|| record.lacks(&[path]))?);
    }
    let [list] = &found[..] else { return Ok(found) };
    let spelled = if let Value::Str(text) = list { spelled_structure(text) } else { None };
    match spelled.as_ref().unwrap_or(list) {
        Value::Array(items) => Ok(items.to_vec()),
        Value::Null => Ok(Vec::new()),
        _ => Err(Reject::malformed("wrong_type", format!("`{}` is not a list", paths.all()[0]))),
    }
}

impl Ranking {
    /// The fields that each pair gets, for conditions and `output.keep`.
    pub const SCORES: [&str; 2] = ["score_chosen", "score_rejected"];

    /// Adds these options to a processor's, unless one of its own has such a name. Returns whether it has.
    pub fn add_to_schema(schema: &mut serde_json::Value) -> bool {
        let options = option_schemas();
        let Some(schema) = schema.as_object_mut().filter(|schema| !schema.is_empty()) else { return false };
        let own = schema.entry("properties").or_insert(serde_json::json!({})).as_object_mut();
        let Some(own) = own.filter(|own| !options.keys().any(|name| own.contains_key(name))) else { return false };
        own.extend(options);
        true
    }

    /// Takes these options out of a processor's.
    pub fn take_from(options: &mut serde_json::Value) -> Result<Option<Self>, String> {
        let mut taken = serde_json::Map::new();
        for name in option_schemas().keys() {
            taken.extend(options.as_object_mut().and_then(|options| options.shift_remove_entry(name)));
        }
        if taken.is_empty() {
            return Ok(None);
        }
        if !taken.contains_key("from") {
            let help = "for a pair in fields of its own, write as in `{from: [chosen, rejected], score: [score_chosen, score_rejected]}`";
            return Err(format!("missing key `from`, which names the replies\n  help: {help}"));
        }
        let ranking: Self = serde_json::from_value(taken.into()).map_err(|error| error.to_string())?;
        match (&ranking.score, &ranking.rank, &ranking.better) {
            (Some(_), Some(_), _) | (Some(_), _, Some(_)) | (_, Some(_), Some(_)) => {
                Err("give only one of `score`, `rank` and `better`".into())
            }
            _ if ranking.from.all().is_empty() => Err("`from` names no field".into()),
            (_, _, Some(_)) if ranking.min_margin > 0.0 => Err("`better` gives no margin for `min_margin`".into()),
            _ if ranking.min_margin < 0.0 => Err("`min_margin` cannot be below 0".into()),
            _ => Ok(Some(ranking)),
        }
    }

    /// One for each item. Without any, an item's place is its rank.
    fn scores(&self, record: &Record, items: &[Value], ledger: &mut Ledger) -> Result<Vec<f64>, Reject> {
        if let Some(path) = &self.better {
            let best = number(path, &follow(&record.0, path, ledger).ok_or_else(|| record.lacks(&[path]))?)?;
            if !(0..items.len()).any(|index| index as f64 == best) {
                return Err(bad_score(format!("`{path}` is {best}, and the {} replies count from 0", items.len())));
            }
            return Ok((0..items.len()).map(|index| f64::from(index as f64 == best)).collect());
        }
        let Some(paths) = self.score.as_ref().or(self.rank.as_ref()) else {
            check_has_no_scores(record, items)?;
            return Ok((1..=items.len()).map(|place| place as f64).collect());
        };
        let first = paths.all().first().map_or("", String::as_str);
        let inside: Vec<_> = items.iter().map(|item| member(item, first, ledger)).collect();
        let scores = if inside.iter().any(Option::is_some) {
            inside.into_iter().map(|score| score.unwrap_or(Value::Null)).collect()
        } else {
            values(record, paths, ledger)?
        };
        if scores.len() != items.len() {
            return Err(bad_score(format!(
                "there are {} replies, and {} numbers in `{first}`",
                items.len(),
                scores.len()
            )));
        }
        scores.iter().zip(paths.all().iter().cycle()).map(|(score, path)| number(path, score)).collect()
    }

    fn text<'a>(&self, item: &Value<'a>, ledger: &mut Ledger) -> Result<Value<'a>, Reject> {
        let from = &self.from.all()[0];
        let problem = match &self.text {
            Some(key) => match member(item, key, ledger) {
                Some(text) => return Ok(text),
                None => format!("a reply in `{from}` has no `{key}`"),
            },
            None if matches!(item, Value::Object(_)) && !is_message(item) => {
                format!("a reply in `{from}` is an object")
            }
            None => {
                ledger.read(item);
                return Ok(item.clone());
            }
        };
        Err(Reject::malformed("missing_field", problem).help("name the key of its text with the option `text`"))
    }

    pub fn pairs<'a>(&self, record: &Record<'a>) -> Result<Paired<'a>, Reject> {
        let mut ledger = Ledger::default();
        let items = values(record, &self.from, &mut Ledger::default())?;
        if items.len() < 2 {
            return Err(Reject::dropped("no_pair").because("it has fewer than two replies"));
        }
        if self.pairs == Pairs::All && items.len() > MOST_REPLIES {
            let problem = format!("it has {} replies, and `pairs: all` takes {MOST_REPLIES} at most", items.len());
            return Err(Reject::malformed("too_many_replies", problem));
        }
        let mut replies = Vec::new();
        for (item, score) in items.iter().zip(self.scores(record, &items, &mut ledger)?) {
            replies.push(Reply { text: self.text(item, &mut ledger)?, score });
        }
        // A missing reply is no worse than another: it is not there.
        replies.retain(|reply| as_text(&reply.text).map_or(reply.text != Value::Null, |text| !text.trim().is_empty()));
        let judged = replies.len();
        let mut replies = merged(replies);
        if replies.len() < 2 {
            return Err(Reject::dropped(if judged < 2 { "empty_reply" } else { "identical_pair" }));
        }
        let is_higher_better = self.score.is_some() || self.better.is_some();
        replies
            .sort_by(|a, b| if is_higher_better { b.score.total_cmp(&a.score) } else { a.score.total_cmp(&b.score) });

        let (mut records, mut lost) = (Vec::new(), None);
        let places =
            (0..replies.len()).flat_map(|better| (better + 1..replies.len()).rev().map(move |worse| (better, worse)));
        for (better, worse) in places.take(if self.pairs == Pairs::All { usize::MAX } else { 1 }) {
            let margin = (replies[better].score - replies[worse].score).abs();
            if margin == 0.0 {
                lost = lost.or(Some("tied_pair"));
            // 8.3 - 7.3 is not quite 1.
            } else if margin < self.min_margin * (1.0 - 1e-9) {
                lost = lost.or(Some("small_margin"));
            } else {
                records.push(self.pair(record, &replies[better], &replies[worse]));
            }
        }
        if records.is_empty() {
            return Err(Reject::dropped(lost.unwrap_or("no_pair")));
        }
        let mut unread = Vec::new();
        for item in items.iter().filter(|_| self.text.is_some()) {
            unread.extend(ledger.unread(item).iter().map(|key| format!("{}.*.{}", self.from.all()[0], key.path)));
        }
        Ok(Paired { records, lost, unread })
    }

    fn pair<'a>(&self, record: &Record<'a>, chosen: &Reply<'a>, rejected: &Reply<'a>) -> Record<'a> {
        let mut entries: Vec<(Cow<str>, Value)> =
            vec![("chosen".into(), chosen.text.clone()), ("rejected".into(), rejected.text.clone())];
        entries.extend(Self::SCORES.map(Cow::from).into_iter().zip([chosen.score, rejected.score].map(Value::Float)));
        let lists = [Some(&self.from), self.score.as_ref(), self.rank.as_ref()];
        let paths = lists.into_iter().flatten().flat_map(Paths::all).chain(&self.better);
        let mut used: Vec<&str> = paths.flat_map(|path| [path, path.split('.').next().unwrap_or(path)]).collect();
        used.extend(["chosen", "rejected"].into_iter().chain(Self::SCORES));
        entries.extend(record.entries().iter().filter(|(name, _)| !among(&used, name)).cloned());
        Record(object(entries))
    }
}

/// A reply that was given several times has the mean of its scores, or it would be both better and worse than another.
fn merged(replies: Vec<Reply>) -> Vec<Reply> {
    let (mut distinct, mut places) = (Vec::<(Reply, f64)>::new(), HashMap::new());
    for reply in replies {
        let place = *places.entry(json_text(&reply.text)).or_insert(distinct.len());
        match distinct.get_mut(place) {
            Some((same, times)) => {
                same.score += reply.score;
                *times += 1.0;
            }
            None => distinct.push((reply, 1.0)),
        }
    }
    distinct.into_iter().map(|(reply, times)| Reply { score: reply.score / times, ..reply }).collect()
}

/// What an item that is an object has at a path.
fn member<'a>(item: &Value<'a>, path: &str, ledger: &mut Ledger) -> Option<Value<'a>> {
    if !matches!(item, Value::Object(_)) {
        return None;
    }
    ledger.enter(item, Place::Record);
    follow(item, path, ledger)
}

/// The order of the replies is trusted only where nothing else in the record may say which is the better.
fn check_has_no_scores(record: &Record, items: &[Value]) -> Result<(), Reject> {
    let of_item = Record(items[0].clone());
    let may_rank = |(name, value): &&(Cow<str>, Value)| {
        *value != Value::Null && Topics::of(name).has(Topic::Score) && !matches!(value, Value::Object(_))
    };
    let Some((name, _)) = record.entries().iter().chain(of_item.entries()).find(may_rank) else { return Ok(()) };
    Err(Reject::malformed("unclear_pair", format!("`{name}` may say which reply is the better")).help(
        "name it with the option `score`, `rank` or `better`; if the best comes first, set it to null under `fields:`",
    ))
}
