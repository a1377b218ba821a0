//! The processors that ship with `recipe`. They use only what a third party's plugin has.
//!
//! A program links them in with `use recipe_builtin as _;`. It can then create one by name, register its own,
//! and run recipes:
//!
//! ```
//! use recipe_builtin as _;
//! use recipe_core::prelude::*;
//! use recipe_core::{Recipe, Registry, RunOptions};
//!
//! struct Backwards;
//!
//! impl Processor for Backwards {
//!     const NAME: &str = "backwards";
//!     const ABOUT: &str = "Each text, last character first";
//!     const TOKENIZES: bool = false;
//!     type Options = NoOptions;
//!
//!     fn new(_: NoOptions, _: &dyn Vocabulary) -> Result<Self, String> {
//!         Ok(Self)
//!     }
//!
//!     fn columns(&self) -> Vec<Column> {
//!         vec![Column::new("text", Kind::Text)]
//!     }
//!
//!     fn process(&self, record: &Record, _: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
//!         out.push(&[Cell::Text(&record.text("text")?.chars().rev().collect::<String>())]);
//!         Ok(())
//!     }
//! }
//!
//! recipe_core::register!(Backwards);
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let sft = Registry::linked().create("sft", &serde_json::json!({"train_on": "last"}), &TestHost::new(&[]))?;
//!     assert_eq!(sft.columns()[0].name, "input_ids");
//!
//!     let folder = tempfile::tempdir()?;
//!     std::fs::write(folder.path().join("in.jsonl"), r#"{"text": "上海"}"#)?;
//!     let yaml = "{input: in.jsonl, processor: backwards, output: {path: out, format: jsonl}}";
//!     recipe_core::run(&Recipe::parse(yaml, folder.path())?, &RunOptions::default())?;
//!
//!     let written = std::fs::read_to_string(folder.path().join("out/data/train-00000-of-00001.jsonl"))?;
//!     assert_eq!(written, "{\"text\":\"海上\"}\n");
//!     Ok(())
//! }
//! ```

mod calls;
mod dpo;
mod kto;
mod mlm;
mod ppo;
mod prm;
mod pt;
mod rm;
mod seq2seq;
mod sft;
mod text;
mod token_classification;

pub use dpo::Dpo;
pub use kto::Kto;
pub use mlm::Mlm;
pub use ppo::Ppo;
pub use prm::Prm;
pub use pt::Pt;
pub use rm::Rm;
pub use seq2seq::Seq2Seq;
pub use sft::Sft;
pub use text::Text;
pub use token_classification::TokenClassification;

recipe_core::register!(Pt, Sft, Rm, Dpo, Kto, Prm, Ppo, Seq2Seq, TokenClassification, Mlm, Text);

use recipe_core::prelude::{Conversation, Reject};

/// Applies the `system` and `fold_system` options that every chat processor has.
fn set_system<'a>(conversation: &mut Conversation<'a>, system: &'a Option<String>, fold: bool) {
    if let Some(system) = system {
        conversation.default_system(system);
    }
    if fold {
        conversation.fold_system();
    }
}

/// What the label of a reply or a step says.
fn is_good(label: &str) -> Result<bool, Reject> {
    match label.trim().to_lowercase().as_str() {
        "true" | "1" | "1.0" | "+" => Ok(true),
        "false" | "0" | "0.0" | "-" => Ok(false),
        _ => Err(Reject::malformed("bad_label", format!("a label is {label:?}")).help("write true or false")),
    }
}
