//! Blocked Cholesky factorisation and triangular inversion that keep the columns' order and skip dependent ones.

use crate::Result;
use crate::kernels::products::axpy;
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use nalgebra::DMatrix;
use std::ops::Range;

const PANEL: usize = 48;
/// Rows are multiplied in strips of this height whatever the thread count, which fixes the rounding.
const STRIP: usize = 192;

/// `m[rows, panel] -= m[rows, ..panel.start] * right`. With `upper`, `m` is upper triangular.
fn subtract_earlier(
    m: &mut DMatrix<f64>,
    rows: Range<usize>,
    panel: Range<usize>,
    right: &DMatrix<f64>,
    upper: bool,
) -> Result<()> {
    let height = m.nrows();
    let (earlier, target) = m.as_mut_slice().split_at_mut(panel.start * height);
    let earlier = nalgebra::DMatrixView::from_slice(earlier, height, panel.start);
    let work = |strip: usize| {
        let top = rows.start + strip * STRIP;
        let first = if upper { top } else { 0 };
        let left = earlier.view_range(top..rows.end.min(top + STRIP), first..);
        Ok((top, left * right.rows_range(first..)))
    };
    let cycles = rows.len() * panel.start * panel.len() / 6;
    threads::fold(rows.len().div_ceil(STRIP), cycles, work, |(top, product): (usize, DMatrix<f64>)| {
        for (column, product) in target.chunks_mut(height).zip(product.as_slice().chunks(product.nrows())) {
            axpy(&mut column[top..], -1.0, product);
        }
    })
}

/// Replaces the lower triangle of `g` with `L`, where `L L' = g`.
///
/// `keep(j, pivot)` sees the squared distance of column `j` from the kept columns before it. Where it
/// says no, column `j` of `L` is zero, while row `j` still holds its coordinates on those columns.
pub fn cholesky(g: &mut DMatrix<f64>, mut keep: impl FnMut(usize, f64) -> bool) -> Result<()> {
    let size = g.nrows();
    for start in (0..size).step_by(PANEL) {
        let panel = start..size.min(start + PANEL);
        if start > 0 {
            let right = g.view_range(panel.clone(), ..start).transpose();
            subtract_earlier(g, start..size, panel.clone(), &right, false)?;
        }
        let values = g.as_mut_slice();
        vectorised! {
            for j in panel {
                let (earlier, column) = values[start * size..(j + 1) * size].split_at_mut((j - start) * size);
                column[start..j].fill(0.0);
                let column = &mut column[j..];
                for earlier in earlier.chunks_exact(size) {
                    axpy(column, -earlier[j], &earlier[j..]);
                }
                if keep(j, column[0]) {
                    let norm = column[0].sqrt();
                    column.iter_mut().for_each(|value| *value /= norm);
                } else {
                    column.fill(0.0);
                }
            }
        }
    }
    Ok(())
}

/// The upper triangular inverse of `L'` over its first `size` columns, zero where `L` is.
pub fn inverse_transpose(l: &DMatrix<f64>, size: usize) -> Result<DMatrix<f64>> {
    let mut inverse = DMatrix::zeros(size, size);
    for start in (0..size).step_by(PANEL) {
        let panel = start..size.min(start + PANEL);
        if start > 0 {
            let right = l.view_range(panel.clone(), ..start).transpose();
            subtract_earlier(&mut inverse, 0..start, panel.clone(), &right, true)?;
        }
        let values = inverse.as_mut_slice();
        vectorised! {
            for j in panel {
                let (earlier, column) = values[start * size..j * size + j + 1].split_at_mut((j - start) * size);
                for (k, earlier) in (start..).zip(earlier.chunks_exact(size)) {
                    axpy(column, -l[(j, k)], &earlier[..=k]);
                }
                column[j] = 1.0;
                let reciprocal = if l[(j, j)] == 0.0 { 0.0 } else { 1.0 / l[(j, j)] };
                column.iter_mut().for_each(|value| *value *= reciprocal);
            }
        }
    }
    Ok(inverse)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocked_routines_agree_with_nalgebra() {
        for size in [1, 7, PANEL + 1, STRIP + PANEL + 5] {
            let x = DMatrix::from_fn(size + 9, size, |i, j| ((i * i + 3 * j * j + i * j) as f64).sin());
            let gram = x.tr_mul(&x) + DMatrix::identity(size, size);
            let mut l = gram.lower_triangle();
            cholesky(&mut l, |_, _| true).unwrap();
            assert!((&l - gram.cholesky().unwrap().l()).amax() < 1e-11);
            let product = l.transpose() * inverse_transpose(&l, size).unwrap();
            assert!((product - DMatrix::identity(size, size)).amax() < 1e-11);
        }
    }
}
