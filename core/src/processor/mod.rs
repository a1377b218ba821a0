//! What a processor's author works with. Nothing here needs the engine.

mod conversation;
mod host;
mod kept;
pub mod names;
mod record;
mod reject;
mod rows;
pub mod testing;

pub use conversation::{Conversation, Message, Part, Role, THINK_CLOSES, THINK_OPENS, Weight, rounds};
pub use host::{Chat, Host, Specials, Vocabulary};
pub use kept::{ALL_FIELDS, KeptField, KeptType, kept_cell, kept_text};
pub use names::same_name;
pub(crate) use record::not_text;
pub use record::{Record, Value, as_text, field, float_text, json_text, object, parse_json, set_member};
pub use reject::{Reject, Verdict};
pub use rows::{Cell, Cells, Column, IGNORED, Kind, Rows, TRAINED};

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::example::{Example, Ledger, Shape};

/// Turns one record into zero or more rows. `register!` links it in; `export!` makes it a plugin.
pub trait Processor: Sized + Send + Sync + 'static {
    /// The name that recipes use.
    const NAME: &'static str;
    /// One line for `recipe list`.
    const ABOUT: &'static str;
    /// False if recipes may leave the tokenizer out.
    const TOKENIZES: bool = true;
    /// The kind of example that [`Processor::process_example`] gets. The engine then accounts for every key of a record.
    const TAKES: Shape = Shape::Raw;
    /// What the recipe may set under the name. Doc comments on the fields show in `recipe list`.
    type Options: DeserializeOwned + JsonSchema;

    /// Checks the options against the tokenizer, before any record is read.
    fn new(options: Self::Options, vocabulary: &dyn Vocabulary) -> Result<Self, String>;

    /// The columns of every row, in the order of [`Rows::push`].
    fn columns(&self) -> Vec<Column>;

    /// The top-level fields that it reads beside its example. For raw records, empty means all.
    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    /// Turns a raw record into rows. Write either this, or `TAKES` and [`Processor::process_example`].
    ///
    /// Both run on many threads at once, and must depend on the record and [`Host::seed`] alone.
    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        let example = crate::shapes::recognise(record, Self::TAKES, &self.fields(), &mut Ledger::default())?;
        self.process_example(example, record, host, out)
    }

    /// Turns an example of the shape `TAKES` into rows. `record` has the other fields.
    fn process_example(
        &self,
        _example: Example,
        _record: &Record,
        _host: &mut dyn Host,
        _out: &mut Rows,
    ) -> Result<(), Reject> {
        Err(Reject::failed("implements neither `process` nor `process_example`"))
    }
}

/// The options of a processor that has none.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

/// A processor with its options applied, whether it is linked in or loaded.
pub trait Instance: Send + Sync {
    fn columns(&self) -> Vec<Column>;
    fn fields(&self) -> Vec<String>;
    fn takes(&self) -> Shape;
    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject>;

    /// As `process`, for a caller that has recognised the record already.
    fn process_example(&self, _: Example, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        self.process(record, host, out)
    }
}

struct Configured<P>(P);

impl<P: Processor> Instance for Configured<P> {
    fn columns(&self) -> Vec<Column> {
        self.0.columns()
    }

    fn fields(&self) -> Vec<String> {
        self.0.fields()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        self.0.process(record, host, out)
    }

    fn process_example(
        &self,
        example: Example,
        record: &Record,
        host: &mut dyn Host,
        out: &mut Rows,
    ) -> Result<(), Reject> {
        match P::TAKES {
            Shape::Raw => self.0.process(record, host, out),
            _ => self.0.process_example(example, record, host, out),
        }
    }

    fn takes(&self) -> Shape {
        P::TAKES
    }
}

type Create = fn(&serde_json::Value, &dyn Vocabulary) -> Result<Box<dyn Instance>, String>;

/// Describes a processor and makes instances of it.
#[derive(Clone, Copy)]
pub struct Factory {
    pub name: &'static str,
    pub about: &'static str,
    pub tokenizes: bool,
    pub takes: Shape,
    /// The JSON Schema of the options.
    pub schema: fn() -> serde_json::Value,
    pub create: Create,
}

/// The JSON Schema of some options, with nothing referred to.
pub(crate) fn options_schema<Options: JsonSchema>() -> serde_json::Value {
    let settings = schemars::generate::SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Options>().to_value()
}

impl Factory {
    pub const fn of<P: Processor>() -> Self {
        Self {
            name: P::NAME,
            about: P::ABOUT,
            tokenizes: P::TOKENIZES,
            takes: P::TAKES,
            schema: options_schema::<P::Options>,
            create: |options, vocabulary| {
                let options = P::Options::deserialize(options).map_err(|error| error.to_string())?;
                Ok(Box::new(Configured(P::new(options, vocabulary)?)))
            },
        }
    }
}

inventory::collect!(Factory);

/// Links processors or steps into the program, under their names: `register!(AProcessor)`, `register!(steps: AStep)`.
#[macro_export]
macro_rules! register {
    (steps: $($step:ty),+ $(,)?) => {
        $($crate::inventory::submit! { $crate::step::StepFactory::of::<$step>() })+
    };
    ($($processor:ty),+ $(,)?) => {
        $($crate::inventory::submit! { $crate::processor::Factory::of::<$processor>() })+
    };
}

/// Runs `work`, and turns a panic into its message.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("no message"))
    })
}

/// The `index`th random number that follows from `seed` (SplitMix64). There is no stream, so order cannot matter.
pub fn random(seed: u64, index: u64) -> u64 {
    let mut mixed = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15));
    mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ (mixed >> 31)
}

/// [`random`] as a number from 0 up to, but not including, 1.
pub fn random_fraction(seed: u64, index: u64) -> f64 {
    (random(seed, index) >> 11) as f64 / (1u64 << 53) as f64
}
