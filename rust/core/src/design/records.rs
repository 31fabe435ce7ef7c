//! A copy of some of a table's rows, in another order.

use super::{Column, Element, Rows, Span, Table};
use crate::Result;
use crate::kernels::panel::{Panel, TILE};
use crate::runtime::simd::{prefetch_near, prefetch_run};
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
    pub unsafe fn copy(&mut self, places: &[u32], wanted: Range<usize>) -> Result<Copied<'_>> {
        let (columns, len, width) = (&self.columns[..], wanted.len(), self.columns.len());
        assert!(columns.iter().all(|column| column.len() == places.len()));
        let start = self.room.spare_capacity_mut()[..len * width].as_mut_ptr().cast::<f64>();
        let scatter = Scatter { columns, wanted, records: start };
        let run = if columns.iter().all(Column::is_float64) { Scatter::run::<true> } else { Scatter::run::<false> };
        // Long chunks keep the threads from writing to the same cache lines.
        let size = places.len().div_ceil(4 * threads::count()).max(1);
        threads::for_each(places.chunks(size), places.len() + 4 * len * width, |chunk, places| {
            // SAFETY: the columns were checked above, there is room for `wanted`, and no place is repeated.
            unsafe { run(&scatter, chunk * size, places) }
        })?;
        // SAFETY: each of the `len` records was written.
        Ok(Copied { original: self.original, values: unsafe { std::slice::from_raw_parts(start, len * width) }, width })
    }
}

pub(crate) struct Copied<'a> {
    original: &'a Table<'a>,
    values: &'a [f64],
    width: usize,
}

impl Copied<'_> {
    /// Runs `work` on a table of these rows alone. Few are put back into columns, which every pass reads faster.
    pub fn with_rows<T>(&self, rows: Range<usize>, work: impl FnOnce(Rows) -> T) -> T {
        const FEW_VALUES: usize = 1 << 13;
        let (len, width) = (rows.len(), self.width);
        let records = &self.values[rows.start * width..rows.end * width];
        // SAFETY: `j` is below `width`, so each of the `len` records has a float at that position.
        let stored = |j: usize| unsafe {
            Column::from_raw(records.as_ptr().wrapping_add(j).cast(), len, 8 * width as isize, Element::F64)
        };
        let is_few = width >= 4 && (1..=FEW_VALUES).contains(&records.len());
        let mut panel = Panel::scratch(len, if is_few { width } else { 0 });
        if is_few {
            for first in (0..width).step_by(4).map(|first| first.min(width - 4)) {
                let mut columns = panel.columns_mut().skip(first);
                let out = std::array::from_fn(|_| &mut columns.next().unwrap_or_default()[..len]);
                Column::read_neighbours(
                    &std::array::from_fn(|k| stored(first + k)),
                    Span::From(0),
                    [(0.0, 1.0); 4],
                    out,
                );
            }
            prefetch_run(records.as_ptr_range().end.addr(), records.len().min(1024));
        }
        let mut places = 0..width;
        let table = self.original.with_columns(len, |original| {
            let j = places.next().expect("a record has a value for each column");
            if is_few { Column::floats(&panel.column(j)[..len]) } else { stored(j) }.with_precision_of(original)
        });
        work(table.rows(None))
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
    unsafe fn run<const FLOAT64: bool>(&self, first: usize, places: &[u32]) {
        const BLOCK: usize = 2048;
        const AHEAD: usize = 32;
        let (columns, records, wanted) = (self.columns, self.records, self.wanted.clone());
        let record = |place: u32| records.wrapping_add((place as usize).wrapping_mul(columns.len()));
        let mut moves = vec![(0, 0); BLOCK.min(places.len()) + AHEAD];
        for (places, first) in places.chunks(BLOCK).zip((first..).step_by(BLOCK)) {
            let mut count = 0;
            for (row, place) in (first as u32..).zip(places) {
                let own = place.wrapping_sub(wanted.start as u32);
                moves[count] = (row, own);
                count += usize::from(own < wanted.len() as u32);
            }
            for (&(row, place), &(_, ahead)) in moves[..count].iter().zip(&moves[AHEAD..]) {
                // A record's first line was asked for with the end of the one before it.
                prefetch_near(record(ahead.wrapping_add(1)).addr().wrapping_sub(1));
                for (j, column) in columns.iter().enumerate() {
                    prefetch_near(column.ahead(row as usize + TILE, 0));
                    // SAFETY: the caller's.
                    unsafe { record(place).add(j).write(column.get::<FLOAT64>(row as usize)) };
                }
            }
        }
    }
}
