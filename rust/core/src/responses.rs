//! Several responses on one design: what least squares needs of each, from one pass over them all.

use crate::design::{Column, Combination, Layout, Rows, Scaling, Tile};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{axpy, dots, lane_sum};
use crate::runtime::simd::{arch, vectorised};
use crate::runtime::threads;
use crate::{Error, Result};
use pulp::{Simd, WithSimd};
use std::ops::Range;

/// One piece of work is this many responses on this many tiles, so that loading the design costs little beside it.
const RESPONSES: usize = 64;
const TILES: usize = 64;

/// The residuals `r = y - offset - shift - (X - centre) coef` of each of `columns`.
pub struct Responses<'a> {
    pub layout: &'a Layout,
    pub rows: Rows<'a>,
    pub centre: &'a [f64],
    pub columns: &'a [Column<'a>],
    pub shifts: &'a [f64],
    /// Each response's coefficients, end to end; `None` for zeros.
    pub coef: Option<&'a [f64]>,
}

impl Responses<'_> {
    /// Adds, for each response in turn, the `p` values of `(X - centre)' W r` and then `r' W r`.
    pub fn add_sums(&self, out: &mut [f64]) -> Result<()> {
        let (p, m) = (self.layout.width(), self.columns.len());
        let matched = self.centre.len() >= p && self.shifts.len() == m && out.len() == m * (p + 1);
        if !matched || self.coef.is_some_and(|coef| coef.len() != m * p) {
            return Err(Error::Shape("each response needs a shift and coefficients, and each column a centre"));
        }
        if self.columns.iter().any(|column| column.len() != self.rows.table.len) {
            return Err(Error::Shape("the table's columns differ in length"));
        }
        let mut scaling = Scaling::none(self.layout);
        scaling.centre[..p].copy_from_slice(&self.centre[..p]);
        let (groups, tiles) = (m.div_ceil(RESPONSES), self.rows.tiles());
        let work = |item: usize| {
            let (first, top) = (item % groups * RESPONSES, item / groups * TILES);
            Ok((first, self.sums(&scaling, first..m.min(first + RESPONSES), top..tiles.min(top + TILES))))
        };
        let each = 2 + self.layout.dense.len() / 6 + 3 * self.layout.blocks.len();
        let cycles = self.rows.count().saturating_mul(groups * self.layout.row_cost() + m * each);
        let merge = |(first, sums): (usize, Vec<f64>)| axpy(&mut out[first * (p + 1)..], 1.0, &sums);
        threads::fold(groups * tiles.div_ceil(TILES), cycles, work, merge)
    }

    fn sums(&self, scaling: &Scaling, responses: Range<usize>, tiles: Range<usize>) -> Vec<f64> {
        let (layout, table, p) = (self.layout, self.rows.table, self.layout.width());
        let (columns, shifts) = (&self.columns[responses.clone()], &self.shifts[responses.clone()]);
        let fitted =
            self.coef.map(|coef| Combination::new(layout, responses.map(|response| &coef[response * p..][..p])));
        let mut tile = Tile::new(layout, scaling, self.rows);
        let (mut four, mut others) = (Panel::new(tile.capacity, 4), Panel::new(tile.capacity, 3));
        let mut sums = vec![0.0; columns.len() * (p + 1)];
        let mut cell_totals: Vec<_> =
            layout.blocks.iter().map(|b| vec![0.0; columns.len() * (b.cells.len() + 1)]).collect();

        for number in tiles {
            tile.load(number);
            let (len, [weights, offset, spare]) = (tile.len, others.split());
            tile.read(table.weights, 1.0, weights);
            tile.read(table.offset, 0.0, offset);
            for first in (0..columns.len()).step_by(4) {
                let own = first..columns.len().min(first + 4);
                let mut residuals = four.split::<4>();
                // An offset goes first, as it may be what puts the response far from zero.
                let early = |j: usize| if table.offset.is_none() { shifts[j] } else { 0.0 };
                match columns[first..].first_chunk().filter(|four| Column::are_neighbours(four)) {
                    Some(four) => {
                        let scaling = std::array::from_fn(|k| (early(first + k), 1.0));
                        Column::read_neighbours(four, tile.span, scaling, residuals.each_mut().map(|r| &mut r[..len]));
                    }
                    None => own.clone().zip(&mut residuals).for_each(|(j, r)| {
                        columns[j].read_scaled(tile.span, early(j), 1.0, &mut r[..len]);
                    }),
                }
                for (j, r) in own.clone().zip(&mut residuals) {
                    r[len..].fill(0.0);
                    let r = &mut r[..len];
                    if let Some(fitted) = &fitted {
                        fitted.apply(&tile, j, &mut [&mut *spare]);
                    }
                    sums[j * (p + 1) + p] += vectorised! {
                        if table.offset.is_some() {
                            r.iter_mut().zip(&*offset).for_each(|(r, offset)| *r = (*r - offset) - shifts[j]);
                        }
                        if fitted.is_some() {
                            axpy(r, -1.0, spare);
                        }
                        if table.weights.is_none() {
                            return lane_sum([r], |[r]| r * r);
                        }
                        let squares = lane_sum([r, weights], |[r, w]| w * r * r);
                        r.iter_mut().zip(&*weights).for_each(|(r, w)| *r *= w);
                        squares
                    };
                    for (k, totals) in cell_totals.iter_mut().enumerate() {
                        let totals = &mut totals[j * (layout.blocks[k].cells.len() + 1)..];
                        let rows = tile.cells(k).iter().zip(&*r);
                        match tile.values(k) {
                            None => rows.for_each(|(&cell, r)| totals[cell as usize] += r),
                            Some(values) => rows.zip(values).for_each(|((&cell, r), x)| totals[cell as usize] += r * x),
                        }
                    }
                }
                let (next, top) = if own.end < columns.len() { (own.end, 0) } else { (0, TILE) };
                let ahead = |k: usize| columns[(next + k).min(columns.len() - 1)].ahead(tile.span.row(0) + top, 0);
                arch().dispatch(DenseProducts {
                    tile: &tile,
                    residuals: residuals.map(|r| &*r),
                    ahead: std::array::from_fn(ahead),
                    out: &mut sums[own.start * (p + 1)..own.end * (p + 1)],
                });
            }
        }
        for (block, totals) in layout.blocks.iter().zip(&cell_totals) {
            for (sums, totals) in sums.chunks_exact_mut(p + 1).zip(totals.chunks_exact(block.cells.len() + 1)) {
                for (entries, total) in block.cells.iter().zip(totals) {
                    entries.iter().for_each(|&(column, value)| sums[column] += value * total);
                }
            }
        }
        sums
    }
}

/// Adds the products of a tile's dense columns with up to four weighted residuals to those responses' sums.
struct DenseProducts<'a> {
    tile: &'a Tile<'a>,
    residuals: [&'a [f64]; 4],
    /// The addresses of the next four responses, fetched from memory meanwhile.
    ahead: [usize; 4],
    out: &'a mut [f64],
}

impl WithSimd for DenseProducts<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let layout = self.tile.layout;
        for (group, dense) in layout.dense.chunks(3).enumerate() {
            let x: [_; 3] = std::array::from_fn(|k| self.tile.dense.column(3 * group + k.min(dense.len() - 1)));
            let products = dots::<S, 4, 3>(simd, self.residuals, &x, self.ahead[group % 4]);
            for (sums, k) in self.out.chunks_exact_mut(layout.width() + 1).zip(0..4) {
                dense.iter().zip(products).for_each(|(dense, products)| sums[dense.column] += products[k]);
            }
        }
    }
}
