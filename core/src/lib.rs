//! Turns raw data sets into the tensors that LLM trainers consume.
//!
//! The author of a processor or a step needs only the [`prelude`]. The default feature `engine` adds all that runs a recipe,
//! starting from `Recipe` and `run`; the `recipe-builtin` crate has the standard processors and an example.

pub mod abi;
pub mod example;
pub mod prelude;
pub mod processor;
pub mod shapes;
pub mod step;

#[doc(hidden)]
pub use inventory;

#[cfg(feature = "engine")]
pub mod chat;
#[cfg(feature = "engine")]
pub mod config;
#[cfg(feature = "engine")]
mod decode;
#[cfg(feature = "engine")]
pub mod errors;
#[cfg(feature = "engine")]
mod exec;
#[cfg(feature = "engine")]
mod hub;
#[cfg(feature = "engine")]
mod images;
#[cfg(feature = "engine")]
mod jinja;
#[cfg(feature = "engine")]
mod layout;
#[cfg(feature = "engine")]
pub mod lengths;
#[cfg(feature = "engine")]
pub mod manifest;
#[cfg(feature = "engine")]
mod mapping;
#[cfg(feature = "engine")]
pub mod pack;
#[cfg(feature = "engine")]
pub mod pipeline;
#[cfg(feature = "engine")]
pub mod read;
#[cfg(feature = "engine")]
pub mod registry;
#[cfg(feature = "engine")]
mod resolve;
#[cfg(feature = "engine")]
pub mod scaffold;
#[cfg(feature = "engine")]
mod select;
#[cfg(feature = "engine")]
pub mod show;
#[cfg(feature = "engine")]
mod steps;
#[cfg(feature = "engine")]
mod store;
#[cfg(feature = "engine")]
mod stream;
#[cfg(feature = "engine")]
mod targets;
#[cfg(feature = "engine")]
mod threads;
#[cfg(feature = "engine")]
pub mod tokenizer;
#[cfg(feature = "engine")]
mod trial;
#[cfg(feature = "engine")]
mod write;

#[cfg(feature = "engine")]
pub use {
    config::Recipe,
    pipeline::{Outcome, RunOptions, run},
    registry::Registry,
};
