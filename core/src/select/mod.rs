//! Decides, over a whole corpus, which rows are written where and in what order. It reads only small fixed-size
//! entries, and sorts them on disk, so the corpus may be larger than memory.

mod contamination;
mod dedup;
mod disk;
mod likeness;
mod lots;
mod minhash;
mod mix;
mod near;
mod picks;
mod sample;
mod saved;
mod selector;
mod sorter;
mod splits;
mod spool;
mod spools;
mod units;

pub use contamination::{CONTAMINATED, ContaminationIndex, EvaluationText, IndexBuilder, Overlap, Purpose, Tally};
pub use likeness::{Voice, Wording};
pub use minhash::meeting_keys;
pub use picks::{Pick, SliceSize};
pub use saved::{INDEX_FOLDER, INDEX_VERSION, index_parts};
pub use selector::{Dropped, Selection, Selector};
pub use spool::{Entry, Origin, RecordKeys, SpoolWriter, Spooled};
pub use spools::Spools;
