//! Linear combinations of the model's columns, evaluated on a tile.

use super::{Layout, Tile};
use crate::kernels::panel::{Panel, TILE};
use crate::kernels::products::Combine;
use crate::runtime::simd::{arch, prefetch, vectorised};
use pulp::{Simd, WithSimd};
use std::sync::OnceLock;

/// How many outputs the registers hold, at two vectors of rows.
const GROUP: usize = 6;

/// The product `X M`, with `M` rearranged to match how a tile stores `X`.
pub(crate) struct Combination {
    /// For each output, the coefficients of the dense columns.
    dense: Vec<f64>,
    /// For each output, how many dense columns take part: a triangular `M` costs half.
    depths: Vec<usize>,
    /// For each output and block, the value of each cell, then NaN for a missing one.
    cells: Vec<Vec<f64>>,
    /// `dense` for [`SquaredNorms`], which few combinations need.
    groups: OnceLock<Vec<Vec<[f64; GROUP]>>>,
}

impl Combination {
    /// One output for each coefficient vector.
    pub fn new<'a>(layout: &Layout, vectors: impl IntoIterator<Item = &'a [f64]>) -> Self {
        let mut this = Self { dense: vec![], depths: vec![], cells: vec![], groups: OnceLock::new() };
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

    /// For each group of outputs, their coefficients of each column that takes part.
    fn grouped(&self) -> Vec<Vec<[f64; GROUP]>> {
        let stride = self.dense.len() / self.outputs();
        let group = |outputs: &[usize]| {
            let depth = outputs.iter().map(|&m| self.depths[m]).max().unwrap_or(0);
            let coef = |k: usize| std::array::from_fn(|m| outputs.get(m).map_or(0.0, |m| self.dense[m * stride + k]));
            (0..depth).map(coef).collect()
        };
        // Counting from the last leaves the incomplete group where a triangle is narrowest.
        Vec::from_iter(0..self.outputs()).rchunks(GROUP).map(group).collect()
    }

    /// Writes each row's sum of squared outputs; `scratch` has three columns.
    pub fn squared_norms(&self, tile: &Tile, scratch: &mut Panel, out: &mut [f64]) {
        if tile.layout.blocks.is_empty() && self.outputs() > GROUP && tile.len == TILE {
            return arch().dispatch(SquaredNorms { groups: self.groups.get_or_init(|| self.grouped()), tile, out });
        }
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

/// Those sums for a full tile without blocks. The outputs never leave the registers, and the next tile is fetched.
struct SquaredNorms<'a> {
    groups: &'a [Vec<[f64; GROUP]>],
    tile: &'a Tile<'a>,
    out: &'a mut [f64],
}

impl WithSimd for SquaredNorms<'_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        let (step, zero) = (2 * S::F64_LANES, simd.splat_f64s(0.0));
        let (upcoming, columns): (Vec<_>, Vec<&[f64; TILE]>) =
            (self.tile.upcoming().collect(), self.tile.dense.rows(0, TILE).flat_map(<[f64]>::first_chunk).collect());
        for first in (0..TILE / step).map(|block| block * step) {
            for line in (first.next_multiple_of(8)..first + step).step_by(8) {
                upcoming.iter().for_each(|start| prefetch(start.wrapping_add(8 * line)));
            }
            let mut squares = [zero; 2];
            for group in self.groups {
                let mut sums = [[zero; 2]; GROUP];
                for (coef, x) in group.iter().zip(&columns) {
                    let x = S::as_simd_f64s(&x[first..first + step]).0;
                    for (sums, &coef) in sums.iter_mut().zip(coef) {
                        let coef = simd.splat_f64s(coef);
                        *sums = [simd.mul_add_e_f64s(x[0], coef, sums[0]), simd.mul_add_e_f64s(x[1], coef, sums[1])];
                    }
                }
                for [a, b] in sums {
                    squares = [simd.mul_add_e_f64s(a, a, squares[0]), simd.mul_add_e_f64s(b, b, squares[1])];
                }
            }
            S::as_mut_simd_f64s(&mut self.out[first..first + step]).0.copy_from_slice(&squares);
        }
    }
}
