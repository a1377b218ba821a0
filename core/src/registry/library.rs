//! The engine's side of the plugin boundary.
//!
//! `unsafe` here trusts a plugin to pass valid pointers, as it must. What they lead to is checked.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};

use super::Entry;
use crate::abi::{
    self, Context, Lender, RawCells, RawChat, RawHost, RawMessage, RawProcessor, RawReject, RawValue, Reader, Slice,
    Str,
};
use crate::processor::{
    Chat, Column, Conversation, Host, Instance, Kind, Record, Reject, Rows, Vocabulary, catch_panic,
};

const FROM_PLUGIN: Reader = Reader(|bytes| simdutf8::basic::from_utf8(bytes).ok());

pub fn load(file: &Path) -> Result<Vec<Entry>> {
    let library = unsafe { libloading::Library::new(file) }.context("it is not a dynamic library for this system")?;
    // Never unloaded: its thread-local destructors may run at any time.
    let library = Box::leak(Box::new(library));
    let missing =
        |name: &str| anyhow!("it has no symbol `{name}`\n  help: a Rust plugin needs `recipe_core::export!(...)`");
    let version = unsafe { library.get::<unsafe extern "C" fn() -> u32>("recipe_abi_version") };
    let version = unsafe { version.map_err(|_| missing("recipe_abi_version"))?() };
    ensure!(
        version == abi::VERSION,
        "it was built for ABI version {version}, and this program has version {}\n  help: rebuild it",
        abi::VERSION
    );
    let at = unsafe { library.get::<unsafe extern "C" fn(usize) -> *const RawProcessor>("recipe_processor_at") };
    let at = at.map_err(|_| missing("recipe_processor_at"))?;
    let tables = (0..1024).map(|index| unsafe { at(index) }).take_while(|table| !table.is_null());
    let entries = tables.map(|table| unsafe { entry(table) }).collect::<Result<Vec<_>>>()?;
    ensure!(!entries.is_empty(), "it holds no processor");
    Ok(entries)
}

/// A table that lives as long as the program. The pointer is kept as given, since the plugin may read past its end.
#[derive(Clone, Copy)]
struct Table(*const RawProcessor);

// SAFETY: as for `RawProcessor`.
unsafe impl Send for Table {}
unsafe impl Sync for Table {}

impl Table {
    fn get(self) -> &'static RawProcessor {
        unsafe { &*self.0 }
    }
}

unsafe fn entry(table: *const RawProcessor) -> Result<Entry> {
    ensure!(unsafe { *table.cast::<usize>() } >= size_of::<RawProcessor>(), "a processor's table is too short");
    let (table, raw) = (Table(table), Table(table).get());
    ensure!(raw.create.is_some() && raw.process.is_some(), "a processor lacks `create` or `process`");
    let text = |text| unsafe { FROM_PLUGIN.text(text) }.context("a processor's description is not UTF-8");
    let schema = Some(text(raw.options_schema)?).filter(|schema| !schema.is_empty()).unwrap_or("{}");
    Ok(Entry {
        name: text(raw.name)?.into(),
        about: text(raw.about)?.into(),
        library: None,
        options: serde_json::from_str(schema).context("a processor's options schema is not JSON")?,
        tokenizes: raw.tokenizes != 0,
        create: Box::new(move |options, vocabulary| Ok(Box::new(Loaded::create(table, options, vocabulary)?))),
    })
}

struct Loaded {
    table: Table,
    instance: *mut c_void,
    columns: Vec<Column>,
    fields: Vec<String>,
}

// SAFETY: the ABI requires `process` to be callable from many threads at once.
unsafe impl Send for Loaded {}
unsafe impl Sync for Loaded {}

impl Loaded {
    fn create(table: Table, options: &serde_json::Value, vocabulary: &dyn Vocabulary) -> Result<Self, String> {
        let options = options.to_string();
        let options = Record::parse(&options).map_err(|reject| reject.message)?;
        let create = table.get().create.expect("checked at loading");
        let mut call = Call::new(Stage::Create(vocabulary));
        let instance = call.run(&options, |options, host| unsafe { create(table.0, options, host) });
        match call.outcome {
            Some(reject) => Err(reject.to_string()),
            None => Ok(Self { table, instance, columns: call.columns, fields: call.fields }),
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        if let Some(destroy) = self.table.get().destroy {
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

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let process = self.table.get().process.expect("checked at loading");
        let mut call = Call::new(Stage::Process(host, out));
        call.run(record, |record, host| unsafe { process(self.instance, record, host) });
        call.outcome.map_or(Ok(()), Err)
    }
}

enum Stage<'a> {
    Create(&'a dyn Vocabulary),
    Process(&'a mut dyn Host, &'a mut Rows),
}

/// What the host table's `context` points at during one call into the plugin.
struct Call<'a> {
    stage: Stage<'a>,
    outcome: Option<Reject>,
    columns: Vec<Column>,
    fields: Vec<String>,
    // The last answers, which the plugin is still reading.
    chat: Chat,
    edges: Vec<usize>,
    refusal: Option<(Reject, RawReject)>,
}

fn garbled() -> Reject {
    Reject::failed("passed text that is not UTF-8, or a kind or role that does not exist")
}

impl<'a> Call<'a> {
    fn new(stage: Stage<'a>) -> Self {
        Self {
            stage,
            outcome: None,
            columns: Vec::new(),
            fields: Vec::new(),
            chat: Chat::default(),
            edges: Vec::new(),
            refusal: None,
        }
    }

    fn vocabulary(&self) -> &dyn Vocabulary {
        match &self.stage {
            Stage::Create(vocabulary) => *vocabulary,
            Stage::Process(host, _) => &**host,
        }
    }

    fn working(&mut self) -> Result<(&mut (dyn Host + 'a), &mut Rows), Reject> {
        match &mut self.stage {
            Stage::Process(host, rows) => Ok((&mut **host, &mut **rows)),
            Stage::Create(_) => Err(Reject::failed("called a function in `create` that is for `process`")),
        }
    }

    fn run<T>(&mut self, value: &Record, plugin: impl FnOnce(&RawValue, &RawHost) -> T) -> T {
        let specials = self.vocabulary().specials();
        let [bos, eos, pad, mask] =
            [specials.bos, specials.eos, specials.pad, specials.mask].map(|id| id.unwrap_or(abi::NO_TOKEN));
        let [prefix, suffix, control] = [&specials.prefix, &specials.suffix, &specials.control].map(Slice::of);
        #[rustfmt::skip]
        let host = RawHost {
            size: size_of::<RawHost>(), vocabulary_size: specials.size, context: std::ptr::from_mut(self).cast(),
            bos, eos, pad, mask, prefix, suffix, control,
            token_id, token_text, reject, declare_column, declare_field, encode, chat, seed, note, emit,
        };
        let mut lender = Lender::default();
        plugin(&lender.value("", &value.0), &host)
    }
}

/// Serves a callback. A failure or a panic becomes the outcome of the whole call.
unsafe fn serve<T>(context: Context, work: impl FnOnce(&mut Call) -> Result<T, Reject>) -> Option<T> {
    let call = unsafe { &mut *context.cast::<Call>() };
    let outcome = catch_panic(|| work(call)).unwrap_or_else(|panic| Err(Reject::failed(panic)));
    outcome.map_err(|reject| call.outcome.get_or_insert(reject)).ok()
}

/// Serves a callback whose refusal is the plugin's to handle.
unsafe fn attempt(context: Context, work: impl FnOnce(&mut Call) -> Result<(), Reject>) -> *const RawReject {
    let call = unsafe { &mut *context.cast::<Call>() };
    let outcome = catch_panic(|| work(call)).unwrap_or_else(|panic| Err(Reject::failed(panic)));
    call.refusal = outcome.err().map(|reject| (Lender::reject(&reject), reject)).map(|(view, reject)| (reject, view));
    call.refusal.as_ref().map_or(std::ptr::null(), |(_, view)| view)
}

unsafe fn text<'a>(text: Str) -> Result<&'a str, Reject> {
    unsafe { FROM_PLUGIN.text(text) }.ok_or_else(garbled)
}

unsafe extern "C" fn token_id(context: Context, token: Str) -> u32 {
    unsafe { serve(context, |call| Ok(call.vocabulary().token_id(text(token)?))) }.flatten().unwrap_or(abi::NO_TOKEN)
}

unsafe extern "C" fn token_text(context: Context, id: u32) -> Str {
    let look_up = |call: &mut Call| {
        Ok(call.vocabulary().token_text(id).map(|text| {
            call.chat.text = text;
            Str::of(&call.chat.text)
        }))
    };
    unsafe { serve(context, look_up) }.flatten().unwrap_or(Str::NULL)
}

unsafe extern "C" fn reject(context: Context, why: &RawReject) {
    unsafe { serve(context, |_| Err::<(), _>(Reader::reject(why))) };
}

unsafe extern "C" fn declare_column(context: Context, name: Str, kind: u32, flags: u32) {
    let declare = |call: &mut Call| {
        let (name, kind) = (unsafe { text(name) }?.into(), *Kind::ALL.get(kind as usize).ok_or_else(garbled)?);
        let (optional, hidden) = (flags & abi::COLUMN_OPTIONAL != 0, flags & abi::COLUMN_HIDDEN != 0);
        call.columns.push(Column { name, kind, optional, hidden });
        Ok(())
    };
    unsafe { serve(context, declare) };
}

unsafe extern "C" fn declare_field(context: Context, name: Str) {
    unsafe { serve(context, |call| text(name).map(|name| call.fields.push(name.into()))) };
}

unsafe extern "C" fn encode(context: Context, input: Str, out: *mut Slice<u32>) -> *const RawReject {
    unsafe {
        attempt(context, |call| {
            let mut ids = Vec::new();
            call.working()?.0.encode(text(input)?, &mut ids)?;
            call.chat.tokens = ids;
            out.write(Slice::of(&call.chat.tokens));
            Ok(())
        })
    }
}

unsafe extern "C" fn chat(
    context: Context,
    messages: Slice<RawMessage>,
    tools: Slice<RawValue>,
    flags: u32,
    out: *mut RawChat,
) -> *const RawReject {
    unsafe {
        attempt(context, |call| {
            let (messages, tools) = FROM_PLUGIN.messages(messages).zip(FROM_PLUGIN.list(tools)).ok_or_else(garbled)?;
            let conversation = Conversation { messages, tools, plain: flags & abi::CHAT_PLAIN != 0 };
            let (host, prompt) = (call.working()?.0, flags & abi::CHAT_GENERATION_PROMPT != 0);
            call.chat = if flags & abi::CHAT_TOKENS != 0 {
                host.encode_chat(&conversation, prompt)
            } else {
                host.render(&conversation, prompt)
            }?;
            call.edges = call.chat.trained.iter().flat_map(|span| [span.start, span.end]).collect();
            let Chat { text, tokens, lost_reasoning, .. } = &call.chat;
            let lost_reasoning = (*lost_reasoning).into();
            out.write(RawChat {
                text: Str::of(text),
                trained: Slice::of(&call.edges),
                tokens: Slice::of(tokens),
                lost_reasoning,
            });
            Ok(())
        })
    }
}

unsafe extern "C" fn seed(context: Context) -> u64 {
    unsafe { serve(context, |call| Ok(call.working()?.0.seed())) }.unwrap_or(0)
}

unsafe extern "C" fn note(context: Context, event: Str) {
    unsafe { serve(context, |call| text(event).and_then(|event| call.working().map(|(host, _)| host.note(event)))) };
}

unsafe extern "C" fn emit(context: Context, columns: *const RawCells, count: usize) {
    let append = |call: &mut Call| unsafe {
        let (rows, columns) = (call.working()?.1, Slice { ptr: columns, len: count }.get());
        if columns.len() != rows.columns.len() {
            return Err(Reject::failed(format!(
                "made ragged columns: {} for the {} declared",
                columns.len(),
                rows.columns.len()
            )));
        }
        for (cells, raw) in rows.columns.iter_mut().zip(columns) {
            let base = cells.words.len() + cells.bytes.len();
            cells.ends.extend(raw.ends.get().iter().map(|end| end.saturating_add(base)));
            cells.words.extend_from_slice(raw.words.get());
            cells.bytes.extend_from_slice(raw.bytes.get());
        }
        Ok(())
    };
    unsafe { serve(context, append) };
}
