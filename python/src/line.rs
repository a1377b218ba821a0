//! The lines to the workers that run Python's functions. `recipe_rs/_server.py` is their other side, and has the protocol.
//!
//! The engine's threads never enter the interpreter, so they never wait for its lock.

use std::io::{self, BufRead, BufReader, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use recipe_core::prelude::{Reject, Verdict};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

#[derive(Deserialize, Serialize)]
pub struct Refusal {
    verdict: String,
    reason: String,
    message: String,
    #[serde(default)]
    help: String,
}

const VERDICTS: [(&str, Verdict); 3] =
    [("dropped", Verdict::Dropped), ("rejected", Verdict::Rejected), ("failed", Verdict::Failed)];

#[derive(Deserialize)]
pub struct Reply<'a> {
    #[serde(borrow)]
    done: Option<&'a RawValue>,
    ask: Option<&'a RawValue>,
    reject: Option<Refusal>,
    /// With a refusal, the exception behind it.
    failure: Option<&'a RawValue>,
}

struct Line(Arc<UnixStream>);

impl io::Read for Line {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

#[derive(Default)]
pub struct Lines {
    all: Mutex<Vec<Arc<UnixStream>>>,
    free: Mutex<Vec<BufReader<Line>>>,
    has_free: Condvar,
    failures: Mutex<Vec<String>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Answers what a worker asks for. It gets the question as JSON.
pub type Lend<'l> = &'l mut dyn FnMut(&str) -> Result<Value, Reject>;

pub fn garbled(error: impl std::fmt::Display) -> Reject {
    Reject::failed(format!("gave an answer that cannot be used: {error}"))
}

impl Lines {
    /// Returns our end and the worker's.
    pub fn connect(&self) -> io::Result<(Arc<UnixStream>, UnixStream)> {
        let (ours, theirs) = UnixStream::pair()?;
        let ours = Arc::new(ours);
        locked(&self.all).push(ours.clone());
        locked(&self.free).push(BufReader::with_capacity(1 << 16, Line(ours.clone())));
        Ok((ours, theirs))
    }

    /// Ends every request, whatever its worker is doing.
    pub fn hang_up(&self) {
        for stream in locked(&self.all).iter() {
            // It fails only if the line is down already.
            let _ = stream.shutdown(Shutdown::Both);
        }
    }

    pub fn failures(&self) -> Vec<String> {
        locked(&self.failures).clone()
    }

    /// The JSON that a request came to.
    pub fn outcome<'r>(&self, reply: Reply<'r>) -> Result<&'r str, Reject> {
        let Some(Refusal { verdict, reason, message, help }) = reply.reject else {
            return Ok(reply.done.map_or("null", RawValue::get));
        };
        locked(&self.failures).extend(reply.failure.map(|failure| failure.get().to_owned()));
        let verdict =
            VERDICTS.iter().find(|(name, _)| *name == verdict).map_or(Verdict::Failed, |(_, verdict)| *verdict);
        Err(Reject { verdict, reason: reason.into(), message, help })
    }

    /// Sends a request to a free worker, and returns the JSON that it is done with.
    pub fn call(&self, request: String, lend: Lend) -> Result<String, Reject> {
        let free = self.has_free.wait_while(locked(&self.free), |free| free.is_empty());
        let mut line = free.unwrap_or_else(PoisonError::into_inner).pop().expect("one is free");
        let reply = exchange(&mut line, request, lend);
        // A broken line goes back too, so that nobody waits for it.
        locked(&self.free).push(line);
        self.has_free.notify_one();
        let reply = reply.map_err(|_| {
            Reject::failed("its Python process has ended without an answer").help(
                "it may have crashed or run out of memory; `@recipe.step(in_process=True)` runs it without forking",
            )
        })?;
        self.outcome(serde_json::from_str(&reply).map_err(garbled)?).map(String::from)
    }
}

fn exchange(line: &mut BufReader<Line>, mut message: String, lend: Lend) -> io::Result<String> {
    loop {
        message.push('\n');
        (&*line.get_ref().0).write_all(message.as_bytes())?;
        message.clear();
        line.read_line(&mut message)?;
        if !message.ends_with('\n') {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if !message.starts_with("{\"ask\"") {
            return Ok(message);
        }
        let question = serde_json::from_str::<Reply>(&message).map_err(garbled);
        let answer = match question.and_then(|reply| lend(reply.ask.map_or("", RawValue::get))) {
            Ok(done) => json!({"done": done}),
            Err(Reject { verdict, reason, message, help }) => {
                let verdict = VERDICTS.iter().find(|(_, known)| *known == verdict).map_or("", |(name, _)| name);
                json!({"reject": Refusal { verdict: verdict.into(), reason: reason.into(), message, help }})
            }
        };
        message = answer.to_string();
    }
}

/// One of the user's functions or classes, with the recipe's options for it.
pub struct Remote {
    pub lines: Arc<Lines>,
    pub function: usize,
    pub options: Value,
}

impl Remote {
    /// `records` are JSON, with commas between them.
    pub fn call(&self, call: &str, records: &str, lend: Lend) -> Result<String, Reject> {
        let Self { lines, function, options } = self;
        lines.call(
            format!(r#"{{"call":"{call}","function":{function},"options":{options},"records":[{records}]}}"#),
            lend,
        )
    }
}

pub fn nothing_to_lend(_: &str) -> Result<Value, Reject> {
    Err(Reject::failed("used a host outside `process`"))
}
