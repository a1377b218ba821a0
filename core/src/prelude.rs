//! All that a processor or a step needs.

pub use crate::example::{Example, Reach, Shape};
pub use crate::processor::testing::TestHost;
pub use crate::processor::{
    Cell, Chat, Column, Conversation, Host, IGNORED, Kind, Message, NoOptions, Processor, Record, Reject, Role, Rows,
    TRAINED, Value, Verdict, Vocabulary, as_text, field, json_text, object, random, random_fraction,
};
pub use crate::shapes;
pub use crate::step::testing::TestSetup;
pub use crate::step::{BadOption, Candidate, Editor, Gauge, GaugeId, Setup, Step};
