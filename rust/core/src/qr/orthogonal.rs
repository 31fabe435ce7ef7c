//! The Cholesky factor and its inverse over a run of mutually orthogonal columns, such as a factor's indicators.
//!
//! After the `k` columns before the run are eliminated, its cross-products are a diagonal `D` less `U U'`, where
//! `U` holds its rows of `L` so far. Both triangles are then parts of one rank-`k` product: `L[i, j] = u_i . g_j`
//! below the diagonal, and the inverse is `-u_i . g_j / d_i` above it. That takes `k m^2` operations for `m`
//! levels rather than `m^3`.

use crate::Result;
use crate::kernels::panel::{LANES, Panel};
use crate::kernels::products::{Combine, axpy, lane_sum};
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use nalgebra::{DMatrix, DMatrixViewMut, DVectorView};
use std::ops::Range;

const STRIP: usize = 64;

pub struct OrthogonalRun {
    pub columns: Range<usize>,
    /// A column `g_j` for each column of the run; zero for one that is left out.
    generators: DMatrix<f64>,
    /// `D`, and the diagonal of `L`.
    diagonal: Vec<(f64, f64)>,
}

impl OrthogonalRun {
    pub fn is_worthwhile(columns: &Range<usize>) -> bool {
        columns.len() > 3 * columns.start + STRIP
    }

    /// Fills these columns of `l`, whose earlier columns are finished and whose others hold the cross-products.
    pub fn factor(
        l: &mut DMatrix<f64>,
        columns: Range<usize>,
        mut keep: impl FnMut(usize, f64) -> bool,
    ) -> Result<Self> {
        let (k, end) = (columns.start, columns.end);
        let u = l.view_range(columns.clone(), ..k).into_owned();
        let (mut inverse_gap, mut later) = (Panel::new(k, k), l.view_range(end.., ..k).into_owned());
        inverse_gap.columns_mut().enumerate().for_each(|(j, column)| column[j] = 1.0);
        let mut run = Self { columns: columns.clone(), generators: DMatrix::zeros(k, columns.len()), diagonal: vec![] };
        let (mut padded, filled) = (Panel::new(k, 1), k.next_multiple_of(LANES));
        for (j, own) in columns.zip(u.transpose().column_iter()) {
            let (squared_norm, lifted) = (l[(j, j)], padded.column_mut(0));
            Combine { x: &inverse_gap, coef: own.as_slice(), stride: k, depth: k, out: &mut [lifted] }.run();
            let pivot = squared_norm - lane_sum([own.as_slice(), lifted], |[a, b]| a * b);
            let root = if keep(j, pivot) { pivot.sqrt() } else { 0.0 };
            let reciprocal = if root > 0.0 { 1.0 / root } else { 0.0 };
            vectorised! {
                lifted.iter_mut().for_each(|value| *value *= -reciprocal);
                for (column, &share) in inverse_gap.columns_mut().zip(&*lifted) {
                    axpy(&mut column[..filled], share, lifted);
                }
            }
            let (generator, mut below) = (DVectorView::from_slice(lifted, k), l.view_range_mut(end.., j));
            below.gemv(-1.0, &later, &own, 1.0);
            below *= reciprocal;
            later.ger(1.0, &below.column(0), &generator, 1.0);
            run.generators.set_column(j - k, &generator);
            run.diagonal.push((squared_norm, root));
        }
        run.fill(l, &u, true)?;
        Ok(run)
    }

    /// Fills the run's columns of `inverse`, whose earlier columns are finished.
    pub fn invert(&self, l: &DMatrix<f64>, inverse: &mut DMatrix<f64>) -> Result<()> {
        let k = self.columns.start;
        let left = DMatrix::from_fn(self.columns.end, k, |i, j| match i.checked_sub(k).map(|i| self.diagonal[i]) {
            None => inverse[(i, j)],
            Some((squared_norm, root)) if root > 0.0 => -l[(i, j)] / squared_norm,
            Some(_) => 0.0,
        });
        self.fill(inverse, &left, false)
    }

    /// Writes one triangle of `left * generators` and the diagonal; the last row of `left` is the run's last.
    fn fill(&self, out: &mut DMatrix<f64>, left: &DMatrix<f64>, lower: bool) -> Result<()> {
        let (height, Range { start, end }) = (out.nrows(), self.columns.clone());
        let strips = out.as_mut_slice()[start * height..end * height].chunks_mut(STRIP * height);
        threads::for_each(strips, self.columns.len().pow(2) * (1 + start / 8), |strip, values| {
            let (first, width) = (start + strip * STRIP, values.len() / height);
            let rows = if lower { first..end } else { 0..first + width };
            let left = left.rows(rows.start + left.nrows() - end, rows.len());
            let mut target = DMatrixViewMut::from_slice(values, height, width);
            target.rows_range_mut(rows).gemm(1.0, &left, &self.generators.columns(first - start, width), 0.0);
            for (j, column) in (first..).zip(values.chunks_exact_mut(height)) {
                let root = self.diagonal[j - start].1;
                column[if lower { first..j } else { j..first + width }].fill(0.0);
                column[j] = if lower || root == 0.0 { root } else { 1.0 / root };
            }
        })
    }
}
