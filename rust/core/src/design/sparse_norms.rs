//! The squared length of each row of `X M`, at a cost that does not grow with the factors' levels.
//!
//! A row of `X M` is a sum of one vector for each dense column and one for its cell of each block. A few
//! orthonormal axes span the dense columns' vectors, and the row is computed along those. What is left of it is a
//! sum of cells' vectors, whose squared length comes from tables of their inner products.

use super::{Combination, Layout, Tile};
use crate::kernels::panel::{Panel, TILE};
use nalgebra::{DMatrix, DVector};

/// A row is added up in full if its inner products cancel by more than this factor.
const MOST_CANCELLATION: f64 = 256.0;

/// What the axes leave of a block's vectors, over `unit`. The last cell stands for a missing level.
struct Cells {
    vectors: DMatrix<f64>,
    unit: f64,
    squares: Vec<f64>,
    /// The inner products with each earlier block's cells, which vary fastest.
    products: Vec<DMatrix<f64>>,
}

pub(crate) struct SparseNorms {
    along_axes: Combination,
    blocks: Vec<Cells>,
}

/// The largest size among `values`, or 1 if they are all zero.
fn unit_of(values: &[f64]) -> f64 {
    Some(values.iter().fold(0.0, |most: f64, value| most.max(value.abs()))).filter(|&most| most > 0.0).unwrap_or(1.0)
}

impl SparseNorms {
    /// `None` unless the tables save time on this many rows. `vectors` holds the columns of `M` end to end.
    pub fn new(layout: &Layout, vectors: &[f64], rows: usize) -> Option<Self> {
        let (p, blocks) = (layout.width(), layout.blocks.len());
        let (q, axes) = (vectors.len() / p.max(1), layout.dense.len() + blocks);
        let cells: usize = layout.blocks.iter().map(|block| block.cells.len()).sum();
        let own: usize = layout.blocks.iter().map(|block| block.cells.len().pow(2)).sum();
        let pairs = (cells.saturating_mul(cells) - own) / 2;
        let pays = q > 2 * (axes + blocks) && rows * blocks > pairs / 4 + 16 * (p + cells);
        if !(pays && cells <= 4 * p && vectors.iter().all(|value| value.is_finite())) {
            return None;
        }
        let mut by_column = DMatrix::from_row_slice(q, p, vectors);
        // A rare reference level gives all of a block's vectors a large common part, so that is an axis too.
        let dense = layout.dense.iter().map(|dense| by_column.column(dense.column).into_owned());
        let sum = |columns: &[usize]| columns.iter().fold(DVector::zeros(q), |sum, &j| sum + by_column.column(j));
        let spanned = dense.chain(layout.blocks.iter().map(|block| sum(&block.columns)));
        let spanned: Vec<_> = spanned.map(|vector| &vector / unit_of(vector.as_slice())).collect();
        let axes = DMatrix::from_columns(&spanned).qr().q();
        let along = axes.transpose() * &by_column;
        by_column.gemm(-1.0, &axes, &along, 1.0);
        let mut blocks: Vec<Cells> = vec![];
        for block in &layout.blocks {
            let mut vectors = DMatrix::zeros(q, block.cells.len() + 1);
            for (mut vector, entries) in vectors.column_iter_mut().zip(&block.cells) {
                entries.iter().for_each(|&(j, a)| vector.axpy(a, &by_column.column(j), 1.0));
            }
            let unit = unit_of(vectors.as_slice());
            vectors /= unit;
            let squares = vectors.column_iter().map(|vector| vector.norm_squared()).collect();
            let products = blocks.iter().map(|earlier| earlier.vectors.transpose() * &vectors).collect();
            blocks.push(Cells { vectors, unit, squares, products });
        }
        Some(Self { along_axes: Combination::new(layout, along.transpose().as_slice().chunks_exact(p)), blocks })
    }

    pub fn outputs(&self) -> usize {
        self.along_axes.outputs() + self.blocks.len()
    }

    /// As [`Combination::squared_norms`].
    pub fn squared_norms(&self, tile: &Tile, scratch: &mut Panel, out: &mut [f64]) {
        self.along_axes.squared_norms(tile, scratch, out);
        let (mut values, len) = (Panel::scratch(tile.len, self.blocks.len()), out.len());
        let [mut squares, mut products] = [[0.0; TILE]; 2];
        for (k, block) in self.blocks.iter().enumerate() {
            let own = &mut values.column_mut(k)[..len];
            own.fill(block.unit);
            own.iter_mut().zip(tile.values(k).unwrap_or_default()).for_each(|(own, value)| *own *= value);
            let own = || tile.cells(k).iter().zip(values.column(k));
            for (sum, (&cell, value)) in squares.iter_mut().zip(own()) {
                *sum += value * value * block.squares[cell as usize];
            }
            for (earlier, table) in block.products.iter().enumerate() {
                let (step, table) = (table.nrows(), table.as_slice());
                let others = tile.cells(earlier).iter().zip(values.column(earlier));
                for (sum, ((&cell, value), (&other, by))) in products.iter_mut().zip(own().zip(others)) {
                    *sum += value * by * table[cell as usize * step + other as usize];
                }
            }
        }
        for (i, out) in out.iter_mut().enumerate() {
            let total = *out + squares[i] + 2.0 * products[i];
            if total * MOST_CANCELLATION >= squares[i] && total.is_finite() {
                *out = total;
            } else {
                let mut rest = DVector::zeros(self.blocks[0].vectors.nrows());
                for (k, block) in self.blocks.iter().enumerate() {
                    rest.axpy(values.column(k)[i], &block.vectors.column(tile.cells(k)[i] as usize), 1.0);
                }
                *out += rest.norm_squared();
            }
        }
    }
}
