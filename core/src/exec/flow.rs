//! Shares the work of several tasks among all threads. Each task is a line of five steps:
//!
//! ```text
//! read  ->  process  ->  gather  ->  encode  ->  append
//! one       any number   one,        any number  one,
//! thread    of threads   in order    of threads  in order
//! ```
//!
//! No thread owns a step or waits for one. Each takes whatever is ready, the step nearest the end first, so that little is
//! held in memory. Several tasks are open at once, so the steps that take one thread run side by side too.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use anyhow::{Error, Result, anyhow};
use rayon::Scope;

use crate::processor::catch_panic;
use crate::threads::locked;

/// Each holds files, and blocks that are being filled.
const MOST_OPEN: usize = 32;
/// These two are for all open tasks together.
const BATCHES_PER_THREAD: usize = 2;
const MOST_BYTES_READ_AHEAD: usize = 64 << 20;

pub trait Task: Send + Sync {
    type Batch: Send;
    type Processed: Send;
    type Block: Send;
    type Encoded: Send;

    /// The next batch, and the bytes that it holds.
    fn read(&self) -> Result<Option<(Self::Batch, usize)>>;
    fn process(&self, batch: Self::Batch) -> Result<Self::Processed>;
    /// Gets None after the last batch.
    fn gather(&self, processed: Option<Self::Processed>) -> Result<Vec<Self::Block>>;
    fn encode(&self, block: Self::Block) -> Result<Self::Encoded>;
    fn append(&self, encoded: Self::Encoded) -> Result<()>;
    /// Gets the first error in the order of the input, if there is one.
    fn finish(&self, outcome: Result<()>) -> Result<()>;
}

/// Results that come in any order, and leave in the order in which their places were taken.
struct Queue<T> {
    places: VecDeque<Option<Result<T>>>,
    first: usize,
}

impl<T> Queue<T> {
    fn new() -> Self {
        Self { places: VecDeque::new(), first: 0 }
    }

    fn take_place(&mut self) -> usize {
        self.places.push_back(None);
        self.first + self.places.len() - 1
    }

    fn fill(&mut self, place: usize, result: Result<T>) {
        self.places[place - self.first] = Some(result);
    }

    fn is_ready(&self) -> bool {
        matches!(self.places.front(), Some(Some(_)))
    }

    fn pop(&mut self) -> Option<Result<T>> {
        let result = self.places.pop_front()?;
        self.first += 1;
        result
    }
}

/// A step that one thread at a time does.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    Free,
    Taken,
    Over,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// With the processing of what is read, while that is in the core's cache.
    Read,
    Gather,
    Encode,
    Append,
    Finish,
}

struct State<T: Task> {
    reading: Turn,
    processed: Queue<T::Processed>,
    /// The size of each batch in `processed`, and their sum.
    sizes: VecDeque<usize>,
    bytes_ahead: usize,
    gathering: Turn,
    blocks: VecDeque<T::Block>,
    encoded: Queue<T::Encoded>,
    appending: Turn,
    is_finished: bool,
    error: Option<Error>,
    threads_at_work: usize,
    /// A call for one more thread is waiting in the pool.
    has_called: bool,
}

impl<T: Task> State<T> {
    /// The task may use its share of the memory that `open` tasks have.
    fn next_step(&self, open: usize) -> Option<Step> {
        let threads = rayon::current_num_threads();
        let is_drained = self.gathering == Turn::Over && self.blocks.is_empty() && self.encoded.places.is_empty();
        if self.error.is_some() || is_drained || self.is_finished {
            return (self.threads_at_work == 0 && !self.is_finished).then_some(Step::Finish);
        }
        if self.appending == Turn::Free && self.encoded.is_ready() {
            return Some(Step::Append);
        }
        if !self.blocks.is_empty() && self.encoded.places.len() <= threads / 2 / open {
            return Some(Step::Encode);
        }
        let has_read_all = self.reading == Turn::Over && self.processed.places.is_empty();
        if self.gathering == Turn::Free && self.blocks.is_empty() && (self.processed.is_ready() || has_read_all) {
            return Some(Step::Gather);
        }
        let has_room =
            self.sizes.len() <= BATCHES_PER_THREAD * threads / open && self.bytes_ahead <= MOST_BYTES_READ_AHEAD / open;
        (self.reading == Turn::Free && has_room).then_some(Step::Read)
    }

    fn note(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.error.get_or_insert(error);
        }
    }
}

struct OpenTask<T: Task> {
    /// Its place among the tasks that are run.
    index: usize,
    task: T,
    state: Mutex<State<T>>,
}

thread_local! {
    static IS_IN_STEP: Cell<bool> = const { Cell::new(false) };
}

/// Does a step. A panic ends its task, as an error does.
fn guarded<T>(step: impl FnOnce() -> Result<T>) -> Result<T> {
    IS_IN_STEP.set(true);
    let outcome = catch_panic(step);
    IS_IN_STEP.set(false);
    outcome.unwrap_or_else(|panic| Err(anyhow!("recipe {panic}\n  help: this is a bug; please report it")))
}

/// What a thread is called for.
enum Call<T: Task> {
    OpenNext,
    Help(Arc<OpenTask<T>>),
}

struct Flow<'f, T: Task> {
    open: &'f (dyn Fn(usize) -> Result<T> + Sync),
    count: usize,
    next: AtomicUsize,
    now_open: AtomicUsize,
    /// Tasks after a failed one are given up. Those before it go on, since a rerun can use them.
    first_failed: AtomicUsize,
    errors: Mutex<Vec<(usize, Error)>>,
    put_off: Mutex<Vec<Call<T>>>,
}

/// Opens and does the tasks numbered below `count`. The error is that of the first task that fails.
pub fn run<T: Task>(count: usize, open: &(dyn Fn(usize) -> Result<T> + Sync)) -> Result<()> {
    let (next, now_open, first_failed) = (AtomicUsize::new(0), AtomicUsize::new(0), AtomicUsize::new(usize::MAX));
    let flow = Flow { open, count, next, now_open, first_failed, errors: Mutex::default(), put_off: Mutex::default() };
    rayon::scope(|scope| {
        for _ in 0..rayon::current_num_threads().min(MOST_OPEN) {
            flow.call(scope, Call::OpenNext);
        }
    });
    let first = locked(&flow.errors).drain(..).min_by_key(|(index, _)| *index);
    first.map_or(Ok(()), |(_, error)| Err(error))
}

impl<T: Task> Flow<'_, T> {
    fn fail(&self, index: usize, error: Error) {
        self.first_failed.fetch_min(index, Relaxed);
        locked(&self.errors).push((index, error));
    }

    fn call<'s>(&'s self, scope: &Scope<'s>, call: Call<T>) {
        scope.spawn(move |scope| {
            match call {
                // The pool gives work to a thread that waits for help with a long text. A processor must not be entered
                // twice on one thread, so the call is made again later.
                call if IS_IN_STEP.get() => return locked(&self.put_off).push(call),
                Call::OpenNext => self.open_next(scope),
                Call::Help(open) => {
                    locked(&open.state).has_called = false;
                    self.work(scope, &open);
                }
            }
            for call in locked(&self.put_off).drain(..) {
                self.call(scope, call);
            }
        });
    }

    fn open_next<'s>(&'s self, scope: &Scope<'s>) {
        let index = self.next.fetch_add(1, Relaxed);
        if index >= self.count.min(self.first_failed.load(Relaxed)) {
            return;
        }
        let task = match guarded(|| (self.open)(index)) {
            Ok(task) => task,
            Err(error) => return self.fail(index, error),
        };
        self.now_open.fetch_add(1, Relaxed);
        let state = Mutex::new(State {
            reading: Turn::Free,
            processed: Queue::new(),
            sizes: VecDeque::new(),
            bytes_ahead: 0,
            gathering: Turn::Free,
            blocks: VecDeque::new(),
            encoded: Queue::new(),
            appending: Turn::Free,
            is_finished: false,
            error: None,
            threads_at_work: 0,
            has_called: false,
        });
        self.work(scope, &Arc::new(OpenTask { index, task, state }));
    }

    /// Calls one more thread, if there is a step for it.
    fn call_help<'s>(&'s self, scope: &Scope<'s>, open: &Arc<OpenTask<T>>, state: &mut State<T>) {
        if !state.has_called && state.next_step(self.now_open.load(Relaxed).max(1)).is_some() {
            state.has_called = true;
            self.call(scope, Call::Help(open.clone()));
        }
    }

    /// Does one batch and whatever that makes ready. It then goes back to the pool, where a long text may want help.
    fn work<'s>(&'s self, scope: &Scope<'s>, open: &Arc<OpenTask<T>>) {
        let (task, mut has_read) = (&open.task, false);
        let mut state = locked(&open.state);
        if open.index > self.first_failed.load(Relaxed) {
            state.note(Err(anyhow!("an earlier task has failed")));
        }
        // Lets go of the lock for the length of a step.
        macro_rules! unlocked {
            ($step:expr) => {{
                state.threads_at_work += 1;
                self.call_help(scope, open, &mut state);
                drop(state);
                let outcome = guarded(|| $step);
                state = locked(&open.state);
                state.threads_at_work -= 1;
                outcome
            }};
        }
        while let Some(step) = state.next_step(self.now_open.load(Relaxed).max(1)) {
            match step {
                Step::Read if has_read => return self.call_help(scope, open, &mut state),
                Step::Read => {
                    has_read = true;
                    state.reading = Turn::Taken;
                    let read = unlocked!(task.read());
                    state.reading = if matches!(read, Ok(Some(_))) { Turn::Free } else { Turn::Over };
                    let Some(read) = read.transpose() else { continue };
                    let size = read.as_ref().map_or(0, |(_, size)| *size);
                    state.sizes.push_back(size);
                    state.bytes_ahead += size;
                    let place = state.processed.take_place();
                    let processed = unlocked!(task.process(read?.0));
                    state.processed.fill(place, processed);
                }
                Step::Gather => {
                    state.gathering = Turn::Taken;
                    state.bytes_ahead -= state.sizes.pop_front().unwrap_or(0);
                    let processed = state.processed.pop();
                    let is_last = processed.is_none();
                    let blocks = unlocked!(task.gather(processed.transpose()?));
                    state.gathering = if is_last { Turn::Over } else { Turn::Free };
                    let outcome = blocks.map(|blocks| state.blocks.extend(blocks));
                    state.note(outcome);
                }
                Step::Encode => {
                    let (block, place) =
                        (state.blocks.pop_front().expect("one is waiting"), state.encoded.take_place());
                    let encoded = unlocked!(task.encode(block));
                    state.encoded.fill(place, encoded);
                }
                Step::Append => {
                    state.appending = Turn::Taken;
                    let encoded = state.encoded.pop().expect("one is ready");
                    let outcome = unlocked!(task.append(encoded?));
                    state.appending = Turn::Free;
                    state.note(outcome);
                }
                Step::Finish => {
                    state.is_finished = true;
                    let outcome = state.error.take().map_or(Ok(()), Err);
                    drop(state);
                    if let Err(error) = guarded(|| task.finish(outcome)) {
                        self.fail(open.index, error);
                    }
                    self.now_open.fetch_sub(1, Relaxed);
                    return self.call(scope, Call::OpenNext);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Condvar;
    use std::time::Duration;

    use anyhow::ensure;

    use super::*;
    use crate::processor::random;
    use crate::threads::on_threads;

    /// Passes on the numbers below 500, each as none, one or two blocks.
    struct Counting<'c> {
        next: AtomicUsize,
        visit: &'c (dyn Fn(usize) -> Result<()> + Sync),
        appended: Mutex<Vec<usize>>,
        finished: &'c AtomicUsize,
    }

    impl Task for Counting<'_> {
        type Batch = usize;
        type Processed = usize;
        type Block = usize;
        type Encoded = usize;

        fn read(&self) -> Result<Option<(usize, usize)>> {
            let number = self.next.fetch_add(1, Relaxed);
            Ok((number < 500).then_some((number, 1)))
        }

        fn process(&self, number: usize) -> Result<usize> {
            (self.visit)(number).map(|()| number)
        }

        fn gather(&self, number: Option<usize>) -> Result<Vec<usize>> {
            Ok(number.map_or(vec![500], |number| vec![number; number % 3]))
        }

        fn encode(&self, number: usize) -> Result<usize> {
            std::thread::sleep(Duration::from_micros(random(1, number as u64) % 50));
            Ok(number)
        }

        fn append(&self, number: usize) -> Result<()> {
            locked(&self.appended).push(number);
            Ok(())
        }

        fn finish(&self, outcome: Result<()>) -> Result<()> {
            outcome?;
            let expected: Vec<usize> = (0..500).flat_map(|number| vec![number; number % 3]).chain([500]).collect();
            ensure!(*locked(&self.appended) == expected, "the blocks are out of order");
            self.finished.fetch_add(1, Relaxed);
            Ok(())
        }
    }

    /// Returns the outcome, and how many tasks were finished.
    fn count(threads: usize, visits: &[&(dyn Fn(usize) -> Result<()> + Sync)]) -> (Result<()>, usize) {
        let finished = &AtomicUsize::new(0);
        let open =
            |task: usize| Ok(Counting { next: 0.into(), visit: visits[task], appended: Mutex::default(), finished });
        (on_threads(threads, || run(visits.len(), &open)), finished.load(Relaxed))
    }

    #[test]
    fn every_task_gets_its_blocks_in_order_and_the_first_error_wins() {
        let fails_from = |first: usize| move |number| if number < first { Ok(()) } else { Err(anyhow!("{number}")) };
        let (never, late, early) = (fails_from(500), fails_from(450), fails_from(3));
        for threads in [1, 2, 9] {
            let (outcome, finished) = count(threads, &[&never as _; 12]);
            assert_eq!((outcome.ok(), finished), (Some(()), 12));
            let (outcome, finished) = count(threads, &[&never, &late, &early]);
            assert_eq!((outcome.unwrap_err().to_string(), finished), ("450".into(), 1));
        }
    }

    #[test]
    fn a_step_that_shares_its_work_is_not_entered_again() {
        use rayon::prelude::*;
        thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
        let share = |_| {
            ensure!(!IS_INSIDE.replace(true), "entered twice");
            (0..4).into_par_iter().for_each(|part| std::thread::sleep(Duration::from_micros(50 * part)));
            IS_INSIDE.set(false);
            Ok(())
        };
        let (outcome, finished) = count(6, &[&share, &share]);
        assert_eq!((outcome.ok(), finished), (Some(()), 2));
    }

    #[test]
    fn all_threads_are_inside_one_task_at_once() {
        let (inside, has_come) = (Mutex::new(0), Condvar::new());
        let wait_for_all = |_| {
            let mut inside = locked(&inside);
            *inside += 1;
            has_come.notify_all();
            let waited = has_come.wait_timeout_while(inside, Duration::from_secs(60), |inside| *inside < 16).unwrap();
            ensure!(!waited.1.timed_out(), "only {} threads came", *waited.0);
            Ok(())
        };
        count(16, &[&wait_for_all]).0.unwrap();
    }
}
