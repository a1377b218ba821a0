//! A recipe with everything that it names loaded and checked. Nothing is written.

use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;

use super::model::DEFAULT_DATE;
use super::plan::Plan;
use super::session::Session;
use super::trial::each_record;
use super::{Model, Outcome};
use crate::config::{ControlTokens, Dedup, Named, Overflow, Pack, Recipe, RecipeError};
use crate::layout::Layout;
use crate::manifest::{FileHash, Fingerprints, Identity, Manifest};
use crate::pack::Fit;
use crate::processor::{Column, Instance, Kind, Record, Role, Value, Vocabulary, as_text, same_name};
use crate::registry::Registry;
use crate::select::Evaluation;
use crate::steps::{Mapping, Steps, known_or_all, texts};
use crate::tokenizer::Tokenizer;
use crate::write::{Table, loading_lines};

/// How one input's records are processed.
pub struct Lane {
    pub processor: Box<dyn Instance>,
    /// How errors name the processor.
    pub label: String,
    pub columns: Vec<Column>,
    pub mapping: Mapping,
    pub fit: Fit,
    /// The fields that the processor names or, if it names none, those of the known shapes.
    prose: Vec<String>,
    /// The fields to read. Empty means all.
    pub wanted: Vec<String>,
}

pub struct Job {
    pub recipe: Recipe,
    pub model: Option<Model>,
    pub(super) lanes: Vec<Lane>,
    pub(super) steps: Steps,
    pub(super) table: Table,
    pub(super) evaluation: Option<Evaluation>,
    plugins: Vec<FileHash>,
}

/// The processor of an input, and its key in the recipe.
fn processor_of(recipe: &Recipe, input: usize) -> (&Named, String) {
    match &recipe.input[input].processor {
        Some(named) => (named, format!("input[{input}].processor")),
        None => (recipe.processor.as_ref().expect("the recipe was checked"), "processor".into()),
    }
}

pub(super) fn mapping(recipe: &Recipe, key: &str, input: &crate::config::Input) -> Result<Mapping, RecipeError> {
    Mapping::new(&input.fields).map_err(|(name, problem)| recipe.error(&format!("{key}.fields.{name}"), problem))
}

impl Lane {
    /// The fields of a record that steps and dedup look at. Empty means all.
    pub fn prose(&self, record: &Record) -> &[String] {
        if self.wanted.is_empty() { known_or_all(record, &self.prose) } else { &self.prose }
    }

    pub fn unread(&self, record: &Record) -> Vec<String> {
        let is_read = |name: &str| self.wanted.is_empty() || self.wanted.iter().any(|wanted| same_name(wanted, name));
        record.entries().iter().filter(|(name, _)| !is_read(name)).map(|(name, _)| name.to_string()).collect()
    }

    /// Whether the processor encodes one text in pieces, as tagging does word by word.
    pub fn encodes_pieces(&self) -> bool {
        self.columns.iter().any(|column| column.kind == Kind::Labels)
    }

    fn new(
        recipe: &Recipe,
        input: usize,
        registry: &Registry,
        vocabulary: &dyn Vocabulary,
        steps: &Steps,
    ) -> Result<Self> {
        let (Named { name, options }, key) = processor_of(recipe, input);
        let processor = registry.create(name, options, vocabulary).map_err(|error| {
            // The first name in backticks after the processor's own is the option, or its value.
            let problem = error.to_string();
            let named = problem.split('`').nth(3).unwrap_or_default();
            let option =
                options.as_object().into_iter().flatten().find(|(option, value)| *option == named || *value == named);
            recipe.error(&format!("{key}.{name}.{}", option.map_or("", |(option, _)| option)), problem)
        })?;
        let (columns, own) = (processor.columns(), processor.fields());
        let mapping = mapping(recipe, &format!("input[{input}]"), &recipe.input[input])?;
        let wanted = if own.is_empty() {
            Vec::new()
        } else {
            own.iter().chain(&mapping.sources).chain(steps.fields()).cloned().collect()
        };
        let usual = || {
            crate::shapes::fields()
                .into_iter()
                .chain(crate::shapes::DOCUMENTS.iter().map(|name| name.to_string()))
                .chain(recipe.input[input].fields.keys().cloned())
                .collect()
        };
        let prose = if own.is_empty() { usual() } else { own };
        Ok(Self {
            fit: fit(recipe, &columns)?,
            label: registry.get(name)?.label(),
            processor,
            columns,
            mapping,
            prose,
            wanted,
        })
    }
}

fn fit(recipe: &Recipe, columns: &[Column]) -> Result<Fit, RecipeError> {
    let (layout, can_split) = (Layout::of(columns), matches!(columns[0].kind, Kind::Document | Kind::Passage));
    let overflow = recipe.overflow.unwrap_or(if can_split { Overflow::Split } else { Overflow::Drop });
    let joins = matches!(recipe.pack, Some(Pack::Concat { .. }));
    let holds_text = columns.iter().any(|column| ["prompt", "completion"].contains(&&*column.name));
    let problem = match overflow {
        _ if recipe.max_length.is_some() && !columns.iter().any(|column| column.kind.has_tokens()) => Some((
            "max_length",
            "this processor makes no tokens to count\n  help: a `filter` step can limit characters",
        )),
        _ if joins && columns[0].kind == Kind::Sample => {
            Some(("pack", "`concat` cuts samples apart, so it is for pretraining\n  help: use `best_fit`"))
        }
        Overflow::Split if !can_split => {
            Some(("overflow", "only pretraining text can be split\n  help: use `drop` or `truncate`"))
        }
        Overflow::Truncate if holds_text && layout != Layout::Preference => {
            Some(("overflow", "a prompt cannot be cut without losing its end\n  help: use `drop`"))
        }
        _ => None,
    };
    let max_length =
        recipe.max_length.filter(|_| !(joins && overflow == Overflow::Split)).map_or(usize::MAX, usize::from);
    problem.map_or(Ok(Fit { max_length, overflow, layout }), |(key, problem)| Err(recipe.error(key, problem)))
}

/// The columns of the output. Pretraining and chat inputs can share one.
fn shared_columns(recipe: &Recipe, lanes: &[Lane]) -> Result<Vec<Column>, RecipeError> {
    let as_samples = |columns: &[Column]| -> Vec<Column> {
        columns
            .iter()
            .map(|column| Column {
                kind: if column.kind.is_causal() { Kind::Sample } else { column.kind },
                ..column.clone()
            })
            .collect()
    };
    let first = &lanes[0].columns;
    match lanes.iter().position(|lane| as_samples(&lane.columns) != as_samples(first)) {
        Some(odd) => Err(recipe.error(
            &processor_of(recipe, odd).1,
            format!("{} makes other columns than {}", lanes[odd].label, lanes[0].label),
        )),
        None if lanes.iter().all(|lane| lane.columns == *first) => Ok(first.clone()),
        None => Ok(as_samples(first)),
    }
}

/// The texts that a processor would put together from an evaluation record: a question with its options, or a list of words.
fn joined_texts(record: &Record, mapped: &[String]) -> Vec<String> {
    let prompt = crate::shapes::prompt(record).ok().filter(|_| mapped.is_empty());
    let questions = prompt.into_iter().flat_map(|prompt| prompt.messages).filter(|message| message.role == Role::User);
    let sentences = ["words", "tokens"].into_iter().filter_map(|name| match record.get(name)? {
        Value::Array(words) => Some(words.iter().filter_map(as_text).join(" ")),
        _ => None,
    });
    questions.map(|question| question.content.into_owned()).chain(sentences).collect()
}

fn evaluation(recipe: &Recipe) -> Result<Option<Evaluation>> {
    let Some(keys) = &recipe.decontaminate else { return Ok(None) };
    let mut evaluation = Evaluation::new(keys.ngram.get());
    for (index, input) in keys.against.iter().enumerate() {
        let mapped: Vec<String> =
            input.fields.iter().filter(|(_, origin)| origin.is_some()).map(|(name, _)| name.clone()).collect();
        each_record(recipe, &format!("decontaminate.against[{index}]"), input, |place, record| {
            let joined = joined_texts(record, &mapped);
            evaluation.add(&[texts(record, &mapped), joined.iter().map(String::as_str).collect()].concat(), place)
        })?;
    }
    ensure!(
        !evaluation.is_empty(),
        recipe.error("decontaminate", "the evaluation files hold no text that is long enough to match")
    );
    Ok(Some(evaluation))
}

impl Job {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let mut registry = Registry::linked();
        let mut plugins = Vec::new();
        for (index, name) in recipe.plugins.iter().enumerate() {
            let file = registry
                .load(&recipe.resolve(name))
                .map_err(|error| recipe.error(&format!("plugins[{index}]"), error))?;
            plugins.push(FileHash::of(&file, name)?);
        }
        for (named, key) in (0..recipe.input.len()).map(|input| processor_of(recipe, input)) {
            let entry =
                registry.get(&named.name).map_err(|error| recipe.error(&format!("{key}.{}", named.name), error))?;
            ensure!(
                !entry.tokenizes || recipe.tokenizer.is_some(),
                recipe.error(&key, format!("missing key `tokenizer`, which {} needs", entry.label()))
            );
        }
        let steps = Steps::new(recipe)?;
        let load = |keys| Model::load(keys, &recipe.origin.base, recipe.control_tokens == ControlTokens::Parse);
        let model = recipe
            .tokenizer
            .as_ref()
            .map(load)
            .transpose()
            .map_err(|(key, error)| recipe.error(&format!("tokenizer.{key}"), error))?;
        let session = Session::new(model.as_ref(), false, false);
        let lanes = (0..recipe.input.len())
            .map(|input| Lane::new(recipe, input, &registry, &session, &steps))
            .collect::<Result<Vec<_>>>()?;
        let table = Table::new(recipe, shared_columns(recipe, &lanes)?, model.as_ref().map(|model| &model.tokenizer))?;
        let frame = session.specials().prefix.len() + session.specials().suffix.len();
        ensure!(
            recipe.max_length.is_none_or(|length| length.get() > frame),
            recipe.error("max_length", "it leaves no room beside the special tokens")
        );
        ensure!(
            !recipe.mixes() || table.kinds().iter().any(|kind| kind.has_tokens()),
            recipe.error("mix", "mixing is by tokens, and this processor makes none")
        );
        drop(session);
        Ok(Self { recipe: recipe.clone(), model, lanes, steps, table, evaluation: evaluation(recipe)?, plugins })
    }

    pub fn tokenizer(&self) -> Option<&Tokenizer> {
        self.model.as_ref().map(|model| &model.tokenizer)
    }

    /// The names of the columns that will be written, optional ones included.
    pub fn output_columns(&self) -> Vec<String> {
        self.table.outputs.iter().map(|output| output.name.clone()).collect()
    }

    /// Whether rows wait in spools until the whole corpus is known, rather than going straight to shards.
    pub(super) fn spools(&self) -> bool {
        let recipe = &self.recipe;
        let has_optional = self.table.columns.iter().any(|column| column.optional);
        recipe.dedup.is_some() || recipe.shuffle || recipe.mixes() || !recipe.split.is_empty() || has_optional
    }

    pub(super) fn finds_near_copies(&self) -> bool {
        matches!(self.recipe.dedup, Some(Dedup::Near(_)))
    }

    pub(super) fn identity(&self, plan: &Plan) -> Result<Identity> {
        let mut recipe = serde_json::to_value(&self.recipe)?;
        let output = &self.recipe.output;
        recipe["output"] = json!({
            "target": self.table.target, "format": self.table.format, "columns": output.columns,
            "shard_size": output.shard_size, "shard_rows": output.shard_rows,
        });
        recipe["overflow"] = json!(self.recipe.max_length.map(|_| self.lanes[0].fit.overflow));
        if let Some(keys) = &self.recipe.tokenizer {
            recipe["tokenizer"]["date"] = keys.date.as_deref().unwrap_or(DEFAULT_DATE).into();
        }
        let fingerprints = Fingerprints {
            inputs: plan.inputs.clone(),
            evaluation: plan.evaluation.clone(),
            tokenizer: self.model.as_ref().map(|model| model.tokenizer_hash.clone()),
            template: self.model.as_ref().and_then(|model| model.template_hash.clone()),
            plugins: self.plugins.clone(),
        };
        Ok(Identity { version: env!("CARGO_PKG_VERSION").into(), recipe, fingerprints })
    }

    pub(super) fn stops(&self) -> Vec<String> {
        let makes_chats = self.lanes.iter().any(|lane| matches!(lane.columns[0].kind, Kind::Sample | Kind::Tokens));
        self.model
            .as_ref()
            .filter(|_| makes_chats)
            .map(|model| model.templates.stops(&model.tokenizer))
            .unwrap_or_default()
    }

    /// Whether the recipe renders chats otherwise than the tokenizer's own files would.
    pub(super) fn changes_template(&self) -> bool {
        let is_changed =
            |keys: &crate::config::TokenizerKeys| keys.chat_template.is_some() || !keys.template_args.is_empty();
        self.recipe.tokenizer.as_ref().is_some_and(is_changed)
    }

    pub(super) fn outcome(&self, manifest: Box<Manifest>, was_up_to_date: bool, tasks_skipped: usize) -> Outcome {
        let folder = self.recipe.resolve(&self.recipe.output.path);
        // The trainer loads the tokenizer's own EOS, whatever the recipe calls one.
        let own_eos =
            self.tokenizer().filter(|_| self.recipe.tokenizer.as_ref().is_some_and(|keys| keys.eos_token.is_none()));
        let own_eos = own_eos.and_then(|tokenizer| tokenizer.named_tokens.get("eos_token"));
        let stop = self
            .stops()
            .into_iter()
            .next()
            .or_else(|| self.recipe.tokenizer.as_ref()?.eos_token.clone())
            .filter(|stop| Some(stop) != own_eos);
        let loading_lines = loading_lines(&self.table, &manifest, &folder, stop.as_deref(), self.changes_template());
        Outcome::Whole { folder, manifest, was_up_to_date, loading_lines, tasks_skipped }
    }
}
