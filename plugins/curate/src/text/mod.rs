//! A document's lines, words and sentences, split as the published filters split them.

mod chinese;
mod classes;
mod english;
mod english_exceptions;
mod lines;
mod page;
mod splitter;

pub use classes::{ends_sentence, is_letter, is_space, is_symbol, is_unspaced, length, spaces};
pub use lines::{Repeats, at_line_feeds, between_breaks};
pub use page::Page;
pub use splitter::Splitter;
