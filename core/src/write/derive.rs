//! Makes a target's columns from rows: labels, masks and positions, with padding.

use std::iter::repeat_n;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::{ListBuilder, StringBuilder, StructBuilder};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{
    ArrayRef, BooleanArray, Float32Array, Float64Array, Int64Array, ListArray, NullArray, PrimitiveArray, RecordBatch,
    StringArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, SchemaRef};

use super::format::batch_of;
use super::images;
use super::nested::JsonType;
use super::schema::{Derivation, OutputColumn, OutputSchema, Part};
use crate::layout::answer_start;
use crate::processor::{Cells, IGNORED, Kind, Rows, TRAINED, Value, as_text, field};

pub fn list(values: ArrayRef, lengths: impl IntoIterator<Item = usize>) -> ArrayRef {
    let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
    Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), values, None))
}

/// One row of a token column, with its padding.
struct Line<'a> {
    words: &'a [u32],
    /// The lengths of the samples packed in it; empty if it is one sample.
    samples: &'a [u32],
    before: usize,
    after: usize,
}

impl Line<'_> {
    fn width(&self) -> usize {
        self.before + self.words.len() + self.after
    }

    /// Padding counts as a sample of its own.
    fn segments(&self) -> impl Iterator<Item = usize> {
        [self.before]
            .into_iter()
            .chain(self.samples.iter().map(|length| *length as usize))
            .chain([self.after])
            .filter(|length| *length > 0)
    }
}

/// With `untrained_starts`, each sample's first place gets `fill` too: nothing comes before it to predict it.
fn spread<T: Copy>(lines: &[Line], fill: T, untrained_starts: bool, value: impl Fn(u32) -> T) -> Vec<T> {
    let mut values = Vec::with_capacity(lines.iter().map(Line::width).sum());
    for line in lines {
        values.extend(repeat_n(fill, line.before));
        let mut start = values.len();
        values.extend(line.words.iter().map(|word| value(*word)));
        for length in [0].iter().chain(line.samples).filter(|_| untrained_starts) {
            start += *length as usize;
            if let Some(first) = values.get_mut(start) {
                *first = fill;
            }
        }
        values.extend(repeat_n(fill, line.after));
    }
    values
}

fn weights(lines: &[Line], cells: &Cells) -> ArrayRef {
    let mut weights = spread(lines, 0.0, true, |word| f32::from(word & TRAINED != 0));
    let mut start = 0;
    for (row, line) in lines.iter().enumerate() {
        for (weight, bits) in weights[start + line.before..].iter_mut().zip(cells.words(row)) {
            *weight *= f32::from_bits(*bits);
        }
        start += line.width();
    }
    Arc::new(Float32Array::from(weights))
}

fn ints(values: Vec<i32>) -> ArrayRef {
    Arc::new(PrimitiveArray::<Int32Type>::from(values))
}

fn bytes(values: Vec<i8>) -> ArrayRef {
    Arc::new(PrimitiveArray::<Int8Type>::from(values))
}

/// Gives verl's record the index that it came with, or else `free`. One that is no whole number stays.
fn number_record(record: &mut Value, own: Value, free: i64) {
    let Value::Object(entries) = record else { return };
    let extra_info = Arc::make_mut(entries).iter_mut().find(|(key, _)| key == "extra_info");
    if let Some((_, Value::Object(members))) = extra_info
        && let Some((_, index @ Value::Int(_))) = Arc::make_mut(members).iter_mut().find(|(key, _)| key == "index")
    {
        *index = if own == Value::Null { Value::Int(free) } else { own.into_static() };
    }
}

fn messages(cells: &Cells) -> ArrayRef {
    const KEYS: [&str; 2] = ["role", "content"];
    let mut lists =
        ListBuilder::new(StructBuilder::from_fields(KEYS.map(|key| Field::new(key, DataType::Utf8, true)).to_vec(), 0));
    for row in 0..cells.ends.len() {
        let Ok(Value::Array(messages)) = Value::parse(cells.bytes(row), false) else {
            lists.append_null();
            continue;
        };
        for message in messages.iter() {
            for (index, key) in KEYS.iter().enumerate() {
                let texts = lists.values().field_builder::<StringBuilder>(index).expect("both members are text");
                texts.append_option(field(message, key).and_then(as_text));
            }
            lists.values().append(true);
        }
        lists.append(true);
    }
    Arc::new(lists.finish())
}

fn parsed(cells: &Cells) -> Vec<Value<'_>> {
    (0..cells.ends.len()).map(|row| cells.value(row)).collect()
}

fn floats(cells: &Cells) -> impl Iterator<Item = Option<f64>> {
    (0..cells.ends.len()).map(|row| cells.bytes(row).try_into().ok().map(f64::from_ne_bytes))
}

fn values(cells: &Cells, empty_is_null: bool) -> ArrayRef {
    let rows = 0..cells.ends.len();
    match cells.kind {
        Kind::Messages => messages(cells),
        Kind::Int => {
            Arc::new(Int64Array::from_iter(rows.map(|row| cells.bytes(row).try_into().ok().map(i64::from_ne_bytes))))
        }
        Kind::Float => Arc::new(Float64Array::from_iter(floats(cells))),
        Kind::Bool => {
            Arc::new(BooleanArray::from_iter(rows.map(|row| cells.bytes(row).first().map(|byte| *byte != 0))))
        }
        _ => Arc::new(StringArray::from_iter(
            rows.map(|row| Some(cells.text(row)).filter(|text| !(empty_is_null && text.is_empty()))),
        )),
    }
}

impl OutputSchema {
    pub(crate) fn schema(&self) -> Result<SchemaRef> {
        Ok(self.batch(&Rows::of_kinds(self.kinds()), 0)?.0.schema())
    }

    /// The columns to write, and how many of their ids are padding.
    /// `first_row` numbers the rows for targets that want an index.
    pub(crate) fn batch(&self, rows: &Rows, first_row: u64) -> Result<(RecordBatch, u64)> {
        let (mut padding, mut columns, mut objects) = (0, Vec::new(), None);
        for output in &self.outputs {
            let column = if output.derivation == Derivation::Member {
                // An output has members of one column only.
                let objects = objects.get_or_insert_with(|| self.objects(rows, output.source, first_row));
                self.json_types[output.source].member_column(objects, &output.name)?
            } else {
                self.column(rows, output, &mut padding)?
            };
            columns.push((output.name.as_str(), column));
        }
        let batch = batch_of(columns)?;
        Ok((if self.images.is_some() { images::marked(batch) } else { batch }, padding))
    }

    fn objects<'r>(&self, rows: &'r Rows, column: usize, first_row: u64) -> Vec<Value<'r>> {
        let mut objects = parsed(&rows.columns[column]);
        if Some(column) == self.record_column {
            for (row, record) in objects.iter_mut().enumerate() {
                let free = self.first_free_index.saturating_add(first_row as i64 + row as i64);
                number_record(record, rows.columns[column + 1].value(row), free);
            }
        }
        objects
    }

    fn values(&self, rows: &Rows, column: usize) -> Result<ArrayRef> {
        let (cells, json_type) = (&rows.columns[column], &self.json_types[column]);
        match cells.kind {
            Kind::Nested if self.packed => JsonType::List(json_type.clone().into()).column(&parsed(cells)),
            Kind::Nested => json_type.column(&parsed(cells)),
            _ => Ok(values(cells, self.columns[column].optional)),
        }
    }

    fn lines<'r>(&self, rows: &'r Rows, output: &OutputColumn) -> Vec<Line<'r>> {
        let line = |row| {
            // Weights are laid out as their tokens are.
            let source = if output.derivation == Derivation::Weights { 0 } else { output.source };
            let words = rows.columns[source].words(row);
            let start = || answer_start(rows.columns[0].words(row), rows.columns[1].words(row));
            let words = match output.part {
                Part::Whole => words,
                Part::Prompt => &words[..start()],
                Part::Answer => &words[start()..],
            };
            Line { words, samples: self.sample_lengths(rows, row), before: 0, after: 0 }
        };
        let mut lines: Vec<Line> = (0..rows.len()).map(line).collect();
        if let Some(padding) = &self.padding {
            for batch in lines.chunks_mut(self.batch) {
                let width = padding.width(batch.iter().map(|line| line.words.len()));
                for line in batch {
                    (line.before, line.after) = padding.margins(line.words.len(), width);
                }
            }
        }
        lines
    }

    fn column(&self, rows: &Rows, output: &OutputColumn, padding: &mut u64) -> Result<ArrayRef> {
        let cells = &rows.columns[output.source];
        let lines = if cells.kind.has_words() { self.lines(rows, output) } else { Vec::new() };
        let id = |word: u32| (word & !TRAINED) as i32;
        let per_token = match &output.derivation {
            Derivation::Ids => {
                *padding += lines.iter().map(|line| (line.before + line.after) as u64).sum::<u64>();
                ints(spread(&lines, self.pad_id as i32, false, id))
            }
            Derivation::Attention => bytes(spread(&lines, 0, false, |_| 1)),
            Derivation::TypeIds => bytes(spread(&lines, 0, false, |_| 0)),
            Derivation::CausalLabels => {
                ints(spread(&lines, IGNORED, true, |word| if word & TRAINED != 0 { id(word) } else { IGNORED }))
            }
            Derivation::LossMask => {
                Arc::new(BooleanArray::from(spread(&lines, false, true, |word| word & TRAINED != 0)))
            }
            Derivation::Labels if cells.kind == Kind::Labels => {
                ints(spread(&lines, IGNORED, false, |word| word as i32))
            }
            Derivation::Labels => ints(spread(&lines, IGNORED, false, id)),
            Derivation::Weights => weights(&lines, cells),
            Derivation::Positions => {
                let mut positions = Vec::with_capacity(cells.words.len());
                for length in lines.iter().flat_map(Line::segments) {
                    positions.extend(0..length as i32);
                }
                ints(positions)
            }
            Derivation::Images => return images::column(cells),
            Derivation::SampleLengths => {
                let lengths = lines.iter().flat_map(Line::segments).map(|length| length as i32);
                return Ok(list(ints(lengths.collect()), lines.iter().map(|line| line.segments().count())));
            }
            Derivation::Value | Derivation::Member => return self.values(rows, output.source),
            Derivation::FloatOrZero => {
                return Ok(Arc::new(Float64Array::from_iter_values(floats(cells).map(Option::unwrap_or_default))));
            }
            Derivation::Null => return Ok(Arc::new(NullArray::new(rows.len()))),
        };
        Ok(list(per_token, lines.iter().map(Line::width)))
    }
}
