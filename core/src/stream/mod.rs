//! One record's way, from its fields to its rows. Nothing here writes a file.

mod accounting;
mod host;
mod keys;
mod passed_on;
mod pictured;
pub mod rejects;
mod staged;
mod turns;
mod worker;

pub use accounting::unread_values;
pub use host::EngineHost;
pub use staged::stage;
pub use worker::Worker;
