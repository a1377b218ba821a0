//! Tries a recipe on its first records, and writes nothing.

mod records;
mod survey;

pub use records::TriedRecord;
pub use survey::TextUse;
