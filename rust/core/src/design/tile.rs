//! A few hundred rows of the model matrix, held in cache.

use super::column::Span;
use super::layout::Dense;
use super::origins::Origins;
use super::{Column, Fill, Layout, Rows};
use crate::kernels::panel::{LANES, Panel, TILE};
use crate::kernels::products::WIDE;
use crate::runtime::simd::{self, vectorised};
use crate::runtime::zeros;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

/// The engine works on `(x - centre) * scale` for each model column and, last, for the response.
///
/// Scales are powers of two, so they round nothing. Centres are zero without an intercept, and for
/// the columns of a block, which all have the same scale.
#[derive(Clone, Serialize, Deserialize)]
pub struct Scaling {
    pub centre: Vec<f64>,
    pub scale: Vec<f64>,
    /// What the cross-products take from each block's scaled values; zero where it has no margins.
    pub block_centre: Vec<f64>,
    /// What is taken from each variable before any product is formed.
    pub(crate) origins: Origins,
    /// The mean weight of the rows that all this was chosen from, if those were only a sample.
    pub(crate) sampled_weight: Option<f64>,
}

impl Scaling {
    pub fn none(layout: &Layout) -> Self {
        let (columns, blocks) = (layout.width() + 1, layout.blocks.len());
        Self {
            centre: zeros(columns),
            scale: vec![1.0; columns],
            block_centre: vec![0.0; blocks],
            origins: Origins::default(),
            sampled_weight: None,
        }
    }

    /// The same scales about the origin.
    pub(crate) fn uncentred(&self) -> Self {
        let mut uncentred = self.clone();
        uncentred.centre.fill(0.0);
        uncentred
    }

    /// The centre of a column in its scaled units.
    pub(crate) fn shift(&self, column: usize) -> f64 {
        self.centre[column] * self.scale[column]
    }
}

pub(crate) struct Tile<'a> {
    pub layout: &'a Layout,
    pub scaling: &'a Scaling,
    pub rows: Rows<'a>,
    pub number: usize,
    pub span: Span<'a>,
    /// The number of rows now held; the columns of a `Panel` are zero beyond them.
    pub len: usize,
    pub capacity: usize,
    /// The layout's dense columns.
    pub dense: Panel,
    /// For each block, the product of its numeric columns, and last a spare column.
    values: Panel,
    /// Each factor's codes, then each block's cells. One past the last level or cell means missing.
    codes: Vec<u32>,
    computed: Option<Fill<'a>>,
}

impl<'a> Tile<'a> {
    pub fn new(layout: &'a Layout, scaling: &'a Scaling, rows: Rows<'a>) -> Self {
        let (capacity, first) = (rows.count().min(TILE), layout.dense.first().map_or(0, |dense| dense.column));
        Self {
            layout,
            scaling,
            rows,
            number: 0,
            span: Span::From(0),
            len: 0,
            capacity,
            dense: Panel::scratch(capacity, layout.dense.len()),
            values: Panel::scratch(capacity, layout.blocks.len() + 1),
            codes: vec![0; capacity * (layout.levels.len() + layout.blocks.len())],
            computed: rows
                .table
                .computed
                .map(|columns| columns.reader(rows, first..first + layout.dense.len(), scaling)),
        }
    }

    /// The addresses at which the next tile's columns start, for prefetching.
    pub fn upcoming(&self) -> impl Iterator<Item = usize> {
        let (table, next) = (self.rows.table, self.rows.after(self.number));
        let (numerics, others) =
            (&table.numerics[..self.layout.numerics], [&table.response, &table.weights, &table.offset]);
        let columns = numerics.iter().chain(others.into_iter().flatten()).chain(&table.codes).enumerate();
        columns.map_while(move |(place, column)| Some(column.ahead(next?, place * self.len)))
    }

    /// What to ask of the memory before a numeric column, given by its number, is read.
    fn fetcher(&self) -> impl Fn(usize) + use<'a> {
        // Processors without the widest vectors stall on a longer queue of requests.
        let most = if simd::name() == "avx512" { 32 } else { 12 };
        let (numerics, span, width) = (&self.rows.table.numerics, self.span, self.layout.dense.len());
        let has_room = width <= most && self.rows.after(self.number) == Some(span.row(0) + TILE);
        move |k| match numerics.get(k + 2) {
            // A wide tile was fetched beside the last one's products, but has left the nearer caches since.
            Some(later) if width > WIDE => later.fetch(span),
            _ => numerics[k].fetch_far_ahead(span, has_room),
        }
    }

    /// The rows now held and as many more as fill the last vector.
    pub fn filled(&self) -> usize {
        self.len.next_multiple_of(LANES)
    }

    pub fn cells(&self, block: usize) -> &[u32] {
        &self.codes[(self.layout.levels.len() + block) * self.capacity..][..self.len]
    }

    /// What a block's rows are multiplied by; `None` where that is one.
    pub fn values(&self, block: usize) -> Option<&[f64]> {
        (!self.layout.blocks[block].numerics.is_empty()).then(|| self.values.column(block))
    }

    /// Reads a column outside the model matrix, which is `absent` throughout if there is none.
    pub fn read(&self, column: Option<Column>, absent: f64, out: &mut [f64]) {
        let out = unpadded(out, self.len);
        match column {
            Some(column) => column.read(self.span, out),
            None => out.fill(absent),
        }
    }

    /// Reads a linear model's response less its offset, centred and scaled.
    pub fn read_linear_response(&self, out: &mut [f64], spare: &mut [f64]) {
        let (table, p) = (self.rows.table, self.layout.width());
        let (centre, scale) = (self.scaling.centre[p], self.scaling.scale[p]);
        if let (Some(response), None) = (&table.response, &table.offset) {
            return response.read_scaled(self.span, centre, scale, unpadded(out, self.len));
        }
        self.read(table.response, 0.0, out);
        self.read(table.offset, 0.0, spare);
        vectorised!(out.iter_mut().zip(spare).for_each(|(y, offset)| *y -= *offset));
        rescale(&mut out[..self.len], centre, scale);
    }

    /// Whether [`Self::load_checked`] is wanted for these rows, and would read each numeric column once.
    pub fn would_check(layout: &Layout, scaling: &Scaling, rows: Rows) -> bool {
        let columns = layout.dense.iter().skip(usize::from(layout.intercept));
        rows.table.digest.as_ref().is_some_and(|digest| digest.get().is_none())
            && (rows.is_whole() && layout.blocks.is_empty() && scaling.origins.is_empty())
            && columns.len() == rows.table.numerics.len()
            && columns.enumerate().all(|(k, dense)| dense.numerics == [k] && dense.lookups.is_empty())
    }

    /// [`Self::load`], with the tile's share of [`Table::digest`](super::Table::digest).
    pub fn load_checked(&mut self, tile: usize) -> Result<u64> {
        (self.number, (self.span, self.len)) = (tile, self.rows.tile(tile));
        let (table, first, fetch, mut digest) = (self.rows.table, self.span.row(0), self.fetcher(), 0u64);
        for (dense, out) in self.layout.dense.iter().zip(self.dense.columns_mut()) {
            let (out, j) = (unpadded(out, self.len), dense.column);
            let Some(&k) = dense.numerics.first() else {
                out.fill(1.0);
                continue;
            };
            fetch(k);
            let checksum = table.numerics[k].read_checked(first, self.scaling.centre[j], self.scaling.scale[j], out);
            match checksum.finish((k + 1) * table.len + first) {
                (own, true) => digest = digest.wrapping_add(own),
                _ => return Err(Error::Shape("a column that was not scanned holds a value that is not finite")),
            }
        }
        Ok(digest)
    }

    pub fn load(&mut self, tile: usize) {
        (self.number, (self.span, self.len)) = (tile, self.rows.tile(tile));
        if let Some(fill) = &mut self.computed {
            return fill(tile, &mut self.dense);
        }
        let (layout, table, span, len) = (self.layout, self.rows.table, self.span, self.len);
        let (Scaling { centre, scale, origins, .. }, fetch) = (self.scaling, self.fetcher());
        let (codes, cells) = self.codes.split_at_mut(layout.levels.len() * self.capacity);
        for ((column, &levels), out) in table.codes.iter().zip(&layout.levels).zip(codes.chunks_mut(self.capacity)) {
            column.read_codes(span, levels as u32, &mut out[..len]);
        }
        let codes = |factor: usize| &codes[factor * self.capacity..][..len];
        let mut values = self.values.columns_mut();
        let spare = &mut values.next_back().unwrap_or_default()[..len];
        let mut product =
            |numerics: &[usize], lookups: &[(usize, Vec<f64>)], j: usize, centred: bool, out: &mut [f64]| {
                let out = unpadded(out, len);
                match (numerics, lookups) {
                    (&[only], []) => {
                        let from = if centred { centre[j] } else { origins.of(only) };
                        fetch(only);
                        return table.numerics[only].read_scaled(span, from, scale[j], out);
                    }
                    ([], []) => return out.fill(1.0),
                    ([], _) => out.fill(1.0),
                    (&[first, ..], _) => table.numerics[first].read_scaled(span, origins.of(first), 1.0, out),
                }
                for &numeric in numerics.iter().skip(1) {
                    table.numerics[numeric].read_scaled(span, origins.of(numeric), 1.0, spare);
                    vectorised!(out.iter_mut().zip(&*spare).for_each(|(out, x)| *out *= x));
                }
                for (factor, lookup) in lookups {
                    out.iter_mut().zip(codes(*factor)).for_each(|(out, &code)| *out *= lookup[code as usize]);
                }
                rescale(out, centre[j], scale[j]);
            };
        let (mut rest, mut outs) = (&layout.dense[..], self.dense.columns_mut());
        while let Some(dense) = rest.first() {
            let mut next_out = || outs.next().unwrap_or_default();
            if let Some(four) = rest.first_chunk::<4>()
                && (layout.intercept || origins.is_empty())
                && let Some(columns) = neighbours(four, &table.numerics)
            {
                let out = std::array::from_fn(|_| unpadded(next_out(), len));
                Column::read_neighbours(
                    columns,
                    span,
                    four.each_ref().map(|d| (centre[d.column], scale[d.column])),
                    out,
                );
                rest = &rest[4..];
            } else {
                product(
                    &dense.numerics,
                    &dense.lookups,
                    dense.column,
                    layout.intercept || origins.is_empty(),
                    next_out(),
                );
                rest = &rest[1..];
            }
        }
        for ((block, values), cells) in layout.blocks.iter().zip(values).zip(cells.chunks_mut(self.capacity)) {
            if !block.numerics.is_empty() {
                product(&block.numerics, &[], block.columns[0], origins.is_empty(), values);
            }
            let (missing, mut step) = (block.cells.len() as u32, layout.levels[block.factors[0]] as u32);
            let first = move |&code: &u32| if code < step { code } else { missing };
            vectorised!(cells.iter_mut().zip(codes(block.factors[0])).for_each(|(cell, code)| *cell = first(code)));
            for &factor in &block.factors[1..] {
                let levels = layout.levels[factor] as u32;
                vectorised! {
                    for (cell, &code) in cells.iter_mut().zip(codes(factor)) {
                        *cell = (*cell + if code < levels { code * step } else { missing }).min(missing);
                    }
                }
                step *= levels;
            }
        }
    }
}

/// Zeroes a column beyond `len`, and returns the rest.
fn unpadded(column: &mut [f64], len: usize) -> &mut [f64] {
    let (rows, padding) = column.split_at_mut(len);
    if !padding.is_empty() {
        padding.fill(0.0);
    }
    rows
}

/// The table's columns, if four model columns are those columns as they stand and can be read together.
fn neighbours<'a, 'b>(four: &[Dense; 4], numerics: &'a [Column<'b>]) -> Option<&'a [Column<'b>; 4]> {
    let first = *four[0].numerics.first()?;
    let plain = |(k, dense): (usize, &Dense)| dense.numerics == [first + k] && dense.lookups.is_empty();
    numerics[first..]
        .first_chunk()
        .filter(|columns| Column::are_neighbours(columns) && four.iter().enumerate().all(plain))
}

fn rescale(values: &mut [f64], centre: f64, scale: f64) {
    vectorised!(values.iter_mut().for_each(|value| *value = (*value - centre) * scale));
}
