//! A Cholesky factor that gains and loses columns.

use crate::kernels::panel::LANES;
use crate::kernels::products::{axpy, inner_products, lane_sum};
use crate::runtime::simd::vectorised;

#[inline(always)]
fn inline_dot(a: &[f64], b: &[f64]) -> f64 {
    // Several vectors of sums, so that no addition waits for the one before.
    const SUMS: usize = 4 * LANES;
    let (whole, mut total) = (a.len() - a.len() % SUMS, 0.0);
    if whole > 0 {
        let mut sums = [0.0; SUMS];
        for (a, b) in a.as_chunks::<SUMS>().0.iter().zip(b.as_chunks::<SUMS>().0) {
            for k in 0..SUMS {
                sums[k] += a[k] * b[k];
            }
        }
        total = lane_sum([&std::hint::black_box(sums)], |[sum]| sum);
    }
    total + lane_sum([&a[whole..], &b[whole..a.len()]], |[a, b]| a * b)
}

/// The sum of `a b` over the length of `a`.
pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    vectorised!(inline_dot(a, b))
}

/// `out += a x`
pub(super) fn add_multiple(out: &mut [f64], a: f64, x: &[f64]) {
    vectorised!(axpy(out, a, x));
}

/// The rows of the lower triangle, each padded with zeros to whole vectors.
#[derive(Default)]
pub(super) struct Cholesky {
    rows: Vec<Vec<f64>>,
}

impl Cholesky {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    /// Solves `L x = column` for up to four columns in one read of `L`. Each `x` has room to be extended.
    pub fn reduce(&self, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Vec<Vec<f64>> {
        let mut solved = vec![vec![0.0; self.len() + 2 * LANES]; columns];
        for (block, rows) in self.rows.chunks(3).enumerate() {
            let (first, mut known) = (3 * block, [0.0; 12]);
            let len = first.next_multiple_of(LANES);
            let a: [_; 4] = std::array::from_fn(|m| &solved[m.min(columns - 1)][..len]);
            let b: [_; 3] = std::array::from_fn(|i| &rows[i.min(rows.len() - 1)][..len]);
            inner_products(&a, &b, &mut known, &mut std::iter::empty());
            for (m, x) in solved.iter_mut().enumerate() {
                for (i, row) in (first..).zip(rows) {
                    let near: f64 = (first..i).map(|k| row[k] * x[k]).sum();
                    x[i] = (entry(m, i) - known[4 * (i - first) + m] - near) / row[i];
                }
            }
        }
        solved
    }

    /// Carries one of those solutions through the rows that have been added `since`.
    pub fn extend(&self, x: &mut [f64], since: usize, entry: impl Fn(usize) -> f64) {
        for (i, row) in self.rows.iter().enumerate().skip(since) {
            x[i] = (entry(i) - dot(&row[..i], x)) / row[i];
        }
    }

    /// Adds the column that reduces to `x`, and has this much of its square left.
    pub fn push(&mut self, mut x: Vec<f64>, pivot: f64) {
        x[self.len()] = pivot.sqrt();
        x.truncate((self.len() + 1).next_multiple_of(LANES));
        self.rows.push(x);
    }

    /// Takes a column out. Givens rotations fold its part of each later row into the columns that stay.
    pub fn remove(&mut self, place: usize) {
        const TOGETHER: usize = 8;
        self.rows.remove(place);
        let mut rotations: Vec<(f64, f64)> = vec![];
        let rotate = |row: &mut [f64], k: usize, (cos, sin): (f64, f64), left: &mut f64| {
            let next = row[k + 1];
            (row[k], *left) = (cos * next + sin * *left, cos * *left - sin * next);
        };
        // Each row's rotations wait for one another, so several rows take turns.
        for rows in self.rows[place..].chunks_mut(TOGETHER) {
            let mut left: [f64; TOGETHER] = std::array::from_fn(|i| rows.get(i).map_or(0.0, |row| row[place]));
            let shared = rotations.len();
            for (k, &rotation) in (place..).zip(&rotations) {
                rows.iter_mut().zip(&mut left).for_each(|(row, left)| rotate(row, k, rotation, left));
            }
            for (row, left) in rows.iter_mut().zip(&mut left) {
                (place + shared..).zip(&rotations[shared..]).for_each(|(k, &rotation)| rotate(row, k, rotation, left));
                let k = place + rotations.len();
                let diagonal = row[k + 1].hypot(*left);
                rotations.push((row[k + 1] / diagonal, *left / diagonal));
                (row[k], row[k + 1]) = (diagonal, 0.0);
            }
        }
    }

    /// Overwrites `x` with `inverse(L') x`.
    pub fn back_substitute(&self, x: &mut [f64]) {
        vectorised! {
            for (i, row) in self.rows.iter().enumerate().rev() {
                x[i] /= row[i];
                let solved = x[i];
                axpy(&mut x[..i], -solved, row);
            }
        }
    }

    /// Overwrites `x` with `inverse(L L') x`.
    pub fn solve(&self, x: &mut [f64]) {
        let first = x.iter().position(|&x| x != 0.0).unwrap_or(x.len());
        vectorised! {
            for (i, row) in self.rows.iter().enumerate().skip(first) {
                x[i] = (x[i] - inline_dot(&row[first..i], &x[first..])) / row[i];
            }
        }
        self.back_substitute(x);
    }
}
