//! Decides, over a whole corpus, which rows are written where and in what order. The work is cut into rounds of tasks
//! that share nothing but files, so the corpus may be larger than one machine.

mod contamination;
mod copies;
mod deal;
mod dedup;
mod draws;
mod feed;
mod inbox;
mod letters;
mod likeness;
mod lots;
mod minhash;
mod mix;
mod near;
mod outbox;
mod picks;
mod rounds;
mod sample;
mod saved;
mod saving;
mod selector;
mod sift;
mod slices;
mod splits;
mod spool;
mod spools;
mod survey;
mod tasks;
mod units;

pub use contamination::{CONTAMINATED, ContaminationIndex, EvaluationText, IndexBuilder, Overlap, Purpose, Tally};
pub use feed::{RowBatch, RowFeed};
pub use likeness::{Voice, Wording};
pub use minhash::meeting_keys;
pub use outbox::Desk;
pub use rounds::Round;
pub use saved::{INDEX_FOLDER, INDEX_VERSION, SavedPart, index_parts};
pub use selector::{Dropped, Handed, Selector, SliceSize, Summary};
pub use slices::Selection;
pub use spool::{Entry, Origin, Outline, RecordKeys, SpoolWriter, Spooled};
pub use spools::Spools;
pub use survey::{Setting, Survey, Unit};
