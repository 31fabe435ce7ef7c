//! A few columns of a tile, aligned and padded so that kernels need no remainder loop.

use std::cell::RefCell;
use std::ops::Range;

/// The most rows in a tile.
pub const TILE: usize = 256;
/// Columns are padded to a multiple of this: four of the widest vectors.
pub const PAD: usize = 32;
/// The values in the widest vector. A kernel that takes one at a time need go no further than a multiple of this.
pub const LANES: usize = 8;

/// Up to this many buffers of up to this length are kept for reuse. Otherwise a small fit spends a
/// quarter of its time in the allocator.
const MOST_SPARES: usize = 8;
const LONGEST_SPARE: usize = 1 << 13;

thread_local! {
    static SPARES: RefCell<Vec<Vec<f64>>> = const { RefCell::new(Vec::new()) };
}

pub struct Panel {
    values: Vec<f64>,
    used: Range<usize>,
    stride: usize,
    /// The padded length of every column.
    height: usize,
}

impl Drop for Panel {
    fn drop(&mut self) {
        if (1..=LONGEST_SPARE).contains(&self.values.capacity()) {
            SPARES.with_borrow_mut(|spares| {
                spares.extend((spares.len() < MOST_SPARES).then(|| std::mem::take(&mut self.values)))
            });
        }
    }
}

impl Panel {
    /// Columns of zeros.
    pub fn new(rows: usize, columns: usize) -> Self {
        let mut panel = Self::scratch(rows, columns);
        panel.values[panel.used.clone()].fill(0.0);
        panel
    }

    /// Columns that hold whatever an earlier panel left, to be written before they are read.
    #[inline(always)]
    pub fn scratch(rows: usize, columns: usize) -> Self {
        let height = rows.next_multiple_of(PAD);
        // One spare cache line keeps the columns from competing for the same cache sets.
        let stride = height + 8;
        let (mut values, mut start) = (vec![], 0);
        if columns > 0 {
            values = SPARES.with_borrow_mut(Vec::pop).unwrap_or_default();
            values.resize(values.len().max(stride * columns + 8), 0.0);
            start = values.as_ptr().align_offset(64).min(8);
        }
        if cfg!(debug_assertions) {
            values.fill(f64::NAN);
        }
        Self { values, used: start..start + stride * columns, stride, height }
    }

    #[inline(always)]
    pub fn column(&self, j: usize) -> &[f64] {
        &self.values[self.used.start + j * self.stride..self.used.end][..self.height]
    }

    #[inline(always)]
    pub fn column_mut(&mut self, j: usize) -> &mut [f64] {
        &mut self.values[self.used.start + j * self.stride..self.used.end][..self.height]
    }

    /// The same `len` rows of each column in turn.
    #[inline(always)]
    pub fn rows(&self, first: usize, len: usize) -> impl Iterator<Item = &[f64]> {
        self.values[self.used.clone()].chunks_exact(self.stride).map(move |column| &column[first..first + len])
    }

    #[inline(always)]
    pub fn columns_mut(&mut self) -> impl DoubleEndedIterator<Item = &mut [f64]> {
        let height = self.height;
        self.values[self.used.clone()].chunks_exact_mut(self.stride).map(move |column| &mut column[..height])
    }

    /// The first `N` columns, which must exist.
    pub fn split<const N: usize>(&mut self) -> [&mut [f64]; N] {
        let mut columns = self.columns_mut();
        std::array::from_fn(|_| columns.next().unwrap_or_default())
    }
}
