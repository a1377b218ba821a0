//! One input's field mapping, processor and length limit.

use std::sync::Arc;

use anyhow::Result;

use super::images::image_reader;
use super::kept::KeptFields;
use crate::config::{End, Named, Overflow, Pack, Recipe, RecipeError};
use crate::example::{Example, Ledger, Shape};
use crate::images::ImageReader;
use crate::layout::Layout;
use crate::mapping::{Mapping, Ranking};
use crate::pack::Fit;
use crate::processor::names::among;
use crate::processor::{ALL_FIELDS, Column, Instance, Kind, Record, Reject, Vocabulary};
use crate::read::ColumnFilter;
use crate::registry::{Entry, Registry};
use crate::shapes::{self, DOCUMENTS};
use crate::step::ProseFinder;
use crate::steps::Chain;

/// How one input's records are processed.
pub struct InputPipeline {
    pub mapping: Mapping,
    /// Makes pairs of scored replies.
    pub ranking: Option<Ranking>,
    pub steps: Chain,
    pub processor: Box<dyn Instance>,
    /// How errors name the processor.
    pub label: String,
    pub takes: Shape,
    pub columns: Vec<Column>,
    /// The fields that the processor names.
    pub own_fields: Vec<String>,
    /// Those of them that it does not merely pass to a column that is not written.
    pub kept_fields: Vec<String>,
    /// The fields that the steps, `dedup` and `output.keep` read.
    pub condition_fields: Vec<String>,
    pub loads_column: ColumnFilter,
    pub fit: Fit,
    /// With `overflow: turns`, the end of a conversation that stays.
    pub keeps_rounds: Option<End>,
    /// It is used only in a run with images.
    pub images: Option<ImageReader>,
}

/// The processor of an input, and its key in the recipe.
pub fn processor_of(recipe: &Recipe, input: usize) -> (&Named, String) {
    match &recipe.input[input].processor {
        Some(named) => (named, format!("input[{input}].processor")),
        None => (recipe.processor.as_ref().expect("the recipe was checked"), "processor".into()),
    }
}

pub fn mapping(recipe: &Recipe, key: &str, input: &crate::config::Input) -> Result<Mapping, RecipeError> {
    Mapping::new(input).map_err(|bad| recipe.error(&format!("{key}.fields.{}", bad.name), bad.problem))
}

impl InputPipeline {
    pub fn new(
        recipe: &Recipe,
        input: usize,
        registry: &Registry,
        vocabulary: &dyn Vocabulary,
        kept: &KeptFields,
        steps: Chain,
    ) -> Result<Self> {
        let (Named { name, options }, key) = processor_of(recipe, input);
        if !options.is_object() {
            return Err(recipe.error(&key, Named::HOW_TO_WRITE).into());
        }
        let (entry, mut own_options) = (registry.get(name)?, options.clone());
        let ranking = match entry.takes_ranking {
            true => Ranking::take_from(&mut own_options)
                .map_err(|problem| recipe.error(&format!("{key}.{name}"), problem))?,
            false => None,
        };
        let processor = registry.create(name, &own_options, vocabulary).map_err(|error| {
            // The first name in backticks after the processor's own is the option, or its value.
            let problem = error.to_string();
            let named = problem.split('`').nth(3).unwrap_or_default();
            let option =
                options.as_object().into_iter().flatten().find(|(option, value)| *option == named || *value == named);
            recipe.error(&format!("{key}.{name}.{}", option.map_or("", |(option, _)| option)), problem)
        })?;
        let (takes, columns, own_fields) = (processor.takes(), processor.columns(), processor.fields());
        let mapping = mapping(recipe, &format!("input[{input}]"), &recipe.input[input])?;
        let mut condition_fields = steps.fields();
        let compared = recipe.dedup.iter().flat_map(|dedup| dedup.on()).map(String::as_str);
        for path in compared.chain(kept.paths()) {
            condition_fields.extend([path, path.split('.').next().unwrap_or(path)].map(String::from));
        }
        if ranking.is_some() {
            condition_fields.extend(Ranking::SCORES.map(String::from));
        }
        let needs_last = Layout::of(&columns) != Layout::Causal || among(&own_fields, shapes::LAST_ROUND);
        let keeps_rounds = kept_rounds(recipe, entry, takes, needs_last)?;
        Ok(Self {
            loads_column: column_filter(takes, &own_fields, &mapping, &condition_fields),
            fit: fit(recipe, &columns)?,
            keeps_rounds,
            // A library reads records for itself, and would find no images in them.
            images: image_reader(recipe, input, takes, Layout::of(&columns)).filter(|_| entry.library.is_none()),
            ranking,
            steps,
            label: entry.label(),
            kept_fields: own_fields.clone(),
            condition_fields,
            mapping,
            processor,
            takes,
            columns,
            own_fields,
        })
    }

    /// Whether the processor passes a field on.
    pub fn keeps(&self, name: &str) -> bool {
        among(&self.kept_fields, name) || self.kept_fields.iter().any(|kept| kept == ALL_FIELDS)
    }

    /// The example that the processor takes. For one that takes any record, this cannot fail.
    pub fn recognise<'a>(&self, record: &'a Record<'a>, ledger: &mut Ledger) -> Result<Example<'a>, Reject> {
        let recognised = shapes::recognise(record, self.takes, &self.kept_fields, ledger);
        if !self.takes.is_open() {
            return recognised;
        }
        let mut named = self.own_fields.clone();
        if let Ok(example) = recognised {
            if self.takes == Shape::Any || named.is_empty() {
                return Ok(example);
            }
            // A raw processor may make its rows of more text than the shape has, such as a title.
            let mut unread = ledger.unread(&record.0);
            unread.retain(|unread| among(&named, &unread.path));
            named.retain(|name| !among(DOCUMENTS, name) || unread.iter().all(|unread| !among(&[name], &unread.path)));
            let unread: Vec<String> =
                unread.into_iter().map(|unread| unread.path).filter(|path| among(&named, path)).collect();
            if unread.is_empty() || shapes::other(record, &unread, &mut Ledger::default()).texts().is_empty() {
                return Ok(example);
            }
        }
        ledger.clear();
        Ok(shapes::other(record, &named, ledger))
    }
}

impl ProseFinder for InputPipeline {
    fn example<'r>(&self, record: &'r Record<'r>, ledger: &mut Ledger) -> Example<'r> {
        self.recognise(record, ledger).unwrap_or_else(|_| {
            ledger.clear();
            let named = if self.takes == Shape::Document {
                DOCUMENTS.iter().map(|name| name.to_string()).collect()
            } else {
                shapes::fields()
            };
            shapes::other(record, &named, ledger)
        })
    }
}

/// Corpora are large, so of documents only the text is loaded. A chat's other columns must be looked into.
fn column_filter(takes: Shape, own_fields: &[String], mapping: &Mapping, condition_fields: &[String]) -> ColumnFilter {
    let needed: Vec<String> = [own_fields, &mapping.sources, condition_fields].concat();
    let (left_out, names_its_fields) = (mapping.left_out.clone(), !own_fields.is_empty());
    let needs_all = condition_fields.iter().any(|name| name == ALL_FIELDS);
    Arc::new(move |name| match takes {
        _ if among(&needed, name) => true,
        _ if among(&left_out, name) => false,
        _ if needs_all => true,
        Shape::Document => among(DOCUMENTS, name) || shapes::may_be_switch(name),
        Shape::Raw | Shape::Any => !names_its_fields,
        Shape::Conversation | Shape::Pair | Shape::Prompt => true,
    })
}

fn kept_rounds(recipe: &Recipe, entry: &Entry, takes: Shape, needs_last: bool) -> Result<Option<End>, RecipeError> {
    let is_chat = matches!(takes, Shape::Conversation | Shape::Pair | Shape::Prompt);
    if recipe.overflow != Some(Overflow::Turns) || !is_chat {
        return Ok(None);
    }
    if entry.library.is_some() {
        let problem = format!("{} reads records itself, so their rounds cannot be chosen for it", entry.label());
        return Err(recipe.error("overflow", problem));
    }
    match recipe.turns.map(|turns| turns.keep) {
        Some(End::First) if needs_last => {
            Err(recipe.error("turns", format!("{} needs the last round\n  help: write `keep: last`", entry.label())))
        }
        Some(end) => Ok(Some(end)),
        None => Ok(Some(if needs_last { End::Last } else { End::First })),
    }
}

fn fit(recipe: &Recipe, columns: &[Column]) -> Result<Fit, RecipeError> {
    let (layout, can_split) = (Layout::of(columns), matches!(columns[0].kind, Kind::Document | Kind::Passage));
    // What still is too long after `turns`, and text that has no turns, go the usual way.
    let asked = recipe.overflow.filter(|overflow| *overflow != Overflow::Turns);
    let overflow = asked.unwrap_or(if can_split { Overflow::Split } else { Overflow::Drop });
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
pub fn shared_columns(recipe: &Recipe, inputs: &[InputPipeline]) -> Result<Vec<Column>, RecipeError> {
    let is_weights = |column: &&Column| column.kind == Kind::Weights;
    let own = |pipeline: &InputPipeline| -> Vec<Column> {
        pipeline.columns.iter().filter(|column| !is_weights(column)).cloned().collect()
    };
    let as_samples = |pipeline: &InputPipeline| {
        let mut columns = own(pipeline);
        if columns[0].kind.is_causal() {
            columns[0].kind = Kind::Sample;
        }
        columns
    };
    let first = &inputs[0];
    if let Some(odd) = inputs.iter().position(|pipeline| as_samples(pipeline) != as_samples(first)) {
        let problem = format!("{} makes other columns than {}", inputs[odd].label, first.label);
        return Err(recipe.error(&processor_of(recipe, odd).1, problem));
    }
    let mut columns =
        if inputs.iter().all(|pipeline| own(pipeline) == own(first)) { own(first) } else { as_samples(first) };
    columns.extend(inputs.iter().flat_map(|pipeline| &pipeline.columns).find(is_weights).cloned());
    Ok(columns)
}
