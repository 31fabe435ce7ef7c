//! Results with an entry for each row: predictions, their spread, and the model matrix itself.

mod chained;
mod influence;
mod splines;

pub use chained::chained_sums;
pub use influence::Deletion;
pub use splines::splines;

use crate::design::{Column, Combination, Layout, Rows, Scaling, Span, SparseNorms, Tile};
use crate::kernels::exact::Exact;
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::{CrossProducts, axpy};
use crate::runtime::ensure_memory;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// Rows of the model matrix less a centre.
pub struct Centred<'a> {
    pub(crate) layout: &'a Layout,
    pub(crate) scaling: Scaling,
}

impl<'a> Centred<'a> {
    /// Only the columns that a fit centres may have a centre.
    pub fn new(layout: &'a Layout, centre: Option<&[f64]>) -> Result<Self> {
        let mut scaling = Scaling::none(layout);
        if let Some(centre) = centre {
            let p = layout.width();
            let centre = centre.get(..p).ok_or(Error::Shape("there must be a centre for each column"))?;
            scaling.centre[..p].copy_from_slice(centre);
        }
        Ok(Self { layout, scaling })
    }

    /// Runs `fill(tile, scratch, out)` on each tile, where each `out` holds `width` values for each of its rows.
    fn for_tiles<const N: usize>(
        &self,
        rows: Rows,
        out: [&mut [f64]; N],
        width: usize,
        outputs: usize,
        fill: impl Fn(&Tile, &mut Panel, [&mut [f64]; N]) + Sync,
    ) -> Result<()> {
        let cost = self.layout.row_cost() + outputs * (self.layout.dense.len() / 8 + 2 * self.layout.blocks.len() + 1);
        let per_chunk = (800_000 / (cost * TILE)).max(1);
        let checks = width > 0 && Tile::would_check(self.layout, &self.scaling, rows);
        let (digest, is_finite) = (AtomicU64::new(0), AtomicBool::new(true));
        threads::for_each(in_step(out, (per_chunk * TILE * width).max(1)), rows.count() * cost, |chunk, out| {
            let (mut tile, mut sum) = (Tile::new(self.layout, &self.scaling, rows), 0u64);
            let mut scratch = Panel::new(tile.capacity, 3);
            for (number, out) in (chunk * per_chunk..).zip(in_step(out, TILE * width)) {
                match checks.then(|| tile.load_checked(number)) {
                    None => tile.load(number),
                    Some(Ok(own)) => sum = sum.wrapping_add(own),
                    Some(Err(_)) => {
                        is_finite.store(false, Relaxed);
                        tile.load(number);
                    }
                }
                fill(&tile, &mut scratch, out);
            }
            digest.fetch_add(sum, Relaxed);
        })?;
        if checks && is_finite.into_inner() {
            rows.table.digest.iter().for_each(|place| _ = place.set(digest.load(Relaxed)));
        }
        Ok(())
    }

    pub(crate) fn combination(&self, vectors: &[f64]) -> Combination {
        Combination::new(self.layout, vectors.chunks_exact(self.layout.width().max(1)))
    }

    /// Writes `X M` row by row, where `vectors` holds the columns of `M` end to end.
    pub fn multiply(&self, rows: Rows, vectors: &[f64], out: &mut [f64]) -> Result<()> {
        let combination = self.combination(vectors);
        let width = combination.outputs();
        if width == 0 {
            out.fill(0.0);
            return Ok(());
        }
        self.for_tiles(rows, [out], width, width, |tile, scratch, [out]| {
            for first in (0..width).step_by(3) {
                let columns = &mut scratch.split::<3>()[..3.min(width - first)];
                combination.apply(tile, first, columns);
                if width == 1 {
                    return out.copy_from_slice(&columns[0][..tile.len]);
                }
                for (m, column) in (first..).zip(columns) {
                    out.chunks_exact_mut(width).zip(&**column).for_each(|(row, value)| row[m] = *value);
                }
            }
        })
    }

    /// Writes `X M` column by column.
    pub fn by_column(&self, rows: Rows, vectors: &[f64], out: &mut [f64]) -> Result<()> {
        const CHUNK: usize = 32 * TILE;
        let combination = self.combination(vectors);
        let mut parts: Vec<Vec<&mut [f64]>> = (0..rows.count().div_ceil(CHUNK)).map(|_| vec![]).collect();
        for column in out.chunks_mut(rows.count().max(1)) {
            parts.iter_mut().zip(column.chunks_mut(CHUNK)).for_each(|(part, piece)| part.push(piece));
        }
        let cost = self.layout.row_cost() + combination.outputs() * (self.layout.dense.len() / 8 + 2);
        threads::for_each(parts.into_iter(), rows.count() * cost, |chunk, mut columns| {
            let mut tile = Tile::new(self.layout, &self.scaling, rows);
            let mut scratch = Panel::new(tile.capacity, columns.len());
            for (k, number) in (chunk * CHUNK / TILE..rows.tiles()).take(CHUNK / TILE).enumerate() {
                tile.load(number);
                combination.apply_all(&tile, &mut scratch);
                for (j, column) in columns.iter_mut().enumerate() {
                    column[k * TILE..][..tile.len].copy_from_slice(&scratch.column(j)[..tile.len]);
                }
            }
        })
    }

    /// Writes the squared length of each row of `X M`. With `coef`, each row's `x coef` follows them all.
    pub fn squared_norms(&self, rows: Rows, vectors: &[f64], coef: Option<&[f64]>, out: &mut [f64]) -> Result<()> {
        let norms = SparseNorms::new(self.layout, vectors, rows.count()).ok_or_else(|| self.combination(vectors));
        let outputs = norms.as_ref().map_or_else(Combination::outputs, SparseNorms::outputs);
        let fill = |tile: &Tile, scratch: &mut Panel, out: &mut [f64]| match &norms {
            Ok(sparse) => sparse.squared_norms(tile, scratch, out),
            Err(plain) => plain.squared_norms(tile, scratch, out),
        };
        let Some(predictor) = coef.map(|coef| self.combination(coef)) else {
            return self.for_tiles(rows, [out], 1, outputs, |tile, scratch, [out]| fill(tile, scratch, out));
        };
        self.for_tiles(rows, out.split_at_mut(rows.count()).into(), 1, outputs, |tile, scratch, [norms, values]| {
            fill(tile, scratch, norms);
            predictor.apply(tile, 0, &mut scratch.split::<1>());
            values.copy_from_slice(&scratch.column(0)[..tile.len]);
        })
    }

    /// Writes the model matrix row by row.
    pub fn matrix(&self, rows: Rows, out: &mut [f64]) -> Result<()> {
        let p = self.layout.width();
        self.for_tiles(rows, [out], p, 1, |tile, _, [out]| {
            out.fill(0.0);
            for (i, row) in out.chunks_exact_mut(p).enumerate() {
                add_row(tile, i, row);
            }
        })
    }

    /// Adds the cross-products of the columns of `X M` to the square `out`; without `vectors`, of the dense columns.
    pub fn cross_products(&self, rows: Rows, vectors: Option<&[f64]>, out: &mut [f64]) -> Result<()> {
        let combination = vectors.map(|vectors| self.combination(vectors));
        let size = combination.as_ref().map_or(self.layout.dense.len(), Combination::outputs);
        if out.len() != size * size {
            return Err(Error::Shape("cross-products need a matrix, or a design without factors"));
        }
        ensure_memory(4 * out.len() * threads::count().min(rows.tiles()))?;
        let cost = self.layout.row_cost() + size * size / 4;
        let per_chunk = (800_000 / (cost * TILE)).max(4);
        let work = |chunk: usize| {
            let (mut tile, mut sums) = (Tile::new(self.layout, &self.scaling, rows), vec![0.0; size * size]);
            let (mut product, scratch) = (Panel::new(tile.capacity, size), &mut Panel::new(0, 0));
            for number in (chunk * per_chunk..rows.tiles()).take(per_chunk) {
                tile.load(number);
                let panel = combination.as_ref().map_or(&tile.dense, |combination| {
                    combination.apply_all(&tile, &mut product);
                    &product
                });
                let columns: &Vec<_> = &panel.rows(0, tile.filled()).collect();
                let upcoming = &mut tile.upcoming();
                CrossProducts { columns, weights: None, last: None, scratch, out: &mut sums, upcoming }.run();
            }
            Ok(sums)
        };
        threads::fold(rows.tiles().div_ceil(per_chunk), rows.count() * cost, work, |sums| axpy(out, 1.0, &sums))?;
        (0..size).for_each(|j| (0..j).for_each(|i| out[j * size + i] = out[i * size + j]));
        Ok(())
    }
}

/// The first `size` values of each of the columns, then the next, and so on.
fn in_step<const N: usize>(columns: [&mut [f64]; N], size: usize) -> impl Iterator<Item = [&mut [f64]; N]> {
    let (count, mut columns) = (columns[0].len().div_ceil(size), columns.map(|column| column.chunks_mut(size)));
    (0..count).map(move |_| columns.each_mut().map(|column| column.next().unwrap_or_default()))
}

/// Writes `x` to a positive whole `exponent`, rounded once rather than at every multiplication.
pub fn power(x: Column, exponent: u32, out: &mut [f64]) -> Result<()> {
    const CHUNK: usize = 1 << 14;
    threads::for_each(out.chunks_mut(CHUNK), x.len() * (4 + exponent as usize), |chunk, out| {
        let [mut base, mut low] = [[0.0; TILE]; 2];
        for (k, high) in out.chunks_mut(TILE).enumerate() {
            x.read(Span::From(chunk * CHUNK + k * TILE), high);
            let len = high.len();
            let (base, low) = (&mut base[..len], &mut low[..len]);
            base.copy_from_slice(high);
            low.fill(0.0);
            vectorised! {
                for _ in 1..exponent {
                    for i in 0..len {
                        Exact { high: high[i], low: low[i] } = Exact { high: high[i], low: low[i] }.times(base[i]);
                    }
                }
                // The correction is meaningless once the product has overflowed.
                high.iter_mut().zip(&*low).for_each(|(high, &low)| *high += if high.is_finite() { low } else { 0.0 });
            }
        }
    })
}

/// `out += X[i]`
fn add_row(tile: &Tile, i: usize, out: &mut [f64]) {
    for (dense, value) in tile.layout.dense.iter().zip(tile.dense.rows(i, 1)) {
        out[dense.column] += value[0];
    }
    for (k, block) in tile.layout.blocks.iter().enumerate() {
        let value = tile.values(k).map_or(1.0, |values| values[i]);
        match block.cells.get(tile.cells(k)[i] as usize) {
            Some(entries) if !value.is_nan() => entries.iter().for_each(|&(j, a)| out[j] += a * value),
            _ => block.columns.iter().for_each(|&j| out[j] = f64::NAN),
        }
    }
}
