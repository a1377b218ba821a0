//! Encodes single chats for a caller who holds them, by the way that a run takes.

use std::path::Path;
use std::sync::Mutex;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Int32Type};
use arrow_array::{ArrowPrimitiveType, RecordBatch};
use rayon::prelude::*;

use crate::config::Recipe;
use crate::errors::{ErrorKind, Place};
use crate::processor::{Reject, Rows, parse_json};
use crate::read::Item;
use crate::resolve::{Job, Whence};
use crate::stream::{Worker, stage};
use crate::threads::{locked, on_threads};
use crate::write::OutputSchema;

/// A longer record may be shared among threads. They are started for it, since a pool would not survive a fork.
const LONGEST_ON_ONE_THREAD: usize = 64 << 10;

pub struct EncodedChat {
    pub input_ids: Vec<i32>,
    /// Not shifted, and -100 where nothing is trained.
    pub labels: Vec<i32>,
    /// Empty unless the chat has weights other than 0 and 1.
    pub loss_weights: Vec<f32>,
}

type IdleWorkers<'j> = Mutex<Vec<Worker<'j>>>;

self_cell::self_cell!(
    struct JobAndWorkers {
        owner: Job,
        #[not_covariant]
        dependent: IdleWorkers,
    }
);

pub struct ChatEncoder {
    loaded: JobAndWorkers,
    without_weights: OutputSchema,
}

fn first_list<T: ArrowPrimitiveType>(batch: &RecordBatch, column: &str) -> Vec<T::Native> {
    let Some(lists) = batch.column_by_name(column) else { return Vec::new() };
    lists.as_list::<i32>().value(0).as_primitive::<T>().values().to_vec()
}

impl ChatEncoder {
    /// The recipe's processor makes one row of a chat, as `sft` does. Its input and its output are not touched.
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let mut recipe = recipe.clone();
        recipe.origin.has_no_input = true;
        let job = on_threads(0, || Job::new(&recipe))?;
        let without_weights = job.table.without_weights();
        Ok(Self { loaded: JobAndWorkers::new(job, |_| Mutex::default()), without_weights })
    }

    /// `record` is JSON, in any shape that the processor takes.
    pub fn encode(&self, record: &str) -> Result<EncodedChat> {
        if record.len() > LONGEST_ON_ONE_THREAD {
            return on_threads(0, || self.encode_one(record, None));
        }
        self.encode_one(record, None)
    }

    /// On all cores. An error names the first record that fails, counting `before` records before these.
    pub fn encode_all(&self, records: &[String], before: u64) -> Result<Vec<EncodedChat>> {
        let encode = |(index, record): (usize, &String)| self.encode_one(record, Some(before + index as u64 + 1));
        on_threads(0, || records.par_iter().enumerate().map(encode).collect::<Vec<_>>().into_iter().collect())
    }

    fn encode_one(&self, record: &str, number: Option<u64>) -> Result<EncodedChat> {
        let rows = self.rows_of(record).map_err(|reject| {
            let which = number.map_or("the chat".into(), |number| format!("chat {number}"));
            let place = Place { file: "<chats>".into(), line: number.unwrap_or(1), reason: reject.reason.to_string() };
            ErrorKind::Data.error_at(place, format!("{which} cannot be encoded: {reject}"))
        })?;
        let has_weights = self.without_weights.would_lose_weights(&rows);
        let schema = if has_weights { &self.loaded.borrow_owner().table } else { &self.without_weights };
        let (batch, _) = schema.batch(&rows, 0)?;
        Ok(EncodedChat {
            input_ids: first_list::<Int32Type>(&batch, "input_ids"),
            labels: first_list::<Int32Type>(&batch, "labels"),
            loss_weights: first_list::<Float32Type>(&batch, "loss_weights"),
        })
    }

    fn rows_of(&self, record: &str) -> Result<Rows, Reject> {
        self.loaded.with_dependent(|job, idle| {
            let value = parse_json(record).map_err(|error| Reject::malformed("invalid_json", error.to_string()));
            let (mut staged, mut rows) = (Vec::new(), Rows::new(&job.table.columns));
            stage(job, 0, Path::new(""), std::iter::once(Item::new(1, value)), &mut staged);
            let taken = locked(idle).pop();
            let mut worker = taken.unwrap_or_else(|| Worker::new(job));
            let outcome = worker.record(Whence { input: 0, file: "", line: 1 }, &staged[0], 0, &mut rows);
            locked(idle).push(worker);
            outcome?;
            if rows.len() != 1 {
                return Err(Reject::malformed("several_rows", format!("it makes {} rows", rows.len())));
            }
            Ok(rows)
        })
    }
}
