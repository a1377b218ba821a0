//! Calls a step that a library holds.
#![allow(unsafe_code)]

use std::ffi::c_void;

use super::step_callbacks::{HOST, Lent, Making};
use super::table::Table;
use crate::abi::{Context, Lender, RawStep};
use crate::processor::{Record, Reject};
use crate::step::{BadOption, Candidate, Setup, StepInstance};

pub struct LoadedStep {
    table: Table<RawStep>,
    instance: *mut c_void,
    fields: Vec<String>,
    batch_size: usize,
}

// SAFETY: the ABI requires `apply` to be callable from many threads at once.
unsafe impl Send for LoadedStep {}
// SAFETY: as above.
unsafe impl Sync for LoadedStep {}

impl LoadedStep {
    pub fn create(
        table: Table<RawStep>,
        options: &serde_json::Value,
        setup: &mut dyn Setup,
    ) -> Result<Self, BadOption> {
        let options = options.to_string();
        let options = Record::parse(&options).map_err(|reject| BadOption::new("", reject))?;
        let create = table.fields.create.expect("checked at loading");
        let (mut making, mut lender) = (Making::new(setup), Lender::default());
        let context = std::ptr::from_mut(&mut making).cast();
        // SAFETY: the table is the plugin's own, and the options and the setup outlive the call.
        let instance = unsafe { create(table.pointer, &lender.value("", &options.0), context, &HOST) };
        match making.refusal {
            Some(bad) => Err(bad),
            None => Ok(Self { table, instance, fields: making.fields, batch_size: making.batch_size }),
        }
    }
}

impl Drop for LoadedStep {
    fn drop(&mut self) {
        if let Some(destroy) = self.table.fields.destroy {
            // SAFETY: it came from this table's `create`, and nothing uses it after this.
            unsafe { destroy(self.instance) }
        }
    }
}

impl StepInstance for LoadedStep {
    fn fields(&self) -> Vec<String> {
        self.fields.clone()
    }

    fn batch_size(&self) -> usize {
        self.batch_size
    }

    fn conceals(&self) -> bool {
        self.table.fields.conceals != 0
    }

    fn apply_batch(&self, candidates: &mut [&mut dyn Candidate]) -> Vec<Result<(), Reject>> {
        let apply = self.table.fields.apply.expect("checked at loading");
        let mut lent: Vec<Lent> = candidates.iter_mut().map(|candidate| Lent::new(*candidate)).collect();
        let contexts: Vec<Context> = lent.iter_mut().map(|lent| std::ptr::from_mut(lent).cast()).collect();
        // SAFETY: the instance came from this table's `create`, and the candidates outlive the call.
        unsafe { apply(self.instance, contexts.as_ptr(), contexts.len(), &HOST) };
        lent.into_iter().map(|lent| lent.outcome.map_or(Ok(()), Err)).collect()
    }
}
