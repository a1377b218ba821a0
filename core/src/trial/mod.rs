//! Tries a recipe on its first records, and writes nothing.

mod chats;
mod check;
mod records;
mod survey;

pub use chats::{ChatEncoder, EncodedChat};
pub use check::Checked;
pub use records::TriedRecord;
pub use survey::TextUse;
