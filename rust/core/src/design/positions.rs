//! Borrowed row numbers or group codes, which another thread may change while they are read.

use std::marker::PhantomData;
use std::ops::Range;

/// Unlike a slice, this promises the compiler nothing about its values. Each is fetched by one volatile read, so
/// the number that a caller checks is the number that it then uses.
#[derive(Clone, Copy)]
pub struct Positions<'a> {
    start: *const i64,
    len: usize,
    owner: PhantomData<&'a [i64]>,
}

// SAFETY: it only reads memory that outlives it.
unsafe impl Send for Positions<'_> {}
// SAFETY: as above.
unsafe impl Sync for Positions<'_> {}

impl<'a> From<&'a [i64]> for Positions<'a> {
    fn from(values: &'a [i64]) -> Self {
        Self { start: values.as_ptr(), len: values.len(), owner: PhantomData }
    }
}

impl Positions<'_> {
    pub(crate) fn len(self) -> usize {
        self.len
    }

    /// A negative value reads as one beyond any length.
    #[inline(always)]
    pub(crate) fn get(self, i: usize) -> usize {
        assert!(i < self.len);
        // SAFETY: `start` and `len` are those of a slice that is still borrowed.
        unsafe { self.start.add(i).read_volatile() as usize }
    }

    #[inline(always)]
    pub(crate) fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.len).map(move |i| self.get(i))
    }

    #[inline(always)]
    pub(crate) fn part(self, range: Range<usize>) -> Self {
        assert!(range.start <= range.end && range.end <= self.len);
        Self { start: self.start.wrapping_add(range.start), len: range.len(), ..self }
    }

    #[inline(always)]
    pub(crate) fn after(self, skipped: usize) -> Self {
        self.part(skipped..self.len)
    }
}
