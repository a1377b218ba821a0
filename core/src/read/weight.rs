//! How many bytes rows of Arrow columns stand for. Rows that share one long value each count all of it.

use arrow_array::cast::AsArray;
use arrow_array::{Array, OffsetSizeTrait};
use arrow_buffer::OffsetBuffer;
use arrow_schema::DataType;

fn span<O: OffsetSizeTrait>(offsets: &OffsetBuffer<O>) -> (usize, usize) {
    let (first, last) = (offsets[0].as_usize(), offsets[offsets.len() - 1].as_usize());
    (first, last - first)
}

fn weight_of_items<O: OffsetSizeTrait>(items: &dyn Array, offsets: &OffsetBuffer<O>) -> usize {
    let (first, count) = span(offsets);
    weight(&items.slice(first, count))
}

pub fn weight(array: &dyn Array) -> usize {
    let beyond_cells = match array.data_type() {
        DataType::Utf8 => span(array.as_string::<i32>().offsets()).1,
        DataType::LargeUtf8 => span(array.as_string::<i64>().offsets()).1,
        DataType::Binary => span(array.as_binary::<i32>().offsets()).1,
        DataType::LargeBinary => span(array.as_binary::<i64>().offsets()).1,
        DataType::Utf8View => array.as_string_view().lengths().map(|length| length as usize).sum(),
        DataType::BinaryView => array.as_binary_view().lengths().map(|length| length as usize).sum(),
        DataType::List(_) => weight_of_items(array.as_list::<i32>().values(), array.as_list::<i32>().offsets()),
        DataType::LargeList(_) => weight_of_items(array.as_list::<i64>().values(), array.as_list::<i64>().offsets()),
        DataType::Map(..) => weight_of_items(array.as_map().entries(), array.as_map().offsets()),
        DataType::FixedSizeList(..) => weight(array.as_fixed_size_list().values()),
        DataType::Struct(_) => array.as_struct().columns().iter().map(|column| weight(column)).sum(),
        DataType::Dictionary(..) if !array.as_any_dictionary().values().is_empty() => {
            let dictionary = array.as_any_dictionary();
            dictionary.normalized_keys().into_iter().map(|key| weight(&dictionary.values().slice(key, 1))).sum()
        }
        _ => 0,
    };
    8 * array.len() + beyond_cells
}
