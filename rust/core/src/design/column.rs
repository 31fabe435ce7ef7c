//! A borrowed column of any numeric type and stride, read a tile at a time.

use crate::kernels::panel::TILE;
use crate::runtime::simd::vectorised;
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
    At(&'a [i64]),
}

impl Span<'_> {
    #[inline(always)]
    fn after(self, skipped: usize) -> Self {
        match self {
            Self::From(first) => Self::From(first + skipped),
            Self::At(rows) => Self::At(&rows[skipped..]),
        }
    }

    /// The table's row that is the tile's `i`th.
    #[inline(always)]
    pub fn row(self, i: usize) -> usize {
        match self {
            Self::From(first) => first + i,
            Self::At(rows) => rows[i] as usize,
        }
    }
}

/// Runs `$column.copy` with the element type that the column holds.
macro_rules! copy_as_stored {
    ($column:expr, $span:expr, $out:expr, $convert:expr) => {
        vectorised! {
            match $column.element {
                Element::F64 => $column.copy($span, $out, |v: f64| $convert(v, v as i32)),
                Element::F32 => $column.copy($span, $out, |v: f32| $convert(f64::from(v), v as i32)),
                Element::I64 => $column.copy($span, $out, |v: i64| $convert(v as f64, v.clamp(-1, i32::MAX.into()) as i32)),
                Element::I32 => $column.copy($span, $out, |v: i32| $convert(f64::from(v), v)),
                Element::I16 => $column.copy($span, $out, |v: i16| $convert(f64::from(v), i32::from(v))),
                Element::I8 => $column.copy($span, $out, |v: i8| $convert(f64::from(v), i32::from(v))),
                Element::U8 => $column.copy($span, $out, |v: u8| $convert(f64::from(v), i32::from(v))),
            }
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
    /// array share their memory, so the one at `place` among them takes that part of it.
    pub(crate) fn ahead(&self, row: usize, place: usize) -> usize {
        let share = if self.is_strided() { place * TILE * size_of::<f64>() } else { 0 };
        self.start.addr().wrapping_add_signed(row as isize * self.stride).wrapping_add(share)
    }

    #[inline(always)]
    fn copy<T: Copy, U>(&self, span: Span, out: &mut [U], convert: impl Fn(T) -> U) {
        let Self { start, len, stride, .. } = *self;
        // SAFETY: each arm below checks its rows against `len`, and `T` is the stored element or those of neighbours.
        let at =
            |row: usize, stride: isize| unsafe { start.offset(row as isize * stride).cast::<T>().read_unaligned() };
        match span {
            Span::From(first) => {
                assert!(first + out.len() <= len);
                let adjacent = size_of::<T>() as isize;
                if stride == adjacent {
                    for (i, out) in out.iter_mut().enumerate() {
                        *out = convert(at(first + i, adjacent));
                    }
                } else {
                    for (i, out) in out.iter_mut().enumerate() {
                        *out = convert(at(first + i, stride));
                    }
                }
            }
            Span::At(rows) => {
                for (out, &row) in out.iter_mut().zip(rows) {
                    assert!((row as usize) < len);
                    *out = convert(at(row as usize, stride));
                }
            }
        }
    }

    /// Fills `out` with `(value - centre) * scale`.
    pub(crate) fn read_scaled(&self, span: Span, centre: f64, scale: f64, out: &mut [f64]) {
        copy_as_stored!(self, span, out, |value: f64, _| (value - centre) * scale);
    }

    /// Whether these float64 columns lie side by side in a row-major array.
    pub(crate) fn are_neighbours(columns: &[Self; 4]) -> bool {
        let Self { start, len, stride, .. } = columns[0];
        let follows = |(k, c): (usize, &Self)| (c.start, c.len, c.stride) == (start.wrapping_add(8 * k), len, stride);
        stride > 8 && columns.iter().all(|c| c.element == Element::F64) && columns.iter().enumerate().all(follows)
    }

    /// [`Self::read_scaled`] for four neighbours, which takes one access for each row rather than four.
    pub(crate) fn read_neighbours(columns: &[Self; 4], span: Span, scaling: [(f64, f64); 4], out: [&mut [f64]; 4]) {
        assert!(Self::are_neighbours(columns));
        let [a, b, c, d] = out;
        vectorised! {
                    let mut rows = [[0.0; 4]; 32];
                    for (block, ((a, b), (c, d))) in a.chunks_mut(32).zip(b.chunks_mut(32)).zip(c.chunks_mut(32).zip(d.chunks_mut(32))).enumerate() {
                        columns[0].copy(span.after(32 * block), &mut rows[..a.len()], |row: [f64; 4]| row);
                        let mut by_column = [[0.0; 32]; 4];
        for (i, row) in rows.iter().enumerate() {
            [by_column[0][i], by_column[1][i], by_column[2][i], by_column[3][i]] = *row;
        }
                        for ((out, values), (centre, scale)) in [a, b, c, d].into_iter().zip(&by_column).zip(scaling) {
                            out.iter_mut().zip(values).for_each(|(out, value)| *out = (value - centre) * scale);
                        }
                    }
                }
    }

    pub(crate) fn read(&self, span: Span, out: &mut [f64]) {
        self.read_scaled(span, 0.0, 1.0, out);
    }

    /// Fills `out` with level codes. Any code outside `0..levels` is missing and reads as `levels`.
    pub(crate) fn read_codes(&self, span: Span, levels: u32, out: &mut [u32]) {
        copy_as_stored!(self, span, out, |_, code: i32| (code as u32).min(levels));
    }
}
