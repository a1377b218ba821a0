//! Loads a plugin's library, and calls its processors. Loading runs its code, which the user has chosen to trust.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::{MaybeUninit, offset_of};
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::callbacks::{Call, FROM_PLUGIN, Stage};
use super::entry::Entry;
use crate::abi::{self, RawProcessor};
use crate::example::Shape;
use crate::processor::{Column, Host, Instance, Record, Reject, Rows, Vocabulary};

/// The table of the first release ends here. Fields that a shorter table lacks are zero.
const SHORTEST_TABLE: usize = offset_of!(RawProcessor, takes);
const MOST_PROCESSORS: usize = 1024;

pub fn load(file: &Path) -> Result<Vec<Entry>> {
    // SAFETY: this runs the library's initialisers, and the recipe or a flag has named it for that.
    let library = unsafe { libloading::Library::new(file) }.context("it is not a dynamic library for this system")?;
    // Never unloaded: its thread-local destructors may run at any time.
    let library = Box::leak(Box::new(library));
    let missing =
        |name: &str| anyhow!("it has no symbol `{name}`\n  help: a Rust plugin needs `recipe_core::export!(...)`");
    // SAFETY: every version of `recipe.h` gives this symbol this type.
    let version =
        unsafe { library.get::<unsafe extern "C" fn() -> u32>("recipe_abi_version").map(|version| version()) };
    let version = version.map_err(|_| missing("recipe_abi_version"))?;
    ensure!(
        version == abi::VERSION,
        "it was built for ABI version {version}, and this program has version {}\n  help: rebuild it",
        abi::VERSION
    );
    // SAFETY: the version is ours, so `recipe.h` gives the symbol this type.
    let processor_at =
        unsafe { library.get::<unsafe extern "C" fn(usize) -> *const RawProcessor>("recipe_processor_at") };
    let processor_at = processor_at.map_err(|_| missing("recipe_processor_at"))?;
    let mut entries = Vec::new();
    for index in 0..MOST_PROCESSORS {
        // SAFETY: it takes any index.
        let pointer = unsafe { processor_at(index) };
        if pointer.is_null() {
            break;
        }
        // SAFETY: a pointer that is not null leads to a table that lives as long as the library.
        entries.push(entry(unsafe { Table::read(pointer) }?)?);
    }
    ensure!(!entries.is_empty(), "it holds no processor");
    Ok(entries)
}

#[derive(Clone, Copy)]
struct Table {
    /// As it was given, since the plugin may keep more behind its table.
    pointer: *const RawProcessor,
    fields: RawProcessor,
}

// SAFETY: a table never changes, and the ABI requires its functions to be callable from any thread.
unsafe impl Send for Table {}
// SAFETY: as above.
unsafe impl Sync for Table {}

impl Table {
    /// # Safety
    /// `pointer` leads to as many bytes as the number at its start says.
    unsafe fn read(pointer: *const RawProcessor) -> Result<Self> {
        // SAFETY: every table starts with its size.
        let size = unsafe { *pointer.cast::<usize>() };
        ensure!(size >= SHORTEST_TABLE, "a processor's table is too short");
        let mut fields = MaybeUninit::<RawProcessor>::zeroed();
        // SAFETY: no more is copied than either table has, and zero is a valid value of every field.
        let fields = unsafe {
            std::ptr::copy_nonoverlapping(
                pointer.cast::<u8>(),
                fields.as_mut_ptr().cast(),
                size.min(size_of::<RawProcessor>()),
            );
            fields.assume_init()
        };
        Ok(Self { pointer, fields })
    }
}

fn entry(table: Table) -> Result<Entry> {
    let fields = table.fields;
    ensure!(fields.create.is_some() && fields.process.is_some(), "a processor lacks `create` or `process`");
    let takes = *Shape::ALL
        .get(fields.takes as usize)
        .context("a processor takes a shape that needs a newer version of recipe")?;
    // SAFETY: a table's texts live as long as the library.
    let text = |text| unsafe { FROM_PLUGIN.text(text) }.context("a processor's description is not UTF-8");
    let schema = Some(text(fields.options_schema)?).filter(|schema| !schema.is_empty()).unwrap_or("{}");
    Ok(Entry::new(
        (text(fields.name)?, text(fields.about)?),
        serde_json::from_str(schema).context("a processor's options schema is not JSON")?,
        fields.tokenizes != 0,
        takes,
        Box::new(move |options, vocabulary| Ok(Box::new(Loaded::create(table, takes, options, vocabulary)?))),
    ))
}

struct Loaded {
    table: Table,
    instance: *mut c_void,
    takes: Shape,
    columns: Vec<Column>,
    fields: Vec<String>,
}

// SAFETY: the ABI requires `process` to be callable from many threads at once.
unsafe impl Send for Loaded {}
// SAFETY: as above.
unsafe impl Sync for Loaded {}

impl Loaded {
    fn create(
        table: Table,
        takes: Shape,
        options: &serde_json::Value,
        vocabulary: &dyn Vocabulary,
    ) -> Result<Self, String> {
        let options = options.to_string();
        let options = Record::parse(&options).map_err(|reject| reject.message)?;
        let create = table.fields.create.expect("checked at loading");
        let mut call = Call::new(Stage::Create(vocabulary));
        // SAFETY: the table is the plugin's own, and `run` keeps the other two valid for the call.
        let instance = call.run(&options, |options, host| unsafe { create(table.pointer, options, host) });
        match call.outcome {
            Some(reject) => Err(reject.to_string()),
            None => Ok(Self { table, instance, takes, columns: call.columns, fields: call.fields }),
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(destroy) = self.table.fields.destroy {
            // SAFETY: it came from this table's `create`, and nothing uses it after this.
            unsafe { destroy(self.instance) }
        }
    }
}

impl Instance for Loaded {
    fn columns(&self) -> Vec<Column> {
        self.columns.clone()
    }

    fn fields(&self) -> Vec<String> {
        self.fields.clone()
    }

    fn takes(&self) -> Shape {
        self.takes
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let process = self.table.fields.process.expect("checked at loading");
        let mut call = Call::new(Stage::Process(host, out));
        // SAFETY: the instance came from this table's `create`, and `run` keeps the other two valid for the call.
        call.run(record, |record, host| unsafe { process(self.instance, record, host) });
        call.outcome.map_or(Ok(()), Err)
    }
}
