//! Jobs run on any thread, and their results come back in order, through a window of bounded size.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, TryRecvError, sync_channel};

use anyhow::{Result, anyhow};
use rayon::{ScopeFifo, Yield};

/// However many threads there are, jobs wait while this many bytes are under way.
const MOST_BYTES: usize = 192 << 20;

pub struct Ordered<'a, 'scope, T> {
    scope: &'a ScopeFifo<'scope>,
    pending: VecDeque<(Receiver<Result<T>>, usize)>,
    bytes: usize,
    window: usize,
}

impl<'a, 'scope, T: Send + 'scope> Ordered<'a, 'scope, T> {
    pub fn new(scope: &'a ScopeFifo<'scope>, jobs_per_thread: usize) -> Self {
        // With one thread nothing is gained by reading ahead, and the cache is lost.
        let window = if rayon::current_num_threads() == 1 { 1 } else { jobs_per_thread * rayon::current_num_threads() };
        Self { scope, pending: VecDeque::new(), bytes: 0, window }
    }

    pub fn push(&mut self, bytes: usize, job: impl FnOnce() -> Result<T> + Send + 'scope) {
        let (sender, receiver) = sync_channel(1);
        // The receiver is gone only if the run has failed.
        self.scope.spawn_fifo(move |_| drop(sender.send(job())));
        self.pending.push_back((receiver, bytes));
        self.bytes += bytes;
    }

    /// The oldest result, if it is there. It waits, working on jobs meanwhile, while the window is full or to `drain` it.
    pub fn pop(&mut self, drain: bool) -> Result<Option<T>> {
        let must_wait = drain || self.pending.len() >= self.window || self.bytes > MOST_BYTES;
        let Some((oldest, bytes)) = self.pending.front() else { return Ok(None) };
        let result = loop {
            match oldest.try_recv() {
                Err(TryRecvError::Empty) if !must_wait => return Ok(None),
                Err(TryRecvError::Empty) if rayon::yield_now() == Some(Yield::Executed) => {}
                found => break found.or_else(|_| oldest.recv()),
            }
        };
        self.bytes -= bytes;
        self.pending.pop_front();
        result.map_err(|_| anyhow!("a worker thread failed"))?.map(Some)
    }
}
