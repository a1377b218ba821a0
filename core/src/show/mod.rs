//! Rows and outputs as people look at them.

mod images;
mod inspect;
mod report;
mod view;

pub use inspect::{Inspection, Lengths, inspect, inspect_row, read_split};
pub(crate) use report::report;
pub use view::{ColumnView, Piece, RowView, grouped, printable};
