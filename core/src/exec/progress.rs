use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::threads::locked;

/// How far a run is, for another thread to look at and to cancel it.
#[derive(Default)]
pub struct Progress {
    activity: Mutex<(&'static str, u64)>,
    pub(super) done: Arc<AtomicU64>,
    is_cancelled: AtomicBool,
}

impl Progress {
    /// Ends the run after the batches that are under way. Its finished tasks stay, for the next run to go on from.
    pub fn cancel(&self) {
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    pub(crate) fn go_on(&self) -> io::Result<()> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(io::Error::other("the run was cancelled")) } else { Ok(()) }
    }

    pub(crate) fn start(&self, activity: &'static str, bytes: u64) {
        *locked(&self.activity) = (activity, bytes);
        self.done.store(0, Ordering::Relaxed);
    }

    pub(super) fn add(&self, bytes: u64) {
        self.done.fetch_add(bytes, Ordering::Relaxed);
    }

    /// What the run is doing, and the bytes done and to do in all. Both are 0 where that is not known.
    pub fn now(&self) -> (&'static str, u64, u64) {
        let (activity, total) = *locked(&self.activity);
        (activity, self.done.load(Ordering::Relaxed).min(total), total)
    }
}
