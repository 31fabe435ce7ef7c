//! The data's columns, and a selection of their rows.

use super::column::Span;
use super::{Column, Layout, Positions, Scaling};
use crate::kernels::panel::{Panel, TILE};
use crate::{Error, Result};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Writes the tile of this number, centred and scaled, with zeros beyond its rows.
pub type Fill<'a> = Box<dyn FnMut(usize, &mut Panel) + 'a>;

/// Columns that are worked out a tile at a time, rather than stored.
pub trait Computed: Sync {
    fn width(&self) -> usize;

    /// For a run of the columns.
    fn reader<'a>(&'a self, rows: Rows<'a>, columns: Range<usize>, scaling: &'a Scaling) -> Fill<'a>;
}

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
    /// The model's columns themselves, in place of what the layout would make of the numeric ones.
    pub computed: Option<&'a dyn Computed>,
    /// Given if the numeric columns have not been [scanned](super::scan). The first pass that reads them all then
    /// fails at a value that is not finite, or else leaves here what they add to the checksum, after one other column.
    pub digest: Option<Arc<OnceLock<u64>>>,
}

impl<'a> Table<'a> {
    pub(crate) fn columns(&self) -> impl Iterator<Item = &Column<'a>> {
        let extras = [&self.response, &self.weights, &self.offset, &self.trials];
        self.numerics.iter().chain(&self.codes).chain(extras.into_iter().flatten())
    }

    /// A table of `len` rows with `replace(column)` for each of [`Self::columns`], in that order.
    pub(crate) fn with_columns<'b>(&self, len: usize, mut replace: impl FnMut(&Column) -> Column<'b>) -> Table<'b> {
        let [numerics, codes] = [&self.numerics, &self.codes].map(|columns| columns.iter().map(&mut replace).collect());
        let extras = [self.response, self.weights, self.offset, self.trials];
        let [response, weights, offset, trials] = extras.map(|column| column.as_ref().map(&mut replace));
        Table { len, numerics, codes, response, weights, offset, trials, computed: None, digest: None }
    }

    /// Checks that the table has the columns that `layout` names, all of one length, and the rows in `index`.
    pub fn check(&self, layout: &Layout, index: Option<&[i64]>) -> Result<()> {
        if self.numerics.len() < layout.numerics || self.codes.len() < layout.levels.len() {
            Err(Error::Shape("the table lacks a column that the model uses"))
        } else if self.computed.is_some_and(|own| [layout.width(), layout.dense.len()] != [own.width(); 2]) {
            Err(Error::Shape("computed columns need a layout of as many plain ones"))
        } else if self.columns().any(|column| column.len() != self.len) {
            Err(Error::Shape("the table's columns differ in length"))
        } else if index.is_some_and(|rows| rows.iter().fold(false, |bad, &row| bad | (row as usize >= self.len))) {
            Err(Error::Shape("a selected row is not in the table"))
        } else {
            Ok(())
        }
    }

    /// The rows listed in `index`, or all of them.
    pub fn rows(&'a self, index: Option<Positions<'a>>) -> Rows<'a> {
        Rows { table: self, index, first: 0, count: index.map_or(self.len, Positions::len), step: 1 }
    }

    /// The number of columns.
    pub(crate) fn width(&self) -> usize {
        self.columns().count()
    }
}

/// `count` rows from `first` on, of the table or of `index`.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub(crate) table: &'a Table<'a>,
    index: Option<Positions<'a>>,
    first: usize,
    count: usize,
    /// Only every `step`th tile is read, and counted.
    step: usize,
}

impl<'a> Rows<'a> {
    pub(crate) fn part(&self, first: usize, count: usize) -> Self {
        Self { first: self.first + first, count, ..*self }
    }

    /// The same rows of another table of the same length.
    pub(crate) fn of(&self, table: &'a Table<'a>) -> Self {
        Self { table, ..*self }
    }

    /// Whether these are all the table's rows, in order.
    pub(crate) fn is_whole(&self) -> bool {
        self.index.is_none() && self.count == self.table.len
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn tiles(&self) -> usize {
        self.count.div_ceil(TILE)
    }

    /// A tile's rows and their number.
    pub(crate) fn tile(&self, tile: usize) -> (Span<'a>, usize) {
        let (first, len) = (self.first + tile * TILE * self.step, TILE.min(self.count - tile * TILE));
        (self.index.map_or(Span::From(first), |index| Span::At(index.part(first..first + len))), len)
    }

    /// These rows' values of a column, which is `absent` throughout if there is none.
    pub(crate) fn read(&self, column: Option<Column>, absent: f64) -> Vec<f64> {
        let mut values = crate::runtime::zeros(self.count);
        match column {
            Some(column) => values.chunks_mut(TILE).enumerate().for_each(|(k, out)| column.read(self.tile(k).0, out)),
            None => values.fill(absent),
        }
        values
    }

    /// The table's row that is likely to be read after a tile: the next tile's first, or the next part's.
    pub(crate) fn after(&self, tile: usize) -> Option<usize> {
        if tile + 1 < self.tiles() {
            return Some(self.tile(tile + 1).0.row(0));
        }
        Some(self.first + self.count).filter(|&row| self.index.is_none() && row < self.table.len)
    }

    /// At least `size` rows, or all there are, in tiles spread evenly.
    pub(crate) fn sample(&self, size: usize) -> Self {
        let step = (self.count / size).max(1);
        let whole = self.tiles().saturating_sub(1) / step;
        let count = whole * TILE + TILE.min(self.count - whole * step * TILE);
        Self { count, step: self.step * step, ..*self }
    }
}
