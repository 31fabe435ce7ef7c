//! Sums of squares for any order of the columns, from the triangular factor alone.

use crate::kernels::products::{axpy, lane_sum};
use crate::runtime::simd::vectorised;
use crate::runtime::threads;
use crate::{Error, Result};
use nalgebra::{DMatrix, DMatrixView};

pub struct Sequential {
    /// What each group explains beyond the groups before it.
    pub sums: Vec<f64>,
    /// How many of each group's columns are independent of those before them.
    pub df: Vec<usize>,
    pub residual: f64,
}

/// Enters `groups` of the columns of `r`, each `height` long, in order, by Householder QR; the last column is the response.
/// A column is dependent when at most `tolerance` of its length is left. Where `r` is a fit's factor, the columns that
/// have a pivot there are known to be independent, and are not tested until another has taken the place of one.
pub fn sequential(r: &[f64], height: usize, groups: &[Vec<usize>], tolerance: f64) -> Result<Sequential> {
    let r = DMatrixView::from_slice(r, height, r.len() / height.max(1));
    let order: Vec<_> = groups.iter().flatten().copied().collect();
    if r.is_empty() || order.iter().any(|&column| column + 1 >= r.ncols()) {
        return Err(Error::Shape("a group names a column that the factor does not have"));
    }
    let mut m = DMatrix::from_fn(height, order.len() + 1, |i, j| r[(i, order.get(j).map_or(r.ncols() - 1, |&j| j))]);
    // Predictors may be in any units, but their squares must not overflow.
    let normalise = |column: &mut [f64]| {
        let largest = column.iter().fold(f64::MIN_POSITIVE, |largest, v| largest.max(v.abs()));
        let scale = libm::ldexp(1.0, -libm::ilogb(largest));
        column.iter_mut().for_each(|v| *v *= scale);
        column.iter().map(|v| v * v).sum::<f64>().sqrt()
    };
    let lengths: Vec<_> = m.as_mut_slice().chunks_exact_mut(height).take(order.len()).map(normalise).collect();

    let has_pivot = |j: usize| j < height && r.column(j).iter().rposition(|&v| v != 0.0) == Some(j);
    let mut all_known = true;
    let (mut rank, mut df, mut columns) = (0, vec![0; groups.len()], 0..);
    for (group, df) in groups.iter().zip(&mut df) {
        for (&column, j) in group.iter().zip(&mut columns) {
            let (own, later) = m.as_mut_slice()[j * height..].split_at_mut(height);
            // The input is nearly triangular, so most reflectors are short or not needed at all.
            let end = own.iter().rposition(|&v| v != 0.0).map_or(0, |last| last + 1).max(rank);
            let reflector = &mut own[rank..end];
            let length = reflector.iter().map(|v| v * v).sum::<f64>().sqrt();
            let known = all_known && tolerance > 0.0 && has_pivot(column);
            if length > if known { 0.0 } else { tolerance * lengths[j] } {
                all_known = known;
                if reflector.len() > 1 {
                    reflect(reflector, length, later, height, rank)?;
                }
                (rank, *df) = (rank + 1, *df + 1);
            }
        }
    }
    let mut effects = m.as_slice()[order.len() * height..].iter().map(|effect| effect * effect);
    let sums = df.iter().map(|&df| effects.by_ref().take(df).fold(0.0, |sum, square| sum + square)).collect();
    Ok(Sequential { sums, df, residual: effects.fold(0.0, |sum, square| sum + square) })
}

/// Applies to the `later` columns, from row `top`, the reflection that maps `v` onto its first axis.
fn reflect(v: &mut [f64], length: f64, later: &mut [f64], height: usize, top: usize) -> Result<()> {
    v[0] += length.copysign(v[0]);
    let (v, factor, cycles) = (&*v, -1.0 / (length * v[0].abs()), later.len() / height * v.len() / 2);
    threads::for_each(later.chunks_mut(256 * height), cycles, |_, columns| {
        vectorised! {
            for column in columns.chunks_exact_mut(height) {
                let column = &mut column[top..top + v.len()];
                axpy(column, factor * lane_sum([v, column], |[v, x]| v * x), v);
            }
        }
    })
}
