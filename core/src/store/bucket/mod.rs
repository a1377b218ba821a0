//! Object storage, through `object_store`, for threads that wait.

mod address;
mod connection;
mod download;
mod failure;
mod object;
mod profile;
mod upload;

pub use address::{check_address, is_in_bucket};
pub use download::{Download, Pace, SMALL_BYTES, small_object};
pub use object::{Listed, Object, Version};
pub use upload::Upload;

/// A new bucket in this process's memory.
#[cfg(test)]
pub fn for_test() -> std::path::PathBuf {
    connection::in_memory()
}
