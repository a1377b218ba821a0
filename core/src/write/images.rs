//! A column of images, as the Image feature of `datasets` has them.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch, StringArray, StructArray};
use arrow_schema::Field;
use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;

use super::derive::list;
use crate::images::WrittenImage;
use crate::processor::Cells;

const FEATURES: &str = r#"{"info": {"features": {"images": {"feature": {"_type": "Image"}, "_type": "List"}}}}"#;

pub fn column(cells: &Cells) -> Result<ArrayRef> {
    let (mut contents, mut paths, mut lengths) = (Vec::new(), Vec::new(), Vec::new());
    for row in 0..cells.ends.len() {
        let before = paths.len();
        for image in WrittenImage::parse(cells.bytes(row))?.into_iter().flatten() {
            contents.push(image.base64.map(|text| STANDARD_PAD_INDIFFERENT.decode(text)).transpose()?);
            // An output that holds the bytes is to be moved, and needs to tell nobody of this machine's folders.
            paths.push(image.path.filter(|_| image.base64.is_none()));
        }
        lengths.push(paths.len() - before);
    }
    let members: [(&str, ArrayRef); 2] =
        [("bytes", Arc::new(BinaryArray::from_iter(contents))), ("path", Arc::new(StringArray::from_iter(paths)))];
    let members = members.map(|(name, array)| (Arc::new(Field::new(name, array.data_type().clone(), true)), array));
    Ok(list(Arc::new(StructArray::from(members.to_vec())), lengths))
}

/// Tells `datasets` to decode the column.
pub fn marked(mut batch: RecordBatch) -> RecordBatch {
    batch.schema_metadata_mut().insert("huggingface".to_owned(), FEATURES.to_owned());
    batch
}
