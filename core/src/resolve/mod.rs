//! A recipe to what it resolves to: its tokenizer, processors, columns and evaluation set, loaded and checked.

mod chat_tokenizer;
mod earlier;
mod evaluation;
mod images;
mod input;
mod job;
mod kept;
mod records;

pub use chat_tokenizer::{ChatTokenizer, vocabulary};
pub use images::image_settings;
pub use input::InputPipeline;
pub use job::Job;
pub use kept::Whence;
pub use records::{each_text, holds_no_data, list};
