//! Files, on disk or in a bucket. A path such as `s3://bucket/key` is an object's, and its folder is a prefix.

mod bucket;
mod durable;
mod folders;
mod hashed_file;
mod mirror;
mod stored_file;

#[cfg(test)]
pub use bucket::for_test as bucket_for_test;
pub use bucket::{Listed, Object, Pace, Version, check_address, is_in_bucket};
pub use durable::{load, read, remove_if_there, store, sync};
pub use folders::{at_once, exists, names, path_from, remove_below, scratch_file, unique_name, waiting_together};
pub use hashed_file::{FileHash, HashedFile};
pub use mirror::Mirror;
pub use stored_file::StoredFile;
