//! The only user of the `tokenizers` library.

mod alphabet;
mod bpe;
mod characters;
mod class;
mod cuts;
mod encoder;
mod files;
mod load;
mod memo;
mod merges;
mod nfc;
mod recent;
mod seams;
mod train;
mod vocabulary;
mod words;

pub use encoder::{Encoder, Spelled};
pub use files::TokenizerFiles;
pub(crate) use files::files_beside;
pub use load::Reference;
pub(crate) use nfc::is_surely_nfc;
pub use train::{CHATML, Training, train};
pub use vocabulary::Tokenizer;
pub(crate) use vocabulary::longest_first;
