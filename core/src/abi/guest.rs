//! The plugin's side of the boundary: what `export!` puts behind the C table.

use super::*;
use crate::processor::{
    Chat, Column, Conversation, Factory, Host, Instance, Record, Reject, Rows, Specials, Vocabulary, catch_panic,
    json_text,
};

// SAFETY: the engine sends only Rust strings.
const FROM_HOST: Reader = Reader(|bytes| Some(unsafe { std::str::from_utf8_unchecked(bytes) }));

/// The table comes first, so a pointer to it is a pointer to the whole.
#[repr(C)]
struct Export {
    table: RawProcessor,
    factory: Factory,
    _schema: String,
}

pub struct Exports(Vec<Export>);

impl Exports {
    pub fn new(factories: &[Factory]) -> Self {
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
                destroy: Some(destroy),
            };
            Export { table, factory: *factory, _schema: schema }
        };
        Self(factories.iter().map(export).collect())
    }

    pub fn at(&self, index: usize) -> *const RawProcessor {
        self.0.get(index).map_or(std::ptr::null(), |export| std::ptr::from_ref(export).cast())
    }
}

struct Created {
    instance: Box<dyn Instance>,
    columns: Vec<Column>,
    specials: Specials,
}

/// Runs `work`, and tells the host if it refuses or panics: nothing may unwind into C.
fn reporting<T>(host: &RawHost, work: impl FnOnce() -> Result<T, Reject>) -> Option<T> {
    let outcome = catch_panic(work).unwrap_or_else(|panic| Err(Reject::failed(panic)));
    outcome.map_err(|reject| unsafe { (host.reject)(host.context, &Lender::reject(&reject)) }).ok()
}

fn unreadable() -> Reject {
    Reject::failed("got a value that it cannot read; rebuild it against this version of recipe")
}

unsafe extern "C" fn create(table: *const RawProcessor, options: &RawValue, host: &RawHost) -> *mut c_void {
    let created = reporting(host, || unsafe {
        if host.size < size_of::<RawHost>() {
            return Err(Reject::failed("needs a newer version of recipe"));
        }
        let [bos, eos, pad, mask] = [host.bos, host.eos, host.pad, host.mask].map(|id| (id != NO_TOKEN).then_some(id));
        let [prefix, suffix, control] = [host.prefix, host.suffix, host.control].map(|ids| ids.get().to_vec());
        let specials = Specials { size: host.vocabulary_size, bos, eos, pad, mask, prefix, suffix, control };
        let options = json_text(&FROM_HOST.value(options).ok_or_else(unreadable)?);
        let options = serde_json::from_str(&options).map_err(|_| unreadable())?;
        let create = (*table.cast::<Export>()).factory.create;
        let instance = create(&options, &Borrowed { host, specials: &specials }).map_err(Reject::failed)?;
        let columns = instance.columns();
        for column in &columns {
            let flags = u32::from(column.optional) * COLUMN_OPTIONAL + u32::from(column.hidden) * COLUMN_HIDDEN;
            (host.declare_column)(host.context, Str::of(&column.name), column.kind as u32, flags);
        }
        instance.fields().iter().for_each(|name| (host.declare_field)(host.context, Str::of(name)));
        Ok(Box::new(Created { instance, columns, specials }))
    });
    created.map_or(std::ptr::null_mut(), |created| Box::into_raw(created).cast())
}

unsafe extern "C" fn process(instance: *const c_void, record: &RawValue, host: &RawHost) {
    reporting(host, || unsafe {
        let Created { instance, columns, specials } = &*instance.cast::<Created>();
        let record = Record(FROM_HOST.value(record).ok_or_else(unreadable)?);
        let mut rows = Rows::new(columns);
        instance.process(&record, &mut Borrowed { host, specials }, &mut rows)?;
        let views = rows.columns.iter().map(|cells| RawCells {
            words: Slice::of(&cells.words),
            bytes: Slice::of(&cells.bytes),
            ends: Slice::of(&cells.ends),
        });
        let views: Vec<RawCells> = views.collect();
        (host.emit)(host.context, views.as_ptr(), views.len());
        Ok(())
    });
}

unsafe extern "C" fn destroy(instance: *mut c_void) {
    // The run is over, so a panic in a destructor has nothing left to spoil.
    let _ = catch_panic(|| drop(unsafe { Box::from_raw(instance.cast::<Created>()) }));
}

/// The host's table as a [`Host`]. Every call below passes views that outlive it and copies what comes back.
struct Borrowed<'a> {
    host: &'a RawHost,
    specials: &'a Specials,
}

unsafe fn refusal(reject: *const RawReject) -> Result<(), Reject> {
    unsafe { reject.as_ref().map_or(Ok(()), |reject| Err(Reader::reject(reject))) }
}

impl Borrowed<'_> {
    fn chat(&self, conversation: &Conversation, generation_prompt: bool, flags: u32) -> Result<Chat, Reject> {
        let flags =
            flags + u32::from(generation_prompt) * CHAT_GENERATION_PROMPT + u32::from(conversation.plain) * CHAT_PLAIN;
        let mut lender = Lender::default();
        let messages: Vec<RawMessage> = conversation.messages.iter().map(|message| lender.message(message)).collect();
        let tools = lender.list(&conversation.tools);
        let mut raw = RawChat { text: Str::NULL, trained: Slice::NULL, tokens: Slice::NULL, lost_reasoning: 0 };
        unsafe {
            refusal((self.host.chat)(self.host.context, Slice::of(&messages), tools, flags, &mut raw))?;
            Ok(Chat {
                text: FROM_HOST.text(raw.text).unwrap_or_default().to_owned(),
                trained: raw.trained.get().chunks_exact(2).map(|span| span[0]..span[1]).collect(),
                tokens: raw.tokens.get().to_vec(),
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
        Some(unsafe { (self.host.token_id)(self.host.context, Str::of(token)) }).filter(|id| *id != NO_TOKEN)
    }

    fn token_text(&self, id: u32) -> Option<String> {
        let text = unsafe { (self.host.token_text)(self.host.context, id) };
        unsafe { FROM_HOST.text(text) }.filter(|_| !text.ptr.is_null()).map(String::from)
    }
}

impl Host for Borrowed<'_> {
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject> {
        let mut ids = Slice::NULL;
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
        unsafe { (self.host.seed)(self.host.context) }
    }

    fn note(&mut self, event: &str) {
        unsafe { (self.host.note)(self.host.context, Str::of(event)) }
    }
}
