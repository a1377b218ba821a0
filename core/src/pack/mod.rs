//! Row lengths: fitting to `max_length`, packing and padding.

mod fit;
pub mod isolation;
mod packer;
mod pad;

pub(crate) use fit::Fit;
pub use packer::Packer;
pub use pad::Padding;
