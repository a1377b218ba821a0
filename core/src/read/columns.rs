//! Rows of Arrow columns as records, for Parquet and Arrow files.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int16Type, Int32Type, Int64Type};
use arrow_array::{Array, OffsetSizeTrait, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::batch::{BATCH_BYTES, Batch, Item, LARGEST_RECORD};
use super::weight::weight;
use crate::processor::{Reject, Value, object, parse_json};

/// The key of the object that stands in for bytes which are not text, such as an image's. No JSON writer would use it.
/// Under it is an image in base64, or else the length.
pub const BYTES: &str = "\0bytes";

/// Whether bytes that are not text stand anywhere in a value.
pub fn holds_bytes(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_bytes),
        Value::Object(entries) => entries.iter().any(|(key, value)| key == BYTES || holds_bytes(value)),
        _ => false,
    }
}

/// What holds for every batch of a file.
#[derive(Default)]
pub struct FileColumns {
    /// Those that are not loaded. They are in each record as nulls, so that an error can list them.
    pub unloaded: Vec<String>,
    /// For each of `datasets`' ClassLabel columns, the names that its numbers stand for.
    class_names: HashMap<String, Vec<String>>,
}

impl FileColumns {
    pub fn new(schema: &Schema, unloaded: Vec<String>) -> Arc<Self> {
        let description = schema.metadata().get("huggingface").and_then(|json| serde_json::from_str(json).ok());
        let description: serde_json::Value = description.unwrap_or_default();
        let mut class_names = HashMap::new();
        for (column, feature) in description["info"]["features"].as_object().into_iter().flatten() {
            if let (true, Ok(names)) =
                (feature["_type"] == "ClassLabel", serde_json::from_value(feature["names"].clone()))
            {
                class_names.insert(column.clone(), names);
            }
        }
        Arc::new(Self { unloaded, class_names })
    }
}

pub struct Columns {
    batch: RecordBatch,
    file: Arc<FileColumns>,
    rows_before: u64,
    size: usize,
}

impl Columns {
    /// Halves a record batch until its parts are of the usual size. `rows` counts those of the file's part so far.
    pub fn batches(batch: RecordBatch, file: &Arc<FileColumns>, rows: &AtomicU64) -> Vec<Box<dyn Batch>> {
        let (count, size) = (batch.num_rows(), batch.columns().iter().map(|column| weight(column)).sum());
        if count > 1 && size > 2 * BATCH_BYTES {
            let mut batches = Self::batches(batch.slice(0, count / 2), file, rows);
            batches.extend(Self::batches(batch.slice(count / 2, count - count / 2), file, rows));
            return batches;
        }
        let rows_before = rows.fetch_add(count as u64, Ordering::Relaxed);
        vec![Box::new(Self { batch, file: file.clone(), rows_before, size })]
    }

    fn record(&self, row: usize, reader: &mut CellReader) -> Result<Value<'_>, Reject> {
        let mut entries = Vec::new();
        for (field, column) in self.batch.schema_ref().fields().iter().zip(self.batch.columns()) {
            let name = field.name().as_str();
            let value = reader.member(field, column, row).map_err(|error| {
                Reject::malformed("unreadable_column", format!("the column `{name}` cannot be read: {error}"))
            })?;
            entries.push(match (value, self.file.class_names.get(name)) {
                // -1 is for a row that has no label.
                (Value::Int(class), Some(names)) => {
                    (name, names.get(class as usize).map_or(Value::Null, |name| Value::Str(name.into())))
                }
                (value, _) => (name, value),
            });
        }
        if reader.bytes > LARGEST_RECORD {
            return Err(Reject::malformed(
                "too_large",
                format!("the record is over the limit of {} MiB", LARGEST_RECORD >> 20),
            ));
        }
        entries.extend(self.file.unloaded.iter().map(|name| (name.as_str(), Value::Null)));
        Ok(object(entries))
    }
}

impl Batch for Columns {
    fn count(&self) -> usize {
        self.batch.num_rows()
    }

    fn has_a_line_each(&self) -> bool {
        true
    }

    fn size(&self) -> usize {
        self.size
    }

    fn item(&self, row: usize) -> Item<'_> {
        let mut reader = CellReader::default();
        let value = self.record(row, &mut reader);
        let CellReader { nulls_removed, has_bytes, .. } = reader;
        Item { line: self.rows_before + row as u64 + 1, value, nulls_removed, has_bytes, unloaded: &self.file.unloaded }
    }
}

#[derive(Default)]
struct CellReader {
    nulls_removed: bool,
    has_bytes: bool,
    bytes: usize,
}

type Read<'a> = Result<Value<'a>, ArrowError>;

fn list_range<O: OffsetSizeTrait>(start: O, length: O) -> Range<usize> {
    start.as_usize()..start.as_usize() + length.as_usize()
}

fn shown(array: &dyn Array, row: usize) -> Result<String, ArrowError> {
    ArrayFormatter::try_new(array, &FormatOptions::new())?.value(row).try_to_string()
}

impl CellReader {
    fn member<'a>(&mut self, field: &Field, array: &'a dyn Array, row: usize) -> Read<'a> {
        if field.extension_type_name() == Some("arrow.uuid") && array.is_valid(row) {
            let digits = shown(array, row)?;
            let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| digits.get(group).unwrap_or_default());
            return Ok(self.text(groups.join("-")));
        }
        Ok(match self.value(array, row)? {
            Value::Str(json) if field.extension_type_name() == Some("arrow.json") => {
                parse_json(&json).unwrap_or(Value::Str(json))
            }
            value => value,
        })
    }

    fn list<'a>(&mut self, field: &Field, items: &'a dyn Array, range: Range<usize>) -> Read<'a> {
        self.bytes += range.len() * size_of::<Value>();
        let range = if self.bytes > LARGEST_RECORD { 0..0 } else { range };
        Ok(Value::Array(Arc::new(range.map(|index| self.member(field, items, index)).collect::<Result<_, _>>()?)))
    }

    fn text<'a>(&mut self, text: impl Into<Cow<'a, str>>) -> Value<'a> {
        let text = text.into();
        self.bytes += text.len();
        Value::Str(text)
    }

    fn binary<'a>(&mut self, bytes: &'a [u8]) -> Value<'a> {
        match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => self.text(text),
            Err(_) => {
                self.has_bytes = true;
                let is_image = imagesize::image_type(bytes).is_ok() && bytes.len() <= LARGEST_RECORD;
                let held =
                    if is_image { self.text(BASE64_STANDARD.encode(bytes)) } else { Value::Int(bytes.len() as i64) };
                object([(BYTES, held)])
            }
        }
    }

    /// A struct has every key that any row has, so a null in it says nothing.
    fn structure<'a>(&mut self, array: &'a arrow_array::StructArray, row: usize) -> Read<'a> {
        let mut members = Vec::new();
        for (field, column) in array.fields().iter().zip(array.columns()) {
            match self.member(field, column, row)? {
                Value::Null => self.nulls_removed = true,
                value => members.push((field.name().as_str(), value)),
            }
        }
        Ok(object(members))
    }

    fn value<'a>(&mut self, array: &'a dyn Array, row: usize) -> Read<'a> {
        Ok(match array.data_type() {
            kind if *kind == DataType::Null || array.is_null(row) => Value::Null,
            DataType::Utf8 => self.text(array.as_string::<i32>().value(row)),
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(row)),
            DataType::Utf8View => self.text(array.as_string_view().value(row)),
            DataType::Binary => self.binary(array.as_binary::<i32>().value(row)),
            DataType::LargeBinary => self.binary(array.as_binary::<i64>().value(row)),
            DataType::BinaryView => self.binary(array.as_binary_view().value(row)),
            DataType::FixedSizeBinary(_) => self.binary(array.as_fixed_size_binary().value(row)),
            DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
            DataType::Int32 => Value::Int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Value::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::List(field) => {
                let list = array.as_list::<i32>();
                self.list(field, list.values(), list_range(list.value_offsets()[row], list.value_length(row)))?
            }
            DataType::LargeList(field) => {
                let list = array.as_list::<i64>();
                self.list(field, list.values(), list_range(list.value_offsets()[row], list.value_length(row)))?
            }
            DataType::ListView(field) => {
                let list = array.as_list_view::<i32>();
                self.list(field, list.values(), list_range(list.value_offset(row), list.value_size(row)))?
            }
            DataType::LargeListView(field) => {
                let list = array.as_list_view::<i64>();
                self.list(field, list.values(), list_range(list.value_offset(row), list.value_size(row)))?
            }
            DataType::FixedSizeList(field, length) => {
                let length = *length as usize;
                self.list(field, array.as_fixed_size_list().values(), row * length..(row + 1) * length)?
            }
            DataType::Struct(_) => self.structure(array.as_struct(), row)?,
            DataType::Map(..) => {
                let (map, mut entries) = (array.as_map(), Vec::new());
                for index in list_range(map.value_offsets()[row], map.value_length(row)) {
                    entries
                        .push((shown(map.keys(), index)?, self.member(map.entries_fields().1, map.values(), index)?));
                }
                object(entries)
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                match self.value(dictionary.keys(), row)? {
                    Value::Int(key) => self.value(dictionary.values(), key as usize)?,
                    _ => Value::Null,
                }
            }
            DataType::RunEndEncoded(ends, _) => match ends.data_type() {
                DataType::Int16 => self.run::<Int16Type>(array, row)?,
                DataType::Int32 => self.run::<Int32Type>(array, row)?,
                _ => self.run::<Int64Type>(array, row)?,
            },
            DataType::Union(..) => {
                let union = array.as_union();
                self.value(union.child(union.type_id(row)), union.value_offset(row))?
            }
            // A zone's name needs a database of zones. The same moment in UTC does not.
            DataType::Timestamp(unit, Some(zone)) if !zone.starts_with(['+', '-']) => {
                let in_utc = array
                    .slice(row, 1)
                    .to_data()
                    .into_builder()
                    .data_type(DataType::Timestamp(*unit, Some("+00:00".into())));
                self.text(shown(&arrow_array::make_array(in_utc.build()?), 0)?)
            }
            DataType::Float16 | DataType::Float32 => Value::Float(shown(array, row)?.parse().unwrap_or(f64::NAN)),
            kind if kind.is_integer() => parse_json(&shown(array, row)?).unwrap_or(Value::Null),
            // As text, a decimal keeps every digit, and a date or a time is in ISO form.
            _ => self.text(shown(array, row)?),
        })
    }

    fn run<'a, Ends: arrow_array::types::RunEndIndexType>(&mut self, array: &'a dyn Array, row: usize) -> Read<'a> {
        let runs = array.as_run::<Ends>();
        self.value(runs.values(), runs.get_physical_index(row))
    }
}
