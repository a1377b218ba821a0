//! From a recipe and its processor's columns to what is written.

use itertools::Itertools;

use super::trainer::{Offer, Trainer};
use super::{classic, ids, images, khaosz, llamafactory, megatron, trl, verl};
use crate::config::{OutputFormat, PadTo, Recipe, RecipeError, Target, nearest, spelled};
use crate::layout::Layout;
use crate::pack::Padding;
use crate::processor::{ALL_FIELDS, Column, Kind, Vocabulary};
use crate::tokenizer::Tokenizer;
use crate::write::{Derivation, JsonType, OutputColumn, OutputSchema};

pub fn trainer(target: Target) -> &'static Trainer {
    match target {
        Target::Trl => &trl::TRAINER,
        Target::Classic => &classic::TRAINER,
        Target::Ids => &ids::TRAINER,
        Target::Llamafactory => &llamafactory::TRAINER,
        Target::Verl => &verl::TRAINER,
        Target::Megatron => &megatron::TRAINER,
        Target::Khaosz => &khaosz::TRAINER,
    }
}

/// `kept` has the names of `output.keep`, each with its type if that is known.
pub fn output_schema(
    recipe: &Recipe,
    mut columns: Vec<Column>,
    kept: Vec<(String, JsonType)>,
    tokenizer: Option<&Tokenizer>,
    has_images: bool,
) -> Result<OutputSchema, RecipeError> {
    let is_record = |columns: &[Column]| matches!(columns, [only] if only.kind == Kind::Json);
    if is_record(&columns) && matches!(recipe.output.format, Some(OutputFormat::Parquet | OutputFormat::Arrow)) {
        // A table has a column for each key.
        columns[0] = Column::new(ALL_FIELDS, Kind::Nested);
    }
    let is_json = is_record(&columns);
    let target = recipe.output.target.unwrap_or(match recipe.output.format {
        Some(OutputFormat::Megatron) => Target::Megatron,
        Some(OutputFormat::Hdf5) if columns[0].kind.is_causal() && recipe.pack.is_none() => Target::Khaosz,
        _ => Target::Trl,
    });
    let own_format = trainer(target).format.or(is_json.then_some(OutputFormat::Jsonl));
    let specials = tokenizer.map(Tokenizer::specials);
    let pad_id = specials.and_then(|specials| specials.pad.or(specials.eos));
    let mut table = OutputSchema {
        layout: Layout::of(&columns),
        outputs: Vec::new(),
        target,
        format: recipe.output.format.or(own_format).or(recipe.origin.usual_format).unwrap_or(OutputFormat::Parquet),
        packed: recipe.pack.is_some(),
        padding: recipe.pad.map(|keys| Padding::new(&keys, recipe.max_length.map(usize::from))),
        batch: recipe.pad.filter(|keys| keys.to == PadTo::Longest).map_or(1, |keys| keys.batch.get()),
        pad_id: pad_id.unwrap_or(0),
        vocabulary_size: specials.map_or(0, |specials| specials.size),
        json_types: vec![JsonType::Null; columns.len()],
        record_column: None,
        images: None,
        kept: 0..0,
        traced: 0..0,
        first_free_index: 0,
        always_has_weights: false,
        columns,
    };
    if table.packed
        && (table.layout != Layout::Causal || table.columns[1..].iter().any(|column| column.kind != Kind::Weights))
    {
        return Err(recipe.error("pack", "this processor's rows cannot be packed\n  help: packing is for pt, sft, and plugins with one Document or Sample column"));
    }
    if recipe.pad.is_some() && pad_id.is_none() {
        return Err(recipe.error("pad", "the tokenizer has no pad token\n  help: set `tokenizer.pad_token`"));
    }
    if has_images {
        images::check(recipe, &table)?;
    }
    if !is_json {
        add_columns(&mut table, kept, has_images);
    }
    let refuse = |why: &str| recipe.error("output.target", format!("the target `{}` {why}", spelled(&target)));
    let uses_type_ids = tokenizer.is_some_and(|tokenizer| tokenizer.uses_type_ids);
    table.outputs =
        (trainer(target).columns)(&Offer { schema: &table, pad: recipe.pad, uses_type_ids }).map_err(refuse)?;
    images::choose_outputs(&mut table);
    if table.format == OutputFormat::Hdf5 {
        table.outputs.retain(|output| output.derivation != Derivation::Weights);
    }
    if !table.kept.is_empty() && matches!(table.format, OutputFormat::Hdf5 | OutputFormat::Megatron) {
        return Err(recipe.error("output.keep", format!("{} files hold numbers alone", spelled(&table.format))));
    }
    let kept =
        table.kept.clone().map(|source| OutputColumn::new(&table.columns[source].name, source, Derivation::Value));
    let kept = kept.collect_vec();
    // What `output.keep` names takes the place of a member that is passed on anyway.
    table
        .outputs
        .retain(|output| output.derivation != Derivation::Member || kept.iter().all(|kept| kept.name != output.name));
    if let Some(name) = table.outputs.iter().chain(&kept).map(|output| &output.name).duplicates().next() {
        if kept.iter().all(|kept| kept.name != *name) {
            return Err(recipe.error("processor", format!("two columns would be named `{name}`")));
        }
        let help = format!("give the field another name, as with `fields: {{old_{name}: {name}}}`, and keep that");
        return Err(recipe.error("output.keep", format!("two columns would be named `{name}`\n  help: {help}")));
    }
    table.outputs.extend(kept.clone());
    if let Some(wanted) = &recipe.output.columns {
        let find = |name: &String| {
            let unknown = || {
                format!(
                    "there is no column `{name}`\n  help: {}",
                    nearest(name, table.outputs.iter().map(|output| &*output.name))
                )
            };
            table
                .outputs
                .iter()
                .find(|output| output.name == *name)
                .cloned()
                .ok_or_else(|| recipe.error("output.columns", unknown()))
        };
        table.outputs = wanted.iter().chain(kept.iter().map(|kept| &kept.name)).unique().map(find).try_collect()?;
        table.always_has_weights = table.writes(&Derivation::Weights);
    }
    check_format(&table, is_json).map_err(|why| recipe.error("output.format", why))?;
    if table.outputs.is_empty()
        || (recipe.pad.is_some() && !table.outputs.iter().any(|output| output.derivation == Derivation::Ids))
    {
        return Err(recipe.error(
            if table.outputs.is_empty() { "output" } else { "pad" },
            "no column of ids is written\n  help: see `output.target` and `output.columns`",
        ));
    }
    Ok(table)
}

/// The engine's own columns are hidden from the trainer, which makes its own of the processor's.
fn add_columns(table: &mut OutputSchema, kept: Vec<(String, JsonType)>, has_images: bool) {
    let weights = table.columns.pop_if(|last| last.kind == Kind::Weights);
    table.json_types.truncate(table.columns.len());
    if has_images {
        images::add_columns(table);
    }
    let mut first_traced = table.columns.len();
    if trainer(table.target).record.is_some() {
        table.record_column = Some(table.columns.len());
        table
            .columns
            .extend([Column::new(ALL_FIELDS, Kind::Nested).hidden(), Column::new("index", Kind::Int).hidden()]);
        first_traced += 1;
    }
    table.kept = table.columns.len()..table.columns.len() + kept.len();
    table.traced = first_traced..table.kept.end;
    table.json_types.resize(table.columns.len(), JsonType::Null);
    for (name, json_type) in kept {
        table.columns.push(Column::new(name, Kind::Nested).hidden());
        table.json_types.push(json_type);
    }
    table.json_types.extend(weights.iter().map(|_| JsonType::Null));
    table.columns.extend(weights);
}

fn check_format(table: &OutputSchema, is_json: bool) -> Result<(), String> {
    let is_list =
        |output: &&OutputColumn| table.columns[output.source].kind.has_words() && output.derivation != Derivation::Null;
    match (table.format, table.outputs.iter().find(|output| !is_list(output))) {
        (format, _) if is_json && !format.is_jsonl() => {
            Err("records with no fixed columns can be written only as jsonl, parquet or arrow".into())
        }
        (OutputFormat::Megatron, _) if table.target != Target::Megatron => {
            Err("Megatron files hold ids alone\n  help: set `target: megatron`".into())
        }
        (OutputFormat::Hdf5, Some(other)) => Err(format!(
            "hdf5 holds lists of numbers, which `{}` is not\n  help: set `target` to khaosz or ids",
            other.name
        )),
        _ => Ok(()),
    }
}
