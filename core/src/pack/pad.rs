use crate::config::{Pad, PadTo, Side};

/// Pads as transformers' collators do.
///
/// ```
/// use recipe_core::config::Side;
/// use recipe_core::pack::Padding;
///
/// let padding = Padding { length: None, multiple_of: 4, side: Side::Left };
/// assert_eq!(padding.pad(&[vec![7, 8, 9], vec![5]], -100), [[-100, 7, 8, 9], [-100, -100, -100, 5]]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Padding {
    /// None pads to the longest row of the batch. A longer row is never cut.
    pub length: Option<usize>,
    pub multiple_of: usize,
    pub side: Side,
}

impl Padding {
    pub(crate) fn new(keys: &Pad, max_length: Option<usize>) -> Self {
        Self {
            length: max_length.filter(|_| keys.to == PadTo::MaxLength),
            multiple_of: keys.multiple_of.get(),
            side: keys.side,
        }
    }

    /// The length that a batch with these rows is padded to.
    pub fn width(&self, lengths: impl IntoIterator<Item = usize>) -> usize {
        self.length.unwrap_or_else(|| lengths.into_iter().max().unwrap_or(0)).next_multiple_of(self.multiple_of.max(1))
    }

    /// How much goes before and after a row.
    pub fn margins(&self, length: usize, width: usize) -> (usize, usize) {
        let missing = width.saturating_sub(length);
        if self.side == Side::Left { (missing, 0) } else { (0, missing) }
    }

    /// Pads one column of one batch: ids with the pad token, masks with 0, labels with -100.
    pub fn pad<T: Copy>(&self, rows: &[impl AsRef<[T]>], fill: T) -> Vec<Vec<T>> {
        let width = self.width(rows.iter().map(|row| row.as_ref().len()));
        let pad = |row: &[T]| {
            let (before, after) = self.margins(row.len(), width);
            [&vec![fill; before], row, &vec![fill; after]].concat()
        };
        rows.iter().map(|row| pad(row.as_ref())).collect()
    }
}
