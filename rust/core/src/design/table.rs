//! The data's columns, and a selection of their rows.

use super::column::Span;
use super::{Column, Layout};
use crate::kernels::panel::TILE;
use crate::runtime::simd::prefetch;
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
        Rows { table: self, index, step: 1 }
    }

    /// Runs `work` on a contiguous copy of a few scattered rows, which is faster to read repeatedly.
    pub(crate) fn with_copy<T>(&self, index: &[i64], work: impl FnOnce(&Table) -> T) -> T {
        let (len, extras) = (index.len().max(1), self.extras());
        let mut floats = vec![0.0; len * (self.numerics.len() + extras.iter().flatten().count())];
        let mut codes = vec![0; len * self.codes.len()];
        // Asking for every value first lets many more of these cache misses overlap than reading them would.
        for column in
            self.numerics.iter().chain(extras.iter().flatten()).chain(&self.codes).filter(|_| index.len() <= TILE)
        {
            index.iter().for_each(|&row| prefetch(column.ahead(row as usize, 0)));
        }
        let mut room = floats.chunks_exact_mut(len);
        let mut copy = |column: &Column| {
            let out = &mut room.next().unwrap_or_default()[..index.len()];
            column.read(Span::At(index), out);
            Column::floats(out).with_precision_of(column)
        };
        let numerics = self.numerics.iter().map(&mut copy).collect();
        let [response, weights, offset, trials] = extras.map(|column| column.as_ref().map(&mut copy));
        let copy_codes = |(column, out): (&Column, &mut [u32])| column.read_codes(Span::At(index), u32::MAX, out);
        self.codes.iter().zip(codes.chunks_exact_mut(len)).for_each(copy_codes);
        let codes = codes.chunks_exact(len).map(|codes| Column::codes(&codes[..index.len()])).collect();
        work(&Table { len: index.len(), numerics, codes, response, weights, offset, trials })
    }
}

#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(crate) table: &'a Table<'a>,
    index: Option<&'a [i64]>,
    /// Only every `step`th tile is read.
    step: usize,
}

impl<'a> Rows<'a> {
    fn unsampled_len(&self) -> usize {
        self.index.map_or(self.table.len, <[i64]>::len)
    }

    pub fn count(&self) -> usize {
        self.tiles().checked_sub(1).map_or(0, |last| last * TILE + self.tile(last).1)
    }

    pub(crate) fn tiles(&self) -> usize {
        self.unsampled_len().div_ceil(TILE * self.step)
    }

    /// A tile's rows and their number.
    pub(crate) fn tile(&self, tile: usize) -> (Span<'a>, usize) {
        let first = tile * TILE * self.step;
        let len = TILE.min(self.unsampled_len() - first);
        (self.index.map_or(Span::From(first), |index| Span::At(&index[first..first + len])), len)
    }

    /// At least `size` rows, or all there are, in tiles spread evenly.
    pub(crate) fn sample(&self, size: usize) -> Self {
        Self { step: self.step * (self.count() / size).max(1), ..*self }
    }
}
