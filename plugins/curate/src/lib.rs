//! The steps that turn raw web text into a corpus. They use only what a third party's plugin has.
//!
//! A program links them in with `use recipe_curate as _;`.

mod blocklist;
mod c4;
mod chinese;
mod classify;
mod extract;
mod family;
mod fasttext;
mod fineweb;
mod gopher_quality;
mod gopher_repetition;
mod language;
mod ngrams;
mod quality;
mod redact;
mod rule;
mod text;

pub use blocklist::Blocklist;
pub use chinese::Chinese;
pub use classify::Classify;
pub use extract::Extract;
use family::Alone;
pub use language::Language;
pub use quality::Quality;
pub use redact::Redact;

recipe_core::register!(steps: Extract, Language, Classify, Blocklist, Redact, Chinese, Quality);
recipe_core::register!(
    steps: Alone<gopher_repetition::GopherRepetition>,
    Alone<gopher_quality::GopherQuality>,
    Alone<c4::C4>,
    Alone<fineweb::Fineweb>,
);
