//! Images in conversations. Only their sizes are needed for the ids; the pixels are the collator's job.
//!
//! `fields` takes a record's images out of it and leaves marks in its text, which `marks` numbers once the steps are done.
//! `file` measures each image, and the model's [`Vision`] says what text it becomes.

mod cell;
mod families;
mod fields;
mod file;
pub mod marks;
mod record;
mod vision;

pub use cell::WrittenImage;
pub use fields::{FIELDS, holds_images};
pub use record::{IMAGE_INFO, Image, ImageReader, RecordImages};
pub use vision::{ProcessorFiles, Vision};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size {
    pub width: usize,
    pub height: usize,
}

impl Size {
    /// The rules are Python's, and round as it does only in the same steps of floating point.
    fn as_floats(self) -> (f64, f64) {
        (self.width as f64, self.height as f64)
    }
}
