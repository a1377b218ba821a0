//! The pool that all parallel work runs on.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// Runs `work` with that many threads for all of its parallel steps; 0 is one for each core.
pub fn on_threads<T: Send>(threads: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    // Templates and JSON are walked by recursion, to limits that this stack covers.
    rayon::ThreadPoolBuilder::new().num_threads(threads).stack_size(16 << 20).build()?.install(work)
}

/// A panic is reported where it is caught, so a lock that it has poisoned is taken all the same.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Those that this process may use, which a container can limit.
pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
