//! A borrowed column of any numeric type and stride, read a tile at a time.
//!
//! The memory is the user's, and another Python thread may write to it while the GIL is released. That may spoil
//! the numbers, but cannot lead a read or a write astray:
//!
//! - The address, length and stride are copied when the column is made, and values are only ever copied out through
//!   raw pointers. Every bit pattern is a valid value of each element type.
//! - A row number is fetched once (see [`Positions`]) and held within the length before it is used.
//! - A level code is limited as it is copied, and everything that it then indexes is a checked slice. No `unsafe`
//!   code relies on two reads of a value being equal, or on what an earlier scan found.

use super::Positions;
use super::checksum::Checksum;
use crate::kernels::panel::TILE;
use crate::kernels::transpose::transpose_scaled;
use crate::runtime::simd::{prefetch_run, vectorised};
use std::marker::PhantomData;

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Element {
    F64,
    F32,
    I64,
    I32,
    I16,
    I8,
    U8,
}

#[derive(Clone, Copy)]
pub struct Column<'a> {
    start: *const u8,
    len: usize,
    /// In bytes; it may be zero or negative.
    stride: isize,
    element: Element,
    /// Whether the values were rounded to float32, however they are stored now.
    single_precision: bool,
    owner: PhantomData<&'a [u8]>,
}

// SAFETY: a column only reads memory that outlives it.
unsafe impl Send for Column<'_> {}
// SAFETY: as above.
unsafe impl Sync for Column<'_> {}

/// Which rows make a tile.
#[derive(Clone, Copy)]
pub(crate) enum Span<'a> {
    From(usize),
    At(Positions<'a>),
}

impl Span<'_> {
    #[inline(always)]
    fn after(self, skipped: usize) -> Self {
        match self {
            Self::From(first) => Self::From(first + skipped),
            Self::At(rows) => Self::At(rows.after(skipped)),
        }
    }

    /// The table's row that is the tile's `i`th.
    #[inline(always)]
    pub fn row(self, i: usize) -> usize {
        match self {
            Self::From(first) => first + i,
            Self::At(rows) => rows.get(i),
        }
    }
}

/// Runs `$column.copy` with the element type that the column holds.
macro_rules! copy_as_stored {
    ($column:expr, $span:expr, $out:expr, $convert:expr) => {
        match $column.element {
            Element::F64 => $column.copy($span, $out, |v: f64| $convert(v, v as i32)),
            Element::F32 => $column.copy($span, $out, |v: f32| $convert(f64::from(v), v as i32)),
            Element::I64 => $column.copy($span, $out, |v: i64| $convert(v as f64, v.clamp(-1, i32::MAX.into()) as i32)),
            Element::I32 => $column.copy($span, $out, |v: i32| $convert(f64::from(v), v)),
            Element::I16 => $column.copy($span, $out, |v: i16| $convert(f64::from(v), i32::from(v))),
            Element::I8 => $column.copy($span, $out, |v: i8| $convert(f64::from(v), i32::from(v))),
            Element::U8 => $column.copy($span, $out, |v: u8| $convert(f64::from(v), i32::from(v))),
        }
    };
}

impl<'a> Column<'a> {
    /// # Safety
    /// For `'a`, each of the `len` addresses `start + i * stride` must hold a readable `element`.
    pub unsafe fn from_raw(start: *const u8, len: usize, stride: isize, element: Element) -> Self {
        Self { start, len, stride, element, single_precision: element == Element::F32, owner: PhantomData }
    }

    pub fn floats(values: &'a [f64]) -> Self {
        // SAFETY: the slice is borrowed for 'a and holds `len` adjacent floats.
        unsafe { Self::from_raw(values.as_ptr().cast(), values.len(), 8, Element::F64) }
    }

    pub fn codes(values: &'a [u32]) -> Self {
        // SAFETY: the slice is borrowed for 'a, and any u32 is also an i32.
        unsafe { Self::from_raw(values.as_ptr().cast(), values.len(), 4, Element::I32) }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_single_precision(&self) -> bool {
        self.single_precision
    }

    pub(crate) fn with_precision_of(self, original: &Column) -> Self {
        Self { single_precision: original.single_precision, ..self }
    }

    pub(crate) fn is_strided(&self) -> bool {
        self.stride > 8
    }

    /// What to prefetch on this column's behalf before reading a tile from `row`. The columns of a row-major
    /// array share their memory, so each takes the part after the `taken` values of those before it.
    pub(crate) fn ahead(&self, row: usize, taken: usize) -> usize {
        let share = if self.is_strided() { taken * size_of::<f64>() } else { 0 };
        self.start.addr().wrapping_add_signed((row as isize).wrapping_mul(self.stride)).wrapping_add(share)
    }

    /// Asks for a tile.
    #[inline(always)]
    pub(crate) fn fetch(&self, span: Span) {
        if let (Span::From(first), false) = (span, self.is_strided()) {
            prefetch_run(self.ahead(first, 0), TILE);
        }
    }

    /// Asks for the start of the tile after the next, which sets the processor's own prefetching going; and, if the
    /// cache `has_room`, for the rest of the next.
    #[inline(always)]
    pub(crate) fn fetch_far_ahead(&self, span: Span, has_room: bool) {
        const START: usize = 64;
        if let (Span::From(first), false) = (span, self.is_strided() || self.len <= TILE) {
            prefetch_run(self.ahead(first + 2 * TILE, 0), START);
            if has_room {
                prefetch_run(self.ahead(first + TILE + START, 0), TILE - START);
            }
        }
    }

    /// # Safety
    /// `row` must be below `self.len`, `stride` must be `self.stride`, and a `T` must be stored there.
    #[inline(always)]
    unsafe fn value<T>(&self, row: usize, stride: isize) -> T {
        // SAFETY: the caller's.
        unsafe { self.start.offset(row as isize * stride).cast::<T>().read_unaligned() }
    }

    #[inline(always)]
    fn copy<T: Copy, U>(self, span: Span, out: &mut [U], convert: impl Fn(T) -> U) {
        let Self { len, stride, .. } = self;
        // SAFETY: each arm below keeps its rows below `len`, and `T` is the stored element.
        let at = |row: usize, stride: isize| unsafe { self.value(row, stride) };
        match span {
            Span::From(first) => {
                assert!(first + out.len() <= len);
                let adjacent = size_of::<T>() as isize;
                if stride == adjacent {
                    for (i, out) in out.iter_mut().enumerate() {
                        *out = convert(at(first + i, adjacent));
                    }
                } else {
                    // Four at a time, the values are at least converted and stored as vectors.
                    let (blocks, rest) = out.as_chunks_mut::<4>();
                    for (block, out) in blocks.iter_mut().enumerate() {
                        *out = std::array::from_fn(|i| convert(at(first + 4 * block + i, stride)));
                    }
                    for (i, out) in rest.iter_mut().enumerate() {
                        *out = convert(at(first + 4 * blocks.len() + i, stride));
                    }
                }
            }
            Span::At(rows) => {
                assert!(len > 0 || out.is_empty());
                for (out, row) in out.iter_mut().zip(rows.iter()) {
                    *out = convert(at(row.min(len - 1), stride));
                }
            }
        }
    }

    pub(crate) fn is_float64(&self) -> bool {
        self.element == Element::F64
    }

    /// # Safety
    /// `row` must be below `self.len()`, and with `FLOAT64` the column must be of that type.
    #[inline(always)]
    pub(crate) unsafe fn get<const FLOAT64: bool>(&self, row: usize) -> f64 {
        if FLOAT64 {
            // SAFETY: the caller's.
            return unsafe { self.value(row, self.stride) };
        }
        let mut out = [0.0];
        copy_as_stored!(self, Span::From(row), &mut out, |value: f64, _| value);
        out[0]
    }

    /// Fills `out` with `(value - centre) * scale`.
    pub(crate) fn read_scaled(&self, span: Span, centre: f64, scale: f64, out: &mut [f64]) {
        vectorised!(copy_as_stored!(self, span, out, |value: f64, _| (value - centre) * scale));
    }

    /// [`Self::read_scaled`] for a tile from row `first` on, with the checksum of the values as they are stored.
    pub(super) fn read_checked(&self, first: usize, centre: f64, scale: f64, out: &mut [f64]) -> Checksum {
        let (column, scale) = (*self, move |value: f64| (value - centre) * scale);
        if self.is_float64() && self.stride == 8 && first + out.len() <= self.len {
            // SAFETY: the rows, the stride and the type have just been checked.
            let value = move |i: usize, _| unsafe { column.value(first + i, 8) };
            return vectorised!(Checksum::converting(out, value, scale));
        }
        self.read(Span::From(first), out);
        vectorised!(Checksum::converting(out, |_, held| held, scale))
    }

    /// Whether these float64 columns lie side by side in a row-major array.
    pub(crate) fn are_neighbours(columns: &[Self; 4]) -> bool {
        let Self { start, len, stride, .. } = columns[0];
        let follows = |(k, c): (usize, &Self)| (c.start, c.len, c.stride) == (start.wrapping_add(8 * k), len, stride);
        stride > 8 && columns.iter().all(|c| c.element == Element::F64) && columns.iter().enumerate().all(follows)
    }

    /// [`Self::read_scaled`] for four neighbours, which takes one access for each row rather than four.
    pub(crate) fn read_neighbours(columns: &[Self; 4], span: Span, scaling: [(f64, f64); 4], mut out: [&mut [f64]; 4]) {
        assert!(Self::are_neighbours(columns));
        let first = columns[0];
        let last = first.len.checked_sub(1).expect("a tile has rows");
        // SAFETY: the row is held within the column, and the neighbours' values follow the first column's.
        let row = |row: usize| unsafe { first.value::<[f64; 4]>(row.min(last), first.stride) };
        let done = match span {
            Span::From(top) => transpose_scaled(|i| row(top + i), scaling, &mut out),
            Span::At(rows) => transpose_scaled(|i| row(rows.get(i)), scaling, &mut out),
        };
        for ((column, (centre, scale)), out) in columns.iter().zip(scaling).zip(out).filter(|(_, out)| out.len() > done)
        {
            column.read_scaled(span.after(done), centre, scale, &mut out[done..]);
        }
    }

    pub(crate) fn read(&self, span: Span, out: &mut [f64]) {
        self.read_scaled(span, 0.0, 1.0, out);
    }

    /// Fills `out` with the values of a column of integers, exactly.
    pub(crate) fn read_integers(&self, span: Span, out: &mut [i64]) {
        vectorised!(match self.element {
            Element::I64 => self.copy(span, out, |value: i64| value),
            _ => copy_as_stored!(self, span, out, |_, value: i32| i64::from(value)),
        });
    }

    /// Fills `out` with level codes. Any code outside `0..levels` is missing and reads as `levels`.
    pub(crate) fn read_codes(&self, span: Span, levels: u32, out: &mut [u32]) {
        vectorised!(copy_as_stored!(self, span, out, |_, code: i32| (code as u32).min(levels)));
    }
}
