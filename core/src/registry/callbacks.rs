//! The host's table, as a plugin calls it.
//!
//! Every `unsafe` here trusts the plugin to keep the rules of `recipe.h`: it passes back the context that it was given, and
//! its pointers hold for the length of the call. What they lead to is checked.
#![allow(unsafe_code)]

use crate::abi::{
    self, Context, Lender, RawCells, RawChat, RawConversation, RawHost, RawMessage, RawReject, RawValue, Reader, Slice,
    Str,
};
use crate::processor::{Chat, Column, Host, Kind, Record, Reject, Rows, Vocabulary, catch_panic};

pub const FROM_PLUGIN: Reader = Reader(|bytes| simdutf8::basic::from_utf8(bytes).ok());

pub enum Stage<'a> {
    Create(&'a dyn Vocabulary),
    Process(&'a mut dyn Host, &'a mut Rows),
}

/// What the host table's `context` points at during one call into the plugin.
pub struct Call<'a> {
    stage: Stage<'a>,
    pub outcome: Option<Reject>,
    pub columns: Vec<Column>,
    pub fields: Vec<String>,
    // The last answers, which the plugin is still reading.
    chat: Chat,
    edges: Vec<usize>,
    refusal: Option<Refusal>,
}

struct Refusal {
    view: RawReject,
    /// Holds the text that the view points to.
    _reject: Reject,
}

pub fn garbled() -> Reject {
    Reject::failed("passed text that is not UTF-8, or a kind, role or part that does not exist")
}

impl<'a> Call<'a> {
    pub fn new(stage: Stage<'a>) -> Self {
        let (columns, fields, edges) = (Vec::new(), Vec::new(), Vec::new());
        Self { stage, outcome: None, columns, fields, chat: Chat::default(), edges, refusal: None }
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

    /// Calls `plugin` with a view of `value` and with the host's table.
    pub fn run<T>(&mut self, value: &Record, plugin: impl FnOnce(&RawValue, &RawHost) -> T) -> T {
        let specials = self.vocabulary().specials();
        let [bos, eos, pad, mask] =
            [specials.bos, specials.eos, specials.pad, specials.mask].map(|id| id.unwrap_or(abi::NO_TOKEN));
        let [prefix, suffix, control] = [&specials.prefix, &specials.suffix, &specials.control].map(Slice::of);
        #[rustfmt::skip]
        let host = RawHost {
            size: size_of::<RawHost>(), vocabulary_size: specials.size, context: std::ptr::from_mut(self).cast(),
            bos, eos, pad, mask, prefix, suffix, control,
            token_id, token_text, reject, declare_column, declare_field, encode, chat, seed, note, emit, conversation,
        };
        let mut lender = Lender::default();
        plugin(&lender.value("", &value.0), &host)
    }

    /// Serves a callback. A failure or a panic becomes the outcome of the whole call.
    fn serve<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Reject>) -> Option<T> {
        match catch_panic(|| work(self)).unwrap_or_else(|panic| Err(Reject::failed(panic))) {
            Ok(answer) => Some(answer),
            Err(reject) => {
                self.outcome.get_or_insert(reject);
                None
            }
        }
    }

    /// Serves a callback whose refusal is the plugin's to handle.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<(), Reject>) -> *const RawReject {
        let outcome = catch_panic(|| work(self)).unwrap_or_else(|panic| Err(Reject::failed(panic)));
        self.refusal = outcome.err().map(|reject| Refusal { view: Lender::reject(&reject), _reject: reject });
        self.refusal.as_ref().map_or(std::ptr::null(), |refusal| &refusal.view)
    }
}

/// # Safety
/// `context` is that of a [`Call::run`] which has not returned.
unsafe fn call_at<'c>(context: Context) -> &'c mut Call<'c> {
    // SAFETY: `run` made it from a `&mut Call`, which it does not touch meanwhile.
    unsafe { &mut *context.cast() }
}

/// # Safety
/// As for [`call_at`] and [`Slice::get`].
unsafe fn with_text<'c>(context: Context, text: Str) -> (&'c mut Call<'c>, Result<&'c str, Reject>) {
    // SAFETY: the caller's promise.
    unsafe { (call_at(context), FROM_PLUGIN.text(text).ok_or_else(garbled)) }
}

unsafe extern "C" fn token_id(context: Context, token: Str) -> u32 {
    // SAFETY: the plugin passes its context and a valid view.
    let (call, token) = unsafe { with_text(context, token) };
    call.serve(|call| Ok(call.vocabulary().token_id(token?))).flatten().unwrap_or(abi::NO_TOKEN)
}

unsafe extern "C" fn token_text(context: Context, id: u32) -> Str {
    // SAFETY: the plugin passes its context.
    let call = unsafe { call_at(context) };
    match call.serve(|call| Ok(call.vocabulary().token_text(id))).flatten() {
        Some(text) => {
            call.chat.text = text;
            Str::of(&call.chat.text)
        }
        None => Str::NULL,
    }
}

unsafe extern "C" fn reject(context: Context, why: &RawReject) {
    // SAFETY: the plugin passes its context and valid views.
    let (call, why) = unsafe { (call_at(context), Reader::reject(why)) };
    call.outcome.get_or_insert(why);
}

unsafe extern "C" fn declare_column(context: Context, name: Str, kind: u32, flags: u32) {
    // SAFETY: the plugin passes its context and a valid view.
    let (call, name) = unsafe { with_text(context, name) };
    call.serve(|call| {
        call.columns.push(Column {
            name: name?.into(),
            kind: *Kind::ALL.get(kind as usize).ok_or_else(garbled)?,
            optional: flags & abi::COLUMN_OPTIONAL != 0,
            hidden: flags & abi::COLUMN_HIDDEN != 0,
        });
        Ok(())
    });
}

unsafe extern "C" fn declare_field(context: Context, name: Str) {
    // SAFETY: the plugin passes its context and a valid view.
    let (call, name) = unsafe { with_text(context, name) };
    call.serve(|call| {
        call.fields.push(name?.into());
        Ok(())
    });
}

unsafe extern "C" fn encode(context: Context, text: Str, out: *mut Slice<u32>) -> *const RawReject {
    // SAFETY: the plugin passes its context and a valid view.
    let (call, text) = unsafe { with_text(context, text) };
    call.attempt(|call| {
        let mut ids = Vec::new();
        call.working()?.0.encode(text?, &mut ids)?;
        call.chat.tokens = ids;
        // SAFETY: `out` is the plugin's place for the answer, which need not be initialised.
        unsafe { out.write(Slice::of(&call.chat.tokens)) };
        Ok(())
    })
}

unsafe extern "C" fn chat(
    context: Context,
    messages: Slice<RawMessage>,
    tools: Slice<RawValue>,
    flags: u32,
    out: *mut RawChat,
) -> *const RawReject {
    let lent = RawConversation { messages, details: Slice::NULL, tools, template_args: Slice::NULL };
    let mut no_weights = Slice::NULL;
    // SAFETY: the plugin's arguments, passed on as they came.
    unsafe { conversation(context, &lent, flags, out, &mut no_weights) }
}

unsafe extern "C" fn conversation(
    context: Context,
    lent: &RawConversation,
    flags: u32,
    out: *mut RawChat,
    weights: *mut Slice<f32>,
) -> *const RawReject {
    // SAFETY: the plugin passes its context and valid views.
    let (call, conversation) = unsafe { (call_at(context), FROM_PLUGIN.conversation(lent, flags)) };
    call.attempt(|call| {
        let (conversation, host) = (conversation.ok_or_else(garbled)?, call.working()?.0);
        let generation_prompt = flags & abi::CHAT_GENERATION_PROMPT != 0;
        call.chat = if flags & abi::CHAT_TOKENS != 0 {
            host.encode_chat(&conversation, generation_prompt)?
        } else {
            host.render(&conversation, generation_prompt)?
        };
        call.edges = call.chat.trained.iter().flat_map(|span| [span.start, span.end]).collect();
        let answer = RawChat {
            text: Str::of(&call.chat.text),
            trained: Slice::of(&call.edges),
            tokens: Slice::of(&call.chat.tokens),
            lost_reasoning: call.chat.lost_reasoning.into(),
        };
        // SAFETY: these are the plugin's places for the answer, which need not be initialised.
        unsafe {
            out.write(answer);
            weights.write(Slice::of(&call.chat.weights));
        }
        Ok(())
    })
}

unsafe extern "C" fn seed(context: Context) -> u64 {
    // SAFETY: the plugin passes its context.
    let call = unsafe { call_at(context) };
    call.serve(|call| Ok(call.working()?.0.seed())).unwrap_or(0)
}

unsafe extern "C" fn note(context: Context, event: Str) {
    // SAFETY: the plugin passes its context and a valid view.
    let (call, event) = unsafe { with_text(context, event) };
    call.serve(|call| {
        call.working()?.0.note(event?);
        Ok(())
    });
}

unsafe extern "C" fn emit(context: Context, columns: *const RawCells, count: usize) {
    // SAFETY: the plugin passes its context, and a pointer to `count` columns.
    let (call, columns) = unsafe { (call_at(context), Slice { ptr: columns, len: count }.get()) };
    call.serve(|call| {
        let rows = call.working()?.1;
        if columns.len() != rows.columns.len() {
            return Err(Reject::failed(format!(
                "made ragged columns: {} for the {} declared",
                columns.len(),
                rows.columns.len()
            )));
        }
        for (cells, raw) in rows.columns.iter_mut().zip(columns) {
            // SAFETY: the views hold for the length of the call. Their offsets are checked with the rows.
            let (ends, words, bytes) = unsafe { (raw.ends.get(), raw.words.get(), raw.bytes.get()) };
            let base = cells.words.len() + cells.bytes.len();
            cells.ends.extend(ends.iter().map(|end| end.saturating_add(base)));
            cells.words.extend_from_slice(words);
            cells.bytes.extend_from_slice(bytes);
        }
        Ok(())
    });
}
