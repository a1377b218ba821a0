use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use crate::threads::locked;

/// How far a run is, for another thread to look at.
#[derive(Default)]
pub struct Progress {
    activity: Mutex<(&'static str, u64)>,
    pub(super) done: Arc<AtomicU64>,
}

impl Progress {
    pub(crate) fn start(&self, activity: &'static str, bytes: u64) {
        *locked(&self.activity) = (activity, bytes);
        self.done.store(0, Ordering::Relaxed);
    }

    /// What the run is doing, and the bytes done and to do in all. Both are 0 where that is not known.
    pub fn now(&self) -> (&'static str, u64, u64) {
        let (activity, total) = *locked(&self.activity);
        (activity, self.done.load(Ordering::Relaxed).min(total), total)
    }
}
