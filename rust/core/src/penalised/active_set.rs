//! The exact minimum of a quadratic plus the penalty, by an active-set method.
//!
//! With the signs of the nonzero coefficients known, the minimum solves a linear system. A step towards it stops
//! where a coefficient reaches zero, and that one leaves; after a whole step, those whose gradient exceeds their
//! penalty enter (Osborne, Presnell and Turlach, 2000). The factor and the solution carry over to the next call.

use super::cholesky::{Cholesky, dot};
use super::penalty::Penalty;
use super::ties::{Direction, shortest};
use crate::Result;
use crate::runtime::threads;

/// With less than this share of its square left, a column is taken for a combination of the active ones.
const DEPENDENT: f64 = 1e-11;
/// Less than this share is rounding.
const ROUNDING: f64 = 1e-14;

struct Member {
    column: usize,
    sign: f64,
    /// The ridge penalty that its row of the factor includes.
    ridge: f64,
}

#[derive(Default)]
pub(super) struct ActiveSet {
    hessian: Vec<Vec<f64>>,
    /// A solution whose nonzero columns are independent.
    b: Vec<f64>,
    active: Vec<Member>,
    factor: Cholesky,
}

impl ActiveSet {
    pub fn hessian(&self) -> &[Vec<f64>] {
        &self.hessian
    }

    pub fn replace_hessian(&mut self, hessian: Vec<Vec<f64>>) {
        (self.hessian, self.factor) = (hessian, Cholesky::default());
    }

    /// Adds columns to the Hessian, given their whole rows.
    pub fn widen(&mut self, rows: Vec<Vec<f64>>) {
        self.hessian.iter_mut().enumerate().for_each(|(j, old)| old.extend(rows.iter().map(|row| row[j])));
        self.hessian.extend(rows);
    }

    /// The minimum, for the quadratic that has this `gradient` at `point`. Of several, it is the shortest.
    pub fn solve(&mut self, point: &[f64], gradient: &[f64], penalty: &Penalty, tolerance: f64) -> Result<Vec<f64>> {
        let slopes = self.minimise(point, gradient, penalty, tolerance)?;
        let is_tied = |j: usize| (slopes[j].abs() - penalty.l1[j]).abs() <= tolerance + 1e-10 * slopes[j].abs();
        let tied: Vec<_> = self.outside().filter(|&j| is_tied(j)).collect();
        self.share_among(&tied, &slopes, penalty)
    }

    pub fn solution(&self) -> &[f64] {
        &self.b
    }

    /// The columns that are not active, but could be.
    fn outside(&self) -> impl Iterator<Item = usize> {
        (0..self.b.len()).filter(|&j| self.b[j] == 0.0 && self.hessian[j][j] > 0.0)
    }

    /// Finds some minimum, and returns the quadratic's gradient there for the columns outside it.
    pub fn minimise(&mut self, point: &[f64], gradient: &[f64], penalty: &Penalty, tolerance: f64) -> Result<Vec<f64>> {
        let size = self.hessian.len();
        self.b.resize(size, 0.0);
        if self.factor.len() < self.active.len() || self.active.iter().any(|m| m.ridge != penalty.l2[m.column]) {
            let members: Vec<_> = self.active.drain(..).map(|member| (member.column, member.sign)).collect();
            let old = std::mem::replace(&mut self.b, vec![0.0; size]);
            self.factor = Cholesky::default();
            self.enter(&members, penalty, false)?;
            self.active.iter().for_each(|member| self.b[member.column] = old[member.column]);
        }
        let members: Vec<_> = self.active.iter().map(|member| member.column).collect();
        let mut slopes = gradient.to_vec();
        self.update(&mut slopes, &members, point, gradient);
        let mut settled = 0;
        for round in 0..100 + 10 * size {
            let pull = |m: &Member| -(slopes[m.column] + m.sign * penalty.l1[m.column] + m.ridge * self.b[m.column]);
            let residual =
                self.active.iter().enumerate().map(|(k, m)| if k < settled { 0.0 } else { pull(m) }).collect();
            let moved = self.descend(residual, penalty)?;
            let outside: Vec<_> = self.outside().collect();
            self.update(&mut slopes, &outside, point, gradient);
            let excess = |j: usize| slopes[j].abs() - penalty.l1[j];
            let mut wanted: Vec<_> = outside.iter().map(|&j| (j, -slopes[j].signum())).collect();
            wanted.retain(|&(j, _)| excess(j) > tolerance);
            if wanted.is_empty() || (round > 0 && !moved) {
                break;
            }
            wanted.sort_by(|a, b| excess(b.0).total_cmp(&excess(a.0)));
            settled = self.active.len();
            self.enter(&wanted, penalty, true)?;
        }
        Ok(slopes)
    }

    /// Sets the quadratic's gradient at the solution so far, for these columns.
    fn update(&self, slopes: &mut [f64], columns: &[usize], point: &[f64], gradient: &[f64]) {
        let moved: Vec<_> = self.b.iter().zip(point).map(|(b, from)| b - from).collect();
        let len = moved.iter().rposition(|&change| change != 0.0).map_or(0, |last| last + 1);
        columns.iter().for_each(|&j| slopes[j] = gradient[j] + dot(&moved[..len], &self.hessian[j]));
    }

    /// Makes columns active with these signs, but for those that depend on the active ones.
    ///
    /// If the first of some `new` ones does, it enters alone. The step then runs along the dependency, which lowers
    /// only the penalty, until it pushes another column out.
    fn enter(&mut self, wanted: &[(usize, f64)], penalty: &Penalty, new: bool) -> Result<()> {
        let before = self.active.len();
        for four in wanted.chunks(4) {
            let since = self.active.len();
            // Entering wrongly costs as much as leaving again, so the set at most doubles.
            if new && since > 2 * before + 8 && penalty.l1[four[0].0] > 0.0 {
                break;
            }
            threads::poll_if_long(since * since)?;
            let reduced = self.factor.reduce(four.len(), |m, i| self.hessian[four[m].0][self.active[i].column]);
            for (&(column, sign), mut x) in four.iter().zip(reduced) {
                self.factor.extend(&mut x, since, |i| self.hessian[column][self.active[i].column]);
                let ridge = penalty.l2[column];
                let square = self.hessian[column][column] + ridge;
                let pivot = square - dot(&x, &x);
                let independent = pivot > DEPENDENT * square;
                let can_move = penalty.l1[column] > 0.0 || pivot > 10.0 * ROUNDING * square;
                if independent || (new && self.active.len() == before && can_move) {
                    self.factor.push(x, pivot.max(ROUNDING * square));
                    self.active.push(Member { column, sign, ridge });
                    if !independent {
                        return Ok(());
                    }
                }
            }
        }
        Ok(())
    }

    /// Moves to the minimum over the active columns that keep their signs, and says whether anything changed.
    fn descend(&mut self, mut residual: Vec<f64>, penalty: &Penalty) -> Result<bool> {
        let mut moved = false;
        loop {
            threads::poll_if_long(residual.len() * residual.len())?;
            let mut step = residual.clone();
            self.factor.solve(&mut step);
            let reach = |(member, &step): (&Member, &f64)| {
                let crosses = step * member.sign < 0.0 && penalty.l1[member.column] > 0.0;
                if crosses { (self.b[member.column] / step).abs() } else { f64::INFINITY }
            };
            let reaches: Vec<_> = self.active.iter().zip(&step).map(reach).collect();
            let share = reaches.iter().fold(1.0, |least: f64, &reach| least.min(reach));
            for k in (0..step.len()).rev() {
                let b = &mut self.b[self.active[k].column];
                let old = *b;
                *b = if reaches[k] <= share { 0.0 } else { old + share * step[k] };
                moved |= *b != old;
                residual[k] *= 1.0 - share;
                if reaches[k] <= share || (share == 1.0 && *b == 0.0) {
                    self.factor.remove(k);
                    self.active.remove(k);
                    residual.remove(k);
                }
            }
            if share == 1.0 {
                return Ok(moved);
            }
        }
    }

    /// The shortest solution, given the `tied` columns, whose gradients just equal their penalties.
    fn share_among(&mut self, tied: &[usize], slopes: &[f64], penalty: &Penalty) -> Result<Vec<f64>> {
        let mut directions: Vec<Direction> = vec![];
        // A tied column may depend on the active ones only together with other tied ones, so those join for a while.
        let mut basis: Vec<_> = self.active.iter().map(|member| member.column).collect();
        for four in tied.chunks(4) {
            let since = basis.len();
            threads::poll_if_long(since * since)?;
            let reduced = self.factor.reduce(four.len(), |m, i| self.hessian[four[m]][basis[i]]);
            for (&j, mut x) in four.iter().zip(reduced) {
                self.factor.extend(&mut x, since, |i| self.hessian[j][basis[i]]);
                let square = self.hessian[j][j] + penalty.l2[j];
                let pivot = square - dot(&x, &x);
                if pivot > DEPENDENT * square {
                    self.factor.push(x, pivot);
                    basis.push(j);
                } else {
                    self.factor.back_substitute(&mut x);
                    let parts = basis.iter().zip(x).filter(|(_, part)| part.abs() > 1e-10);
                    directions.push(parts.map(|(&column, part)| (column, -part)).chain([(j, 1.0)]).collect());
                }
            }
        }
        (self.active.len()..basis.len()).rev().for_each(|last| self.factor.remove(last));
        let sign = |j: usize| match self.b[j] {
            _ if penalty.l1[j] == 0.0 => 0.0,
            0.0 => -slopes[j].signum(),
            b => b.signum(),
        };
        shortest(self.b.clone(), &directions, sign)
    }
}
