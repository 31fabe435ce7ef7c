//! Many small matrices of one shape, stored entry by entry so that arithmetic runs across SIMD lanes.

use crate::kernels::elementary::ln;
use crate::kernels::products::{axpy, lane_sum};
use crate::runtime::simd::vectorised;
use crate::runtime::zeros;
use nalgebra::DMatrix;
use std::ops::Range;

/// So many matrices are worked on at a time, which keeps their entries in the first-level cache.
const RUN: usize = 256;

#[derive(Clone)]
pub struct Stack {
    pub len: usize,
    pub rows: usize,
    pub columns: usize,
    /// Entry (i, j) of every matrix starts at `(i + rows * j) * len`.
    pub values: Vec<f64>,
}

/// A stack, or its transposes.
#[derive(Clone, Copy)]
pub struct View<'a> {
    stack: &'a Stack,
    transposed: bool,
}

fn runs(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len).step_by(RUN).map(move |start| start..len.min(start + RUN))
}

impl Stack {
    pub fn zeros(len: usize, rows: usize, columns: usize) -> Self {
        Self { len, rows, columns, values: zeros(len * rows * columns) }
    }

    #[inline(always)]
    pub fn at(&self, i: usize, j: usize) -> &[f64] {
        &self.values[(i + self.rows * j) * self.len..][..self.len]
    }

    #[inline(always)]
    pub fn at_mut(&mut self, i: usize, j: usize) -> &mut [f64] {
        &mut self.values[(i + self.rows * j) * self.len..][..self.len]
    }

    /// Each entry's row, column and values.
    pub fn entries_mut(&mut self) -> impl Iterator<Item = (usize, usize, &mut [f64])> {
        let rows = self.rows;
        self.values.chunks_mut(self.len.max(1)).enumerate().map(move |(e, values)| (e % rows, e / rows, values))
    }

    pub fn view(&self) -> View<'_> {
        View { stack: self, transposed: false }
    }

    pub fn t(&self) -> View<'_> {
        View { stack: self, transposed: true }
    }

    /// `self += factor * other`
    pub fn add(&mut self, factor: f64, other: &Self) {
        vectorised!(axpy(&mut self.values, factor, &other.values));
    }

    pub fn add_identity(&mut self) {
        (0..self.rows).for_each(|i| self.at_mut(i, i).iter_mut().for_each(|value| *value += 1.0));
    }

    /// The matrices at these places.
    pub fn gather(&self, places: &[u32]) -> Self {
        let mut out = Self::zeros(places.len(), self.rows, self.columns);
        for (i, j, out) in out.entries_mut() {
            let from = self.at(i, j);
            out.iter_mut().zip(places).for_each(|(out, &place)| *out = from[place as usize]);
        }
        out
    }

    /// Adds `factor` times each of `other` to the matrix at its place.
    pub fn scatter(&mut self, places: &[u32], factor: f64, other: &Self) {
        for (i, j, out) in self.entries_mut() {
            other.at(i, j).iter().zip(places).for_each(|(value, &place)| out[place as usize] += factor * value);
        }
    }

    /// Takes from each matrix those of `other` from its own start to the next one's.
    pub fn subtract_runs(&mut self, starts: &[u32], other: &Self) {
        vectorised! {
            for (i, j, out) in self.entries_mut() {
                for (out, ends) in out.iter_mut().zip(starts.windows(2)) {
                    *out -= lane_sum([&other.at(i, j)[ends[0] as usize..ends[1] as usize]], |[value]| value);
                }
            }
        }
    }

    /// Each matrix times `right`.
    pub fn times(&self, right: &DMatrix<f64>) -> Self {
        self.combine(self.rows, right.ncols(), self.columns, |i, j, l| (right[(l, j)], self.at(i, l)))
    }

    /// `left` times each matrix.
    pub fn after(&self, left: &DMatrix<f64>) -> Self {
        self.combine(left.nrows(), self.columns, self.rows, |i, j, l| (left[(i, l)], self.at(l, j)))
    }

    fn combine<'a>(
        &'a self,
        rows: usize,
        columns: usize,
        depth: usize,
        term: impl Fn(usize, usize, usize) -> (f64, &'a [f64]),
    ) -> Self {
        let mut out = Self::zeros(self.len, rows, columns);
        vectorised! {
            for run in runs(self.len) {
                for (i, j, out) in out.entries_mut() {
                    let (out, mut l) = (&mut out[run.clone()], 0);
                    let term = |l: usize| (term(i, j, l).0, &term(i, j, l).1[run.clone()]);
                    while l + 1 < depth {
                        let ((p, a), (q, b)) = (term(l), term(l + 1));
                        if p != 0.0 || q != 0.0 {
                            out.iter_mut().zip(a).zip(b).for_each(|((out, a), b)| *out += p * a + q * b);
                        }
                        l += 2;
                    }
                    if l < depth {
                        axpy(out, term(l).0, term(l).1);
                    }
                }
            }
        }
        out
    }

    /// For positive definite `I + self = L L'`: each inverse of `L`, and the sum of the log determinants.
    pub fn inverse_roots(&self) -> (Self, f64) {
        let k = self.rows;
        let (mut inverse, mut l, mut log_det) =
            (Self::zeros(self.len, k, k), Self::zeros(RUN.min(self.len), k, k), 0.0);
        let mut spare = [0.0; RUN];
        vectorised! {
            for run in runs(self.len) {
                let sum = &mut spare[..run.len()];
                for (i, j) in (0..k).flat_map(|i| (0..=i).map(move |j| (i, j))) {
                    sum.copy_from_slice(&self.at(i, j)[run.clone()]);
                    (0..j).for_each(#[inline(always)] |c| add_products(sum, -1.0, l.at(i, c), l.at(j, c)));
                    let pivots = &mut inverse.at_mut(j, j)[run.clone()];
                    if i == j {
                        // A pivot is at least one, but for rounding.
                        sum.iter_mut().for_each(|sum| *sum = 1.0 + sum.max(0.0));
                        pivots.iter_mut().zip(&*sum).for_each(|(pivot, sum)| *pivot = 1.0 / sum.sqrt());
                        sum.iter_mut().for_each(|sum| *sum = ln(*sum));
                        log_det += lane_sum([sum], |[value]| value);
                    } else {
                        l.at_mut(i, j).iter_mut().zip(&*sum).zip(pivots).for_each(|((l, sum), pivot)| *l = sum * *pivot);
                    }
                }
                for (i, j) in (0..k).flat_map(|i| (0..i).map(move |j| (i, j))) {
                    sum.fill(0.0);
                    (j..i).for_each(#[inline(always)] |c| add_products(sum, -1.0, l.at(i, c), &inverse.at(c, j)[run.clone()]));
                    sum.iter_mut().zip(&inverse.at(i, i)[run.clone()]).for_each(|(sum, pivot)| *sum *= pivot);
                    inverse.at_mut(i, j)[run.clone()].copy_from_slice(sum);
                }
            }
        }
        (inverse, log_det)
    }
}

#[inline(always)]
fn add_products(out: &mut [f64], factor: f64, a: &[f64], b: &[f64]) {
    out.iter_mut().zip(a).zip(b).for_each(|((out, a), b)| *out += factor * a * b);
}

impl<'a> View<'a> {
    fn shape(self) -> (usize, usize) {
        let Stack { rows, columns, .. } = *self.stack;
        if self.transposed { (columns, rows) } else { (rows, columns) }
    }

    #[inline(always)]
    fn at(self, i: usize, j: usize) -> &'a [f64] {
        if self.transposed { self.stack.at(j, i) } else { self.stack.at(i, j) }
    }

    /// Each matrix times its counterpart in `right`.
    pub fn product(self, right: Self) -> Stack {
        let (rows, depth) = self.shape();
        let mut out = Stack::zeros(self.stack.len, rows, right.shape().1);
        vectorised! {
            for run in runs(self.stack.len) {
                for (i, j, out) in out.entries_mut() {
                    let (out, mut l) = (&mut out[run.clone()], 0);
                    let term = |l: usize| (&self.at(i, l)[run.clone()], &right.at(l, j)[run.clone()]);
                    // Two terms at a time halve the stores.
                    while l + 1 < depth {
                        let ((a, b), (c, d)) = (term(l), term(l + 1));
                        let terms = a.iter().zip(b).zip(c.iter().zip(d));
                        out.iter_mut().zip(terms).for_each(|(out, ((a, b), (c, d)))| *out += a * b + c * d);
                        l += 2;
                    }
                    if l < depth {
                        add_products(out, 1.0, term(l).0, term(l).1);
                    }
                }
            }
        }
        out
    }

    /// The sum of those products.
    pub fn total(self, right: Self) -> DMatrix<f64> {
        let (rows, depth) = self.shape();
        let mut out = DMatrix::zeros(rows, right.shape().1);
        vectorised! {
            for run in runs(self.stack.len) {
                for (e, out) in out.iter_mut().enumerate() {
                    for l in 0..depth {
                        let (a, b) = (self.at(e % rows, l), right.at(l, e / rows));
                        *out += lane_sum([&a[run.clone()], &b[run.clone()]], |[a, b]| a * b);
                    }
                }
            }
        }
        out
    }
}

/// `a' b`, for two sets of vectors of random effects.
pub(crate) fn inner(a: &[Stack], b: &[Stack]) -> DMatrix<f64> {
    let parts = a.iter().zip(b).map(|(a, b)| a.t().total(b.view()));
    parts.reduce(|sum, part| sum + part).unwrap_or_default()
}
