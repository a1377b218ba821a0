//! The engine's own steps, and the line of steps that an input's records go through.

mod chain;
mod filter;
mod normalize;
mod replace;
mod scores;
mod setup;

pub use chain::{Chain, OnItsWay};
pub use scores::{Scores, Spread};
pub use setup::{Declared, make_all};

crate::register!(steps: filter::Filter, normalize::Normalize, replace::Replace);
