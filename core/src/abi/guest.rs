//! The plugin's side of the boundary: what `export!` puts behind the C table.
//!
//! Every `unsafe` here rests on the host's promise in `recipe.h`: what it passes in holds until our function returns, and
//! what it hands back holds until our next call to it.

use super::*;
use crate::processor::{
    Chat, Column, Conversation, Factory, Host, Instance, Record, Reject, Rows, Specials, Vocabulary, catch_panic,
    json_text,
};

// SAFETY: the engine sends only Rust strings.
pub(super) const FROM_HOST: Reader = Reader(|bytes| Some(unsafe { std::str::from_utf8_unchecked(bytes) }));

/// The table comes first, so a pointer to it is a pointer to the whole.
#[repr(C)]
pub(super) struct Export<Table, Maker> {
    pub table: Table,
    pub factory: Maker,
    pub _schema: String,
}

pub struct Exports<Table, Maker>(pub(super) Vec<Export<Table, Maker>>);

impl<Table, Maker> Exports<Table, Maker> {
    pub fn at(&self, index: usize) -> *const Table {
        self.0.get(index).map_or(std::ptr::null(), |export| std::ptr::from_ref(export).cast())
    }
}

impl Exports<RawProcessor, Factory> {
    pub fn of_processors(factories: &[Factory]) -> Self {
        let export = |factory: &Factory| {
            let schema = (factory.schema)().to_string();
            let table = RawProcessor {
                size: size_of::<RawProcessor>(),
                name: Str::of(factory.name),
                about: Str::of(factory.about),
                options_schema: Str::of(&schema),
                tokenizes: factory.tokenizes.into(),
                create: Some(create),
                process: Some(process),
                destroy: Some(drop_boxed::<Created>),
                takes: factory.takes as u32,
            };
            Export { table, factory: *factory, _schema: schema }
        };
        Self(factories.iter().map(export).collect())
    }
}

struct Created {
    instance: Box<dyn Instance>,
    columns: Vec<Column>,
    specials: Specials,
}

/// Runs `work`, and tells the host if it refuses or panics: nothing may unwind into C.
fn reporting<T>(host: &RawHost, work: impl FnOnce() -> Result<T, Reject>) -> Option<T> {
    match catch_panic(work).unwrap_or_else(|panic| Err(Reject::failed(panic))) {
        Ok(result) => Some(result),
        Err(reject) => {
            // SAFETY: the view points into `reject`, which outlives the call.
            unsafe { (host.reject)(host.context, &Lender::reject(&reject)) };
            None
        }
    }
}

fn lent_record<'a>(raw: &'a RawValue) -> Result<Record<'a>, Reject> {
    // SAFETY: the host lends all that the value points to for as long as the value itself.
    let value = unsafe { FROM_HOST.value(raw) };
    value
        .map(Record)
        .ok_or_else(|| Reject::failed("got a value that it cannot read; rebuild it against this version of recipe"))
}

pub(super) fn lent_options(raw: &RawValue) -> Result<serde_json::Value, Reject> {
    serde_json::from_str(&json_text(&lent_record(raw)?.0)).map_err(|error| Reject::failed(error.to_string()))
}

fn specials(host: &RawHost) -> Specials {
    let [bos, eos, pad, mask] = [host.bos, host.eos, host.pad, host.mask].map(|id| (id != NO_TOKEN).then_some(id));
    // SAFETY: the lists are lent with the table, and copied here.
    let [prefix, suffix, control] = [host.prefix, host.suffix, host.control].map(|ids| unsafe { ids.get() }.to_vec());
    Specials { size: host.vocabulary_size, bos, eos, pad, mask, prefix, suffix, control }
}

unsafe extern "C" fn create(table: *const RawProcessor, options: &RawValue, host: &RawHost) -> *mut c_void {
    let created = reporting(host, || {
        if host.size < size_of::<RawHost>() {
            return Err(Reject::failed("needs a newer version of recipe"));
        }
        let specials = specials(host);
        let options = lent_options(options)?;
        // SAFETY: the host passes back the pointer that `Exports::at` gave it, which leads to a static `Export`.
        let factory = unsafe { (*table.cast::<Export<RawProcessor, Factory>>()).factory };
        let instance = (factory.create)(&options, &Borrowed { host, specials: &specials }).map_err(Reject::failed)?;
        let columns = instance.columns();
        for column in &columns {
            let flags = u32::from(column.optional) * COLUMN_OPTIONAL + u32::from(column.hidden) * COLUMN_HIDDEN;
            // SAFETY: the name outlives the call, and the host copies it.
            unsafe { (host.declare_column)(host.context, Str::of(&column.name), column.kind as u32, flags) };
        }
        for name in instance.fields() {
            // SAFETY: the name outlives the call, and the host copies it.
            unsafe { (host.declare_field)(host.context, Str::of(&name)) };
        }
        Ok(Box::new(Created { instance, columns, specials }))
    });
    created.map_or(std::ptr::null_mut(), |created| Box::into_raw(created).cast())
}

unsafe extern "C" fn process(instance: *const c_void, record: &RawValue, host: &RawHost) {
    // SAFETY: the host passes back what `create` returned, and destroys it only after the last record.
    let Created { instance, columns, specials } = unsafe { &*instance.cast::<Created>() };
    reporting(host, || {
        let mut rows = Rows::new(columns);
        instance.process(&lent_record(record)?, &mut Borrowed { host, specials }, &mut rows)?;
        let mut views = Vec::new();
        for cells in &rows.columns {
            views.push(RawCells {
                words: Slice::of(&cells.words),
                bytes: Slice::of(&cells.bytes),
                ends: Slice::of(&cells.ends),
            });
        }
        // SAFETY: the views and the rows outlive the call, and the host copies them.
        unsafe { (host.emit)(host.context, views.as_ptr(), views.len()) };
        Ok(())
    });
}

pub(super) unsafe extern "C" fn drop_boxed<T>(instance: *mut c_void) {
    // SAFETY: `create` made it with `Box::into_raw`, and the host destroys it once.
    let created = unsafe { Box::from_raw(instance.cast::<T>()) };
    // The run is over, so a panic in a destructor has nothing left to spoil.
    let _ = catch_panic(|| drop(created));
}

/// The host's table as a [`Host`].
struct Borrowed<'a> {
    host: &'a RawHost,
    specials: &'a Specials,
}

/// # Safety
/// `reject` is what a host function has just returned.
unsafe fn refusal(reject: *const RawReject) -> Result<(), Reject> {
    // SAFETY: it is null, or holds until the next call to the host.
    unsafe { reject.as_ref().map_or(Ok(()), |reject| Err(Reader::reject(reject))) }
}

impl Borrowed<'_> {
    fn chat(&self, conversation: &Conversation, generation_prompt: bool, flags: u32) -> Result<Chat, Reject> {
        let flags = flags
            + u32::from(generation_prompt) * CHAT_GENERATION_PROMPT
            + u32::from(conversation.plain) * CHAT_PLAIN
            + u32::from(conversation.continues_reply) * CHAT_CONTINUE;
        let mut lender = Lender::default();
        let lent = lender.conversation(conversation);
        let mut raw = RawChat { text: Str::NULL, trained: Slice::NULL, tokens: Slice::NULL, lost_reasoning: 0 };
        let mut weights = Slice::NULL;
        // SAFETY: the lender and the conversation outlive the call, and the answer is copied before any other.
        unsafe {
            refusal((self.host.conversation)(self.host.context, &lent, flags, &mut raw, &mut weights))?;
            Ok(Chat {
                text: FROM_HOST.text(raw.text).unwrap_or_default().to_owned(),
                trained: raw.trained.get().as_chunks::<2>().0.iter().map(|span| span[0]..span[1]).collect(),
                tokens: raw.tokens.get().to_vec(),
                weights: weights.get().to_vec(),
                lost_reasoning: raw.lost_reasoning != 0,
            })
        }
    }
}

impl Vocabulary for Borrowed<'_> {
    fn specials(&self) -> &Specials {
        self.specials
    }

    fn token_id(&self, token: &str) -> Option<u32> {
        // SAFETY: the token outlives the call.
        let id = unsafe { (self.host.token_id)(self.host.context, Str::of(token)) };
        (id != NO_TOKEN).then_some(id)
    }

    fn token_text(&self, id: u32) -> Option<String> {
        // SAFETY: the answer is copied before any other call.
        unsafe {
            let text = (self.host.token_text)(self.host.context, id);
            FROM_HOST.text(text).filter(|_| !text.ptr.is_null()).map(String::from)
        }
    }
}

impl Host for Borrowed<'_> {
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject> {
        let mut ids = Slice::NULL;
        // SAFETY: the text outlives the call, and the ids are copied before any other.
        unsafe {
            refusal((self.host.encode)(self.host.context, Str::of(text), &mut ids))?;
            out.extend_from_slice(ids.get());
        }
        Ok(())
    }

    fn render(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        self.chat(conversation, generation_prompt, 0)
    }

    fn encode_chat(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        self.chat(conversation, generation_prompt, CHAT_TOKENS)
    }

    fn seed(&mut self) -> u64 {
        // SAFETY: the context is the host's own.
        unsafe { (self.host.seed)(self.host.context) }
    }

    fn note(&mut self, event: &str) {
        // SAFETY: the event outlives the call, and the host copies it.
        unsafe { (self.host.note)(self.host.context, Str::of(event)) }
    }
}
