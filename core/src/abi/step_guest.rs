//! A step's side of the boundary: what `export!` puts behind its C table.
//!
//! Every `unsafe` here rests on the host's promise in `recipe.h`: what it passes in holds until our function returns, and
//! a view of a record holds until we change that record, which takes `&mut self`.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::PathBuf;

use super::guest::{Export, Exports, FROM_HOST, drop_boxed, lent_options};
use super::*;
use crate::example::Reach;
use crate::processor::{Record, Value, catch_panic};
use crate::step::{BadOption, Candidate, Gauge, GaugeId, Setup, StepFactory, StepInstance, verdicts};

impl Exports<RawStep, StepFactory> {
    pub fn of_steps(factories: &[StepFactory]) -> Self {
        let export = |factory: &StepFactory| {
            let schema = (factory.schema)().to_string();
            let table = RawStep {
                size: size_of::<RawStep>(),
                name: Str::of(factory.name),
                about: Str::of(factory.about),
                options_schema: Str::of(&schema),
                conceals: factory.conceals.into(),
                create: Some(create),
                apply: Some(apply),
                destroy: Some(drop_boxed::<Box<dyn StepInstance>>),
            };
            Export { table, factory: *factory, _schema: schema }
        };
        Self(factories.iter().map(export).collect())
    }
}

unsafe extern "C" fn create(
    table: *const RawStep,
    options: &RawValue,
    context: Context,
    host: &RawStepHost,
) -> *mut c_void {
    let created = catch_panic(|| {
        if host.size < size_of::<RawStepHost>() {
            return Err(BadOption::new("", "needs a newer version of recipe"));
        }
        let options = lent_options(options).map_err(|reject| BadOption::new("", reject))?;
        // SAFETY: the host passes back the pointer that `Exports::at` gave it, which leads to a static `Export`.
        let factory = unsafe { (*table.cast::<Export<RawStep, StepFactory>>()).factory };
        let instance = (factory.create)(&options, &mut LentSetup { host, context })?;
        // SAFETY: the context is the host's own, and it copies the names.
        unsafe {
            (host.declare_batch_size)(context, instance.batch_size());
            for name in instance.fields() {
                (host.declare_field)(context, Str::of(&name));
            }
        }
        Ok(instance)
    });
    match created.unwrap_or_else(|panic| Err(BadOption::new("", panic))) {
        Ok(instance) => Box::into_raw(Box::new(instance)).cast(),
        Err(bad) => {
            // SAFETY: the texts outlive the call, and the host copies them.
            unsafe { (host.refuse)(context, Str::of(&bad.key), Str::of(&bad.problem)) };
            std::ptr::null_mut()
        }
    }
}

unsafe extern "C" fn apply(instance: *const c_void, contexts: *const Context, count: usize, host: &RawStepHost) {
    // SAFETY: the host passes back what `create` returned, with a pointer to `count` candidates.
    let (instance, contexts) =
        unsafe { (&*instance.cast::<Box<dyn StepInstance>>(), Slice { ptr: contexts, len: count }.get()) };
    let lend = |context: &Context| LentCandidate { host, context: *context, records: Default::default() };
    let mut lent: Vec<LentCandidate> = contexts.iter().map(lend).collect();
    let mut candidates: Vec<&mut dyn Candidate> = lent.iter_mut().map(|candidate| candidate as _).collect();
    for (context, verdict) in contexts.iter().zip(verdicts(&**instance, &mut candidates)) {
        if let Err(reject) = verdict {
            // SAFETY: the view points into `reject`, which outlives the call.
            unsafe { (host.reject)(*context, &Lender::reject(&reject)) };
        }
    }
}

struct LentSetup<'a> {
    host: &'a RawStepHost,
    context: Context,
}

impl LentSetup<'_> {
    fn open(&self, how: u32, name: &str, endings: &[&str]) -> Result<String, String> {
        let (endings, mut answer) = (Vec::from_iter(endings.iter().map(|ending| Str::of(*ending))), Str::NULL);
        // SAFETY: the texts outlive the call, and the answer is copied before any other.
        unsafe {
            let is_done = (self.host.open)(self.context, how, Str::of(name), Slice::of(&endings), &mut answer) != 0;
            let answer = FROM_HOST.text(answer).unwrap_or_default().to_owned();
            if is_done { Ok(answer) } else { Err(answer) }
        }
    }
}

impl Setup for LentSetup<'_> {
    fn label(&self) -> String {
        // SAFETY: the answer is copied before any other call.
        unsafe { FROM_HOST.text((self.host.label)(self.context)) }.unwrap_or_default().to_owned()
    }

    fn file(&mut self, name: &str) -> Result<PathBuf, String> {
        self.open(OPEN_FILE, name, &[]).map(PathBuf::from)
    }

    fn text(&mut self, name: &str) -> Result<String, String> {
        self.open(OPEN_TEXT, name, &[])
    }

    fn model(&mut self, name: &str, endings: &[&str]) -> Result<PathBuf, String> {
        self.open(OPEN_MODEL, name, endings).map(PathBuf::from)
    }

    fn gauge(&mut self, gauge: Gauge) -> GaugeId {
        let [min, max] = [gauge.min, gauge.max].map(|limit| limit.unwrap_or(f64::NAN));
        let raw = RawGauge { name: Str::of(&gauge.name), scale: gauge.scale, min, max };
        // SAFETY: the name outlives the call, and the host copies it.
        GaugeId(unsafe { (self.host.gauge)(self.context, &raw) })
    }
}

struct LentCandidate<'a> {
    host: &'a RawStepHost,
    context: Context,
    /// The record and the original, once they are asked for. They are forgotten before each change.
    records: [OnceCell<Option<Record<'a>>>; 2],
}

impl LentCandidate<'_> {
    fn fetched(&self, is_original: bool) -> Option<&Record<'_>> {
        // SAFETY: the answer is null, or holds until the next change.
        let fetch =
            || unsafe { FROM_HOST.value((self.host.record)(self.context, is_original.into()).as_ref()?).map(Record) };
        self.records[usize::from(is_original)].get_or_init(fetch).as_ref()
    }

    fn put(&mut self, name: &str, value: Option<&Value>) {
        self.records = Default::default();
        let mut lender = Lender::default();
        let lent = value.map(|value| lender.value("", value));
        // SAFETY: the name, the value and the lender outlive the call, and the host copies what they hold.
        unsafe { (self.host.set)(self.context, Str::of(name), lent.as_ref()) }
    }
}

struct Rewriting<'c> {
    change: &'c mut dyn FnMut(&str) -> Option<String>,
    /// The host reads it after `change_text` has returned.
    last: String,
    /// It may not unwind through the host, so it waits here.
    panic: Option<Box<dyn std::any::Any + Send>>,
}

unsafe extern "C" fn change_text(state: *mut c_void, text: Str) -> Str {
    // SAFETY: the host passes back the state that `rewrite` gave it, with a text that holds for this call.
    let (state, text) = unsafe { (&mut *state.cast::<Rewriting>(), FROM_HOST.text(text).unwrap_or_default()) };
    match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| (state.change)(text))) {
        Ok(Some(changed)) => {
            state.last = changed;
            return Str::of(&state.last);
        }
        Ok(None) => {}
        Err(panic) => state.panic = Some(panic),
    }
    Str::NULL
}

impl Candidate for LentCandidate<'_> {
    fn record(&self) -> &Record<'_> {
        self.fetched(false).expect("the record has a value that this plugin cannot read; rebuild it")
    }

    fn original(&self) -> Option<&Record<'_>> {
        self.fetched(true)
    }

    fn texts(&self) -> Vec<Cow<'_, str>> {
        // SAFETY: the views hold until the next change.
        unsafe {
            let views = (self.host.texts)(self.context).get();
            views.iter().map(|view| FROM_HOST.text(*view).unwrap_or_default().into()).collect()
        }
    }

    fn rewrite(&mut self, reach: Reach, change: &mut dyn FnMut(&str) -> Option<String>) {
        self.records = Default::default();
        let mut state = Rewriting { change, last: String::new(), panic: None };
        let reach = if reach == Reach::Everything { REACH_EVERYTHING } else { REACH_PROSE };
        // SAFETY: the state outlives the call, and is what `change_text` expects.
        unsafe { (self.host.rewrite)(self.context, reach, change_text, std::ptr::from_mut(&mut state).cast()) };
        if let Some(panic) = state.panic {
            std::panic::resume_unwind(panic);
        }
    }

    fn set(&mut self, name: &str, value: Value<'static>) {
        self.put(name, Some(&value));
    }

    fn remove(&mut self, name: &str) {
        self.put(name, None);
    }

    fn measure(&self, gauge: GaugeId, score: f64, passes: bool) {
        // SAFETY: the context is the host's own.
        unsafe { (self.host.measure)(self.context, gauge.0, score, passes.into()) }
    }

    fn note(&self, event: &str) {
        // SAFETY: the event outlives the call, and the host copies it.
        unsafe { (self.host.note)(self.context, Str::of(event)) }
    }
}
