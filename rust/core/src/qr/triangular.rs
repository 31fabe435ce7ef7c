//! Blocked Cholesky factorisation and triangular inversion that keep the columns' order and skip dependent ones.

use super::orthogonal::OrthogonalRun;
use crate::Result;
use crate::kernels::products::axpy;
use crate::runtime::simd::vectorised;
use crate::runtime::{square_of_zeros, threads};
use nalgebra::DMatrix;
use std::ops::Range;

const PANEL: usize = 48;
/// Rows are multiplied in strips of this height whatever the thread count, which fixes the rounding.
const STRIP: usize = 192;

/// Works on the `rows` of `m`'s `panel`, strip by strip. Each loses `m[strip, ..right.nrows()] * right`, and then
/// `finish` gets its first row and its part of each column. With `upper`, `m` is upper triangular.
fn for_strips(
    m: &mut DMatrix<f64>,
    (rows, panel): (Range<usize>, Range<usize>),
    right: &DMatrix<f64>,
    upper: bool,
    finish: impl Fn(usize, &mut [&mut [f64]]) + Sync,
) -> Result<()> {
    let height = m.nrows();
    let (earlier, target) = m.as_mut_slice().split_at_mut(panel.start * height);
    let earlier = nalgebra::DMatrixView::from_slice(earlier, height, panel.start);
    let mut columns: Vec<_> =
        target.chunks_mut(height).take(panel.len()).map(|column| column[rows.clone()].chunks_mut(STRIP)).collect();
    let strips = rows.clone().step_by(STRIP).map(|top| (top, columns.iter_mut().filter_map(Iterator::next).collect()));
    let cycles = rows.len() * (right.len() + 2 * panel.len().pow(2)) / 6;
    threads::for_each(strips, cycles, |_, (top, mut strip): (usize, Vec<&mut [f64]>)| {
        let first = if upper { top } else { 0 };
        if first < right.nrows() {
            let left = earlier.view_range(top..rows.end.min(top + STRIP), first..right.nrows());
            let product = left * right.rows_range(first..);
            let parts = strip.iter_mut().zip(product.as_slice().chunks(product.nrows()));
            vectorised!(parts.for_each(
                #[inline(always)]
                |(column, product)| axpy(column, -1.0, product)
            ));
        }
        finish(top, &mut strip);
    })
}

/// The columns of `l`'s `panel` of rows that come before it, transposed, up to the last that is not zero.
fn before(l: &DMatrix<f64>, panel: &Range<usize>) -> DMatrix<f64> {
    l.view_range(panel.clone(), ..last_kept(l, panel.start).map_or(0, |last| last + 1)).transpose()
}

/// The last column before `end` that is not zero. With fewer rows than columns, that is an early one.
fn last_kept(l: &DMatrix<f64>, end: usize) -> Option<usize> {
    (0..end).rposition(|k| l[(k, k)] != 0.0)
}

fn panels(columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    columns.clone().step_by(PANEL).map(move |start| start..columns.end.min(start + PANEL))
}

/// Replaces the lower triangle of `g` with `L`, where `L L' = g`, and returns the upper triangular inverse of
/// `L'` without its last row and column. `g` is diagonal within the `orthogonal` columns.
///
/// `keep(j, pivot)` sees the squared distance of column `j` from the kept columns before it. Where it
/// says no, column `j` of `L` is zero, while row `j` still holds its coordinates on those columns.
pub fn factor_and_invert(
    g: &mut DMatrix<f64>,
    orthogonal: Range<usize>,
    mut keep: impl FnMut(usize, f64) -> bool,
) -> Result<DMatrix<f64>> {
    let (p, mut done) = (g.nrows() - 1, 0);
    let mut inverse = square_of_zeros(p);
    if OrthogonalRun::is_worthwhile(&orthogonal) {
        cholesky(g, 0..orthogonal.start, &mut keep)?;
        invert(g, 0..orthogonal.start, &mut inverse)?;
        done = orthogonal.end;
        OrthogonalRun::factor(g, orthogonal, &mut keep)?.invert(g, &mut inverse)?;
    }
    cholesky(g, done..p + 1, &mut keep)?;
    invert(g, done..p, &mut inverse)?;
    Ok(inverse)
}

pub fn is_positive_definite(mut g: DMatrix<f64>) -> Result<bool> {
    let (size, mut positive) = (g.nrows(), true);
    cholesky(&mut g, 0..size, &mut |_, pivot| {
        positive &= pivot > 0.0;
        positive
    })?;
    Ok(positive)
}

fn cholesky(g: &mut DMatrix<f64>, columns: Range<usize>, keep: &mut impl FnMut(usize, f64) -> bool) -> Result<()> {
    let size = g.nrows();
    for panel in panels(columns) {
        let (start, end, right) = (panel.start, panel.end, before(g, &panel));
        if !right.is_empty() {
            for_strips(g, (panel.clone(), panel.clone()), &right, false, |_, _| ())?;
        }
        let (values, mut norms) = (g.as_mut_slice(), [0.0; PANEL]);
        vectorised! {
            for j in panel.clone() {
                let (earlier, column) = values[start * size..j * size + end].split_at_mut((j - start) * size);
                column[start..j].fill(0.0);
                let column = &mut column[j..];
                for earlier in earlier.chunks_exact(size).filter(|earlier| earlier[j] != 0.0) {
                    axpy(column, -earlier[j], &earlier[j..]);
                }
                norms[j - start] = if keep(j, column[0]) { column[0].sqrt() } else { 0.0 };
                divide(column, norms[j - start]);
            }
        }
        if end < size {
            let corner = g.view_range(panel.clone(), panel.clone()).into_owned();
            for_strips(g, (end..size, panel), &right, false, |_, strip| {
                vectorised!((0..strip.len()).for_each(
                    #[inline(always)]
                    |j| {
                        substitute(strip, j, |k| corner[(j, k)]);
                        divide(strip[j], norms[j]);
                    }
                ));
            })?;
        }
    }
    Ok(())
}

/// A column that is left out has the norm zero, and becomes zero.
#[inline(always)]
fn divide(column: &mut [f64], norm: f64) {
    if norm == 0.0 { column.fill(0.0) } else { column.iter_mut().for_each(|value| *value /= norm) }
}

/// Takes `share(k)` of each earlier column `k` of a strip from column `j`.
#[inline(always)]
fn substitute(strip: &mut [&mut [f64]], j: usize, share: impl Fn(usize) -> f64) {
    let (earlier, column) = strip.split_at_mut(j);
    for (k, earlier) in earlier.iter().enumerate().filter(|&(k, _)| share(k) != 0.0) {
        axpy(column[0], -share(k), earlier);
    }
}

fn invert(l: &DMatrix<f64>, columns: Range<usize>, inverse: &mut DMatrix<f64>) -> Result<()> {
    let size = inverse.nrows();
    for panel in panels(columns) {
        let (start, right) = (panel.start, before(l, &panel));
        let reciprocal = |j: usize| if l[(j, j)] == 0.0 { 0.0 } else { 1.0 / l[(j, j)] };
        if !right.is_empty() {
            for_strips(inverse, (0..right.nrows(), panel.clone()), &right, true, |_, strip| {
                vectorised!((0..strip.len()).for_each(
                    #[inline(always)]
                    |j| {
                        substitute(strip, j, |k| l[(start + j, start + k)]);
                        let reciprocal = reciprocal(start + j);
                        strip[j].iter_mut().for_each(|value| *value *= reciprocal);
                    }
                ));
            })?;
        }
        let values = inverse.as_mut_slice();
        vectorised! {
            for j in panel {
                let (earlier, column) = values[start * size..j * size + j + 1].split_at_mut((j - start) * size);
                let (column, reciprocal) = (&mut column[start..], reciprocal(j));
                for (k, earlier) in (start..).zip(earlier.chunks_exact(size)).filter(|&(k, _)| l[(j, k)] != 0.0) {
                    axpy(column, -l[(j, k)], &earlier[start..=k]);
                }
                column[j - start] = 1.0;
                column.iter_mut().for_each(|value| *value *= reciprocal);
            }
        }
    }
    Ok(())
}

/// Makes `l` lower and `root` upper triangular by the same rotations of their `kept` columns, which leave `l l'`
/// and `root root'` as they were. Neighbours are rotated, so one row that is out of shape costs `p^2` operations.
pub fn rotate_to_triangles(l: &mut DMatrix<f64>, root: &mut DMatrix<f64>, kept: &[usize]) {
    for (place, &j) in kept.iter().enumerate() {
        for pair in kept[place..].windows(2).rev() {
            let (a, b) = (l[(j, pair[0])], l[(j, pair[1])]);
            if b == 0.0 {
                continue;
            }
            let (cos, sin) = (a / a.hypot(b), b / a.hypot(b));
            for m in [&mut *l, &mut *root] {
                let (mut left, mut right) = m.columns_range_pair_mut(pair[0], pair[1]);
                for (x, y) in left.iter_mut().zip(right.iter_mut()) {
                    (*x, *y) = (cos * *x + sin * *y, cos * *y - sin * *x);
                }
            }
            l[(j, pair[1])] = 0.0;
        }
        if l[(j, j)] < 0.0 {
            l.column_mut(j).neg_mut();
            root.column_mut(j).neg_mut();
        }
    }
    l.fill_upper_triangle(0.0, 1);
    root.fill_lower_triangle(0.0, 1);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Cross-products of `size` columns, of which those in `run` are indicators.
    fn cross_products(size: usize, run: Range<usize>) -> DMatrix<f64> {
        let value = |i: usize, j: usize| match run.contains(&j) {
            true => f64::from(i % (run.len() + 1) == j - run.start),
            false => ((i * i + 3 * j * j + i * j) as f64).sin() + f64::from(i == j),
        };
        let x = DMatrix::from_fn(3 * size + 9, size, value);
        x.transpose() * x
    }

    #[test]
    fn both_triangles_agree_with_nalgebra() {
        for (size, run) in [(1, 0..0), (7, 0..0), (STRIP + PANEL + 5, 0..0), (150, 0..140), (200, 9..190), (99, 1..98)]
        {
            let gram = cross_products(size, run.clone());
            let (mut l, p) = (gram.lower_triangle(), size - 1);
            let inverse = factor_and_invert(&mut l, run, |_, _| true).unwrap();
            assert!((&l - gram.cholesky().unwrap().l()).amax() < 1e-11);
            assert!((l.view((0, 0), (p, p)).transpose() * inverse - DMatrix::identity(p, p)).amax() < 1e-11);
        }
    }

    #[test]
    fn an_orthogonal_run_leaves_columns_out_as_the_general_method_does() {
        let [mut general, mut fast] = [(); 2].map(|()| cross_products(160, 5..150).lower_triangle());
        let keep = |j: usize, _| j % 13 != 2;
        let expected = factor_and_invert(&mut general, 0..0, keep).unwrap();
        assert!((factor_and_invert(&mut fast, 5..150, keep).unwrap() - expected).amax() < 1e-12);
        assert!((fast - general).amax() < 1e-12);
    }
}
