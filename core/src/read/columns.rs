//! Rows of Arrow columns as records, for Parquet and Arrow files.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_cast::display::array_value_to_string;
use arrow_schema::{DataType, Field};

use super::{Batch, Item, LARGEST_RECORD};
use crate::processor::{Reject, Value, object};

pub struct Columns {
    pub batch: RecordBatch,
    /// Columns that were not read. They are in each record as nulls, so that an error can list them.
    pub unread: Arc<[String]>,
    pub rows_before: u64,
    pub size: usize,
}

impl Batch for Columns {
    fn count(&self) -> usize {
        self.batch.num_rows()
    }

    fn size(&self) -> usize {
        self.size
    }

    fn item(&self, row: usize) -> Item<'_> {
        let mut reading = Reading::default();
        let read = self.batch.schema_ref().fields().iter().zip(self.batch.columns());
        let read = read.map(|(field, column)| (field.name().as_str(), reading.member(field, column, row)));
        let value = object(read.chain(self.unread.iter().map(|name| (name.as_str(), Value::Null))));
        let too_large =
            || Reject::malformed("too_large", format!("the record is over the limit of {} MiB", LARGEST_RECORD >> 20));
        let value = if reading.bytes > LARGEST_RECORD { Err(too_large()) } else { Ok(value) };
        Item { line: self.rows_before + row as u64 + 1, value, nulls_removed: reading.nulls_removed }
    }
}

#[derive(Default)]
struct Reading {
    nulls_removed: bool,
    bytes: usize,
}

impl Reading {
    fn member<'a>(&mut self, field: &Field, array: &'a dyn Array, row: usize) -> Value<'a> {
        match self.value(array, row) {
            Value::Str(json) if field.extension_type_name() == Some("arrow.json") => {
                Value::parse_owned(json.as_bytes(), true, jiter::PartialMode::Off).unwrap_or(Value::Str(json))
            }
            value => value,
        }
    }

    fn list<'a>(&mut self, field: &Field, items: &'a dyn Array, start: usize, length: usize) -> Value<'a> {
        self.bytes += length * size_of::<Value>();
        let length = if self.bytes > LARGEST_RECORD { 0 } else { length };
        Value::Array(Arc::new((start..start + length).map(|index| self.member(field, items, index)).collect()))
    }

    fn text<'a>(&mut self, text: impl Into<std::borrow::Cow<'a, str>>) -> Value<'a> {
        let text = text.into();
        self.bytes += text.len();
        Value::Str(text)
    }

    /// Bytes that are not text, such as an image's, must not pass for text.
    fn binary<'a>(&mut self, bytes: &'a [u8]) -> Value<'a> {
        simdutf8::basic::from_utf8(bytes)
            .map_or_else(|_| object([("bytes", Value::Int(bytes.len() as i64))]), |text| self.text(text))
    }

    fn value<'a>(&mut self, array: &'a dyn Array, row: usize) -> Value<'a> {
        match array.data_type() {
            kind if *kind == DataType::Null || array.is_null(row) => Value::Null,
            DataType::Utf8 => self.text(array.as_string::<i32>().value(row)),
            DataType::LargeUtf8 => self.text(array.as_string::<i64>().value(row)),
            DataType::Utf8View => self.text(array.as_string_view().value(row)),
            DataType::Binary => self.binary(array.as_binary::<i32>().value(row)),
            DataType::LargeBinary => self.binary(array.as_binary::<i64>().value(row)),
            DataType::BinaryView => self.binary(array.as_binary_view().value(row)),
            DataType::Boolean => Value::Bool(array.as_boolean().value(row)),
            DataType::Int32 => Value::Int(array.as_primitive::<Int32Type>().value(row).into()),
            DataType::Int64 => Value::Int(array.as_primitive::<Int64Type>().value(row)),
            DataType::Float64 => Value::Float(array.as_primitive::<Float64Type>().value(row)),
            DataType::List(field) => {
                let list = array.as_list::<i32>();
                self.list(field, list.values(), list.value_offsets()[row] as usize, list.value_length(row) as usize)
            }
            DataType::LargeList(field) => {
                let list = array.as_list::<i64>();
                self.list(field, list.values(), list.value_offsets()[row] as usize, list.value_length(row) as usize)
            }
            DataType::FixedSizeList(field, length) => {
                self.list(field, array.as_fixed_size_list().values(), row * *length as usize, *length as usize)
            }
            // A struct has every key that any row has, so a null in it says nothing.
            DataType::Struct(fields) => {
                let members = fields.iter().zip(array.as_struct().columns());
                let mut members: Vec<_> =
                    members.map(|(field, column)| (field.name().as_str(), self.member(field, column, row))).collect();
                members.retain(|(_, value)| !matches!(value, Value::Null));
                self.nulls_removed |= members.len() < fields.len();
                object(members)
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let entries = map.value_offsets()[row] as usize..map.value_offsets()[row + 1] as usize;
                object(entries.map(|index| {
                    (array_value_to_string(map.keys(), index).unwrap_or_default(), self.value(map.values(), index))
                }))
            }
            DataType::Dictionary(..) => {
                let dictionary = array.as_any_dictionary();
                match self.value(dictionary.keys(), row) {
                    Value::Int(key) => self.value(dictionary.values(), key as usize),
                    _ => Value::Null,
                }
            }
            // Rarer numbers, dates and the like go by way of their text.
            kind => match array_value_to_string(array, row) {
                Ok(text) if kind.is_numeric() => {
                    Value::parse_owned(text.as_bytes(), true, jiter::PartialMode::Off).unwrap_or(Value::Null)
                }
                Ok(text) => self.text(text),
                Err(error) => object([("unreadable", Value::Str(error.to_string().into()))]),
            },
        }
    }
}
