//! One input's processor, field mapping and length limit.

use anyhow::Result;

use crate::config::{Named, Overflow, Pack, Recipe, RecipeError};
use crate::layout::Layout;
use crate::pack::Fit;
use crate::processor::{Column, Instance, Kind, Record, Vocabulary, same_name};
use crate::registry::Registry;
use crate::steps::{Mapping, Steps, known_or_all};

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

/// The processor of an input, and its key in the recipe.
pub fn processor_of(recipe: &Recipe, input: usize) -> (&Named, String) {
    match &recipe.input[input].processor {
        Some(named) => (named, format!("input[{input}].processor")),
        None => (recipe.processor.as_ref().expect("the recipe was checked"), "processor".into()),
    }
}

pub fn mapping(recipe: &Recipe, key: &str, input: &crate::config::Input) -> Result<Mapping, RecipeError> {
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

    pub fn new(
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
        let usual =
            || crate::shapes::text_fields().into_iter().chain(recipe.input[input].fields.keys().cloned()).collect();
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
pub fn shared_columns(recipe: &Recipe, lanes: &[Lane]) -> Result<Vec<Column>, RecipeError> {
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
