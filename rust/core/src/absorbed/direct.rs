//! The other factors' equations as a dense matrix, where they are few: for the exact rank, and to solve them at once.

use super::lanes::Lanes;
use super::system::{System, parts};
use crate::Result;
use crate::kernels::products::axpy;
use crate::runtime::simd::vectorised;
use crate::runtime::{threads, zeros};

/// The most effects outside the first factor for which that is done.
const MOST_EFFECTS: usize = 500;
/// An effect that keeps less of its sum of squares than this depends on the others.
const DEPENDENT: f64 = 1e-11;

/// A Cholesky factor with pivoting.
pub(super) struct Direct {
    /// Each pivot's place, and its column.
    columns: Vec<(usize, Vec<f64>)>,
}

impl System {
    pub(super) fn is_small(&self) -> bool {
        self.terms > 0 && self.sizes().1 - self.terms <= MOST_EFFECTS
    }

    /// The rank of all the effects, if the factors after the first are small enough.
    pub fn exact_rank(&self) -> Result<Option<usize>> {
        self.is_small().then(|| Ok(self.blocks[0].rank + Direct::new(self)?.columns.len())).transpose()
    }

    /// `S`, from some levels of the first factor.
    #[inline(always)]
    fn dense(&self, part: usize, count: usize) -> Vec<f64> {
        let (size, width) = (self.sizes().1, self.blocks[0].width);
        let (mut matrix, mut totals) = (zeros(size * size), vec![0.0; width * size]);
        let (mut touched, mut is_touched) = (vec![], vec![false; size]);
        let step = self.groups().len().div_ceil(count);
        for (level, rows) in self.groups().enumerate().skip(part * step).take(step) {
            for row in rows {
                for (a, value) in self.others(row) {
                    let weighted = self.weight(row) * value;
                    self.others(row).for_each(|(b, other)| matrix[a * size + b] += weighted * other);
                    (0..width).for_each(|j| totals[j * size + a] += weighted * self.value(row, j));
                    touched.extend((!std::mem::replace(&mut is_touched[a], true)).then_some(a));
                }
            }
            for (k, inverse) in self.blocks[0].inverses[level * width * width..][..width * width].iter().enumerate() {
                let (left, right) = (&totals[k / width * size..][..size], &totals[k % width * size..][..size]);
                for &a in &touched {
                    let (column, share) = (&mut matrix[a * size..][..size], -left[a] * inverse);
                    match 6 * touched.len() > size {
                        true => axpy(column, share, right),
                        false => touched.iter().for_each(|&b| column[b] += share * right[b]),
                    }
                }
            }
            for a in touched.drain(..) {
                is_touched[a] = false;
                (0..width).for_each(|j| totals[j * size + a] = 0.0);
            }
        }
        matrix
    }
}

impl Direct {
    pub fn new(system: &System) -> Result<Self> {
        let size = system.sizes().1;
        let (count, mut matrix) = (parts(system.len(), size * size), zeros(size * size));
        let part = |part: usize| Ok(vectorised!(system.dense(part, count)));
        threads::fold(count, 20 * system.len() * system.terms, part, |more| axpy(&mut matrix, 1.0, &more))?;

        let whole: Vec<f64> = system.blocks[1..].iter().flat_map(|blocks| &blocks.diagonal).copied().collect();
        let mut left: Vec<f64> = matrix.iter().step_by(size + 1).copied().collect();
        let mut columns: Vec<(usize, Vec<f64>)> = vec![];
        loop {
            let shares = (0..size).filter(|&k| whole[k] > 0.0).map(|k| (k, left[k] / whole[k]));
            let Some((pivot, _)) = shares.max_by(|a, b| a.1.total_cmp(&b.1)).filter(|best| best.1 > DEPENDENT) else {
                return Ok(Self { columns });
            };
            let (mut column, reciprocal) = (matrix[pivot * size..][..size].to_vec(), left[pivot].sqrt().recip());
            vectorised! {
                for (_, earlier) in &columns {
                    axpy(&mut column, -earlier[pivot], earlier);
                }
            }
            columns.iter().for_each(|(done, _)| column[*done] = 0.0);
            column.iter_mut().for_each(|value| *value *= reciprocal);
            left.iter_mut().zip(&column).for_each(|(left, value)| *left -= value * value);
            left[pivot] = 0.0;
            columns.push((pivot, column));
        }
    }

    /// Writes the solution for `residual` to `out`, which must be zero.
    pub fn solve(&self, residual: &[Lanes], scratch: &mut [Lanes], out: &mut [Lanes]) {
        scratch.copy_from_slice(residual);
        vectorised! {
            for (pivot, column) in &self.columns {
                let own = scratch[*pivot] * column[*pivot].recip();
                scratch.iter_mut().zip(column).for_each(|(value, &entry)| *value -= own * entry);
                scratch[*pivot] = own;
            }
            for (pivot, column) in self.columns.iter().rev() {
                let later = out.iter().zip(column).fold(Lanes::ZERO, |sum, (&value, &entry)| sum + value * entry);
                out[*pivot] = (scratch[*pivot] - later) * column[*pivot].recip();
            }
        }
    }
}
