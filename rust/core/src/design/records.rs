//! A copy of some of a table's rows, in another order.

use super::{Column, Element, Table};
use crate::Result;
use crate::runtime::simd::prefetch;
use crate::runtime::{ensure_memory, room_for, threads};
use std::ops::Range;

/// Each row's values lie side by side, so that moving it costs one cache miss and not one for each column.
pub(crate) struct Records<'a> {
    original: &'a Table<'a>,
    columns: Vec<Column<'a>>,
    /// Only its spare capacity is used. Level codes are stored as floats too.
    room: Vec<f64>,
}

impl<'a> Records<'a> {
    /// Room for `len` rows.
    pub fn new(original: &'a Table<'a>, len: usize) -> Result<Self> {
        let columns: Vec<_> = original.columns().copied().collect();
        ensure_memory(len * columns.len())?;
        Ok(Self { original, room: room_for(len * columns.len()), columns })
    }

    /// The rows whose `places` are within `wanted`, in the order of their places.
    ///
    /// # Safety
    /// Each number in `wanted` must occur in `places` exactly once.
    pub unsafe fn copy(&mut self, places: &[usize], wanted: Range<usize>) -> Result<Table<'_>> {
        let (columns, len, width) = (&self.columns[..], wanted.len(), self.columns.len());
        assert!(columns.iter().all(|column| column.len() == places.len()));
        let mut start = self.room.spare_capacity_mut()[..len * width].as_mut_ptr().cast::<f64>();
        let scatter = Scatter { columns, wanted, records: start };
        let run = if columns.iter().all(Column::is_float64) { Scatter::run::<true> } else { Scatter::run::<false> };
        // Long chunks keep the threads from writing to the same cache lines.
        let size = places.len().div_ceil(4 * threads::count()).max(1);
        threads::for_each(places.chunks(size), places.len() + 4 * len * width, |chunk, places| {
            // SAFETY: the columns were checked above, there is room for `wanted`, and no place is repeated.
            unsafe { run(&scatter, chunk * size, places) }
        })?;
        Ok(self.original.with_columns(len, |original| {
            // SAFETY: each of the `len` records was written, and has a float at this column's position.
            let copy = unsafe { Column::from_raw(start.cast(), len, 8 * width as isize, Element::F64) };
            start = start.wrapping_add(1);
            copy.with_precision_of(original)
        }))
    }
}

struct Scatter<'a> {
    columns: &'a [Column<'a>],
    wanted: Range<usize>,
    records: *mut f64,
}

// SAFETY: only `run` uses the pointer, and its callers keep to records of their own.
unsafe impl Sync for Scatter<'_> {}

impl Scatter<'_> {
    /// Writes the wanted ones among the rows from `first` on, which have these `places`, to their records.
    ///
    /// # Safety
    /// The columns must have these rows, and be of that type if `FLOAT64`. Nothing else may use those records.
    unsafe fn run<const FLOAT64: bool>(&self, first: usize, places: &[usize]) {
        const BLOCK: usize = 2048;
        const AHEAD: usize = 32;
        let (columns, records, wanted) = (self.columns, self.records, self.wanted.clone());
        let record = |place: usize| records.wrapping_add(place.wrapping_mul(columns.len()));
        let mut moves = vec![(0, 0); BLOCK.min(places.len()) + AHEAD];
        for (places, first) in places.chunks(BLOCK).zip((first..).step_by(BLOCK)) {
            let mut count = 0;
            for (row, place) in (first..).zip(places) {
                let own = place.wrapping_sub(wanted.start);
                moves[count] = (row, own);
                count += usize::from(own < wanted.len());
            }
            for (&(row, place), &(_, ahead)) in moves[..count].iter().zip(&moves[AHEAD..]) {
                prefetch(record(ahead).addr());
                prefetch(record(ahead.wrapping_add(1)).addr().wrapping_sub(1));
                for (j, column) in columns.iter().enumerate() {
                    // SAFETY: the caller's.
                    unsafe { record(place).add(j).write(column.get::<FLOAT64>(row)) };
                }
            }
        }
    }
}
