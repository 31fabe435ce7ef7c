//! The data's columns, and a selection of their rows.

use super::column::Span;
use super::{Column, Layout};
use crate::kernels::panel::TILE;
use crate::runtime::{ensure_memory, threads, zeros};
use crate::{Error, Result};

#[derive(Clone, Default)]
pub struct Table<'a> {
    pub len: usize,
    pub numerics: Vec<Column<'a>>,
    pub codes: Vec<Column<'a>>,
    pub response: Option<Column<'a>>,
    pub weights: Option<Column<'a>>,
    pub offset: Option<Column<'a>>,
    /// Binomial trials, where they are not the weights themselves.
    pub trials: Option<Column<'a>>,
}

impl<'a> Table<'a> {
    fn extras(&self) -> [Option<Column<'a>>; 4] {
        [self.response, self.weights, self.offset, self.trials]
    }

    /// Checks that the table has the columns that `layout` names, all of one length, and the rows in `index`.
    pub fn check(&self, layout: &Layout, index: Option<&[i64]>) -> Result<()> {
        let extras = self.extras();
        let mut columns = self.numerics.iter().chain(&self.codes).chain(extras.iter().flatten());
        if self.numerics.len() < layout.numerics || self.codes.len() < layout.levels.len() {
            Err(Error::Shape("the table lacks a column that the model uses"))
        } else if columns.any(|column| column.len() != self.len) {
            Err(Error::Shape("the table's columns differ in length"))
        } else if index.is_some_and(|rows| rows.iter().fold(false, |bad, &row| bad | (row as usize >= self.len))) {
            Err(Error::Shape("a selected row is not in the table"))
        } else {
            Ok(())
        }
    }

    /// The rows listed in `index`, or all of them.
    pub fn rows(&'a self, index: Option<&'a [i64]>) -> Rows<'a> {
        Rows { table: self, index, first: 0, len: index.map_or(self.len, <[i64]>::len), step: 1 }
    }

    /// The number of columns.
    pub(crate) fn width(&self) -> usize {
        self.numerics.len() + self.codes.len() + self.extras().iter().flatten().count()
    }

    /// Runs `work` on a contiguous copy of some rows, of which there must be at least one.
    pub(crate) fn with_copy<T>(&self, index: &[i64], work: impl FnOnce(&Table) -> Result<T>) -> Result<T> {
        let (len, extras) = (index.len(), self.extras());
        ensure_memory(len * self.width())?;
        let originals = self.numerics.iter().chain(extras.iter().flatten());
        let (mut floats, mut codes) = (zeros(len * (self.width() - self.codes.len())), vec![0; len * self.codes.len()]);
        let (span, cycles) = (Span::At(index), 8 * len * self.width());
        threads::for_each(originals.clone().zip(floats.chunks_mut(len)), cycles, |_, (from, to)| from.read(span, to))?;
        threads::for_each(self.codes.iter().zip(codes.chunks_mut(len)), cycles, |_, (from, to)| {
            from.read_codes(span, u32::MAX, to);
        })?;
        let mut copies = originals.zip(floats.chunks(len)).map(|(from, to)| Column::floats(to).with_precision_of(from));
        let numerics = copies.by_ref().take(self.numerics.len()).collect();
        let [response, weights, offset, trials] = extras.map(|column| column.and_then(|_| copies.next()));
        let codes = codes.chunks(len).map(Column::codes).collect();
        work(&Table { len, numerics, codes, response, weights, offset, trials })
    }
}

/// `len` rows from `first` on, of the table or of `index`.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(crate) table: &'a Table<'a>,
    index: Option<&'a [i64]>,
    first: usize,
    len: usize,
    /// Only every `step`th tile is read.
    step: usize,
}

impl<'a> Rows<'a> {
    pub(crate) fn part(&self, first: usize, len: usize) -> Self {
        Self { first: self.first + first, len, ..*self }
    }

    pub fn count(&self) -> usize {
        self.tiles().checked_sub(1).map_or(0, |last| last * TILE + self.tile(last).1)
    }

    pub(crate) fn tiles(&self) -> usize {
        self.len.div_ceil(TILE * self.step)
    }

    /// A tile's rows and their number.
    pub(crate) fn tile(&self, tile: usize) -> (Span<'a>, usize) {
        let skipped = tile * TILE * self.step;
        let (first, len) = (self.first + skipped, TILE.min(self.len - skipped));
        (self.index.map_or(Span::From(first), |index| Span::At(&index[first..first + len])), len)
    }

    /// At least `size` rows, or all there are, in tiles spread evenly.
    pub(crate) fn sample(&self, size: usize) -> Self {
        Self { step: self.step * (self.count() / size).max(1), ..*self }
    }
}
