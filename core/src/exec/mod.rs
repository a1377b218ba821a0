//! A run: its plan, the tasks of its stages, their receipts, and the commit of its output.

mod blocks;
mod commit;
mod encode;
mod existing;
mod finish;
mod flow;
mod folder;
mod images;
mod lock;
mod notices;
mod options;
mod plan;
mod progress;
mod reader;
mod receipt;
mod select;
mod shards;
mod sink;
mod stages;
mod stamp;
mod stats;
mod tasks;
mod workers;
mod write;

pub use folder::{Claim, Folder, saved_plan};
pub use options::{RunOptions, Stage};
pub use plan::Plan;
pub use progress::Progress;
pub use stages::{Ending, run_stages};
pub use stats::stats;
