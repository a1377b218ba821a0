//! One file for each trainer: its columns, its checks and its printed lines.

mod advice;
mod choose;
mod classic;
mod ids;
pub mod images;
mod khaosz;
mod llamafactory;
mod megatron;
mod trainer;
mod transformers;
mod trl;
mod verl;

pub use advice::{Advice, Rendering};
pub use choose::{output_schema, trainer};
pub use trl::before_training;
