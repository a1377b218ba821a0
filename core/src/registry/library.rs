//! Loads a plugin's library, and calls its processors. Loading runs its code, which the user has chosen to trust.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::offset_of;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::callbacks::{Call, FROM_PLUGIN, Stage};
use super::entry::Entry;
use super::loaded_step::LoadedStep;
use super::table::Table;
use crate::abi::{self, RawProcessor, RawStep, Str};
use crate::example::Shape;
use crate::processor::{Column, Host, Instance, Record, Reject, Rows, Vocabulary};

/// The table of the first release ends here.
const SHORTEST_TABLE: usize = offset_of!(RawProcessor, takes);
const MOST_TABLES: usize = 1024;

pub fn load(file: &Path) -> Result<Vec<Entry>> {
    // SAFETY: this runs the library's initialisers, and the recipe or a flag has named it for that.
    let library = unsafe { libloading::Library::new(file) }.context("it is not a dynamic library for this system")?;
    // Never unloaded: its thread-local destructors may run at any time.
    let library = Box::leak(Box::new(library));
    // SAFETY: every version of `recipe.h` gives this symbol this type.
    let version =
        unsafe { library.get::<unsafe extern "C" fn() -> u32>("recipe_abi_version").map(|version| version()) };
    let version = version.map_err(|_| {
        anyhow!("it has no symbol `recipe_abi_version`\n  help: a Rust plugin needs `recipe_core::export!(...)`")
    })?;
    ensure!(
        version == abi::VERSION,
        "it was built for ABI version {version}, and this program has version {}\n  help: rebuild it",
        abi::VERSION
    );
    let mut entries = Vec::new();
    // SAFETY: the version is ours, so `recipe.h` gives these symbols these tables.
    unsafe {
        for table in tables(library, "recipe_processor_at", SHORTEST_TABLE)? {
            entries.push(processor_entry(table)?);
        }
        for table in tables(library, "recipe_step_at", size_of::<RawStep>())? {
            entries.push(step_entry(table)?);
        }
    }
    ensure!(!entries.is_empty(), "it holds no processor and no step");
    Ok(entries)
}

/// # Safety
/// If the library has that symbol, it is a function from any index to a lasting table of these fields, or to null.
unsafe fn tables<Fields>(library: &libloading::Library, symbol: &str, shortest: usize) -> Result<Vec<Table<Fields>>> {
    // SAFETY: the caller's promise.
    unsafe {
        let Ok(table_at) = library.get::<unsafe extern "C" fn(usize) -> *const Fields>(symbol) else {
            return Ok(Vec::new());
        };
        let pointers = (0..MOST_TABLES).map(|index| table_at(index)).take_while(|pointer| !pointer.is_null());
        pointers.map(|pointer| Table::read(pointer, shortest)).collect()
    }
}

fn text(in_table: Str) -> Result<&'static str> {
    // SAFETY: a table's texts live as long as the library.
    unsafe { FROM_PLUGIN.text(in_table) }.context("a description in it is not UTF-8")
}

fn schema(in_table: Str) -> Result<serde_json::Value> {
    let json = Some(text(in_table)?).filter(|schema| !schema.is_empty()).unwrap_or("{}");
    serde_json::from_str(json).context("an options schema in it is not JSON")
}

fn processor_entry(table: Table<RawProcessor>) -> Result<Entry> {
    let fields = table.fields;
    ensure!(fields.create.is_some() && fields.process.is_some(), "a processor lacks `create` or `process`");
    let takes = *Shape::ALL
        .get(fields.takes as usize)
        .context("a processor takes a shape that needs a newer version of recipe")?;
    Ok(Entry::of_processor(
        (text(fields.name)?, text(fields.about)?),
        schema(fields.options_schema)?,
        fields.tokenizes != 0,
        takes,
        Box::new(move |options, vocabulary| Ok(Box::new(Loaded::create(table, takes, options, vocabulary)?))),
    ))
}

fn step_entry(table: Table<RawStep>) -> Result<Entry> {
    let fields = table.fields;
    ensure!(fields.create.is_some() && fields.apply.is_some(), "a step lacks `create` or `apply`");
    Ok(Entry::of_step(
        (text(fields.name)?, text(fields.about)?),
        schema(fields.options_schema)?,
        Box::new(move |options, setup| Ok(Box::new(LoadedStep::create(table, options, setup)?))),
    ))
}

struct Loaded {
    table: Table<RawProcessor>,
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
        table: Table<RawProcessor>,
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
