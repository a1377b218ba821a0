//! The host's table for steps, as a plugin calls it.
//!
//! Every `unsafe` here trusts the plugin to keep the rules of `recipe.h`: it passes back the setup or the candidate that it
//! was given, and its pointers hold for the length of the call. What they lead to is checked.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::c_void;

use super::callbacks::{FROM_PLUGIN, garbled};
use crate::abi::{self, Context, Lender, RawChange, RawGauge, RawReject, RawStepHost, RawValue, Reader, Slice, Str};
use crate::example::Reach;
use crate::processor::{Reject, catch_panic};
use crate::step::{BadOption, Candidate, Gauge, GaugeId, Setup};

#[rustfmt::skip]
pub static HOST: RawStepHost = RawStepHost {
    size: size_of::<RawStepHost>(),
    label, open, gauge, declare_field, declare_batch_size, refuse,
    record, texts, rewrite, set, measure, note, reject,
};

/// What `setup` points at while a step is made.
pub struct Making<'a> {
    setup: &'a mut dyn Setup,
    pub fields: Vec<String>,
    pub batch_size: usize,
    pub refusal: Option<BadOption>,
    /// The last answer, which the plugin is still reading.
    answer: String,
}

impl<'a> Making<'a> {
    pub fn new(setup: &'a mut dyn Setup) -> Self {
        Self { setup, fields: Vec::new(), batch_size: 1, refusal: None, answer: String::new() }
    }
}

/// What a `candidate` points at while a step is applied.
pub struct Lent<'a> {
    candidate: &'a mut dyn Candidate,
    pub outcome: Option<Reject>,
    // What the plugin's views point into.
    lender: Lender,
    lists: Vec<Vec<Str>>,
    joined_texts: Vec<String>,
}

impl<'a> Lent<'a> {
    pub fn new(candidate: &'a mut dyn Candidate) -> Self {
        Self { candidate, outcome: None, lender: Lender::default(), lists: Vec::new(), joined_texts: Vec::new() }
    }
}

/// Serves a callback. A failure or a panic becomes the candidate's outcome.
///
/// # Safety
/// `context` is a [`Lent`] of a call that has not returned.
unsafe fn serve<T>(context: Context, work: impl FnOnce(&mut Lent) -> Result<T, Reject>) -> Option<T> {
    // SAFETY: it was made from a `&mut Lent`, which its owner does not touch meanwhile.
    let lent = unsafe { &mut *context.cast::<Lent>() };
    let outcome = catch_panic(|| work(lent)).unwrap_or_else(|panic| Err(Reject::failed(panic)));
    lent.outcome = lent.outcome.take().or_else(|| outcome.as_ref().err().cloned());
    outcome.ok()
}

/// # Safety
/// `context` is a [`Making`] of a call that has not returned.
unsafe fn making<'c>(context: Context) -> &'c mut Making<'c> {
    // SAFETY: it was made from a `&mut Making`, which its owner does not touch meanwhile.
    unsafe { &mut *context.cast() }
}

/// # Safety
/// As for [`Slice::get`].
unsafe fn copied(text: Str) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { text.get() }).into_owned()
}

unsafe extern "C" fn label(context: Context) -> Str {
    // SAFETY: the plugin passes its setup.
    let making = unsafe { making(context) };
    making.answer = making.setup.label();
    Str::of(&making.answer)
}

unsafe extern "C" fn open(context: Context, how: u32, name: Str, endings: Slice<Str>, out: *mut Str) -> u32 {
    // SAFETY: the plugin passes its setup and valid views.
    let (making, name, endings) =
        unsafe { (making(context), copied(name), Vec::from_iter(endings.get().iter().map(|ending| copied(*ending)))) };
    let endings: Vec<&str> = endings.iter().map(String::as_str).collect();
    let opened = catch_panic(|| {
        let path = match how {
            abi::OPEN_TEXT => return making.setup.text(&name),
            abi::OPEN_MODEL => making.setup.model(&name, &endings)?,
            _ => making.setup.file(&name)?,
        };
        path.into_os_string().into_string().map_err(|_| format!("the path of {name} is not UTF-8"))
    });
    let opened = opened.flatten();
    let is_done = opened.is_ok();
    making.answer = opened.unwrap_or_else(|problem| problem);
    // SAFETY: `out` is the plugin's place for the answer, which need not be initialised.
    unsafe { out.write(Str::of(&making.answer)) };
    is_done.into()
}

unsafe extern "C" fn gauge(context: Context, raw: &RawGauge) -> u32 {
    // SAFETY: the plugin passes its setup and a valid view.
    let (making, name) = unsafe { (making(context), copied(raw.name)) };
    let [min, max] = [raw.min, raw.max].map(|limit| (!limit.is_nan()).then_some(limit));
    making.setup.gauge(Gauge { name, scale: raw.scale, min, max }).0
}

unsafe extern "C" fn declare_field(context: Context, name: Str) {
    // SAFETY: the plugin passes its setup and a valid view.
    unsafe { making(context).fields.push(copied(name)) }
}

unsafe extern "C" fn declare_batch_size(context: Context, size: usize) {
    // SAFETY: the plugin passes its setup.
    unsafe { making(context).batch_size = size }
}

unsafe extern "C" fn refuse(context: Context, option: Str, problem: Str) {
    // SAFETY: the plugin passes its setup and valid views.
    unsafe { making(context).refusal = Some(BadOption::new(copied(option), copied(problem))) }
}

unsafe extern "C" fn record(context: Context, is_original: u32) -> *const RawValue {
    let lend = |lent: &mut Lent| {
        let record = if is_original != 0 { lent.candidate.original() } else { Some(lent.candidate.record()) };
        Ok(record.map(|record| lent.lender.list(std::slice::from_ref(&record.0)).ptr))
    };
    // SAFETY: the plugin passes its candidate.
    unsafe { serve(context, lend) }.flatten().unwrap_or(std::ptr::null())
}

unsafe extern "C" fn texts(context: Context) -> Slice<Str> {
    let lend = |lent: &mut Lent| {
        let mut views = Vec::new();
        for text in lent.candidate.texts() {
            views.push(Str::of(text.as_bytes()));
            if let Cow::Owned(joined) = text {
                lent.joined_texts.push(joined);
            }
        }
        let list = Slice::of(&views);
        lent.lists.push(views);
        Ok(list)
    };
    // SAFETY: the plugin passes its candidate.
    unsafe { serve(context, lend) }.unwrap_or(Slice::NULL)
}

unsafe extern "C" fn rewrite(context: Context, reach: u32, change: RawChange, state: *mut c_void) {
    let reach = if reach == abi::REACH_EVERYTHING { Reach::Everything } else { Reach::Prose };
    let work = |lent: &mut Lent| {
        let mut outcome = Ok(());
        lent.candidate.rewrite(reach, &mut |text| {
            // SAFETY: the function and its state are the plugin's own, and its answer is copied before the next call.
            let changed = unsafe { Some(change(state, Str::of(text))).filter(|changed| !changed.ptr.is_null())? };
            // SAFETY: as above.
            let changed = unsafe { FROM_PLUGIN.text(changed) };
            if changed.is_none() {
                outcome = Err(garbled());
            }
            changed.map(String::from)
        });
        outcome
    };
    // SAFETY: the plugin passes its candidate.
    unsafe { serve(context, work) };
}

unsafe extern "C" fn set(context: Context, name: Str, value: Option<&RawValue>) {
    // SAFETY: the plugin passes its candidate and valid views. They may point into the record, so they are copied first.
    unsafe {
        serve(context, |lent| {
            let name = copied(name);
            match value {
                Some(value) => lent.candidate.set(&name, FROM_PLUGIN.value(value).ok_or_else(garbled)?.to_static()),
                None => lent.candidate.remove(&name),
            }
            Ok(())
        })
    };
}

unsafe extern "C" fn measure(context: Context, gauge: u32, score: f64, passes: u32) {
    // SAFETY: the plugin passes its candidate.
    unsafe { (*context.cast::<Lent>()).candidate.measure(GaugeId(gauge), score, passes != 0) }
}

unsafe extern "C" fn note(context: Context, event: Str) {
    // SAFETY: the plugin passes its candidate and a valid view.
    unsafe { (*context.cast::<Lent>()).candidate.note(&copied(event)) }
}

unsafe extern "C" fn reject(context: Context, why: &RawReject) {
    // SAFETY: the plugin passes its candidate and valid views.
    unsafe { serve::<()>(context, |_| Err(Reader::reject(why))) };
}
