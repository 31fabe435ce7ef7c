//! Linear combinations of the model's columns, evaluated on a tile.

use super::{Layout, Tile};
use crate::kernels::panel::Panel;
use crate::kernels::products::Combine;
use crate::runtime::simd::vectorised;

/// The product `X M`, with `M` rearranged to match how a tile stores `X`.
pub(crate) struct Combination {
    /// For each output, the coefficients of the dense columns.
    dense: Vec<f64>,
    /// For each output, how many dense columns take part: a triangular `M` costs half.
    depths: Vec<usize>,
    /// For each output and block, the value of each cell, then NaN for a missing one.
    cells: Vec<Vec<f64>>,
}

impl Combination {
    /// One output for each coefficient vector.
    pub fn new<'a>(layout: &Layout, vectors: impl IntoIterator<Item = &'a [f64]>) -> Self {
        let mut this = Self { dense: vec![], depths: vec![], cells: vec![] };
        for coef in vectors {
            this.dense.extend(layout.dense.iter().map(|dense| coef[dense.column]));
            this.depths.push(layout.dense.iter().rposition(|dense| coef[dense.column] != 0.0).map_or(0, |k| k + 1));
            for block in &layout.blocks {
                let value = |entries: &Vec<(usize, f64)>| entries.iter().map(|&(j, a)| a * coef[j]).sum();
                this.cells.push(block.cells.iter().map(value).chain([f64::NAN]).collect());
            }
        }
        // Some output reads every column, so that a missing value always shows.
        if let Some(last) = this.depths.last_mut() {
            *last = layout.dense.len();
        }
        this
    }

    pub fn outputs(&self) -> usize {
        self.depths.len()
    }

    /// Writes up to three outputs, from `first` on, to padded columns.
    pub fn apply(&self, tile: &Tile, first: usize, out: &mut [&mut [f64]]) {
        let (stride, blocks) = (tile.layout.dense.len(), tile.layout.blocks.len());
        let depth = self.depths[first..first + out.len()].iter().copied().max().unwrap_or(0);
        Combine { x: &tile.dense, coef: &self.dense[first * stride..], stride, depth, out }.run();
        for (m, out) in out.iter_mut().enumerate() {
            for block in 0..blocks {
                let table = &self.cells[(first + m) * blocks + block];
                let rows = out.iter_mut().zip(tile.cells(block));
                match tile.values(block) {
                    None => rows.for_each(|(out, &cell)| *out += table[cell as usize]),
                    Some(values) => rows.zip(values).for_each(|((out, &cell), v)| *out += v * table[cell as usize]),
                }
            }
        }
    }

    /// Writes every output to the first columns of `out`.
    pub fn apply_all(&self, tile: &Tile, out: &mut Panel) {
        let mut columns: Vec<_> = out.columns_mut().take(self.outputs()).collect();
        for (group, columns) in columns.chunks_mut(3).enumerate() {
            self.apply(tile, 3 * group, columns);
        }
    }

    /// Writes each row's sum of squared outputs; `scratch` has three columns.
    pub fn squared_norms(&self, tile: &Tile, scratch: &mut Panel, out: &mut [f64]) {
        out.fill(0.0);
        for first in (0..self.outputs()).step_by(3) {
            let columns = &mut scratch.split::<3>()[..3.min(self.outputs() - first)];
            self.apply(tile, first, columns);
            for column in columns {
                vectorised!(out.iter_mut().zip(&**column).for_each(|(out, u)| *out += u * u));
            }
        }
    }
}
