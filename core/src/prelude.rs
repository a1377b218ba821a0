//! All that a processor needs.

pub use crate::example::{Example, Shape};
pub use crate::processor::testing::TestHost;
pub use crate::processor::{
    Cell, Chat, Column, Conversation, Host, IGNORED, Kind, Message, NoOptions, Processor, Record, Reject, Role, Rows,
    TRAINED, Value, Verdict, Vocabulary, as_text, field, json_text, object, random, random_fraction,
};
pub use crate::shapes;
