//! Files on disk that must survive a crash.

mod durable;
mod hashed_file;

pub use durable::{load, names, remove_if_there, store, sync};
pub use hashed_file::HashedFile;
